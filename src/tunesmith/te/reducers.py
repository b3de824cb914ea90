"""The reducers, which fold values over reduce axes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, overload

import numpy as np
from numpy.typing import DTypeLike

from tunesmith.errors import WorkloadError
from tunesmith.ir.dtypes import DTYPES, computed_in, is_float
from tunesmith.ir.expr import Const, Expr, Number, Param
from tunesmith.ir.sizes import volume
from tunesmith.ir.stage import Reducer
from tunesmith.ir.validate import check_reducer
from tunesmith.te.axes import Axes, listed, only_if, within_ranges
from tunesmith.te.folds import Fold, Reduction
from tunesmith.te.laws import check_laws, fold_constant
from tunesmith.te.sizes import size_value
from tunesmith.te.value import (
    Operand,
    Value,
    binary,
    cast,
    dtype_name,
    if_then_else,
    is_beyond,
    is_weak,
)
from tunesmith.te.weak import settle

Terms: TypeAlias = "Operand | Sequence[Operand]"
Where: TypeAlias = "Operand | None"

_OPERATORS = {"sum": "add", "prod": "mul"}
_IDENTITIES = {"sum": 0, "prod": 1}


def _fold(
    name: str, reducer: Reducer, terms: Sequence[Value], axis: object, where: Where
) -> tuple[Reduction, ...]:
    halves = [term.half for term in terms]
    terms = [cast(term, term.node.dtype) for term in terms]
    if where is not None:
        terms = only_if(cast(where, "bool"), terms, reducer.identity)
    axes, terms = within_ranges(listed(axis), terms, reducer.identity)
    fold = Fold(name, reducer, tuple(terms), axes)
    return tuple(Reduction(fold, position, half) for position, half in enumerate(halves))


def _operands(dtypes: Sequence[str]) -> list[Value]:
    return [Value(Param(position, dtype)) for position, dtype in enumerate([*dtypes, *dtypes])]


def _limit(name: str, dtype: str) -> Number:
    """The identity of `max` or `min`."""
    if dtype == "bool":
        return name == "min"
    if is_float(dtype):
        return math.inf if name == "min" else -math.inf
    return int(np.iinfo(dtype).max if name == "min" else np.iinfo(dtype).min)


def _terms(name: str, x: Terms, dtype: DTypeLike | None) -> list[Value]:
    terms = [cast(term, None if dtype is None else dtype_name(dtype)) for term in as_tuple(x)]
    if not terms:
        raise WorkloadError(f"{name} was given no values to reduce")
    return [cast(term, term.dtype) for term in terms] if len(terms) > 1 else terms


def _each(name: str, x: Terms, axis: Axes, dtype: DTypeLike | None, where: Where) -> Any:
    """One of the built-in reducers, on a value or on each value of a tuple."""
    terms, operator = _terms(f"te.{name}", x, dtype), _OPERATORS.get(name, name)
    dtypes = [term.node.dtype for term in terms]
    operands = _operands(dtypes)
    identity = (_IDENTITIES[name] if name in _IDENTITIES else _limit(name, t) for t in dtypes)
    reducer = Reducer(
        tuple(fold_constant(cast(number, t).node) for number, t in zip(identity, dtypes)),
        tuple(binary(operator, a, b).node for a, b in zip(operands, operands[len(terms) :])),
    )
    results = _fold(name, reducer, terms, axis, where)
    return results if isinstance(x, tuple | list) else results[0]


@overload
def sum(
    x: Operand, *, axis: Axes, dtype: DTypeLike | None = ..., where: Where = ...
) -> Reduction: ...
@overload
def sum(
    x: Sequence[Operand], *, axis: Axes, dtype: DTypeLike | None = ..., where: Where = ...
) -> tuple[Reduction, ...]: ...
def sum(x: Terms, *, axis: Axes, dtype: DTypeLike | None = None, where: Where = None) -> Any:
    """The sum of `x` over `axis`, in any order, in the type of `x` unless given `dtype`.

    As with every reducer, a tuple of values gives a tuple, and terms count only `where` it holds.
    """
    for term in _terms("te.sum", x, dtype):
        if dtype is None and DTYPES[computed_in(term.dtype)].size < 4:
            raise WorkloadError(
                f"a sum of {term.dtype} would soon overflow: give te.sum a dtype=, such as "
                "'int32', and cast the factors of a product before multiplying them"
            )
    return _each("sum", x, axis, dtype, where)


@overload
def prod(
    x: Operand, *, axis: Axes, dtype: DTypeLike | None = ..., where: Where = ...
) -> Reduction: ...
@overload
def prod(
    x: Sequence[Operand], *, axis: Axes, dtype: DTypeLike | None = ..., where: Where = ...
) -> tuple[Reduction, ...]: ...
def prod(x: Terms, *, axis: Axes, dtype: DTypeLike | None = None, where: Where = None) -> Any:
    """The product of `x` over `axis`, in the type of `x` unless given `dtype`."""
    return _each("prod", x, axis, dtype, where)


def mean(x: Terms, *, axis: Axes, dtype: DTypeLike | None = None, where: Where = None) -> Any:
    """The mean of `x` over `axis`, which is NaN if no term counts. Integers give float64."""
    if dtype is not None and not is_float(dtype_name(dtype)):
        raise WorkloadError(f"te.mean needs a float as its dtype, not {dtype_name(dtype)}")
    terms = [t if is_float(t.dtype) else cast(t, "float64") for t in _terms("te.mean", x, dtype)]
    most = volume(item.var.extent for item in listed(axis))
    count: Operand = size_value(most)
    counter = "int64" if is_beyond(most, "int32") else "int32"
    if any(item.ends for item in listed(axis)):
        *totals, count = sum([*terms, cast(1, counter)], axis=axis, where=where)
    else:
        totals = list(sum(terms, axis=axis, where=where))
        count = count if where is None else sum(1, axis=axis, dtype=counter, where=where)
    means = tuple(
        total / cast(count, total.half or total.node.dtype) for total in map(cast, totals)
    )
    return means if isinstance(x, tuple | list) else means[0]


def max(
    x: Terms,
    y: Operand | None = None,
    /,
    *,
    axis: Axes | None = None,
    dtype: DTypeLike | None = None,
    where: Where = None,
) -> Any:
    """The larger of two values, or the largest `x` over `axis`. NaN wins."""
    return _extreme("max", x, y, axis, dtype, where)


def min(
    x: Terms,
    y: Operand | None = None,
    /,
    *,
    axis: Axes | None = None,
    dtype: DTypeLike | None = None,
    where: Where = None,
) -> Any:
    """The smaller of two values, or the smallest `x` over `axis`. NaN wins."""
    return _extreme("min", x, y, axis, dtype, where)


def _extreme(
    name: str, x: Terms, y: Operand | None, axis: Axes | None, dtype: DTypeLike | None, where: Where
) -> Any:
    if y is None and axis is not None:
        return _each(name, x, axis, dtype, where)
    if y is None or isinstance(x, Sequence) or any(z is not None for z in (axis, dtype, where)):
        raise WorkloadError(f"te.{name} takes either two values, or one value and axis=")
    return binary(name, x, y)


def argmax(x: Operand, *, axis: Axes, where: Where = None) -> Reduction:
    """Where `x` is first NaN, or else first largest: the axis's value, or a flat position."""
    return _arg_extreme("max", cast(x), axis, where)


def argmin(x: Operand, *, axis: Axes, where: Where = None) -> Reduction:
    """Where `x` is first NaN, or else first smallest: the axis's value, or a flat position."""
    return _arg_extreme("min", cast(x), axis, where)


def _arg_extreme(name: str, term: Value, axis: Axes, where: Where) -> Reduction:
    term = cast(term, term.dtype)
    first, *rest = listed(axis)
    if rest and any(item.ends for item in (first, *rest)):
        raise WorkloadError(f"te.arg{name} takes a ragged axis only by itself")
    index = Value(first.var) if rest else first.as_value()
    for item in rest:
        index = index * size_value(item.var.extent) + Value(item.var)
    return _fold(f"arg{name}", arg_reducer(name, term.node.dtype), [index, term], axis, where)[0]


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

    def reduce(x: Terms, *, axis: Axes, where: Where = None) -> Reduction | tuple[Reduction, ...]:
        several = isinstance(x, tuple | list)
        terms = [cast(term, term.dtype) for term in _terms(name, x, None)]
        dtypes = [term.node.dtype for term in terms]
        operands = tuple(_operands(dtypes))
        old, new = operands[: len(terms)], operands[len(terms) :]
        combine = fcombine(old, new) if several else fcombine(*operands)
        reducer = Reducer(
            tuple(map(fold_constant, _typed(fidentity(*dtypes), dtypes, name))),
            _typed(combine, dtypes, name),
        )
        check_reducer(reducer, dtypes, name)
        check_laws(reducer, name)
        results = _fold("reduce", reducer, terms, axis, where)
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
