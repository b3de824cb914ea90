"""Operators that make, measure, rearrange and join tensors."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from tunesmith import te
from tunesmith.errors import ModelError
from tunesmith.ir.dtypes import is_float
from tunesmith.model.assumptions import same
from tunesmith.model.onnx.operator import (
    Op,
    axis_in,
    broadcast_shape,
    cast,
    dtype_of,
    operator,
    put,
)
from tunesmith.model.onnx.operators.elementwise import alike
from tunesmith.model.polynomials import MAX_SIZE, Dim, maximum, minimum, nonnegative, product
from tunesmith.model.tensors import Index, Tensor, compute, constant, empty, padded
from tunesmith.te.value import cast as value


@operator("Constant")
def literal(op: Op) -> Tensor:
    (name,) = (attribute.name for attribute in op.proto.attribute)
    if "string" in name or "sparse" in name:
        raise ModelError(f"its attribute {name} is not supported")
    return constant(op.attribute(name), "float32" if "float" in name else None)


@operator("ConstantOfShape")
def filled(op: Op) -> Tensor:
    return constant(op.attribute("value", np.float32(0)).reshape(())).broadcast(op.known(0))


@operator("Shape")
def shape_of(op: Op) -> Tensor:
    dims = op[0].shape[op.attribute("start", 0) : op.attribute("end", None)]
    return joined([_scalar(dim).reshaped([1]) for dim in dims] or [empty([0], "int64")], 0)


@operator("Size")
def size_of(op: Op) -> Tensor:
    return _scalar(product(op[0].shape))


def _scalar(dim: Dim) -> Tensor:
    return compute([], lambda _: dim)


@operator("Range")
def arange(op: Op) -> Tensor:
    op.ignore("stash_type")
    (start,), (stop,), (step,), dtype = op.known(0), op.known(1), op.fixed(2), op[0].dtype
    if is_float(dtype) and op[0].is_constant and op[1].is_constant:
        return constant(start + step * np.arange(max(0, np.ceil((stop - start) / step))), dtype)
    start, stop, step = (_whole(x) for x in (start, stop, step))
    count = maximum(_steps(stop - start, step), 0)
    return compute([count], lambda i: value(start + i[0] * step).astype(dtype))


def _whole(number: Any) -> Any:
    if isinstance(number, float) and not number.is_integer():
        raise ModelError("a range that depends on sizes must be of whole numbers")
    return int(number) if isinstance(number, float) else number


def _steps(distance: Dim, step: int) -> Dim:
    """How many steps start before the end of a distance."""
    return (distance + step - 1) // step if step > 0 else (-distance - step - 1) // -step


@operator("EyeLike")
def eye(op: Op) -> Tensor:
    element, k = op.attribute("dtype", None), op.attribute("k", 0)
    dtype = dtype_of(element) if element else op[0].dtype
    return compute(op[0].shape, lambda i: (value(i[1] - i[0]) == k).astype(dtype))


@operator("Trilu")
def triangle(op: Op) -> Tensor:
    x, sign = op[0], 1 if op.attribute("upper", 1) else -1
    k = (op.optional(1) or constant(0)).reshaped([])[()]
    return compute(
        x.shape,
        lambda i: te.if_then_else((i[-1] - i[-2] - k) * sign >= 0, x[i], te.const(0, x.dtype)),
    )


@operator("Reshape")
def reshape(op: Op) -> Tensor:
    x, shape, copies = op[0], op.known(1), not op.attribute("allowzero", 0)
    shape = [x.shape[n] if dim == 0 and copies else dim for n, dim in enumerate(shape)]
    if -1 in shape:
        place = shape.index(-1)
        shape[place] = product(x.shape) // product(put(shape, place))
    if any(isinstance(dim, int) and dim < 0 for dim in shape):
        raise ModelError(f"{shape} is no shape")
    same([product(x.shape), product(shape)], "counts of elements")
    return x.reshaped(shape)


@operator("Flatten")
def flatten(op: Op) -> Tensor:
    shape, axis = op[0].shape, op.attribute("axis", 1)
    return op[0].reshaped([product(shape[:axis]), product(shape[axis:])])


@operator("Squeeze")
def squeeze(op: Op) -> Tensor:
    x, given = op[0], op.fixed(1, "axes", None)
    if given is None and not all(isinstance(dim, int) for dim in x.shape):
        raise ModelError("without axes, the rank of its result would depend on the sizes")
    units = [n for n, dim in enumerate(x.shape) if dim == 1]
    axes = units if given is None else [axis_in(axis, x.rank) for axis in given]
    same([1, *(x.shape[axis] for axis in axes)])
    return x.reshaped([dim for n, dim in enumerate(x.shape) if n not in axes])


@operator("Unsqueeze")
def unsqueeze(op: Op) -> Tensor:
    shape, axes = list(op[0].shape), op.fixed(1, "axes")
    for axis in sorted(axis_in(axis, len(shape) + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return op[0].reshaped(shape)


@operator("Transpose")
def transpose(op: Op) -> Tensor:
    return op[0].transposed(op.attribute("perm", range(op[0].rank)[::-1]))


@operator("Expand")
def expand(op: Op) -> Tensor:
    return op[0].broadcast(broadcast_shape(op[0].shape, op.known(1)))


@operator("Tile")
def tile(op: Op) -> Tensor:
    x = op[0]
    shape = [dim * count for dim, count in zip(x.shape, op.known(1), strict=True)]
    return x.view(shape, lambda i: (place % dim for place, dim in zip(i, x.shape)))


@operator("DepthToSpace")
def depth_to_space(op: Op) -> Tensor:
    (n, c, h, w), b = op[0].shape, op.attribute("blocksize")
    if op.choice("mode", "DCR", "CRD") == "DCR":
        blocks = op[0].reshaped([n, b, b, c // (b * b), h, w]).transposed([0, 3, 4, 1, 5, 2])
    else:
        blocks = op[0].reshaped([n, c // (b * b), b, b, h, w]).transposed([0, 1, 4, 2, 5, 3])
    return blocks.reshaped([n, c // (b * b), h * b, w * b])


@operator("SpaceToDepth")
def space_to_depth(op: Op) -> Tensor:
    (n, c, h, w), b = op[0].shape, op.attribute("blocksize")
    order = [0, 3, 5, 1, 2, 4] if op.choice("mode", "DCR", "CRD") == "DCR" else [0, 1, 3, 5, 2, 4]
    blocks = op[0].reshaped([n, c, same([h, h // b * b]) // b, b, same([w, w // b * b]) // b, b])
    return blocks.transposed(order).reshaped([n, c * b * b, h // b, w // b])


@operator("Slice")
def slices(op: Op) -> Tensor:
    x, starts, stops = op[0], op.known(1), op.known(2)
    axes, steps = op.fixed(3, default=range(len(starts))), op.fixed(4, default=[1] * len(starts))
    for axis, start, stop, step in zip(axes, starts, stops, steps, strict=True):
        extent, back = x.shape[axis := axis_in(axis, x.rank)], int(step < 0)
        first = _clamped(start, extent, 0, extent - back)
        count = _steps(_clamped(stop, extent, -back, extent - back) - first, step)
        x = part(x, axis, first, maximum(count, 0) if extent != 0 else 0, step)
    return x


def _clamped(place: Dim, extent: Dim, low: int, high: Dim) -> Dim:
    if isinstance(place, int) and abs(place) >= MAX_SIZE:
        return high if place > 0 else low
    if not nonnegative(place):
        if not nonnegative(-place):
            raise ModelError(f"the sign of the bound {place} depends on the sizes")
        place += extent * minimum(-place, 1)  # Minus a size of 0 is the start.
    return minimum(maximum(place, low), high)


def part(x: Tensor, axis: int, start: Dim, count: Dim, step: int = 1) -> Tensor:
    return x.view(put(x.shape, axis, count), lambda i: put(i, axis, start + i[axis] * step))


@operator("Split")
def split(op: Op) -> list[Tensor]:
    axis, count = op.axis(0), op.attribute("num_outputs", len(op.proto.output))
    extent = op[0].shape[axis]
    most = (extent + count - 1) // count
    sizes = op.known(1, "split", None) or [*[most] * (count - 1), extent - most * (count - 1)]
    same([extent, sum(sizes)])
    return [part(op[0], axis, *pair) for pair in zip(accumulate(sizes, initial=0), sizes)]


@operator("Concat")
def concat(op: Op) -> Tensor:
    return joined(alike(*op.given), op.axis())


def joined(tensors: Sequence[Tensor], axis: int) -> Tensor:
    columns = enumerate(zip(*(tensor.shape for tensor in tensors), strict=True))
    shape = [sum(column) if n == axis else same(column) for n, column in columns]
    parts = [tensor for tensor in tensors if tensor.shape[axis] != 0] or tensors[:1]
    starts = list(accumulate((tensor.shape[axis] for tensor in parts), initial=0))

    def element(i: Index, low: int, high: int) -> Any:
        if high - low == 1:
            return parts[low][
                put(i, axis, 0 if parts[low].shape[axis] == 1 else i[axis] - starts[low])
            ]
        middle = (low + high) // 2
        arms = element(i, low, middle), element(i, middle, high)
        return te.if_then_else(value(i[axis]) < starts[middle], *arms)

    return parts[0] if len(parts) == 1 else compute(shape, lambda i: element(i, 0, len(parts)))


@operator("Pad")
def pad(op: Op) -> Tensor:
    x, pads = op[0], op.known(1)
    axes = [axis_in(axis, x.rank) for axis in op.fixed(3, default=range(x.rank))]
    before, after = [0] * x.rank, [0] * x.rank
    for axis, low, high in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        before[axis], after[axis] = low, high
    mode = op.choice("mode", "constant", "edge", "reflect", "wrap")
    if mode == "constant":
        fill = cast(op.optional(2) or constant(0, x.dtype), x.dtype)  # Old opsets give float32.
        return padded(x, before, after, fill.reshaped([]))
    # What negative pads cut off is not repeated either.
    x = padded(x, [minimum(n, 0) for n in before], [minimum(n, 0) for n in after])
    lows = [maximum(n, 0) for n in before]
    shape = [low + dim + maximum(high, 0) for low, dim, high in zip(lows, x.shape, after)]

    def source(place: Dim, extent: Dim, total: Dim) -> Dim:
        if total == extent or mode == "wrap":
            return place % extent
        if mode == "edge" or extent == 1:
            return minimum(maximum(place, 0), extent - 1)
        turn = place % (2 * extent - 2)
        return minimum(turn, 2 * extent - 2 - turn)

    return compute(
        shape, lambda i: x[tuple(source(p - n, *e) for p, n, *e in zip(i, lows, x.shape, shape))]
    )
