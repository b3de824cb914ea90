"""What a run tells its callbacks, and the progress bar, which is one of them."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Any, Protocol

from tqdm import tqdm

from tunesmith.database import Record
from tunesmith.ir.workload import Workload

# A log file keeps every redraw, so it gets few.
TERMINAL_INTERVAL, LOG_INTERVAL = 0.1, 5.0


@dataclass(frozen=True, slots=True)
class Status:
    """A run just after a trial, whose record is already stored."""

    workload: Workload
    record: Record
    latency: float | None  # the lowest so far
    trials: int  # in the database, earlier runs included
    budget: int | None  # the total that the run ends on, if it has one
    failures: int
    elapsed: float


class Callback(Protocol):
    """Is told of each trial, between timings."""

    def __call__(self, status: Status, /) -> bool | None:
        """Returning True ends the search, and the run goes to its play-off."""


class ProgressBar:
    """Shows the trials, the best time, its GFLOP/s and the failures on standard error."""

    def __init__(self, workload: Workload, trials: int, budget: int | None) -> None:
        self._bar: tqdm[Any] = tqdm(
            desc=workload.name,
            initial=trials,
            total=budget,
            unit="trial",
            smoothing=0,  # Trials come in bursts, between rounds of building.
            miniters=1,
            mininterval=TERMINAL_INTERVAL if sys.stderr.isatty() else LOG_INTERVAL,
            dynamic_ncols=True,
        )

    def __call__(self, status: Status, /) -> None:
        best = speed(status.latency, status.workload.flops) if status.latency else "none"
        self._bar.set_postfix_str(f"best {best}, {status.failures} failed", refresh=False)
        self._bar.update(status.trials - self._bar.n)

    def close(self) -> None:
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
