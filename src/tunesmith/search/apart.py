"""Searches a long workload part by part, since stages that share no loop hardly interact.

A part's candidates are bred and scored without the rest. A trial is still of the whole: the best of
every part, but for one. What each part takes is inferred from the times of all trials.
"""

from __future__ import annotations

import copy
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from tunesmith.database import Record
from tunesmith.dlight.base import default_schedule
from tunesmith.dlight.parts import Part, joined, own_steps, scheduled_parts
from tunesmith.schedule import Schedule, Trace
from tunesmith.search.features import Program, featurize
from tunesmith.search.models import Floats
from tunesmith.search.strategy import Candidate, Search
from tunesmith.search.task import Task, make_task
from tunesmith.search.transfer import carried_over
from tunesmith.space import default_postprocs

# A part's turn is short, so that a brief run reaches several.
TURN = 6
# The shares by which a guess is off: for all of a part's programs alike, and for each by itself.
PART_ERROR, PROGRAM_ERROR = 0.3, 0.15
TIMING_ERROR = 0.03
# Parts' times are inferred from the fastest so many trials, and the latest round.
MAX_TRIALS = 200


@dataclass(frozen=True, slots=True)
class _SharedLimits:
    """A postprocessor that gives a part the limits on the root block which another has set."""

    limits: Mapping[str, Any]

    def apply(self, schedule: Schedule) -> bool:
        for key, value in self.limits.items():
            schedule.annotate("root", key, value)
        return True


@dataclass(eq=False)
class _Strand:
    """The search of one part."""

    part: Part
    task: Task
    search: Search
    best: Trace
    share: float = 1  # of the whole's time
    turns: int = 0
    exhausted: bool = False
    programs: dict[tuple[float, ...], Program] = field(default_factory=dict)  # by their features
    unseen: list[Record] = field(default_factory=list)  # by its search


class _Trial(NamedTuple):
    latency: float
    programs: list[Program]  # one of each part


class Apart:
    """A search of the whole, given a way to `start` that of a part."""

    def __init__(
        self,
        task: Task,
        start: Callable[[Task, Sequence[Record], random.Random], Search],
        rng: random.Random,
    ) -> None:
        self._plain = Schedule(task.workload, target=task.target, seed=0)
        self._strands: list[_Strand] = []
        parts = scheduled_parts(self._plain, default_schedule)
        shared = _SharedLimits(parts[0][1].root.annotations)
        for part, default in parts:
            own = make_task(part.workload, task.target, cost_model=copy.deepcopy(task.cost_model))
            if self._strands:
                own.postprocs = [shared, *default_postprocs(task.target)]
            else:
                own.helpers = task.helpers
            self._strands.append(_Strand(part, own, start(own, [], rng), default.trace))
        self._carried = [schedule.trace for schedule, _ in carried_over(task, task.related)]
        self._trials: list[_Trial] = []
        self._spent: set[int] = set()
        self.reason = "no part has a new program"

    def propose(self, limit: int) -> Sequence[Candidate]:
        traces, self._carried = self._new([self._whole({}), *self._carried]), []
        # The parts are not searched until it is known what they take.
        while not traces or (self._trials and len(traces) == 1 < limit):
            if not (going := [strand for strand in self._strands if not strand.exhausted]):
                break
            strand = max(going, key=lambda each: each.share / (1 + each.turns))
            strand.search.update(strand.unseen)
            found = strand.search.propose(min(limit, TURN) - len(traces))
            strand.unseen, strand.turns, strand.exhausted = [], strand.turns + 1, not found
            traces += self._new([self._whole({strand: each.trace}) for each in found])
        return list(map(Candidate, traces[:limit]))

    def _whole(self, changes: Mapping[_Strand, Trace]) -> Trace | None:
        parts = [(strand.part, changes.get(strand, strand.best)) for strand in self._strands]
        schedule = joined(self._plain, parts)
        return schedule.trace if schedule else None

    def _new(self, traces: Sequence[Trace | None]) -> list[Trace]:
        fresh = [t for t in dict.fromkeys(traces) if t is not None and hash(t) not in self._spent]
        self._spent.update(map(hash, fresh))
        return fresh

    def update(self, records: Sequence[Record]) -> None:
        self._trials = sorted(self._trials, key=lambda trial: trial.latency)[:MAX_TRIALS]
        self._spent.update(hash(record.trace) for record in records)
        new: list[tuple[_Strand, Program, Record]] = []
        for record in sorted(records, key=lambda record: record.latency or np.inf)[:MAX_TRIALS]:
            programs = self._programs(record.trace)
            for n, (strand, program) in enumerate(zip(self._strands, programs)):
                programs[n] = strand.programs.setdefault(program.features, program)
                new += [(strand, program, record)] * (programs[n] is program)
            if programs and record.latency:
                self._trials.append(_Trial(record.latency, programs))
        if not self._trials:
            return
        seconds = self._seconds()
        for strand, own in zip(self._strands, seconds):
            best = min(own, key=own.__getitem__)
            strand.best, strand.share = best.trace, own[best]
        for strand, program, record in new:
            latency = seconds[self._strands.index(strand)].get(program)
            strand.unseen.append(replace(record, trace=program.trace, latency=latency))

    def _programs(self, trace: Trace) -> list[Program]:
        """Each part's, or none if the trace has loops that span parts."""
        schedules = [each.task.realize(own_steps(trace, each.part)) for each in self._strands]
        return [featurize(schedule) for schedule in schedules if schedule and all(schedules)]

    def _seconds(self) -> list[dict[Program, float]]:
        """For each part, what its programs add to a call."""
        owners = {program: n for trial in self._trials for n, program in enumerate(trial.programs)}
        guesses = [program.cycles * self._strands[n].part.runs for program, n in owners.items()]
        used = [
            [program is trial.programs[n] for program, n in owners.items()]
            for trial in self._trials
        ]
        latencies = [trial.latency for trial in self._trials]
        found = shares_of(*map(np.array, (latencies, used, guesses, [*owners.values()])))
        seconds: list[dict[Program, float]] = [{} for _ in self._strands]
        for (program, n), time in zip(owners.items(), found.tolist()):
            seconds[n][program] = time
        return seconds


def shares_of(totals: Floats, used: Floats, guesses: Floats, groups: Floats) -> Floats:
    """The likeliest terms, given sums of them and a guess of each on another scale.

    `used` says which terms each total has. Guesses of one group tend to be off alike.
    """
    prior = guesses * np.median(totals / (used @ guesses))
    errors = PART_ERROR**2 * (groups[:, None] == groups) + PROGRAM_ERROR**2 * np.eye(len(groups))
    shared = (np.outer(prior, prior) * errors) @ used.T
    spread = used @ shared + np.diag((TIMING_ERROR * totals) ** 2)
    likeliest = prior + shared @ np.linalg.solve(spread, totals - used @ prior)
    terms: Floats = np.maximum(likeliest, TIMING_ERROR * prior)
    return terms
