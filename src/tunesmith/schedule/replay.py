"""Replays many similar traces, each from the last sampler up to which an earlier one agreed."""

from __future__ import annotations

import functools
from itertools import pairwise

from tunesmith.ir.workload import Workload
from tunesmith.schedule.schedule import Schedule
from tunesmith.schedule.trace import POSTPROC, Handle, Instruction, Trace, samples
from tunesmith.target import Target

# At so many, all are dropped. That is about one round of a search, and a few megabytes.
MAX_SNAPSHOTS = 512


class Replayer:
    """Makes the schedules of traces for one workload, without their postprocessing."""

    def __init__(self, workload: Workload, target: Target) -> None:
        self._workload, self._target = workload, target
        self._snapshots: dict[tuple[str, ...], tuple[Schedule, dict[str, Handle]]] = {}

    def __call__(self, trace: Trace, seed: int) -> Schedule:
        """Samplers that have no decision draw one with the seed."""
        if len(self._snapshots) >= MAX_SNAPSHOTS:
            self._snapshots.clear()
        stops, end = _stops(trace), _outline(trace.instructions)[-1][0]
        schedule, start = Schedule(self._workload, target=self._target), 0
        live: dict[str, Handle] = {}
        for position, key in reversed(stops.items()):
            if found := self._snapshots.get(key):
                schedule, live, start = found[0].copy(), found[1].copy(), position
                break
        schedule.seed(seed)
        for position in range(start, end):
            if position > start and position in stops:
                self._snapshots[stops[position]] = schedule.copy(), live.copy()
            trace.apply_step(schedule, position, live)
        return schedule


def fingerprint(trace: Trace) -> int:
    """Equal for traces that are spelt alike before postprocessing, and far quicker than `hash`."""
    outline = _outline(trace.instructions)
    return hash(tuple((text, repr(trace.decisions.get(position))) for position, text in outline))


def _stops(trace: Trace) -> dict[int, tuple[str, ...]]:
    """The samplers before which nothing is left to chance, each with all that comes before it."""
    stops: dict[int, tuple[str, ...]] = {}
    key: tuple[str, ...] = ()
    for position, text in _outline(trace.instructions)[:-1]:
        stops[position] = key = (*key, text)
        if position not in trace.decisions:
            break
        key = (*key, repr(trace.decisions[position]))
    return stops


@functools.lru_cache(maxsize=64)
def _outline(steps: tuple[Instruction, ...]) -> list[tuple[int, str]]:
    """Each sampler's position and then the end, with the text of the steps since the one before."""
    end = next((n for n, step in enumerate(steps) if step.kind == POSTPROC), len(steps))
    edges = [0, *(n for n in range(end) if samples(steps[n].kind)), end]
    return [
        (stop, repr([(step.kind, step.args, step.outputs) for step in steps[start:stop]]))
        for start, stop in pairwise(edges)
    ]
