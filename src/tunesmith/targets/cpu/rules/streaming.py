"""The rule that takes a large array row by row, where its columns are reduced."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from math import prod

from tunesmith.errors import ScheduleError
from tunesmith.ir.dtypes import HALVES
from tunesmith.ir.expr import Buffer
from tunesmith.schedule import Handle, Schedule
from tunesmith.schedule.primitives.annotations import TILING
from tunesmith.space.patterns import is_alone, is_open, is_untiled
from tunesmith.targets.cpu.rules.jobs import JOBS_PER_THREAD
from tunesmith.targets.cpu.rules.patterns import Axis, Nest, nest_of

# Rows that are read side by side. More would outrun the CPU's prefetcher.
MAX_ROWS = 8
# An array of so many times the L2 cache comes from too far away to be read in any other order.
FAR_CACHES = 16


@dataclass(frozen=True, slots=True)
class StreamRows:
    """Offers to reduce the columns of a large array with a row of partial results for each job.

    The array is then read in the order of its memory. Blocks that make it, read it too, or give
    each row its weight work on the same rows at the same time, so that all share one pass.
    The array must have `least_bytes`, by default those of the L2 cache, and each job `least_rows`.
    """

    least_bytes: int | None = None
    least_rows: int = 32

    def apply(self, schedule: Schedule, block: Handle) -> list[Schedule]:
        view, target = schedule.get(block), schedule.target
        if not view.is_reduction or not is_untiled(view) or view.depth or not is_alone(view):
            return [schedule]
        large = target.caches[1] if self.least_bytes is None else self.least_bytes
        rows = self.least_rows * JOBS_PER_THREAD * target.threads
        if view.points * view.item_size < large or prod(view.reduce_shape) < rows:
            return [schedule]
        streamed = schedule.copy()
        nest = nest_of(streamed, block, streamed.get_loops(block))
        if not (array := _reduced_by_columns(nest)) or array.nbytes < large:
            return [schedule]
        try:
            _stream(streamed, block, nest, array)
        except ScheduleError:
            return [schedule]
        # The formula would take converting a narrow one to hide its fetches, in any order.
        far = array.dtype in HALVES and array.nbytes >= FAR_CACHES * target.caches[1]
        return [streamed] if far else [streamed, schedule]


def _reduced_by_columns(nest: Nest) -> Buffer | None:
    """An array that is read once, and whose rows the outputs run along."""
    outputs, terms = ([a for a in axes if a.extent > 1] for axes in (nest.spatial, nest.reducing))
    if not outputs or outputs[-1].extent < nest.lanes or not outputs[-1].is_dense:
        return None
    for read, buffer in enumerate(nest.buffers):
        strides = [abs(axis.reads[read]) for axis in outputs]
        if all(strides) and all(abs(axis.reads[read]) > max(strides) for axis in terms):
            return buffer
    return None


def _stream(schedule: Schedule, block: Handle, nest: Nest, array: Buffer) -> None:
    threads = schedule.target.threads
    along: Axis = [axis for axis in nest.spatial if axis.extent > 1][-1]
    terms = [axis.handle for axis in nest.reducing]
    rows = schedule.fuse(*terms) if len(terms) > 1 else terms[0]
    (count,) = schedule.sample_tile([rows], max_units=MAX_ROWS, decision=[4])
    groups, row = schedule.split(rows, [None, count])
    wanted = JOBS_PER_THREAD * threads if threads > 1 else 1
    (count,) = schedule.sample_tile([groups], decision=[wanted])
    jobs, steps = schedule.split(groups, [count, None])
    (width,) = schedule.sample_tile([along.handle], [nest.lanes], 8, decision=[4 * nest.lanes])
    columns, lanes = schedule.split(along.handle, [None, width])
    others = [axis.handle for axis in nest.spatial if axis is not along]
    schedule.reorder(jobs, steps, *others, columns, row, lanes)
    partials = schedule.rfactor(jobs, 0)
    schedule.unroll(row)
    schedule.vectorize(lanes)
    schedule.accumulate_at(partials, columns)
    schedule.annotate(partials, TILING, True)

    needed = set(schedule.get(partials).reads)
    for view in reversed(schedule.blocks):
        shares = array in view.reads or not needed.isdisjoint(view.writes)
        if shares and is_open(view) and is_untiled(view) and is_alone(view):
            with contextlib.suppress(ScheduleError), schedule.atomic():
                schedule.compute_with(schedule.get_block(view), steps)
                needed.update(view.reads)
