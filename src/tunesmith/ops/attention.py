"""Attention, as plain stages."""

from __future__ import annotations

import math

from numpy.typing import DTypeLike

from tunesmith import te
from tunesmith.errors import WorkloadError
from tunesmith.ir.validate import shown
from tunesmith.ir.workload import Workload
from tunesmith.ops.sizes import Length, at_least, floating, lengths, wide
from tunesmith.te.value import Symbolic, Value


def attention(
    batch: Length,
    heads: int,
    queries: Length,
    keys: Length,
    dim: int,
    *,
    causal: bool = False,
    dtype: DTypeLike = "float32",
) -> Workload:
    """`softmax(Q K^T / sqrt(dim)) V`, of Q, K and V, each `(batch, heads, length, dim)`.

    With `causal`, query i sees the keys up to i, and the others have no effect on it at all.
    """
    lengths(batch=batch, queries=queries, keys=keys)
    at_least(1, heads=heads, dim=dim)
    if not isinstance(causal, bool):
        raise WorkloadError(f"causal must be True or False, not {shown(causal)}")
    q = te.placeholder((batch, heads, queries, dim), floating(dtype), "Q")
    k, v = (te.placeholder((batch, heads, keys, dim), dtype, name) for name in "KV")
    c, j = te.reduce_axis((0, dim), "c"), te.reduce_axis((0, keys), "j")
    rows, square, scale = q.shape[:3], (batch, heads, queries, keys), 1 / math.sqrt(dim)

    def seen(i: Value, j: Symbolic, value: Value, otherwise: float = 0) -> Value:
        return te.if_then_else(j <= i, value, otherwise) if causal else value

    s = te.compute(
        square, lambda b, h, i, j: te.sum(wide(q[b, h, i, c]) * k[b, h, j, c], axis=c), "S"
    )
    top = te.compute(
        rows, lambda b, h, i: te.max(seen(i, j, s[b, h, i, j], -math.inf), axis=j), "max"
    )
    e = te.compute(
        square, lambda b, h, i, j: seen(i, j, te.exp((s[b, h, i, j] - top[b, h, i]) * scale)), "exp"
    )
    total = te.compute(rows, lambda b, h, i: te.sum(seen(i, j, e[b, h, i, j]), axis=j), "sum")
    mix = te.compute(
        q.shape, lambda b, h, i, d: te.sum(seen(i, j, e[b, h, i, j] * v[b, h, j, d]), axis=j), "mix"
    )
    y = te.compute(
        q.shape, lambda b, h, i, d: (mix[b, h, i, d] / total[b, h, i]).astype(dtype), "Y"
    )
    return Workload([q, k, v, y], "attention")
