"""What a block's counts cost, in cycles."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from tunesmith.targets.cpu.formula.body import Accesses
from tunesmith.targets.cpu.formula.counts import Counts


@dataclass(frozen=True, slots=True)
class Prices:
    """The formula's numbers, in cycles unless they say otherwise.

    These are rounded from fits on an Emerald Rapids and a Zen 4. The trained model has its own.
    """

    ports: float = 2  # vector operations that a core starts each cycle, and as many loads
    latency: float = 4  # until a sum is ready for its next term
    latency_slack: float = 1.1  # the factor by which a chain of sums is slower than that
    chain_overlap: float = 3  # iterations with other outputs whose chains run side by side
    contention: float = 0.25  # the share of the lesser of operations and loads that is not hidden
    straddle: float = 1.5  # the further loads that a vector across two cache lines is worth
    shuffle: float = 2  # the loads that putting one vector's lanes in place is worth
    gathered_lane: float = 2  # and fetching one lane
    spill: float = 1.5  # the stores and loads for each register that a body is short of
    spilled_share: float = 0.75  # of its sums, those that LLVM then keeps in memory
    iteration: float = 0.6
    loop: float = 5
    mispredicted_exit: float = 8  # of a loop with more than `predicted_trips`
    predicted_trips: int = 32
    cached_statements: int = 256  # of a body, past which each costs `uncached_statement`
    uncached_statement: float = 0.1
    border_load: float = 0.25  # for masking one
    padding: float = 3  # for each such choice of an elementwise block
    tail_share: float = 0.125  # of their time, what iterations that a guard cuts off still cost
    tile: float = 12  # to start and finish a tile of accumulators
    accumulator: float = 0.5  # and to start each of them
    lane_fold: float = 6
    entry: float = 12  # a placed block starts so late, as it waits for the block before it
    l2_rate: float = 56  # bytes that a core gets each cycle from the L2 cache
    l3_rate: float = 16  # and from beyond it
    far_scratch_rate: float = 6  # and of intermediates that go there and back, which nothing hides
    unhidden: float = 0.2  # the share of the lesser of computing and moving that shows
    atomic: float = 8  # a locked update stalls its thread, and others that want its line
    fork: float = 3000  # to start the pool's threads on a loop and to wait for them
    job: float = 24  # for a thread to take one
    uneven_pace: float = 0.2  # the share of a job by which the last thread ends after the others


PRICES = Prices()


class Cost(NamedTuple):
    """Of one block, as if on one thread."""

    cycles: float
    compute: float  # the cycles if no load missed the L1 cache
    loads_per_op: float


def price(n: Counts, prices: Prices) -> Cost:
    """The cost of a block with these counts."""

    def worth(accesses: Accesses) -> float:
        return (
            accesses.vectors
            + prices.straddle * accesses.straddles
            + prices.shuffle * accesses.shuffles
            + prices.gathered_lane * accesses.gathered_lanes
        )

    store = worth(n.store)
    spilled = prices.spill * n.spills + (prices.spilled_share * n.outputs if n.spills else 0)
    stores = spilled * n.steps if n.accumulators else n.outputs * store
    loads = worth(n.loads) + (stores if n.reduces else 0)
    busy, idle = max(n.ops, loads) / prices.ports, min(n.ops, loads) / prices.ports
    body = max(busy, stores) + prices.contention * idle + prices.iteration
    body += prices.border_load * n.border_share * loads + prices.padding * n.paddings
    body += prices.uncached_statement * max(0, n.copies - prices.cached_statements)

    through_memory = 0 if n.accumulators else 2
    chain = prices.latency * (n.steps * prices.latency_slack + through_memory) if n.reduces else 0
    chain /= prices.chain_overlap if n.independent_trips else 1
    loop = prices.loop + prices.mispredicted_exit * (n.trips > prices.predicted_trips)
    fill = 1 - n.tail_share
    compute = n.bodies * (max(body, chain / fill) + loop / n.trips)
    compute *= 1 + prices.tail_share * (1 / fill - 1)
    compute += n.tiles * (n.outputs * (store + prices.accumulator) + prices.tile)
    compute += prices.lane_fold * n.lane_folds + prices.entry * n.entries

    moving = n.l1_traffic / prices.l2_rate + n.l2_traffic / prices.l3_rate
    cycles = max(compute, moving) + prices.unhidden * min(compute, moving)
    return Cost(cycles, compute, loads / n.ops)
