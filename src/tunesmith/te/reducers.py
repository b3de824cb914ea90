"""Reduce axes, and the reducers that fold values over them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeAlias, overload

import numpy as np
from numpy.typing import DTypeLike

from tunesmith.errors import WorkloadError
from tunesmith.ir.dtypes import DTYPES, is_float
from tunesmith.ir.expr import Const, Expr, Number, Param, Var
from tunesmith.ir.stage import Reducer
from tunesmith.ir.validate import check_name, check_reducer, check_shape, shown
from tunesmith.te.laws import check_laws, fold_constant
from tunesmith.te.value import (
    Operand,
    Symbolic,
    Value,
    binary,
    cast,
    dtype_name,
    if_then_else,
    is_weak,
)
from tunesmith.te.weak import settle


@dataclass(frozen=True, slots=True, eq=False)
class ReduceAxis(Symbolic):
    """An axis to reduce over, whose values start at `start`."""

    var: Var
    start: int

    def as_value(self) -> Value:
        position = Value(self.var, weak=True)
        return position + self.start if self.start else position


Axes: TypeAlias = ReduceAxis | Sequence[ReduceAxis]


@dataclass(frozen=True, slots=True, eq=False)
class Fold:
    """Terms, and how they are reduced."""

    reducer: Reducer
    terms: tuple[Value, ...]
    axes: tuple[Var, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Reduction(Symbolic):
    """One of the results of a fold, for `compute` to make a tensor of."""

    fold: Fold = field(repr=False)
    position: int = 0

    def as_value(self) -> NoReturn:
        raise WorkloadError(
            "a reduction must be the whole body of a te.compute: give it a compute of its own, "
            "and use that tensor here"
        )


def is_integer(number: object) -> bool:
    """Whether `number` can be a size."""
    return isinstance(number, int | np.integer) and not isinstance(number, bool)


def reduce_axis(dom: tuple[int, int], name: str = "k") -> ReduceAxis:
    """An axis to reduce over, which runs through `range(*dom)`."""
    if not (isinstance(dom, tuple | list) and len(dom) == 2 and all(map(is_integer, dom))):
        raise WorkloadError(f"a reduce axis takes two integers (start, stop), not {shown(dom)}")
    start, stop = map(int, dom)
    check_name(name)
    if start >= stop:
        raise WorkloadError(f"the range {shown(dom)} of the reduce axis {name} is empty")
    check_shape((stop - start,), name)
    return ReduceAxis(Var(name, stop - start), start)


def _axes(axis: object) -> tuple[ReduceAxis, ...]:
    axes = tuple(axis) if isinstance(axis, list | tuple) else (axis,)
    if not axes or not all(isinstance(item, ReduceAxis) for item in axes):
        raise WorkloadError("axis= takes an axis from te.reduce_axis, or a list of them")
    if len({item.var for item in axes}) < len(axes):
        raise WorkloadError("axis= lists a reduce axis twice")
    return axes


def _fold(reducer: Reducer, terms: Sequence[Value], axis: object) -> Fold:
    return Fold(reducer, tuple(terms), tuple(item.var for item in _axes(axis)))


def _operands(dtypes: Sequence[str]) -> list[Value]:
    return [Value(Param(position, dtype)) for position, dtype in enumerate([*dtypes, *dtypes])]


def _limit(name: str, dtype: str) -> Number:
    """The identity of `max` or `min`."""
    if dtype == "bool":
        return name == "min"
    if is_float(dtype):
        return math.inf if name == "min" else -math.inf
    return int(np.iinfo(dtype).max if name == "min" else np.iinfo(dtype).min)


def _simple(name: str, term: Value, identity: Number, axis: object) -> Reduction:
    combine = binary(name, *_operands([term.node.dtype]))
    reducer = Reducer((fold_constant(cast(identity, term.node.dtype).node),), (combine.node,))
    return Reduction(_fold(reducer, [term], axis))


def _term(x: Operand, dtype: DTypeLike | None) -> Value:
    return cast(x, None if dtype is None else dtype_name(dtype))


def sum(x: Operand, *, axis: Axes, dtype: DTypeLike | None = None) -> Reduction:
    """The sum of `x` over `axis`, in any order, in the type of `x` unless given `dtype`."""
    term = _term(x, dtype)
    if dtype is None and DTYPES[term.dtype].size < 4:
        raise WorkloadError(
            f"a sum of {term.dtype} would soon overflow: give te.sum a dtype=, such as 'int32', "
            "and cast the factors of a product before multiplying them"
        )
    return _simple("add", term, 0, axis)


def prod(x: Operand, *, axis: Axes, dtype: DTypeLike | None = None) -> Reduction:
    """The product of `x` over `axis`, in the type of `x` unless given `dtype`."""
    return _simple("mul", _term(x, dtype), 1, axis)


@overload
def max(x: Operand, y: Operand, /) -> Value: ...
@overload
def max(x: Operand, /, *, axis: Axes, dtype: DTypeLike | None = None) -> Reduction: ...
def max(
    x: Operand,
    y: Operand | None = None,
    /,
    *,
    axis: Axes | None = None,
    dtype: DTypeLike | None = None,
) -> Value | Reduction:
    """The larger of two values, or the largest `x` over `axis`. NaN wins."""
    return _extreme("max", x, y, axis, dtype)


@overload
def min(x: Operand, y: Operand, /) -> Value: ...
@overload
def min(x: Operand, /, *, axis: Axes, dtype: DTypeLike | None = None) -> Reduction: ...
def min(
    x: Operand,
    y: Operand | None = None,
    /,
    *,
    axis: Axes | None = None,
    dtype: DTypeLike | None = None,
) -> Value | Reduction:
    """The smaller of two values, or the smallest `x` over `axis`. NaN wins."""
    return _extreme("min", x, y, axis, dtype)


def _extreme(
    name: str, x: Operand, y: Operand | None, axis: Axes | None, dtype: DTypeLike | None
) -> Value | Reduction:
    if y is not None and axis is None and dtype is None:
        return binary(name, x, y)
    if y is not None or axis is None:
        raise WorkloadError(f"te.{name} takes either two values, or one value and axis=")
    term = _term(x, dtype)
    return _simple(name, term, _limit(name, term.dtype), axis)


def argmax(x: Operand, *, axis: Axes) -> Reduction:
    """Where `x` is first NaN, or else first largest: the axis's value, or a flat position."""
    return _arg_extreme("max", cast(x), axis)


def argmin(x: Operand, *, axis: Axes) -> Reduction:
    """Where `x` is first NaN, or else first smallest: the axis's value, or a flat position."""
    return _arg_extreme("min", cast(x), axis)


def _arg_extreme(name: str, term: Value, axis: Axes) -> Reduction:
    term = cast(term, term.dtype)
    first, *rest = _axes(axis)
    index = Value(first.var) if rest else first.as_value()
    for item in rest:
        index = index * item.var.extent + Value(item.var)
    return Reduction(_fold(arg_reducer(name, term.dtype), [index, term], axis))


@functools.cache
def arg_reducer(name: str, dtype: str) -> Reducer:
    """The reducer of (index, value) pairs that finds the first `max` or `min`.

    It picks the greater of two pairs in a total order, so every grouping gives the same answer.
    The identity has the last index, and thus loses even to a term that equals its value.
    """

    def beats(a: Value, b: Value) -> Value:
        further = a > b if name == "max" else a < b
        return further | ((a != a) & (b == b)) if is_float(dtype) else further

    index, value, new_index, new_value = _operands(["int64", dtype])
    take = beats(new_value, value) | ((new_index < index) & ~beats(value, new_value))
    return Reducer(
        (Const(_limit("min", "int64"), "int64"), Const(_limit(name, dtype), dtype)),
        (if_then_else(take, new_index, index).node, if_then_else(take, new_value, value).node),
    )


def comm_reducer(
    fcombine: Callable[[Any, Any], Any], fidentity: Callable[..., Any], name: str = "reduce"
) -> Callable[..., Any]:
    """A reducer of your own, to be called like `te.sum` on a value or on a tuple of values.

    `fcombine(x, y)` joins two values, or two tuples. `fidentity(*dtypes)` gives what changes
    nothing when joined. Schedules regroup the terms freely, so the laws are tried on samples.
    """
    if not (callable(fcombine) and callable(fidentity)):
        raise WorkloadError("te.comm_reducer takes two functions: fcombine and fidentity")

    def reduce(x: Operand | Sequence[Operand], *, axis: Axes) -> Reduction | tuple[Reduction, ...]:
        several = isinstance(x, tuple | list)
        terms = [cast(term, cast(term).dtype) for term in as_tuple(x)]
        dtypes = [term.dtype for term in terms]
        if not terms:
            raise WorkloadError(f"{name} was given no values to reduce")
        operands = tuple(_operands(dtypes))
        old, new = operands[: len(terms)], operands[len(terms) :]
        combine = fcombine(old, new) if several else fcombine(*operands)
        reducer = Reducer(
            tuple(map(fold_constant, _typed(fidentity(*dtypes), dtypes, name))),
            _typed(combine, dtypes, name),
        )
        check_reducer(reducer, dtypes, name)
        check_laws(reducer, name)
        fold = _fold(reducer, terms, axis)
        results = tuple(Reduction(fold, position) for position in range(len(terms)))
        return results if several else results[0]

    return reduce


def as_tuple(items: object) -> tuple[object, ...]:
    """A list or tuple's items, or else the one thing given."""
    return tuple(items) if isinstance(items, tuple | list) else (items,)


def _typed(results: object, dtypes: list[str], name: str) -> tuple[Expr, ...]:
    items = as_tuple(results)
    if len(items) != len(dtypes):
        raise WorkloadError(f"{name} reduces {len(dtypes)} values, but gives {len(items)}")
    # Only what has no type of its own is converted: a mismatch of types is the user's to resolve.
    values = [cast(item, dtype if is_weak(item) else None) for item, dtype in zip(items, dtypes)]
    return settle([value.node for value in values], {}, "float32").values
