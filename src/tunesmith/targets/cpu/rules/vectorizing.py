"""Chooses the loop of a block that runs in vector lanes, and the short ones that go inside it."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from math import prod

from tunesmith.errors import ScheduleError
from tunesmith.ir.access import SCATTERED
from tunesmith.ir.dtypes import DTYPES
from tunesmith.schedule import BlockView, Handle, Schedule
from tunesmith.space.restating import SHORT_AXIS
from tunesmith.targets.cpu.rules.patterns import Axis, Nest, nest_of, split_at_divisions

# Of a statement, for the short loops inside the vector loop.
MAX_COPIES = 64


def vectorize(schedule: Schedule, block: Handle, vectors: int) -> None:
    """Vectorise one of the serial loops that a block has to itself, so many vectors a step."""
    loops = zip(schedule.get_loops(block), schedule.get(block).loops)
    own = [handle for handle, loop in loops if loop.kind == "serial" and len(loop.blocks) == 1]
    with contextlib.suppress(ScheduleError), schedule.atomic():
        nest = nest_of(schedule, block, split_at_divisions(schedule, block, own))
        wide = [axis for axis in nest.spatial if axis.extent > 1]
        if wide and nest.reducing:
            _vectorize_outputs(schedule, block, nest, wide, vectors)
        elif wide and _only_looks_up(schedule.get(block), wide[-1]):
            schedule.unroll(_lanes_of(schedule, _joined(schedule, nest.axes, nest.lanes), 8)[1])
        elif wide:
            _vectorize_elementwise(schedule, nest, wide, vectors)
        elif nest.reducing and nest.axes[-1].extent > 1:
            schedule.vectorize(nest.axes[-1].handle)


def _only_looks_up(block: BlockView, along: Axis) -> bool:
    """Whether a block copies narrow elements from a table, which no instruction gathers."""
    arithmetic = {name for name, _ in block.operations} - {"cast", "checked"}
    narrow = DTYPES[block.writes[0].dtype].size < 4
    return narrow and not arithmetic and len(block.accesses) > 1 and SCATTERED in along.reads


def _short_loops(wide: list[Axis], lanes: int, joins: bool) -> list[Axis]:
    """Those to write out: cases, and last loops that neither fill a vector nor can be joined."""
    rest: list[Axis] = []
    short: list[Axis] = []
    for axis, before in zip(wide[::-1], [*wide[-2::-1], None]):
        joined = joins and before is not None and before.continues(axis) and not axis.is_case
        fills = axis.extent >= lanes or joined
        shares = rest and any(along and not n for along, n in zip(rest[0].reads, axis.reads))
        wanted = axis.is_case or (axis.extent <= SHORT_AXIS and (shares if rest else not fills))
        last = not rest and (before is None or (fills and _loads_runs(axis)))
        fits = axis.extent * prod(each.extent for each in short) <= MAX_COPIES
        (short if wanted and fits and not last else rest).append(axis)
    return short[::-1]


def _loads_runs(axis: Axis) -> bool:
    return any(0 < abs(stride) <= SHORT_AXIS for stride in axis.reads) or not any(axis.reads)


def _lanes_of(schedule: Schedule, loop: Handle, width: int) -> tuple[list[Handle], Handle]:
    """A loop of at most `width` iterations, after any loop that steps over those."""
    if schedule.get(loop).extent <= width:
        return [], loop
    outer, inner = schedule.split(loop, [None, width])
    return [outer], inner


def _vectorize_outputs(
    schedule: Schedule, block: Handle, nest: Nest, wide: list[Axis], vectors: int
) -> None:
    """Put a few vectors of a reduction's outputs innermost, and keep them in registers."""
    short = _short_loops(wide, nest.lanes, joins=False)
    along = [axis for axis in wide if axis not in short][-1]
    sums = prod(axis.extent for axis in short) * len(schedule.get(block).writes)
    width = max(2 * vectors // sums, 1) * nest.lanes
    outer, lanes = schedule.split(along.handle, [None, min(along.extent, width)])
    spatial = [outer if a is along else a.handle for a in nest.spatial if a not in short]
    copies = [axis.handle for axis in short]
    schedule.reorder(*spatial, *(axis.handle for axis in nest.reducing), lanes, *copies)
    for loop in copies:
        schedule.unroll(loop)
    schedule.vectorize(lanes)
    with contextlib.suppress(ScheduleError):
        schedule.accumulate_at(block, spatial[-1])


def _vectorize_elementwise(schedule: Schedule, nest: Nest, wide: list[Axis], vectors: int) -> None:
    short = _short_loops(wide, nest.lanes, joins=True)
    wide, rest = ([axis for axis in axes if axis not in short] for axes in (wide, nest.axes))
    along, loop = wide[-1], wide[-1].handle
    strided = [read for read, stride in enumerate(along.reads) if abs(stride) > nest.lanes // 2]
    across = (a for a in wide if a.extent >= nest.lanes and any(a.reads[n] == 1 for n in strided))
    if short:
        schedule.reorder(*(axis.handle for axis in rest + short))
        for axis in short:
            schedule.unroll(axis.handle)
        vectors = max(vectors // prod(axis.extent for axis in short), 1)
    elif crossing := next(across, None):
        # A square at a time, which code generation transposes in registers.
        rows, row = schedule.split(crossing.handle, [None, nest.lanes])
        columns, lanes = _lanes_of(schedule, loop, nest.lanes)
        others = (axis.handle for axis in rest if axis not in (along, crossing))
        schedule.reorder(*others, rows, *columns, lanes, row)
        schedule.unroll(row)
        schedule.vectorize(lanes)
        return
    schedule.vectorize(
        _lanes_of(schedule, _joined(schedule, rest, nest.lanes), vectors * nest.lanes)[1]
    )


def _joined(schedule: Schedule, axes: Sequence[Axis], lanes: int) -> Handle:
    """The last loop that runs. A short or ragged one is fused with those that continue it."""
    *before, last = (axis for axis in axes if axis.extent > 1)
    run, first = last.extent, last
    for axis in reversed(before):
        if not (run % lanes and run < 16 * lanes and axis.continues(first)):
            break
        run, first = run * axis.extent, axis
    loops = [axis.handle for axis in axes[axes.index(first) : axes.index(last) + 1]]
    return schedule.fuse(*loops) if len(loops) > 1 else loops[0]
