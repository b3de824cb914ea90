"""The rules for ragged reductions and scatters, which put loops where data can limit them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from math import prod

from tunesmith.schedule import BlockView, Handle, Schedule
from tunesmith.space.steps import attempt, close, powers, prefer
from tunesmith.targets.cuda.rules.reductions import USUAL_THREADS
from tunesmith.targets.cuda.rules.steps import X, Y, fused, gpu_of, is_free, parted

# A thread's share of a ragged row, and the least share of a scatter's domain.
ROW_SHARE, DOMAIN_SHARE = 4, 32
# Private copies of a scatter's cells may hold so many elements for each term.
COPIES_PER_TERM = 2


def bind_points(sch: Schedule, points: Handle) -> Handle:
    """Give each iteration of a loop a thread. Returns the loop of a block's threads."""
    blocks, threads = sch.split(points, [None, min(USUAL_THREADS, sch.get(points).extent)])
    sch.bind(blocks, "blockIdx.x")
    sch.bind(threads, X)
    return threads


@dataclass(frozen=True, slots=True)
class BindRaggedRows:
    """Gives each result of a reduction with ranges from data a thread, or a few along its row."""

    def apply(self, schedule: Schedule, block: Handle) -> list[Schedule]:
        view = schedule.get(block)
        if not view.is_reduction or not view.ragged_axes or view.scattered_axes:
            return [schedule]
        bind = partial(self._bind, block=block, view=view)
        return (is_free(view) and attempt(schedule, bind)) or [schedule]

    def _bind(self, sch: Schedule, block: Handle, view: BlockView) -> None:
        spatial, reducing = parted(sch, sch.get_loops(block))
        points, rank = fused(sch, block, spatial), len(spatial)
        across = rank and view.shape[-1] > 1 and rank - 1 not in view.limiting_axes
        if across or len(view.loops) - 1 in view.limiting_axes:
            sch.accumulate_at(block, bind_points(sch, points))
        else:
            length = prod(view.reduce_shape) * view.live_share
            lanes = prefer(sch, powers(1, gpu_of(sch).warp_size), length / ROW_SHARE)
            blocks, rows = sch.split(points, [None, prefer(sch, powers(4, 32), 16)])
            sch.bind(blocks, "blockIdx.x")
            sch.bind(rows, Y)
            sch.bind(sch.split(reducing[-1], [None, lanes])[1], X)
            sch.accumulate_at(block, rows)
        close(sch, block)


@dataclass(frozen=True, slots=True)
class BindScatter:
    """Gives each term of a scatter a thread, which updates its cell atomically.

    It also offers a part of the domain and a private copy of the cells for each thread, which suits
    any reducer.
    """

    def apply(self, schedule: Schedule, block: Handle) -> list[Schedule]:
        view = schedule.get(block)
        if not view.is_reduction or not view.scattered_axes or not is_free(view):
            return [schedule]
        ways = (partial(way, block=block, view=view) for way in (self._atomic, self._private))
        return [space for way in ways for space in attempt(schedule, way)] or [schedule]

    def _atomic(self, sch: Schedule, block: Handle, view: BlockView) -> None:
        start = sch.update_atomically(block)
        bind_points(sch, fused(sch, start, sch.get_loops(start)))
        spatial, reducing = parted(sch, sch.get_loops(block))
        cells = [spatial[axis] for axis in view.scattered_axes]
        straight = [loop for loop in spatial if loop not in cells and sch.get(loop).extent > 1]
        sch.reorder(*reducing, *straight, *(loop for loop in spatial if loop not in straight))
        # Warps lie along a last axis that goes straight, and else along the terms.
        across = len(view.shape) - 1 not in (*view.scattered_axes, *view.limiting_axes)
        lanes = min(view.shape[-1], USUAL_THREADS) if straight and across else 1
        blocks, terms = sch.split(sch.fuse(*reducing), [None, USUAL_THREADS // lanes])
        sch.bind(blocks, "blockIdx.x")
        sch.bind(terms, Y if lanes > 1 else X)
        if lanes > 1:
            sch.bind(sch.split(straight[-1], [None, lanes])[1], X)
        close(sch, block)

    def _private(self, sch: Schedule, block: Handle, view: BlockView) -> None:
        gpu, (spatial, reducing) = gpu_of(sch), parted(sch, sch.get_loops(block))
        cells = [spatial[axis] for axis in view.scattered_axes]
        straight = [loop for loop in spatial if loop not in cells]
        terms, count = prod(view.reduce_shape), prod(view.shape[n] for n in view.scattered_axes)
        room = gpu.multiprocessors * gpu.threads_per_multiprocessor * count / prod(view.shape)
        parts = powers(1, min(room, terms / DOMAIN_SHARE, COPIES_PER_TERM * terms / count))[-1]
        if parts > 1:
            # Neighbouring threads take neighbouring terms.
            steps, part = sch.split(sch.fuse(*reducing), [None, parts])
            block, reducing = sch.rfactor(part, 0), [steps]
            straight.insert(0, part)
        sch.reorder(*straight, *reducing, *cells)
        bind_points(sch, fused(sch, block, straight))
        close(sch, block)
