"""Inlines what is quicker to compute again than to send through global memory."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass

from tunesmith.errors import ScheduleError
from tunesmith.ir.operators import SLOW
from tunesmith.schedule import BlockView, Handle, Schedule
from tunesmith.schedule.primitives.annotations import INLINE_RULE
from tunesmith.space.patterns import times_read
from tunesmith.targets.cuda.rules.steps import is_free

# About the instructions of a division, a root or an exponential.
SLOW_INSTRUCTIONS = 16


def instructions(block: BlockView) -> int:
    """About how many a point of a block takes."""
    counts = (
        n * (SLOW_INSTRUCTIONS if op in SLOW else 1) for (op, _), n in block.operations.items()
    )
    return sum(counts) + len(block.accesses)


def inline(schedule: Schedule, block: BlockView) -> None:
    """Inline a block, unless that is refused or turned off."""
    if not block.is_reduction and block.annotations.get(INLINE_RULE) != "disable":
        with contextlib.suppress(ScheduleError), schedule.atomic():
            schedule.compute_inline(schedule.get_block(block))


@dataclass(frozen=True, slots=True)
class InlineCheap:
    """Inlines padding, and stages whose repeats cost fewer instructions than a store and a load."""

    max_repeated: int = 96

    def apply(self, schedule: Schedule, block: Handle) -> list[Schedule]:
        view = schedule.get(block)
        if is_free(view) and not view.is_reduction and not view.is_output:
            pads = len(view.accesses) == 1 and all(op == "select" for op, _ in view.operations)
            if pads or instructions(view) * (times_read(view) - 1) <= self.max_repeated:
                inline(schedule, view)
        return [schedule]
