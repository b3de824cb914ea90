"""The ready operators that NumPy does in a few calls.

It imports nothing of Tunesmith, since the benchmarks run it in their peers' environment too.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def _matmul(a: Array, b: Array, out: Array, _: Mapping[str, Any]) -> None:
    if out.dtype.name == "bfloat16":  # for which NumPy has no loop
        out[...] = np.matmul(a, b, dtype="float32")
    else:
        np.matmul(a, b, out=out, dtype=out.dtype)


def _transpose_batch_matmul(q: Array, v: Array, out: Array, _: Mapping[str, Any]) -> None:
    _matmul(q.transpose(0, 2, 1, 3), v.transpose(0, 2, 3, 1), out, {})


def _norm(a: Array, out: Array, _: Mapping[str, Any]) -> None:
    rows = a.reshape(len(a), -1)
    np.sqrt(np.vecdot(rows, rows), out=out)


def _softmax(a: Array, out: Array, _: Mapping[str, Any]) -> None:
    np.exp(np.subtract(a, a.max(axis=1, keepdims=True), out=out), out=out)
    out /= out.sum(axis=1, keepdims=True)


def _layer_norm(x: Array, scale: Array, shift: Array, out: Array, given: Mapping[str, Any]) -> None:
    np.subtract(x, x.mean(axis=1, keepdims=True), out=out)
    out /= np.sqrt(np.vecdot(out, out) / x.shape[1] + given.get("epsilon", 1e-5))[:, None]
    out *= scale
    out += shift


# Each takes the inputs, the output and the operator's arguments.
NUMPY: dict[str | None, Callable[..., None]] = {
    "matmul": _matmul,
    "batch_matmul": _matmul,
    "gemv": _matmul,
    "transpose_batch_matmul": _transpose_batch_matmul,
    "norm": _norm,
    "softmax": _softmax,
    "layer_norm": _layer_norm,
}
