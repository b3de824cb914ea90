"""Primitives that stage a buffer through a copy."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from math import prod
from typing import NamedTuple

from tunesmith.ir.access import Access, accesses, buffers_read
from tunesmith.ir.dtypes import DTYPES
from tunesmith.ir.expr import Buffer, Expr, Var
from tunesmith.ir.index import Index, as_index
from tunesmith.ir.stage import Stage
from tunesmith.rewrite.copies import read_through, redirected, write_through
from tunesmith.schedule.base import BlockArg, ScheduleBase, primitive
from tunesmith.schedule.legality import check_block, check_kinds
from tunesmith.schedule.nest import block_over_same_points, reorder_loops, set_kind, split_loop
from tunesmith.schedule.primitives.placement import place_before
from tunesmith.schedule.refusal import Refusal, legal_loops
from tunesmith.schedule.state import Block, Layout, State, Storage, common_depth
from tunesmith.schedule.trace import Handle

BufferArg = int | str | object

# The most terms that a lane of a dot-product instruction takes.
MAX_DOT = 4


class Caches(ScheduleBase):
    def _readers(self, buffer: Buffer, consumer_blocks: Sequence[BlockArg] | None) -> list[int]:
        given = self._list(consumer_blocks, "consumer_blocks") if consumer_blocks else []
        handles = [self._lookup(each) if isinstance(each, str) else each for each in given]
        self._recorded["consumer_blocks"] = handles or None
        numbers = list(map(self._stage_block, handles))
        for reader in map(self._state.blocks.__getitem__, numbers):
            if buffer not in buffers_read(reader.stage):
                raise Refusal(
                    f"{reader.name!r} does not read {buffer.name!r}",
                    "leave it out of consumer_blocks",
                )
        return numbers

    @primitive
    def cache_read(
        self,
        block: BlockArg,
        read_buffer_index: BufferArg,
        storage_scope: str,
        consumer_blocks: Sequence[BlockArg] | None = None,
    ) -> Handle:
        """Have a block, and any `consumer_blocks`, read a buffer from a copy. Returns the copy.

        Before:                     After `cache_read(B, 0, "local")`:
            for i in range(8):          for i0 in range(8):
                B[i] = A[i] * 2             A_local[i0] = A[i0]
                                        for i in range(8):
                                            B[i] = A_local[i] * 2
        """
        state, number = self._state, self._stage_block(block)
        source = self._buffer(
            "read_buffer_index", buffers_read(state.blocks[number].stage), "reads"
        )
        wanted = {number, *self._readers(source, consumer_blocks)}
        readers = [n for n in state.blocks if n in wanted]
        writer = state.writer(source)
        depth = 0
        if writer is not None:
            depth = min(common_depth(state.blocks[writer], state.blocks[n]) for n in readers)
        scope = self._scope(storage_scope)
        return self._handle("block", _add_read_cache(state, source, scope, scope, readers, depth))

    @primitive
    def cache_write(
        self,
        block: BlockArg,
        write_buffer_index: BufferArg,
        storage_scope: str,
        consumer_blocks: Sequence[BlockArg] | None = None,
    ) -> Handle:
        """Have a block write to a new buffer. Returns the block that copies that to the old one.

        Any `consumer_blocks` read the new buffer.

        Before:                     After `cache_write(B, 0, "local")`:
            for i in range(8):          for i in range(8):
                B[i] = A[i] * 2             B_local[i] = A[i] * 2
                                        for i in range(8):
                                            B[i] = B_local[i]
        """
        state, number = self._state, self._stage_block(block)
        old = state.blocks[number]
        target = self._buffer("write_buffer_index", old.stage.outputs, "writes")
        if old.rolling is not None:
            raise Refusal("it writes to a ring", "add the cache before rolling_buffer")
        name = state.unused_name(f"{target.name}_{self._scope(storage_scope)}")
        stage, copy = write_through(old.stage, target, name)
        (cache,), readers = buffers_read(copy), self._readers(target, consumer_blocks)
        if storage_scope != "global" or not readers:
            state.storage[cache] = Storage(storage_scope)
        added = add_follower(state, number, old._replace(stage=stage), copy)
        for reader in readers:
            state.edit(reader, stage=redirected(state.blocks[reader].stage, target, cache))
        if readers:
            check_block(state, number)
            check_block(state, added)
            check_kinds(state, [number, added])
        return self._handle("block", added)

    @primitive
    def pack(
        self,
        block: BlockArg,
        buffer: BufferArg,
        loop: Handle | None,
        storage_scope: str = "global",
        access: int | None = None,
    ) -> Handle:
        """Copy what a block reads under `loop` into the order in which its inner loops read it.

        With `None` the copy comes before all the block's loops. It is vectorised, and its storage
        is padded to whole tiles. An axis that is read at a sum of loops, as a convolution's input
        is, stays whole. Where the block reads the buffer in several places, `access` picks one of
        them by position. Returns the copy.

        Before:                             After `pack(C, "B", i)`:
            for i, j_0 in grid(4, 2):           for i in range(4):
                for k, j_1 in grid(64, 8):          for k, j_0, j_1 in grid(64, 2, 8):
                    ... B[k, j_0 * 8 + j_1]             B_packed[j_0, k, j_1] = B[k, j_0 * 8 + j_1]
                                                    for j_0, k, j_1 in grid(2, 64, 8):
                                                        ... B_packed[j_0, k, j_1]
        """
        state, number = self._state, self._stage_block(block)
        reader = state.blocks[number]
        source = self._buffer("buffer", buffers_read(reader.stage), "reads")
        place = None if loop is None else self._loop(loop)
        if place is not None and place not in reader.loops:
            raise Refusal(
                f"loop {state.loops[place].name} is not one of its loops",
                legal_loops([*(state.loops[n].name for n in reader.loops), "None"]),
            )
        depth, scope = reader.depth_of(place), self._scope(storage_scope)
        reads = [read for read in accesses(reader.stage) if read.buffer is source]
        if access is not None and self._integer(access, "access", 0) >= len(reads):
            raise Refusal(f"access must be from 0 to {len(reads) - 1}, not {access}")
        read = reads[0 if access is None else self._integer(access, "access")]
        only = None if access is None else read
        added = _add_read_cache(state, source, "packed", scope, [number], depth, only)
        pieces = _pieces(state, reader, read, state.blocks[added], depth)
        _lay_out(state, added, pieces, interleaves=number in state.intrinsics)
        check_kinds(state, [added])
        return self._handle("block", added)


def add_follower(state: State, number: int, leader: Block, follower: Stage) -> int:
    """Replace a block by `leader`, and a new block that finishes the job on the same points."""
    old = state.blocks[number]
    depths = [common_depth(old, state.blocks[consumer]) for consumer in state.consumers(number)]
    depth = max([old.depth_of(old.placed_at), *depths])
    added = state.new_number()
    block = block_over_same_points(state, old, depth, state.plain_block(follower.name, follower))
    state.blocks[number] = leader
    state.insert(added, block, number, depth, after=True)
    check_block(state, number)
    check_block(state, added)
    check_kinds(state, [number, added])
    return added


def _add_read_cache(
    state: State,
    source: Buffer,
    tag: str,
    scope: str,
    readers: list[int],
    depth: int,
    only: Access | None = None,
) -> int:
    name = state.unused_name(f"{source.name}_{tag}")
    stages, copy = read_through(tuple(state.blocks[n].stage for n in readers), source, name, only)
    for number, stage in zip(readers, stages):
        state.edit(number, stage=stage)
    state.storage[copy.outputs[0]] = Storage(scope)
    added = state.new_number()
    place_before(state, added, Block(name, copy, (), (), ()), readers, depth)
    return added


class _Piece(NamedTuple):
    """A digit of one axis of a packed buffer."""

    position: int  # of the reader's loop that steps it
    dim: int
    stride: int
    extent: int


def _pieces(state: State, reader: Block, access: Access, copy: Block, depth: int) -> list[_Piece]:
    """The digits of the packed region, in the order of the reader's loops."""
    positions: dict[Expr, int] = {d: n for n, d in enumerate(state.leaves(reader.loops[depth:]))}
    bindings = state.bindings(reader)
    pieces = []
    for dim, (index, base, digit) in enumerate(zip(access.indices, copy.bases, copy.digits)):
        relative = index.substitute(bindings) - base
        steps = [
            _Piece(positions[leaf], dim, stride, leaf.extent)
            for leaf, stride in relative.terms.items()
            if isinstance(leaf, Var) and leaf in positions
        ]
        steps.sort(key=lambda piece: (abs(piece.stride), -piece.position))
        strides = [prod(piece.extent for piece in steps[:n]) for n in range(len(steps) + 1)]
        spelt = len(steps) == len(relative.terms) and strides[-1] >= digit.extent
        if steps and spelt and not relative.const and [p.stride for p in steps] == strides[:-1]:
            pieces += steps
        else:
            pieces.append(_Piece(steps[0].position if steps else -1, dim, 1, digit.extent))
    merged: list[_Piece] = []
    for piece in sorted(pieces):
        last = merged[-1] if merged else None
        if last and last.dim == piece.dim and last.stride == piece.stride * piece.extent:
            piece = piece._replace(extent=merged.pop().extent * piece.extent)
        merged.append(piece)
    return merged


def _lay_out(state: State, number: int, pieces: list[_Piece], interleaves: bool) -> None:
    """Store a copy's pieces in this order, and copy them by vectors along the last.

    With `interleaves`, a short last piece is instead written out, as so many rows of vectors.
    """
    copy = state.blocks[number]
    own = copy.loops[copy.depth_of(copy.placed_at) :]
    indices: dict[_Piece, Index] = {}
    loops: dict[_Piece, int] = {}
    for dim, group in groupby(sorted(pieces, key=lambda p: (p.dim, -p.stride)), lambda p: p.dim):
        top, *rest = group
        axis = as_index(copy.stage.axes[dim])
        indices |= {top: axis // top.stride} | {p: axis // p.stride % p.extent for p in rest}
        factors = [-(-copy.digits[dim].extent // top.stride), *(p.extent for p in rest)]
        loops |= zip((top, *rest), split_loop(state, own[dim], factors) if rest else [own[dim]])
    layout = Layout(copy.stage.axes, tuple(indices[piece] for piece in pieces))
    state.edit_storage(copy.stage.outputs[0], layout=layout)
    if not pieces:
        return

    short = interleaves and len(pieces) > 1 and pieces[-1].extent <= MAX_DOT
    vector, *rows = (loops[piece] for piece in pieces[-1 - short :])
    along = list(loops.values())[-1]
    order = [loop for loop in loops.values() if loop not in (vector, *rows)] + [vector, *rows]
    for loop in rows:
        set_kind(state, loop, "unrolled")
    lanes = state.target.vector_bytes // DTYPES[copy.stage.outputs[0].dtype].size
    if not rows and vector != along and state.loops[along].extent >= lanes:
        # The copy transposes. Given a square of it at once, code generation uses shuffles.
        outer, inner = split_loop(state, along, [-(-state.loops[along].extent // lanes), lanes])
        order = [*order[:-2], outer, vector, inner]
        set_kind(state, inner, "unrolled")
    reorder_loops(state, order)
    set_kind(state, vector, "vectorized")
