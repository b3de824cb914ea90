"""Task schedulers, which decide the workload that gets the next round of trials."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from tunesmith.errors import ConfigError
from tunesmith.ir.workload import Workload

# A workload of which no program works comes first for this many trials, and last after that.
BENEFIT_OF_DOUBT = 32


@dataclass(frozen=True, slots=True)
class Standing:
    """How far a workload has come, earlier runs included."""

    workload: Workload
    weight: float
    trials: int
    curve: Sequence[float]  # the lowest latency after each record; infinite until a program works


class TaskScheduler(Protocol):
    """Shares one budget among workloads."""

    def pick(self, standings: Sequence[Standing]) -> int:
        """The position of the workload to tune next. Each has had a trial, and can take more."""


@dataclass(frozen=True, slots=True)
class RoundRobin:
    """Gives every workload about as many trials, whatever its weight."""

    def pick(self, standings: Sequence[Standing]) -> int:
        return min(range(len(standings)), key=lambda n: standings[n].trials)


@dataclass(frozen=True, slots=True)
class GradientBased:
    """Tunes the workload whose next trial should take the most off the weighted total time.

    A share `alpha` of that guess is the gain per trial over the last `window` trials. The rest is
    the hope that n more trials would gain in proportion to n over the trials so far.
    """

    alpha: float = 0.2
    window: int = 32

    def __post_init__(self) -> None:
        if type(self.alpha) not in (int, float) or not 0 <= self.alpha <= 1:
            raise ConfigError(f"alpha must be from 0 to 1, not {self.alpha!r}")
        if type(self.window) is not int or self.window < 1:
            raise ConfigError(f"window must be a whole number of 1 or more, not {self.window!r}")

    def pick(self, standings: Sequence[Standing]) -> int:
        return max(range(len(standings)), key=lambda n: self._gain(standings[n]))

    def _gain(self, standing: Standing) -> float:
        recent = [latency for latency in standing.curve[-self.window - 1 :] if latency < math.inf]
        if not recent:
            return math.inf if standing.trials < BENEFIT_OF_DOUBT else -standing.trials
        seen = (recent[0] - recent[-1]) / max(len(recent) - 1, 1)
        hoped = recent[-1] / standing.trials
        return standing.weight * (self.alpha * seen + (1 - self.alpha) * hoped)
