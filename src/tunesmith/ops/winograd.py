"""Winograd's 3x3 convolution, which needs up to four times fewer products than the direct one.

A square of outputs is a product of polynomials, which are evaluated at 0, at pairs of points
`p` and `-p`, and at infinity. Each transform does that along one axis, and is applied along both.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from math import prod

import numpy as np
from numpy.typing import DTypeLike

from tunesmith import te
from tunesmith.errors import WorkloadError
from tunesmith.ir.validate import shown
from tunesmith.ir.workload import Workload
from tunesmith.ops.sizes import Length, at_least, floating, lengths, wide
from tunesmith.ops.windows import PerAxis, pad, sliding
from tunesmith.te.axes import is_integer
from tunesmith.te.sizes import as_extent
from tunesmith.te.value import Value

# For each size of tile. Points on either side of 1 lose fewer digits than 1 and 2 would.
_POINTS = {2: (1.0,), 4: (0.75, 1.5)}
# With fewer tiles of 4 than this, reading their larger weights takes longer than the products.
_FEW_TILES = 12

Points = Sequence[float]
Transform = Callable[[Points, Sequence[Value]], list[Value]]


def conv2d_winograd(
    batch: Length,
    height: int,
    width: int,
    in_channels: int,
    out_channels: int,
    kernel: PerAxis = 3,
    *,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    tile: int | None = None,
    dtype: DTypeLike = "float32",
) -> Workload:
    """`conv2d` for a 3x3 window of stride 1 and a constant `W`, in squares of `tile` outputs.

    `tile` is 2 or 4. By default it is 4, unless the images are very small.
    """
    window = sliding({"height": height, "width": width}, kernel, stride, padding, 1)
    lengths(batch=batch)
    at_least(1, in_channels=in_channels, out_channels=out_channels)
    if (window.kernel, window.stride) != ((3, 3), (1, 1)):
        raise WorkloadError(
            f"Winograd needs kernel=3 and stride=1, not {window.kernel} and {window.stride}; "
            "conv2d takes any"
        )
    outputs = window.outputs()
    if tile is None:
        tiles = (as_extent(batch) or 1) * prod(-(-size // 4) for size in outputs)
        tile = 4 if tiles >= _FEW_TILES else 2
    if not is_integer(tile) or tile not in _POINTS:
        raise WorkloadError(f"tile must be 2 or 4, not {shown(tile)}")
    x = te.placeholder((batch, height, width, in_channels), floating(dtype), "X")
    w = te.placeholder((3, 3, in_channels, out_channels), dtype, "W", constant=True)
    return Workload([x, w, winograd(x, w, window.padding, int(tile))], "conv2d_winograd")


def winograd(x: te.Tensor, w: te.Tensor, padding: Sequence[int], m: int) -> te.Tensor:
    """The convolution of a channels-last image, in squares of `m` outputs."""
    (batch, *sizes, in_channels), out_channels, points = x.shape, w.shape[-1], _POINTS[m]
    outputs = [size + 2 * p - 2 for size, p in zip(sizes, padding)]
    counts, square = [-(-size // m) for size in outputs], (m + 2, m + 2)
    after = [p + count * m - size for p, count, size in zip(padding, counts, outputs)]
    padded, rc = pad(x, padding, after), te.reduce_axis((0, in_channels), "rc")

    def both_ways(
        transform: Transform, size: int, read: Callable[[int, int], Value], a: Value, b: Value
    ) -> Value:
        rows = (transform(points, [read(i, j) for j in range(size)]) for i in range(size))
        return _pick(a, transform(points, [_pick(b, row) for row in rows]))

    def weight(a: Value, b: Value, c: Value, co: Value) -> Value:
        return both_ways(_weights, 3, lambda i, j: wide(w[i, j, c, co]), a, b)

    def data(n: Value, ty: Value, tx: Value, a: Value, b: Value, c: Value) -> Value:
        return both_ways(
            _data, m + 2, lambda i, j: wide(padded[n, ty * m + i, tx * m + j, c]), a, b
        )

    def output(n: Value, h: Value, w: Value, co: Value) -> Value:
        return both_ways(
            _outputs, m + 2, lambda a, b: products[n, h // m, w // m, a, b, co], h % m, w % m
        ).astype(x.dtype)

    u = te.compute((*square, in_channels, out_channels), weight, "weights")
    v = te.compute((batch, *counts, *square, in_channels), data, "data")
    products = te.compute(
        (batch, *counts, *square, out_channels),
        lambda n, ty, tx, a, b, co: te.sum(v[n, ty, tx, a, b, rc] * u[a, b, rc, co], axis=rc),
        "products",
    )
    return te.compute((batch, *outputs, out_channels), output, "Y")


def _data(points: Points, d: Sequence[Value]) -> list[Value]:
    """For each point, the coefficients of the polynomial that is 0 at all others, times `d`."""
    every = np.poly(np.square(points))[::-1]
    rows = [_dot(every, d[0::2])]
    for p in points:
        others = np.atleast_1d(np.poly([q * q for q in points if q != p]))[::-1]
        odd, even = _dot([p], [_dot(others, d[1:-1:2])]), _dot(others, d[2::2])
        rows += even + odd, even - odd
    return [*rows, _dot(every, d[1::2])]


def _weights(points: Points, g: Sequence[Value]) -> list[Value]:
    """The window's polynomial at each point, over the value there of that point's polynomial."""
    finite = [0.0, *(sign * p for p in points for sign in (1, -1))]
    scales = [1 / prod(p - q for q in finite if q != p) for p in finite]
    return [*(_dot([s, s * p, s * p * p], g) for p, s in zip(finite, scales)), g[2]]


def _outputs(points: Points, m: Sequence[Value]) -> list[Value]:
    """Output i sums the products, each times its point to the power i."""
    pairs, count = list(zip(m[1:-1:2], m[2:-1:2])), 2 * len(points)
    parts = [a + b for a, b in pairs], [a - b for a, b in pairs]
    return [
        _dot([*(p**i for p in points), i == 0, i == count - 1], [*parts[i % 2], m[0], m[-1]])
        for i in range(count)
    ]


def _dot(factors: Sequence[float] | np.ndarray, values: Sequence[Value]) -> Value:
    """Values that need no product come first, so that each product is fused into a sum."""
    pairs = sorted(zip(map(float, factors), values), key=lambda pair: abs(pair[0]) != 1)
    terms = (x if n == 1 else -x if n == -1 else n * x for n, x in pairs if n)
    return functools.reduce(operator.add, terms)


def _pick(index: Value, values: Sequence[Value]) -> Value:
    result = values[-1]
    for position in reversed(range(len(values) - 1)):
        result = te.if_then_else(index == position, values[position], result)
    return result
