"""Turns a launch's counts into cycles."""

from __future__ import annotations

from dataclasses import dataclass
from math import ceil

from tunesmith.target import Gpu
from tunesmith.targets.cuda.formula.counts import Counts

SCHEDULERS = 4  # each issues one instruction of a warp in a cycle
REGISTER_UNIT = 8


@dataclass(frozen=True, slots=True)
class Prices:
    """In cycles, unless they are ratios."""

    launch: float = 3000
    wait: float = 500  # for global memory
    barrier: float = 30
    alone: float = 1.5  # between two instructions of a warp that has its scheduler to itself
    turn: float = 1.0  # of shared memory or the L1 cache
    l2_bytes: float = 32  # that a multiprocessor gets in a cycle
    overlap: float = 3  # the power with which costs that overlap add up; 1 would be none
    spill: float = 4  # how much slower a launch is if half its registers spill


PRICES = Prices()


@dataclass(frozen=True, slots=True)
class Cost:
    cycles: float
    resident: int  # blocks on a multiprocessor at once
    occupancy: float  # their share of its threads
    waves: float
    # What the launch would take, were each of these its only limit.
    issue: float
    memory_unit: float
    traffic: float
    latency: float


def price(counts: Counts, gpu: Gpu, l2_capacity: int, prices: Prices = PRICES) -> Cost:
    """The cost of a launch, as its busiest multiprocessor sees it."""
    warps = -(-counts.threads // gpu.warp_size)
    registers = min(counts.registers, counts.most_registers)
    registers = ceil(registers / REGISTER_UNIT) * REGISTER_UNIT * warps * gpu.warp_size
    fitting = min(
        gpu.blocks_per_multiprocessor,
        gpu.threads_per_multiprocessor // (warps * gpu.warp_size),
        gpu.registers_per_multiprocessor // registers,
        gpu.shared_bytes_per_multiprocessor
        // (counts.shared_bytes + gpu.reserved_shared_bytes + 1),
    )
    most = -(-counts.blocks // gpu.multiprocessors)
    resident = max(min(fitting, most), 1)

    def overlapped(*parts: float) -> float:
        return float(sum(part**prices.overlap for part in parts) ** (1 / prices.overlap))

    lanes = counts.arithmetic / gpu.float32_lanes + counts.doubles / gpu.float64_lanes
    issue = max(counts.instructions / SCHEDULERS, lanes * gpu.warp_size)
    unit, l2 = counts.turns * prices.turn, sum(counts.l2_bytes.values()) / prices.l2_bytes
    own = counts.instructions / warps * prices.alone + counts.barriers * prices.barrier
    latency = overlapped(own, counts.hidden_waits * prices.wait) + counts.waits * prices.wait

    def wave(blocks: int) -> float:
        return overlapped(blocks * issue, blocks * unit, blocks * l2, latency) if blocks else 0

    cycles = most // resident * wave(resident) + wave(most % resident)
    cycles *= 1 + prices.spill * max(counts.registers / counts.most_registers - 1, 0)
    touched = sum(min(n * counts.blocks, buffer.nbytes) for buffer, n in counts.l2_bytes.items())
    traffic = (touched > l2_capacity) * touched * gpu.clock_hz / gpu.bytes_per_second
    return Cost(
        prices.launch + overlapped(cycles, traffic),
        resident,
        resident * counts.threads / gpu.threads_per_multiprocessor,
        counts.blocks / (max(fitting, 1) * gpu.multiprocessors),
        most * issue,
        most * unit,
        max(traffic, most * l2),
        -(-most // resident) * latency,
    )
