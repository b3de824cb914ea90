"""Counts what one block of a launch does."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from math import prod, sqrt

import numpy as np

from tunesmith.ir.access import Access, accesses, in_loops, operations, slopes
from tunesmith.ir.dtypes import DTYPES
from tunesmith.ir.expr import Buffer, Var
from tunesmith.ir.index import Index, as_index, combination, variables
from tunesmith.ir.operators import SLOW, UNROUNDED, Array
from tunesmith.lower.memory import Memory
from tunesmith.schedule.primitives.annotations import DOUBLE_BUFFER
from tunesmith.schedule.region import first_reduce_depth, joint_loops, storage_depth
from tunesmith.schedule.state import BLOCK_AXES, THREAD_AXES, VIRTUAL_AXES, Loop, State
from tunesmith.schedule.threads import launch_extents, reduce_axes
from tunesmith.target import Gpu
from tunesmith.targets.cuda.formula.requests import SECTOR_BYTES, VECTOR_BYTES, requests
from tunesmith.targets.cuda.lifetimes import packed, size_of

# Instructions of a slow operation, of a division in an index, and of a loop's iteration.
SLOW_INSTRUCTIONS, DIVISION_INSTRUCTIONS, LOOP_INSTRUCTIONS = 16, 3, 3
# What a thread needs for addresses and counters, and the most loads that it keeps in flight.
BASE_REGISTERS, LOADS_IN_FLIGHT = 24, 80
# How many iterations of a loop with no barrier ptxas overlaps.
OVERLAPPED = 4


@dataclass(slots=True)
class Counts:
    """One launch. Work is that of one block, in instructions of a warp."""

    blocks: int
    threads: int
    most_registers: int  # that a thread of such a block can have
    registers: float = 0
    shared_bytes: int = 0
    unplaced: bool = False  # a shared or local buffer would have to outlive the launch

    arithmetic: float = 0  # on 32 bits
    doubles: float = 0
    overhead: float = 0  # of indices and loops
    global_accesses: float = 0
    shared_accesses: float = 0
    turns: float = 0  # cycles of the unit that serves shared memory and the L1 cache
    conflicts: float = 0  # those of them that bank conflicts add
    sectors: float = 0
    useful_bytes: float = 0  # of those sectors
    barriers: float = 0  # that a thread passes
    waits: float = 0  # for global memory, one after the other
    hidden_waits: float = 0  # those that double buffering overlaps with work
    held: float = 0  # the words that a thread fetches ahead in each of those
    code: float = 0  # instructions as they are written, each of which is fetched at least once
    l2_bytes: dict[Buffer, float] = field(default_factory=dict)

    @property
    def instructions(self) -> float:
        accesses = self.global_accesses + self.shared_accesses
        return self.arithmetic + self.doubles + self.overhead + accesses


def count(
    state: State,
    gpu: Gpu,
    numbers: list[int],
    memories: Mapping[Buffer, Memory],
    unrolled: set[int],
) -> Counts:
    """The counts of the launch that holds some blocks."""
    extents = launch_extents(state, numbers)
    blocks, threads = (prod(map(extents.__getitem__, axes)) for axes in (BLOCK_AXES, THREAD_AXES))
    warps = -(-threads // gpu.warp_size)
    most = min(
        gpu.registers_per_thread, gpu.registers_per_multiprocessor // (warps * gpu.warp_size)
    )
    counts = Counts(blocks, threads, most)
    lane, axes = np.arange(min(threads, gpu.warp_size)), {}
    for axis in THREAD_AXES:
        lane, axes[axis] = np.divmod(lane, extents[axis])
    computing = [number for number in numbers if state.blocks[number].init_of is None]
    waits = defaultdict[tuple[int, ...], float](float)
    lives: dict[Buffer, tuple[int, int]] = {}
    working = 0.0
    for position, number in enumerate(computing):
        stage = _Stage(state, number, memories, unrolled, axes, counts, warps)
        working = max(working, stage.add())
        waits[stage.place] = max(waits[stage.place], stage.waits)
        if nbytes := stage.shared_bytes():
            life = _life(state, computing, position, stage.is_ahead)
            lives[Buffer("", (nbytes,), "uint8")] = life
    counts.waits = sum(waits.values())
    counts.registers += BASE_REGISTERS + working
    counts.shared_bytes += size_of(packed(lives, VECTOR_BYTES))
    return counts


def _life(state: State, order: list[int], position: int, ahead: bool) -> tuple[int, int]:
    """The first and the last block of a launch during which a block's result is kept."""
    number = order[position]
    depth = storage_depth(state, number) - ahead
    users = [number, *state.consumers(number)]
    loops = (loop for user in users for loop in state.blocks[user].loops[depth : depth + 1])
    users += [other for loop in loops for other in state.under(loop)]
    places = [order.index(user) for user in users if user in order]
    return min(places), max(places)


class _Stage:
    """Adds one block of the schedule to the counts of its launch."""

    def __init__(
        self,
        state: State,
        number: int,
        memories: Mapping[Buffer, Memory],
        unrolled: set[int],
        axes: Mapping[str, Array],
        counts: Counts,
        warps: int,
    ) -> None:
        self.state, self.number, self.memories, self.counts = state, number, memories, counts
        self.block = block = state.blocks[number]
        joint = joint_loops(state, number)
        self.loops = loops = {n: state.loops[n] for n in block.loops if n not in joint}
        self.bindings = state.bindings(block)
        self.scope = state.storage_of(block.stage.outputs[0]).scope
        self.place = block.loops[: block.depth_of(block.placed_at)]

        self.lanes: dict[Var, Array] = {}
        self.tile: list[Loop] = []  # written out inside the innermost serial loop
        self.serial = 1
        for each, loop in loops.items():
            if loop.kind in THREAD_AXES:
                value = np.minimum(axes[loop.kind], loop.extent - 1)
                for digit in reversed(loop.digits):
                    value, self.lanes[digit] = np.divmod(value, digit.extent)
            elif each in unrolled or loop.kind in VIRTUAL_AXES:
                self.tile.append(loop)
            elif loop.kind not in BLOCK_AXES and loop.extent > 1:
                self.serial *= loop.extent * prod(
                    t.extent for t in self.tile if t.kind not in VIRTUAL_AXES
                )
                self.tile = [other for other in self.tile if other.kind in VIRTUAL_AXES]
        busy = prod(digit.extent for digit in self.lanes)
        self.warps = (
            warps if self.scope == "local" else min(warps, -(-busy // len(axes[THREAD_AXES[0]])))
        )
        self.waits = 0.0

    @property
    def is_ahead(self) -> bool:
        host = self.block.placed_at
        marked = host is not None and self.state.loops[host].annotations.get(DOUBLE_BUFFER)
        return bool(marked) and self.scope == "shared" and not self.block.stage.reducer

    def add(self) -> float:
        """Returns the registers that it needs while it runs."""
        counts, stage = self.counts, self.block.stage
        digits = [digit for loop in self.tile for digit in loop.digits]
        points, runs = prod(digit.extent for digit in digits), self.serial * self.warps
        for (name, dtype), n in operations(stage).items():
            work = n * points * runs * (SLOW_INSTRUCTIONS if name in SLOW else name != UNROUNDED)
            counts.code += work / runs
            counts.doubles += work * (dtype == "float64")
            counts.arithmetic += work * (dtype != "float64")
        counts.overhead += LOOP_INSTRUCTIONS * runs

        loaded, distant = self._access(accesses(stage), digits, runs)
        hosts = self._trips(self.block.depth_of(self.block.placed_at))
        if distant and self.is_ahead:
            counts.hidden_waits = max(counts.hidden_waits, hosts)
            counts.held += loaded
            counts.registers += loaded / 2  # ptxas starts some of these loads late
        self.waits = distant and (1 if self.is_ahead else max(self.serial / OVERLAPPED, hosts))
        self._write(digits, runs)
        if self.scope == "shared":
            first = self.state.under(self.place[-1])[0] == self.number if self.place else True
            counts.barriers += hosts * (2 - self.is_ahead) * (first or bool(stage.reducer))
        if stage.reducer and not self.is_ahead:
            # The loads of three steps of its terms are in flight.
            loaded *= min(3 / prod(loop.extent for loop in self.tile if loop.reduce), 1)
        # The values that a stencil's points share stay until the last of those has used them.
        return 0 if self.is_ahead else max(min(loaded, LOADS_IN_FLIGHT), loaded / 2)

    def _trips(self, depth: int) -> int:
        """How often a thread enters the loop at some depth."""
        loops = (self.loops[n] for n in self.block.loops[:depth] if n in self.loops)
        return prod(loop.extent for loop in loops if loop.kind in ("serial", "unrolled"))

    def _write(self, digits: list[Var], runs: float) -> None:
        state, block, counts = self.state, self.block, self.counts
        own = [Access(out, tuple(map(as_index, block.stage.axes))) for out in block.stage.outputs]
        words = sum(max(DTYPES[out.dtype].size // 4, 1) for out in block.stage.outputs)
        axes = reduce_axes(state, block)
        kept = block.depth_of(block.accumulator)
        if kept or axes or self.scope == "local":
            depth = kept or (
                first_reduce_depth(state, block) if axes else storage_depth(state, self.number)
            )
            loops = [
                loop
                for n, loop in self.loops.items()
                if not loop.reduce and loop.kind not in BLOCK_AXES + THREAD_AXES
                if n in block.loops[depth:] or loop.kind in VIRTUAL_AXES
            ]
            digits, runs = (
                [d for loop in loops for d in loop.digits],
                self._trips(depth) * self.warps,
            )
            size = prod(digit.extent for digit in digits)
            counts.registers += size * words
            if size > counts.most_registers:
                return
            width = prod(
                loop.extent for loop in self.loops.values() if loop.reduce and loop.kind in axes
            )
            steps = min(width.bit_length() - 1, 5) + (width > 32) * width // 64
            counts.overhead += 2 * steps * size * words * runs
            counts.turns += steps * size * words * runs
            if width > 32 or (axes and axes != THREAD_AXES[:1]):
                counts.barriers += self._trips(depth)
                counts.shared_bytes += (
                    size * words * 4 * counts.threads // (32 if THREAD_AXES[0] in axes else 1)
                )
            readers = state.consumers(self.number)
            if (
                kept
                and readers
                and all(block.accumulator in state.blocks[n].loops for n in readers)
            ):
                return
        self._access(own, digits, runs)

    def _access(
        self, reads: tuple[Access, ...] | list[Access], tile: list[Var], runs: float
    ) -> tuple[float, bool]:
        """Count accesses. Returns the registers that they fill, and whether any is global."""
        counts, rows = self.counts, defaultdict[tuple[Buffer, Index], list[int]](list)
        for read in reads:
            if self._scope(read.buffer) != "local":
                offset = self._offset(read)
                rows[read.buffer, Index(offset.terms)].append(offset.const)
        loaded, distant = 0.0, False
        for (buffer, start), consts in rows.items():
            item = DTYPES[buffer.dtype].size
            found = requests(start, consts, item, tile, self.lanes)
            loaded += found.elements * max(item / 4, 1)
            atoms = [variables(atom) for atom in start.terms if type(atom) is not Var]
            for used in atoms:
                copies = prod(digit.extent for digit in tile if digit in used)
                counts.overhead += DIVISION_INSTRUCTIONS * copies * runs
            counts.overhead += runs
            if self._scope(buffer) == "shared":
                counts.shared_accesses += found.instructions * runs
                counts.turns += found.instructions * runs * found.turns
                counts.conflicts += found.instructions * runs * found.conflicts
                continue
            distant, sectors = True, found.instructions * runs * found.sectors
            counts.global_accesses += found.instructions * runs
            counts.turns += found.instructions * runs * max(found.lines, found.sectors / 4)
            counts.sectors += sectors
            needed = min(self._footprint(start, len(consts), item), sectors * SECTOR_BYTES)
            counts.useful_bytes += min(found.elements * runs * 32 * item, sectors * SECTOR_BYTES)
            # The L1 cache serves what a block reads again, but stores go through it.
            again = (sectors * SECTOR_BYTES - needed) * (buffer in self.block.stage.outputs)
            counts.l2_bytes[buffer] = counts.l2_bytes.get(buffer, 0) + needed + again
        return loaded, distant

    def _scope(self, buffer: Buffer) -> str:
        state = self.state
        if (writer := state.writer(buffer)) not in (None, self.number):
            assert writer is not None
            if state.blocks[writer].accumulator in self.block.loops:
                return "local"
        return state.storage_of(buffer).scope

    def _offset(self, read: Access) -> Index:
        if self.state.storage_of(read.buffer).scope != "shared":
            return in_loops(read.offset, self.bindings)
        memory = self.memories[read.buffer]
        indices = memory.stored_indices([in_loops(i, self.bindings) for i in read.indices])
        return combination(zip(indices, memory.strides))

    def _footprint(self, start: Index, places: int, item: int) -> float:
        """About the bytes of the sectors that a block touches at some places near `start`."""
        moves, elements, reach = slopes(start), 1.0, 1.0
        inside = (loop for loop in self.loops.values() if loop.kind not in BLOCK_AXES)
        steps = sorted((abs(moves.get(d, 0)), d.extent) for loop in inside for d in loop.digits)
        for slope, extent in steps:
            if slope * item > SECTOR_BYTES and slope > reach and elements * item < SECTOR_BYTES:
                elements = SECTOR_BYTES / item
            elements = min(elements * extent, elements + max(slope, 0) * (extent - 1))
            reach += slope * (extent - 1)
        return elements * item * sqrt(places)

    def shared_bytes(self) -> int:
        """What its results take of a block's shared memory."""
        state, block, total = self.state, self.block, 0
        for buffer in block.stage.outputs:
            if (scope := state.storage_of(buffer).scope) != "global":
                depth = storage_depth(state, self.number)
                self.counts.unplaced |= not depth
                loops = (self.loops[n] for n in block.loops[:depth] if n in self.loops)
                copies = prod(
                    loop.extent for loop in loops if loop.kind in THREAD_AXES + VIRTUAL_AXES
                )
                nbytes = (
                    self.memories[buffer].allocation.nbytes * copies if scope == "shared" else 0
                )
                total += nbytes * (1 + self.is_ahead)
        return total
