"""Tensors as operators see them: views of nodes, so that reshapes and transposes cost nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tunesmith import te
from tunesmith.errors import ModelError
from tunesmith.ir.dtypes import is_float
from tunesmith.ir.expr import Const, Expr
from tunesmith.ir.operators import Array
from tunesmith.model import folding
from tunesmith.model.graph import (
    Alias,
    Call,
    Compute,
    Constant,
    Node,
    Read,
    Shape,
    as_dim,
    as_expr,
    at,
    axes_in,
    polys_in,
)
from tunesmith.model.polynomials import (
    Apply,
    Axis,
    Dim,
    Poly,
    atoms,
    coefficient,
    depth_of,
    divided,
    nonnegative,
    product,
    rejoined,
    substituted,
)
from tunesmith.te.value import Value, cast
from tunesmith.te.value import stored as result_of
from tunesmith.te.value import typed as value_of

# A view whose divisions nest deeper is copied, as each further reshape could double their number.
MAX_NESTED_DIVISIONS = 3

Index = tuple[Any, ...]  # of integers, polynomials and `te` values


@dataclass(frozen=True, slots=True, eq=False)
class Tensor:
    """The element at a point of `axes` is that of `node` at `indices`."""

    node: Node
    axes: tuple[Axis, ...]
    indices: tuple[Dim, ...]

    @property
    def shape(self) -> Shape:
        return tuple(axis.extent for axis in self.axes)

    @property
    def dtype(self) -> str:
        return self.node.dtype

    @property
    def rank(self) -> int:
        return len(self.axes)

    @property
    def is_constant(self) -> bool:
        return isinstance(self.node, Constant)

    def __getitem__(self, index: Any) -> Value:
        items = index if isinstance(index, tuple) else (index,)
        if len(items) != self.rank:
            raise ModelError(f"an input has rank {self.rank}, where {len(items)} is expected")
        indices = [
            as_expr(x) if isinstance(x, int | Poly) else cast(x, "int64").node for x in items
        ]
        dims = [dim for dim in map(as_dim, indices) if dim is not None]
        if len(dims) < len(indices) or any(isinstance(x, Value) for x in items):
            # Indices from data wrap and are checked, against the extents that the operator sees.
            for n, (dim, extent) in enumerate(zip(map(as_dim, indices), self.shape)):
                if isinstance(dim, int) and isinstance(extent, int) and -extent <= dim < 0:
                    indices[n] = as_expr(dim + extent)
            return value_of(Read(self.stored(), tuple(indices)))
        if isinstance(self.node, Constant) and self.node.array.size == 1:
            return value_of(Const(self.node.array.item(), self.dtype))
        return value_of(Read(self.node, tuple(map(as_expr, self._at(dims)))))

    def _at(self, index: Sequence[Dim]) -> tuple[Dim, ...]:
        values = dict(zip(self.axes, index))
        return tuple(substituted(dim, values) for dim in self.indices)

    def view(self, shape: Sequence[Dim], index: Callable[[Index], Iterable[Dim]]) -> Tensor:
        """The tensor whose element at `i` is this one's at `index(i)`."""
        if 0 in shape:
            return empty(shape, self.dtype)
        axes = tuple(map(Axis, shape))
        view = Tensor(self.node, axes, self._at(list(index(_point(axes)))))
        if max(map(depth_of, view.indices), default=0) > MAX_NESTED_DIVISIONS:
            return whole(view.stored())
        return view

    def transposed(self, order: Sequence[int]) -> Tensor:
        if sorted(order) != list(range(self.rank)):
            raise ModelError(f"{list(order)} is no order of {self.rank} axes")
        return Tensor(self.node, tuple(self.axes[n] for n in order), self.indices)

    def reshaped(self, shape: Sequence[Dim]) -> Tensor:
        return self.view(shape, lambda i: unflattened(flattened(i, shape), self.shape))

    def broadcast(self, shape: Sequence[Dim]) -> Tensor:
        return self.view(shape, lambda i: self.aligned(i))

    def aligned(self, index: Index) -> Index:
        """Its own index at a point of a shape that it is broadcast to."""
        if len(index) < self.rank:
            raise ModelError(f"the shape {list(self.shape)} has too many axes to be broadcast")
        return tuple(
            0 if n == 1 else x for n, x in zip(self.shape, index[len(index) - self.rank :])
        )

    def stored(self) -> Node:
        """A node of exactly this shape, in row-major order."""
        if 0 in self.shape:
            return Node(self.shape, self.dtype)
        is_whole = self.node.shape == self.shape and self.indices == _point(self.axes)
        if is_whole and not isinstance(self.node, Compute):
            return self.node
        if (array := self.elements()) is not None and self.is_constant:
            return folding.constant(array)
        axes = tuple(axis for axis in self.axes if axis.extent != 1)
        read = Read(self.node, tuple(map(as_expr, self.indices)))
        copy, _ = _refined(self.dtype, axes, (), None, read)
        copy.pinned, copy.known = True, None if array is None else array.reshape(copy.shape)
        return Alias(self.shape, self.dtype, copy)

    def elements(self) -> Array | None:
        """Its numbers, or polynomials of the sizes, if they are known at import."""
        array = folding.elements(self.node)
        shape: list[Any] = list(self.shape)
        if array is None or any(isinstance(x, Poly) for x in shape):
            return None
        if not array.size:
            return np.empty(shape, array.dtype)
        found = folding.strided(array, self.indices, self.axes)
        if found is None:
            if any(not atom.axes for index in self.indices for atom in atoms(index)):
                return None
            grid = dict(zip(self.axes, np.ix_(*map(np.arange, shape))))
            found = array[(*(folding.tabulated(index, grid) for index in self.indices), ...)]
        return np.broadcast_to(found, shape)


def whole(node: Node) -> Tensor:
    axes = tuple(map(Axis, node.shape))
    return Tensor(node, axes, _point(axes))


def constant(array: Any, dtype: str | None = None) -> Tensor:
    return whole(folding.constant(np.asarray(array, dtype)))


def empty(shape: Sequence[Dim], dtype: str) -> Tensor:
    return Tensor(folding.constant(np.empty(0, dtype)), tuple(map(Axis, shape)), (0,))


def flattened(index: Sequence[Any], shape: Sequence[Dim]) -> Any:
    """The row-major position of an index."""
    position: Any = 0
    for place, extent in zip(index, shape):
        position = position * extent + place
    return rejoined(position) if isinstance(position, Poly) else position


def unflattened(position: Any, shape: Sequence[Dim]) -> list[Any]:
    index: list[Any] = []
    for place in reversed(range(len(shape))):
        outermost = all(extent == 1 for extent in shape[:place]) and shape[place] != 1
        index.insert(0, position if outermost else position % shape[place])
        position = 0 if outermost else position // shape[place]
    return index


def compute(shape: Sequence[Dim], function: Callable[[Index], Any]) -> Tensor:
    """The tensor whose element at the index `i` is `function(i)`."""
    return reduce(None, shape, (), lambda i, _: function(i))


def reduce(
    reducer: str | None,
    shape: Sequence[Dim],
    over: Sequence[Dim],
    term: Callable[[Index, Index], Any],
) -> Tensor:
    """The tensor whose element at `i` folds `term(i, k)` over the indices `k` of a shape."""
    axes, taps = tuple(map(Axis, shape)), tuple(map(Axis, over))
    body, finds = result_of(term(_point(axes), _point(taps))).node, "arg" in str(reducer)
    dtype = "int64" if finds else body.dtype
    if 0 in shape:
        return empty(shape, dtype)
    if 0 in over or (finds and product(over) == 1):
        return constant(identity(reducer, dtype), dtype).broadcast(shape)
    used = axes_in(body)
    kept = tuple(axis for axis in axes if axis in used)  # The others are broadcast.
    taps = tuple(tap for tap in taps if tap.extent != 1)
    node, indices = _refined(dtype, kept, taps, reducer if taps else None, body)
    return Tensor(folding.folded(node), axes, indices)


def padded(
    x: Tensor, before: Sequence[Dim], after: Sequence[Dim], fill: Tensor | float = 0
) -> Tensor:
    """`x` with a border on each axis, or with a part cut off where that is negative."""
    shape = [low + dim + high for low, dim, high in zip(before, x.shape, after, strict=True)]
    border = fill if isinstance(fill, Tensor) else constant(fill, x.dtype)
    if all(nonnegative(-n) for n in (*before, *after)):
        return x.view(shape, lambda i: (place - low for place, low in zip(i, before)))
    if 0 in x.shape:
        return border.broadcast(shape)

    def element(i: Index) -> Value:
        source = [place - low for place, low in zip(i, before)]
        gaps = (gap for place, dim in zip(source, x.shape) for gap in (place, dim - 1 - place))
        inside = te.all(*(cast(gap) >= 0 for gap in gaps if not nonnegative(gap)))
        index = tuple(0 if dim == 1 else place for place, dim in zip(source, x.shape))
        return te.if_then_else(inside, x[index], border[()])

    return compute(shape, element)


def call(
    function: Callable[..., te.Tensor], operands: Sequence[Tensor], shape: Sequence[Dim], dtype: str
) -> Tensor:
    """What a function makes of `te` tensors."""
    if 0 in shape:
        return empty(shape, dtype)
    return whole(Call(tuple(shape), dtype, function, [each.stored() for each in operands]))


def _point(axes: Iterable[Axis]) -> tuple[Dim, ...]:
    return tuple(0 if axis.extent == 1 else axis.poly for axis in axes)


def identity(reducer: str | None, dtype: str) -> Any:
    """What a reducer makes of no terms."""
    if reducer not in ("min", "max"):
        return reducer == "prod"
    if is_float(dtype) or dtype == "bool":
        return np.inf if reducer == "min" else -np.inf if is_float(dtype) else False
    return int(np.iinfo(dtype).max if reducer == "min" else np.iinfo(dtype).min)


def _refined(
    dtype: str, axes: tuple[Axis, ...], taps: tuple[Axis, ...], reducer: str | None, body: Expr
) -> tuple[Compute, tuple[Dim, ...]]:
    """A node whose axes are split until no index divides them, and its index for the given axes."""
    places: dict[Axis, Dim] = {axis: axis.poly for axis in axes}
    while split := _split(body):
        axis, inner = split
        parts = Axis(axis.extent // inner), Axis(inner)
        body = at(body, {axis: parts[0].poly * inner + parts[1].poly})
        axes, taps = (
            tuple(part for old in each for part in (parts if old is axis else (old,)))
            for each in (axes, taps)
        )
        if axis in places:
            places |= {parts[0]: places[axis] // inner, parts[1]: places[axis] % inner}
    node = Compute(tuple(axis.extent for axis in axes), dtype, axes, body, taps, reducer)
    return node, tuple(places[axis] for axis in axes)


def _split(body: Expr) -> tuple[Axis, Dim] | None:
    """An axis, and the extent of an inner part of it that would spare a division."""
    for atom in (atom for poly in polys_in(body) for atom in atoms(poly)):
        if isinstance(atom, Apply) and atom.name in ("floordiv", "mod"):
            for axis in sorted(atom.axes):
                if (step := coefficient(atom.left, axis)) != 0:
                    inner, rest = divided(atom.right, step)
                    outer, left = divided(axis.extent, inner) if rest == 0 else (1, 1)
                    if left == 0 and 1 not in (inner, outer) and nonnegative(inner):
                        return axis, inner
    return None
