"""Adds up a schedule's launches."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from tunesmith.backend import Features
from tunesmith.errors import ScheduleError
from tunesmith.ir.access import buffers_read, operations, points
from tunesmith.ir.workload import Workload
from tunesmith.lower.memory import block_memory
from tunesmith.schedule import Schedule
from tunesmith.schedule.schedule import state_of
from tunesmith.schedule.state import State
from tunesmith.target import Gpu
from tunesmith.targets.cuda.formula.counts import Counts, count
from tunesmith.targets.cuda.formula.pricing import PRICES, Cost, price
from tunesmith.targets.cuda.formula.requests import SECTOR_BYTES
from tunesmith.targets.cuda.lowering import launches_of
from tunesmith.targets.cuda.unrolling import unrolled_loops

# The costliest launches get features of their own; the rest count only in the total.
DESCRIBED_LAUNCHES = 3
# Cycles are taken as parts of the workload's work in so many, whatever its shape.
WHOLE = 1000


@dataclass(frozen=True, slots=True)
class Estimate:
    cycles: float  # less the work on constants alone, which binding does once
    launches: list[Counts]
    costs: list[Cost]  # of each of those


def estimate(schedule: Schedule) -> Estimate:
    """About how many cycles a schedule takes."""
    return _estimate(state_of(schedule))


# Each candidate is verified and then scored. A primitive makes a new state, so none goes stale.
@functools.lru_cache(maxsize=4)
def _estimate(state: State) -> Estimate:
    gpu, unrolled = state.target.gpu, unrolled_loops(state)
    assert gpu
    nests: dict[int, list[int]] = {}
    shared = {}
    for number, block in state.blocks.items():
        nests.setdefault((*block.loops, number)[0], []).append(number)
        for buffer in block.stage.outputs if block.init_of is None else ():
            if state.storage_of(buffer).scope == "shared":
                shared[buffer] = block_memory(state, number, buffer)
    launches = [count(state, gpu, numbers, shared, unrolled) for numbers in nests.values()]
    costs = [price(counts, gpu, state.target.caches[1]) for counts in launches]

    constants, cycles = {buffer for buffer in state.workload.inputs if buffer.constant}, 0.0
    for numbers, cost in zip(nests.values(), costs):
        stages = [state.blocks[number].stage for number in numbers]
        written = {buffer for stage in stages for buffer in stage.outputs}
        read = {buffer for stage in stages for buffer in buffers_read(stage)} - written
        if read and read <= constants and written.isdisjoint(state.workload.outputs):
            constants |= written
        else:
            cycles += cost.cycles
    return Estimate(cycles, launches, costs)


def fits_shared_memory(schedule: Schedule) -> bool:
    """Whether each launch does. Only lowering can tell that of one that comes near the limit."""
    state = state_of(schedule)
    assert state.target.gpu
    largest = max(counts.shared_bytes for counts in _estimate(state).launches)
    if not 0.5 < (share := largest / state.target.gpu.shared_bytes_per_block) < 1.5:
        return share < 1
    try:
        launches_of(state)
    except ScheduleError:
        return False
    return True


def features(schedule: Schedule) -> Features:
    """The estimate and its counts, as a cost model takes them."""
    guess, gpu = estimate(schedule), schedule.target.gpu
    assert gpu
    size = _plain_work(schedule.workload, gpu)
    ranked = sorted(zip(guess.launches, guess.costs), key=lambda pair: -pair[1].cycles)
    rows = [_described(counts, cost, size) for counts, cost in ranked[:DESCRIBED_LAUNCHES]]
    numbers = [WHOLE * guess.cycles / size, len(ranked), *(n for row in rows for n in row)]
    return Features(
        guess.cycles, size, numbers + [0] * len(rows[0]) * (DESCRIBED_LAUNCHES - len(rows))
    )


def _described(counts: Counts, cost: Cost, size: float) -> list[float]:
    limits = cost.cycles, cost.issue, cost.memory_unit, cost.traffic, cost.latency
    mixture = (
        counts.arithmetic + counts.doubles,
        counts.overhead,
        counts.global_accesses,
        counts.shared_accesses,
        counts.conflicts,
        counts.barriers,
        counts.waits,
        counts.hidden_waits,
    )
    return [
        *(WHOLE * cycles / size for cycles in limits),
        *(WHOLE * n / max(counts.instructions, 1) for n in mixture),
        WHOLE * counts.useful_bytes / max(counts.sectors * SECTOR_BYTES, 1),  # coalescing
        WHOLE * cost.occupancy,
        WHOLE * cost.waves,
        cost.resident,
        counts.threads,
        counts.registers,
        counts.shared_bytes,
    ]


@functools.lru_cache(maxsize=64)
def _plain_work(workload: Workload, gpu: Gpu) -> float:
    """The cycles of one launch that kept every lane busy with a workload's operations."""
    work = sum(points(s) * (1 + sum(operations(s).values())) for s in workload.normalized)
    return PRICES.launch + work / (gpu.multiprocessors * gpu.float32_lanes)
