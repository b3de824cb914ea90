"""Prefetching for pipelines that make several passes over each row of a large input.

The first pass waits for memory and has little to compute, and the costliest finds the row in the
cache. So the costliest asks for the next rows. Elsewhere the CPU's own prefetcher does as well.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from math import prod

from tunesmith.ir.expr import Buffer
from tunesmith.schedule import Handle, Schedule
from tunesmith.schedule.primitives.annotations import PREFETCH, PREFETCH_TILES
from tunesmith.space.patterns import has_reuse, is_open
from tunesmith.targets.cpu.costs import point_cost


def _revisited(schedule: Schedule) -> set[Buffer]:
    """The inputs that a reduction and other stages stream, and that crowd the L2 caches."""
    workload, target = schedule.workload, schedule.target
    streaming = [b for b in Schedule(workload, target=target).blocks if not has_reuse(b)]
    readers = Counter(buffer for block in streaming for buffer in block.reads)
    reduced = {buffer for block in streaming if block.is_reduction for buffer in block.reads}
    room = target.threads * target.caches[1] // 4
    return {b for b in reduced.intersection(workload.inputs) if readers[b] > 1 and b.nbytes >= room}


@dataclass(frozen=True, slots=True)
class PrefetchRows:
    """Samples how many tiles ahead such a pipeline prefetches."""

    def apply(self, schedule: Schedule, block: Handle) -> list[Schedule]:
        if schedule.get(block).is_root and _revisited(schedule):
            tiles = schedule.sample_categorical([0, 1, 2], [1 / 3] * 3, decision=1)
            schedule.annotate(block, PREFETCH_TILES, tiles)
        return [schedule]


@dataclass(frozen=True, slots=True)
class RewritePrefetch:
    """Has the costliest placed block that reads such an input prefetch in its innermost loop."""

    def apply(self, schedule: Schedule) -> bool:
        if not (tiles := schedule.root.annotations.get(PREFETCH_TILES)):
            return True
        inputs, placed = _revisited(schedule), (b for b in schedule.blocks if b.depth)
        if readers := [b for b in placed if is_open(b) and not inputs.isdisjoint(b.reads)]:
            block = schedule.get_block(max(readers, key=point_cost))
            loops = {loop: schedule.get(loop) for loop in schedule.get_loops(block, placed=True)}
            if steps := [loop for loop, view in loops.items() if view.kind == "serial"]:
                distance = tiles * prod(loops[loop].extent for loop in steps)
                schedule.annotate(steps[-1], PREFETCH, distance)
        return True
