"""Gets the best schedule or kernel out of a database, without measuring anything."""

from __future__ import annotations

import os
import threading
import warnings
from collections import Counter, OrderedDict
from dataclasses import dataclass
from typing import Literal

from tunesmith.database import Database, History, JSONDatabase, Record
from tunesmith.database.base import summary
from tunesmith.dlight import default_schedule
from tunesmith.errors import ConfigError, NoRecordError, ScheduleError
from tunesmith.ir.workload import Workload
from tunesmith.runtime import Kernel
from tunesmith.runtime.binary import Binary
from tunesmith.runtime.build import Source, compile_source, emit_source
from tunesmith.schedule import Schedule
from tunesmith.search.transfer import adapt
from tunesmith.target import Target
from tunesmith.tuning.arguments import (
    DEFAULT_DATABASE,
    DatabaseLike,
    check_target,
    check_workload,
    open_database,
)
from tunesmith.tuning.rebuild import apply, bounded_source
from tunesmith.tuning.related import related

# A binary with its LLVM text is some hundreds of kilobytes, and takes 0.1 s to build again.
CACHED_BINARIES = 128

LISTED_HOLDINGS = 5

# The folder in a database whose records serve where its own do not. Tuning never opens it.
REFERENCE = "reference"

_binaries: OrderedDict[tuple[object, ...], Binary] = OrderedDict()
_binaries_lock = threading.Lock()


@dataclass(frozen=True, slots=True)
class Replayed:
    """A record with its trace applied and lowered."""

    record: Record
    schedule: Schedule
    source: Source


def replay(
    workload: Workload, *, database: DatabaseLike = DEFAULT_DATABASE, target: Target | None = None
) -> Schedule:
    """The schedule of the best record. Raises `NoRecordError` if there is none."""
    check_workload(workload)
    return require_best(workload, check_target(target), open_database(database)).schedule


def compile(
    workload: Workload,
    *,
    database: DatabaseLike = DEFAULT_DATABASE,
    target: Target | None = None,
    require: Literal["tuned"] | None = None,
) -> Kernel:
    """The best kernel to be had without measuring.

    `kernel.origin` is "tuned" for the best record's, "transferred" for one adapted from a record of
    another shape, CPU or thread count, and else "default". With `require="tuned"`, having no record
    raises `NoRecordError`.
    """
    check_workload(workload)
    target, database = check_target(target), open_database(database)
    if require not in (None, "tuned"):
        raise ConfigError(f"require must be 'tuned' or None, not {require!r}")
    best = (require_best if require else _served)(workload, target, database)
    if best:
        return Kernel(cached_binary(best.source), origin="tuned")
    if source := _transferred(workload, target, database):
        return Kernel(cached_binary(source), origin="transferred")
    source = emit_source(default_schedule(workload, target))
    return Kernel(cached_binary(source), origin="default")


def _layers(database: Database) -> list[Database]:
    """A database, and then its reference records if it has any."""
    if isinstance(database, JSONDatabase) and os.path.isdir(database.path / REFERENCE):
        return [database, JSONDatabase(database.path / REFERENCE)]
    return [database]


def _served(workload: Workload, target: Target, database: Database) -> Replayed | None:
    for layer in _layers(database):
        if best := find_best(workload, target, layer.history(workload, target=target)):
            return best
    return None


def _transferred(workload: Workload, target: Target, database: Database) -> Source | None:
    sources = [found for layer in _layers(database) for found in related(layer, workload, target)]
    try:
        schedule = adapt(workload, target, sources)
        return bounded_source(schedule) if schedule else None
    except ScheduleError:  # What suited another shape need not even lower for this one.
        return None


def cached_binary(source: Source) -> Binary:
    """Compiles in this process, unless that was done lately."""
    workload = source.workload
    # A program's hash ignores names, which a kernel uses in its errors.
    names = tuple(buffer.name for buffer in (*workload.inputs, *workload.outputs))
    key = source.program, source.target, workload.key, names
    with _binaries_lock:  # LLVM builds one module at a time anyway.
        if key not in _binaries:
            _binaries[key] = compile_source(source)
            while len(_binaries) > CACHED_BINARIES:
                _binaries.popitem(last=False)
        _binaries.move_to_end(key)
        return _binaries[key]


def find_best(workload: Workload, target: Target, history: History) -> Replayed | None:
    """The best record that still replays."""
    for record in history.ranking():
        try:
            schedule = apply(record.trace, workload, target)
            return Replayed(record, schedule, bounded_source(schedule))
        except ScheduleError as error:
            message = f"skipped record {record.id} of {workload.name}, which no longer replays"
            warnings.warn(f"{message}: {error}", stacklevel=3)
    return None


def require_best(workload: Workload, target: Target, database: Database) -> Replayed:
    """The best record that still replays, or an error that says what there is instead."""
    if best := _served(workload, target, database):
        return best
    raise no_record(workload, target, database, database.history(workload, target=target))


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
    held = dict.fromkeys(holding for layer in _layers(database) for holding in layer.holdings())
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
