"""Replays and featurises many traces at once, on the build workers where there are any."""

from __future__ import annotations

import functools
import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tunesmith.database import Failure
from tunesmith.ir.workload import Workload
from tunesmith.schedule import Trace
from tunesmith.schedule.trace import POSTPROC, Instruction, samples
from tunesmith.search.features import Program, featurize
from tunesmith.search.task import Task
from tunesmith.space import default_postprocs
from tunesmith.space.generation import DesignSpace
from tunesmith.target import Target

# A trace, and the seed for the decisions that it lacks.
Job = tuple[Trace, int]
# The same on its way to a worker. Children share their parent's instructions, as JSON text.
_Parcel = tuple[str, dict[int, Any], int]
# On the way back: the decisions as they were taken, and the program without its trace.
_Score = tuple[list[Any], Program]

# A worker takes so many jobs at a time.
BATCH = 8


def score(task: Task, jobs: Sequence[Job]) -> list[Program | None]:
    """The program of each job, or None if it is refused. Its trace may still need `finished`."""
    if task.helpers:
        traces = [trace.without_postproc() for trace, _ in jobs]
        parcels = [(_text(t.instructions), t.decisions, seed) for t, (_, seed) in zip(traces, jobs)]
        batches = (parcels[start : start + BATCH] for start in range(0, len(parcels), BATCH))
        replies = task.helpers.map(functools.partial(_score, task.workload, task.target), batches)
        scores = [found for reply in replies if not isinstance(reply, Failure) for found in reply]
        if len(scores) == len(jobs):  # Else the error comes again below, with its traceback.
            return [found and _joined(trace, found) for trace, found in zip(traces, scores)]
    schedules = (task.realize(*job) for job in jobs)
    return [featurize(schedule) if schedule else None for schedule in schedules]


def finished(task: Task, program: Program) -> Program:
    """A program whose trace has the postprocessors' steps too."""
    if any(step.kind == POSTPROC for step in program.trace.instructions):
        return program
    schedule = task.realize(program.trace)
    assert schedule, "a worker has realised this trace"
    return replace(program, trace=schedule.trace)


def _joined(trace: Trace, found: _Score) -> Program:
    decisions, program = found
    samplers = (n for n, step in enumerate(trace.instructions) if samples(step.kind))
    return replace(program, trace=Trace(trace.instructions, dict(zip(samplers, decisions))))


@functools.lru_cache(maxsize=256)
def _text(instructions: tuple[Instruction, ...]) -> str:
    return json.dumps(Trace(instructions).as_json())


# A worker's side


def _score(workload: Workload, target: Target, parcels: Sequence[_Parcel]) -> list[_Score | None]:
    def one(text: str, decisions: dict[int, Any], seed: int) -> _Score | None:
        schedule = space.realize(Trace(_parsed(text), decisions), seed)
        if schedule is None:
            return None
        program = featurize(schedule)
        return list(program.trace.decisions.values()), replace(program, trace=Trace())

    space = _space(workload, target)
    return [one(*parcel) for parcel in parcels]


@functools.lru_cache(maxsize=1)
def _space(workload: Workload, target: Target) -> DesignSpace:
    return DesignSpace(workload, target, [], default_postprocs(target))


@functools.lru_cache(maxsize=256)
def _parsed(text: str) -> tuple[Instruction, ...]:
    return Trace.from_json(json.loads(text)).instructions
