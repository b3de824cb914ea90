"""Bursts that measure the machine's FMA peak and bandwidth, on our thread pool."""

from collections.abc import Callable

import tunesmith as ts
from benchmarks import timing
from tunesmith.report.limits import multiplier, readers


def fma_peak(target: ts.Target) -> Callable[[], float]:
    """A burst that gives the seconds for one FLOP, with every thread doing nothing but FMAs."""
    call, flops = multiplier(target)
    return lambda: timing.burst(call) / flops


def bandwidth(target: ts.Target, working_set: int) -> Callable[[], float]:
    """A burst that gives the seconds for one byte, with the threads reading so many in all."""
    calls, nbytes = readers(target, working_set)
    call = min(calls, key=timing.burst)
    return lambda: timing.burst(call) / nbytes
