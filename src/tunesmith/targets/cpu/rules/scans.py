"""The rule for scans."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from math import prod

from tunesmith.errors import ScheduleError
from tunesmith.schedule import BlockView, Handle, Schedule
from tunesmith.schedule.primitives.annotations import TILING
from tunesmith.schedule.views import AccessView
from tunesmith.space.patterns import is_untiled
from tunesmith.space.steps import close, loops_by_axis, powers, prefer
from tunesmith.targets.cpu.costs import lanes_for, work
from tunesmith.targets.cpu.rules.jobs import MIN_PARALLEL_WORK, shared_out, threads_for
from tunesmith.targets.cpu.rules.sparse import MAX_VECTORS
from tunesmith.targets.cpu.rules.sweeps import tiled_sweeps

# Rows that take their steps side by side hide each other's latency. More than this many evict each
# other from the L1 cache, where their length is a power of two.
USUAL_ROWS = 4
# So many vectors of partial sums hide the latency of a short reduction.
CHAINS = 4
# In its reader's loops a scan must have fewer than so many times its points, overshoot included.
MOST_REPEATED = 2


@dataclass(frozen=True, slots=True)
class ScheduleScan:
    """Gives threads the axes along which a scan's points are independent.

    A last axis that no step waits for runs in lanes inside the steps. If there is none, a few rows
    take their steps side by side. The lanes go along the terms of its reduction where those lie
    better. Solvers and dynamic programmes get tiles, as `sweeps` describes.
    """

    def apply(self, schedule: Schedule, block: Handle) -> list[Schedule]:
        view = schedule.get(block)
        if not view.is_scan:
            return [schedule]
        for way in (*tiled_sweeps(view), self._in_its_reader, self._schedule):
            with contextlib.suppress(ScheduleError), schedule.atomic():
                way(schedule, block, view)
                break
        close(schedule, block)
        return [schedule]

    def _in_its_reader(self, sch: Schedule, block: Handle, view: BlockView) -> None:
        """A few rows at a time where they are read, so that they stay in the cache."""
        rows = [axis for axis in view.independent_axes if view.shape[axis] > 1]
        if (
            view.is_output
            or not (view.consumers and rows)
            or len(view.shape) - 1 not in view.ordered_axes
        ):
            raise ScheduleError("it has no rows that a reader could take")
        reader = sch.get_block(view.consumers[0])
        if is_untiled(host := sch.get(reader)) and not host.is_reduction and not host.is_scan:
            _in_rows(
                sch, reader, next(r for r in host.accesses if r.buffer in view.writes), rows[-1]
            )
        view, loops, trips, home = sch.get(block), sch.get_loops(reader), 1, None
        for depth, loop in enumerate(view.consumers[0].loops):
            if any(each.loops[: depth + 1][-1:] != [loop] for each in view.consumers):
                break
            trips, size = trips * loop.extent, prod(view.region(depth).shape)
            if trips * size >= MOST_REPEATED * prod(view.shape) or loop.kind in (
                "vectorized",
                "unrolled",
            ):
                break
            home = loops[depth] if view.region(depth).shape[rows[-1]] >= USUAL_ROWS else home
        if not home:
            raise ScheduleError("its readers have no loop over its rows")
        sch.compute_at(block, home, preserve_unit_loops=True)
        self._schedule(sch, block, sch.get(block))

    def _schedule(self, sch: Schedule, block: Handle, view: BlockView) -> None:
        loops, rank, lanes = loops_by_axis(sch, block), len(view.shape), lanes_for(view, sch.target)
        ordered, reducing = [loops[axis] for axis in view.ordered_axes], loops[rank:]
        apart = [loops[axis] for axis in view.independent_axes]
        inner = [loop for loop in loops[:rank] if loop not in ordered + apart]
        threads = 1 if view.depth else threads_for(sch, view)
        last, tile = loops[rank - 1 : rank], []
        along_terms = reducing and all(abs(read.strides[-1]) <= 1 for read in view.accesses)
        free = last and view.shape[-1] > 1 and last[0] not in ordered
        if free and not (along_terms and _gathers(view, lanes)):
            side = apart if last[0] in apart else inner
            others = prod(sch.get(loop).extent for loop in apart if loop not in last)
            share = view.shape[-1] / (threads if side is apart and others < threads else 1)
            widths = powers(lanes, MAX_VECTORS * lanes if reducing else 2 * share - 1)
            side[-1], vector = sch.split(side[-1], [None, prefer(sch, widths, 2 * share - 1)])
            tile, mark = [vector], sch.vectorize
        elif along_terms:
            width = powers(lanes, min(CHAINS * lanes, view.reduce_shape[-1] // 2))[-1]
            reducing[-1], vector = sch.split(reducing[-1], [None, width if free else lanes])
            tile, mark = [vector], sch.vectorize
        elif wide := [loop for loop in apart if sch.get(loop).extent > 1]:
            most = min(2 * USUAL_ROWS, max(sch.get(wide[-1]).extent // threads, 1))
            rows = sch.split(wide[-1], [None, prefer(sch, powers(1, most), USUAL_ROWS)])
            apart[apart.index(wide[-1])], tile = rows[0], rows[1:]
            mark = sch.unroll
        sch.reorder(*apart, *ordered, *inner, *reducing, *tile)
        for loop in tile:  # Only now: outside the reduce loops, lanes would share their totals.
            mark(loop)
        steps = prod(view.shape[axis] for axis in view.ordered_axes)
        if prod(sch.get(loop).extent for loop in apart) > 1:
            shared_out(sch, apart, threads)
        elif inner and work(view) / steps >= MIN_PARALLEL_WORK:
            shared_out(sch, inner, threads)


def _gathers(view: BlockView, lanes: int) -> bool:
    """Whether lanes along a scan's last axis would gather their terms, of which there are many."""
    last, term = len(view.shape) - 1, len(view.shape) + len(view.reduce_shape) - 1
    return view.reduce_shape[-1] >= lanes and any(
        term in read.slopes[-1] and any(last in index for index in read.slopes[:-1])
        for read in view.accesses
        if read.slopes
    )


def _in_rows(sch: Schedule, block: Handle, read: AccessView, axis: int) -> None:
    """Cut an elementwise block into tiles that each read a few rows along an axis of a scan."""
    view, loops = sch.get(block), sch.get_loops(block)
    if len(read.slopes[axis]) != 1 or view.depth:
        raise ScheduleError("no one loop goes through the rows")
    ((own, slope),) = read.slopes[axis].items()
    tiles, _ = sch.split(loops[own], [None, max(round(USUAL_ROWS / abs(slope)), 1)])
    shared_out(sch, [*loops[:own], tiles], threads_for(sch, view))
    sch.annotate(block, TILING, True)
