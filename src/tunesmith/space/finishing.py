"""Vectors, threads, unrolling and rings: a rule samples limits, and postprocessors apply them.

They come last because they depend on every other decision.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from tunesmith.errors import ScheduleError
from tunesmith.ir.access import points
from tunesmith.schedule import Handle, Schedule
from tunesmith.schedule.annotations import PARALLEL, SCHEDULE_RULE, UNROLL, VECTORIZE
from tunesmith.schedule.schedule import state_of
from tunesmith.schedule.state import Block, State
from tunesmith.space.dataflow import JOBS_PER_THREAD
from tunesmith.space.patterns import Axis, Nest, block_of, handle_of, nest_of, slopes, work

# Waking the pool takes about a microsecond, in which one thread does this much scalar work.
MIN_PARALLEL_WORK = 50_000
# Rows of a ring with so many elements are worth padding, so that each starts on a cache line.
LONG_ROW = 256


@dataclass(frozen=True, slots=True)
class ParallelizeVectorizeUnroll:
    """Samples the jobs of a nest, the vectors of a loop's step, and the unrolling."""

    jobs_per_core: Sequence[int] = (0, 1, JOBS_PER_THREAD, 32)
    vectors: Sequence[int] = (1, 2, 4)
    unroll_max_steps: Sequence[int] = (0, 128, 320)

    def apply(self, schedule: Schedule, block: Handle) -> list[Schedule]:
        if block_of(schedule, block):
            return [schedule]

        def choose(key: str, candidates: Sequence[int], suggested: int) -> None:
            nearest = min(range(len(candidates)), key=lambda n: abs(candidates[n] - suggested))
            probs = [1 / len(candidates)] * len(candidates)
            schedule.annotate(block, key, schedule.sample_categorical(candidates, probs, nearest))

        threads, stages = schedule.target.threads, schedule.workload.indexed
        if threads > 1:
            choose(PARALLEL, [n * threads for n in self.jobs_per_core], JOBS_PER_THREAD * threads)
        choose(VECTORIZE, self.vectors, 2)
        if any(
            len(stage.reduce_axes) > 1 or points(stage) < 64 * stage.outputs[0].nbytes
            for stage in stages
            if stage.reducer
        ):
            choose(UNROLL, self.unroll_max_steps, 128)
        return [schedule]


def _open_blocks(state: State) -> list[int]:
    return [n for n, block in state.blocks.items() if SCHEDULE_RULE not in block.annotations]


def _has(state: State, block: Block, kind: str) -> bool:
    return any(state.loops[loop].kind == kind for loop in block.loops)


@dataclass(frozen=True, slots=True)
class RewriteParallelVectorizeUnroll:
    """Applies the limits on the root block to the loops that rules left serial."""

    def apply(self, schedule: Schedule) -> bool:
        limits = state_of(schedule).annotations
        with schedule.atomic():
            for number in _open_blocks(state_of(schedule)):
                if vectors := limits.get(VECTORIZE):
                    _vectorize(schedule, number, vectors)
                if budget := limits.get(UNROLL):
                    _unroll(schedule, number, budget)
            for number in _open_blocks(state_of(schedule)):
                if jobs := limits.get(PARALLEL):
                    _parallelize(schedule, number, jobs)
        return True


def _vectorize(schedule: Schedule, number: int, vectors: int) -> None:
    state = state_of(schedule)
    found = state.blocks[number]
    if _has(state, found, "vectorized"):
        return
    block = handle_of(schedule, number)
    own = [
        handle
        for handle, loop in zip(schedule.get_loops(block), found.loops)
        if state.loops[loop].kind == "serial" and len(state.under(loop)) == 1
    ]
    nest = nest_of(schedule, block, own)
    wide = [axis for axis in nest.spatial if axis.extent > 1]
    with contextlib.suppress(ScheduleError), schedule.atomic():
        if wide and nest.reducing:
            _vectorize_outputs(schedule, block, nest, wide[-1], vectors)
        elif wide:
            _vectorize_elementwise(schedule, nest, wide, vectors)
        elif nest.reducing and nest.axes[-1].extent > 1:
            schedule.vectorize(nest.axes[-1].handle)


def _lanes_of(schedule: Schedule, loop: Handle, width: int) -> tuple[list[Handle], Handle]:
    """A loop of at most `width` iterations, after any loop that steps over those."""
    if schedule.get(loop).extent <= width:
        return [], loop
    outer, inner = schedule.split(loop, [None, width])
    return [outer], inner


def _vectorize_outputs(
    schedule: Schedule, block: Handle, nest: Nest, along: Axis, vectors: int
) -> None:
    """Put a few vectors of a reduction's outputs innermost, and keep them in registers."""
    outer, lanes = schedule.split(along.handle, [None, min(along.extent, 2 * vectors * nest.lanes)])
    spatial = [outer if axis is along else axis.handle for axis in nest.spatial]
    schedule.reorder(*spatial, *(axis.handle for axis in nest.reducing), lanes)
    schedule.vectorize(lanes)
    with contextlib.suppress(ScheduleError):
        schedule.accumulate_at(block, spatial[-1])


def _vectorize_elementwise(schedule: Schedule, nest: Nest, wide: list[Axis], vectors: int) -> None:
    along, loop = wide[-1], wide[-1].handle
    strided = [read for read, stride in enumerate(along.reads) if abs(stride) > nest.lanes // 2]
    across = (a for a in wide if a.extent >= nest.lanes and any(a.reads[n] == 1 for n in strided))
    if crossing := next(across, None):
        # A square at a time, which code generation transposes in registers.
        rows, row = schedule.split(crossing.handle, [None, nest.lanes])
        columns, lanes = _lanes_of(schedule, loop, nest.lanes)
        rest = (axis.handle for axis in nest.axes if axis not in (along, crossing))
        schedule.reorder(*rest, rows, *columns, lanes, row)
        schedule.unroll(row)
        schedule.vectorize(lanes)
        return
    # A short or ragged row is joined with the rows that follow it in memory.
    ragged = along.extent % nest.lanes and along.extent < 16 * nest.lanes
    if ragged and len(wide) > 1 and wide[-2].continues(along):
        loops = [axis.handle for axis in nest.axes]
        loop = schedule.fuse(*loops[loops.index(wide[-2].handle) : loops.index(loop) + 1])
    schedule.vectorize(_lanes_of(schedule, loop, vectors * nest.lanes)[1])


def _unroll(schedule: Schedule, number: int, budget: int) -> None:
    """Unroll a reduction's innermost reduce loops while its body stays within the budget."""
    state = state_of(schedule)
    found, copies, chosen = state.blocks[number], 1, []
    for depth in reversed(range(len(found.loops))) if found.reduce_digits else ():
        loop = state.loops[found.loops[depth]]
        lanes = state.target.vector_bytes // 4 if loop.kind == "vectorized" else 1
        copies *= -(-loop.extent // lanes)
        inside = loop.reduce or loop.kind != "serial"
        if copies > budget or not inside or len(state.under(found.loops[depth])) > 1:
            break
        if loop.kind == "serial" and loop.extent > 1:
            chosen.append(depth)
    if chosen:
        loops = schedule.get_loops(handle_of(schedule, number))
        for depth in chosen:
            schedule.unroll(loops[depth])


def _parallelize(schedule: Schedule, number: int, jobs: int) -> None:
    """Fuse a nest's outer spatial loops until there are enough jobs, and share those out."""
    state = state_of(schedule)
    found = state.blocks[number]
    inside = state.under(found.loops[0]) if found.loops else []
    blocks = [state.blocks[n] for n in inside]
    if inside[-1:] != [number] or any(_has(state, block, "parallel") for block in blocks):
        return
    if sum(work(block.stage) for block in blocks) < MIN_PARALLEL_WORK:
        return
    extents: list[int] = []
    for each in found.loops:
        loop = state.loops[each]
        plain = loop.kind == "serial" and not loop.reduce and not loop.annotations
        if not plain or state.under(each) != inside:
            break
        # Even shares are worth one more loop, but not one along which a window may roll.
        hosts = any(block.anchor == each for block in blocks)
        if prod(extents) >= jobs and (hosts or prod(extents) % state.target.threads == 0):
            break
        extents.append(loop.extent)
    if prod(extents) > 1:
        loops = schedule.get_loops(handle_of(schedule, number))[: len(extents)]
        with contextlib.suppress(ScheduleError), schedule.atomic():
            schedule.parallel(schedule.fuse(*loops) if len(loops) > 1 else loops[0])


@dataclass(frozen=True, slots=True)
class RollWindows:
    """Keeps overlapping windows in rings, where a serial loop slides them by whole rows."""

    def apply(self, schedule: Schedule) -> bool:
        if VECTORIZE in state_of(schedule).annotations:
            for number in _open_blocks(state_of(schedule)):
                if _slides(state_of(schedule), number):
                    with contextlib.suppress(ScheduleError):
                        _roll(schedule, number)
        return True


def _roll(schedule: Schedule, number: int) -> None:
    block = handle_of(schedule, number)
    schedule.rolling_buffer(block, 0)
    if state_of(schedule).blocks[number].digits[-1].extent >= LONG_ROW:
        schedule.set_scope(block, 0, "shared")


def _slides(state: State, number: int) -> bool:
    block = state.blocks[number]
    outer = [state.loops[n] for n in block.loops[: block.depth_of(block.anchor)]]
    loop = next((loop for loop in reversed(outer) if loop.extent > 1), None)
    if (
        loop is None
        or loop.kind != "serial"
        or loop.reduce
        or block.stage.outputs[0] in state.storage
    ):
        return False
    steps = [slopes(state.resolve(base)).get(loop.digits[-1], 0) for base in block.bases]
    moving = [axis for axis, step in enumerate(steps) if step]
    if len(moving) != 1 or steps[moving[0]] >= block.digits[moving[0]].extent:
        return False
    # A ring along the lanes would turn vector loads into gathers.
    row = prod(digit.extent for digit in block.digits[moving[0] + 1 :])
    return row >= state.target.vector_bytes
