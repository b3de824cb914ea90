"""Scatters: each point of a domain gives a value to a cell of its own choice."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from math import prod
from typing import Any

from numpy.typing import DTypeLike

from tunesmith.errors import WorkloadError
from tunesmith.ir.expr import Expr, Var
from tunesmith.ir.precision import LONGEST_CHAIN, adds_float32, in_float64
from tunesmith.te import reducers
from tunesmith.te.axes import ReduceAxis, checked, is_index, only_if
from tunesmith.te.folds import Fold, Reduction
from tunesmith.te.reducers import as_tuple
from tunesmith.te.stages import replaced
from tunesmith.te.tensor import Shape, axis_names, compute, extents_of
from tunesmith.te.value import Value, cast, dtype_name


def scatter(
    shape: Shape,
    domain: Shape,
    function: Callable[..., Any],
    reducer: Callable[..., Any] = reducers.sum,
    dtype: DTypeLike | None = None,
    name: str = "scatter",
) -> Any:
    """The tensor in which each cell holds the reduction of the values that are sent to it.

    For each point of `domain`, `function(*point)` gives `(index, value)`. Cells that get no value
    hold the reducer's identity. A tuple of values gives a tuple of tensors.
    """
    extents, sizes = extents_of(shape, name), extents_of(domain, f"the domain of {name}"[:200])
    points = tuple(map(Var, axis_names(function, len(sizes), name), sizes))
    indices, value = _sent(function(*(Value(var, weak=True) for var in points)), extents, name)
    values = [cast(x, None if dtype is None else dtype_name(dtype)) for x in as_tuple(value)]
    values = [cast(x, x.dtype) for x in values]  # A weak float becomes float32.

    # An axis of the domain that goes straight to one of the tensor's has nothing to reduce.
    straight = {
        index.node: dim
        for dim, index in enumerate(indices)
        if isinstance(index.node, Var)
        and index.node in points
        and index.node.extent == extents[dim]
    }
    axes = [ReduceAxis(var, 0) for var in points if var not in straight]
    if reducer is reducers.sum:  # It takes a narrow type only if that is asked for.
        reducer = functools.partial(reducer, dtype=dtype)
    several = isinstance(value, tuple | list)
    given = tuple(values) if several else values[0]
    results = _reductions(reducer, given, axes or [ReduceAxis(Var("unit", 1), 0)])
    fold = results[0].fold
    if prod(axis.extent for axis in fold.axes) > LONGEST_CHAIN and adds_float32(fold.reducer):
        # Other long sums are taken in blocks, which here would each need a copy of all the cells.
        wide = (cast(x, "float64" if x.dtype == "float32" else None) for x in fold.terms)
        fold = Fold(fold.name, in_float64(fold.reducer), tuple(wide), fold.axes)

    def cell(*place: Value) -> Any:
        tests = [
            place[dim] == checked(index, extents[dim])
            for dim, index in enumerate(indices)
            if dim not in straight.values()
        ]
        terms = list(fold.terms)
        if tests:
            terms = only_if(functools.reduce(operator.and_, tests), terms, fold.reducer.identity)
        moved: dict[Expr, Expr] = {var: place[dim].node for var, dim in straight.items()}
        nodes = replaced([term.node for term in terms], moved)
        placed = tuple(Value(node, term.reads) for node, term in zip(nodes, terms))
        whole = Fold(fold.name, fold.reducer, placed, fold.axes)
        pairs = ((Reduction(whole, result.position), result.dtype) for result in results)
        plain = fold is results[0].fold and not any(result.half for result in results)
        outputs = tuple(x if plain else x.astype(dtype) for x, dtype in pairs)
        return outputs if several else outputs[0]

    return compute(extents, cell, name)


def _sent(result: object, extents: tuple[int, ...], name: str) -> tuple[list[Value], object]:
    if not (isinstance(result, tuple | list) and len(result) == 2):
        raise WorkloadError(
            f"the function of {name} must return (index, value), or ((i, j, ...), value)"
        )
    indices = as_tuple(result[0])
    if len(indices) != len(extents) or not all(map(is_index, indices)):
        raise WorkloadError(
            f"{name} has shape {extents}, so each index of its function must be {len(extents)} "
            "integers: use // in place of /, or astype"
        )
    return [cast(index, "int64") for index in indices], result[1]


def _reductions(reducer: Any, values: object, axes: list[ReduceAxis]) -> list[Reduction]:
    results = as_tuple(reducer(values, axis=axes)) if callable(reducer) else ()
    found = [result for result in results if isinstance(result, Reduction)]
    if len(found) < len(results) or len({result.fold for result in found}) != 1:
        raise WorkloadError(
            "the reducer of a scatter is te.sum, te.prod, te.max, te.min, te.argmax, te.argmin or "
            "one from te.comm_reducer; for a mean, scatter the tuple (value, 1) and divide"
        )
    return found
