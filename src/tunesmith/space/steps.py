"""Steps that the rules of several targets take."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tunesmith.errors import ScheduleError
from tunesmith.schedule import Handle, Schedule, Trace
from tunesmith.schedule.primitives.annotations import SCHEDULE_RULE, TILING


def attempt(schedule: Schedule, change: Callable[[Schedule], object]) -> list[Schedule]:
    """A changed copy, unless the change is refused."""
    try:
        change(copy := schedule.copy())
    except ScheduleError:
        return []
    return [copy]


def powers(least: int, most: float) -> list[int]:
    """The powers of two in a range, or else its start."""
    return [1 << n for n in range(max(int(most), least).bit_length()) if 1 << n >= least]


def prefer(schedule: Schedule, options: Sequence[int], suggested: float) -> Handle:
    """Sample one of some rising options, and favour the last that is not too large.

    This is for what the formula cannot judge, so a default keeps the favourite.
    """
    decision = max([0, *(n for n, option in enumerate(options) if option <= suggested)])
    weights = [1.0 + (n == decision) for n in range(len(options))]
    return schedule.sample_categorical(options, weights, decision)


def has_favourite(trace: Trace, position: int) -> bool:
    """Whether a sampler favours some of its candidates."""
    return len(set(trace.instructions[position].args.get("probs", ()))) > 1


def loops_by_axis(schedule: Schedule, block: Handle) -> list[Handle]:
    """The loops that a block starts with, or got at its place, in the order of its axes."""
    view = schedule.get(block)
    loops, order = schedule.get_loops(block)[view.depth :], view.axis_order
    return [loops[order.index(axis)] for axis in sorted(order)] + loops[len(order) :]


def close(schedule: Schedule, block: Handle) -> None:
    """Keep the later rules and the postprocessors away from a block."""
    schedule.annotate(block, SCHEDULE_RULE, "None")
    schedule.annotate(block, TILING, True)
