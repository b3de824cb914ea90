"""What a run tells its callbacks, and its progress bar."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Any, Protocol

from tqdm import tqdm

from tunesmith.database import Record
from tunesmith.forking import no_fork
from tunesmith.ir.workload import Workload

# A log file keeps every redraw, so it gets few.
TERMINAL_INTERVAL, LOG_INTERVAL = 0.1, 5.0


@dataclass(frozen=True, slots=True)
class Status:
    """A run just after a trial, whose record is already stored.

    In a run over several workloads, the counts are of them all.
    """

    workload: Workload
    record: Record
    latency: float | None  # this workload's lowest so far
    trials: int  # in the database, earlier runs included
    budget: int | None  # the total that the run ends on, if it has one
    failures: int
    elapsed: float


class Callback(Protocol):
    """Is told of each trial, between timings."""

    def __call__(self, status: Status, /) -> bool | None:
        """Returning True ends the search, and the run goes to its play-off."""


class ProgressBar:
    """Shows the trials and a headline on standard error, from the first time that it is told."""

    def __init__(self, title: str, budget: int | None, visible: bool) -> None:
        self._title, self._budget, self._visible = title, budget, visible
        self._bar: tqdm[Any] | None = None

    def show(self, trials: int, headline: str) -> None:
        if not self._visible:
            return
        with no_fork:  # tqdm takes locks.
            if self._bar is None:
                self._bar = tqdm(
                    desc=self._title,
                    initial=trials,
                    total=self._budget,
                    unit="trial",
                    smoothing=0,  # Trials come in bursts, between rounds of building.
                    miniters=1,
                    mininterval=TERMINAL_INTERVAL if sys.stderr.isatty() else LOG_INTERVAL,
                    dynamic_ncols=True,
                )
            self._bar.set_postfix_str(headline, refresh=False)
            self._bar.update(trials - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            with no_fork:
                self._bar.close()


def duration(seconds: float) -> str:
    """Three digits and a unit, such as `12.3 ms`."""
    for unit, size in (("ns", 1e-9), ("us", 1e-6), ("ms", 1e-3)):
        if seconds < 999.5 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:.3g} s"


def speed(seconds: float, flops: int) -> str:
    """A time, and its GFLOP/s if there is any arithmetic."""
    return duration(seconds) + (f", {flops / seconds / 1e9:.1f} GFLOP/s" if flops else "")
