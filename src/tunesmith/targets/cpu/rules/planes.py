"""The postprocessor that stores the channels of an intermediate apart."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass

from tunesmith.errors import ScheduleError
from tunesmith.schedule import BlockView, Schedule
from tunesmith.schedule.primitives.annotations import VECTORIZE
from tunesmith.space.patterns import is_open
from tunesmith.space.restating import SHORT_AXIS


@dataclass(frozen=True, slots=True)
class RewritePlanes:
    """Swaps a short last axis with the one before, if all vectors run along that one.

    Lanes then lie side by side, and need no shuffles on their way out and back in.
    """

    def apply(self, schedule: Schedule) -> bool:
        for view in schedule.blocks if VECTORIZE in schedule.root.annotations else ():
            shape = view.shape
            short = len(shape) > 1 and 1 < shape[-1] <= SHORT_AXIS < shape[-2]
            if short and is_open(view) and not view.is_output and _crosses_channels(view):
                for output in range(len(view.writes)):
                    with contextlib.suppress(ScheduleError):
                        schedule.transform_layout(
                            schedule.get_block(view),
                            ("write", output),
                            lambda *i: (*i[:-2], i[-1], i[-2]),
                        )
        return True


def _crosses_channels(block: BlockView) -> bool:
    """Whether each vector that is stored or loaded holds one channel."""
    uses = [(c, a) for c in block.consumers for a in c.accesses if a.buffer in block.writes]
    strides = [
        stride
        for user, access in [(block, block.write), *uses]
        for loop, stride in zip(user.loops, access.strides)
        if loop.kind == "vectorized"
    ]
    return any(strides) and all(stride % block.shape[-1] == 0 for stride in strides)
