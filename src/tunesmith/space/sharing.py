"""Has the variants of one kernel pack their constants alike, so that those are held once."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from math import gcd
from typing import Any, NamedTuple

from tunesmith.errors import ScheduleError
from tunesmith.schedule import BlockView, Schedule


class Panels(NamedTuple):
    """A layout in which `width` neighbours along one axis lie side by side, for all the others."""

    axis: int
    width: int

    def __call__(self, *indices: Any) -> tuple[Any, ...]:
        along, others = indices[self.axis], (*indices[: self.axis], *indices[self.axis + 1 :])
        return along // self.width, *others, along % self.width


def packed_panels(schedule: Schedule) -> dict[int, Panels]:
    """How a schedule packs those of its constant inputs that it copies whole, by position."""
    return {position: Panels(*block.last_stored) for position, block in _copies(schedule).items()}


def common_panels(schedules: Sequence[Schedule]) -> dict[int, Panels]:
    """The last schedule's, made narrower where another's tiles would straddle them."""
    *others, common = map(packed_panels, schedules)
    for position, (axis, width) in common.items():
        for each in (own[position] for own in others if position in own):
            if each.axis == axis and max(width, each.width) % min(width, each.width):
                width = gcd(width, each.width)
        common[position] = Panels(axis, width)
    return common


def with_panels(schedule: Schedule, wanted: Mapping[int, Panels]) -> Schedule | None:
    """A schedule with these layouts for its copies, if it has them all and their lanes agree.

    Panels suit any blocks of a reduction, and a tile that takes several or a whole share of one.
    """
    own, schedule = packed_panels(schedule), schedule.copy()
    if any(n not in own or own[n].axis != panels.axis for n, panels in wanted.items()):
        return None
    with contextlib.suppress(ScheduleError):
        for position, block in _copies(schedule).items():
            if position in wanted:
                schedule.transform_layout(schedule.get_block(block), ("write", 0), wanted[position])
        return schedule
    return None


def _copies(schedule: Schedule) -> dict[int, BlockView]:
    inputs, found = schedule.workload.inputs, {}
    lanes = schedule.target.vector_bytes
    for block in schedule.blocks:
        if block.has_own_storage and not block.depth and block.is_constant and block.shape:
            (read, *others), width = block.accesses, block.last_stored[1] * block.item_size
            copies = read.is_pointwise and not others and not block.operations
            if copies and read.buffer in inputs and width % lanes == 0:
                found[inputs.index(read.buffer)] = block
    return found
