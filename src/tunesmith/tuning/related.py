"""Finds the records of other workloads, thread counts and CPUs that a workload can learn from."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from math import log2, prod

from tunesmith.database import Database, Holding, Record
from tunesmith.database.base import Signature
from tunesmith.errors import DatabaseError
from tunesmith.ir.workload import Workload
from tunesmith.search.similarity import similarity, unlikeness
from tunesmith.search.transfer import Related
from tunesmith.target import Target

# Reading a source's records costs a millisecond or so for each, and a fourth source adds little.
SOURCES = 3

# Only the definitions of so many workloads are read: those whose arrays are nearest in size.
SHORTLIST = 24

# So many other computations teach the cost model, chosen among so many of about the right size.
NEIGHBOURS, CANDIDATES = 5, 64

# What a source counts for, if it was tuned for another instruction set, thread count or CPU.
OTHER_ISA, OTHER_THREADS, OTHER_CPU = 0.6, 0.8, 0.95


def related(database: Database, workload: Workload, target: Target) -> Related:
    """The few most similar workloads and targets that have a working record, nearest first."""
    return sources(database, shortlist(described(database), workload), workload, target)


def neighbours(database: Database, workload: Workload, target: Target, known: Related) -> Related:
    """Other computations that were timed on this target, those of the most similar build first."""

    def size_gap(signature: Signature) -> float:
        return abs(log2(_elements(signature) / _elements(Signature.of(workload))))

    taken = {workload.key, *(other.key for other, _, _ in known)}
    holdings = (
        h for h in described(database) if h.target == target.key and h.workload not in taken
    )
    gaps = {holding: size_gap(holding.signature) for holding in holdings if holding.signature}
    defined = filter(
        None, map(database.definition, sorted(gaps, key=gaps.__getitem__)[:CANDIDATES])
    )
    ranked = sorted(defined, key=lambda pair: unlikeness(workload, pair[0]))
    return list(islice(_with_records(database, ranked, None), NEIGHBOURS))


def _elements(signature: Signature) -> int:
    return sum(prod(shape) for _, shape in signature.arrays)


def described(database: Database) -> list[Holding]:
    """The holdings, each with its signature unless its workload is not known."""

    def signed(holding: Holding) -> Holding:
        if not holding.signature and (defined := database.definition(holding)):
            return replace(holding, signature=Signature.of(defined[0]))
        return holding

    return list(map(signed, database.holdings()))


def shortlist(holdings: Iterable[Holding], workload: Workload) -> list[Holding]:
    """The holdings of the nearest workloads whose arrays have the same types and ranks."""

    def kinds(signature: Signature) -> list[tuple[str, int]]:
        return [(dtype, len(shape)) for dtype, shape in signature.arrays]

    def distance(key: str) -> tuple[bool, float]:
        pairs = zip(ours.arrays, alike[key].arrays)
        gap = sum(abs(log2(a) - log2(b)) for (_, one), (_, two) in pairs for a, b in zip(one, two))
        return key != workload.key and alike[key].name != ours.name, gap

    ours, holdings = Signature.of(workload), list(holdings)
    signatures = {holding.workload: holding.signature for holding in holdings if holding.signature}
    alike = {key: other for key, other in signatures.items() if kinds(other) == kinds(ours)}
    places = {key: place for place, key in enumerate(sorted(alike, key=distance)[:SHORTLIST])}
    return sorted((h for h in holdings if h.workload in places), key=lambda h: places[h.workload])


def sources(
    database: Database,
    holdings: Iterable[Holding],
    workload: Workload,
    target: Target,
    limit: int | None = None,
) -> Related:
    """The most similar of some holdings, each with its best records up to a limit."""
    ranked = []
    for holding in holdings:
        own = (holding.workload, holding.target) == (workload.key, target.key)
        defined = None if own else database.definition(holding)
        if (
            defined
            and defined[1].kind == target.kind
            and (alike := similarity(workload, defined[0]))
        ):
            ranked.append((alike * _nearness(target, defined[1]), defined))
    nearest = (defined for _, defined in sorted(ranked, key=lambda source: -source[0]))
    return list(islice(_with_records(database, nearest, limit), SOURCES))


def _with_records(
    database: Database, pairs: Iterable[tuple[Workload, Target]], limit: int | None
) -> Iterator[tuple[Workload, Target, list[Record]]]:
    for workload, target in pairs:
        try:
            if limit is None:
                records = database.history(workload, target=target).ranking()
            else:
                records = database.top_k(workload, limit, target=target)
        except DatabaseError:  # Records in a newer format are no reason to refuse this workload.
            continue
        if records:
            yield workload, target, records


def _nearness(target: Target, other: Target) -> float:
    machine = OTHER_ISA if other.isa != target.isa else OTHER_CPU if other.cpu != target.cpu else 1
    return machine * (OTHER_THREADS if other.threads != target.threads else 1)
