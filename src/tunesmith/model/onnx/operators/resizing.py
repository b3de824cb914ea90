"""Operators that sample an image between its points."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

from tunesmith import te
from tunesmith.errors import ModelError
from tunesmith.ir.dtypes import is_float
from tunesmith.model.onnx.operator import Op, axis_in, cast, elementwise, operator, put
from tunesmith.model.onnx.operators.reductions import reduced, widened
from tunesmith.model.polynomials import Dim
from tunesmith.model.tensors import Index, Tensor, compute, reduce
from tunesmith.te.value import Value
from tunesmith.te.value import cast as value

where = te.if_then_else

_ROUNDINGS: dict[str, Callable[[Value], Value]] = {
    "round_prefer_floor": lambda x: te.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: te.floor(x + 0.5),
    "floor": te.floor,
    "ceil": te.ceil,
}
_CENTRED = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel")


def _real(number: Any) -> Value:
    return value(number, "float64")


def _weight(distance: Value, cubic: float | None) -> Value:
    """Of a point at this distance: linear, or by Keys's cubic with this coefficient."""
    d = abs(distance)
    if cubic is None:
        return te.max(1 - d, 0)  # type: ignore[no-any-return]
    near, far = ((cubic + 2) * d - (cubic + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * cubic
    return where(d <= 1, near, where(d < 2, far, 0))


@operator("Resize")
def resize(op: Op) -> Tensor:
    x, mode = op[0], op.choice("mode", "nearest", "linear", "cubic")
    rule = op.choice("coordinate_transformation_mode", *_CENTRED, "align_corners", "asymmetric")
    rounding, cubic = op.choice("nearest_mode", *_ROUNDINGS), op.attribute("cubic_coeff_a", -0.75)
    smooth, inside = op.attribute("antialias", 0), op.attribute("exclude_outside", 0)
    op.ignore("extrapolation_value")  # It is for cropping.
    for axis, size, scale in _resized_axes(op):
        extent = x.shape[axis]
        if size == extent and scale in (None, 1):
            continue
        places = compute([size], functools.partial(_source, rule, extent, size, scale))
        if mode == "nearest":
            repeats = (rule, rounding) == ("asymmetric", "floor") or (
                rule in _CENTRED and rounding.startswith("round")
            )
            if repeats and size == extent * (size // extent) and scale in (None, size // extent):
                x = _repeated(x, axis, size)
            else:
                x = _nearest(x, axis, elementwise(_ROUNDINGS[rounding], places))
            continue
        if smooth and not (isinstance(size, int) and isinstance(extent, int)):
            raise ModelError("antialiasing needs fixed extents")
        shrink = min(scale or size / extent, 1) if smooth else 1
        x = widened(x) if is_float(x.dtype) else cast(x, "float64")
        x = _filtered(x, axis, places, shrink, cubic if mode == "cubic" else None, inside)
    return _rounded(x, op[0].dtype)


def _rounded(x: Tensor, dtype: str) -> Tensor:
    """Interpolated values in their source's type."""
    return cast(elementwise(te.round, x) if is_float(x.dtype) > is_float(dtype) else x, dtype)


def _resized_axes(op: Op) -> list[tuple[int, Any, float | None]]:
    """Each axis with its new extent, and its scale unless that is the ratio of the extents."""
    axes = [axis_in(axis, op[0].rank) for axis in op.attribute("axes", range(op[0].rank))]
    extents: list[Any] = [op[0].shape[axis] for axis in axes]
    policy = op.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    if scales := op.fixed(2, default=[]):
        ratios = [scale.as_integer_ratio() for scale in scales]
        sizes = [extent * top // bottom for extent, (top, bottom) in zip(extents, ratios)]
        return list(zip(axes, sizes, scales, strict=True))
    if policy == "stretch":
        return [(axis, size, None) for axis, size in zip(axes, op.known(3), strict=True)]
    if not all(isinstance(extent, int) for extent in extents):
        raise ModelError("keeping the aspect ratio needs fixed extents")
    scale = (min if policy == "not_larger" else max)(s / e for s, e in zip(op.fixed(3), extents))
    return [(axis, int(scale * extent + 0.5), scale) for axis, extent in zip(axes, extents)]


def _source(rule: str, extent: Dim, size: Dim, scale: float | None, i: Index) -> Value:
    """Where a point of the result lies in the input."""
    at, old, new = map(_real, (i[0], extent, size))
    exact = new if scale is None else old * scale
    if rule == "align_corners":
        return where(new == 1, 0, at * (old - 1) / (new - 1))
    if rule == "asymmetric":
        return at * old / exact
    centred = (at + 0.5) * old / exact - 0.5
    if rule == "half_pixel_symmetric":
        return centred + old / 2 * (1 - new / exact)
    return where(new > 1, centred, 0) if rule == "pytorch_half_pixel" else centred


def _repeated(x: Tensor, axis: int, size: Dim) -> Tensor:
    times = size // x.shape[axis]
    return x.view(put(x.shape, axis, size), lambda i: put(i, axis, i[axis] // times))


def _nearest(x: Tensor, axis: int, places: Tensor) -> Tensor:
    table = elementwise(lambda p: te.clip(p.astype("int64"), 0, x.shape[axis] - 1), places)
    return compute(put(x.shape, axis, *places.shape), lambda i: x[put(i, axis, table[i[axis]])])


def _filtered(
    x: Tensor, axis: int, places: Tensor, shrink: float, cubic: float | None, inside: bool
) -> Tensor:
    reach, last = math.ceil((1 if cubic is None else 2) / shrink), x.shape[axis] - 1
    shape = [*places.shape, 2 * reach]
    taps = compute(shape, lambda i: te.floor(places[i[0]]).astype("int64") + (i[1] + 1 - reach))

    def weight(i: Index) -> Value:
        full = _weight((_real(taps[i]) - places[i[0]]) * shrink, cubic)
        return where((taps[i] >= 0) & (taps[i] <= last), full, 0) if inside else full

    raw = compute(shape, weight)
    weights = elementwise(lambda w, t: (w / t).astype(x.dtype), raw, reduced("sum", raw, [1]))
    table = elementwise(lambda tap: te.clip(tap, 0, last), taps)
    return reduce(
        "sum",
        put(x.shape, axis, shape[0]),
        shape[1:],
        lambda i, k: x[put(i, axis, table[i[axis], k[0]])] * weights[i[axis], k[0]],
    )


@operator("GridSample")
def grid_sample(op: Op) -> Tensor:
    x, grid, corners = widened(op[0]), widened(op[1]), op.attribute("align_corners", 0)
    mode = op.choice("mode", "linear", "bilinear", "nearest", "cubic", "bicubic").removeprefix("bi")
    border = op.choice("padding_mode", "zeros", "border", "reflection")

    def reflected(place: Value, extent: Value) -> Value:
        low, span = (0, extent - 1) if corners else (-0.5, extent)
        return where(span > 0, low + span - abs((place - low) % (2 * span) - span), 0)

    def taps(i: Index, axis: int) -> list[tuple[Value, Value, Value]]:
        """Along one axis: each tap's index, its weight, and whether it counts."""
        unit, extent = grid[(i[0], *i[2:], x.rank - 1 - axis)], value(x.shape[axis], grid.dtype)
        place = (unit + 1) / 2 * (extent - 1) if corners else ((unit + 1) * extent - 1) / 2
        if mode == "nearest":
            place = reflected(place, extent) if border == "reflection" else place
            points = [(te.round(place), te.const(1, grid.dtype))]
        else:
            cubic, steps = (-0.75, range(-1, 3)) if mode == "cubic" else (None, range(2))
            around = (te.floor(place) + step for step in steps)
            points = [(point, _weight(point - place, cubic)) for point in around]
        found = []
        for point, weight in points:
            counts = te.any(border != "zeros", (point >= 0) & (point < extent))
            point = reflected(point, extent) if border == "reflection" else point
            found.append((te.clip(point.astype("int64"), 0, x.shape[axis] - 1), weight, counts))
        return found

    def element(i: Index) -> Value:
        total = te.const(0, x.dtype)
        for corner in itertools.product(*(taps(i, axis) for axis in range(2, x.rank))):
            index, weights, counts = zip(*corner)
            total += where(te.all(*counts), x[(*i[:2], *index)] * math.prod(weights), 0)
        return total.astype(op[0].dtype)

    return compute([*x.shape[:2], *grid.shape[1:-1]], element)
