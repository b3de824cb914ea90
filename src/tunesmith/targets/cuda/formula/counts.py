"""Counts what one block of a launch does."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod

import numpy as np

from tunesmith.intrinsics import Intrinsic
from tunesmith.ir.access import Access, accesses, operations, points
from tunesmith.ir.dtypes import DTYPES
from tunesmith.ir.expr import Buffer, Var
from tunesmith.ir.index import Index, as_index, variables
from tunesmith.ir.operators import SLOW, UNROUNDED
from tunesmith.lower.memory import Memory
from tunesmith.lower.sums import is_long
from tunesmith.schedule.region import storage_depth
from tunesmith.schedule.state import BLOCK_AXES, THREAD_AXES, State
from tunesmith.schedule.threads import launch_extents, reduce_axes
from tunesmith.schedule.tiles import TENSORIZED
from tunesmith.target import Gpu
from tunesmith.targets.cuda.formula.requests import SECTOR_BYTES, requests
from tunesmith.targets.cuda.formula.shares import Share
from tunesmith.targets.cuda.lifetimes import packed, size_of
from tunesmith.targets.cuda.lowering import VECTOR_BYTES
from tunesmith.targets.cuda.shuffles import WARP

# Instructions of a slow operation, of a division in an index, and of a loop's iteration.
SLOW_INSTRUCTIONS, DIVISION_INSTRUCTIONS, LOOP_INSTRUCTIONS = 16, 3, 3
# What a thread needs for addresses and counters, and the most loads that it keeps in flight.
BASE_REGISTERS, LOADS_IN_FLIGHT = 24, 80
# How many iterations of a loop with no barrier ptxas overlaps.
OVERLAPPED = 4
# How many steps of a reduction have their operands in registers at once.
STEPS_IN_FLIGHT = 3
FRAGMENTS_IN_FLIGHT = 1.5  # the same for tensor cores
WORD_BYTES = 4
FRAGMENT_WORDS = 4  # what a thread gets from `ldmatrix`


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
    tensor: float = 0  # multiply-adds of 16 bits on tensor cores, of which those of 8 bits are half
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
    shared: Mapping[Buffer, Memory],
    unrolled: Collection[int],
) -> Counts:
    """The counts of the launch that holds some blocks."""
    extents = launch_extents(state, numbers)
    blocks, threads = (prod(map(extents.__getitem__, axes)) for axes in (BLOCK_AXES, THREAD_AXES))
    most = gpu.registers_per_multiprocessor // (threads + -threads % WARP)
    counts = Counts(blocks, threads, min(most, gpu.registers_per_thread))
    lane, warp = np.arange(min(threads, WARP)), {}
    for axis in THREAD_AXES:
        lane, warp[axis] = np.divmod(lane, extents[axis])

    order = [number for number in numbers if state.blocks[number].init_of is None]
    counters = [_Counter(Share(state, n, unrolled, warp), counts, shared) for n in order]
    waits = defaultdict[tuple[int, ...], float](float)  # The loads at one place go out together.
    lives: dict[Buffer, tuple[int, int]] = {}
    for counter in counters:
        counter.add()
        share = counter.share
        waits[share.hosts] = max(waits[share.hosts], counter.waits)
        for buffer in share.block.stage.outputs:
            kept = state.storage_of(buffer).scope != "global"
            counts.unplaced |= kept and not storage_depth(state, share.number)
            if buffer in shared:
                nbytes = shared[buffer].allocation.nbytes * share.copies() * share.stages
                lives[Buffer(buffer.name, (nbytes,), "uint8")] = _life(share, order)
    counts.waits = sum(waits.values())
    counts.registers += BASE_REGISTERS + max((each.working for each in counters), default=0)
    counts.shared_bytes += size_of(packed(lives, VECTOR_BYTES))
    return counts


def _life(share: Share, order: list[int]) -> tuple[int, int]:
    """The first and the last block of a launch during which a block's result is kept."""
    state = share.state
    depth = storage_depth(state, share.number) - share.is_ahead
    users = [share.number, *state.consumers(share.number)]
    loops = [loop for user in users for loop in state.blocks[user].loops[depth : depth + 1]]
    users += [other for loop in loops for other in state.under(loop)]
    places = [order.index(user) for user in users if user in order]
    return min(places), max(places)


class _Counter:
    """Adds one block of the schedule to the counts of its launch."""

    def __init__(self, share: Share, counts: Counts, shared: Mapping[Buffer, Memory]) -> None:
        self.share, self.counts, self.shared = share, counts, shared
        self.stage = share.block.stage
        busy = prod(digit.extent for digit in share.lanes)
        self.warps = -(-(counts.threads if share.scope == "local" else busy) // WARP)
        self.waits = 0.0
        self.working = 0.0  # the registers that it needs only while it runs

    def add(self) -> None:
        share, counts, runs = self.share, self.counts, self.share.runs * self.warps
        digits = [digit for loop in share.tile for digit in loop.digits]
        if intrinsic := share.state.intrinsics.get(share.number):
            self._tiles(intrinsic, runs)
            self._results(digits, runs)
            counts.barriers += share.scope == "shared"
            return
        for (name, dtype), n in operations(self.stage).items():
            each = SLOW_INSTRUCTIONS if name in SLOW else int(name != UNROUNDED)
            counts.code += (code := n * each * prod(digit.extent for digit in digits))
            counts.doubles += code * runs * (dtype == "float64")
            counts.arithmetic += code * runs * (dtype != "float64")
        counts.overhead += LOOP_INSTRUCTIONS * runs

        words, distant = self._access(accesses(self.stage), digits, runs)
        self._loads(words, distant)
        self._results(digits, runs)
        if share.scope == "shared":
            leads = not share.hosts or share.state.under(share.hosts[-1])[0] == share.number
            if leads or self.stage.reducer:  # Fetches that follow each other share their barriers.
                counts.barriers += share.trips(len(share.hosts)) * (2 - share.is_ahead)

    def _tiles(self, intrinsic: Intrinsic, runs: int) -> None:
        """Count a tensorized block, as if its operands came by `ldmatrix`."""
        share, counts = self.share, self.counts
        loops = [loop for loop in share.tile if loop.kind != TENSORIZED]
        digits = [digit for loop in loops for digit in loop.digits]
        offsets = (variables(share.offset(read, None)) for read in accesses(self.stage))
        fragments = sum(prod(d.extent for d in digits if d in used) for used in offsets)
        tiles, item = prod(d.extent for d in digits), DTYPES[intrinsic.parameters[0].dtype].size
        counts.code += tiles * intrinsic.instructions + fragments
        counts.tensor += tiles * runs * points(intrinsic.stage) * item / 2
        counts.overhead += (tiles * intrinsic.instructions + LOOP_INSTRUCTIONS) * runs
        counts.shared_accesses += fragments * runs
        counts.turns += fragments * runs * FRAGMENT_WORDS
        steps = prod(loop.extent for loop in loops if loop.reduce)
        self.working = fragments * FRAGMENT_WORDS * min(FRAGMENTS_IN_FLIGHT / steps, 1)

    def _loads(self, words: float, distant: bool) -> None:
        """The waits and the registers for the words that a tile reads."""
        share, counts, entries = self.share, self.counts, self.share.trips(len(self.share.hosts))
        if distant and share.is_copy:
            counts.hidden_waits = max(counts.hidden_waits, entries / (share.stages - 1))
            counts.registers += words / FRAGMENT_WORDS / 2  # for their addresses
            self.waits = 1
            return
        if distant and share.is_ahead:
            counts.hidden_waits, self.waits = max(counts.hidden_waits, entries), 1
            counts.held += words
            counts.registers += words / 2  # The other half replace operands that are done with.
            return
        self.waits = distant * max(share.runs / OVERLAPPED, entries)
        steps = prod(loop.extent for loop in share.tile if loop.reduce)
        words *= min(STEPS_IN_FLIGHT / steps, 1)
        # The values that a stencil's points share stay until the last of those has used them.
        self.working = max(min(words, LOADS_IN_FLIGHT), words / 2)

    def _results(self, digits: list[Var], runs: int) -> None:
        share, state, outputs = self.share, self.share.state, self.stage.outputs
        if (depth := share.register_depth()) is not None:
            digits, runs = share.points_under(depth), share.trips(depth) * self.warps
            words = prod(digit.extent for digit in digits)
            words *= sum(max(DTYPES[out.dtype].size // WORD_BYTES, 1) for out in outputs)
            self.counts.registers += words * (1 + is_long(self.stage.reducer, share.terms(False)))
            self._across_threads(words, share.trips(depth))
            readers = [state.blocks[reader] for reader in state.consumers(share.number)]
            stays = readers and all(share.block.accumulator in each.loops for each in readers)
            if stays or words > self.counts.most_registers:
                return
        self._access(
            [Access(o, tuple(map(as_index, self.stage.axes))) for o in outputs], digits, runs
        )

    def _across_threads(self, words: int, trips: int) -> None:
        counts, axes = self.counts, reduce_axes(self.share.state, self.share.block)
        width = self.share.terms(across=True)
        in_warp = min(width, WARP) if THREAD_AXES[0] in axes else 1
        steps = (in_warp.bit_length() - 1 + (width // in_warp) // 2) * words * trips * self.warps
        counts.overhead += 2 * steps
        counts.turns += steps
        if width > in_warp:
            counts.barriers += trips
            counts.shared_bytes += words * WORD_BYTES * counts.threads // in_warp

    def _access(self, reads: Sequence[Access], tile: list[Var], runs: int) -> tuple[float, bool]:
        """Count accesses. Returns the words that they move, and whether any is global."""
        share, counts = self.share, self.counts
        rows = defaultdict[tuple[Buffer, Index], list[int]](list)
        for read in reads:
            if share.scope_of(read.buffer) != "local":
                offset = share.offset(read, self.shared.get(read.buffer))
                rows[read.buffer, Index(offset.terms)].append(offset.const)
        words = 0.0
        for (buffer, start), consts in rows.items():
            item = DTYPES[buffer.dtype].size
            found = requests(start, consts, item, tile, share.lanes)
            words += found.elements * max(item / WORD_BYTES, 1)
            divisions = (variables(atom) for atom in start.terms if type(atom) is not Var)
            copies = sum(prod(d.extent for d in tile if d in used) for used in divisions)
            counts.overhead += (1 + DIVISION_INSTRUCTIONS * copies) * runs
            made = found.instructions * runs
            if buffer in self.shared:
                counts.shared_accesses += made
                counts.turns += made * found.turns
                counts.conflicts += made * found.conflicts
                continue
            asked: float = made * found.sectors * SECTOR_BYTES
            counts.global_accesses += made
            counts.turns += made * found.lines
            counts.sectors += made * found.sectors
            counts.useful_bytes += min(found.elements * runs * WARP * item, asked)
            # The L1 cache serves what a block reads again, but stores go through it.
            if buffer not in self.stage.outputs:
                asked = min(share.footprint(start, len(consts), item), asked)
            counts.l2_bytes[buffer] = counts.l2_bytes.get(buffer, 0) + asked
        return words, any(buffer not in self.shared for buffer, _ in rows)
