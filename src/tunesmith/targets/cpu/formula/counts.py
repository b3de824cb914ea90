"""What one block of a schedule asks of the machine, counted from the state without lowering it."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from math import floor, isclose, prod
from typing import NamedTuple

from tunesmith.ir.access import accesses, dense_strides, in_loops, operations, points, slopes
from tunesmith.ir.cases import MAX_CASES, Body, Digit, periods, unrolled
from tunesmith.ir.dtypes import DTYPES
from tunesmith.ir.expr import Buffer, Op, Var, walk
from tunesmith.ir.folding import live_share
from tunesmith.ir.index import Index, bounds, combination, is_structured, reads_memory, variables
from tunesmith.ir.simplify import inequality
from tunesmith.ir.stage import Stage
from tunesmith.lower.memory import CACHE_LINE, Memory
from tunesmith.schedule.primitives.annotations import PREFETCH
from tunesmith.schedule.region import first_reduce_depth
from tunesmith.schedule.state import Block, Split, State
from tunesmith.schedule.views import BlockView
from tunesmith.targets.cpu.costs import arithmetic, lanes_for
from tunesmith.targets.cpu.formula.traffic import Stream, footprints, overflow, traffic

# A body with more accesses than this to one array is not searched for those that coincide.
MAX_PLACES = 1 << 12


class Accesses(NamedTuple):
    """Loads or stores of vectors, and what else they take."""

    vectors: float = 0
    straddles: float = 0  # those that lie across two cache lines
    shuffles: float = 0
    gathered_lanes: float = 0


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


class Surroundings(NamedTuple):
    """What the other blocks mean for one block's data."""

    memories: Mapping[Buffer, Memory]
    resident: float  # the bytes of all a thread's data
    # For the buffers in rings, and those that an earlier block of the nest has just touched: under
    # how many loops.
    at_hand: Mapping[Buffer, int]
    nest_scratch: float  # the bytes of the intermediates that the nest holds


class _Nest:
    """A block's loop digits, and how they move its accesses."""

    def __init__(self, state: State, number: int, around: Surroundings) -> None:
        block, memories, at_hand = state.blocks[number], around.memories, around.at_hand
        stage, self.width = block.stage, lanes_for(BlockView(state, number), state.target)
        loops = map(state.loops.__getitem__, block.loops)
        self.loops = {d: loop for loop in loops for d in loop.digits if d.extent > 1}
        self.serial = [d for d, loop in self.loops.items() if loop.kind in ("serial", "parallel")]
        self.lanes = [d for d, loop in self.loops.items() if loop.kind == "vectorized"]
        self.lane = self.lanes[-1] if self.lanes else None
        self.lane_count = prod(digit.extent for digit in self.lanes)
        self.reducing = {d for d, loop in self.loops.items() if loop.reduce and stage.reducer}
        self.copies = {d: d.extent for d, loop in self.loops.items() if loop.kind == "unrolled"}
        if self.lane:
            self.copies[self.lane] = -(-self.lane_count // self.width)
        self.bindings = state.bindings(block)

        def stream(buffer: Buffer, indices: Sequence[Index], count: int) -> Stream:
            strides = dense_strides(buffer.shape)
            if memory := memories.get(buffer):
                indices, strides = memory.stored_indices(indices), memory.strides
            return Stream(
                slopes(combination(zip(indices, strides))), DTYPES[buffer.dtype].size, count
            )

        self.written = stream(stage.outputs[0], [self.bindings[axis] for axis in stage.axes], 1)
        reads = [
            (buffer, stream(buffer, [in_loops(index, self.bindings) for index in indices], count))
            for (buffer, indices), count in _read_groups(stage).items()
        ]
        self.reads = [read for _, read in reads]
        # Reads that cross a buffer at one pace, as an interpolation's do, share their lines.
        paces = {(buffer, frozenset(read.strides.items())): read for buffer, read in reads}

        def fetched(buffer: Buffer, stream: Stream) -> Stream:
            """What is at hand in each iteration of some loops costs nothing more as they go on."""
            outer = state.leaves(block.loops[: at_hand.get(buffer, 0)])
            return stream._replace(
                strides={d: n for d, n in stream.strides.items() if d not in outer}
            )

        self.fetches = [fetched(buffer, read) for (buffer, _), read in paces.items()]
        self.stores = [fetched(buffer, self.written) for buffer in stage.outputs]

    def fixed_axes(self) -> frozenset[Var]:
        """Those that the body's loop does not move. LLVM lifts work on them out of that loop."""
        moving = {*self.serial[-1:], *self.lanes}
        return frozenset(a for a, at in self.bindings.items() if moving.isdisjoint(variables(at)))

    def cases(self, stage: Stage) -> Body | None:
        """What the copies do between them, if they are the cases of some short axes."""
        spelling = []
        for axis in periods(stage):
            index = self.bindings[axis]
            digits = tuple(
                Digit(step, bounds(atom)[1] + 1, atom in self.copies and atom is not self.lane)
                for atom, step in index.terms.items()
            )
            if any(digit.unrolled for digit in digits):
                spelling.append((axis, index.const, digits))
        count = prod(d.extent for *_, digits in spelling for d in digits if d.unrolled)
        return unrolled(stage, tuple(spelling)) if 1 < count <= MAX_CASES else None

    def distinct(self, stream: Stream, without: Container[Var] = ()) -> int:
        """How many different vectors or scalars of a stream the body uses, less some loops."""
        moving = [
            (stride * (self.width if digit is self.lane else 1), n)
            for digit, n in self.copies.items()
            if (stride := stream.strides.get(digit)) and digit not in without
        ]
        return stream.copies * _places(*moving)

    def held(self) -> float:
        """The registers that the operands of a reduction take beside its accumulators.

        Of those that a step uses twice, the fewest stay while the others pass through. So does what
        a later step uses again, as in a sliding window, since LLVM loads it only once.
        """
        steps = [digit for digit in self.copies if digit in self.reducing]
        outputs = prod(n for digit, n in self.copies.items() if digit not in steps)
        uses = [[self.distinct(r, steps[:n]) for r in self.reads] for n in range(len(steps) + 1)]
        reused = [n for n in uses[-1] if n < outputs]
        carried = [
            (self.copies[digit] * sum(one) - sum(whole)) / max(self.copies[digit] - 1, 1)
            for digit, whole, one in zip(steps, uses, uses[1:])
        ]
        staying = sorted(reused)[: max(len(reused) // 2, 1)]  # one side of each product
        return sum(staying) + max(len(reused) - 1, 0) + max(carried, default=0)

    def access(self, stream: Stream, n: float = 1) -> Accesses:
        """What it takes to load or store `n` vectors of a stream."""
        stride = abs(stream.strides.get(self.lane, 0)) if self.lane else 0
        if stride == 1 and stream.copies > 1:  # A stencil's neighbours are not aligned.
            return Accesses(n, straddles=n * self.width * stream.item / CACHE_LINE)
        if stride in (0, 1):
            return Accesses(n)
        if any(
            size == self.width and stream.strides.get(d) == 1 for d, size in self.copies.items()
        ):
            return Accesses(n, shuffles=n)  # a square, which is transposed
        # Lanes are shuffled into place if each vector has the same pattern, and else gathered.
        span = stride * self.lane_count
        if stride <= 4 and (isclose(span, round(span)) or stride * self.width <= 1):
            return Accesses(n, shuffles=n * max(stride, 1))
        return Accesses(gathered_lanes=n * self.width)


def count(state: State, number: int, around: Surroundings) -> Counts:
    """The counts of one block."""
    block = state.blocks[number]
    stage, nest = block.stage, _Nest(state, number, around)
    reduce_fill = prod(_fill(state, digit) for digit in block.reduce_digits)
    fill = reduce_fill * prod(_fill(state, digit) for digit in block.digits)
    fresh = _fresh_share(state, number) * live_share(stage)
    real = prod(digit.extent for digit in nest.loops) * fill * fresh
    lane_use = _lane_use(state, block, nest)
    copies = prod(nest.copies.values())
    bodies = max(real / (nest.width * lane_use) / copies, 1)

    steps = prod(n for digit, n in nest.copies.items() if digit in nest.reducing)
    outputs = copies // steps * len(stage.outputs)
    start = block.depth_of(block.accumulator) or first_reduce_depth(state, block)
    inside = [digit for digit in state.leaves(block.loops[start:]) if digit.extent > 1]
    local = block.accumulator is not None or state.storage_of(stage.outputs[0]).scope == "local"
    kept = (
        bool(stage.reducer) and local and nest.reducing.issuperset(set(inside) & set(nest.serial))
    )
    depth = prod(digit.extent for digit in inside if digit in nest.reducing)
    spills = max(0, outputs + nest.held() - state.target.registers) if kept else 0

    border = _border_share(stage, nest)
    trips = nest.serial[-1].extent if nest.serial else 1
    every, moving = (arithmetic(operations(stage, a)) for a in (frozenset(), nest.fixed_axes()))
    ops = every - (every - moving) * (1 - 1 / trips) - _paddings(stage) * (1 - border)
    distinct = [float(nest.distinct(read)) for read in nest.reads]
    paddings = 0 if stage.reducer else _paddings(stage) * copies
    if body := nest.cases(stage):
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
    shared = len(
        [
            d
            for d in state.leaves(block.loops[: max(around.at_hand.values(), default=0)])
            if d.extent > 1
        ]
    )
    levels = [
        level._replace(room=max(level.room, around.nest_scratch)) if 0 < n <= shared else level
        for n, level in enumerate(levels)
    ]
    jobs = sum(loop.kind == "parallel" for loop in nest.loops.values())
    # Data that would fit a cache still leaves it, if a job's strides use only some of its sets.
    resident = max(around.resident, levels[jobs].room)
    l1, l2 = (
        fresh * overflow(resident, size) * traffic(digits, levels, size)
        for size in state.target.caches
    )
    spatial = [0, 0] + [digits.index(d) + 1 for d in nest.serial if d not in nest.reducing]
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
    )


@functools.lru_cache(maxsize=1 << 10)
def _read_groups(stage: Stage) -> Counter[tuple[Buffer, tuple[Index, ...]]]:
    """A stage's reads, with those that differ only by constants counted together."""
    first: dict[tuple[Buffer, tuple[Index, ...]], tuple[Buffer, tuple[Index, ...]]] = {}
    keys = (
        ((a.buffer, tuple(Index(index.terms) for index in a.indices)), a) for a in accesses(stage)
    )
    return Counter(first.setdefault(key, (a.buffer, a.indices)) for key, a in keys)


@functools.lru_cache(maxsize=1 << 10)
def _places(*loops: tuple[float, int]) -> int:
    """How many different offsets some loops reach, given their strides and extents."""
    if (most := prod(extent for _, extent in loops)) > MAX_PLACES:
        return most
    offsets = {0.0}
    for stride, extent in loops:
        offsets = {offset + stride * n for offset in offsets for n in range(extent)}
    return len(set(map(floor, offsets)))  # A divided index moves by a fraction.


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


def _lane_use(state: State, block: Block, nest: _Nest) -> float:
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


def _border_share(stage: Stage, nest: _Nest) -> float:
    interior = 1.0
    for axis in _bordered_axes(stage):
        strides = slopes(nest.bindings[axis])
        tile = 1 + sum(strides.get(d, 0) * (d.extent - 1) for d in {*nest.copies, *nest.lanes})
        interior *= max(0, 1 - 2 * tile / axis.extent)
    return 1 - interior
