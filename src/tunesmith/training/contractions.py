"""Generated workloads whose operands are used many times: products and convolutions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tunesmith import ops, te
from tunesmith.ir.workload import Workload
from tunesmith.training.draws import FLOATS, INTEGERS, Draws


def product(draw: Draws) -> Workload:
    """A matrix product in any layout, perhaps of few rows and with an epilogue."""
    m = draw.extent(1, 16) if draw.chance(0.2) else draw.extent(16, 1500)
    n, depth, dtype = draw.extent(12, 2000), draw.extent(12, 2000), draw.dtype(FLOATS | INTEGERS)
    left, right = draw.choice((1, 1, 1, -1)), draw.choice((1, -1))
    A = te.placeholder((m, depth)[::left], dtype)
    B = te.placeholder((depth, n)[::right], dtype, constant=draw.chance(0.35))
    k, wide = te.reduce_axis((0, depth)), "int32" if dtype in INTEGERS else dtype

    def term(i: Any, j: Any) -> Any:
        return A[(i, k)[::left]].astype(wide) * B[(k, j)[::right]].astype(wide)

    C = te.compute((m, n), lambda i, j: te.sum(term(i, j), axis=k))
    if dtype in INTEGERS or draw.chance(0.5):
        return Workload([A, B, C])
    bias, function = te.placeholder((n,), dtype), draw.function()
    return Workload([A, B, bias, te.compute((m, n), lambda i, j: function(C[i, j] + bias[j]))])


def contraction(draw: Draws) -> Workload:
    """Two tensors whose axes come in any order."""
    batch, rows, columns, summed = (
        letters[: draw.choice(counts)]
        for letters, counts in (("b", (0, 1)), ("ij", (1, 2)), ("mn", (1, 1, 2)), ("kl", (1, 1, 2)))
    )
    extents = {axis: draw.extent(3, 200) for axis in batch + rows + columns + summed}
    parts = [batch + rows + summed, batch + summed + columns, batch + rows + columns]
    a, b, out = ("".join(draw.order(part)) if draw.chance(0.5) else part for part in parts)
    shapes = [tuple(extents[axis] for axis in part) for part in (a, b)]
    return ops.einsum(f"{a},{b}->{out}", *shapes, dtype=draw.dtype())


def pairs(draw: Draws) -> Workload:
    """A distance between all pairs of points, and perhaps a reduction of each row of those."""
    m, n, depth, dtype = *(draw.extent(30, 1500) for _ in "mn"), draw.extent(2, 200), draw.dtype()
    A, B = te.placeholder((m, depth), dtype), te.placeholder((n, depth), dtype)
    k, r = te.reduce_axis((0, depth)), te.reduce_axis((0, n))
    ways: list[Callable[[Any], Any]] = [
        lambda gap: te.sum(gap * gap, axis=k),
        lambda gap: te.sum(te.abs(gap), axis=k),
        lambda gap: te.max(te.abs(gap), axis=k),
    ]
    distance, function = draw.choice(ways), draw.function()
    D = te.compute((m, n), lambda i, j: distance(A[i, k] - B[j, k]))
    if draw.chance(0.5):
        return Workload([A, B, D])
    return Workload([A, B, te.compute((m,), lambda i: te.sum(function(D[i, r]), axis=r))])


def matrix_vector(draw: Draws) -> Workload:
    """A matrix that is read once, along its rows or down its columns."""
    m, depth, dtype = draw.extent(30, 8000), draw.extent(30, 8000), draw.dtype()
    way, k = draw.choice((1, -1)), te.reduce_axis((0, depth))
    A, x = te.placeholder((m, depth)[::way], dtype), te.placeholder((depth,), dtype)
    return Workload([A, x, te.compute((m,), lambda i: te.sum(A[(i, k)[::way]] * x[k], axis=k))])


def chain(draw: Draws) -> Workload:
    """Two products in a row: attention, or a small network."""
    if draw.chance(0.5):
        queries, keys, dim = draw.extent(1, 400), draw.extent(16, 600), draw.extent(16, 128)
        return ops.attention(1, draw.extent(1, 16), queries, keys, dim, causal=draw.chance(0.3))
    m, (a, b, c), function = (
        draw.extent(4, 1000),
        (draw.extent(12, 600) for _ in "abc"),
        draw.function(),
    )
    X, U, V = te.placeholder((m, a)), te.placeholder((a, b)), te.placeholder((b, c))
    k, r = te.reduce_axis((0, a)), te.reduce_axis((0, b))
    H = te.compute((m, b), lambda i, j: function(te.sum(X[i, k] * U[k, j], axis=k)))
    return Workload([X, U, V, te.compute((m, c), lambda i, j: te.sum(H[i, r] * V[r, j], axis=r))])


def quantized(draw: Draws) -> Workload:
    m, n, groups = draw.extent(1, 200), draw.extent(32, 2000), draw.extent(2, 60)
    if draw.chance(0.5):
        return ops.quantized_dense(m, n, draw.extent(32, 2000))
    return ops.matmul_nbits(m, n, 32 * groups)


def convolution(draw: Draws) -> Workload:
    """With its channels last, over one to three axes."""
    rank, kernel = draw.choice((1, 2, 2, 2, 2, 3)), draw.choice((1, 2, 3, 3, 3, 5, 7))
    extents = [draw.extent(*{1: (50, 4000), 2: (6, 160), 3: (5, 32)}[rank]) for _ in range(rank)]
    groups = draw.choice((1, 1, 1, 1, 2, 4))
    channels = [groups * draw.extent(low, 384 // groups) for low in (1, 8)]
    options: dict[str, Any] = {
        "stride": draw.choice((1, 1, 2)),
        "padding": draw.choice((0, kernel // 2, kernel // 2)),
        "dtype": draw.dtype(FLOATS | {"float32": 30, "int8": 3}),
    }
    make: Callable[..., Workload] = (ops.conv1d, ops.conv2d, ops.conv3d)[rank - 1]
    if rank == 2 and options["dtype"] == "float32" and draw.chance(0.5):
        if draw.chance(0.25):
            (height, width), (ins, outs) = extents, channels
            return ops.conv2d_transpose(1, height, width, ins, outs, kernel, **options)
        make, options["activation"] = ops.conv2d_bias, "relu"
    dilation = draw.choice((1, 1, 1, 1, 2))
    batch = draw.choice((1, 1, 1, 2, 5))
    return make(batch, *extents, *channels, kernel, groups=groups, dilation=dilation, **options)


def planes(draw: Draws) -> Workload:
    """A convolution with its channels first."""
    ins, outs, kernel = draw.extent(1, 128), draw.extent(1, 128), draw.choice((1, 3, 3, 5, 9))
    height, width, stride = draw.extent(7, 300), draw.extent(7, 300), draw.choice((1, 1, 1, 2))
    X = te.placeholder((ins, *((n - 1) * stride + kernel for n in (height, width))))
    W = te.placeholder((outs, ins, kernel, kernel))
    c, p, q = window = [te.reduce_axis((0, n)) for n in (ins, kernel, kernel)]

    def point(o: Any, y: Any, x: Any) -> Any:
        return te.sum(X[c, y * stride + p, x * stride + q] * W[o, c, p, q], axis=window)

    return Workload([X, W, te.compute((outs, height, width), point)])


def channelwise(draw: Draws) -> Workload:
    """A depthwise convolution or a pooling."""
    pools: list[Callable[..., Workload]] = [ops.max_pool2d, ops.avg_pool2d]
    make: Callable[..., Workload] = draw.choice([ops.depthwise_conv2d for _ in range(4)] + pools)
    kernel, stride = draw.choice((2, 3, 3, 3, 5, 7)), draw.choice((1, 1, 2))
    sizes = draw.choice((1, 1, 3)), draw.extent(7, 160), draw.extent(7, 160), draw.extent(8, 1000)
    return make(*sizes, kernel, stride=stride, padding=(kernel - 1) // 2, dtype=draw.dtype())
