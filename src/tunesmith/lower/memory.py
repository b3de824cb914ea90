"""Where each element of an intermediate buffer is kept."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from math import gcd, prod

from tunesmith.ir.access import dense_strides
from tunesmith.ir.dtypes import DTYPES
from tunesmith.ir.expr import Buffer, Load, Var
from tunesmith.ir.index import ZERO, Index, as_index, bounds, variables
from tunesmith.ir.sizes import capped, ends, is_sized, not_negative, volume
from tunesmith.lower.nodes import Allocate
from tunesmith.schedule.legality import ring_of
from tunesmith.schedule.region import Span, storage_depth, written_region
from tunesmith.schedule.state import Block, Layout, State, Storage
from tunesmith.target import CACHE_LINE

# Rows this far apart fall on a few sets of the L1 cache, and evict each other.
ALIASING_BYTES = 1024
# Storage that cannot pass this size is laid out for the greatest sizes, so its strides are fixed.
MAX_FIXED_BYTES = 256 << 10


@dataclass(frozen=True, slots=True)
class Memory:
    """The storage of one region of a buffer."""

    buffer: Buffer  # with the stored shape
    scope: str
    strides: tuple[int, ...]
    region: tuple[Span, ...]
    layout: Layout | None
    ring: int | None  # the axis whose indices wrap around
    contents: Hashable = None

    def place(self, indices: Sequence[Index]) -> Load:
        """The stored element for indices of the whole buffer."""
        return Load(self.buffer, tuple(self.stored_indices(indices)))

    def stored_indices(self, indices: Sequence[Index]) -> list[Index]:
        relative = [index - span.start for index, span in zip(indices, self.region)]
        if self.ring is not None:
            relative[self.ring] %= self.region[self.ring].size
        if self.layout:
            values = dict(zip(self.layout.axes, relative))
            relative = [index.substitute(values) for index in self.layout.indices]
        return relative

    @property
    def allocation(self) -> Allocate:
        return Allocate(self.buffer, self.scope, self.strides, self.contents)


def block_memory(state: State, number: int, buffer: Buffer) -> Memory:
    """The storage of an intermediate that a block writes."""
    block, storage = state.blocks[number], state.storage_of(buffer)
    if block.rolling is None:
        region = written_region(state, block, storage_depth(state, number))
        if storage.ring:
            region[storage.ring[0]] = Span(ZERO, storage.ring[1])
        return _memory(
            state, buffer.name, buffer, region, storage, storage.ring and storage.ring[0]
        )
    region = written_region(state, block, block.depth_of(block.rolling))
    window, *_ = ring_of(state, number)
    axis, size = storage.ring or (window.axis, ring_size(window.size))
    region[axis] = Span(ZERO, min(size, int(buffer.shape[axis])))
    return _memory(state, buffer.name, buffer, region, storage, axis)


def ring_size(rows: int) -> int:
    """A power of two, so that a mask wraps the indices."""
    return 1 << (rows - 1).bit_length()


def accumulator_memory(state: State, block: Block, buffer: Buffer) -> Memory:
    """The local tile of `accumulate_at`, with the axis of the vector loop last."""
    depth = block.depth_of(block.accumulator)
    lanes = set(state.leaves(n for n in block.loops if state.loops[n].kind == "vectorized"))
    bindings, axes = state.bindings(block), block.stage.axes
    order = sorted(axes, key=lambda axis: not lanes.isdisjoint(bindings[axis].terms))
    inner = set(state.leaves(block.loops[depth:]))

    def step(axis: Var) -> int:
        """How far apart the tile's points are along an axis. The gaps take no room."""
        terms = bindings[axis].terms.items()
        return gcd(*(n if type(a) is Var else 1 for a, n in terms if variables(a) & inner)) or 1

    storage = Storage("local", Layout(axes, tuple(as_index(axis) // step(axis) for axis in order)))
    return _memory(
        state, f"{buffer.name}_tile", buffer, written_region(state, block, depth), storage
    )


def total_memory(state: State, block: Block, buffer: Buffer, depth: int) -> Memory:
    """Room for what a block computes under `depth` loops, with float64 in place of float32."""
    wide = replace(buffer, dtype="float64" if buffer.dtype == "float32" else buffer.dtype)
    return _memory(
        state, f"{buffer.name}_total", wide, written_region(state, block, depth), Storage()
    )


def _memory(
    state: State,
    name: str,
    buffer: Buffer,
    region: list[Span],
    storage: Storage,
    ring: int | None = None,
) -> Memory:
    shape = tuple(span.size for span in region)
    if layout := storage.layout:
        inside = {axis: as_index(Var(axis.name, n)) for axis, n in zip(layout.axes, shape)}
        shape = tuple(_reach(index.substitute(inside)) for index in layout.indices)
    shape = stored_shape(shape, buffer.dtype)
    # Where shared memory is no memory of its own, it stands for rows that suit the caches.
    padded = storage.scope == "shared" and not state.target.gpu
    strides = _strides(shape, DTYPES[buffer.dtype].size, storage, padded)
    stored = Buffer(name, shape, buffer.dtype)
    return Memory(stored, storage.scope, strides, tuple(region), layout, ring)


def _reach(index: Index) -> int:
    """The extent that holds every value of an index."""
    most = bounds(index)[1] + 1
    sized = is_sized(*(variable.extent for variable in variables(index)))
    return capped(most, ends(index)[1] + 1) if sized else most


def stored_shape(shape: tuple[int, ...], dtype: str) -> tuple[int, ...]:
    """The shape in which to keep a region, which follows its sizes only if it can be large."""
    if not is_sized(*shape) or prod(shape) * DTYPES[dtype].size <= MAX_FIXED_BYTES:
        return tuple(map(int, shape))
    return tuple(map(not_negative, shape))


def _strides(shape: tuple[int, ...], item: int, storage: Storage, padded: bool) -> tuple[int, ...]:
    if not padded and not storage.alignments:
        return dense_strides(shape)
    alignments = {axis: (factor, offset) for axis, factor, offset in storage.alignments}
    strides, stride = [], 1
    for axis in reversed(range(len(shape))):
        if padded and axis < len(shape) - 1:
            stride = _aligned(stride, line := CACHE_LINE // item, 0)
            if is_sized(stride) or stride * item % ALIASING_BYTES == 0:
                stride = _aligned(stride, 2 * line, line)
        if axis in alignments:
            stride = _aligned(stride, *alignments[axis])
        strides.append(stride)
        stride = volume((stride, shape[axis]))
    return tuple(strides[::-1])


def _aligned(stride: int, factor: int, offset: int) -> int:
    """The next stride that is `offset` modulo `factor`."""
    size = (as_index(stride) + (factor - 1 - offset)) // factor * factor + offset
    return capped(stride + (offset - stride) % factor, size)
