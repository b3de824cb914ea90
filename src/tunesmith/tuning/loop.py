"""The rounds of a search: propose, build, measure, learn, until something says stop."""

from __future__ import annotations

import math
import random
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from tunesmith.database import Record
from tunesmith.search import Strategy, Task
from tunesmith.tuning.laboratory import Laboratory
from tunesmith.tuning.progress import Callback, Status

Reason = Literal["trials", "time_limit", "exhausted", "callback", "interrupted"]

# The most candidates built at a time: fewer waste less when a run is cut short.
MAX_ROUND = 64

# A run with a deadline assumes this pace, in seconds a trial, until it has seen its own.
FIRST_PACE = 0.2

# So many traces in a row that lower to known programs mean that the space holds nothing new.
MAX_DUPLICATES = 256


@dataclass(frozen=True, slots=True)
class Ending:
    """Why a search stopped, for programs and for people."""

    reason: Reason
    message: str


MET = Ending("trials", "the budget of trials is met")
OUT_OF_TIME = Ending("time_limit", "the time limit is reached")
STOPPED = Ending("callback", "a callback stopped the search")
INTERRUPTED = Ending("interrupted", "interrupted; the same call continues the run")


class Loop:
    """The search of one workload, a round at a time."""

    def __init__(
        self,
        lab: Laboratory,
        task: Task,
        strategy: Strategy,
        *,
        seed: int,
        total: int | None,
        deadline: float,
        callbacks: Sequence[Callback],
    ) -> None:
        self._lab, self._total, self._deadline, self._callbacks = lab, total, deadline, callbacks
        self._rng = random.Random(f"{seed}/{lab.workload.key}/{lab.history.trials}")
        self._alone = True
        self._duplicates = 0
        self._pace = FIRST_PACE
        self._latency: float | None = None
        self._failures = 0
        records = list(lab.history.records.values())
        self._tally(records)
        self._unseen: list[Record] = []
        with lab.account("search"):
            self._search = strategy.start(task, records, self._rng)

    def round(self) -> Ending | None:
        """Runs one round, and says why there should be no other, if so."""
        lab, account = self._lab, self._lab.account
        if ending := self._due():
            return ending
        start = account.elapsed
        with account("search"):
            if self._unseen:
                self._search.update(self._unseen)
                self._unseen = []
            limit = self._room()
            candidates = self._search.propose(limit)[:limit]
        if not candidates:
            return self._exhausted(self._search.reason)
        batch = lab.build([candidate.trace for candidate in candidates], skip_known=True)
        self._duplicates = 0 if batch else self._duplicates + len(candidates)
        if self._duplicates >= MAX_DUPLICATES:
            return self._exhausted(f"{self._duplicates} traces in a row gave known programs")
        for built in batch:
            if ending := self._due():
                return ending
            if built.program not in lab.history.programs and self._report(lab.trial(built)):
                return STOPPED
        self._pace = (account.elapsed - start) / len(candidates)
        return None

    def _due(self) -> Ending | None:
        """Catches up with other writers, and says whether a budget has run out."""
        if theirs := self._lab.refresh():
            self._unseen += theirs
            self._tally(theirs)
            if self._alone:  # With equal seeds, writers would go on proposing the same programs.
                self._rng.seed(uuid.uuid4().int)
                self._alone = False
        trials = self._lab.history.trials
        if self._total is not None and trials >= self._total:
            return MET
        # However short the time limit, there has to be a kernel to return.
        if trials and self._lab.account.elapsed >= self._deadline:
            return OUT_OF_TIME
        return None

    def _room(self) -> int:
        """How many candidates there is budget and time for."""
        trials = math.inf if self._total is None else self._total - self._lab.history.trials
        in_time = (self._deadline - self._lab.account.elapsed) / self._pace
        return max(1, int(min(MAX_ROUND, trials, in_time)))

    def _exhausted(self, why: str) -> Ending:
        count = self._lab.history.trials
        trials = f"{count} trial{'s' * (count != 1)}"
        return Ending("exhausted", f"the design space is exhausted after {trials}: {why}")

    def _tally(self, records: list[Record]) -> None:
        for record in records:
            if record.latency is None:
                self._failures += 1
            else:
                self._latency = min(record.latency, self._latency or math.inf)

    def _report(self, record: Record) -> bool:
        """Tells every callback, and says whether one of them wants to stop."""
        self._unseen.append(record)
        self._tally([record])
        lab = self._lab
        status = Status(
            workload=lab.workload,
            record=record,
            latency=self._latency,
            trials=lab.history.trials,
            budget=self._total,
            failures=self._failures,
            elapsed=lab.account.elapsed,
        )
        answers = [callback(status) for callback in self._callbacks]
        return any(answer is True for answer in answers)
