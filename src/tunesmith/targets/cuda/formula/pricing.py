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
    """In cycles, unless they are ratios. They are rounded from a fit to matmuls on an H200."""

    launch: float = 4000
    code: float = 2  # for each instruction's first fetch
    wait: float = 300  # for the L2 cache
    far_wait: float = 600  # for the memory behind it
    barrier: float = 20
    drain: float = 60  # more for a barrier, where no other block fills the idle time
    alone: float = 1.7  # between two instructions of a warp that has its scheduler to itself
    l2_bytes: float = 24  # that a multiprocessor gets in a cycle
    overlap: float = 2.25  # the power with which costs that overlap add up; 1 would be none
    held: float = 16  # words that a thread can fetch ahead, beyond which its loads start to queue
    queued: float = 50  # for each further word
    spill: float = 2  # how much slower a launch is for each 100% of registers too many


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
    tensor = counts.tensor and counts.tensor / gpu.tensor_lanes
    issue = max(counts.instructions / SCHEDULERS, lanes * gpu.warp_size, tensor)
    unit, l2 = counts.turns, sum(counts.l2_bytes.values()) / prices.l2_bytes
    own = max(counts.instructions * prices.alone, tensor * SCHEDULERS) / warps  # a core to each
    own += counts.barriers * prices.barrier
    asked = {buffer: n * counts.blocks for buffer, n in counts.l2_bytes.items()}
    touched = sum(min(n, buffer.nbytes) for buffer, n in asked.items())
    far = touched if touched > l2_capacity else 0
    traffic = far * gpu.clock_hz / gpu.bytes_per_second
    wait = prices.wait + (far and (prices.far_wait - prices.wait) * far / sum(asked.values()))
    latency = overlapped(own, counts.hidden_waits * wait) + counts.waits * wait
    latency += counts.hidden_waits * max(counts.held - prices.held, 0) * prices.queued

    def wave(blocks: int) -> float:
        busy = overlapped(blocks * issue, blocks * unit, blocks * l2, latency)
        return busy + counts.barriers * prices.drain / blocks if blocks else 0

    cycles = most // resident * wave(resident) + wave(most % resident)
    cycles *= 1 + prices.spill * max(counts.registers / counts.most_registers - 1, 0)
    return Cost(
        prices.launch + counts.code * prices.code + overlapped(cycles, traffic),
        resident,
        resident * counts.threads / gpu.threads_per_multiprocessor,
        counts.blocks / (max(fitting, 1) * gpu.multiprocessors),
        most * issue,
        most * unit,
        max(traffic, most * l2),
        -(-most // resident) * latency,
    )
