"""Writes a schedule out for each value of sizes that are too small to fill a vector or a tile."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from itertools import product
from math import prod

from tunesmith.backend import Variant
from tunesmith.errors import ScheduleError, WorkloadError
from tunesmith.ir.sizes import is_sized
from tunesmith.lower.nodes import LoopTree
from tunesmith.schedule import Schedule
from tunesmith.schedule.schedule import state_of
from tunesmith.targets.cpu.lowering import lower

# Up to so many calls get a program each. It has no tails and knows its strides, and takes as long
# to compile as any other.
MAX_PROGRAMS = 4


def fixed_programs(variant: Variant) -> Iterator[tuple[LoopTree, Mapping[str, int]]]:
    """A variant's schedule at each of its calls that takes it, if they are few and gain by it."""
    schedule, workload = variant.schedule, variant.schedule.workload
    ranges = {size.name: range(max(size.low, 1), size.high + 1) for size in workload.sizes}
    if not ranges or prod(map(len, ranges.values())) > MAX_PROGRAMS or not _has_tails(schedule):
        return
    for values in product(*ranges.values()):
        with contextlib.suppress(ScheduleError, WorkloadError):
            sizes = dict(zip(ranges, values))
            fixed = Schedule(workload.at(sizes), target=schedule.target)
            schedule.trace.apply_to_schedule(fixed)
            yield lower(state_of(fixed)), {**variant.sizes, **sizes}


def _has_tails(schedule: Schedule) -> bool:
    """Whether a size is in a stride, or cuts a vector or a tile."""
    workload = schedule.workload
    strides = (n for buffer in workload.inputs + workload.outputs for n in buffer.shape[1:])
    tiled = (
        (block.shape + block.reduce_shape)[axis]
        for block in schedule.blocks
        for loop, axis in zip(block.loops, block.axes)
        if axis is not None and loop.kind in ("unrolled", "vectorized")
    )
    return is_sized(*strides, *tiled)
