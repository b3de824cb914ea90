"""Chooses the order of each node's axes in memory, and lays constants out as they are read.

A layer puts its output channels innermost, and all else follows what it reads. So an image goes
from layer to layer channels last, whatever order the model was written in.
"""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Hashable, Sequence

from tunesmith.ir.expr import Expr
from tunesmith.model import folding
from tunesmith.model.graph import (
    Alias,
    Compute,
    Constant,
    Node,
    Read,
    as_dim,
    axes_in,
    readers_of,
    rewritten,
)
from tunesmith.model.patterns import (
    Readers,
    factors_of,
    is_elementwise,
    layer_finished_by,
    weights_of,
)
from tunesmith.model.polynomials import Axis, Poly, coefficient, product, sole_atom, terms_of
from tunesmith.model.tensors import flattened

# A layer with fewer input channels reads them as fast from wherever they lie.
MIN_MOVED_CHANNELS = 8


def lay_out(nodes: list[Node]) -> None:
    """Changes the nodes, which are in order, and may put copies between them."""
    readers = defaultdict(list, readers_of(nodes))
    orders: dict[Node, Sequence[int]] = {}
    constants: dict[Hashable, Constant] = {}
    _mark_tables(nodes, readers)
    for node in nodes:
        if isinstance(node, Alias):
            node.source = _copied(node.source) or node.source
        if not isinstance(node, Compute):
            continue
        _follow(node, orders)
        if weights := weights_of(node):
            _gather_channels(node, weights, readers)
        if "arg" not in str(node.reducer):  # Its result counts the terms in their order.
            node.taps = _as_read(node.taps, _main_read(node))
        if not node.pinned:
            axes = _chosen_axes(node, weights)
            orders[node] = _permute(node, [node.axes.index(axis) for axis in axes])
        node.body = rewritten(node.body, functools.partial(_in_read_order, node, constants))


def _mark_tables(nodes: list[Node], readers: Readers) -> None:
    """A language model's embedding is often its last layer's weights too, and the largest."""
    for node in nodes:
        for read in node.reads if isinstance(node, Compute) else ():
            if isinstance(table := read.source, Constant) and read.dims is None:
                table.is_table = table.is_table or any(map(weights_of, readers[table]))


def _permute(node: Compute, order: Sequence[int]) -> Sequence[int]:
    node.axes = tuple(node.axes[n] for n in order)
    node.shape = tuple(node.shape[n] for n in order)
    return order


def _follow(node: Compute, orders: dict[Node, Sequence[int]]) -> None:
    """Brings a node's reads up to date with the new orders of its sources."""

    def moved(part: Expr) -> Expr:
        if isinstance(part, Read) and part.source in orders:
            return Read(part.source, tuple(part.indices[n] for n in orders[part.source]))
        return part

    node.body = rewritten(node.body, moved)


def _main_read(node: Compute) -> Read | None:
    """The read that a node's layout follows: of most axes, and if possible of a node its size."""

    def rank(read: Read) -> tuple[bool, int, bool]:
        settled = isinstance(read.source, Compute) and read.source.elements == node.elements
        return not isinstance(read.source, Constant), len(axes_in(read)), settled

    return max(node.reads, key=rank, default=None)


def _as_read(axes: Sequence[Axis], read: Read | None) -> tuple[Axis, ...]:
    """Axes in the order in which they move a read. One that does not stays behind its neighbour."""
    keys: dict[Axis, tuple[int, int]] = {}
    key = -1, 0
    for axis in axes:
        for dim, index in enumerate(read.indices if read else ()):
            if axis in axes_in(index):
                step = coefficient(as_dim(index) or 0, axis)
                key = dim, -sum(abs(n) << 16 * len(m) for m, n in terms_of(step).items())
        keys[axis] = key
    return tuple(sorted(axes, key=keys.__getitem__))


def _chosen_axes(node: Compute, weights: Read | None) -> Sequence[Axis]:
    if not weights:
        return node.axes if factors_of(node) else _as_read(node.axes, _main_read(node))
    # Later axes of the weights are phases, which stay beside the axes that they are part of.
    runs = itertools.groupby(node.axes, axes_in(weights).__contains__)
    channels = next((list(run) for in_weights, run in runs if in_weights), [])
    return *_as_read([a for a in node.axes if a not in channels], _main_read(node)), *channels


def _gather_channels(node: Compute, weights: Read, readers: dict[Node, list[Node]]) -> None:
    """Has a layer read its input channels from neighbouring places."""
    read = _main_read(node)
    if not read or isinstance(read.source, Constant):
        return
    source, used, dims = read.source, axes_in(weights), range(len(read.indices))
    channels = [n for n in dims if axes_in(read.indices[n]) <= used and source.shape[n] != 1]
    order = [*(n for n in dims if n not in channels), *channels]
    count = product(source.shape[n] for n in channels)
    if order == list(dims) or isinstance(count, Poly) or count < MIN_MOVED_CHANNELS:
        return
    movable = len(readers[source]) == 1 and not layer_finished_by(source, readers)
    copy = source if is_elementwise(source) and movable else copy_of(source)
    node.body = rewritten(node.body, lambda x: Read(copy, read.indices) if x == read else x)
    _follow(node, {copy: _permute(copy, order)})


def copy_of(node: Node) -> Compute:
    axes = tuple(map(Axis, node.shape))
    read = Read(node, tuple(axis.poly for axis in axes))
    return Compute(node.shape, node.dtype, axes, read, label="Transpose")


def _copied(node: Node) -> Node | None:
    """The node of which this one is a copy, byte for byte."""
    if not is_elementwise(node) or not isinstance(read := node.body, Read) or read.dims is None:
        return None
    own = flattened([axis.poly for axis in node.axes], node.shape)
    same = read.source.elements == node.elements and flattened(read.dims, read.source.shape) == own
    return read.source if same else None


def _in_read_order(node: Compute, made: dict[Hashable, Constant], part: Expr) -> Expr:
    """A read of a constant, as a plain read of one that lies in the order of the node's axes."""
    if not isinstance(part, Read) or not isinstance(part.source, Constant) or part.dims is None:
        return part
    array, used = part.source.array, axes_in(part)
    axes = [axis for axis in node.taps + node.axes if axis in used]
    if part.source.is_table:
        return part
    if list(map(sole_atom, part.dims)) == axes and part.source.shape == tuple(
        a.extent for a in axes
    ):
        return part
    view = folding.strided(array, part.dims, axes)
    if view is None or view.size > array.size:
        return part
    key = part.source, view.ctypes.data, view.shape, view.strides
    return Read(made.setdefault(key, folding.constant(view)), tuple(axis.poly for axis in axes))
