"""A block of the schedule as one thread sees it: its share of the loops, and its addresses."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from math import prod, sqrt

import numpy as np

from tunesmith.ir.access import Access, accesses, in_loops, operations, slopes
from tunesmith.ir.dtypes import DTYPES
from tunesmith.ir.expr import Buffer, Var
from tunesmith.ir.index import Index, combination
from tunesmith.ir.operators import Array
from tunesmith.lower.memory import Memory
from tunesmith.schedule.primitives.annotations import ASYNC_STAGES
from tunesmith.schedule.region import first_reduce_depth, joint_loops, storage_depth
from tunesmith.schedule.state import (
    BLOCK_AXES,
    THREAD_AXES,
    VIRTUAL_AXES,
    WITHIN_BLOCK,
    Kind,
    Loop,
    State,
)
from tunesmith.schedule.threads import reduce_axes
from tunesmith.schedule.tiles import TENSORIZED
from tunesmith.targets.cuda import copies
from tunesmith.targets.cuda.double_buffers import stages_of
from tunesmith.targets.cuda.formula.requests import SECTOR_BYTES


class Share:
    def __init__(
        self, state: State, number: int, unrolled: Collection[int], warp: Mapping[Kind, Array]
    ) -> None:
        """`warp` has the x, y and z of each thread in a block's first warp."""
        self.state, self.number = state, number
        self.block = block = state.blocks[number]
        joint = joint_loops(state, number)
        self.loops = {n: state.loops[n] for n in block.loops if n not in joint}
        self.hosts = block.loops[: block.depth_of(block.placed_at)]
        self.scope = state.storage_of(block.stage.outputs[0]).scope
        self._bindings = state.bindings(block)

        self.lanes: dict[Var, Array] = {}  # the warp's values of each thread digit
        self.tile: list[Loop] = []  # what is written out inside the innermost serial loop
        self.runs = 1  # of that tile
        for each, loop in self.loops.items():
            if loop.kind in THREAD_AXES:
                value = np.minimum(warp[loop.kind], loop.extent - 1)
                for digit in reversed(loop.digits):
                    value, self.lanes[digit] = np.divmod(value, digit.extent)
            elif each in unrolled or loop.kind in (*VIRTUAL_AXES, TENSORIZED):
                self.tile.append(loop)
            elif loop.kind not in BLOCK_AXES and loop.extent > 1:
                outer = (other for other in self.tile if other.kind not in VIRTUAL_AXES)
                self.runs *= loop.extent * prod(other.extent for other in outer)
                self.tile = [other for other in self.tile if other.kind in VIRTUAL_AXES]

    @property
    def stages(self) -> int:
        """For how many iterations of its place it has room."""
        fetched = self.hosts and self.scope == "shared" and not self.block.stage.reducer
        return stages_of(self.state.loops[self.hosts[-1]].annotations) if fetched else 1

    @property
    def is_ahead(self) -> bool:
        """Whether it is fetched an iteration early, or more."""
        return self.stages > 1

    @property
    def is_copy(self) -> bool:
        """Whether that is likely to be done by asynchronous copies."""
        state, stage = self.state, self.block.stage
        if not self.is_ahead or state.loops[self.hosts[-1]].annotations.get(ASYNC_STAGES, 0) < 2:
            return False
        lanes = prod(loop.extent for loop in self.tile if loop.kind == "vectorized")
        return (
            copies.FEATURE in state.target.features
            and lanes * DTYPES[stage.outputs[0].dtype].size in copies.SIZES
            and len(accesses(stage)) == 1
            and all(name == "select" for name, _ in operations(stage))
        )

    def trips(self, depth: int) -> int:
        """How often a thread gets to some depth."""
        loops = (self.loops[n] for n in self.block.loops[:depth] if n in self.loops)
        return prod(loop.extent for loop in loops if loop.kind in ("serial", "unrolled"))

    def register_depth(self) -> int | None:
        """The depth under which its results are kept in registers, if they are."""
        state, block = self.state, self.block
        if block.accumulator is not None:
            return block.depth_of(block.accumulator)
        if reduce_axes(state, block):
            return first_reduce_depth(state, block)
        return storage_depth(state, self.number) if self.scope == "local" else None

    def points_under(self, depth: int) -> list[Var]:
        """The digits of the points that a thread computes there."""
        inner = self.block.loops[depth:]
        return [
            digit
            for n, loop in self.loops.items()
            if not loop.reduce and loop.kind not in BLOCK_AXES + THREAD_AXES
            if n in inner or loop.kind in VIRTUAL_AXES
            for digit in loop.digits
        ]

    def terms(self, across: bool) -> int:
        """How many threads share a reduction, or else how many terms each of them takes."""
        own = (loop for n, loop in self.loops.items() if n not in self.hosts and loop.reduce)
        return prod(loop.extent for loop in own if (loop.kind in THREAD_AXES) == across)

    def copies(self) -> int:
        """Of its results, that a block's threads keep apart."""
        outer = self.block.loops[: storage_depth(self.state, self.number)]
        loops = (self.loops[n] for n in outer if n in self.loops)
        return prod(loop.extent for loop in loops if loop.kind in WITHIN_BLOCK)

    def scope_of(self, buffer: Buffer) -> str:
        """Where it finds a buffer, which may be in the producer's accumulator."""
        state, writer = self.state, self.state.writer(buffer)
        other = writer is not None and writer != self.number and state.blocks[writer]
        in_tile = other and other.accumulator in self.block.loops
        return "local" if in_tile else state.storage_of(buffer).scope

    def offset(self, access: Access, memory: Memory | None) -> Index:
        """Where an access goes, in a dense buffer or else in `memory`."""
        if not memory:
            return in_loops(access.offset, self._bindings)
        indices = memory.stored_indices([in_loops(i, self._bindings) for i in access.indices])
        return combination(zip(indices, memory.strides))

    def footprint(self, start: Index, places: int, item: int) -> float:
        """About the bytes of the sectors that a block touches, at so many places near `start`."""
        moves, elements, reach = slopes(start), 1.0, 1.0
        inside = (loop for loop in self.loops.values() if loop.kind not in BLOCK_AXES)
        steps = sorted((abs(moves.get(d, 0)), d.extent) for loop in inside for d in loop.digits)
        for slope, extent in steps:
            if slope * item > SECTOR_BYTES and slope > reach:
                elements = max(elements, SECTOR_BYTES / item)
            elements = min(elements * extent, elements + slope * (extent - 1))
            reach += slope * (extent - 1)
        return elements * item * sqrt(places)  # a stencil's rows are apart, and its columns not
