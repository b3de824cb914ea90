"""The rule for scans."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from math import prod

from tunesmith.schedule import BlockView, Handle, Schedule
from tunesmith.space.steps import attempt, close, loops_by_axis, powers, prefer
from tunesmith.targets.cuda.rules.sparse import bind_points
from tunesmith.targets.cuda.rules.steps import X, fused, gpu_of


@dataclass(frozen=True, slots=True)
class BindScan:
    """Gives a thread to each run of a scan's steps, or a block where a step has many points."""

    def apply(self, schedule: Schedule, block: Handle) -> list[Schedule]:
        view = schedule.get(block)
        if not view.is_scan:
            return [schedule]
        (bound,) = attempt(schedule, partial(self._bind, block=block, view=view)) or [schedule]
        close(bound, block)
        return [bound]

    def _bind(self, sch: Schedule, block: Handle, view: BlockView) -> None:
        loops = loops_by_axis(sch, block)
        ordered = [loops[axis] for axis in view.ordered_axes]
        apart = [loops[axis] for axis in view.independent_axes]
        inner = [loop for loop in loops[: len(view.shape)] if loop not in ordered + apart]
        sch.reorder(*apart, *ordered, *inner)
        runs, points = fused(sch, block, apart), prod(sch.get(loop).extent for loop in inner)
        if points == 1:
            bind_points(sch, runs)
            return
        options = powers(1, min(gpu_of(sch).threads_per_block, 2 * points - 1))
        sch.bind(runs, "blockIdx.x")
        sch.bind(sch.split(sch.fuse(*inner), [None, prefer(sch, options, 512)])[1], X)
