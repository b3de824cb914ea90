"""What the tuner asks of a search, and the plainest one."""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from tunesmith.database import Record
from tunesmith.schedule import Trace
from tunesmith.search.task import Task

# After this many draws in a row that give nothing new, the space counts as exhausted.
PATIENCE = 300


@dataclass(frozen=True, slots=True)
class Candidate:
    trace: Trace


class Search(Protocol):
    """One run of a strategy on one task."""

    reason: str  # why there is nothing left to propose

    def propose(self, limit: int) -> Sequence[Candidate]:
        """The next round, best guesses first. None at all ends the search."""

    def update(self, records: Sequence[Record]) -> None:
        """Take in new measurements."""


class Strategy(Protocol):
    def start(self, task: Task, records: Sequence[Record], rng: random.Random) -> Search:
        """A search that goes on from the records so far."""


def exhaustion(task: Task, valid: bool) -> str:
    """Why `PATIENCE` draws gave nothing."""
    if valid:
        return f"{PATIENCE} draws in a row gave no new program"
    return f"{PATIENCE} candidates in a row were refused, the last because {task.rejection}"


@dataclass(frozen=True, slots=True)
class RandomReplay:
    """Draws every decision afresh, and learns nothing."""

    round_size: int = 16

    def start(self, task: Task, records: Sequence[Record], rng: random.Random) -> Search:
        search = _RandomSearch(task, rng, self.round_size)
        search.update(records)
        return search


class _RandomSearch:
    def __init__(self, task: Task, rng: random.Random, round_size: int) -> None:
        self._task, self._rng, self._round_size = task, rng, round_size
        self._seen: set[int] = set()
        self.reason = ""

    def update(self, records: Sequence[Record]) -> None:
        self._seen.update(hash(record.trace) for record in records)

    def propose(self, limit: int) -> Sequence[Candidate]:
        found: list[Candidate] = []
        misses, valid = 0, False
        while len(found) < min(limit, self._round_size) and misses < PATIENCE:
            schedule = self._task.sample(self._rng)
            misses, valid = misses + 1, valid or schedule is not None
            if schedule and hash(trace := schedule.trace) not in self._seen:
                self._seen.add(hash(trace))
                found.append(Candidate(trace))
                misses = 0
        self.reason = exhaustion(self._task, valid)
        return found
