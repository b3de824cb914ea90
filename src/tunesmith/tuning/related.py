"""Finds the records of other shapes, thread counts and CPUs that a workload can learn from."""

from __future__ import annotations

import re
from math import log2

from tunesmith.database import Database, Holding
from tunesmith.database.base import summary
from tunesmith.errors import DatabaseError
from tunesmith.ir.workload import Workload
from tunesmith.search.transfer import Related, similarity
from tunesmith.target import Target

# Reading a source's records costs a millisecond or so for each, and a fourth source adds little.
SOURCES = 3

# Only so many definitions are read, of the holdings whose arrays are nearest in size.
SHORTLIST = 24

# What a source counts for, if it was tuned for another instruction set, thread count or CPU.
OTHER_ISA, OTHER_THREADS, OTHER_CPU = 0.6, 0.8, 0.95

Arrays = list[tuple[str, list[int]]]


def related(database: Database, workload: Workload, target: Target) -> Related:
    """The few most similar workloads and targets that have a working record, nearest first."""
    ranked = []
    for holding in _shortlist(database, workload, target):
        if (defined := database.definition(holding)) and (
            alike := similarity(workload, defined[0])
        ):
            ranked.append((alike * _nearness(target, defined[1]), *defined))
    found = []
    for _, other, its_target in sorted(ranked, key=lambda source: -source[0]):
        try:
            records = database.history(other, target=its_target).ranking()
        except DatabaseError:  # Records in a newer format are no reason to refuse this workload.
            continue
        if records:
            found.append((other, its_target, records))
        if len(found) == SOURCES:
            break
    return found


def _shortlist(database: Database, workload: Workload, target: Target) -> list[Holding]:
    """Holdings whose arrays have the same types and ranks, judged by their summaries alone."""
    ours = _arrays(summary(workload))

    def kinds(arrays: Arrays) -> list[tuple[str, int]]:
        return [(dtype, len(shape)) for dtype, shape in arrays]

    def distance(holding: Holding) -> tuple[bool, float, bool]:
        pairs = zip(ours, _arrays(holding.summary))
        gap = sum(abs(log2(a / b)) for (_, one), (_, two) in pairs for a, b in zip(one, two))
        namesake = holding.workload == workload.key or holding.summary.startswith(prefix)
        return not namesake, gap, holding.target != target.key

    prefix, wanted = f"{workload.name}(", kinds(ours)
    others = [
        holding
        for holding in database.holdings()
        if (holding.workload, holding.target) != (workload.key, target.key)
        and kinds(_arrays(holding.summary)) == wanted
    ]
    return sorted(others, key=distance)[:SHORTLIST]


def _arrays(text: str) -> Arrays:
    """The types and shapes that a summary lists after the workload's name."""
    found = re.findall(r"(\w+)\[([\d, ]*)\]", text.rpartition("(")[2])
    return [(dtype, list(map(int, re.findall(r"[1-9]\d{0,17}", shape)))) for dtype, shape in found]


def _nearness(target: Target, other: Target) -> float:
    machine = OTHER_ISA if other.isa != target.isa else OTHER_CPU if other.cpu != target.cpu else 1
    return machine * (OTHER_THREADS if other.threads != target.threads else 1)
