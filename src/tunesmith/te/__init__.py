"""Tensor expressions: the language in which workloads are defined."""

from tunesmith.te.functions import (
    abs,
    all,
    any,
    clip,
    const,
    erf,
    exp,
    floor,
    log,
    round,
    rsqrt,
    sigmoid,
    sqrt,
    tanh,
)
from tunesmith.te.reducers import argmax, argmin, comm_reducer, max, min, prod, reduce_axis, sum
from tunesmith.te.tensor import Tensor, compute, placeholder, scalar
from tunesmith.te.value import if_then_else, power

__all__ = [
    "Tensor",
    "abs",
    "all",
    "any",
    "argmax",
    "argmin",
    "clip",
    "comm_reducer",
    "compute",
    "const",
    "erf",
    "exp",
    "floor",
    "if_then_else",
    "log",
    "max",
    "min",
    "placeholder",
    "power",
    "prod",
    "reduce_axis",
    "round",
    "rsqrt",
    "scalar",
    "sigmoid",
    "sqrt",
    "sum",
    "tanh",
]
