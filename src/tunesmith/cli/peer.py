"""Times a ready operator beside NumPy, and a model beside ONNX Runtime."""

from __future__ import annotations

import importlib.util
import math
import os
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from tunesmith.cli.config import Job
from tunesmith.cli.numpy_operators import NUMPY
from tunesmith.ir.operators import Array
from tunesmith.reference import Reference
from tunesmith.runtime import Kernel
from tunesmith.runtime.arrays import aligned_copy, aligned_empty
from tunesmith.runtime.compiled_model import CompiledModel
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
    set_num_threads(threads)
    with threadpool_limits(threads):
        calls = lambda: kernel(*inputs, out=out), lambda: theirs(*inputs, out, job.arguments)
        return Comparison(*_alternated(*calls))


class ModelTiming(NamedTuple):
    """Seconds per call. ONNX Runtime's `latency` comes with our `speedup`, and a `difference`."""

    latency: float
    onnx_runtime: dict[str, float] | None


def beside_onnx_runtime(path: str, model: CompiledModel, inputs: list[Array]) -> ModelTiming:
    """It is left out if it is not installed, cannot run the model, or the target is a GPU."""
    if not model.target.gpu and importlib.util.find_spec("onnxruntime"):
        import onnxruntime

        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads, settings.log_severity_level = model.target.threads, 4
        feed = {buffer.name: array for buffer, array in zip(model.inputs, inputs)}
        try:
            session = onnxruntime.InferenceSession(
                os.path.expanduser(path), settings, ["CPUExecutionProvider"]
            )
            wanted = session.run(None, feed)
        except Exception as error:  # Its errors have no base of their own.
            warnings.warn(f"ONNX Runtime cannot run the model: {error}", stacklevel=1)
        else:
            found = model(*inputs)
            gaps = map(_difference, found if isinstance(found, tuple) else [found], wanted)
            ours, theirs, ratio = _alternated(
                lambda: model(*inputs), lambda: session.run(None, feed)
            )
            return ModelTiming(ours, {"latency": theirs, "speedup": ratio, "difference": max(gaps)})
    return ModelTiming(median(_sample(lambda: model(*inputs)) for _ in range(BURSTS)), None)


def _difference(found: Array, wanted: Array) -> float:
    """The largest, relative to the largest finite value. Infinite if only one is finite."""
    a, b = found.astype("float64"), wanted.astype("float64")
    finite = np.isfinite(b)
    if not np.array_equal(a[~finite], b[~finite], equal_nan=True) or np.isnan(a[finite]).any():
        return math.inf
    return float(
        np.abs(a[finite] - b[finite]).max(initial=0) / (np.abs(b[finite]).max(initial=0) or 1)
    )


def _alternated(ours: Callable[[], object], theirs: Callable[[], object]) -> tuple[float, ...]:
    rounds: list[tuple[float, float]] = []
    end = time.perf_counter() + MAX_SECONDS
    while len(rounds) < ROUNDS and time.perf_counter() < end:
        rounds.append((_sample(ours), _sample(theirs)))
    return *map(median, zip(*rounds)), median(b / a for a, b in rounds)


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
