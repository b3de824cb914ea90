"""The rules for ragged reductions and scatters, which put loops where data can limit them."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from math import prod

from tunesmith.errors import ScheduleError
from tunesmith.schedule import BlockView, Handle, Schedule
from tunesmith.space.patterns import is_alone, is_contraction, is_untiled
from tunesmith.space.steps import close, powers, prefer
from tunesmith.targets.cpu.costs import lanes_for
from tunesmith.targets.cpu.rules.jobs import UNEVEN_JOBS_PER_THREAD, shared_out, threads_for

# A row of results that stays in registers has at most so many vectors.
MAX_VECTORS = 8
# The ragged ends of a row pay for themselves with so many terms of each scalar total.
MIN_CHAIN = 10
# A thread's private cells lie on its stack up to this size, away from the others' cache lines.
MAX_STACK_BYTES = 32 << 10
# Filling and folding a private cell costs about this share of a scattered term.
CELL_COST = 0.25
# The same where terms are whole rows, which cost no more than a row of cells does.
ROW_COST = 2
# Atomic updates are worth a trial once private copies have a cell for every so many terms.
ATOMIC_COST = 4


@dataclass(frozen=True, slots=True)
class RaggedRows:
    """Takes a reduction with ranges from data a row at a time.

    The lanes go along a last axis that the ranges do not depend on, or else along long rows.
    """

    def apply(self, schedule: Schedule, block: Handle) -> list[Schedule]:
        view = schedule.get(block)
        if not view.is_reduction or not view.ragged_axes or view.scattered_axes:
            return [schedule]
        dense = is_contraction(view) and view.live_share >= 0.5  # It gains more by tiles.
        if is_untiled(view) and is_alone(view) and not dense:
            with contextlib.suppress(ScheduleError), schedule.atomic():
                self._schedule(schedule, block, view)
        return [schedule]

    def _schedule(self, sch: Schedule, block: Handle, view: BlockView) -> None:
        loops, rank, lanes = sch.get_loops(block), len(view.shape), lanes_for(view, sch.target)
        spatial, reducing = loops[:rank] or [sch.add_unit_loop(loops[0])], loops[rank:]
        length, threads = prod(view.reduce_shape) * view.live_share, threads_for(sch, view)
        along = len(loops) - 1 not in view.limiting_axes
        if rank and view.shape[-1] > 1 and rank - 1 not in view.limiting_axes:
            widths = powers(lanes, min(MAX_VECTORS * lanes, 2 * view.shape[-1] - 1))
            spatial[-1], vector = sch.split(spatial[-1], [None, prefer(sch, widths, widths[-1])])
            sch.reorder(*reducing, vector)
            sch.vectorize(vector)
        elif along and all(abs(read.strides[-1]) <= 1 for read in view.accesses):
            width = prefer(sch, [1, lanes], 2 * length)  # Half a vector pays for its mask.
            sch.vectorize(sch.split(reducing[-1], [None, width])[1])
        elif along and length >= MIN_CHAIN:
            chains = prefer(sch, [1, 2, 4], length / MIN_CHAIN)
            self._in_chains(sch, block, shared_out(sch, spatial, threads), reducing[-1], chains)
            return
        sch.accumulate_at(block, shared_out(sch, spatial, threads))
        close(sch, block)

    def _in_chains(
        self, sch: Schedule, block: Handle, row: Handle, terms: Handle, chains: Handle
    ) -> None:
        """Terms that are gathered go to a few scalar totals, which do not wait for each other."""
        _, chain = sch.split(terms, [None, chains])
        partials = sch.rfactor(chain, -1)
        sch.reverse_compute_at(block, row, preserve_unit_loops=True)
        for output in range(len(sch.get(partials).writes)):
            sch.set_scope(partials, output, "local")
        sch.unroll(chain)
        sch.unroll(sch.get_loops(block)[-1])
        close(sch, partials)
        close(sch, block)


@dataclass(frozen=True, slots=True)
class Scatter:
    """Takes a scatter a term at a time, with the lanes along any last axis that goes straight.

    Threads share a first axis that goes straight, or else fill private copies of the cells. Where
    those would cost more than the terms, each thread takes the terms for a share of the cells.
    Where the cells are many, a second space updates them atomically.
    """

    def apply(self, schedule: Schedule, block: Handle) -> list[Schedule]:
        view = schedule.get(block)
        if not (view.is_reduction and view.scattered_axes and is_untiled(view) and is_alone(view)):
            return [schedule]
        spaces, threads = [schedule], threads_for(schedule, view)
        many = threads * prod(view.shape) * ATOMIC_COST >= prod(view.reduce_shape)
        if threads > 1 and many and len(view.scattered_axes) == len(view.shape):
            with contextlib.suppress(ScheduleError):
                spaces.append(self._atomic(schedule.copy(), block, len(view.shape), threads))
        with contextlib.suppress(ScheduleError), schedule.atomic():
            self._schedule(schedule, block, view)
        return spaces

    def _atomic(self, sch: Schedule, block: Handle, rank: int, threads: int) -> Schedule:
        sch.update_atomically(block)
        loops = sch.get_loops(block)
        sch.reorder(*loops[rank:], *loops[:rank])
        shared_out(sch, loops[rank:], threads)
        close(sch, block)
        return sch

    def _schedule(self, sch: Schedule, block: Handle, view: BlockView) -> None:
        loops, rank, threads = sch.get_loops(block), len(view.shape), threads_for(sch, view)
        cells, reducing = [loops[axis] for axis in view.scattered_axes], loops[rank:]
        straight = rank - 1 not in (*view.scattered_axes, *view.limiting_axes)
        rows = [loops[rank - 1]] * (straight and view.shape[-1] > 1)
        batch = [loop for loop in loops[:rank] if loop not in cells + rows]
        sch.reorder(*batch, *reducing, *cells, *rows)
        copies = threads * prod(view.shape[axis] for axis in view.scattered_axes)
        if prod(sch.get(loop).extent for loop in batch) >= threads > 1:
            shared_out(sch, batch, threads)
        elif threads > 1 and copies * (ROW_COST if rows else CELL_COST) <= prod(view.reduce_shape):
            block, reducing = self._private(sch, batch, reducing)
        elif threads > 1 and rows:
            share, rest = sch.split(cells[0], [threads, None])
            sch.reorder(share, *batch, *reducing, rest)
            sch.parallel(share)
        for loop in rows:
            sch.vectorize(loop)
        if not rows:
            sch.unroll(sch.split(reducing[-1], [None, prefer(sch, [1, 2, 4, 8], 4)])[1])
        close(sch, block)

    def _private(
        self, sch: Schedule, batch: list[Handle], reducing: list[Handle]
    ) -> tuple[Handle, list[Handle]]:
        """The block that fills a copy of the cells for each thread, and its reduce loops."""
        threads = sch.target.threads
        if sch.get(reducing[0]).extent < UNEVEN_JOBS_PER_THREAD * threads:
            reducing = [sch.fuse(*reducing)]
        part, rest = sch.split(reducing[0], [threads, None])
        partials = sch.rfactor(part, 0)
        sch.reorder(part, *batch)
        sch.parallel(part)
        if sum(buffer.nbytes for buffer in sch.get(partials).writes) <= MAX_STACK_BYTES * threads:
            sch.accumulate_at(partials, part)
        return partials, [rest, *reducing[1:]]
