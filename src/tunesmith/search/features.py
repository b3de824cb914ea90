"""The numbers that a cost model sees of a candidate."""

from __future__ import annotations

from dataclasses import dataclass
from math import log2

from tunesmith.backend import backend_of
from tunesmith.schedule import Schedule, Trace


@dataclass(frozen=True, slots=True, eq=False)
class Program:
    """A candidate as the search knows it. Equal features almost always mean equal code."""

    trace: Trace  # until the program is chosen, perhaps without the postprocessors' steps
    cycles: float  # by the formula, as the trained model corrects it
    work: float  # the workload's vector instructions for each thread, whatever the schedule
    features: tuple[float, ...]
    source: int = 0  # 0 for the workload being tuned, and another number for each other one
    correction: float = 1  # the trained model's factor in `cycles`


def featurize(schedule: Schedule, source: int = 0) -> Program:
    """Count what a schedule does, from its state."""
    cycles, work, counts, correction = backend_of(schedule.target).features(schedule)
    features = tuple([log2(1 + n) if n > 0 else 0.0 for n in counts])
    return Program(schedule.trace, cycles, work, features, source, correction)
