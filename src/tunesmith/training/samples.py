"""Reads a database's records as the CPU's cost model sees them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from tunesmith.database import Database
from tunesmith.errors import ScheduleError
from tunesmith.ir.workload import Workload
from tunesmith.schedule import Trace
from tunesmith.target import Target
from tunesmith.targets.cpu.formula.tally import Tally, tally
from tunesmith.tuning.rebuild import apply


@dataclass(frozen=True, slots=True)
class Sample:
    """A program that was timed."""

    trace: Trace
    tally: Tally
    seconds: float


@dataclass(frozen=True, slots=True)
class Group:
    """The samples of one workload and target, which were timed side by side."""

    workload: Workload
    target: Target
    samples: list[Sample]


def groups_of(database: Database) -> Iterator[Group]:
    """Those for CPUs that have programs to compare, by their workloads' keys."""
    for holding in sorted(database.holdings(), key=lambda each: (each.workload, each.target)):
        defined = database.definition(holding)
        if not defined or defined[1].kind != "cpu":
            continue
        workload, target = defined
        history, samples = database.history(workload, target=target), []
        for record in history.ranking():
            with contextlib.suppress(ScheduleError):
                counted = tally(apply(record.trace, workload, target))
                samples.append(Sample(record.trace, counted, history.seconds(record)))
        if len(samples) > 1:
            yield Group(workload, target, samples)
