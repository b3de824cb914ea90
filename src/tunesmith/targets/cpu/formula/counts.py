"""What one block of a schedule asks of the machine, counted from the state without lowering it."""

from __future__ import annotations

import functools
from math import prod
from typing import NamedTuple

from tunesmith.ir.access import operations, points, slopes
from tunesmith.ir.dtypes import DTYPES
from tunesmith.ir.expr import Op, Var, walk
from tunesmith.ir.folding import live_share
from tunesmith.ir.index import is_structured, reads_memory, variables
from tunesmith.ir.simplify import inequality
from tunesmith.ir.stage import Stage
from tunesmith.schedule.primitives.annotations import PREFETCH
from tunesmith.schedule.region import first_reduce_depth
from tunesmith.schedule.state import Block, Split, State
from tunesmith.schedule.views import BlockView
from tunesmith.targets.cpu.costs import arithmetic
from tunesmith.targets.cpu.formula.body import Accesses, LoopBody
from tunesmith.targets.cpu.formula.surroundings import Surroundings
from tunesmith.targets.cpu.formula.traffic import Stream, footprints, overflow, traffic


class Counts(NamedTuple):
    """For one call of the kernel. The body is what the innermost serial loop holds."""

    # In all
    bodies: float
    l1_traffic: float  # the bytes that miss that cache
    l2_traffic: float
    tiles: float  # of accumulators that are stored
    lane_folds: float
    entries: float  # of the loop that the block is placed under
    recomputation: float  # how often each point is computed
    lane_use: float
    tail_share: float  # of the iterations that the loops span, those that guards cut off
    border_share: float  # of the bodies, those that meet padding or a clamp
    # In a body
    copies: float  # of the statement
    vectors: float  # side by side
    steps: float  # terms for each output
    outputs: float
    accumulators: float  # the outputs, if they stay in registers
    spills: float
    ops: float
    paddings: float
    loads: Accesses
    store: Accesses  # of one output
    # Of the loops
    reduces: bool
    independent_trips: bool  # each iteration of the body's loop has other outputs
    trips: float  # of that loop
    depth: float  # terms that an accumulator takes before it is stored
    tile_footprint: float  # bytes touched under the innermost serial spatial loop
    row_footprint: float  # and under the one outside that
    job_footprint: float
    job_runs: float  # the separate stretches of memory in that
    loop_runs: float  # and in what the body's loop touches
    prefetch: float  # iterations ahead
    outer_trips: float  # of the loop around the body's
    read_step: float  # the most bytes that an iteration of the body's loop moves a read
    write_step: float
    written_run: float  # the bytes that a job writes in one stretch
    fused: int  # the loops that make up the parallel one
    # Of the block
    pressure: float  # the registers that a reduction's body wants
    misalignment: float  # the share of its streams of vectors that loops move out of line
    resident: float  # the bytes of a thread's data
    item: int  # the bytes of a lane
    streams: int  # groups of reads that move together
    tensorized: bool
    scans: bool


def count(state: State, number: int, around: Surroundings, resident: float) -> Counts:
    """The counts of one block. A thread's data takes `resident` bytes."""
    block = state.blocks[number]
    stage, nest = block.stage, LoopBody(state, number, around)
    reduce_fill = prod(_fill(state, digit) for digit in block.reduce_digits)
    fill = reduce_fill * prod(_fill(state, digit) for digit in block.digits)
    fresh = _fresh_share(state, number) * live_share(stage)
    real = prod(digit.extent for digit in nest.loops) * fill * fresh
    lane_use = _lane_use(state, block, nest)
    copies = prod(nest.copies.values())
    bodies = max(real / (nest.width * nest.dot * lane_use) / copies, 1)

    steps = prod(n for digit, n in nest.copies.items() if digit in nest.reducing)
    outputs = copies // steps * len(stage.outputs)
    start = block.depth_of(block.accumulator) or first_reduce_depth(state, block)
    inside = [digit for digit in state.leaves(block.loops[start:]) if digit.extent > 1]
    local = block.accumulator is not None or state.storage_of(stage.outputs[0]).scope == "local"
    kept = (
        bool(stage.reducer) and local and nest.reducing.issuperset(set(inside) & set(nest.serial))
    )
    depth = prod(digit.extent for digit in inside if digit in nest.reducing) // nest.dot
    pressure = outputs + nest.held() if kept else 0
    spills = max(0, pressure - state.target.registers)

    border = _border_share(stage, nest)
    trips = nest.serial[-1].extent if nest.serial else 1
    every, moving = (arithmetic(operations(stage, a)) for a in (frozenset(), nest.fixed_axes()))
    ops = every - (every - moving) * (1 - 1 / trips) - _paddings(stage) * (1 - border)
    distinct = [float(nest.distinct(read)) for read in nest.reads]
    paddings = 0 if stage.reducer else _paddings(stage) * copies
    if nest.intrinsic:
        size = min(DTYPES[buffer.dtype].size for buffer in nest.intrinsic.computes.inputs)
        widened = sum(n for n, read in zip(distinct, nest.reads) if read.item < size)
        ops = (1 + nest.intrinsic.instructions) / 2 + widened / copies  # Additions have more ports.
    elif body := nest.cases(stage):
        ops, paddings = min(ops, arithmetic(body.operations) / body.points), 0
        most = sum(body.reads.values()) * copies / body.points
        distinct = [n * min(most / sum(distinct), 1) for n in distinct]
    loads = list(map(nest.access, nest.reads, distinct))
    outside = block.loops[: block.depth_of(block.placed_at)]
    entries = prod(state.loops[loop].extent for loop in outside) if outside else 0

    digits = list(nest.loops)
    levels = footprints([*nest.fetches, *nest.stores], digits)
    if kept:  # The tile stays in registers while its reduction runs.
        first = len(digits) - len(inside) + 1
        levels = levels[:first] + footprints(nest.fetches, digits)[first:]
    # An iteration of a shared loop passes through the other blocks' intermediates too.
    outer = state.leaves(block.loops[: max(around.at_hand.values(), default=0)])
    shared = sum(digit.extent > 1 for digit in outer)
    levels = [
        level._replace(room=max(level.room, around.nest_scratch)) if 0 < n <= shared else level
        for n, level in enumerate(levels)
    ]
    jobs = sum(loop.kind == "parallel" for loop in nest.loops.values())
    # Data that would fit a cache still leaves it, if a job's strides use only some of its sets.
    resident = max(resident, levels[jobs].room)
    l1, l2 = (
        fresh * overflow(resident, size) * traffic(digits, levels, size)
        for size in state.target.caches
    )
    spatial = [0, 0] + [digits.index(d) + 1 for d in nest.serial if d not in nest.reducing]
    written = footprints([nest.written], digits)[jobs]
    return Counts(
        bodies=bodies,
        l1_traffic=l1,
        l2_traffic=l2,
        tiles=kept * bodies * steps / (depth * reduce_fill),
        lane_folds=(nest.lane in nest.reducing) * real / nest.lane_count,
        entries=entries,
        recomputation=real / points(stage),
        lane_use=lane_use,
        tail_share=1 - fill,
        border_share=border,
        copies=copies,
        vectors=nest.copies[nest.lane] if nest.lane else 0,
        steps=steps,
        outputs=outputs,
        accumulators=outputs * kept,
        spills=spills,
        ops=max(ops, 0.5) * copies,
        paddings=paddings,
        loads=Accesses(*map(sum, zip(*loads))),
        store=nest.access(nest.written),
        reduces=stage.reducer is not None,
        independent_trips=bool(nest.serial) and nest.serial[-1] not in nest.reducing,
        trips=trips,
        depth=depth,
        tile_footprint=levels[spatial[-1]].size,
        row_footprint=levels[spatial[-2]].size,
        job_footprint=levels[jobs].size,
        job_runs=levels[jobs].runs,
        loop_runs=levels[digits.index(nest.serial[-1]) if nest.serial else -1].runs,
        prefetch=max(
            (loop.annotations.get(PREFETCH, 0) for loop in nest.loops.values()), default=0
        ),
        outer_trips=nest.serial[-2].extent if len(nest.serial) > 1 else 1,
        read_step=max((_step(read, nest) for read in nest.reads), default=0),
        write_step=_step(nest.written, nest),
        written_run=written.size / written.runs,
        fused=jobs,
        pressure=pressure,
        misalignment=_misalignment(nest),
        resident=resident,
        item=state.target.vector_bytes // nest.width,
        streams=len(nest.fetches),
        tensorized=bool(nest.intrinsic),
        scans=bool(stage.scan),
    )


def _step(stream: Stream, nest: LoopBody) -> float:
    return abs(stream.strides.get(nest.serial[-1], 0)) * stream.item if nest.serial else 0


def _misalignment(nest: LoopBody) -> float:
    moving = [s for s in (nest.written, *nest.reads) if nest.lane and s.strides.get(nest.lane) == 1]
    odd = (any(n % nest.width for d, n in s.strides.items() if d is not nest.lane) for s in moving)
    return sum(odd) / max(len(moving), 1)


def _fill(state: State, digit: Var) -> float:
    """The share of the iterations over a digit's leaves that give it a value in range."""
    how = state.derived.get(digit)
    if not isinstance(how, Split):
        return 1
    return digit.extent / prod(piece.extent / _fill(state, piece) for piece in how.pieces)


def _fresh_share(state: State, number: int) -> float:
    """The share of its windows that a rolling block computes."""
    rolling = state.blocks[number].rolling
    if rolling is None or not (window := BlockView(state, number).region().window):
        return 1
    return window.fresh_share(state.loops[rolling].extent)


def _lane_use(state: State, block: Block, nest: LoopBody) -> float:
    if nest.lane is None:
        return 1 / nest.width
    owners = (d for d in block.digits + block.reduce_digits if nest.lane in state.value(d).terms)
    extent = max(next(owners, nest.lane).extent, nest.lane_count)
    whole, rest = divmod(extent, nest.lane_count)
    return extent / nest.width / (whole * nest.copies[nest.lane] + -(-rest // nest.width))


@functools.lru_cache(maxsize=1 << 10)
def _bordered_axes(stage: Stage) -> list[Var]:
    """The axes that padding conditions and clamps test."""
    tests = [
        node
        for node in walk(stage.values)
        if not reads_memory(node)
        and (
            inequality(node)
            or (isinstance(node, Op) and node.name in ("min", "max") and is_structured(node))
        )
    ]
    return [axis for axis in stage.axes if any(axis in variables(test) for test in tests)]


@functools.lru_cache(maxsize=1 << 10)
def _paddings(stage: Stage) -> int:
    """The choices between data that depend on the axes alone, and so vanish in the interior."""
    selects = (n for n in walk(stage.values) if isinstance(n, Op) and n.name == "select")
    return sum(reads_memory(node) and not reads_memory(node.args[0]) for node in selects)


def _border_share(stage: Stage, nest: LoopBody) -> float:
    interior = 1.0
    for axis in _bordered_axes(stage):
        strides = slopes(nest.bindings[axis])
        tile = 1 + sum(strides.get(d, 0) * (d.extent - 1) for d in {*nest.copies, *nest.lanes})
        interior *= max(0, 1 - 2 * tile / axis.extent)
    return 1 - interior
