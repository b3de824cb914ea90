"""What one block of a schedule asks of the machine, counted from the state without lowering it."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from math import floor, isclose, prod
from typing import NamedTuple

from tunesmith.ir.access import accesses, arithmetic, dense_strides, lanes_for, points
from tunesmith.ir.expr import ITEM_BYTES, Buffer, Op, Var, walk
from tunesmith.ir.index import Index, combination, is_structured, reads_memory, variables
from tunesmith.ir.simplify import inequality
from tunesmith.ir.stage import Stage
from tunesmith.lower.memory import CACHE_LINE, Memory
from tunesmith.schedule.annotations import PREFETCH
from tunesmith.schedule.region import first_reduce_depth
from tunesmith.schedule.state import Block, Split, State
from tunesmith.space.patterns import in_loops, slopes
from tunesmith.space.registers import LATENCY, PORTS
from tunesmith.space.traffic import Stream, footprints, overflow, traffic

# Bytes that a core gets each cycle from the L2 cache, and from beyond it.
L2_RATE, L3_RATE = 56.0, 16.0
# A placed block starts this many cycles late each time, as it waits for the block before it.
ENTRY_CYCLES = 12
# Iterations that a guard cuts off still cost this share of their time, since tails run poorly.
TAIL_COST = 0.125
# Once a body is short of one register, LLVM keeps about this share of its sums in memory.
SPILLED_SHARE = 0.75
# A vector that lies across two cache lines costs this many more loads.
STRADDLE_COST = 1.5
# A body with more accesses than this to one array is not searched for those that coincide.
MAX_PLACES = 1 << 12


class Profile(NamedTuple):
    """Counts for one call of the kernel. The body is what the innermost serial loop holds."""

    cycles: float  # as if on one thread
    compute: float  # the cycles if no load missed the L1 cache
    l1_traffic: float
    l2_traffic: float
    lane_use: float
    tail_share: float  # of the iterations that the loops span, those that guards cut off
    recomputation: float
    border_share: float  # of the bodies, those that meet padding or a clamp
    copies: float  # statements in the body
    trips: float  # of the body's loop
    accumulators: float
    vectors: float  # side by side in the body
    spills: float
    loads_per_op: float
    depth: float  # terms that an accumulator takes before it is stored
    tile_footprint: float  # bytes touched under the innermost serial spatial loop
    row_footprint: float  # and under the one outside that
    job_footprint: float
    job_runs: float  # the separate stretches of memory in that
    loop_runs: float  # and in what the body's loop touches
    entries: float  # of the loop that the block is placed under
    prefetch: float  # iterations ahead


class _Nest:
    """A block's loop digits, and how they move its accesses."""

    def __init__(self, state: State, block: Block, memories: Mapping[Buffer, Memory]) -> None:
        stage, self.width = block.stage, lanes_for(block.stage, state.target)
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
                slopes(combination(zip(indices, strides))), ITEM_BYTES[buffer.dtype], count
            )

        self.written = stream(stage.outputs[0], [self.bindings[axis] for axis in stage.axes], 1)
        reads = [
            (buffer, stream(buffer, [in_loops(index, self.bindings) for index in indices], count))
            for (buffer, indices), count in _read_groups(stage).items()
        ]
        self.reads = [read for _, read in reads]
        # Reads that cross a buffer at one pace, as an interpolation's do, share their lines.
        paces = {(buffer, frozenset(read.strides.items())): read for buffer, read in reads}
        self.fetches = list(paces.values())

    def fixed_axes(self) -> frozenset[Var]:
        """Those that the body's loop does not move. LLVM lifts work on them out of that loop."""
        moving = {*self.serial[-1:], *self.lanes}
        return frozenset(a for a, at in self.bindings.items() if moving.isdisjoint(variables(at)))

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
        return min(reused, default=0) + (len(reused) > 1) + max(carried, default=0)

    def access_cost(self, stream: Stream) -> float:
        """What one vector of a stream costs to load or store, beside a contiguous one."""
        stride = abs(stream.strides.get(self.lane, 0)) if self.lane else 0
        if stride == 1 and stream.copies > 1:  # A stencil's neighbours are not aligned.
            return 1 + STRADDLE_COST * self.width * stream.item / CACHE_LINE
        if stride in (0, 1):
            return 1
        square = any(n == self.width and stream.strides.get(d) == 1 for d, n in self.copies.items())
        # Lanes are shuffled into place if each vector has the same pattern, and else gathered.
        span = stride * self.lane_count
        shuffled = stride <= 4 and (isclose(span, round(span)) or stride * self.width <= 1)
        return 3 if square else 1 + 2 * max(stride, 1) if shuffled else 2 * self.width


def profile(
    state: State, block: Block, memories: Mapping[Buffer, Memory], resident: float
) -> Profile:
    """The counts and the estimated cycles of one block. A thread's data takes `resident` bytes."""
    stage, nest = block.stage, _Nest(state, block, memories)
    reduce_fill = prod(_fill(state, digit) for digit in block.reduce_digits)
    fill = reduce_fill * prod(_fill(state, digit) for digit in block.digits)
    fresh = _fresh_share(state, block)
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
    hoisted = (arithmetic(stage) - arithmetic(stage, nest.fixed_axes())) * (1 - 1 / trips)
    ops = max(arithmetic(stage) - hoisted - _paddings(stage) * (1 - border), 0.5) * copies
    store = nest.access_cost(nest.written)
    spilled = 1.5 * spills + (SPILLED_SHARE * outputs if spills else 0)
    stores = spilled * steps if kept else outputs * store
    loads = sum(nest.distinct(read) * nest.access_cost(read) for read in nest.reads)
    loads += stores if stage.reducer else 0
    body = max(ops / PORTS, loads / PORTS, stores) + 0.25 * min(ops, loads) / PORTS + 0.6
    body += border * 0.25 * loads + max(0, copies - 256) * 0.1
    body += 0 if stage.reducer else 3 * _paddings(stage) * copies
    chain = steps * LATENCY * 1.1 + (0 if kept else 2 * LATENCY) if stage.reducer else 0
    if nest.serial and nest.serial[-1] not in nest.reducing:
        chain /= 3  # the next iteration has other outputs, and overlaps with this one
    compute = bodies * (max(body, chain / fill) + (5 + 8 * (trips > 32)) / trips)
    compute *= 1 + TAIL_COST * (1 / fill - 1)
    compute += kept * bodies * steps / (depth * reduce_fill) * (outputs * (store + 0.5) + 12)
    compute += (nest.lane in nest.reducing) * 6 * real / nest.lane_count
    outside = block.loops[: block.depth_of(block.anchor)]
    entries = prod(state.loops[loop].extent for loop in outside) if outside else 0
    compute += ENTRY_CYCLES * entries

    digits = list(nest.loops)
    levels = footprints([*nest.fetches, nest.written], digits)
    if kept:  # The tile stays in registers while its reduction runs.
        first = len(digits) - len(inside) + 1
        levels = levels[:first] + footprints(nest.fetches, digits)[first:]
    jobs = sum(loop.kind == "parallel" for loop in nest.loops.values())
    # Data that would fit a cache still leaves it, if a job's strides use only some of its sets.
    resident = max(resident, levels[jobs].room)
    l1, l2 = (
        fresh * overflow(resident, size) * traffic(digits, levels, size)
        for size in state.target.caches
    )
    moving = l1 / L2_RATE + l2 / L3_RATE
    spatial = [0, 0] + [digits.index(d) + 1 for d in nest.serial if d not in nest.reducing]
    sizes = levels[spatial[-1]].size, levels[spatial[-2]].size, levels[jobs].size
    loop_runs = levels[digits.index(nest.serial[-1]) if nest.serial else -1].runs
    ahead = max((loop.annotations.get(PREFETCH, 0) for loop in nest.loops.values()), default=0)
    return Profile(
        max(compute, moving) + 0.2 * min(compute, moving),
        *(compute, l1, l2, lane_use, 1 - fill, real / points(stage), border, copies, trips),
        *(outputs * kept, nest.copies[nest.lane] if nest.lane else 0, spills, loads / ops, depth),
        *(*sizes, levels[jobs].runs, loop_runs, entries, ahead),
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


def _fresh_share(state: State, block: Block) -> float:
    """The share of its windows that a rolling block computes."""
    if block.rolling is None:
        return 1
    loop = state.loops[block.rolling]
    for base, digit in zip(block.bases, block.digits):
        if step := slopes(state.resolve(base)).get(loop.digits[-1]):
            return min(1, step / digit.extent + 1 / loop.extent)
    return 1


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
