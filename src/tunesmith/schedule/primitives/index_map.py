"""Index maps: from a user's function to plain data that a trace can hold, and on to a layout."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from tunesmith.ir.bounds import MAX_ENUMERATED
from tunesmith.ir.expr import Var
from tunesmith.ir.index import Index, as_index, bounds, variables
from tunesmith.ir.simplify import tabulate
from tunesmith.ir.sizes import is_sized
from tunesmith.schedule.refusal import Refusal
from tunesmith.schedule.state import Layout
from tunesmith.schedule.trace import map_values, storable

MAX_PADDING = 1 << 16  # elements that a layout may add, beyond making the buffer 16 times as large
_ALLOWED = "it may add and subtract indices, and use *, // and % with constants"


def _recording(sign: str, reflected: bool = False) -> Callable[[_Symbol, Any], _Symbol]:
    def record(self: _Symbol, other: Any) -> _Symbol:
        operands = [self.data, other.data if isinstance(other, _Symbol) else other]
        return _Symbol([sign, *operands[:: -1 if reflected else 1]])

    return record


class _Symbol:
    """Stands for an index while a map is called, and records what is done to it."""

    def __init__(self, data: Any) -> None:
        self.data = data

    __add__, __radd__ = _recording("+"), _recording("+", reflected=True)
    __sub__, __rsub__ = _recording("-"), _recording("-", reflected=True)
    __mul__ = __rmul__ = _recording("*")
    __floordiv__, __mod__ = _recording("//"), _recording("%")

    def __neg__(self) -> _Symbol:
        return self * -1

    def __bool__(self) -> bool:
        raise TypeError("an index has no truth value")

    def __eq__(self, other: object) -> bool:
        raise TypeError("indices cannot be compared")


def as_data(index_map: Any, rank: int) -> Any:
    """A map as a list of trees such as `["//", ["axis", 0], 4]`."""
    if callable(index_map):
        symbols = [_Symbol(["axis", dim]) for dim in range(rank)]
        try:
            inspect.signature(index_map).bind(*symbols)
            results = index_map(*symbols)
        except TypeError as error:
            raise Refusal(
                f"the index map does not work on {rank} indices: {error}", _ALLOWED
            ) from None
        results = results if isinstance(results, list | tuple) else [results]
        index_map = [result.data if isinstance(result, _Symbol) else result for result in results]
    return map_values(index_map, storable)


def layout_of(data: Any, shape: tuple[int, ...]) -> Layout:
    """The layout that a map gives a buffer, once it is known to be one to one."""
    axes = tuple(Var(f"i{dim}", extent) for dim, extent in enumerate(shape))

    def read(tree: Any) -> Index:
        match tree:
            case int() if abs(tree) < 1 << 40:
                return as_index(int(tree))
            case ["axis", int(dim)] if 0 <= dim < len(axes):
                return as_index(axes[dim])
            case ["+" | "-" as sign, a, b]:
                return read(a) + read(b) * (1 if sign == "+" else -1)
            case ["*" | "//" | "%" as sign, a, int(n)] if abs(n) < 1 << 40 and (
                n > 0 or sign == "*"
            ):
                apply = {"*": operator.mul, "//": operator.floordiv, "%": operator.mod}[sign]
                return as_index(apply(read(a), n))
        raise Refusal(f"the index map cannot use {tree!r:.60}", _ALLOWED)

    if not isinstance(data, list):
        raise Refusal(f"the index map must be a function, not {data!r:.60}")
    indices = tuple(map(read, data))
    ranges = [bounds(index) for index in indices]
    if any(low < 0 for low, _ in ranges):
        raise Refusal("the index map can give a negative index", "add a constant to it")
    if prod(high + 1 for _, high in ranges) > 16 * prod(shape) + MAX_PADDING:
        raise Refusal("the index map leaves far more padding than data", "use smaller constants")
    _check_one_to_one(axes, indices)
    return Layout(axes, indices)


def _check_one_to_one(axes: tuple[Var, ...], indices: tuple[Index, ...]) -> None:
    """Try every point, separately for each group of axes that the map mixes."""
    groups = [{axis} for axis in axes]
    for used in map(variables, indices):
        mixed = set().union(*(group for group in groups if group & used))
        groups = [group for group in groups if not group & used] + [mixed]
    for group in groups:
        if all(as_index(axis) in indices for axis in group):  # They are only moved.
            continue
        count = prod(axis.extent for axis in group)
        if count > MAX_ENUMERATED and is_sized(*(axis.extent for axis in group)):
            raise Refusal(
                "an axis that it cuts or mixes needs a fixed extent", "only move that one"
            )
        if count > MAX_ENUMERATED:
            raise Refusal(
                f"the index map mixes axes with {count} points, too many to check",
                f"the limit is {MAX_ENUMERATED}",
            )
        grid = dict(zip(group, np.ix_(*(np.arange(axis.extent) for axis in group))))
        places = np.zeros([axis.extent for axis in group], "int64")
        for index in indices:
            if variables(index) & group:
                places = places * (bounds(index)[1] + 1) + tabulate(index, grid)
        if np.unique(places).size < count:
            raise Refusal("the index map sends two elements to one place", "it must be one to one")
