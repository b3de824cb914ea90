"""Checks a kernel and its Numba version against NumPy, and times the three side by side."""

import contextlib
import importlib
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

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


@dataclass(frozen=True)
class Result:
    seconds: dict[str, list[float]]  # of a call, for each contender in each round
    build_seconds: float  # to compile, or to tune
    scratch_bytes: int

    def time(self, name: str) -> float:
        return float(np.median(self.seconds[name]))

    @property
    def ratio(self) -> float:
        """Our speed over the faster peer's, as the median of the rounds' ratios."""
        ours = np.array(self.seconds["ours"])
        return min(float(np.median(self.seconds[peer] / ours)) for peer in PEERS)


def race(define: Callable[[], Problem], seconds: float, rounds: int) -> Result:
    """Ours is tuned for so many `seconds`, or with 0 is compiled with no trials."""
    problem = define()
    workload, inputs = problem.workload, problem.inputs()
    expected = problem.expected(inputs)
    # The built-in check takes a Python step for each step of a recurrence, so NumPy judges those.
    judged = {"inputs": inputs, "check": lambda _, found: not mismatch(found, expected)}
    options = judged if workload.scans or workload.repeats else {}
    wait_for_idle_threads()
    start = time.perf_counter()
    if seconds:
        kernel = ts.tune(
            workload, time_limit=seconds, database=None, progress=False, **options
        ).kernel
    else:
        kernel = ts.compile(workload, database=None)
    build_seconds = time.perf_counter() - start

    # Both write to the same arrays, so that they meet the same conflicts in the caches.
    outputs = tuple(arrays.empty(buffer.shape, buffer.dtype) for buffer in workload.outputs)
    by_numba = getattr(importlib.import_module(f"{define.__module__}_numba"), define.__name__)
    calls = {
        "ours": partial(kernel, *inputs, out=outputs if len(outputs) > 1 else outputs[0]),
        "Numba": partial(by_numba, *inputs, *outputs),
    }
    for name, call in calls.items():
        for output in outputs:
            output.view("uint8").fill(0xFF)
        call()
        if fault := mismatch(outputs, expected):
            raise RaceError(f"{name} differs from NumPy: {fault}")
    calls["NumPy"] = partial(problem.numpy, *inputs)
    bursts = {name: partial(burst, call, name in PEERS) for name, call in calls.items()}
    return Result(timing.alternate(bursts, rounds), build_seconds, kernel.workspace_bytes)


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
