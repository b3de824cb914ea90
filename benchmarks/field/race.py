"""Checks a kernel and its Numba version against NumPy, and times the three side by side."""

import contextlib
import importlib
import os
import time
from collections.abc import Callable
from functools import partial

import tunesmith as ts
from benchmarks import arrays, timing
from benchmarks.field.problem import Problem, mismatch
from benchmarks.peers.worker import CPUS, _pinned_burst

PEERS = ("NumPy", "Numba")
# In seconds. OpenBLAS's threads spin for about 0.1 s after a call, and OpenMP's for less.
LISTEN = 0.01
LONGEST_SPIN = 2.0


class RaceError(Exception):
    """A contender's output is wrong, or the contenders cannot be timed fairly."""


def race(define: Callable[[], Problem], kernels: dict[str, ts.Kernel], rounds: int) -> dict:
    """The seconds of a call, for each of our kernels and each peer, in each round."""
    problem = define()
    values = problem.inputs()
    expected = problem.expected(values)
    by_numba = getattr(importlib.import_module(f"{define.__module__}_numba"), define.__name__)

    def enter(placing: int) -> dict:
        inputs = list(map(arrays.aligned, values))
        # All write to the same arrays, so that they meet the same conflicts in the caches.
        outputs = tuple(arrays.empty(right.shape, right.dtype) for right in expected)
        out = outputs if len(outputs) > 1 else outputs[0]
        calls = {name: partial(kernel, *inputs, out=out) for name, kernel in kernels.items()}
        calls["Numba"] = partial(by_numba, *inputs, *outputs)
        for name, call in calls.items():
            for output in outputs:
                output.view("uint8").fill(0xFF)
            call()
            if fault := mismatch(outputs, expected):
                raise RaceError(f"{name} differs from NumPy: {fault}")
        calls["NumPy"] = partial(problem.numpy, *inputs)
        return {name: partial(burst, call, name in PEERS) for name, call in calls.items()}

    return timing.over_placings(enter, rounds)


def wait_for_idle_threads() -> None:
    """Sleep until no thread of this process spins, as a library's do for a while after a call."""
    deadline = time.perf_counter() + LONGEST_SPIN
    while time.perf_counter() < deadline:
        before = time.process_time()
        time.sleep(LISTEN)
        if time.process_time() - before < LISTEN / 10:
            return
    raise RaceError("a library's threads never stop spinning: is OMP_WAIT_POLICY set to active?")


def burst(call: Callable[[], object], is_peer: bool) -> float:
    """As in the first suite, a peer's threads are kept apart by pinning, and ours are not."""
    wait_for_idle_threads()
    if not is_peer:
        return timing.burst(call)
    try:
        return _pinned_burst(call)
    finally:
        for thread in os.listdir("/proc/self/task") if CPUS else ():
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), CPUS)
