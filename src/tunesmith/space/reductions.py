"""Rules that factor a reduction, for threads and for vector lanes."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from math import prod

from tunesmith.errors import ScheduleError
from tunesmith.ir.access import arithmetic
from tunesmith.schedule import Handle, Schedule
from tunesmith.schedule.annotations import TILING
from tunesmith.schedule.sampling import divisors
from tunesmith.schedule.schedule import state_of
from tunesmith.space.patterns import Axis, Nest, block_of, has_reuse, nest_of
from tunesmith.space.registers import sample_register_tile

# A thread's share of a reduction is a multiple of this, so that vector tails stay alike.
SHARE_UNIT = 256


@dataclass(frozen=True, slots=True)
class AddRFactor:
    """Offers to cut a reduction in two, so that it has more independent outputs.

    With S outputs of R terms each, it fires if R > 1 and no input is reused, or else if S < R and
    S is at most `max_jobs_per_core` for each thread. The three spaces have the outer piece of a
    perfect tiling factored, the inner piece, and neither.

    With `threads_only`, it fires only for so few outputs of a long reduction, its pieces need not
    divide the extent, and it leaves the inner piece to `VectorizeReduction`.
    """

    max_jobs_per_core: int = 16
    max_innermost_factor: int | None = None
    threads_only: bool = False

    def apply(self, schedule: Schedule, block: Handle) -> list[Schedule]:
        found, state = block_of(schedule, block), state_of(schedule)
        if not found or not found.reduce_digits or TILING in found.annotations:
            return [schedule]
        stage, threads = found.stage, schedule.target.threads
        outputs, terms = (prod(a.extent for a in axes) for axes in (stage.axes, stage.reduce_axes))
        few = outputs < terms and outputs <= threads * self.max_jobs_per_core
        fires = few if has_reuse(stage) else terms > 1
        if self.threads_only:
            fires = few and threads > 1 and terms >= 2 * SHARE_UNIT
        if not fires or len(state.under(found.loops[0])) > 1:
            return [schedule]

        base = schedule.copy()
        nest = nest_of(base, block, base.get_loops(block))
        base.reorder(*(axis.handle for axis in nest.spatial + nest.reducing))
        fused = base.fuse(*(axis.handle for axis in nest.reducing))
        if self.threads_only:
            share = -(-terms // (threads * SHARE_UNIT)) * SHARE_UNIT
            (size,) = base.sample_tile([fused], [SHARE_UNIT], decision=[share])
            pieces = base.split(fused, [None, size])[:1]
        else:
            cap = self.max_innermost_factor
            inner = max(d for d in divisors(terms) if d * d <= terms and d <= (cap or d))
            pieces = base.split(
                fused, base.sample_perfect_tile(fused, 2, cap, [terms // inner, inner])
            )
        spaces = []
        for piece in pieces:
            with contextlib.suppress(ScheduleError):
                space = base.copy()
                space.rfactor(piece, 0 if self.threads_only else len(stage.axes))
                if self.threads_only:
                    space.reorder(piece, *(axis.handle for axis in nest.spatial))
                spaces.append(space)
        return [*spaces, schedule]


def contiguous_reduce_axis(nest: Nest) -> Axis | None:
    """The reduce loop along which every read is contiguous or still, if it can fill some lanes."""
    dense = [axis for axis in nest.reducing if axis.is_dense and axis.extent > 1]
    best = max(reversed(dense), key=lambda axis: axis.reads.count(1), default=None)
    if best is None:
        return None
    run = best.extent * prod(a.extent for a in nest.reducing if a.continues(best))
    return best if run >= nest.lanes else None


@dataclass(frozen=True, slots=True)
class VectorizeReduction:
    """Runs a contiguous reduction in vector lanes, with several accumulators for a few outputs.

    The lanes' partial results stay in registers, and are folded once at the end.
    """

    def apply(self, schedule: Schedule, block: Handle) -> list[Schedule]:
        found = block_of(schedule, block)
        if found and found.reduce_digits and TILING not in found.annotations:
            with contextlib.suppress(ScheduleError), schedule.atomic():
                _vectorize(schedule, block, max(arithmetic(found.stage), 1))
        return [schedule]


def _vectorize(schedule: Schedule, block: Handle, cost: float) -> None:
    nest = nest_of(schedule, block, schedule.get_loops(block, placed=True))
    along = contiguous_reduce_axis(nest)
    if along is None:
        return
    others = [axis.handle for axis in nest.reducing if axis is not along]
    if before := next((a for a in nest.reducing if a.extent > 1 and a.continues(along)), None):
        others.remove(before.handle)
        schedule.reorder(*others, before.handle, along.handle)
        fused = schedule.fuse(before.handle, along.handle)
        (along,) = nest_of(schedule, block, [fused]).axes

    wide = [axis for axis in nest.spatial if axis.extent > 1]
    rows = [axis for axis in wide if not all(axis.reads)][-2:]
    outer = {axis: axis.handle for axis in nest.spatial}
    *sizes, width = sample_register_tile(schedule, block, [*rows, along], nest.lanes, cost)
    tile = []
    for axis, size in zip(rows, sizes):
        outer[axis], inner = schedule.split(axis.handle, [None, size])
        tile.append(inner)
    steps, lanes = schedule.split(along.handle, [None, width])
    schedule.reorder(*outer.values(), *others, steps, *tile, lanes)
    home = list(outer.values())[-1] if outer else schedule.add_unit_loop([*others, steps][0])

    partials = schedule.rfactor(lanes, -1)
    schedule.reverse_compute_at(block, home, preserve_unit_loops=True)
    for output in range(len(schedule.get(partials).writes)):
        schedule.set_scope(partials, output, "local")
    *outputs, fold = schedule.get_loops(block, placed=True)
    for loop in tile + outputs:
        schedule.unroll(loop)
    schedule.vectorize(lanes)
    schedule.vectorize(fold)
    schedule.annotate(partials, TILING, "SRS")
