"""The rule for scans."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from math import prod

from tunesmith.errors import ScheduleError
from tunesmith.schedule import BlockView, Handle, Schedule
from tunesmith.space.steps import close, loops_by_axis, powers, prefer
from tunesmith.targets.cpu.costs import lanes_for, work
from tunesmith.targets.cpu.rules.postprocs import MIN_PARALLEL_WORK
from tunesmith.targets.cpu.rules.sparse import MAX_VECTORS, shared_out
from tunesmith.targets.cpu.rules.sweeps import tiled_sweeps

# Rows that take their steps side by side hide each other's latency. More than this many evict each
# other from the L1 cache, where their length is a power of two.
USUAL_ROWS = 4


@dataclass(frozen=True, slots=True)
class ScheduleScan:
    """Gives threads the axes along which a scan's points are independent.

    A last axis that no step waits for runs in lanes inside the steps. If there is none, a few rows
    take their steps side by side, or else the lanes go along the terms of its reduction. Solvers
    and dynamic programmes get tiles, as `sweeps` describes.
    """

    def apply(self, schedule: Schedule, block: Handle) -> list[Schedule]:
        view = schedule.get(block)
        if not view.is_scan:
            return [schedule]
        for way in (*tiled_sweeps(view), self._schedule):
            with contextlib.suppress(ScheduleError), schedule.atomic():
                way(schedule, block, view)
                break
        close(schedule, block)
        return [schedule]

    def _schedule(self, sch: Schedule, block: Handle, view: BlockView) -> None:
        loops, rank, lanes = loops_by_axis(sch, block), len(view.shape), lanes_for(view, sch.target)
        ordered, reducing = [loops[axis] for axis in view.ordered_axes], loops[rank:]
        apart = [loops[axis] for axis in view.independent_axes]
        inner = [loop for loop in loops[:rank] if loop not in ordered + apart]
        threads = sch.target.threads if work(view) >= MIN_PARALLEL_WORK else 1
        last, tile = loops[rank - 1 : rank], []
        if last and view.shape[-1] > 1 and last[0] not in ordered:
            side = apart if last[0] in apart else inner
            others = prod(sch.get(loop).extent for loop in apart if loop not in last)
            share = view.shape[-1] / (threads if side is apart and others < threads else 1)
            widths = powers(lanes, MAX_VECTORS * lanes if reducing else 2 * share - 1)
            side[-1], vector = sch.split(side[-1], [None, prefer(sch, widths, 2 * share - 1)])
            sch.vectorize(vector)
            tile = [vector]
        elif reducing and all(abs(read.strides[-1]) <= 1 for read in view.accesses):
            reducing[-1], vector = sch.split(reducing[-1], [None, lanes])
            sch.vectorize(vector)
            tile = [vector]
        elif wide := [loop for loop in apart if sch.get(loop).extent > 1]:
            most = min(2 * USUAL_ROWS, max(sch.get(wide[-1]).extent // threads, 1))
            rows = sch.split(wide[-1], [None, prefer(sch, powers(1, most), USUAL_ROWS)])
            apart[apart.index(wide[-1])], tile = rows[0], rows[1:]
            sch.unroll(rows[1])
        sch.reorder(*apart, *ordered, *inner, *reducing, *tile)
        steps = prod(view.shape[axis] for axis in view.ordered_axes)
        if prod(sch.get(loop).extent for loop in apart) > 1:
            shared_out(sch, apart, threads)
        elif inner and work(view) / steps >= MIN_PARALLEL_WORK:
            shared_out(sch, inner, threads)
