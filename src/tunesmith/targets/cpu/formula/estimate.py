"""How long a schedule takes by the formula, and the numbers that a search learns from."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from tunesmith.backend import Features
from tunesmith.ir.workload import Workload
from tunesmith.schedule import Schedule
from tunesmith.target import Target
from tunesmith.targets.cpu.costs import lanes_for, work
from tunesmith.targets.cpu.formula.counts import Counts
from tunesmith.targets.cpu.formula.pricing import PRICES, Cost
from tunesmith.targets.cpu.formula.tally import bill, tally
from tunesmith.targets.cpu.formula.trained import trained

# The blocks of the most work get features of their own; the rest count only in the totals.
DESCRIBED_BLOCKS = 4
# Counts that grow with the workload are taken as parts of its work in so many, whatever its shape.
WHOLE = 1000
_DESCRIBING = (
    *("lane_use", "tail_share", "recomputation", "border_share", "copies", "trips"),
    *("accumulators", "vectors", "spills", "depth", "tile_footprint", "row_footprint"),
    *("job_footprint", "job_runs", "loop_runs", "entries", "prefetch"),
)


@dataclass(frozen=True, slots=True)
class Estimate:
    cycles: float
    blocks: list[Counts]  # those of the most work first, however well or badly they do it
    costs: list[Cost]  # of each of those


def estimate(schedule: Schedule) -> Estimate:
    """About how many cycles a schedule takes, by the formula alone.

    Default schedules go by this, and ask the trained model only about their last step.
    """
    counted = tally(schedule)
    billed = bill(counted, PRICES)
    return Estimate(billed.total, counted.blocks, billed.costs)


def features(schedule: Schedule) -> Features:
    """The trained model's cycles, and the counts behind them, as a cost model takes them."""
    model, counted = trained(), tally(schedule)
    billed, size = bill(counted, model.prices), _plain_work(schedule.workload, schedule.target)
    cycles = model.cycles(counted, billed)
    totals = [
        [WHOLE * n / size for n in (cost.cycles, cost.compute, each.l1_traffic, each.l2_traffic)]
        for each, cost in zip(counted.blocks, billed.costs)
    ]
    blocks = [
        [*total, cost.loads_per_op, *(getattr(each, name) for name in _DESCRIBING)]
        for total, each, cost in zip(totals[:DESCRIBED_BLOCKS], counted.blocks, billed.costs)
    ]
    sharing = counted.sharings[billed.cycles.index(max(billed.cycles))]
    numbers = [WHOLE * cycles / size, *map(sum, zip(*totals)), len(totals), sharing.jobs]
    numbers += [sharing.balance, sum(each.forks for each in counted.forks), counted.scratch_bytes]
    numbers += [n for block in blocks for n in block]
    numbers += [0] * len(blocks[0]) * (DESCRIBED_BLOCKS - len(blocks))
    return Features(cycles, size, numbers, cycles / bill(counted, PRICES).total)


@functools.lru_cache(maxsize=64)
def _plain_work(workload: Workload, target: Target) -> float:
    """A workload's vector instructions for each thread."""
    blocks = Schedule(workload, target=target).blocks
    return sum(work(block) / lanes_for(block, target) for block in blocks) / target.threads
