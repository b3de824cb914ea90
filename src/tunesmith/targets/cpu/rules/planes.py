"""Stores the channels of an array apart, so that vectors run along one channel."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass

from tunesmith.errors import ScheduleError
from tunesmith.schedule import BlockView, Handle, Schedule
from tunesmith.schedule.primitives.annotations import VECTORIZE
from tunesmith.space.patterns import is_open, is_untiled, uses
from tunesmith.space.restating import SHORT_AXIS


@dataclass(frozen=True, slots=True)
class CopyPlanes:
    """Copies an input into planes where an elementwise block reads it often, as one of pairs does.

    Its lanes are then shuffled into place only once.
    """

    least_uses: int = 8

    def apply(self, schedule: Schedule, block: Handle) -> list[Schedule]:
        view = schedule.get(block)
        if not is_untiled(view) or view.is_reduction or view.depth:
            return [schedule]
        along = [{axis: 1} for axis, extent in enumerate(view.shape) if extent > SHORT_AXIS][-1:]
        for buffer in filter(schedule.workload.inputs.__contains__, view.reads):
            reads = (read for read in view.accesses if read.buffer is buffer)
            if _has_channels(buffer.shape) and all(
                read.slopes[-2] in along and uses(view, read) >= self.least_uses for read in reads
            ):
                with contextlib.suppress(ScheduleError), schedule.atomic():
                    _to_planes(schedule, schedule.cache_read(block, buffer, "global"), 0)
        return [schedule]


@dataclass(frozen=True, slots=True)
class RewritePlanes:
    """Swaps a short last axis with the one before, if all vectors run along that one.

    Lanes then lie side by side, and need no shuffles on their way out and back in.
    """

    def apply(self, schedule: Schedule) -> bool:
        for view in schedule.blocks if VECTORIZE in schedule.root.annotations else ():
            inner = is_open(view) and not view.is_output
            if inner and _has_channels(view.shape) and _crosses_channels(view):
                for output in range(len(view.writes)):
                    with contextlib.suppress(ScheduleError):
                        _to_planes(schedule, schedule.get_block(view), output)
        return True


def _has_channels(shape: tuple[int, ...]) -> bool:
    return len(shape) > 1 and 1 < shape[-1] <= SHORT_AXIS < shape[-2]


def _to_planes(schedule: Schedule, block: Handle, output: int) -> None:
    schedule.transform_layout(block, ("write", output), lambda *i: (*i[:-2], i[-1], i[-2]))


def _crosses_channels(block: BlockView) -> bool:
    """Whether each vector that is stored or loaded holds one channel."""
    accesses = [(c, a) for c in block.consumers for a in c.accesses if a.buffer in block.writes]
    strides = [
        stride
        for user, access in [(block, block.write), *accesses]
        for loop, stride in zip(user.loops, access.strides)
        if loop.kind == "vectorized"
    ]
    return any(strides) and all(stride % block.shape[-1] == 0 for stride in strides)
