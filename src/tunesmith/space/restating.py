"""Rules that state a workload in a quicker way, so that its spelling does not matter."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from math import prod

from tunesmith.errors import ScheduleError
from tunesmith.schedule import BlockView, Handle, Schedule
from tunesmith.space.patterns import has_reuse, is_contraction, is_open, is_untiled, reduces_rows
from tunesmith.space.steps import attempt

# A last axis of at most so many points fills no vector by itself.
SHORT_AXIS = 4
# A contraction of this rank is hard to tile unless some of its axes are this long.
HIGH_RANK = 6
LONG_AXIS = 16


def _plain(schedule: Schedule) -> list[BlockView]:
    return [block for block in schedule.blocks if is_open(block) and is_untiled(block)]


@dataclass(frozen=True, slots=True)
class UnrollReductions:
    """Writes out the reductions of a few terms, which can then be inlined and placed as stencils.

    Those with weights, or with up to `max_terms`, are written out only over a short last axis,
    which is then joined with the one before. A reduction of a long row is left to vector lanes.
    """

    few_terms: int = 12
    max_terms: int = 64

    def apply(self, schedule: Schedule, block: Handle) -> list[Schedule]:
        view = schedule.get(block)
        if not view.is_reduction or not is_untiled(view):
            return [schedule]
        terms, wide = prod(view.reduce_shape), [extent for extent in view.shape if extent > 1]
        few = terms <= (SHORT_AXIS if has_reuse(view) or reduces_rows(view) else self.few_terms)
        few = few and not (view.is_output and is_contraction(view))  # It gains more by tiles.
        narrow = wide and wide[-1] <= SHORT_AXIS and not reduces_rows(view)
        if few or (narrow and terms <= self.max_terms and terms < prod(wide)):
            with contextlib.suppress(ScheduleError):
                schedule.unroll_reduction(block)
        return [schedule]


@dataclass(frozen=True, slots=True)
class NarrowIndices:
    """Has `argmax` and the like track their positions in lanes no wider than their values."""

    def apply(self, schedule: Schedule, block: Handle) -> list[Schedule]:
        view = schedule.get(block)
        if view.is_reduction and is_untiled(view) and len(view.writes) > 1:
            with contextlib.suppress(ScheduleError):
                schedule.narrow_indices(block)
        return [schedule]


@dataclass(frozen=True, slots=True)
class MergeSiblings:
    """Joins reductions over the same axes that have a good part of their work in common.

    It also offers to join elementwise outputs of one shape, so that one nest holds all that
    leads to them.
    """

    least_saving: float = 0.2
    max_results: int = 8  # of one reduction, each of which takes registers
    max_outputs: int = 32  # of one elementwise block, each of which is only a stream of stores

    def apply(self, schedule: Schedule, block: Handle) -> list[Schedule]:
        if not schedule.get(block).is_root:
            return [schedule]
        siblings, outputs = (defaultdict[object, list[BlockView]](list) for _ in range(2))
        for view in _plain(schedule):
            for buffer in view.reads if view.is_reduction else ():
                siblings[view.shape, view.reduce_shape, buffer].append(view)
            if view.is_output and not view.is_reduction and view.accesses:
                outputs[view.shape].append(view)
        for group in siblings.values():
            for pair in combinations(group[: 2 * self.max_results], 2):
                schedule = self._merged(schedule, pair)
        joined = schedule
        for group in outputs.values():
            if 1 < len(group) <= self.max_outputs:
                (joined,) = attempt(joined, partial(_join, outputs=group)) or [joined]
        return [schedule] if joined is schedule else [joined, schedule]

    def _merged(self, schedule: Schedule, pair: Sequence[BlockView]) -> Schedule:
        blocks = list(filter(None, map(schedule.find, pair)))
        if len(blocks) < 2 or sum(len(block.writes) for block in blocks) > self.max_results:
            return schedule
        for merged in attempt(schedule, lambda s: s.merge_blocks(list(map(s.get_block, blocks)))):
            (whole,) = filter(None, map(merged.find, blocks))
            if _size(whole) <= (1 - self.least_saving) * sum(map(_size, blocks)):
                return merged
        return schedule


def _size(block: BlockView) -> int:
    return sum(block.operations.values()) + len(block.accesses)


def _join(schedule: Schedule, outputs: list[BlockView]) -> None:
    """An output that is read goes by way of a copy, since the others' loops will hold it."""
    blocks = []
    for view in filter(None, map(schedule.find, outputs)):
        block = schedule.get_block(view)
        if view.consumers and len(view.writes) == 1:
            readers = [schedule.get_block(reader) for reader in view.consumers]
            block = schedule.cache_write(block, 0, "global", readers)
        blocks.append(block)
    schedule.merge_blocks(blocks)


@dataclass(frozen=True, slots=True)
class CacheCommon:
    """Gives a block to each costly expression that would be worked out more than once."""

    def apply(self, schedule: Schedule, block: Handle) -> list[Schedule]:
        while schedule.get(block).is_root and (
            blocks := [view for view in _plain(schedule) if view.is_costly or has_reuse(view)]
        ):
            try:
                with schedule.atomic():
                    schedule.cache_common([schedule.get_block(view) for view in blocks])
            except ScheduleError:
                break
        return [schedule]


@dataclass(frozen=True, slots=True)
class SkipUnused:
    """Skips the results of a reduction that are thrown away, or else those that mirror others."""

    # Fewer terms than this are quicker to work out again than to copy across the diagonal.
    least_mirrored_terms: int = 32

    def apply(self, schedule: Schedule, block: Handle) -> list[Schedule]:
        view = schedule.get(block)
        if not view.is_reduction or not is_untiled(view):
            return [schedule]
        if skipping := attempt(schedule, lambda s: s.skip_unused(block)):
            return skipping
        wide = [extent for extent in view.shape if extent >= self.least_mirrored_terms]
        if len(set(wide)) < len(wide) and prod(view.reduce_shape) >= self.least_mirrored_terms:
            return attempt(schedule, lambda s: s.mirror(block)) or [schedule]
        return [schedule]


@dataclass(frozen=True, slots=True)
class GroupAxes:
    """Offers to turn a contraction of many short axes into one of a few long ones."""

    def apply(self, schedule: Schedule, block: Handle) -> list[Schedule]:
        view = schedule.get(block)
        if not view.is_reduction or not is_untiled(view) or not has_reuse(view):
            return [schedule]
        spatial, reducing = ([n for n in part if n > 1] for part in (view.shape, view.reduce_shape))
        if len(spatial + reducing) < HIGH_RANK or spatial[-1] >= LONG_AXIS:
            return [schedule]
        return [*attempt(schedule, lambda s: s.group_axes(block)), schedule]
