"""The error with which a primitive says no."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from tunesmith.errors import ScheduleError


class Refusal(ScheduleError):
    """A reason and some advice. Advice that is costly to work out waits until someone reads it."""

    def __init__(self, reason: str, advice: str | Callable[[], str] = "") -> None:
        self.reason = reason
        self.advice = advice
        self.request = ""  # the primitive and the block, which the caller fills in

    def __str__(self) -> str:
        advice = self.advice() if callable(self.advice) else self.advice
        return ": ".join(filter(None, (self.request, self.reason))) + (advice and f"; {advice}")

    def __reduce__(self) -> tuple[Any, ...]:
        return ScheduleError, (str(self),)


def legal_loops(names: Iterable[str]) -> str:
    """Advice that lists the loops which a primitive would take."""
    listed = ", ".join(names)
    return f"the legal loops are {listed}" if listed else "no loop is legal for it"


def needs_fixed_extent(name: str, extent: int) -> Refusal:
    """For a loop whose extent is a size with too high a bound."""
    return Refusal(
        f"it needs a fixed extent, and that of {name} is {extent!r}",
        "split the loop as [None, factor], and use the inner piece",
    )
