"""Finds the best record that still replays, or says why there is none."""

from __future__ import annotations

import os
import warnings
from collections import Counter
from dataclasses import dataclass

from tunesmith.database import Database, History, JSONDatabase, Record
from tunesmith.database.base import summary
from tunesmith.errors import NoRecordError, ScheduleError
from tunesmith.ir.workload import Workload
from tunesmith.runtime.binary import Source
from tunesmith.schedule import Schedule
from tunesmith.target import Target
from tunesmith.tuning.rebuild import apply, bounded_source

LISTED_HOLDINGS = 5

# The folder in a database whose records serve where its own do not. Tuning never opens it.
REFERENCE = "reference"


@dataclass(frozen=True, slots=True)
class Replayed:
    """A record with its trace applied and lowered."""

    record: Record
    schedule: Schedule
    source: Source


def layers_of(database: Database) -> list[Database]:
    """A database, and then its reference records if it has any."""
    if isinstance(database, JSONDatabase) and os.path.isdir(database.path / REFERENCE):
        return [database, JSONDatabase(database.path / REFERENCE)]
    return [database]


def find_best(workload: Workload, target: Target, history: History) -> Replayed | None:
    """The best record that still replays."""
    return next(filter(None, (replay_record(workload, target, r) for r in history.ranking())), None)


def require_best(workload: Workload, target: Target, database: Database) -> Replayed:
    """The best record that still replays, or an error that says what there is instead."""
    for layer in layers_of(database):
        for record in layer.ranked(workload, target):
            if best := replay_record(workload, target, record):
                return best
    raise no_record(workload, target, database, database.history(workload, target=target))


def replay_record(workload: Workload, target: Target, record: Record) -> Replayed | None:
    try:
        schedule = apply(record.trace, workload, target)
        return Replayed(record, schedule, bounded_source(schedule))
    except ScheduleError as error:
        message = f"skipped record {record.id} of {workload.name}, which no longer replays"
        warnings.warn(f"{message}: {error}", stacklevel=4)
        return None


def no_record(
    workload: Workload, target: Target, database: Database, history: History
) -> NoRecordError:
    """Says what the database holds in place of a usable record."""
    held = what_failed(history) if history.records else _other_holdings(workload, target, database)
    return NoRecordError(
        f"{database!r} has no usable record of {summary(workload)} for {target.key}: {held}"
    )


def what_failed(history: History) -> str:
    """Why none of these records is of use."""
    errors = [record.error for record in history.records.values() if record.error]
    if len(errors) < len(history.records):
        return f"none of its {len(history.records)} records still replays and passes the checks"
    kinds = Counter(error.kind for error in errors)
    tally = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common())
    return f"every trial failed ({tally}), the first with: {errors[0].message}"


def _other_holdings(workload: Workload, target: Target, database: Database) -> str:
    held = dict.fromkeys(holding for layer in layers_of(database) for holding in layer.holdings())
    holdings = sorted(
        (h for h in held if (h.workload, h.target) != (workload.key, target.key)),
        key=lambda h: (h.workload != workload.key, not h.summary.startswith(f"{workload.name}(")),
    )
    if not holdings:
        return "it is empty, so tune first"
    listed = [
        f"{'this workload' if h.workload == workload.key else h.summary} for {h.target}"
        for h in holdings[:LISTED_HOLDINGS]
    ]
    if len(holdings) > len(listed):
        listed.append(f"and {len(holdings) - len(listed)} more")
    return "it holds " + "; ".join(listed)
