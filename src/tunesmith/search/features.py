"""The numbers that a cost model sees of a candidate."""

from __future__ import annotations

from dataclasses import dataclass
from math import log2

from tunesmith.ir.access import lanes_for
from tunesmith.schedule import Schedule, Trace
from tunesmith.space.estimate import estimate
from tunesmith.space.patterns import work
from tunesmith.space.profile import Profile

# The blocks of the most work get features of their own; the rest count only in the totals.
DESCRIBED_BLOCKS = 4

# A profile's first counts grow with the workload. Taken as shares of its work, they mean the same
# for every shape.
EXTENSIVE = 4
WHOLE = 1000


@dataclass(frozen=True, slots=True, eq=False)
class Program:
    """A candidate as the search knows it. Equal features almost always mean equal code."""

    trace: Trace  # until the program is chosen, perhaps without the postprocessors' steps
    cycles: float  # by the formula
    work: float  # the workload's vector instructions for each thread, whatever the schedule
    features: tuple[float, ...]
    source: int = 0  # 0 for the workload being tuned, and another number for each related one


def featurize(schedule: Schedule, source: int = 0) -> Program:
    """Count what a schedule does, from its state."""
    guess, target = estimate(schedule), schedule.target
    size = sum(work(s) / lanes_for(s, target) for s in schedule.workload.indexed) / target.threads
    blocks = [
        [*(WHOLE * n / size for n in block[:EXTENSIVE]), *block[EXTENSIVE:]]
        for block in guess.blocks
    ]
    numbers = [WHOLE * guess.cycles / size, *map(sum, list(zip(*blocks))[:EXTENSIVE])]
    numbers += [len(blocks), guess.jobs, guess.balance, guess.forks, guess.scratch_bytes]
    numbers += [n for block in blocks[:DESCRIBED_BLOCKS] for n in block]
    numbers += [0] * len(Profile._fields) * (DESCRIBED_BLOCKS - len(blocks))
    features = tuple([log2(1 + n) if n > 0 else 0.0 for n in numbers])
    return Program(schedule.trace, guess.cycles, size, features, source)
