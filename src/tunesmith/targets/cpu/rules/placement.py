"""Rules that decide where each stage is computed: inline, on its own, or in a consumer's tile."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod

from tunesmith.schedule import INLINE, ROOT, BlockView, Handle, Schedule
from tunesmith.schedule.primitives.annotations import TILING
from tunesmith.space.patterns import is_alone, is_untiled, reduces_rows, times_read
from tunesmith.space.restating import SHORT_AXIS
from tunesmith.targets.cpu.costs import point_cost, work
from tunesmith.targets.cpu.rules.jobs import JOBS_PER_THREAD, job_counts
from tunesmith.targets.cpu.rules.patterns import nest_of


@dataclass(frozen=True, slots=True)
class TileOutputs:
    """Tiles an elementwise output that has producers to place in its tiles, or that transposes."""

    def apply(self, schedule: Schedule, block: Handle) -> list[Schedule]:
        view = schedule.get(block)
        if not view.is_output or view.is_reduction or view.depth or not is_untiled(view):
            return [schedule]
        _tile(schedule, block)
        return [schedule]


def _tile(schedule: Schedule, block: Handle) -> None:
    view = schedule.get(block)
    nest = nest_of(schedule, block, schedule.get_loops(block))
    periods = {a: 1 if n is None else view.periods[n] for a, n in zip(nest.axes, view.axes)}
    wide = [axis for axis in nest.axes if axis.extent > 1]
    # Short axes stay whole, inside the others: producers then serve all their points at once.
    short = [axis for axis in wide[:-1] if axis.is_case]
    while len(wide) > 1 and (wide[-1] in short or wide[-1].extent <= SHORT_AXIS):
        short.append(wide.pop())
    wide, short = [a for a in wide if a not in short], [a for a in nest.axes if a in short]
    reach = nest.lanes * prod(axis.extent for axis in short)
    transposes = len(wide) > 1 and any(abs(stride) > reach for stride in wide[-1].reads)
    if not wide or not (transposes or view.producers):
        return

    extents = [axis.extent for axis in wide]
    row = schedule.target.caches[0] // 4 // view.item_size
    rows_reduced = any(map(reduces_rows, schedule.blocks))
    pieces = 1 if rows_reduced else max(round(extents[-1] / row), 1)
    sizes = [*extents[:-1], -(-extents[-1] // (pieces * nest.lanes)) * nest.lanes]
    if transposes:
        sizes = [4 * nest.lanes if axis is wide[-1] or 1 in axis.reads else 1 for axis in wide]
    else:
        counts = job_counts(extents[:-1], schedule.target.threads)
        sizes[:-1] = (-(-extent // count) for extent, count in zip(extents, counts))
    if rows_reduced and not transposes and len(sizes) > 1:
        # Each stage takes a few rows at a time, so that their folds overlap.
        sizes[-2] = min(sizes[-2], 1 << max(row // extents[-1], 1).bit_length() - 1)
    units = [periods[axis] for axis in wide[:-1]] + [nest.lanes * periods[wide[-1]]]
    sizes = [size + -size % periods[axis] for axis, size in zip(wide, sizes)]
    tile = schedule.sample_tile([axis.handle for axis in wide], units, decision=sizes)
    outer, inner = [], []
    for axis, size in zip(wide, tile):
        # A period of rows stays together, so that its cases can be written out.
        period = [periods[axis]] * (periods[axis] > 1 and axis is not wide[-1])
        first, rest = schedule.split(axis.handle, [None, size])
        outer.append(first)
        inner += schedule.split(rest, [None, *period]) if period else [rest]
    ones = [axis.handle for axis in nest.axes if axis.extent == 1]
    schedule.reorder(*ones, *outer, *inner, *(axis.handle for axis in short))
    schedule.annotate(block, TILING, True)


@dataclass(frozen=True, slots=True)
class RandomComputeLocation:
    """Samples a place for each intermediate that is not tiled: inline, on its own, or in a loop.

    It suggests inlining where that repeats next to no work, or where all the copies of one element
    take at most `inline_cost` instructions.
    """

    inline_cost: int = 0

    def apply(self, schedule: Schedule, block: Handle) -> list[Schedule]:
        view = schedule.get(block)
        # A constant that has been packed stays whole, as that is done once for all calls.
        if not is_untiled(view) or view.depth or (view.has_own_storage and view.is_constant):
            return [schedule]
        if is_alone(view) and view.accesses and len(view.locations) > 1:
            suggested = _suggested_place(schedule, view, self.inline_cost)
            place = schedule.sample_compute_location(block, suggested)
            schedule.compute_at(block, place, preserve_unit_loops=True)
        return [schedule]


def _suggested_place(schedule: Schedule, block: BlockView, inline_cost: int) -> int:
    """The outermost loop at which a block's region is small, without much repeated work."""
    reader, threads = block.consumers[0], schedule.target.threads
    places, reads, cost = block.locations, times_read(block), point_cost(block)
    if INLINE in places and reads * cost <= max(cost + reads + 2, inline_cost):
        return INLINE
    allowed = 1.15 + 0.03 * sum(map(work, schedule.blocks)) / work(block)
    placed = reader.depth or _row_depth(reader)
    # A tiled reduction uses each element many times, and so hides the L2 cache's latency.
    room = schedule.target.caches[reader.has_accumulator] // 4
    choice, trips = ROOT, 1
    for depth, loop in enumerate(reader.loops[: min(placed, max(places) + 1)]):
        region, rolls = block.region(depth), trips >= threads
        trips *= loop.extent
        size = prod(region.shape)
        share = region.window.fresh_share(loop.extent) if region.window and rolls else 1
        if trips * size * share <= allowed * prod(block.shape):
            choice = depth
            read = size * prod(block.reduce_shape) * block.item_size
            if trips >= JOBS_PER_THREAD * threads and read <= room:
                break
    return choice


def _row_depth(block: BlockView) -> int:
    """How many loops lie outside those that will make up a block's vectors."""
    periods, depth = block.periods, len(block.loops) - 1
    if block.is_reduction:
        return depth

    def is_case(depth: int) -> bool:
        axis = block.axes[depth]
        return axis is not None and 1 < block.loops[depth].extent <= periods[axis]

    while depth > 0 and (block.loops[depth].extent <= SHORT_AXIS or is_case(depth)):
        depth -= 1
    while depth > 0 and is_case(depth - 1):
        depth -= 1
    return depth
