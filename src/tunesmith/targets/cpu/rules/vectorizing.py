"""Chooses the loop of a block that runs in vector lanes."""

from __future__ import annotations

import contextlib

from tunesmith.errors import ScheduleError
from tunesmith.schedule import Handle, Schedule
from tunesmith.targets.cpu.rules.patterns import Axis, Nest, nest_of


def vectorize(schedule: Schedule, block: Handle, vectors: int) -> None:
    """Vectorise one of the serial loops that a block has to itself, so many vectors a step."""
    loops = zip(schedule.get_loops(block), schedule.get(block).loops)
    own = [handle for handle, loop in loops if loop.kind == "serial" and len(loop.blocks) == 1]
    nest = nest_of(schedule, block, own)
    wide = [axis for axis in nest.spatial if axis.extent > 1]
    with contextlib.suppress(ScheduleError), schedule.atomic():
        if wide and nest.reducing:
            _vectorize_outputs(schedule, block, nest, wide[-1], vectors)
        elif wide:
            _vectorize_elementwise(schedule, nest, wide, vectors)
        elif nest.reducing and nest.axes[-1].extent > 1:
            schedule.vectorize(nest.axes[-1].handle)


def _lanes_of(schedule: Schedule, loop: Handle, width: int) -> tuple[list[Handle], Handle]:
    """A loop of at most `width` iterations, after any loop that steps over those."""
    if schedule.get(loop).extent <= width:
        return [], loop
    outer, inner = schedule.split(loop, [None, width])
    return [outer], inner


def _vectorize_outputs(
    schedule: Schedule, block: Handle, nest: Nest, along: Axis, vectors: int
) -> None:
    """Put a few vectors of a reduction's outputs innermost, and keep them in registers."""
    outer, lanes = schedule.split(along.handle, [None, min(along.extent, 2 * vectors * nest.lanes)])
    spatial = [outer if axis is along else axis.handle for axis in nest.spatial]
    schedule.reorder(*spatial, *(axis.handle for axis in nest.reducing), lanes)
    schedule.vectorize(lanes)
    with contextlib.suppress(ScheduleError):
        schedule.accumulate_at(block, spatial[-1])


def _vectorize_elementwise(schedule: Schedule, nest: Nest, wide: list[Axis], vectors: int) -> None:
    along, loop = wide[-1], wide[-1].handle
    strided = [read for read, stride in enumerate(along.reads) if abs(stride) > nest.lanes // 2]
    across = (a for a in wide if a.extent >= nest.lanes and any(a.reads[n] == 1 for n in strided))
    if crossing := next(across, None):
        # A square at a time, which code generation transposes in registers.
        rows, row = schedule.split(crossing.handle, [None, nest.lanes])
        columns, lanes = _lanes_of(schedule, loop, nest.lanes)
        rest = (axis.handle for axis in nest.axes if axis not in (along, crossing))
        schedule.reorder(*rest, rows, *columns, lanes, row)
        schedule.unroll(row)
        schedule.vectorize(lanes)
        return
    # A short or ragged row is joined with the rows that follow it in memory.
    ragged = along.extent % nest.lanes and along.extent < 16 * nest.lanes
    if ragged and len(wide) > 1 and wide[-2].continues(along):
        loops = [axis.handle for axis in nest.axes]
        loop = schedule.fuse(*loops[loops.index(wide[-2].handle) : loops.index(loop) + 1])
    schedule.vectorize(_lanes_of(schedule, loop, vectors * nest.lanes)[1])
