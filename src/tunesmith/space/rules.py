"""The rules that suit any kind of target."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from itertools import pairwise
from math import prod

from tunesmith.errors import ScheduleError
from tunesmith.ir.dtypes import is_float
from tunesmith.schedule import BlockView, Handle, Schedule
from tunesmith.schedule.primitives.annotations import INLINE_RULE
from tunesmith.schedule.primitives.sampling import divisors
from tunesmith.space.patterns import has_reuse, is_alone, is_open, is_untiled, times_read

# A thread's share of a reduction is a multiple of this, so that vector tails stay alike.
SHARE_UNIT = 256


@dataclass(frozen=True, slots=True)
class AutoInline:
    """Inlines the stages for which that repeats no work: copies, constants, and those read once."""

    def apply(self, schedule: Schedule, block: Handle) -> list[Schedule]:
        view = schedule.get(block)
        if view.is_root or view.is_reduction or view.annotations.get(INLINE_RULE) == "disable":
            return [schedule]
        if view.has_own_storage:  # It was laid out on purpose.
            return [schedule]
        free = not view.operations and (view.accesses or not view.tables)
        if not view.is_output and (free or times_read(view) <= 1):
            with contextlib.suppress(ScheduleError):
                schedule.compute_inline(block)
        return [schedule]


@dataclass(frozen=True, slots=True)
class CacheIndex:
    """Offers a second space in which costly arithmetic on few axes comes from tables."""

    def apply(self, schedule: Schedule, block: Handle) -> list[Schedule]:
        if not schedule.get(block).is_root:
            return [schedule]
        if not (chosen := [view for view in schedule.blocks if _gains_by_tables(view)]):
            return [schedule]
        tabled = schedule.copy()
        for view in chosen:
            tabled.cache_index(tabled.get_block(view), "global")
        return [schedule, tabled]


def _gains_by_tables(block: BlockView) -> bool:
    """Whether an expression with division or floats has far fewer values than there are points."""
    tables = block.tables if is_open(block) and not (block.is_reduction or block.is_scan) else []
    return any(
        is_float(dtype) or name in ("floordiv", "mod")
        for table in tables
        if 4 * table.size <= block.points
        for name, dtype in table.operations
    )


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
        view, threads = schedule.get(block), schedule.target.threads
        if not view.is_reduction or not is_untiled(view):
            return [schedule]
        outputs, terms = prod(view.shape), prod(view.reduce_shape)
        few = outputs < terms and outputs <= threads * self.max_jobs_per_core
        fires = few if has_reuse(view) else terms > 1
        if self.threads_only:
            fires = few and threads > 1 and terms >= 2 * SHARE_UNIT
        marked = any(x.kind != "serial" or x.annotations for x in view.loops if x.is_reduction)
        if not fires or marked or not is_alone(view):
            return [schedule]

        base = schedule.copy()
        loops = base.get_loops(block)
        spatial = [loop for loop in loops if not base.get(loop).is_reduction]
        reducing = [loop for loop in loops if loop not in spatial]
        base.reorder(*spatial, *reducing)
        outermost = view.reduce_shape[0]
        if self.threads_only and outermost >= 8 * threads and not _is_one_run(view):
            # Many shares, since those of a triangle differ.
            (size,) = base.sample_tile(reducing[:1], decision=[-(-outermost // (8 * threads))])
            pieces = base.split(reducing[0], [None, size])[:1]
        elif self.threads_only:
            fused = base.fuse(*reducing)
            share = -(-terms // (threads * SHARE_UNIT)) * SHARE_UNIT
            (size,) = base.sample_tile([fused], [SHARE_UNIT], decision=[share])
            pieces = base.split(fused, [None, size])[:1]
        else:
            fused, cap = base.fuse(*reducing), self.max_innermost_factor
            inner = max(d for d in divisors(terms) if d * d <= terms and d <= (cap or d))
            pieces = base.split(
                fused, base.sample_perfect_tile(fused, 2, cap, [terms // inner, inner])
            )
        spaces = []
        for piece in pieces:
            with contextlib.suppress(ScheduleError):
                space = base.copy()
                space.rfactor(piece, 0 if self.threads_only else len(view.shape))
                if self.threads_only:
                    space.reorder(piece, *spatial)
                spaces.append(space)
        return [*spaces, schedule]


def _is_one_run(block: BlockView) -> bool:
    """Whether a reduction's loops, if fused, would step through each of its reads evenly."""
    wide = [n for n, loop in enumerate(block.loops) if loop.is_reduction and loop.extent > 1]
    return all(
        read.strides[outer] == read.strides[inner] * block.loops[inner].extent
        for read in block.accesses
        for outer, inner in pairwise(wide)
    )
