"""Gets the best schedule or kernel out of a database, without measuring anything."""

from __future__ import annotations

import os
import warnings
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal

from tunesmith.database import Database, History, JSONDatabase, Record
from tunesmith.database.base import summary
from tunesmith.dlight import default_schedule
from tunesmith.errors import ConfigError, NoRecordError, ScheduleError
from tunesmith.ir.workload import Workload
from tunesmith.runtime import Kernel
from tunesmith.runtime.binary import Binary, Source
from tunesmith.runtime.build import compile_source, emit_source
from tunesmith.schedule import Schedule
from tunesmith.search.transfer import Related, adapt
from tunesmith.target import Target, TargetLike, as_target
from tunesmith.tuning.arguments import (
    DEFAULT_DATABASE,
    DatabaseLike,
    check_workload,
    open_database,
)
from tunesmith.tuning.cache import Cache
from tunesmith.tuning.rebuild import apply, bounded_source
from tunesmith.tuning.related import described, shortlist, sources

# A binary with its LLVM text is some hundreds of kilobytes, and takes 0.1 s to build again.
CACHED_BINARIES = 128

# So many records of a related workload are read: a play-off's finalists, and the next few.
RELATED_RECORDS = 16

LISTED_HOLDINGS = 5

# The folder in a database whose records serve where its own do not. Tuning never opens it.
REFERENCE = "reference"


@dataclass(slots=True)
class _Basis:
    """What a choice rests on in one database. Each part is noted before it is read."""

    revisions: dict[str, object]  # by workload
    keys: set[str] | None = None  # of all workloads, if a new one could change the choice

    def holds(self, database: Database) -> bool:
        if self.keys is not None and self.keys != set(database.workload_keys()):
            return False
        return all(database.revision(key) == old for key, old in self.revisions.items())


@dataclass(frozen=True, slots=True)
class _Choice:
    """What `compile` serves. It holds no kernel, since that would keep its scratch memory."""

    binary: Binary
    origin: str
    bases: list[_Basis]  # one for each layer that was consulted


_choices = Cache[_Choice](CACHED_BINARIES)  # by workload and database
_derived = Cache[Binary | None](CACHED_BINARIES)  # by workload and the records that were used
_binaries = Cache[Binary](CACHED_BINARIES)  # by program


@dataclass(frozen=True, slots=True)
class Replayed:
    """A record with its trace applied and lowered."""

    record: Record
    schedule: Schedule
    source: Source


def replay(
    workload: Workload, *, database: DatabaseLike = DEFAULT_DATABASE, target: TargetLike = None
) -> Schedule:
    """The schedule of the best record. Raises `NoRecordError` if there is none."""
    check_workload(workload)
    return require_best(workload, as_target(target), open_database(database)).schedule


def compile(
    workload: Workload,
    *,
    database: DatabaseLike = DEFAULT_DATABASE,
    target: TargetLike = None,
    require: Literal["tuned"] | None = None,
) -> Kernel:
    """The best kernel to be had without measuring.

    `kernel.origin` is "tuned" for the best record's, "transferred" for one adapted from a record of
    another shape, CPU or thread count, and else "default". With `require="tuned"`, having no record
    raises `NoRecordError`. A repeat only checks that the records that mattered are unchanged.
    """
    check_workload(workload)
    given = database is not None
    target, database = as_target(target), open_database(database)
    if require not in (None, "tuned"):
        raise ConfigError(f"require must be 'tuned' or None, not {require!r}")
    layers = _layers(database)
    # A choice is checked against the database, so an id that is used again does no harm.
    place = database.path if isinstance(database, JSONDatabase) else given and id(database)
    key = _identity(workload, target), type(database), place, len(layers), require
    choice = _choices.get(key)
    if not choice or not all(map(_Basis.holds, choice.bases, layers)):
        bases: list[_Basis] = []
        choice = _tuned(workload, target, layers, bases)
        if require and not choice:
            raise no_record(workload, target, database, database.history(workload, target=target))
        choice = _choices.put(key, choice or _untuned(workload, target, layers, bases))
    return Kernel(choice.binary, origin=choice.origin)


def _layers(database: Database) -> list[Database]:
    """A database, and then its reference records if it has any."""
    if isinstance(database, JSONDatabase) and os.path.isdir(database.path / REFERENCE):
        return [database, JSONDatabase(database.path / REFERENCE)]
    return [database]


def _tuned(
    workload: Workload, target: Target, layers: list[Database], bases: list[_Basis]
) -> _Choice | None:
    """The best record's program. A basis is added for each layer that is consulted."""

    for layer in layers:
        bases.append(_Basis({workload.key: layer.revision(workload.key)}))
        for record in layer.ranked(workload, target):
            key = _identity(workload, target), "tuned", record.trace
            binary = _derived.get(key)
            if not binary and (replayed := _replayed(workload, target, record)):
                binary = _derived.put(key, cached_binary(replayed.source))
            if binary:
                return _Choice(binary, "tuned", bases)
    return None


def _untuned(
    workload: Workload, target: Target, layers: list[Database], bases: list[_Basis]
) -> _Choice:
    """A related record's program, or else the default schedule's."""
    others = [s for pair in zip(layers, bases) for s in _related(workload, target, *pair)]
    identity = _identity(workload, target)
    used = tuple((w.key, *((r.trace, r.latency) for r in records)) for w, _, records in others)
    if others and (
        binary := _derived.make((identity, used), lambda: _transferred(workload, target, others))
    ):
        return _Choice(binary, "transferred", bases)
    default = _derived.make(
        identity, lambda: cached_binary(emit_source(default_schedule(workload, target)))
    )
    assert default is not None
    return _Choice(default, "default", bases)


def _related(workload: Workload, target: Target, database: Database, basis: _Basis) -> Related:
    """The related records of a database. What could change them is added to the basis."""
    basis.keys = set(database.workload_keys())
    revisions = {key: database.revision(key) for key in basis.keys}
    holdings = described(database)
    near = shortlist(holdings, workload)
    # A key settles its workload, so one that is known and off the shortlist stays off it.
    far = {h.workload for h in holdings if h.signature} - {h.workload for h in near}
    basis.revisions = {key: revisions[key] for key in basis.keys - far} | basis.revisions
    return sources(database, near, workload, target, RELATED_RECORDS)


def _transferred(workload: Workload, target: Target, others: Related) -> Binary | None:
    try:
        schedule = adapt(workload, target, others)
        return cached_binary(bounded_source(schedule)) if schedule else None
    except ScheduleError:  # What suited another shape need not even lower for this one.
        return None


def _identity(workload: Workload, target: Target) -> Hashable:
    """A workload's key ignores names, which a kernel uses in its errors."""
    return workload.key, tuple(item.name for item in (*workload.inputs, *workload.outputs)), target


def cached_binary(source: Source) -> Binary:
    """Compiles in this process, unless that was done lately."""
    key = _identity(source.workload, source.target), source.program
    return _binaries.make(key, lambda: compile_source(source))


def find_best(workload: Workload, target: Target, history: History) -> Replayed | None:
    """The best record that still replays."""
    return next(filter(None, (_replayed(workload, target, r) for r in history.ranking())), None)


def require_best(workload: Workload, target: Target, database: Database) -> Replayed:
    """The best record that still replays, or an error that says what there is instead."""
    for layer in _layers(database):
        for record in layer.ranked(workload, target):
            if best := _replayed(workload, target, record):
                return best
    raise no_record(workload, target, database, database.history(workload, target=target))


def _replayed(workload: Workload, target: Target, record: Record) -> Replayed | None:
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
