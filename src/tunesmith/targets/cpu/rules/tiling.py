"""The rule that tiles a reduction for threads, caches and registers."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from math import prod

from tunesmith.errors import ScheduleError
from tunesmith.intrinsics import Intrinsic
from tunesmith.ir.access import dense_strides
from tunesmith.ir.expr import Buffer
from tunesmith.schedule import BlockView, Handle, Schedule
from tunesmith.schedule.primitives.annotations import TILING
from tunesmith.space.patterns import has_reuse, is_open, is_untiled
from tunesmith.target import CACHE_LINE
from tunesmith.targets.cpu.costs import arithmetic
from tunesmith.targets.cpu.rules.jobs import JOBS_PER_THREAD, job_counts
from tunesmith.targets.cpu.rules.patterns import Axis, Nest, nest_of, split_at_divisions
from tunesmith.targets.cpu.rules.reductions import contiguous_reduce_axis
from tunesmith.targets.cpu.rules.registers import LONG_TERM, sample_register_tile, sharing_axes
from tunesmith.targets.cpu.weights import STREAMED_BYTES

MAX_REDUCE_UNROLL = 8
# Packing pays only if each packed element is then used at least this often.
MIN_PACKED_USES = 8
# A byte that each job packs again costs as much as this many that each job only reads.
PACKING_COST = 3
# Terms that lie more elements apart than this each take a cache line of their own.
FAR = 16


@dataclass(frozen=True, slots=True)
class MultiLevelTiling:
    """Tiles a reduction whose outputs go in vector lanes, in the manner of a fast matmul.

    From the outside in: jobs for the threads, blocks of the reduction, panels along the vector
    axis (where operands are packed), rows, the panel's columns, and then an accumulator tile
    under which the rest of the reduction runs. An elementwise consumer reads that tile.
    """

    def apply(self, schedule: Schedule, block: Handle) -> list[Schedule]:
        view = schedule.get(block)
        if not view.is_reduction or not is_untiled(view):
            return [schedule]
        own = view.loops[view.depth :]
        if len(own[0].blocks) > 1 or not (has_reuse(view) or view.is_output):
            return [schedule]
        base = schedule.copy()
        loops = split_at_divisions(base, block, base.get_loops(block, placed=bool(view.depth)))
        nest = nest_of(base, block, loops)
        dots = contiguous_reduce_axis(nest) is not None
        spaces = []
        for vector in _vector_axes(nest, dots):
            panels = tile_reduction(tiled := base.copy(), block, nest, vector)
            spaces += _with_packing(tiled, block, nest, vector, panels)
        return [*spaces, schedule] if dots or not spaces else spaces


def _uses(nest: Nest, read: int) -> int:
    """For how many outputs each element of a read is used."""
    return prod(axis.extent for axis in nest.spatial if not axis.reads[read])


def _pays_to_pack(nest: Nest, read: int) -> bool:
    """A constant is packed only once, so any reuse repays that."""
    return _uses(nest, read) >= (2 if nest.buffers[read].constant else MIN_PACKED_USES)


def _vector_axes(nest: Nest, dots: bool) -> list[Axis]:
    """The spatial loops worth running in lanes: along the output, or along what is read."""

    def loads_well(axis: Axis) -> bool:
        strided = (read for read, stride in enumerate(axis.reads) if abs(stride) > 2)
        return all(_pays_to_pack(nest, read) for read in strided)

    wide = [axis for axis in nest.spatial if axis.extent > 1]
    if not wide:
        return []
    along = min(wide, key=lambda axis: abs(axis.write))
    if along.extent < nest.lanes and along.is_case and len(wide) > 1:
        along = min((a for a in wide if a is not along), key=lambda axis: abs(axis.write))
    chosen = [along] if loads_well(along) or not dots else []
    if along.extent < 2 * nest.lanes or not along.is_dense:
        others = [a for a in wide if a is not along and a.extent >= nest.lanes and loads_well(a)]
        if others and (along.extent % nest.lanes or any(axis.is_dense for axis in others)):
            chosen.append(max(others, key=lambda axis: (axis.is_dense, axis.extent)))
    return chosen


def tile_reduction(
    schedule: Schedule, block: Handle, nest: Nest, vector: Axis, intrinsic: Intrinsic | None = None
) -> Handle:
    """Returns the panels' loop. An intrinsic takes each vector, and the loops after `nest`."""
    view = schedule.get(block)

    def saved_loads(axis: Axis) -> int:
        return sum(bool(along and not across) for along, across in zip(vector.reads, axis.reads))

    others = [axis for axis in nest.spatial if axis is not vector and axis.extent > 1]
    rows = sorted(others, key=saved_loads)[-2:]
    rows = [axis for axis in others if axis in rows and saved_loads(axis) == saved_loads(rows[-1])]
    cases = sharing_axes(view, others)
    rows = cases or rows
    tiled = [*rows, vector]
    sizes = sample_register_tile(schedule, block, tiled, nest.lanes, cases, intrinsic)
    outer = {axis: axis.handle for axis in others}
    tile = []
    for axis, size in zip(tiled, sizes):
        outer[axis], inner = schedule.split(axis.handle, [None, size])
        tile.append(inner)

    # The blocks of the reduction, the width of a panel and the jobs.
    deepest = max(reversed(nest.reducing), key=lambda axis: axis.extent)
    column = schedule.get(sizes[-1]) * view.item_size * prod(a.extent for a in nest.reducing)
    l2 = schedule.target.caches[1]
    # A placed block has few rows, which go past one column of tiles while it is in the L1 cache.
    steps = -(-column // (schedule.target.caches[0] // 2 if view.depth else l2 // 8))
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
    jobs, inside = [], [outer[axis] for axis in order]
    if not view.depth:
        whole = _sharing_weights(view, nest, extents, schedule.target.threads)
        parts = _jobs_along(
            nest, extents | dict.fromkeys(whole, 1), vector, schedule.target.threads
        )
        cut = {axis: outer[axis] for axis in order if axis not in whole}
        counts = dict(
            zip(cut, schedule.sample_tile([*cut.values()], decision=[parts[a] for a in cut]))
        )
        cuts = [schedule.split(outer[axis], [counts.get(axis, 1), None]) for axis in order]
        jobs, inside = map(list, zip(*cuts))
    width = schedule.get(inside[-1]).extent
    suggested = 1 if view.depth else _cut(width, -(-width * (column // steps) // (l2 // 2)))
    (panel,) = schedule.sample_tile(inside[-1:], decision=[suggested])
    panels, columns = schedule.split(inside[-1], [None, panel])

    last = schedule.get(reducing[-1]).extent
    # Copies of a long term would save nothing, and be short of registers.
    # So would those of separate products and sums, which LLVM regroups.
    long = intrinsic.instructions > 1 if intrinsic else arithmetic(view.operations) >= LONG_TERM
    most = 2 if long else MAX_REDUCE_UNROLL
    suggested = min(last if last < 8 else 4, most)
    (count,) = schedule.sample_tile(reducing[-1:], max_units=most, decision=[suggested])
    reducing[-1], unrolled = schedule.split(reducing[-1], [None, count])
    # Loops that move every operand come first, so that a packed panel serves all the rest.
    batch = [loop for axis, loop in zip(others, inside) if not saved_loads(axis)]
    shared = [loop for axis, loop in zip(others, inside) if saved_loads(axis)]
    units = [axis.handle for axis in nest.spatial if axis.extent == 1]
    # Cases go inside the vector loop, where code generation sees what they have in common.
    order_in_tile = [tile[-1], *tile[:-1]] if cases else tile
    schedule.reorder(
        *units, *jobs, *batch, blocks, panels, *shared, columns, *reducing, unrolled, *order_in_tile
    )
    if len(jobs) > 1:
        schedule.fuse(*jobs)
    for loop in (unrolled, *tile[:-1]):
        schedule.unroll(loop)
    lanes = tile[-1]
    if intrinsic:
        vectors, lanes = schedule.split(lanes, [None, nest.lanes])
        schedule.unroll(vectors)
        schedule.tensorize(lanes, intrinsic.name)
    else:
        schedule.vectorize(lanes)
    schedule.accumulate_at(block, columns)
    schedule.annotate(block, TILING, True)
    if not view.depth:
        attach_epilogue(schedule, block, columns, lanes)
    return panels


def _cut(extent: int, parts: int, unit: int = 1) -> int:
    """The size, in whole units, that cuts an extent into about so many equal parts."""
    return min(-(-extent // (parts * unit)) * unit, extent)


def _constants(view: BlockView) -> set[Buffer]:
    made = (buffer for each in view.producers if each.is_constant for buffer in each.writes)
    return {*made, *(buffer for buffer in view.reads if buffer.constant)}


def _sharing_weights(
    view: BlockView, nest: Nest, extents: dict[Axis, int], threads: int
) -> list[Axis]:
    """The loops not to cut into jobs, as each job would then fetch the same weights from memory.

    Neither the formula nor a timing shows that cost, since both find the weights in the caches.
    """
    read, weights = max(enumerate(nest.buffers), key=lambda pair: pair[1].nbytes, default=(0, None))
    if weights not in _constants(view) or weights.nbytes < STREAMED_BYTES:
        return []
    jobs = prod(extent for axis, extent in extents.items() if axis.reads[read])
    return [a for a in extents if not a.reads[read]] if jobs >= JOBS_PER_THREAD * threads else []


def _jobs_along(
    nest: Nest, extents: dict[Axis, int], vector: Axis, threads: int
) -> dict[Axis, int]:
    """Cut first the loops along which the threads would read the fewest bytes twice."""

    def repeated(axis: Axis) -> int:
        reads = list(zip(nest.buffers, axis.reads, vector.reads))
        whole = (b.nbytes * (PACKING_COST if packs else 1) for b, step, packs in reads if not step)
        # A cut across rows has both sides fetch the cache lines around it.
        rows = (prod(b.shape) // axis.extent for b, step, _ in reads if step == 1)
        return sum(whole) + CACHE_LINE * sum(rows) * (axis is vector)

    order = sorted(extents, key=lambda axis: (repeated(axis), axis is vector, -axis.write))
    counts = job_counts(map(extents.__getitem__, order), threads)
    return dict(zip(order, counts)) if threads > 1 else dict.fromkeys(order, 1)


def attach_epilogue(schedule: Schedule, block: Handle, loop: Handle, vector: Handle) -> None:
    """Have a sole elementwise consumer finish each tile while it is in registers."""
    view = schedule.get(block)
    if len(view.consumers) != 1:
        return
    (consumer,) = view.consumers
    pointwise = all(read.is_pointwise for read in consumer.accesses if read.buffer in view.writes)
    if consumer.is_reduction or not (pointwise and is_open(consumer) and is_untiled(consumer)):
        return
    epilogue = schedule.get_block(consumer)
    stride = view.write.strides[view.loops.index(schedule.get(vector))]
    along = [n > 1 and step <= stride for n, step in zip(view.shape, dense_strides(view.shape))]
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
    """The spaces with the operands that run along the lanes packed, and not.

    If the terms of the other operands lie far apart, there is one more with those packed whole.
    """

    constants = _constants(schedule.get(block))

    def packed(places: dict[int, Handle | None]) -> list[Schedule]:
        copy = schedule.copy()
        try:
            for read in sorted(places, key=lambda n: -nest.buffers[:n].count(nest.buffers[n])):
                buffer = nest.buffers[read]
                twice = nest.buffers.count(buffer) > 1
                access = nest.buffers[:read].count(buffer) if twice else None
                # A constant is packed whole, since binding it does that once for all calls.
                copy.pack(
                    block, buffer, None if buffer in constants else places[read], access=access
                )
        except ScheduleError:
            return []
        return [copy]

    patterns = list(zip(nest.buffers, *(axis.reads for axis in nest.axes)))
    apart = [n for n, pattern in enumerate(patterns) if patterns.count(pattern) == 1]
    # A large constant comes from memory at each call, and is packed to be read in order.
    streamed = {buffer for buffer in constants if buffer.nbytes >= STREAMED_BYTES}
    reused = [n for n in apart if nest.buffers[n] in streamed or _pays_to_pack(nest, n)]
    along: dict[int, Handle | None] = {n: panels for n in reused if vector.reads[n]}
    if not along or not (spaces := packed(along)):
        return [schedule]
    if schedule.get(block).depth:
        spaces += packed(dict.fromkeys(along))
    terms = [axis for axis in nest.reducing if axis.extent > 1]
    far = [n for n in reused if n not in along and all(abs(a.reads[n]) > FAR for a in terms)]
    if far:
        spaces = packed(along | dict.fromkeys(far)) + spaces
    plain = all(abs(n) <= 2 for n in vector.reads) and streamed.isdisjoint(
        nest.buffers[n] for n in along
    )
    return spaces + [schedule] * plain
