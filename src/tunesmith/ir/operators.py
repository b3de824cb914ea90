"""What each operation means, given as the NumPy function that computes it.

Operands have the result's type, except that comparisons give bool, `select` takes a bool first,
and `cast` takes any type. `select` is lazy: a load in the arm that is not chosen does not happen.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tunesmith.ir.expr import Const, Number, is_float

Array = NDArray[Any]

_erf = np.vectorize(math.erf, otypes=["float64"])

OPERATORS: dict[str, tuple[int, Callable[..., Any]]] = {
    # Any type but bool.
    "add": (2, np.add),
    "sub": (2, np.subtract),
    "mul": (2, np.multiply),
    "floordiv": (2, np.floor_divide),
    "mod": (2, np.mod),
    "min": (2, np.minimum),
    "max": (2, np.maximum),
    "neg": (1, np.negative),
    "abs": (1, np.abs),
    # Floats.
    "div": (2, np.divide),
    "power": (2, np.power),
    "floor": (1, np.floor),
    "round": (1, np.rint),
    "sqrt": (1, np.sqrt),
    "exp": (1, np.exp),
    "log": (1, np.log),
    "tanh": (1, np.tanh),
    "sigmoid": (1, lambda x: np.exp(-np.logaddexp(0, -np.asarray(x, "float64")))),
    "erf": (1, _erf),
    # Integers and bool.
    "and": (2, np.bitwise_and),
    "or": (2, np.bitwise_or),
    "xor": (2, np.bitwise_xor),
    "not": (1, np.invert),
    # Integers.
    "shl": (2, np.left_shift),
    "shr": (2, np.right_shift),
    # Any type.
    "lt": (2, np.less),
    "le": (2, np.less_equal),
    "eq": (2, np.equal),
    "ne": (2, np.not_equal),
    "select": (3, np.where),
    "cast": (1, lambda x: x),
}
COMPARISONS = frozenset({"lt", "le", "eq", "ne"})


def convert(values: Any, dtype: str) -> Array:
    """Cast as NumPy does, except that floats saturate on their way to integers, and NaN gives 0."""
    array = np.asarray(values)
    with np.errstate(all="ignore"):
        if array.dtype.kind != "f" or is_float(dtype) or dtype == "bool":
            return array.astype(dtype, copy=False)
        limits, wide = np.iinfo(dtype), np.nan_to_num(array.astype("float64"), nan=0.0)
        inside = np.clip(wide, limits.min, None).astype(dtype)
        return np.where(wide >= float(limits.max), np.asarray(limits.max, dtype), inside)


def apply(name: str, operands: list[Any], dtype: str) -> Array:
    """The result of an operation on arrays or NumPy scalars."""
    with np.errstate(all="ignore"):
        return convert(OPERATORS[name][1](*operands), dtype)


def constant(value: Number, dtype: str) -> Const:
    """`value`, cast to `dtype`."""
    return Const(convert(value, dtype).item(), dtype)
