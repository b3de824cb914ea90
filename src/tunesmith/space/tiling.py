"""The rule that tiles a reduction for threads, caches and registers."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from tunesmith.errors import ScheduleError
from tunesmith.ir.access import accesses, arithmetic, item_bytes
from tunesmith.ir.expr import Buffer, Op, walk
from tunesmith.ir.index import as_index, is_structured
from tunesmith.ir.stage import Stage
from tunesmith.schedule import Handle, Schedule
from tunesmith.schedule.annotations import SCHEDULE_RULE, TILING
from tunesmith.schedule.schedule import number_of, state_of
from tunesmith.space.dataflow import JOBS_PER_THREAD, job_counts
from tunesmith.space.patterns import Axis, Nest, block_of, handle_of, has_reuse, nest_of
from tunesmith.space.reductions import contiguous_reduce_axis
from tunesmith.space.registers import sample_register_tile

MAX_REDUCE_UNROLL = 8
# Packing pays only if each packed element is then used at least this often.
MIN_PACKED_USES = 8
# A byte that each job packs again costs as much as this many that each job only reads.
PACKING_COST = 3


@dataclass(frozen=True, slots=True)
class MultiLevelTiling:
    """Tiles a reduction whose outputs go in vector lanes, in the manner of a fast matmul.

    From the outside in: jobs for the threads, blocks of the reduction, panels along the vector
    axis (where operands are packed), rows, the panel's columns, and then an accumulator tile
    under which the rest of the reduction runs. An elementwise consumer reads that tile.
    """

    def apply(self, schedule: Schedule, block: Handle) -> list[Schedule]:
        found, state = block_of(schedule, block), state_of(schedule)
        if not found or not found.reduce_digits or TILING in found.annotations:
            return [schedule]
        alone = len(state.under(found.loops[0])) == 1 and found.anchor is None
        if not alone or not (has_reuse(found.stage) or state.is_output(number_of(schedule, block))):
            return [schedule]
        base = schedule.copy()
        nest = nest_of(base, block, _split_at_divisions(base, block, found.stage))
        dots = contiguous_reduce_axis(nest) is not None
        spaces = [
            space
            for vector in _vector_axes(nest, dots)
            for space in _tile(base.copy(), block, found.stage, nest, vector)
        ]
        return [*spaces, schedule] if dots or not spaces else spaces


def _split_at_divisions(schedule: Schedule, block: Handle, stage: Stage) -> list[Handle]:
    """Split each axis where an index divides it, so that the pieces move every access evenly."""
    divisors = {
        axis: as_index(node.args[1]).const
        for node in walk(stage.values)
        if isinstance(node, Op) and node.name in ("floordiv", "mod") and is_structured(node)
        for axis, n in as_index(node.args[0]).terms.items()
        if n == 1
    }
    loops = schedule.get_loops(block)
    if len(loops) != len(stage.axes + stage.reduce_axes):
        return loops
    pieces: list[Handle] = []
    for axis, loop in zip(stage.axes + stage.reduce_axes, loops):
        divides = axis in stage.axes and divisors.get(axis, axis.extent) < axis.extent
        pieces += schedule.split(loop, [None, divisors[axis]]) if divides else [loop]
    return pieces


def _uses(nest: Nest, read: int) -> int:
    """For how many outputs each element of a read is used."""
    return prod(axis.extent for axis in nest.spatial if not axis.reads[read])


def _vector_axes(nest: Nest, dots: bool) -> list[Axis]:
    """The spatial loops worth running in lanes: along the output, or along what is read."""

    def loads_well(axis: Axis) -> bool:
        strided = (read for read, stride in enumerate(axis.reads) if abs(stride) > 2)
        return all(_uses(nest, read) >= MIN_PACKED_USES for read in strided)

    wide = [axis for axis in nest.spatial if axis.extent > 1]
    if not wide:
        return []
    along = min(wide, key=lambda axis: abs(axis.write))
    chosen = [along] if loads_well(along) or not dots else []
    if along.extent < 2 * nest.lanes or not along.is_dense:
        others = [a for a in wide if a is not along and a.extent >= nest.lanes and loads_well(a)]
        if others and (along.extent % nest.lanes or any(axis.is_dense for axis in others)):
            chosen.append(max(others, key=lambda axis: (axis.is_dense, axis.extent)))
    return chosen


def _tile(
    schedule: Schedule, block: Handle, stage: Stage, nest: Nest, vector: Axis
) -> list[Schedule]:
    def saved_loads(axis: Axis) -> int:
        return sum(bool(along and not across) for along, across in zip(vector.reads, axis.reads))

    others = [axis for axis in nest.spatial if axis is not vector and axis.extent > 1]
    rows = sorted(others, key=saved_loads)[-2:]
    rows = [axis for axis in others if axis in rows and saved_loads(axis) == saved_loads(rows[-1])]
    tiled = [*rows, vector]
    sizes = sample_register_tile(schedule, block, tiled, nest.lanes, max(arithmetic(stage), 1))
    outer = {axis: axis.handle for axis in others}
    tile = []
    for axis, size in zip(tiled, sizes):
        outer[axis], inner = schedule.split(axis.handle, [None, size])
        tile.append(inner)

    # The blocks of the reduction, the width of a panel and the jobs.
    deepest = max(reversed(nest.reducing), key=lambda axis: axis.extent)
    column = schedule.get(sizes[-1]) * item_bytes(stage) * prod(a.extent for a in nest.reducing)
    l2 = schedule.target.caches[1]
    steps = -(-column // (l2 // 8))
    (depth,) = schedule.sample_tile(
        [deepest.handle],
        [MAX_REDUCE_UNROLL],
        decision=[_cut(deepest.extent, steps, MAX_REDUCE_UNROLL)],
    )
    blocks, rest = schedule.split(deepest.handle, [None, depth])
    reducing = [rest if axis is deepest else axis.handle for axis in nest.reducing]
    order = [*others, vector]
    extents = {axis: schedule.get(outer[axis]).extent for axis in order}
    # Jobs are counted rather than sized, so that the decision outlives a change of tile or shape.
    parts = _jobs_along(nest, extents, vector, schedule.target.threads)
    counts = schedule.sample_tile([outer[a] for a in order], decision=[parts[a] for a in order])
    cuts = [schedule.split(outer[axis], [count, None]) for axis, count in zip(order, counts)]
    jobs, inside = map(list, zip(*cuts))
    width = schedule.get(inside[-1]).extent
    suggested = _cut(width, -(-width * (column // steps) // (l2 // 2)))
    (panel,) = schedule.sample_tile(inside[-1:], decision=[suggested])
    panels, columns = schedule.split(inside[-1], [None, panel])

    last = schedule.get(reducing[-1]).extent
    (count,) = schedule.sample_tile(
        reducing[-1:], max_units=MAX_REDUCE_UNROLL, decision=[last if last < 8 else 4]
    )
    reducing[-1], unrolled = schedule.split(reducing[-1], [None, count])
    # Loops that move every operand come first, so that a packed panel serves all the rest.
    batch = [loop for axis, loop in zip(others, inside) if not saved_loads(axis)]
    shared = [loop for axis, loop in zip(others, inside) if saved_loads(axis)]
    units = [axis.handle for axis in nest.spatial if axis.extent == 1]
    schedule.reorder(
        *units, *jobs, *batch, blocks, panels, *shared, columns, *reducing, unrolled, *tile
    )
    if len(jobs) > 1:
        schedule.fuse(*jobs)
    for loop in (unrolled, *tile[:-1]):
        schedule.unroll(loop)
    schedule.vectorize(tile[-1])
    schedule.accumulate_at(block, columns)
    schedule.annotate(block, TILING, "SRSSSRRS")
    _attach_epilogue(schedule, block, columns)
    return _with_packing(schedule, block, nest, vector, panels)


def _cut(extent: int, parts: int, unit: int = 1) -> int:
    """The size, in whole units, that cuts an extent into about so many equal parts."""
    return min(-(-extent // (parts * unit)) * unit, extent)


def _jobs_along(
    nest: Nest, extents: dict[Axis, int], vector: Axis, threads: int
) -> dict[Axis, int]:
    """Cut first the loops along which the threads would read the fewest bytes twice."""

    def repeated(axis: Axis) -> int:
        reads = zip(nest.buffers, axis.reads, vector.reads)
        return sum(
            b.nbytes * (PACKING_COST if packs else 1) for b, step, packs in reads if not step
        )

    order = sorted(extents, key=lambda axis: (repeated(axis), axis is vector, -axis.write))
    total = JOBS_PER_THREAD * threads if threads > 1 else 1
    return dict(zip(order, job_counts(map(extents.__getitem__, order), threads, total)))


def _attach_epilogue(schedule: Schedule, block: Handle, loop: Handle) -> None:
    """Have a sole elementwise consumer finish each tile while it is in registers."""
    state, number = state_of(schedule), number_of(schedule, block)
    consumers = state.consumers(number)
    if len(consumers) != 1:
        return
    consumer, stage = state.blocks[consumers[0]], state.blocks[number].stage
    reads = {a.indices for a in accesses(consumer.stage) if a.buffer in stage.outputs}
    plain = {tuple(map(as_index, consumer.stage.axes))}
    if (
        consumer.stage.reducer
        or reads != plain
        or {TILING, SCHEDULE_RULE} & set(consumer.annotations)
    ):
        return
    epilogue = handle_of(schedule, consumers[0])
    vector = next(n for n in state.blocks[number].loops if state.loops[n].kind == "vectorized")
    lane = state.loops[vector].digits[-1]
    along = [lane in state.value(digit).terms for digit in state.blocks[number].digits]
    with contextlib.suppress(ScheduleError), schedule.atomic():
        schedule.reverse_compute_at(epilogue, loop, preserve_unit_loops=True)
        loops = schedule.get_loops(epilogue, placed=True)
        lanes = loops.pop(along.index(True) if True in along else -1)
        schedule.reorder(*loops, lanes)
        for each in loops:
            schedule.unroll(each)
        schedule.vectorize(lanes)


def _with_packing(
    schedule: Schedule, block: Handle, nest: Nest, vector: Axis, panels: Handle
) -> list[Schedule]:
    """The spaces with the operands that run along the lanes packed, and not."""

    def packed(base: Schedule, buffers: Sequence[Buffer], loop: Handle) -> Schedule:
        copy = base.copy()
        for buffer in buffers:
            # A constant is packed whole, since binding it does that once for all calls.
            copy.pack(block, buffer, None if buffer.constant else loop)
        return copy

    once = [n for n, buffer in enumerate(nest.buffers) if nest.buffers.count(buffer) == 1]
    reused = [n for n in once if _uses(nest, n) >= MIN_PACKED_USES]
    along = [nest.buffers[n] for n in reused if vector.reads[n]]
    if not along:
        return [schedule]
    try:
        spaces = [packed(schedule, along, panels)]
    except ScheduleError:
        return [schedule]
    return spaces + [schedule] * all(abs(stride) <= 2 for stride in vector.reads)
