"""The body of a block's innermost loop: its copies, its lanes and the vectors that they move."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Container, Sequence
from math import floor, isclose, prod
from typing import NamedTuple

from tunesmith.ir.access import accesses, dense_strides, in_loops, slopes
from tunesmith.ir.cases import MAX_CASES, Body, Digit, periods, unrolled
from tunesmith.ir.dtypes import DTYPES
from tunesmith.ir.expr import Buffer, Var
from tunesmith.ir.index import Index, bounds, combination, variables
from tunesmith.ir.stage import Stage
from tunesmith.schedule.state import State
from tunesmith.schedule.tiles import TENSORIZED
from tunesmith.schedule.views import BlockView
from tunesmith.target import CACHE_LINE
from tunesmith.targets.cpu.costs import lanes_for
from tunesmith.targets.cpu.formula.surroundings import Surroundings
from tunesmith.targets.cpu.formula.traffic import Stream

# A body with more accesses than this to one array is not searched for those that coincide.
MAX_PLACES = 1 << 12


class Accesses(NamedTuple):
    """Loads or stores of vectors, and what else they take."""

    vectors: float = 0
    straddles: float = 0  # those that lie across two cache lines
    shuffles: float = 0
    gathered_lanes: float = 0


class LoopBody:
    """A block's loop digits, and how they move its accesses."""

    def __init__(self, state: State, number: int, around: Surroundings) -> None:
        block, memories, at_hand = state.blocks[number], around.memories, around.at_hand
        stage, self.width = block.stage, lanes_for(BlockView(state, number), state.target)
        loops = map(state.loops.__getitem__, block.loops)
        self.loops = {d: loop for loop in loops for d in loop.digits if d.extent > 1}
        self.serial = [d for d, loop in self.loops.items() if loop.kind in ("serial", "parallel")]
        self.lanes = [d for d, loop in self.loops.items() if loop.kind == "vectorized"]
        self.intrinsic, self.dot = state.intrinsics.get(number), 1  # the terms of one lane
        if self.intrinsic:
            tile = [d for d, loop in self.loops.items() if loop.kind == TENSORIZED]
            self.lanes = [digit for digit in tile if not self.loops[digit].reduce]
            self.width = prod(digit.extent for digit in self.lanes)
            self.dot = prod(digit.extent for digit in tile) // self.width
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
        product = bool(self.intrinsic and self.intrinsic.instructions > 1)
        return sum(staying) + max(len(reused) - 1, 0) + max(carried, default=0) + product

    def access(self, stream: Stream, n: float = 1) -> Accesses:
        """What it takes to load or store `n` vectors of a stream."""
        stride = abs(stream.strides.get(self.lane, 0)) / self.dot if self.lane else 0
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
