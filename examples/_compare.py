"""Checks and times the contenders of an example."""

import time
import timeit
from statistics import median

import numpy as np

try:
    import torch
except ImportError:
    torch = None

ROUNDS = 5
# An idle OpenMP or OpenBLAS pool spins for about this long, on the next contender's cores.
PAUSE_SECONDS = 0.12


def compare(expected, calls, tolerance=1e-4):
    """Assert that each call returns `expected`, and print its time from alternating rounds."""
    for name, call in calls.items():
        np.testing.assert_allclose(call(), expected, tolerance, tolerance, err_msg=name)
    seconds = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            time.sleep(PAUSE_SECONDS)
            seconds[name].append(min(timeit.repeat(call, number=1, repeat=5)))
    for name, times in seconds.items():
        print(f"{name:>12}: {median(times) * 1e6:9.0f} us")


def compare_with_libraries(kernel, plain, *arrays):
    """Compare a kernel with `plain(library, *arrays)`, in NumPy and, if it is there, PyTorch."""
    calls = {"Tunesmith": lambda: kernel(*arrays), "NumPy": lambda: plain(np, *arrays)}
    if torch:
        tensors = [torch.from_numpy(array) for array in arrays]
        calls["PyTorch"] = lambda: plain(torch, *tensors)
    compare(plain(np, *arrays), calls)
