"""Places a kernel under this machine's limits of arithmetic and bandwidth."""

from __future__ import annotations

import functools
import timeit
from dataclasses import dataclass

from tunesmith.ir.workload import Workload
from tunesmith.report import limits
from tunesmith.target import Target, available_cpus

# A limit is the best of so many calls, each of about a millisecond.
CALLS = 20
# No cache holds this much, so a larger working set would only take longer to read.
MAX_WORKING_SET = 512 << 20


@dataclass(frozen=True, slots=True)
class Roofline:
    """A kernel's work and time, and what the machine can do in a second."""

    flops: int
    nbytes: int  # of the inputs and outputs
    seconds: float
    peak: float  # FLOP/s
    bandwidth: float  # bytes/s, over a working set of the kernel's size
    rated: bool = False  # The limits are the device's own word, and were not measured.

    @property
    def intensity(self) -> float:
        return self.flops / self.nbytes

    @property
    def bound(self) -> str:
        return "arithmetic" if self.intensity * self.bandwidth > self.peak else "bandwidth"

    @property
    def share(self) -> float:
        """The least time that the limits allow, over the kernel's."""
        return max(self.flops / self.peak, self.nbytes / self.bandwidth) / self.seconds


def roofline(workload: Workload, target: Target, seconds: float) -> Roofline | None:
    """Asks for the limits or measures them, or returns None if the target is another machine."""
    buffers = workload.inputs + workload.outputs
    nbytes = sum(buffer.nbytes for buffer in buffers)
    float64 = any(buffer.dtype == "float64" for buffer in buffers)
    if rated := target.rated_limits(float64):
        return Roofline(workload.flops, nbytes, seconds, *rated, rated=True)
    if target != Target.host(target.threads) or target.threads > available_cpus():
        return None
    peak = _peak(target) / (2 if float64 else 1)
    calls, read = limits.readers(target, min(nbytes, MAX_WORKING_SET))
    return Roofline(workload.flops, nbytes, seconds, peak, read / min(map(_seconds, calls)))


@functools.cache
def _peak(target: Target) -> float:
    call, flops = limits.multiplier(target)
    return flops / _seconds(call)


def _seconds(call: limits.Call) -> float:
    return min(timeit.repeat(call, number=1, repeat=CALLS))
