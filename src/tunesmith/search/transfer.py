"""Carries what was learnt on other shapes, thread counts and CPUs over to a workload."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tunesmith.backend import backend_of
from tunesmith.database import Record
from tunesmith.dlight import default_schedule
from tunesmith.ir.workload import Workload
from tunesmith.schedule import Schedule, Trace
from tunesmith.search.similarity import similarity
from tunesmith.space import default_postprocs, generate
from tunesmith.space.generation import DesignSpace
from tunesmith.target import Target

# Other workloads and targets with their records. The most similar, and the best, come first.
Related = Sequence[tuple[Workload, Target, Sequence[Record]]]

RECORDS_PER_SOURCE = 2

# A measured winner beats the formula's favourite even where the formula has it this much slower,
# and the more surely the more alike the two workloads are.
TRUST = 0.25


def carried_over(space: DesignSpace, related: Related) -> Iterator[tuple[Schedule, float]]:
    """The best related records as schedules of this space, each with its source's similarity."""
    for workload, _, records in related:
        timed = [record for record in records if record.latency]
        for record in timed[:RECORDS_PER_SOURCE]:
            if schedule := space.realize(_in_space(space, record.trace.without_postproc())):
                yield schedule, similarity(space.workload, workload)


def _in_space(space: DesignSpace, trace: Trace) -> Trace:
    """A trace's decisions with the instructions of its twin in a space, which fit the target.

    A trace with no twin is taken as it is. Its samplers cut their decisions down to the extents.
    """

    def outline(trace: Trace) -> list[str]:
        return [step.kind for step in trace.instructions if not step.kind.startswith("get_")]

    for twin in space.traces:
        if outline(twin) == outline(trace) and len(twin.decisions) == len(trace.decisions):
            return Trace(twin.instructions, dict(zip(twin.decisions, trace.decisions.values())))
    return trace


def adapt(workload: Workload, target: Target, related: Related) -> Schedule | None:
    """A related record's schedule for this workload, if one is expected to beat the default."""
    if not related:
        return None
    traces = [schedule.trace.simplified() for schedule in generate(workload, target)]
    space = DesignSpace(workload, target, traces, default_postprocs(target))
    cycles_of = backend_of(target).cycles
    options = [
        (cycles_of(schedule) / (1 + TRUST * alike), schedule)
        for schedule, alike in carried_over(space, related)
    ]
    if not options:
        return None
    cycles, best = min(options, key=lambda option: option[0])
    return best if cycles < cycles_of(default_schedule(workload, target)) else None
