"""Works out nodes at import: numbers from constants, and polynomials from arithmetic on shapes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from tunesmith.errors import ModelError
from tunesmith.ir.dtypes import is_float
from tunesmith.ir.expr import Const, Expr, Op
from tunesmith.ir.operators import OPERATORS, Array, apply, convert
from tunesmith.model.graph import Alias, Compute, Constant, Node, Read, polys_in
from tunesmith.model.polynomials import (
    FUNCTIONS,
    Apply,
    Atom,
    Axis,
    Dim,
    Poly,
    Symbol,
    atoms,
    nonnegative,
    substituted,
    terms_of,
)

# A node may have this many points more than its sources have elements. Past that it is left to run.
MAX_GROWTH = 1 << 20
# No shape or list of pads is longer.
MAX_SHAPE_ELEMENTS = 64

_ON_DIMS: dict[str, Callable[..., Any]] = FUNCTIONS | {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "abs": lambda x: FUNCTIONS["max"](x, -x),
    **dict.fromkeys(["floor", "ceil", "trunc", "round"], lambda x: x),
}
_REDUCERS_ON_DIMS = {"sum": "add", "prod": "mul", "min": "min", "max": "max"}


def constant(array: Any) -> Constant:
    array = np.asarray(array)
    return Constant(array.shape, array.dtype.name, array)


def folded(node: Compute) -> Node:
    """A constant in its place, or else the node, with its elements if the sizes tell them."""
    points, sources = node.points, node.sources
    if not isinstance(points, int):
        return node
    arrays = [source.array for source in sources if isinstance(source, Constant)]
    if len(arrays) == len(sources) and not _has_sizes(node.body):
        if points <= MAX_GROWTH + sum(array.size for array in arrays):
            return constant(_evaluated(node))
    elif points <= MAX_SHAPE_ELEMENTS and all(elements(s) is not None for s in sources):
        node.known = known = _symbolic(node)
        if known is not None and not any(isinstance(x, Poly) for x in known.flat):
            return constant(known.astype(node.dtype))
    return node


def elements(node: Node) -> Array | None:
    """The elements of a node, as numbers or polynomials, if they are known at import."""
    if isinstance(node, Compute):
        return node.known
    if isinstance(node, Alias) and (known := elements(node.source)) is not None:
        return known.reshape(node.shape)
    return node.array if isinstance(node, Constant) else None


def strided(array: Array, indices: Sequence[Dim], axes: Sequence[Axis]) -> Array | None:
    """A view of what linear indices read, of extent 1 along the axes that they do not use."""
    extents = [axis.extent for axis in axes]
    slopes = [[terms_of(index).get((axis,), 0) for axis in axes] for index in indices]
    starts = [terms_of(index).get((), 0) for index in indices]
    for index, row, start, extent in zip(indices, slopes, starts, array.shape):
        linear = index == sum((n * axis.poly for n, axis in zip(row, axes) if n), start)
        if not (linear and nonnegative(index) and nonnegative(extent - 1 - index)):
            return None
    strides = [sum(row[n] * s for row, s in zip(slopes, array.strides)) for n in range(len(axes))]
    shape: list[Any] = [e if any(row[n] for row in slopes) else 1 for n, e in enumerate(extents)]
    if not all(isinstance(extent, int) for extent in shape):
        return None
    corner: Any = *(slice(start, None) for start in starts), ...
    return np.lib.stride_tricks.as_strided(array[corner], shape, strides, writeable=False)


def tabulated(dim: Dim, values: Mapping[Any, Any]) -> Any:
    """A polynomial, given numbers, arrays or `te` values for its axes and sizes."""

    def value(atom: Atom) -> Any:
        if isinstance(atom, Apply) and atom not in values:
            sides = tabulated(atom.left, values), tabulated(atom.right, values)
            return OPERATORS[atom.name].function(*sides)
        return values[atom]

    return sum(n * prod(map(value, monomial)) for monomial, n in terms_of(dim).items())


def _has_sizes(body: Expr) -> bool:
    return any(isinstance(atom, Symbol) for poly in polys_in(body) for atom in atoms(poly))


def _evaluated(node: Compute) -> Array:
    axes = node.axes + node.taps
    extents: list[Any] = [axis.extent for axis in axes]
    grid = dict(zip(axes, np.ix_(*map(np.arange, extents))))
    done: dict[tuple[Expr, int], tuple[Any, Any]] = {}  # with the mask, which keeps its id taken

    def value(part: Expr, chosen: Any) -> Any:
        if (part, id(chosen)) not in done:
            done[part, id(chosen)] = fresh(part, chosen), chosen
        return done[part, id(chosen)][0]

    def fresh(part: Expr, chosen: Any) -> Any:
        match part:
            case Poly():
                return tabulated(part, grid)
            case Const(number, dtype):
                return convert(number, dtype)
            case Op("select", (test, yes, no), dtype):
                mask = value(test, chosen)
                arms = value(yes, chosen & mask), value(no, chosen & ~mask)
                return apply("select", [mask, *arms], dtype)
            case Op(name, operands, dtype):
                return apply(name, [value(operand, chosen) for operand in operands], dtype)
        assert isinstance(part, Read) and isinstance(part.source, Constant)
        array, dims = part.source.array, part.dims
        if dims is not None and (view := strided(array, dims, axes)) is not None:
            return view
        indices = [value(index, chosen) for index in part.indices]
        for index, extent in zip(indices, array.shape):
            if np.any(chosen & ((index < -extent) | (index >= extent))):
                raise ModelError(f"a constant index is out of range for the extent {extent}")
        return array[tuple(index % extent for index, extent in zip(indices, array.shape))]

    values = np.broadcast_to(value(node.body, np.True_), extents)
    if node.reducer:
        with np.errstate(all="ignore"):
            values = getattr(np, node.reducer)(values.reshape(*node.shape, -1), axis=-1)
    return convert(values, node.dtype)


class _Unknown(Exception):
    """A value depends on the sizes in a way that no polynomial tells."""


def _symbolic(node: Compute) -> Array | None:
    axes = node.axes + node.taps
    extents: list[Any] = [axis.extent for axis in axes]
    try:
        terms = [_scalar(node.body, dict(zip(axes, point))) for point in np.ndindex(*extents)]
        count, results = len(terms) // prod(extents[: len(node.axes)]), []
        for start in range(0, len(terms), count):
            total = terms[start]
            for term in terms[start + 1 : start + count]:
                total = _operation(_REDUCERS_ON_DIMS.get(str(node.reducer)), [total, term], "int64")
            results.append(total)
    except _Unknown:
        return None
    known = np.empty(len(results), object)
    for place, result in enumerate(results):
        known[place] = result
    return known.reshape(extents[: len(node.axes)])


def _scalar(part: Expr, point: Mapping[Axis, int]) -> Any:
    match part:
        case Poly():
            return substituted(part, point)
        case Const(number):
            return number
        case Op("select", (test, yes, no)):
            return _scalar(yes if _scalar(test, point) else no, point)
        case Op("and" | "or" as name, operands, "bool"):
            answers, decisive = [_answer(operand, point) for operand in operands], name == "or"
            if decisive in answers:
                return decisive
            if None in answers:
                raise _Unknown
            return not decisive
        case Op(name, operands, dtype):
            values = [_scalar(operand, point) for operand in operands]
            if any(isinstance(value, Poly) for value in values):
                return _operation(name, values, dtype)
            typed = [convert(value, operand.dtype) for value, operand in zip(values, operands)]
            return apply(name, typed, dtype).item()
    assert isinstance(part, Read)
    index, array = [_scalar(index, point) for index in part.indices], elements(part.source)
    assert array is not None
    if any(isinstance(n, Poly) or not -size <= n < size for n, size in zip(index, array.shape)):
        raise _Unknown
    return array.item(*index)


def _answer(test: Expr, point: Mapping[Axis, int]) -> bool | None:
    try:
        return bool(_scalar(test, point))
    except _Unknown:
        return None


def _operation(name: str | None, values: list[Any], dtype: str) -> Any:
    if not all(isinstance(x, Poly) or float(x).is_integer() for x in values):
        raise _Unknown
    dims = [x if isinstance(x, Poly) else int(x) for x in values]
    if name == "cast" and (is_float(dtype) or dtype in ("int32", "int64")):
        return dims[0]
    if name in _ON_DIMS:
        return _ON_DIMS[name](*dims)
    if name in ("lt", "le", "eq", "ne"):
        gap = dims[1] - dims[0]
        possible = [-1] * (not nonnegative(gap)) + [1] * (not nonnegative(-gap))
        possible += [0] * (not nonnegative(gap - 1) and not nonnegative(-gap - 1))
        answers = {bool(OPERATORS[name].function(0, sign)) for sign in possible}
        if len(answers) == 1:
            return answers.pop()
    raise _Unknown
