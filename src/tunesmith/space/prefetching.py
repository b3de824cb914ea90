"""Prefetching for pipelines that make several passes over each row of a large input.

The first pass waits for memory and has little to compute, and the costliest finds the row in the
cache. So the costliest asks for the next rows. Elsewhere the CPU's own prefetcher does as well.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from math import prod

from tunesmith.ir.access import buffers_read
from tunesmith.ir.expr import Buffer
from tunesmith.schedule import Handle, Schedule
from tunesmith.schedule.annotations import PREFETCH, PREFETCH_TILES, SCHEDULE_RULE
from tunesmith.schedule.schedule import state_of
from tunesmith.space.patterns import block_of, handle_of, has_reuse, point_cost


def _revisited(schedule: Schedule) -> set[Buffer]:
    """The inputs that a reduction and other stages stream, and that crowd the L2 caches."""
    workload, target = schedule.workload, schedule.target
    streaming = [stage for stage in workload.indexed if not has_reuse(stage)]
    readers = Counter(buffer for stage in streaming for buffer in buffers_read(stage))
    reduced = {buffer for stage in streaming if stage.reducer for buffer in buffers_read(stage)}
    room = target.threads * target.caches[1] // 4
    return {b for b in reduced.intersection(workload.inputs) if readers[b] > 1 and b.nbytes >= room}


@dataclass(frozen=True, slots=True)
class PrefetchRows:
    """Samples how many tiles ahead such a pipeline prefetches."""

    def apply(self, schedule: Schedule, block: Handle) -> list[Schedule]:
        if not block_of(schedule, block) and _revisited(schedule):
            tiles = schedule.sample_categorical([0, 1, 2], [1 / 3] * 3, decision=1)
            schedule.annotate(block, PREFETCH_TILES, tiles)
        return [schedule]


@dataclass(frozen=True, slots=True)
class RewritePrefetch:
    """Has the costliest placed block that reads such an input prefetch in its innermost loop."""

    def apply(self, schedule: Schedule) -> bool:
        state = state_of(schedule)
        if not (tiles := state.annotations.get(PREFETCH_TILES)):
            return True
        inputs = _revisited(schedule)
        costs = {
            number: point_cost(block.stage)
            for number, block in state.blocks.items()
            if block.anchor is not None and SCHEDULE_RULE not in block.annotations
            if not inputs.isdisjoint(buffers_read(block.stage))
        }
        if costs:
            block = handle_of(schedule, max(costs, key=costs.__getitem__))
            loops = {loop: schedule.get(loop) for loop in schedule.get_loops(block, placed=True)}
            if steps := [loop for loop, view in loops.items() if view.kind == "serial"]:
                distance = tiles * prod(loops[loop].extent for loop in steps)
                schedule.annotate(steps[-1], PREFETCH, distance)
        return True
