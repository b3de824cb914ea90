"""Activation functions, alone and at the end of a layer."""

from __future__ import annotations

import math
from collections.abc import Callable

from numpy.typing import DTypeLike

from tunesmith import te
from tunesmith.errors import WorkloadError
from tunesmith.ir.workload import Workload
from tunesmith.ops.sizes import Length, floating, lengths
from tunesmith.te.value import Value


def _gelu(x: Value) -> Value:
    return 0.5 * x * (1 + te.erf(x * math.sqrt(0.5)))


_ACTIVATIONS: dict[str | None, Callable[[Value], Value]] = {
    None: lambda x: x,
    "relu": lambda x: te.max(x, 0),
    "gelu": _gelu,
    "tanh": te.tanh,
}


def gelu(m: Length, n: Length, *, dtype: DTypeLike = "float32") -> Workload:
    """The exact GELU, `x / 2 * (1 + erf(x / sqrt(2)))`, of each element of `X (m, n)`."""
    lengths(m=m, n=n)
    x = te.placeholder((m, n), floating(dtype), "X")
    return Workload([x, te.compute((m, n), lambda i, j: _gelu(x[i, j]), "Y")], "gelu")


def finished_layer(
    product: te.Tensor, residual: bool, activation: str | None, dtype: str
) -> list[te.Tensor]:
    """A bias along the last axis, the residual if there is one, and the layer's output."""
    if type(residual) is not bool:
        raise WorkloadError(f"residual must be true or false, not {residual!r}")
    if activation not in list(_ACTIVATIONS):
        known = ", ".join(map(repr, _ACTIVATIONS))
        raise WorkloadError(f"activation must be one of {known}, not {activation!r}")
    bias = te.placeholder(product.shape[-1:], dtype, "bias")
    skips = [te.placeholder(product.shape, dtype, "R")] if residual else []

    def element(*at: Value) -> Value:
        value = product[at] + bias[at[-1]]
        return _ACTIVATIONS[activation](value + skips[0][at] if skips else value).astype(dtype)

    return [bias, *skips, te.compute(product.shape, element, "Y")]
