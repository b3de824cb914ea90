"""Operators that reduce or accumulate along axes."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

from tunesmith import te
from tunesmith.errors import ModelError
from tunesmith.ir.dtypes import DTYPES, is_float
from tunesmith.model.assumptions import same
from tunesmith.model.onnx.operator import Op, axis_in, cast, elementwise, operator, put
from tunesmith.model.onnx.operators.shapes import joined, part
from tunesmith.model.polynomials import minimum, product
from tunesmith.model.tensors import Index, Tensor, call, compute, constant, identity, padded, reduce
from tunesmith.te.value import Value
from tunesmith.te.value import cast as value

# Each of the largest values takes one more pass over them all.
MAX_TOP = 32


def reduced(
    reducer: str, x: Tensor, axes: Collection[int], term: Callable[[Value], Any] = lambda x: x
) -> Tensor:
    """A reduction that keeps its axes, with an extent of 1."""
    over = sorted(axes)

    def element(i: Index, k: Index) -> Any:
        return term(x[tuple(k[over.index(n)] if n in over else i[n] for n in range(x.rank))])

    shape = [1 if n in over else dim for n, dim in enumerate(x.shape)]
    return reduce(reducer, shape, [x.shape[n] for n in over], element)


def mean(x: Tensor, axes: Collection[int], term: Callable[[Value], Any] = lambda x: x) -> Tensor:
    count, total = product(x.shape[axis] for axis in axes), reduced("sum", x, axes, term)
    kind = total.dtype if is_float(total.dtype) else "float64"
    return elementwise(lambda t: (t / value(count).astype(kind)).astype(t.dtype), total)


def widened(x: Tensor) -> Tensor:
    """In a type that sums are taken in."""
    if DTYPES[x.dtype].size >= 4:
        return x
    return cast(x, "float32" if is_float(x.dtype) else "int32")


def _real(x: Tensor) -> Tensor:
    return x if is_float(x.dtype) else cast(x, "float64")


def _log_sum_exp(x: Tensor, axes: Collection[int]) -> Tensor:
    top = elementwise(lambda m: te.if_then_else(te.isinf(m), 0, m), reduced("max", x, axes))
    total = reduced("sum", elementwise(lambda a, m: te.exp(a - m), x, top), axes)
    return elementwise(lambda t, m: te.log(t) + m, total, top)


_REDUCTIONS: dict[str, Callable[[Tensor, Collection[int]], Tensor]] = {
    "ReduceL1": lambda x, axes: reduced("sum", x, axes, abs),
    "ReduceL2": lambda x, axes: elementwise(
        te.sqrt, reduced("sum", _real(x), axes, lambda a: a * a)
    ),
    "ReduceLogSum": lambda x, axes: elementwise(te.log, reduced("sum", _real(x), axes)),
    "ReduceLogSumExp": lambda x, axes: _log_sum_exp(_real(x), axes),
    "ReduceMax": lambda x, axes: reduced("max", x, axes),
    "ReduceMean": mean,
    "ReduceMin": lambda x, axes: reduced("min", x, axes),
    "ReduceProd": lambda x, axes: reduced("prod", x, axes),
    "ReduceSum": lambda x, axes: reduced("sum", x, axes),
    "ReduceSumSquare": lambda x, axes: reduced("sum", x, axes, lambda a: a * a),
}


def _kept(op: Op, result: Tensor, axes: Collection[int]) -> Tensor:
    if op.attribute("keepdims", 1):
        return result
    return result.reshaped([dim for n, dim in enumerate(result.shape) if n not in axes])


@operator(*_REDUCTIONS)
def reduction(op: Op) -> Tensor:
    x, none = op[0], op.attribute("noop_with_empty_axes", 0)
    axes = {axis_in(axis, x.rank) for axis in op.fixed(1, "axes", [])}
    axes = axes if axes or none else set(range(x.rank))
    wide = x if op.kind in ("ReduceMax", "ReduceMin") else widened(x)
    return _kept(op, cast(_REDUCTIONS[op.kind](wide, axes), x.dtype), axes)


@operator("GlobalAveragePool", "GlobalMaxPool")
def global_pool(op: Op) -> Tensor:
    function = _REDUCTIONS["ReduceMax" if op.kind == "GlobalMaxPool" else "ReduceMean"]
    return cast(function(widened(op[0]), range(2, op[0].rank)), op[0].dtype)


@operator("GlobalLpPool")
def global_norm(op: Op) -> Tensor:
    p = op.attribute("p", 2)
    total = reduced("sum", widened(op[0]), range(2, op[0].rank), lambda x: abs(x) ** p)
    return elementwise(lambda t: (t ** (1 / p)).astype(op[0].dtype), total)


@operator("ArgMax", "ArgMin")
def extreme_place(op: Op) -> Tensor:
    x, axis = op[0], op.axis(0)
    if not op.attribute("select_last_index", 0):
        return _kept(op, reduced(op.kind.lower(), x, [axis]), [axis])
    last = x.shape[axis] - 1
    found = reduced(op.kind.lower(), _reversed(x, axis), [axis])
    return _kept(op, elementwise(lambda place: -place + last, found), [axis])


def _reversed(x: Tensor, axis: int) -> Tensor:
    return part(x, axis, x.shape[axis] - 1, x.shape[axis], -1)


@operator("TopK")
def top(op: Op) -> tuple[Tensor, Tensor]:
    x, axis, (count,), largest = op[0], op.axis(-1), op.fixed(1), op.attribute("largest", 1)
    op.ignore("sorted")
    if not 0 < count <= MAX_TOP:
        raise ModelError(f"k must be from 1 to {MAX_TOP}, not {count}")
    same([count, minimum(count, x.shape[axis])], "counts of values")
    place = compute(x.shape, lambda i: i[axis])
    none, reducer = x.shape[axis], "max" if largest else "min"
    values = [reduced(reducer, x, [axis])]
    free = constant(True)  # whether an element has yet to be taken
    places: list[Tensor] = []
    while True:
        hits = elementwise(
            lambda a, best, open, n: te.if_then_else(open & _equal(a, best), n, none),
            *(x, values[-1], free, place),
        )
        places.append(reduced("min", hits, [axis]))
        if len(places) == count:
            return joined(values, axis), joined(places, axis)
        free = elementwise(lambda open, n, taken: open & (n != taken), free, place, places[-1])
        worst = identity(reducer, x.dtype)
        rest = elementwise(lambda a, open, worst=worst: te.if_then_else(open, a, worst), x, free)
        values.append(reduced(reducer, rest, [axis]))


def _equal(a: Value, b: Value) -> Any:
    return (a == b) | (te.isnan(a) & te.isnan(b))


@operator("CumSum", "CumProd")
def accumulated(op: Op) -> Tensor:
    x, back, is_sum = widened(op[0]), op.attribute("reverse", 0), op.kind == "CumSum"
    axis = axis_in(op.fixed(1)[0], x.rank)
    x = _reversed(x, axis) if back else x
    if op.attribute("exclusive", 0):
        shift = put([0] * x.rank, axis, 1)
        x = padded(x, shift, [-n for n in shift], 0 if is_sum else 1)

    def running(tensor: te.Tensor) -> te.Tensor:
        def step(so_far: te.Tensor, *i: Value) -> Value:
            return te.if_then_else(i[axis] > 0, so_far[put(i, axis, i[axis] - 1)], 1) * tensor[i]

        return te.cumsum(tensor, axis, x.dtype) if is_sum else te.scan(tensor.shape, step, x.dtype)

    result = cast(call(running, [x], x.shape, x.dtype), op[0].dtype)
    return _reversed(result, axis) if back else result
