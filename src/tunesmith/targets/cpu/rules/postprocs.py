"""The postprocessors that add vectors, threads, unrolling and rings.

They come last because they depend on every other decision.
"""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from math import prod

from tunesmith.errors import ScheduleError
from tunesmith.schedule import BlockView, Handle, Schedule
from tunesmith.schedule.primitives.annotations import PARALLEL, UNROLL, VECTORIZE
from tunesmith.space.patterns import is_open
from tunesmith.targets.cpu.costs import work
from tunesmith.targets.cpu.rules.jobs import MIN_PARALLEL_WORK
from tunesmith.targets.cpu.rules.vectorizing import vectorize

# Rows of a ring with so many elements are worth padding, so that each starts on a cache line.
LONG_ROW = 256


def _has(block: BlockView, *kinds: str) -> bool:
    return any(loop.kind in kinds for loop in block.loops)


@dataclass(frozen=True, slots=True)
class RewriteParallelVectorizeUnroll:
    """Applies the limits on the root block to the loops that rules left serial."""

    def apply(self, schedule: Schedule) -> bool:
        limits = schedule.root.annotations
        blocks = [schedule.get_block(view) for view in schedule.blocks if is_open(view)]
        with schedule.atomic():
            for block in blocks:
                if (vectors := limits.get(VECTORIZE)) and not _has(
                    schedule.get(block), "vectorized", "tensorized"
                ):
                    vectorize(schedule, block, vectors)
                if budget := limits.get(UNROLL):
                    _unroll(schedule, block, budget)
            for block in blocks:
                if jobs := limits.get(PARALLEL):
                    _parallelize(schedule, block, jobs)
        return True


def _unroll(schedule: Schedule, block: Handle, budget: int) -> None:
    """Unroll a reduction's innermost reduce loops while its body stays within the budget."""
    view, copies, chosen = schedule.get(block), 1, []
    for depth, loop in reversed(list(enumerate(view.loops))) if view.is_reduction else ():
        lanes = schedule.target.vector_bytes // 4 if loop.kind == "vectorized" else 1
        copies *= -(-loop.extent // lanes)
        inside = loop.is_reduction or loop.kind != "serial"
        if copies > budget or not inside or len(loop.blocks) > 1:
            break
        if loop.kind == "serial" and loop.extent > 1:
            chosen.append(depth)
    if chosen:
        loops = schedule.get_loops(block)
        for depth in chosen:
            schedule.unroll(loops[depth])


def _parallelize(schedule: Schedule, block: Handle, jobs: int) -> None:
    """Fuse a nest's outer spatial loops until there are enough jobs, and share those out."""
    view = schedule.get(block)
    inside = view.loops[0].blocks if view.loops else []
    if inside[-1:] != [view] or any(_has(each, "parallel") for each in inside):
        return
    if sum(map(work, inside)) < MIN_PARALLEL_WORK:
        return
    extents: list[int] = []
    for depth, loop in enumerate(view.loops):
        plain = loop.kind == "serial" and not loop.is_reduction and not loop.annotations
        if not plain or loop.blocks != inside:
            break
        # Even shares are worth one more loop, but not one along which a window may roll.
        hosts = any(each.depth == depth + 1 for each in inside)
        if prod(extents) >= jobs and (hosts or prod(extents) % schedule.target.threads == 0):
            break
        extents.append(loop.extent)
    if prod(extents) > 1:
        loops = schedule.get_loops(block)[: len(extents)]
        with contextlib.suppress(ScheduleError), schedule.atomic():
            schedule.parallel(schedule.fuse(*loops) if len(loops) > 1 else loops[0])


@dataclass(frozen=True, slots=True)
class RollWindows:
    """Keeps overlapping windows in rings, where a serial loop slides them by whole rows."""

    def apply(self, schedule: Schedule) -> bool:
        for view in schedule.blocks if VECTORIZE in schedule.root.annotations else ():
            if view.depth and is_open(view) and not view.has_own_storage:
                with contextlib.suppress(ScheduleError):
                    _roll(schedule, view)
        return True


def _roll(schedule: Schedule, view: BlockView) -> None:
    outer = [loop for loop in view.loops[: view.depth] if loop.extent > 1]
    if not outer or outer[-1].kind != "serial" or outer[-1].is_reduction:
        return
    region = view.region()
    # A ring along the lanes would turn vector loads into gathers.
    if (
        region.window
        and prod(region.shape[region.window.axis + 1 :]) >= schedule.target.vector_bytes
    ):
        block = schedule.get_block(view)
        schedule.rolling_buffer(block, 0)
        for output in range(len(view.writes)) if region.shape[-1] >= LONG_ROW else ():
            schedule.set_scope(block, output, "shared")
