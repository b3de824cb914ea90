"""The numbers that a cost model sees of a candidate."""

from __future__ import annotations

from dataclasses import dataclass
from math import log2

from tunesmith.schedule import Schedule, Trace
from tunesmith.space.estimate import estimate
from tunesmith.space.profile import Profile

# The costliest blocks get features of their own; the rest count only in the totals.
DESCRIBED_BLOCKS = 3


@dataclass(frozen=True, slots=True, eq=False)
class Program:
    """A candidate as the search knows it. Equal features almost always mean equal code."""

    trace: Trace
    cycles: float  # by the formula
    features: tuple[float, ...]


def featurize(schedule: Schedule) -> Program:
    """Count what a schedule does, from its state."""
    guess = estimate(schedule)
    blocks = guess.blocks
    totals = [sum(getattr(block, name) for block in blocks) for name in Profile._fields[:4]]
    numbers = [guess.cycles, *totals, len(blocks), guess.jobs, guess.balance, guess.forks]
    numbers += [guess.scratch_bytes, *(n for block in blocks[:DESCRIBED_BLOCKS] for n in block)]
    numbers += [0] * len(Profile._fields) * (DESCRIBED_BLOCKS - len(blocks))
    return Program(schedule.trace, guess.cycles, tuple(log2(1 + max(n, 0)) for n in numbers))
