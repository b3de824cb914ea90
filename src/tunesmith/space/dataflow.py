"""Rules that decide where each stage is computed: inline, in tables, or under a consumer's tile."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from math import prod

from tunesmith.errors import ScheduleError
from tunesmith.ir.access import accesses, arithmetic, item_bytes, points
from tunesmith.ir.expr import Load, Op, is_float, walk
from tunesmith.ir.index import variables
from tunesmith.ir.stage import Stage
from tunesmith.schedule import Handle, Schedule
from tunesmith.schedule.annotations import INLINE_RULE, SCHEDULE_RULE, TILING
from tunesmith.schedule.region import read_region
from tunesmith.schedule.sampling import compute_locations
from tunesmith.schedule.schedule import number_of, state_of
from tunesmith.schedule.state import State
from tunesmith.schedule.tables import table_candidates
from tunesmith.schedule.tracer import INLINE, ROOT
from tunesmith.space.patterns import block_of, handle_of, nest_of, point_cost, slopes, work

# Jobs for each thread: enough that one slow thread does not hold the others up for long.
JOBS_PER_THREAD = 4


def _times_read(state: State, number: int) -> float:
    """How often each element that a block computes is read, on average."""
    stage = state.blocks[number].stage
    readers = [state.blocks[consumer].stage for consumer in state.consumers(number)]
    reads = sum(points(r) for r in readers for a in accesses(r) if a.buffer in stage.outputs)
    return reads / points(stage)


@dataclass(frozen=True, slots=True)
class AutoInline:
    """Inlines the stages for which that repeats no work: copies, constants, and those read once."""

    def apply(self, schedule: Schedule, block: Handle) -> list[Schedule]:
        state, found = state_of(schedule), block_of(schedule, block)
        if not found or found.stage.reducer or found.annotations.get(INLINE_RULE) == "disable":
            return [schedule]
        number = number_of(schedule, block)
        free = all(isinstance(v, Load) or not variables(v) for v in found.stage.values)
        free = free and not arithmetic(found.stage)
        if not state.is_output(number) and (free or _times_read(state, number) <= 1):
            with contextlib.suppress(ScheduleError):
                schedule.compute_inline(block)
        return [schedule]


@dataclass(frozen=True, slots=True)
class CacheIndex:
    """Offers a second space in which costly arithmetic on few axes comes from tables."""

    def apply(self, schedule: Schedule, block: Handle) -> list[Schedule]:
        blocks = state_of(schedule).blocks
        chosen = [
            number
            for number, found in blocks.items()
            if SCHEDULE_RULE not in found.annotations and _gains_by_tables(found.stage)
        ]
        if block_of(schedule, block) or not chosen:
            return [schedule]
        tabled = schedule.copy()
        for number in chosen:
            tabled.cache_index(handle_of(tabled, number), "global")
        return [schedule, tabled]


def _gains_by_tables(stage: Stage) -> bool:
    """Whether an expression with division or floats has far fewer values than there are points."""
    for expr in table_candidates(stage, 0) if not stage.reducer else ():
        ops = [node for node in walk([expr]) if isinstance(node, Op)]
        costly = any(is_float(op.dtype) or op.name in ("floordiv", "mod") for op in ops)
        if costly and 4 * prod(axis.extent for axis in variables(expr)) <= points(stage):
            return True
    return False


@dataclass(frozen=True, slots=True)
class TileOutputs:
    """Tiles an elementwise output that has producers to place in its tiles, or that transposes."""

    def apply(self, schedule: Schedule, block: Handle) -> list[Schedule]:
        state, found = state_of(schedule), block_of(schedule, block)
        if not found or found.stage.reducer or found.anchor is not None or not found.loops:
            return [schedule]
        number = number_of(schedule, block)
        if not state.is_output(number) or TILING in found.annotations:
            return [schedule]
        nest = nest_of(schedule, block, schedule.get_loops(block))
        wide = [axis for axis in nest.axes if axis.extent > 1]
        transposes = len(wide) > 1 and any(abs(stride) > nest.lanes for stride in wide[-1].reads)
        if not wide or not (transposes or state.producers(number)):
            return [schedule]

        extents = [axis.extent for axis in wide]
        row = state.target.caches[0] // 4 // item_bytes(found.stage)
        rows_reduced = any(block.stage.reducer for block in state.blocks.values())
        sizes = [*extents[:-1], extents[-1] if rows_reduced else min(extents[-1], row)]
        if transposes:
            sizes = [4 * nest.lanes if axis is wide[-1] or 1 in axis.reads else 1 for axis in wide]
        else:
            threads = state.target.threads
            counts = job_counts(extents[:-1], threads, JOBS_PER_THREAD * threads)
            sizes[:-1] = (-(-extent // count) for extent, count in zip(extents, counts))
        if rows_reduced and not transposes and len(sizes) > 1:
            # Each stage takes a few rows at a time, so that their folds overlap.
            sizes[-2] = min(sizes[-2], 1 << max(row // extents[-1], 1).bit_length() - 1)
        units = [1] * (len(wide) - 1) + [nest.lanes]
        tile = schedule.sample_tile([axis.handle for axis in wide], units, decision=sizes)
        outer, inner = zip(*(schedule.split(a.handle, [None, size]) for a, size in zip(wide, tile)))
        schedule.reorder(*(axis.handle for axis in nest.axes if axis.extent == 1), *outer, *inner)
        schedule.annotate(block, TILING, "SS")
        return [schedule]


def job_counts(extents: Iterable[int], threads: int, total: int) -> Iterator[int]:
    """Cuts for each extent in turn, into about `total` jobs that threads share evenly."""
    jobs = 1
    for extent in extents:
        wanted = -(-total // jobs)
        even = [n for n in range(wanted, 2 * wanted + threads) if jobs * n % threads == 0]
        cuts = next((n for n in even if extent % n == 0), even[0]) if jobs < total else 1
        count = -(-extent // -(-extent // cuts))
        jobs *= count
        yield count


@dataclass(frozen=True, slots=True)
class RandomComputeLocation:
    """Samples a place for each intermediate that is not tiled: inline, on its own, or in a loop.

    It suggests inlining where that repeats next to no work, or where all the copies of one element
    take at most `inline_cost` instructions.
    """

    inline_cost: int = 0

    def apply(self, schedule: Schedule, block: Handle) -> list[Schedule]:
        state, found = state_of(schedule), block_of(schedule, block)
        if not found or found.anchor is not None or TILING in found.annotations:
            return [schedule]
        number = number_of(schedule, block)
        hosts = bool(found.loops) and len(state.under(found.loops[0])) > 1
        if not hosts and accesses(found.stage) and len(compute_locations(state, number)) > 1:
            suggested = _suggested_place(state, number, self.inline_cost)
            place = schedule.sample_compute_location(block, suggested)
            schedule.compute_at(block, place, preserve_unit_loops=True)
        return [schedule]


def _suggested_place(state: State, number: int, inline_cost: int) -> int:
    """The outermost loop at which a block's region is small, without much repeated work."""
    block, consumers = state.blocks[number], state.consumers(number)
    stage, reader = block.stage, state.blocks[consumers[0]]
    places, reads, cost = (
        compute_locations(state, number),
        _times_read(state, number),
        point_cost(stage),
    )
    if INLINE in places and reads * cost <= max(cost + reads + 2, inline_cost):
        return INLINE
    allowed = 1.15 + 0.03 * sum(work(each.stage) for each in state.blocks.values()) / work(stage)
    placed = reader.depth_of(reader.anchor) or len(reader.loops) - 1
    # A tiled reduction uses each element many times, and so hides the L2 cache's latency.
    room = state.target.caches[reader.accumulator is not None] // 4
    choice, trips = ROOT, 1
    for depth in range(min(placed, max(places) + 1)):
        loop = state.loops[reader.loops[depth]]
        trips *= loop.extent
        region = read_region(state, block, consumers, depth + 1)
        size = fresh = prod(span.size for span in region)
        shared_out = trips >= JOBS_PER_THREAD * state.target.threads
        for span in region if trips // loop.extent >= state.target.threads else ():
            if 0 < (step := slopes(span.start).get(loop.digits[-1], 0)) < span.size:
                fresh = int(size * (step + span.size / loop.extent) / span.size)  # it will roll
        if trips * fresh <= allowed * prod(axis.extent for axis in stage.axes):
            choice = depth
            read = size * prod(axis.extent for axis in stage.reduce_axes) * item_bytes(stage)
            if shared_out and read <= room:
                break
    return choice
