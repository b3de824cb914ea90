"""Replays many similar traces, each from the last sampler up to which an earlier one agreed."""

from __future__ import annotations

import functools
from collections import OrderedDict
from itertools import pairwise

from tunesmith.ir.workload import Workload
from tunesmith.schedule.schedule import Schedule
from tunesmith.schedule.trace import POSTPROC, Handle, Instruction, Trace, samples
from tunesmith.target import Target

# At so many snapshots, those used longest ago are dropped. They take a few megabytes.
MAX_SNAPSHOTS = 256
# A beginning gets its snapshot when it is met again, since most never are. So many are remembered.
MAX_MET = 1 << 13


class Replayer:
    """Makes the schedules of traces for one workload, without their postprocessing."""

    def __init__(self, workload: Workload, target: Target) -> None:
        self._workload, self._target = workload, target
        self._snapshots = OrderedDict[tuple[str, ...], tuple[Schedule, dict[str, Handle]]]()
        self._met: set[int] = set()

    def __call__(self, trace: Trace, seed: int) -> Schedule:
        """Samplers that have no decision draw one with the seed."""
        stops, end = _stops(trace), _outline(trace.instructions)[-1][0]
        start = next((n for n in reversed(stops) if stops[n] in self._snapshots), None)
        if start is None:
            schedule, live = Schedule(self._workload, target=self._target), dict[str, Handle]()
        else:
            self._snapshots.move_to_end(stops[start])
            schedule, live = self._snapshots[stops[start]]
            schedule, live = schedule.copy(), live.copy()
        schedule.seed(seed)
        for position in range(start or 0, end):
            if position != start and position in stops:
                self._meet(stops[position], schedule, live)
            trace.apply_step(schedule, position, live)
        return schedule

    def _meet(self, key: tuple[str, ...], schedule: Schedule, live: dict[str, Handle]) -> None:
        if hash(key) in self._met:
            self._snapshots[key] = schedule.copy(), live.copy()
            if len(self._snapshots) > MAX_SNAPSHOTS:
                self._snapshots.popitem(last=False)
        elif len(self._met) < MAX_MET:
            self._met.add(hash(key))
        else:
            self._met.clear()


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
