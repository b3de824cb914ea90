"""Norms, and operators that normalise each row."""

from __future__ import annotations

import math

from numpy.typing import DTypeLike

from tunesmith import te
from tunesmith.errors import WorkloadError
from tunesmith.ir.workload import Workload
from tunesmith.ops.sizes import Length, floating, lengths, wide
from tunesmith.te.value import Value


def norm(batch: Length, m: Length, n: Length, *, dtype: DTypeLike = "float32") -> Workload:
    """The Frobenius norm of each matrix of `A (batch, m, n)`."""
    lengths(batch=batch, m=m, n=n)
    a = te.placeholder((batch, m, n), floating(dtype), "A")
    i, j = te.reduce_axis((0, m), "i"), te.reduce_axis((0, n), "j")
    squares = te.compute(
        (batch,), lambda b: te.sum(wide(a[b, i, j]) * a[b, i, j], axis=[i, j]), "squares"
    )
    return Workload(
        [a, te.compute((batch,), lambda b: te.sqrt(squares[b]).astype(dtype), "Y")], "norm"
    )


def softmax(m: Length, n: Length, *, dtype: DTypeLike = "float32") -> Workload:
    """The softmax of each row of `A (m, n)`."""
    lengths(m=m, n=n)
    a = te.placeholder((m, n), floating(dtype), "A")
    k = te.reduce_axis((0, n), "k")
    peak = te.compute((m,), lambda i: te.max(wide(a[i, k]), axis=k), "max")
    exp = te.compute((m, n), lambda i, j: te.exp(a[i, j] - peak[i]), "exp")
    total = te.compute((m,), lambda i: te.sum(exp[i, k], axis=k), "sum")
    y = te.compute((m, n), lambda i, j: (exp[i, j] / total[i]).astype(dtype), "Y")
    return Workload([a, y], "softmax")


def layer_norm(
    m: Length, n: Length, *, epsilon: float = 1e-5, dtype: DTypeLike = "float32"
) -> Workload:
    """Each row of `X (m, n)` at mean 0 and variance 1, times `scale (n,)`, plus `shift (n,)`."""
    lengths(m=m, n=n)
    if not (isinstance(epsilon, int | float) and 0 <= epsilon < math.inf):
        raise WorkloadError(f"epsilon must be a number of at least 0, not {epsilon!r}")
    x = te.placeholder((m, n), floating(dtype), "X")
    scale, shift = te.placeholder((n,), dtype, "scale"), te.placeholder((n,), dtype, "shift")
    k, share = te.reduce_axis((0, n), "k"), 1 / (n if isinstance(n, Value) else int(n))
    total = te.compute((m,), lambda i: te.sum(wide(x[i, k]), axis=k), "total")
    mean = te.compute((m,), lambda i: total[i] * share, "mean")
    squares = te.compute((m,), lambda i: te.sum((x[i, k] - mean[i]) ** 2, axis=k), "squares")
    gain = te.compute((m,), lambda i: te.rsqrt(squares[i] * share + float(epsilon)), "gain")
    y = te.compute(
        (m, n),
        lambda i, j: ((x[i, j] - mean[i]) * gain[i] * scale[j] + shift[j]).astype(dtype),
        "Y",
    )
    return Workload([x, scale, shift, y], "layer_norm")
