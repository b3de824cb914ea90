"""Gets the best schedule or kernel out of a database, without measuring anything."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Literal

from tunesmith.backend import Variant
from tunesmith.database import Database, JSONDatabase
from tunesmith.dlight import default_schedule
from tunesmith.errors import ConfigError, NoRecordError, ScheduleError
from tunesmith.ir.sizes import Values
from tunesmith.ir.workload import Workload
from tunesmith.runtime import Kernel
from tunesmith.runtime.binary import Binary, Source
from tunesmith.runtime.build import compile_source, emit_source
from tunesmith.schedule import Schedule
from tunesmith.search.transfer import RECORDS_PER_SOURCE, Related, adapt
from tunesmith.space.sizes import stretch
from tunesmith.target import Target, TargetLike, as_target
from tunesmith.tuning.arguments import (
    DEFAULT_DATABASE,
    DatabaseLike,
    check_workload,
    open_database,
)
from tunesmith.tuning.best import layers_of, no_record, replay_record, require_best
from tunesmith.tuning.cache import Cache
from tunesmith.tuning.rebuild import bounded_source
from tunesmith.tuning.related import described, shortlist, sources
from tunesmith.tuning.sizes import SizesLike, listed_sizes, served_sizes
from tunesmith.tuning.variants import default_variant, joined_source

# A binary with its LLVM text is some hundreds of kilobytes, and takes 0.1 s to build again.
CACHED_BINARIES = 128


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


def replay(
    workload: Workload,
    *,
    database: DatabaseLike = DEFAULT_DATABASE,
    target: TargetLike = None,
    sizes: SizesLike = None,
) -> Schedule:
    """The schedule of the best record. Raises `NoRecordError` if there is none.

    With sizes, it is the best at the largest of them, stretched to serve any.
    """
    check_workload(workload)
    target, database = as_target(target), open_database(database)
    listed = listed_sizes(workload, sizes)
    if not (samples := served_sizes(workload, listed, layers_of(database), target)):
        return require_best(workload, target, database).schedule
    return stretch(require_best(workload.up_to(samples[-1]), target, database).schedule, workload)


def compile(
    workload: Workload,
    *,
    database: DatabaseLike = DEFAULT_DATABASE,
    target: TargetLike = None,
    require: Literal["tuned"] | None = None,
    sizes: SizesLike = None,
) -> Kernel:
    """The best kernel to be had without measuring.

    `kernel.origin` is "tuned" for the best record's, "transferred" for one adapted from a record of
    another shape, CPU or thread count, and else "default". With `require="tuned"`, having no record
    raises `NoRecordError`. A repeat only checks that the records that mattered are unchanged.

    A workload that has sizes gets a schedule for each of `sizes`: by default those that it was
    tuned at, or else typical ones. Its origin is the least of theirs.
    """
    check_workload(workload)
    given = database is not None
    target, database = as_target(target), open_database(database)
    if require not in (None, "tuned"):
        raise ConfigError(f"require must be 'tuned' or None, not {require!r}")
    layers, listed = layers_of(database), listed_sizes(workload, sizes)
    # A choice is checked against the database, so an id that is used again does no harm.
    place = database.path if isinstance(database, JSONDatabase) else given and id(database)
    key = _identity(workload, target), type(database), place, len(layers), require, repr(listed)
    choice = _choices.get(key)
    if not choice or not all(map(_Basis.holds, choice.bases, layers)):
        if workload.sizes:
            choice = _sized(workload, target, layers, listed, require)
        else:
            choice = _fixed(workload, target, layers, require)
        _choices.put(key, choice)
    return Kernel(choice.binary, origin=choice.origin)


def _fixed(
    workload: Workload, target: Target, layers: list[Database], require: str | None
) -> _Choice:
    bases: list[_Basis] = []
    if (choice := _tuned(workload, target, layers, bases)) is None and require:
        raise no_record(workload, target, layers[0], layers[0].history(workload, target=target))
    return choice or _untuned(workload, target, layers, bases)


def _sized(
    workload: Workload,
    target: Target,
    layers: list[Database],
    listed: Sequence[Values],
    require: str | None,
) -> _Choice:
    """Which sizes are served, and how, may change with any record."""
    revisions = [{key: db.revision(key) for key in db.workload_keys()} for db in layers]
    variants, origins = [], []
    for sizes in served_sizes(workload, listed, layers, target):
        schedule, origin = _schedule(workload.up_to(sizes), target, layers, require)
        variants.append(Variant(schedule, sizes))
        origins.append(origin)
    key = _identity(workload, target), *((v.schedule.workload, v.schedule.trace) for v in variants)
    tuned = [origin == "tuned" for origin in origins]
    binary = _derived.make(key, lambda: cached_binary(joined_source(workload, variants, tuned)))
    assert binary is not None
    return _Choice(binary, min(origins), [_Basis(each, set(each)) for each in revisions])


def _schedule(
    workload: Workload, target: Target, layers: list[Database], require: str | None
) -> tuple[Schedule, str]:
    """A workload's schedule and its origin."""
    if require or any(layer.best(workload, target=target) for layer in layers):
        with contextlib.suppress(*[] if require else [NoRecordError]):
            return require_best(workload, target, layers[0]).schedule, "tuned"
    others = [source for db in layers for source in _related(workload, target, db, _Basis({}))]
    with contextlib.suppress(ScheduleError):
        if others and (schedule := adapt(workload, target, others)):
            bounded_source(schedule)
            return schedule, "transferred"
    return default_variant(workload, target), "default"


def _tuned(
    workload: Workload, target: Target, layers: list[Database], bases: list[_Basis]
) -> _Choice | None:
    """The best record's program. A basis is added for each layer that is consulted."""

    for layer in layers:
        bases.append(_Basis({workload.key: layer.revision(workload.key)}))
        for record in layer.ranked(workload, target):
            key = _identity(workload, target), "tuned", record.trace
            binary = _derived.get(key)
            if not binary and (replayed := replay_record(workload, target, record)):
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
    return sources(database, near, workload, target, RECORDS_PER_SOURCE)


def _transferred(workload: Workload, target: Target, others: Related) -> Binary | None:
    try:
        schedule = adapt(workload, target, others)
        return cached_binary(bounded_source(schedule)) if schedule else None
    except ScheduleError:  # What suited another shape need not even lower for this one.
        return None


def _identity(workload: Workload, target: Target) -> Hashable:
    """A workload's key ignores names, which a kernel uses in its errors."""
    names = [buffer.name for buffer in workload.inputs + workload.outputs]
    return workload.key, (*names, *(size.name for size in workload.sizes)), target


def cached_binary(source: Source) -> Binary:
    """Compiles in this process, unless that was done lately."""
    key = _identity(source.workload, source.target), source.program
    return _binaries.make(key, lambda: compile_source(source))
