"""What a database holds: records of trials, verdicts of play-offs, and what pruning leaves."""

from __future__ import annotations

import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field

from tunesmith.schedule import Trace

Versions = Mapping[str, str | int]


def _new_id() -> str:
    return uuid.uuid4().hex


@dataclass(frozen=True, slots=True)
class Failure:
    """Why a program has no timing.

    Tunesmith's own kinds are `lower`, `build`, `crash`, `timeout`, `wrong` and `timing`.
    """

    kind: str
    message: str

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"


@dataclass(frozen=True, slots=True, kw_only=True)
class Record:
    """One program that was attempted. It has either a latency or an error.

    `latency` is in seconds and comparable among the records of a workload and target: it is the
    program's ratio to the record that `yardstick` names, times that record's latency. `seconds`
    and `yardstick_seconds` are the raw timings behind the ratio, one of each for every round.
    """

    trace: Trace = field(repr=False)
    program: str
    latency: float | None = None
    error: Failure | None = None
    seconds: tuple[float, ...] = field(default=(), repr=False)
    yardstick: str | None = field(default=None, repr=False)
    yardstick_seconds: tuple[float, ...] = field(default=(), repr=False)
    versions: Versions = field(default_factory=dict, repr=False, hash=False)
    id: str = field(default_factory=_new_id)
    time: float = field(default_factory=time.time, repr=False)


@dataclass(frozen=True, slots=True)
class Placing:
    """How the record with this id did in a play-off: its time there, or why it was thrown out."""

    record: str
    seconds: float | None = None
    error: Failure | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Verdict:
    """The outcome of a play-off, winner first, held when there had been `trials` trials.

    `supersedes` names the verdicts that stood until then, so that order needs no trust in clocks.
    `exhausted` says why the built-in design space had nothing more to try, if it had not.
    """

    placings: tuple[Placing, ...]
    trials: int
    supersedes: tuple[str, ...] = ()
    exhausted: str | None = None
    versions: Versions = field(default_factory=dict, hash=False)
    id: str = field(default_factory=_new_id)
    time: float = field(default_factory=time.time)


@dataclass(frozen=True, slots=True, kw_only=True)
class Pruned:
    """Programs whose records were dropped. They still count as trials and are not tried again."""

    programs: tuple[str, ...]
    id: str = field(default_factory=_new_id)
    time: float = field(default_factory=time.time)


Entry = Record | Verdict | Pruned
