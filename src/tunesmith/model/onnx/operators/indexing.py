"""Operators whose indices come from data. A negative one wraps, and one out of range raises."""

from __future__ import annotations

import operator as python
from collections.abc import Callable, Sequence
from typing import Any

from tunesmith import te
from tunesmith.model.onnx.operator import Op, axis_in, elementwise, operator, put
from tunesmith.model.polynomials import Dim, nonnegative
from tunesmith.model.tensors import Index, Tensor, call, compute, flattened, unflattened
from tunesmith.te.value import cast as value

_REDUCTIONS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "add": (te.sum, python.add),
    "mul": (te.prod, python.mul),
    "max": (te.max, te.max),
    "min": (te.min, te.min),
}


@operator("Gather")
def gather(op: Op) -> Tensor:
    x, places, axis = op[0], op[1], op.axis(0)
    shape, end = put(x.shape, axis, *places.shape), axis + places.rank
    if (known := places.elements()) is not None and known.size == 1:
        place, extent = known.item(), x.shape[axis]
        place += 0 if nonnegative(place) else extent
        if nonnegative(place) and nonnegative(extent - 1 - place):
            return x.view(shape, lambda i: (*i[:axis], place, *i[end:]))
    return compute(shape, lambda i: x[(*i[:axis], places[i[axis:end]], *i[end:])])


@operator("GatherElements")
def gather_elements(op: Op) -> Tensor:
    axis = op.axis(0)
    return compute(op[1].shape, lambda i: op[0][put(i, axis, op[1][i])])


@operator("GatherND")
def gather_points(op: Op) -> Tensor:
    x, places, batch = op[0], op[1], op.attribute("batch_dims", 0)
    depth: Any = places.shape[-1]
    outer = places.rank - 1
    return compute(
        [*places.shape[:-1], *x.shape[batch + depth :]],
        lambda i: x[(*i[:batch], *(places[(*i[:outer], n)] for n in range(depth)), *i[outer:])],
    )


@operator("OneHot")
def one_hot(op: Op) -> Tensor:
    places, values, (depth,) = op[0], op[2], op.known(1)
    depth, axis = int(depth) if isinstance(depth, float) else depth, op.axis(-1, places.rank + 1)

    def element(i: Index) -> Any:
        place = places[put(i, axis)].astype("int64")
        return te.if_then_else(
            (place == i[axis]) | (place + depth == i[axis]), values[1], values[0]
        )

    return compute([*places.shape[:axis], depth, *places.shape[axis:]], element)


@operator("ReverseSequence")
def reverse_sequence(op: Op) -> Tensor:
    x, batch, time = op[0], op.attribute("batch_axis", 1), op.attribute("time_axis", 0)

    def element(i: Index) -> Any:
        length = op[1][i[batch]]
        return x[put(i, time, te.if_then_else(length > i[time], length - 1 - i[time], i[time]))]

    return compute(x.shape, element)


@operator("ScatterElements")
def scatter_elements(op: Op) -> Tensor:
    axis = op.axis(0)
    return _scattered(op, lambda places, i: put(i, axis, places[i]))


@operator("ScatterND")
def scatter_points(op: Op) -> Tensor:
    depth: Any = op[1].shape[-1]
    outer = op[1].rank - 1
    return _scattered(
        op, lambda places, i: (*(places[(*i[:outer], n)] for n in range(depth)), *i[outer:])
    )


def _scattered(op: Op, cell: Callable[[te.Tensor, Index], Sequence[Any]]) -> Tensor:
    """The data, with each update sent to its cell. Without a reduction, the last one wins."""
    data, places, updates = op[0], op[1], op[2]
    reduction = op.choice("reduction", "none", *_REDUCTIONS)
    if 0 in updates.shape:
        return data

    def gathered(like: te.Tensor, places: te.Tensor, updates: te.Tensor) -> te.Tensor:
        def send(*i: Any) -> Any:
            sent = updates[i] if reduction in _REDUCTIONS else flattened(i, updates.shape)
            return tuple(cell(places, i)), sent

        reducer = _REDUCTIONS.get(reduction, (te.max,))[0]
        result: te.Tensor = te.scatter(like.shape, updates.shape, send, reducer, dtype)
        return result

    dtype = data.dtype if reduction in _REDUCTIONS else "int64"
    sent = call(gathered, [data, places, updates], data.shape, dtype)
    if reduction in _REDUCTIONS:
        return elementwise(_REDUCTIONS[reduction][1], data, sent)
    return compute(
        data.shape,
        lambda i: te.if_then_else(sent[i] < 0, data[i], updates[_index(sent[i], updates.shape)]),
    )


def _index(position: Any, shape: Sequence[Dim]) -> Index:
    return tuple(map(value, unflattened(position, shape)))


@operator("TensorScatter")
def scatter_rows(op: Op) -> Tensor:
    cache, update, starts = op[0], op[1], op.optional(2)
    axis, wraps = (
        axis_in(op.attribute("axis", -2), cache.rank),
        op.choice("mode", "linear", "circular"),
    )

    if starts and wraps == "linear":  # Reading a table of the starts that fit checks them.
        fitting = compute([cache.shape[axis] - update.shape[axis] + 1], lambda i: i[0])
        starts = elementwise(fitting.__getitem__, starts)

    def element(i: Index) -> Any:
        row = value(i[axis]) - (starts[i[0]] if starts else 0)
        row = row % cache.shape[axis] if wraps == "circular" else row
        new = (row >= 0) & (row < update.shape[axis])
        return te.if_then_else(new, update[put(i, axis, row)], cache[i])

    return compute(cache.shape, element)
