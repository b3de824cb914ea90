"""Image pipelines."""

from __future__ import annotations

from collections.abc import Callable
from math import gcd

from numpy.typing import DTypeLike

from tunesmith import te
from tunesmith.errors import WorkloadError
from tunesmith.ir.workload import Workload
from tunesmith.ops.sizes import at_least, floating, wide
from tunesmith.te.value import Value

_HARRIS_SENSITIVITY = 0.04


def resize(
    channels: int,
    height: int,
    width: int,
    out_height: int,
    out_width: int,
    *,
    method: str = "bilinear",
    dtype: DTypeLike = "float32",
) -> Workload:
    """`X (channels, height, width)` resampled with half-pixel centres, and no antialiasing.

    `method` is "bilinear", which goes along the rows and then the columns, or "nearest".
    """
    at_least(1, channels=channels, height=height, width=width)
    at_least(1, out_height=out_height, out_width=out_width)
    if method not in ("bilinear", "nearest"):
        raise WorkloadError(f"method must be 'bilinear' or 'nearest', not {method!r}")
    x = te.placeholder((channels, height, width), dtype, "X")
    shape = (channels, out_height, out_width)
    if method == "nearest":
        y = te.compute(
            shape,
            lambda c, i, j: x[c, _nearest(i, height, out_height), _nearest(j, width, out_width)],
            "Y",
        )
        return Workload([x, y], "resize")
    floating(dtype)
    rows = te.compute(
        (channels, height, out_width),
        lambda c, i, j: _blend(lambda at: wide(x[c, i, at]), j, width, out_width),
        "wide",
    )
    y = te.compute(
        shape,
        lambda c, i, j: _blend(lambda at: rows[c, at, j], i, height, out_height).astype(dtype),
        "Y",
    )
    return Workload([x, y], "resize")


def _fraction(i: Value, slope: int, offset: int, denominator: int) -> tuple[Value, int]:
    """The numerator and denominator of `(slope * i + offset) / denominator` in lowest terms."""
    common = gcd(slope, offset, denominator)
    slope, offset, denominator = (int(term) // common for term in (slope, offset, denominator))
    numerator = i if slope == 1 else slope * i
    if offset:
        numerator = numerator + offset if offset > 0 else numerator - -offset
    return numerator, denominator


def _nearest(i: Value, size: int, out_size: int) -> Value:
    """The pixel that holds the centre of output pixel `i`."""
    numerator, denominator = _fraction(i, 2 * size, size, 2 * out_size)
    return numerator // denominator


def _blend(read: Callable[[Value], Value], i: Value, size: int, out_size: int) -> Value:
    """The line through the two pixels around `(i + 0.5) * size / out_size - 0.5`, at that point."""
    numerator, denominator = _fraction(i, 2 * size, size - out_size, 2 * out_size)
    if denominator == 1:
        return read(numerator)
    low = numerator // denominator
    first, second = read(te.max(low, 0)), read(te.min(low + 1, int(size) - 1))
    weight = (numerator % denominator).astype(first.dtype) * (1 / denominator)
    return first + (second - first) * weight


def harris(height: int, width: int, *, dtype: DTypeLike = "float32") -> Workload:
    """The Harris corner response `(height - 4, width - 4)`: Sobel gradients, then 3x3 box sums."""
    at_least(5, height=height, width=width)
    x = te.placeholder((height, width), floating(dtype), "X")
    inner, outer = (height - 2, width - 2), (height - 4, width - 4)

    def sobel(at: Callable[[int, int], Value]) -> Value:
        return (at(0, 2) - at(0, 0)) + 2.0 * (at(1, 2) - at(1, 0)) + (at(2, 2) - at(2, 0))

    def box(name: str, first: te.Tensor, second: te.Tensor) -> te.Tensor:
        p = te.compute(inner, lambda i, j: first[i, j] * second[i, j], f"p{name}")
        rows = te.compute(
            (outer[0], inner[1]), lambda i, j: p[i, j] + p[i + 1, j] + p[i + 2, j], f"r{name}"
        )
        return te.compute(
            outer, lambda i, j: rows[i, j] + rows[i, j + 1] + rows[i, j + 2], f"s{name}"
        )

    gx = te.compute(inner, lambda i, j: sobel(lambda a, b: wide(x[i + a, j + b])), "gx")
    gy = te.compute(inner, lambda i, j: sobel(lambda a, b: wide(x[i + b, j + a])), "gy")
    xx, yy, xy = box("xx", gx, gx), box("yy", gy, gy), box("xy", gx, gy)

    def response(i: Value, j: Value) -> Value:
        trace = xx[i, j] + yy[i, j]
        determinant = xx[i, j] * yy[i, j] - xy[i, j] * xy[i, j]
        return (determinant - _HARRIS_SENSITIVITY * trace * trace).astype(dtype)

    return Workload([x, te.compute(outer, response, "Y")], "harris")
