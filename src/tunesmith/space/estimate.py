"""The formula: an estimate of a schedule's time, and the counts that it rests on."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from math import prod

from tunesmith.ir.access import buffers_read
from tunesmith.ir.expr import Buffer, Var
from tunesmith.lower.memory import Memory, block_memory
from tunesmith.schedule import Schedule
from tunesmith.schedule.schedule import state_of
from tunesmith.schedule.state import Block, State
from tunesmith.space.patterns import work
from tunesmith.space.profile import Profile, profile

# What it costs to start the pool's threads on a loop and to wait for them.
FORK_CYCLES = 3000
# And for a thread to take a job.
JOB_CYCLES = 24
# Cores differ in pace, so the last thread ends about this share of a job after the others.
UNEVEN_PACE = 0.2


@dataclass(frozen=True, slots=True)
class Estimate:
    cycles: float
    blocks: list[Profile]  # those of the most work first, however well or badly they do it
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

    rows, forks = [], {}
    for block in sorted(_timed(state, blocks.values()), key=lambda b: (-work(b.stage), b.name)):
        loop, entries, jobs, balance = _sharing(state, block)
        forks[loop] = entries, jobs
        counts = profile(state, block, memories, arrays / (threads if jobs > 1 else 1) + scratch)
        rows.append((counts.cycles / (threads * balance), counts, jobs, balance))
    *_, most_jobs, balance = max(rows, key=lambda row: row[0])
    cycles = sum(row[0] for row in rows)
    cycles += sum(n * (FORK_CYCLES + JOB_CYCLES * jobs / threads) for n, jobs in forks.values())
    count = sum(n for n, _ in forks.values())
    return Estimate(cycles, [row[1] for row in rows], most_jobs, balance, count, scratch)


def _timed(state: State, blocks: Iterable[Block]) -> Iterator[Block]:
    """The blocks but for those that work on constants alone, which binding does once."""
    constants = {buffer for buffer in state.workload.inputs if buffer.constant}
    for block in blocks:
        stage, read = block.stage, buffers_read(block.stage)
        inner = block.anchor is None and stage.outputs[0] not in state.workload.outputs
        if inner and read and constants.issuperset(read):
            constants.update(stage.outputs)
        else:
            yield block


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
            balance = full / threads / longest / (1 + UNEVEN_PACE * threads / jobs)
            return number, entries, jobs, balance
        entries *= loop.extent
    return None, 0, 1, 1 / threads


def _job_fill(state: State, block: Block, leaf: Var) -> float:
    for digit in block.digits:
        if stride := state.value(digit).terms.get(leaf):
            return min(1, digit.extent / (stride * leaf.extent))
    return 1
