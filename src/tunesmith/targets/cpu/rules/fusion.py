"""The rule that takes a chain of contractions a few rows at a time, as attention needs."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from math import prod

from tunesmith.errors import ScheduleError
from tunesmith.schedule import BlockView, Handle, Schedule
from tunesmith.schedule.primitives.annotations import TILING
from tunesmith.space.patterns import is_alone, is_contraction, is_open, is_untiled
from tunesmith.targets.cpu.rules.jobs import JOBS_PER_THREAD

# A tile has a multiple of so many rows, which the usual register tiles divide.
ROW_UNIT = 12
# Each tile reads and packs a contraction's other operand anew. It gets the first count of rows
# even if the threads are then short of jobs, and the second even if those overflow the cache.
MIN_ROWS, GOOD_ROWS = 48, 96
# The share of a block's points that may be computed again for the sake of fusing.
MAX_REPEATED = 0.3


@dataclass(frozen=True, slots=True)
class FuseRows:
    """Offers to compute all that leads to an output for one tile of its rows at a time.

    It fires where a contraction's results go on to another reduction. They then stay in the
    cache, and never exist as a whole. `MultiLevelTiling` tiles each contraction in its place.
    """

    def apply(self, schedule: Schedule, block: Handle) -> list[Schedule]:
        view = schedule.get(block)
        if not view.is_output or view.consumers or view.depth or not is_untiled(view):
            return [schedule]
        wide = [extent for extent in view.shape if extent > 1]
        if not wide or not is_alone(view) or not _follows_contraction(view, view.is_reduction):
            return [schedule]
        fused = schedule.copy()
        with contextlib.suppress(ScheduleError):
            if _fuse(fused, block):
                return [fused, schedule]
        return [schedule]


def _follows_contraction(block: BlockView, reduced: bool) -> bool:
    """Whether a contraction lies before a reduction, among a block and those that lead to it."""
    pending, seen = [(producer, reduced) for producer in block.producers], set()
    while pending:
        view, reduced = step = pending.pop()
        if step not in seen and not view.is_output:
            seen.add(step)
            if reduced and is_contraction(view) and view.points > ROW_UNIT * prod(view.shape):
                return True
            pending += [(producer, reduced or view.is_reduction) for producer in view.producers]
    return False


def _fuse(schedule: Schedule, block: Handle) -> bool:
    """Whether the tiles have come to hold a contraction that feeds a reduction."""
    if schedule.get(block).is_reduction:
        if len(schedule.get(block).writes) > 1:
            return False
        block = schedule.cache_write(block, 0, "global")
    view, loops = schedule.get(block), schedule.get_loops(block)
    wide = [loop for loop in loops if schedule.get(loop).extent > 1]
    rows = wide[:-1] or wide
    extents = [schedule.get(loop).extent for loop in rows]
    sizes = _suggested_tile(schedule, extents)
    # Axes outside one that is cut are a batch, of which a tile takes one at a time.
    batch = max(n for n, size in enumerate(sizes) if size < extents[n] or not n)
    units = [1] * (len(rows) - batch - 1) + [ROW_UNIT]
    tile = [1] * batch + schedule.sample_tile(rows[batch:], units, decision=sizes[batch:])
    outer, inner = zip(*(schedule.split(loop, [None, size]) for loop, size in zip(rows, tile)))
    schedule.reorder(*(loop for loop in loops if loop not in wide), *outer, *inner)
    schedule.annotate(block, TILING, True)

    home = schedule.get(block).loops.index(schedule.get(outer[-1]))
    trips = prod(schedule.get(loop).extent for loop in outer)
    overshoot = trips * prod(schedule.get(loop).extent for loop in inner) / prod(extents)
    inside, feeds = {view}, False
    for earlier in reversed(schedule.blocks):
        view = schedule.get(handle := schedule.get_block(earlier))
        readers = view.consumers
        if view.is_output or not (is_open(view) and is_untiled(view) and is_alone(view)):
            continue
        if not readers or not inside.issuperset(readers) or not view.accesses:
            continue
        if trips * prod(view.region(home).shape) <= (overshoot + MAX_REPEATED) * prod(view.shape):
            schedule.compute_at(handle, outer[-1], True)
            for output in range(len(view.writes)) if len(view.shape) >= len(wide) else ():
                schedule.set_scope(handle, output, "shared")
            feeds = feeds or (is_contraction(view) and any(each.is_reduction for each in inside))
            inside.add(view)
    return feeds


def _suggested_tile(schedule: Schedule, extents: list[int]) -> list[int]:
    """As many rows as keep the intermediates in the L2 cache, and leave each thread some jobs."""
    target, total = schedule.target, prod(extents)
    stored = sorted(b.nbytes for view in schedule.blocks if view.consumers for b in view.writes)
    fitting = total * (target.caches[1] // 2) // sum(stored[-2:])
    rows = max(min(max(fitting, GOOD_ROWS), total // (JOBS_PER_THREAD * target.threads)), MIN_ROWS)
    sizes: list[int] = []
    for extent in reversed(extents):
        unit = 1 if sizes else ROW_UNIT
        whole = 3 * rows >= 2 * extent
        even = -(-extent // -(-extent // max(rows, 1)) // unit) * unit
        sizes.insert(0, extent if whole else min(max(even, unit), extent))
        rows //= sizes[0]
    return sizes
