"""Products of matrices and vectors. Integers narrower than 32 bits give int32."""

from __future__ import annotations

from numpy.typing import DTypeLike

from tunesmith import te
from tunesmith.ir.workload import Workload
from tunesmith.ops.activations import finished_layer
from tunesmith.ops.sizes import Length, accumulator, at_least, floating, lengths, wide
from tunesmith.te.axes import Axes
from tunesmith.te.folds import Reduction
from tunesmith.te.value import Value, cast


def dot(left: Value, right: Value, axis: Axes) -> Reduction:
    """The sum of `left * right` over `axis`."""
    dtype = accumulator(left.dtype)
    return te.sum(cast(left, dtype) * cast(right, dtype), axis=axis)


def matmul(m: Length, n: Length, k: Length, *, dtype: DTypeLike = "float32") -> Workload:
    """`A (m, k) @ B (k, n)`."""
    lengths(m=m, n=n, k=k)
    a, b = te.placeholder((m, k), dtype, "A"), te.placeholder((k, n), dtype, "B")
    r = te.reduce_axis((0, k), "k")
    c = te.compute((m, n), lambda i, j: dot(a[i, r], b[r, j], r), "C")
    return Workload([a, b, c], "matmul")


def dense(
    m: Length,
    n: Length,
    k: Length,
    *,
    residual: bool = False,
    activation: str | None = None,
    dtype: DTypeLike = "float32",
) -> Workload:
    """`activation(X (m, k) @ W (k, n) + bias + R)`, of X, W, bias and, with `residual`, R.

    `activation` is "relu", "gelu", "tanh" or None.
    """
    lengths(m=m, n=n, k=k)
    x, w = te.placeholder((m, k), floating(dtype), "X"), te.placeholder((k, n), dtype, "W")
    r = te.reduce_axis((0, k), "k")
    product = te.compute((m, n), lambda i, j: dot(wide(x[i, r]), w[r, j], r), "product")
    return Workload([x, w, *finished_layer(product, residual, activation, x.dtype)], "dense")


def batch_matmul(
    batch: Length, m: Length, n: Length, k: Length, *, dtype: DTypeLike = "float32"
) -> Workload:
    """`A (batch, m, k) @ B (batch, k, n)`."""
    lengths(batch=batch, m=m, n=n, k=k)
    x, y = te.placeholder((batch, m, k), dtype, "A"), te.placeholder((batch, k, n), dtype, "B")
    r = te.reduce_axis((0, k), "k")
    c = te.compute((batch, m, n), lambda b, i, j: dot(x[b, i, r], y[b, r, j], r), "C")
    return Workload([x, y, c], "batch_matmul")


def transpose_batch_matmul(
    batch: Length, length: Length, heads: int, dim: int, *, dtype: DTypeLike = "float32"
) -> Workload:
    """Scores `(batch, heads, length, length)` of Q and V `(batch, length, heads, dim)`."""
    lengths(batch=batch, length=length)
    at_least(1, heads=heads, dim=dim)
    q, v = (te.placeholder((batch, length, heads, dim), dtype, name) for name in "QV")
    qt = te.compute((batch, heads, length, dim), lambda b, h, i, d: q[b, i, h, d], "QT")
    vt = te.compute((batch, heads, dim, length), lambda b, h, d, j: v[b, j, h, d], "VT")
    k = te.reduce_axis((0, dim), "k")
    y = te.compute(
        (batch, heads, length, length),
        lambda b, h, i, j: dot(qt[b, h, i, k], vt[b, h, k, j], k),
        "Y",
    )
    return Workload([q, v, y], "transpose_batch_matmul")


def gemv(m: Length, k: Length, *, dtype: DTypeLike = "float32") -> Workload:
    """`A (m, k) @ x (k,)`."""
    lengths(m=m, k=k)
    a, x = te.placeholder((m, k), dtype, "A"), te.placeholder((k,), dtype, "x")
    r = te.reduce_axis((0, k), "k")
    return Workload([a, x, te.compute((m,), lambda i: dot(a[i, r], x[r], r), "y")], "gemv")


def quantized_gemv(m: Length, k: int, *, group: int = 32, dtype: DTypeLike = "float32") -> Workload:
    """`(W * S) @ x`, for int8 weights `W (m, k)` with a scale in S for each `group` of a row."""
    lengths(m=m)
    at_least(1, k=k, group=group)
    dtype = floating(dtype)
    w = te.placeholder((m, k), "int8", "W")
    scale, x = te.placeholder((m, -(-k // group)), dtype, "S"), te.placeholder((k,), dtype, "x")
    r = te.reduce_axis((0, k), "k")
    y = te.compute(
        (m,), lambda i: dot(w[i, r].astype(dtype) * scale[i, r // int(group)], x[r], r), "y"
    )
    return Workload([w, scale, x, y], "quantized_gemv")
