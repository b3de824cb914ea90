"""Adds up a schedule's blocks, as the threads share them."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import prod

from tunesmith.backend import Features
from tunesmith.ir.access import buffers_read
from tunesmith.ir.expr import Buffer, Var
from tunesmith.ir.workload import Workload
from tunesmith.lower.memory import Memory, block_memory
from tunesmith.schedule import Schedule
from tunesmith.schedule.schedule import state_of
from tunesmith.schedule.state import Block, State
from tunesmith.schedule.views import BlockView
from tunesmith.target import Target
from tunesmith.targets.cpu.costs import lanes_for, work
from tunesmith.targets.cpu.formula.counts import Counts, count
from tunesmith.targets.cpu.formula.pricing import PRICES, Cost, price
from tunesmith.targets.cpu.formula.surroundings import stored_bytes, surroundings
from tunesmith.targets.cpu.formula.traffic import overflow
from tunesmith.targets.cpu.native.pool import CHUNKS_PER_SHARE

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
    jobs: int  # of the costliest block's parallel loop
    balance: float  # the share of the threads' time that those jobs fill
    forks: int
    scratch_bytes: int


def estimate(schedule: Schedule) -> Estimate:
    """About how many cycles a schedule takes."""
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

    rows, forks, around, far = [], {}, surroundings(blocks, memories), 0.0
    for number in sorted(
        _timed(state, blocks), key=lambda n: (-work(BlockView(state, n)), blocks[n].name)
    ):
        loop, entries, jobs, balance = _sharing(state, blocks[number])
        forks[loop] = entries, jobs
        resident = arrays / (threads if jobs > 1 else 1) + scratch
        counts = count(state, number, around[number], resident)
        if blocks[number].placed_at is None and (size := stored_bytes(blocks[number], memories)):
            far += size * overflow(size, threads * state.target.caches[1])
        cost = price(counts)
        rows.append((cost.cycles / (threads * balance), counts, cost, jobs, balance))
    *_, most_jobs, balance = max(rows, key=lambda row: row[0])
    cycles = sum(row[0] for row in rows) + far / (threads * PRICES.far_scratch_rate)
    cycles += PRICES.atomic * sum(work(BlockView(state, number)) for number in state.atomic)
    cycles += sum(
        n * (PRICES.fork + PRICES.job * min(jobs / threads, CHUNKS_PER_SHARE))
        for n, jobs in forks.values()
    )
    counted, costs, total = (
        [r[1] for r in rows],
        [r[2] for r in rows],
        sum(n for n, _ in forks.values()),
    )
    return Estimate(cycles, counted, costs, most_jobs, balance, total, scratch)


def features(schedule: Schedule) -> Features:
    """The estimate and its counts, as a cost model takes them."""
    guess, target = estimate(schedule), schedule.target
    size = _plain_work(schedule.workload, target)
    totals = [
        [WHOLE * n / size for n in (cost.cycles, cost.compute, each.l1_traffic, each.l2_traffic)]
        for each, cost in zip(guess.blocks, guess.costs)
    ]
    blocks = [
        [*total, cost.loads_per_op, *(getattr(each, name) for name in _DESCRIBING)]
        for total, each, cost in zip(totals[:DESCRIBED_BLOCKS], guess.blocks, guess.costs)
    ]
    numbers = [WHOLE * guess.cycles / size, *map(sum, zip(*totals))]
    numbers += [len(totals), guess.jobs, guess.balance, guess.forks, guess.scratch_bytes]
    numbers += [n for block in blocks for n in block]
    numbers += [0] * len(blocks[0]) * (DESCRIBED_BLOCKS - len(blocks))
    return Features(guess.cycles, size, numbers)


@functools.lru_cache(maxsize=64)
def _plain_work(workload: Workload, target: Target) -> float:
    """A workload's vector instructions for each thread."""
    blocks = Schedule(workload, target=target).blocks
    return sum(work(block) / lanes_for(block, target) for block in blocks) / target.threads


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


def _sharing(state: State, block: Block) -> tuple[int | None, int, int, float]:
    """A block's parallel loop, how often it is entered, its jobs, and their balance."""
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
            balance = full / threads / longest / (1 + PRICES.uneven_pace * threads / jobs)
            return number, entries, jobs, balance
        entries *= loop.extent
    return None, 0, 1, 1 / threads


def _job_fill(state: State, block: Block, leaf: Var) -> float:
    for digit in block.digits:
        if stride := state.value(digit).terms.get(leaf):
            return min(1, digit.extent / (stride * leaf.extent))
    return 1
