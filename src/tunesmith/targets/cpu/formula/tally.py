"""Counts all of a schedule's blocks, and adds up their prices as the threads share them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from math import prod
from typing import NamedTuple

from tunesmith.ir.access import buffers_read
from tunesmith.ir.expr import Buffer, Var
from tunesmith.lower.memory import Memory, block_memory
from tunesmith.schedule import Schedule
from tunesmith.schedule.schedule import state_of
from tunesmith.schedule.state import Block, State
from tunesmith.schedule.views import BlockView
from tunesmith.target import Target
from tunesmith.targets.cpu.costs import work
from tunesmith.targets.cpu.formula.counts import Counts, count
from tunesmith.targets.cpu.formula.pricing import Cost, Prices, price
from tunesmith.targets.cpu.formula.surroundings import stored_bytes, surroundings
from tunesmith.targets.cpu.formula.traffic import overflow
from tunesmith.targets.cpu.native.pool import CHUNKS_PER_SHARE


class Sharing(NamedTuple):
    """How the threads share a block."""

    loop: int | None  # its parallel one
    forks: int  # how often that is entered
    jobs: int
    balance: float  # the share of the threads' time that the jobs fill, if all keep one pace


class Tally(NamedTuple):
    """All that a schedule's price depends on."""

    target: Target
    blocks: list[Counts]  # those of the most work first, however well or badly they do it
    sharings: list[Sharing]  # of each of those
    scratch_bytes: int
    far_bytes: float  # of intermediates that leave the caches
    atomic_work: float

    @property
    def forks(self) -> list[Sharing]:
        """One for each parallel loop."""
        return list({each.loop: each for each in self.sharings if each.forks}.values())


class Bill(NamedTuple):
    """What a tally costs."""

    costs: list[Cost]  # of each block
    cycles: list[float]  # that each takes of the call
    overhead: float  # the cycles that are no block's

    @property
    def total(self) -> float:
        return sum(self.cycles) + self.overhead


def tally(schedule: Schedule) -> Tally:
    state, threads = state_of(schedule), schedule.target.threads
    blocks = {number: block for number, block in state.blocks.items() if block.init_of is None}
    memories: dict[Buffer, Memory] = {
        buffer: block_memory(state, number, buffer)
        for number, block in blocks.items()
        for buffer in block.stage.outputs
        if buffer not in state.workload.outputs
    }
    scratch = sum(memory.buffer.nbytes for memory in memories.values())
    arrays = sum(buffer.nbytes for buffer in state.workload.inputs + state.workload.outputs)

    counts, sharings, around, far = [], [], surroundings(blocks, memories), 0.0
    for number in sorted(
        _timed(state, blocks), key=lambda n: (-work(BlockView(state, n)), blocks[n].name)
    ):
        sharings.append(sharing := _sharing(state, blocks[number]))
        resident = arrays / (threads if sharing.jobs > 1 else 1) + scratch
        counts.append(count(state, number, around[number], resident))
        if blocks[number].placed_at is None and (size := stored_bytes(blocks[number], memories)):
            far += size * overflow(size, threads * state.target.caches[1])
    atomic = sum(work(BlockView(state, number)) for number in state.atomic)
    return Tally(schedule.target, counts, sharings, scratch, far, atomic)


def bill(counted: Tally, prices: Prices) -> Bill:
    threads, costs = counted.target.threads, [price(each, prices) for each in counted.blocks]
    cycles = [
        cost.cycles / (threads * balance) * (1 + bool(forks) * prices.uneven_pace * threads / jobs)
        for cost, (_, forks, jobs, balance) in zip(costs, counted.sharings)
    ]
    overhead = counted.far_bytes / (threads * prices.far_scratch_rate)
    overhead += prices.atomic * counted.atomic_work
    overhead += sum(
        each.forks * (prices.fork + prices.job * min(each.jobs / threads, CHUNKS_PER_SHARE))
        for each in counted.forks
    )
    return Bill(costs, cycles, overhead)


def _timed(state: State, blocks: Mapping[int, Block]) -> Iterator[int]:
    """The blocks but for those that work on constants alone, which binding does once."""
    constants = {buffer for buffer in state.workload.inputs if buffer.constant}
    for number, block in blocks.items():
        stage, read = block.stage, buffers_read(block.stage)
        inner = block.placed_at is None and stage.outputs[0] not in state.workload.outputs
        if inner and read and constants.issuperset(read):
            constants.update(stage.outputs)
        else:
            yield number


def _sharing(state: State, block: Block) -> Sharing:
    threads, entries = state.target.threads, 1
    for number in block.loops:
        loop = state.loops[number]
        if loop.kind == "parallel":
            # An uneven split leaves the last job along an axis short.
            jobs = loop.extent
            full = jobs * prod(_job_fill(state, block, digit) for digit in loop.digits)
            longest = min(
                -(-jobs // threads), full / threads + 0.5 * (jobs > threads) + (jobs <= threads)
            )
            return Sharing(number, entries, jobs, full / threads / longest)
        entries *= loop.extent
    return Sharing(None, 0, 1, 1 / threads)


def _job_fill(state: State, block: Block, leaf: Var) -> float:
    for digit in block.digits:
        if stride := state.value(digit).terms.get(leaf):
            return min(1, digit.extent / (stride * leaf.extent))
    return 1
