"""Schedules for any size.

Rules and the search work on `workload.up_to(sizes)`, whose extents are the numbers that they should
plan for. A schedule of that is then stretched to serve the calls past those bounds.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from math import prod
from typing import Any

from tunesmith.backend import backend_of
from tunesmith.errors import ScheduleError, WorkloadError
from tunesmith.ir.sizes import Values, is_sized, value_at
from tunesmith.ir.workload import Workload
from tunesmith.schedule import Handle, Schedule
from tunesmith.schedule.primitives.loops import MAX_BOUNDED

# The largest typical call has up to so many elements in a tensor: enough to fill threads and
# outgrow the nearer caches, so that its schedule suits any larger call.
TYPICAL_ELEMENTS = 1 << 20
# Each typical size is this many times the one before, down to so many sizes, and then comes 1.
TYPICAL_RATIO, TYPICAL_STEPS = 8, 3
# A loop of fewer steps than this is not tiled as a long one would be.
LEAST_STRETCHED = 16
# Bounds that allow a larger tensor than this say nothing of the calls to plan for.
MAX_BOUNDED_ELEMENTS = 1 << 34


def is_bounded(workload: Workload) -> bool:
    """Whether a workload's sizes, if it has any, are small enough to schedule at their greatest."""
    greatest = {size.name: size.high for size in workload.sizes}
    return not greatest or (
        max(greatest.values()) <= MAX_BOUNDED
        and _elements(workload, greatest) <= MAX_BOUNDED_ELEMENTS
    )


def typical_sizes(workload: Workload) -> list[dict[str, int]]:
    """The sizes to be fast at where the user lists none, in rising order."""

    def at(length: int) -> dict[str, int]:
        return {size.name: max(min(length, size.high), size.low, 1) for size in workload.sizes}

    top = LEAST_STRETCHED
    while top < TYPICAL_ELEMENTS and (
        _elements(workload, at(2 * top)) <= TYPICAL_ELEMENTS or not _has_elements(workload, at(top))
    ):
        top *= 2
    top = min(top, max(size.high for size in workload.sizes))
    lengths = [1, *(top // TYPICAL_RATIO**step for step in reversed(range(TYPICAL_STEPS)))]
    found = {tuple(at(length).values()): at(length) for length in lengths}
    usable = [sizes for sizes in found.values() if _is_defined(workload, sizes)]
    if not usable:
        raise WorkloadError(
            f"{workload.name} is empty or reads out of bounds at {at(top)}: list its sizes="
        )
    return usable


def _shapes(workload: Workload, sizes: Values) -> list[list[int]]:
    buffers = (*workload.inputs, *(stage.outputs[0] for stage in workload.stages))
    return [[value_at(n, sizes) for n in b.shape] for b in buffers if is_sized(*b.shape)]


def _elements(workload: Workload, sizes: Values) -> int:
    """Those of the largest tensor whose shape has a size."""
    return max(map(prod, _shapes(workload, sizes)), default=max(sizes.values()))


def _has_elements(workload: Workload, sizes: Values) -> bool:
    return all(min(shape) > 0 for shape in _shapes(workload, sizes))


def _is_defined(workload: Workload, sizes: Values) -> bool:
    with contextlib.suppress(WorkloadError):
        return _has_elements(workload, sizes) and bool(workload.up_to(sizes))
    return False


def stretched(schedules: Iterable[Schedule], workload: Workload) -> Schedule:
    """The first of some schedules for lower bounds that can be carried over, or the plain nest."""
    target = None
    for schedule in schedules:
        target = schedule.target
        with contextlib.suppress(ScheduleError):
            backend_of(target).emit(wider := stretch(schedule, workload))
            return wider
    return Schedule(workload, target=target)


def stretch(schedule: Schedule, workload: Workload) -> Schedule:
    """A schedule's steps on a workload with higher bounds. Its tiles stay as they are."""
    trace, target = schedule.trace, schedule.target
    narrow, wide = Schedule(schedule.workload, target=target), Schedule(workload, target=target)
    theirs: dict[str, Handle] = {}
    ours: dict[str, Any] = {}
    for position, step in enumerate(trace.instructions):
        loop = step.args["loop"].name if step.kind in ("split", "unroll", "bind") else None
        sized = loop and wide.get(ours[loop]).is_sized
        trace.apply_step(narrow, position, theirs)
        results = [theirs[output.name] for output in step.outputs]
        names = [output.name for output in step.outputs]
        if results and results[0].kind == "value":
            ours.update(zip(names, map(narrow.get, results)))
        elif loop and sized and step.kind == "split":
            tile = [narrow.get(piece).extent for piece in results[1:]]
            ours.update(zip(names, wide.split(ours[loop], [None, *tile])))
        else:
            # Only a grid's first axis is as long as any size. The others take a tile at a time.
            if loop and sized and step.args.get("thread_axis") != "blockIdx.x":
                ours[loop] = wide.split(ours[loop], [None, narrow.get(theirs[loop]).extent])[1]
            trace.apply_step(wide, position, ours)
    return wide
