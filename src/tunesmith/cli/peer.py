"""Times a kernel beside NumPy, for the ready operators that NumPy does in a few calls."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

from threadpoolctl import threadpool_limits

from tunesmith.cli.config import Job
from tunesmith.cli.numpy_operators import NUMPY
from tunesmith.reference import Reference
from tunesmith.runtime import Kernel
from tunesmith.runtime.arrays import aligned_copy, aligned_empty
from tunesmith.targets.cpu.backend import set_num_threads

ROUNDS = 9
BURSTS = 3  # in a round; the fastest counts
BURST_SECONDS = 0.01

# After a call OpenBLAS's threads spin for about 0.1 s, on the cores that the kernel needs.
PAUSE_SECONDS = 0.15

# With slow contenders, no further round starts after this long.
MAX_SECONDS = 10.0


@dataclass(frozen=True, slots=True)
class Comparison:
    """Medians over the rounds, of seconds per call from Python and of NumPy's time over ours."""

    kernel_seconds: float
    numpy_seconds: float
    speedup: float


def compare(job: Job, kernel: Kernel, threads: int) -> Comparison | None:
    """Alternates the two on the same arrays and thread count.

    None if NumPy has no equivalent, or cannot use the kernel's processor.
    """
    if (theirs := NUMPY.get(job.op)) is None or kernel.target.gpu:
        return None
    inputs = [aligned_copy(array) for array in Reference(job.workload).cases[0]]
    (buffer,) = job.workload.outputs
    out = aligned_empty(buffer.shape, buffer.dtype)
    rounds: list[tuple[float, float]] = []
    end = time.perf_counter() + MAX_SECONDS
    set_num_threads(threads)
    with threadpool_limits(threads):
        while len(rounds) < ROUNDS and time.perf_counter() < end:
            ours = _sample(lambda: kernel(*inputs, out=out))
            rounds.append((ours, _sample(lambda: theirs(*inputs, out, job.arguments))))
    kernel_seconds, numpy_seconds = map(median, zip(*rounds))
    return Comparison(kernel_seconds, numpy_seconds, median(b / a for a, b in rounds))


def _sample(call: Callable[[], object]) -> float:
    def burst(repeats: int) -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        return (time.perf_counter() - start) / repeats

    time.sleep(PAUSE_SECONDS)
    fastest = burst(1)
    for _ in range(BURSTS):
        fastest = min(fastest, burst(math.ceil(BURST_SECONDS / fastest)))
    return fastest
