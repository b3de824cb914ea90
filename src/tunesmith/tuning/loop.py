"""The rounds of one workload's search: propose, build, measure, learn."""

from __future__ import annotations

import math
import random
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from tunesmith.database import Record
from tunesmith.database.history import latency_of
from tunesmith.measure.worker import collector_paused
from tunesmith.schedule import Trace
from tunesmith.search import Search, Standing, Strategy, Task
from tunesmith.tuning.measurer import Built, Measurer

Reason = Literal["trials", "time_limit", "plateau", "exhausted", "callback", "interrupted", "error"]

# The most candidates built at a time: fewer waste less when a run is cut short.
MAX_ROUND = 64

# A run with a deadline assumes this pace, in seconds a trial, until it has seen its own.
FIRST_PACE = 0.2
# And it builds so many candidates to see how long that takes.
MIN_BUILDS = 2

# So many traces in a row that lower to known programs mean that the space holds nothing new.
MAX_DUPLICATES = 256

# A plateau ends when the best latency falls under this share of its level. Less would be noise.
GAIN = 0.98


@dataclass(frozen=True, slots=True)
class Ending:
    """Why a search stopped, for programs and for people."""

    reason: Reason
    message: str


class Curve:
    """A workload's lowest latency after each record, and how long ago it last gained."""

    def __init__(self, records: Iterable[Record]) -> None:
        self.points: list[float] = []
        self.failures = 0
        self.flat_for = 0  # records since the last gain
        self._level = math.inf
        for record in sorted(records, key=lambda record: record.time):
            self.add(record)

    @property
    def best(self) -> float | None:
        return self.points[-1] if self._level < math.inf else None

    def add(self, record: Record) -> None:
        latency = latency_of(record)
        self.points.append(min(latency, self.best or math.inf))
        self.failures += record.error is not None
        self.flat_for += 1
        if latency < GAIN * self._level:
            self._level, self.flat_for = latency, 0


class Loop:
    """The search of one workload, a round at a time. It starts with its first round.

    `ending` is set once the search can go no further, whatever budget is left.
    """

    def __init__(
        self,
        measurer: Measurer,
        make_task: Callable[[], Task],
        strategy: Strategy,
        *,
        weight: float,
        seed: int,
        plateau: int | None,
    ) -> None:
        self.measurer, self.weight = measurer, weight
        self.curve = Curve(measurer.history.records.values())
        self.ending: Ending | None = None
        self._make_task, self._strategy, self._plateau = make_task, strategy, plateau
        self._rng = random.Random(f"{seed}/{measurer.workload.key}/{measurer.history.trials}")
        self._search: Search | None = None
        self._unseen: list[Record] = []
        self._alone = True
        self._duplicates = 0
        self._pace, self._build_pace = FIRST_PACE, math.inf

    @property
    def latency(self) -> float | None:
        """The seconds of the fastest program so far."""
        return self.curve.best and self.curve.best * self.measurer.history.scale

    @property
    def standing(self) -> Standing:
        history = self.measurer.history
        scale = history.scale
        curve = [latency * scale for latency in self.curve.points]
        return Standing(self.measurer.workload, self.weight, history.trials, curve)

    def round(self, trials: float, until: float, due: Callable[[], object]) -> Iterator[Record]:
        """Yields each record once it is stored.

        The round is sized for at most `trials` trials by the time `until`. Before each of them it
        asks whether a budget is `due`.
        """
        measurer, time_log = self.measurer, self.measurer.time_log
        if self._search is None:
            self._search = self._start()
        start = time_log.elapsed
        limit = int(max(1, min(MAX_ROUND, trials, (until - start) / self._pace)))
        with time_log("search"), collector_paused():
            if self._unseen:
                self._search.update(self._unseen)
                self._unseen = []
            candidates = self._search.propose(limit)[:limit]
        if not candidates:
            self._exhaust(self._search.reason)
            return

        def wanted(batch: list[Built]) -> Iterator[Built]:
            for built in batch:
                self.catch_up()
                if self.ending or due():
                    return
                if built.program not in measurer.history.programs:
                    yield built

        traces = [candidate.trace for candidate in candidates]
        while traces and not (self.ending or due()):
            for record in measurer.trials(wanted(self._build_some(traces, until))):
                self._take(record)
                yield record
        self._pace = max(time_log.elapsed - start, 1e-6) / len(candidates)

    def _build_some(self, traces: list[Trace], until: float) -> list[Built]:
        """Takes as many as half the time that is left should build, since no build is cut short."""
        time_log = self.measurer.time_log
        start = time_log.elapsed
        room = math.inf if until == math.inf else (until - start) / 2 / self._build_pace
        count = int(min(max(room, MIN_BUILDS), len(traces)))
        batch = self.measurer.build(traces[:count], skip_known=True)
        del traces[:count]
        self._build_pace = max(time_log.elapsed - start, 1e-6) / count
        self._duplicates = 0 if batch else self._duplicates + count
        if self._duplicates >= MAX_DUPLICATES:
            self._exhaust(f"{self._duplicates} traces in a row gave known programs")
        return batch

    def catch_up(self) -> None:
        """Takes in other writers' records, and ends the search if it has reached its plateau."""
        for record in self.measurer.refresh():
            self._take(record)
            if self._alone:  # With equal seeds, writers would go on proposing the same programs.
                self._rng.seed(uuid.uuid4().int)
                self._alone = False
        if not self.ending and self._plateau and self.curve.flat_for >= self._plateau:
            why = f"the last {_trials(self.curve.flat_for)} gained less than {1 - GAIN:.0%}"
            self.ending = Ending("plateau", why)

    def _start(self) -> Search:
        measurer = self.measurer
        measurer.warm_up()
        with measurer.time_log("startup"):
            task = self._make_task()
        measurer.prepare()
        self._unseen = []
        with measurer.time_log("search"):
            return self._strategy.start(task, list(measurer.history.records.values()), self._rng)

    def _take(self, record: Record) -> None:
        self._unseen.append(record)
        self.curve.add(record)

    def _exhaust(self, why: str) -> None:
        count = _trials(self.measurer.history.trials)
        self.ending = Ending("exhausted", f"the design space is exhausted after {count}: {why}")


def _trials(count: int) -> str:
    return f"{count} trial{'s' * (count != 1)}"
