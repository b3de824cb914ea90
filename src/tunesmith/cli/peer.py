"""Times a kernel beside NumPy, for the ready operators that NumPy does in a few calls."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import median
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from tunesmith.cli.config import Job
from tunesmith.measure.bench import Array, Guarded
from tunesmith.measure.reference import Reference
from tunesmith.runtime import Kernel, set_num_threads

ROUNDS = 9
BURSTS = 3  # in a round; the fastest counts
BURST_SECONDS = 0.01

# After a call OpenBLAS's threads spin for about 0.1 s, on the cores that the kernel needs.
PAUSE_SECONDS = 0.15

# With slow contenders, no further round starts after this long.
MAX_SECONDS = 10.0


def _matmul(a: Array, b: Array, out: Array, _: Mapping[str, Any]) -> None:
    np.matmul(a, b, out=out, dtype=out.dtype)


def _transpose_batch_matmul(q: Array, v: Array, out: Array, _: Mapping[str, Any]) -> None:
    np.matmul(q.transpose(0, 2, 1, 3), v.transpose(0, 2, 3, 1), out=out, dtype=out.dtype)


def _norm(a: Array, out: Array, _: Mapping[str, Any]) -> None:
    rows = a.reshape(len(a), -1)
    np.sqrt(np.vecdot(rows, rows), out=out)


def _softmax(a: Array, out: Array, _: Mapping[str, Any]) -> None:
    np.exp(np.subtract(a, a.max(axis=1, keepdims=True), out=out), out=out)
    out /= out.sum(axis=1, keepdims=True)


def _layer_norm(x: Array, scale: Array, shift: Array, out: Array, given: Mapping[str, Any]) -> None:
    np.subtract(x, x.mean(axis=1, keepdims=True), out=out)
    out /= np.sqrt(np.vecdot(out, out) / x.shape[1] + given.get("epsilon", 1e-5))[:, None]
    out *= scale
    out += shift


# Each takes the inputs, the output and the operator's arguments.
NUMPY: dict[str | None, Callable[..., None]] = {
    "matmul": _matmul,
    "batch_matmul": _matmul,
    "gemv": _matmul,
    "transpose_batch_matmul": _transpose_batch_matmul,
    "norm": _norm,
    "softmax": _softmax,
    "layer_norm": _layer_norm,
}


@dataclass(frozen=True, slots=True)
class Comparison:
    """Medians over the rounds, of seconds per call from Python and of NumPy's time over ours."""

    kernel_seconds: float
    numpy_seconds: float
    speedup: float


def compare(job: Job, kernel: Kernel, threads: int) -> Comparison | None:
    """Alternates the two on the same arrays and thread count. None if NumPy has no equivalent."""
    if (theirs := NUMPY.get(job.op)) is None:
        return None
    inputs = [Guarded.copy_of(array).array for array in Reference(job.workload).cases[0]]
    (buffer,) = job.workload.outputs
    out = Guarded(buffer.shape, buffer.dtype).array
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
