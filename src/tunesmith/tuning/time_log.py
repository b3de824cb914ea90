"""Keeps account of where a run's time goes."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from time import perf_counter

PHASES = ("startup", "search", "build", "check", "timing", "play_off", "database", "other")


class TimeLog:
    """Charges every second since its creation to exactly one phase."""

    def __init__(self) -> None:
        self._seconds = dict.fromkeys(PHASES, 0.0)
        self._phase = "other"
        self._thread = threading.get_ident()
        self._start = self._mark = perf_counter()

    @property
    def elapsed(self) -> float:
        return perf_counter() - self._start

    @contextlib.contextmanager
    def __call__(self, phase: str) -> Iterator[None]:
        """Charges a block to `phase`, unless it is part of another phase's or thread's work."""
        if self._phase != "other" or threading.get_ident() != self._thread:
            yield
            return
        self._switch(phase)
        try:
            yield
        finally:
            self._switch("other")

    def totals(self) -> dict[str, float]:
        """The seconds of each phase so far."""
        self._switch(self._phase)
        return dict(self._seconds)

    def _switch(self, phase: str) -> None:
        now = perf_counter()
        self._seconds[self._phase] += now - self._mark
        self._phase, self._mark = phase, now
