"""Extents that each call settles, and arithmetic on them.

Such an extent is an `Extent`: an integer, the greatest that it can be, which also holds its size as
an `Index`. So it passes unseen through code that only hands extents on, and whatever is proved of
the greatest values holds for all. Arithmetic that must stay exact goes through this module.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from math import prod
from typing import Any

from tunesmith.ir.dtypes import DTYPES
from tunesmith.ir.expr import Buffer, Const, Expr, Op, Size, Var, walk
from tunesmith.ir.index import (
    ZERO,
    Extent,
    Index,
    as_index,
    bounds,
    combination,
    extreme,
    is_scaled,
    is_structured,
    of_indices,
    product,
    sizes_in,
    variables,
)

Values = Mapping[str, int]  # by the sizes' names

# No call reaches this, since its arrays must fit in memory.
MAX_COMPARED = 1 << 40

_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floordiv": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
    "min": min,
    "max": max,
}


def is_sized(*extents: int) -> bool:
    """Whether any of these extents is settled by each call."""
    return Extent in map(type, extents)


def extent_of(size: Index, most: int | None = None) -> int:
    """The extent that has a size, and is taken never to pass `most`."""
    if not size.terms:
        return size.const
    greatest = _greatest(size)
    # Axes of extent 1 are simplified away, which one that may be empty cannot be.
    return Extent(max(greatest if most is None else min(greatest, most), 2), size)


def capped(most: int, size: Index) -> int:
    """The extent of a digit that has `most` values, of which a call needs no more than `size`."""
    if _greatest(size) > most and most < MAX_COMPARED:
        size = extreme("min", size, as_index(int(most)))
    return Extent(int(most), size) if most > 1 and size.terms else int(most)


def not_negative(extent: int) -> int:
    """An extent that is 0 where its size is less, as that of an empty range may be."""
    return capped(extent, extreme("max", as_index(extent), ZERO))


def volume(extents: Iterable[int]) -> int:
    """The product of some extents."""
    extents = tuple(extents)
    if not is_sized(*extents) or 0 in extents:
        return prod(extents)
    return Extent(prod(extents), functools.reduce(product, map(as_index, extents)))


def bytes_of(buffer: Buffer) -> int:
    """A buffer's `nbytes`, as an extent."""
    return volume((*buffer.shape, DTYPES[buffer.dtype].size))


def total(extents: Iterable[int]) -> int:
    """The sum of some extents."""
    extents = tuple(extents)
    size = combination((as_index(extent), 1) for extent in extents)
    return Extent(sum(extents), size) if size.terms else size.const


def greatest(extents: Iterable[int]) -> int:
    """The largest of some extents, whichever that is in a call."""
    extents = tuple(dict.fromkeys(extents))
    size = functools.reduce(functools.partial(extreme, "max"), map(as_index, extents))
    return Extent(max(extents), size) if size.terms else size.const


def tiles(extent: int, size: int) -> int:
    """How many tiles of a size cover an extent."""
    count = -(-extent // size)
    counted = (as_index(extent) + (size - 1)) // size
    return Extent(count, counted) if count > 1 and counted.terms else count


def number(digits: Sequence[Index], extents: Sequence[int]) -> Index:
    """The number that some digits spell, the most significant first."""
    whole = ZERO
    for digit, extent in zip(digits, extents):
        whole = product(whole, as_index(extent)) + digit
    return whole


def digit_of(whole: Index, extents: Sequence[int], position: int) -> Index:
    """One digit of a number. Dividing a step at a time lets the digits add up to it again."""
    for later in extents[:position:-1]:
        whole = of_indices("floordiv", whole, as_index(later))
    return of_indices("mod", whole, as_index(extents[position])) if position else whole


def ends(index: Index) -> tuple[Index, Index]:
    """The least and the greatest value of an index over its variables, in terms of sizes."""
    parts = [(_atom_ends(atom)[:: 1 if n > 0 else -1], n) for atom, n in index.terms.items()]
    low, high = (combination(((e[side], n) for e, n in parts), index.const) for side in (0, 1))
    return low, high


def _atom_ends(atom: Expr) -> tuple[Index, ...]:
    if is_size(atom):
        return as_index(atom), as_index(atom)
    if isinstance(atom, Var):
        return ZERO, as_index(atom.extent) - 1
    if isinstance(atom, Op) and (is_structured(atom) or is_scaled(atom)):
        a, b = map(as_index, atom.args)
        if atom.name == "mod" and bounds(b)[0] >= 0:
            return ZERO, extreme("max", b - 1, ZERO)
        if atom.name in ("min", "max") or (atom.name != "mod" and bounds(b)[0] >= 0):
            return tuple(of_indices(atom.name, x, y) for x, y in zip(ends(a), ends(b)))
    return tuple(map(as_index, bounds(atom)))


def is_size(expr: Expr) -> bool:
    """Whether an expression is integer arithmetic on sizes and numbers alone."""
    return not variables(expr) and all(
        node.dtype == "int64"
        and (isinstance(node, Size | Const | Index) or getattr(node, "name", "") in _OPERATORS)
        for node in walk([expr])
    )


def normal_size(expr: Expr, leaves: Mapping[Size, Index] = {}) -> Index:
    """Such arithmetic in normal form, with other values for some sizes."""
    done: dict[Expr, Index] = {}
    for node in walk([expr]):
        parts = [done[operand] for operand in node.operands]
        match node:
            case Op(name):
                done[node] = of_indices(name, *parts)
            case Index():
                done[node] = combination(zip(parts, node.terms.values()), node.const)
            case _:
                done[node] = (isinstance(node, Size) and leaves.get(node)) or as_index(node)
    return done[expr]


def as_expression(size: Index) -> Expr:
    """A size in the operations that a workload is written in."""
    parts: list[Expr] = []
    for atom, n in size.terms.items():
        if isinstance(atom, Op):
            atom = atom.with_operands(tuple(as_expression(as_index(arg)) for arg in atom.args))
        parts.append(atom if n == 1 else Op("mul", (atom, Const(n, "int64")), "int64"))
    if size.const or not parts:
        parts.append(Const(size.const, "int64"))
    return functools.reduce(lambda a, b: Op("add", (a, b), "int64"), parts)


def value_at(extent: int | Expr, values: Values) -> int:
    """An extent in one call. A size never passes its own `high`, whatever the call's is."""
    match extent:
        case Extent():
            return value_at(extent.size, values)
        case int():
            return extent
        case Size(name, _, high):
            return min(values[name], high)
        case Index():
            return extent.const + sum([n * value_at(a, values) for a, n in extent.terms.items()])
    assert isinstance(extent, Op)
    return _OPERATORS[extent.name](*(value_at(arg, values) for arg in extent.args))


def sizes_of(extents: Iterable[int]) -> tuple[Size, ...]:
    """The distinct sizes in some extents, in order."""
    return tuple(dict.fromkeys(size for extent in extents for size in sizes_in(as_index(extent))))


def encode_extent(extent: int | Index, sizes: Sequence[Size] | None = None) -> Any:
    """An integer, a size, or `[operator, a, b]` of two of these, as JSON.

    A size is `["size", position]` among `sizes`, or without those `["size", name, low, high]`.
    """

    def encode(node: Expr) -> Any:
        match node:
            case Op(name, args):
                return [name, *map(encode, args)]
            case Size(name, low, high):
                return ["size", name, low, high] if sizes is None else ["size", sizes.index(node)]
        return as_index(node).const

    return encode(as_expression(as_index(extent)))


def decode_extent(data: Any, sizes: Sequence[Size] | None = None, most: int | None = None) -> int:
    """What `encode_extent` wrote. Anything else raises `ValueError`."""

    def decode(data: Any) -> Index:
        match data:
            case int() if type(data) is int and data.bit_length() < 64:
                return as_index(data)
            case ["size", int(position)] if 0 <= position < len(sizes or ()):
                return as_index((sizes or ())[position])
            case ["size", str(name), int(low), int(high)] if sizes is None:
                return as_index(Size(name, low, high))
            case [str(name), a, b] if name in _OPERATORS:
                return of_indices(name, decode(a), decode(b))
        raise ValueError(data)

    return extent_of(decode(data), most)


def _greatest(size: Index) -> int:
    """`bounds` gives up on a product that could wrap, which those of sizes are checked not to."""

    def high(atom: Expr) -> int:
        is_product = isinstance(atom, Op) and atom.name == "mul"
        parts = [_greatest(as_index(arg)) for arg in atom.operands if is_product]
        return prod(parts) if parts else bounds(atom)[1]

    terms = size.terms.items()
    return size.const + sum(n * (high(a) if n > 0 else bounds(a)[0]) for a, n in terms)
