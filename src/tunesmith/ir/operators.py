"""What each operation means, given as the NumPy function that computes it.

Operands have the result's type, except that comparisons give bool, `select` takes a bool first,
and `cast` takes any type. `select` is lazy: a load in the arm that is not chosen does not happen.
`checked` counts a negative index from the end of a constant extent, and reports one out of range.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tunesmith.ir.dtypes import DTYPES, Kind, is_float, teach_numpy
from tunesmith.ir.expr import Const, Number

Array = NDArray[Any]

_erf = np.vectorize(math.erf, otypes=["float64"])

FLOAT_KINDS = "fV"  # NumPy's for floats, among which bfloat16 has its own

UNROUNDED = "unrounded"  # a `mul` that goes into a sum or a difference as a fused multiply-add

_FLOATS = frozenset[Kind](["float"])
_INTEGERS = frozenset[Kind](["signed", "unsigned"])
_NUMBERS = _FLOATS | _INTEGERS
_BITS = _INTEGERS | frozenset[Kind](["bool"])
_ANY = _NUMBERS | _BITS


@dataclass(frozen=True, slots=True)
class Operator:
    arity: int
    function: Callable[..., Any]
    kinds: frozenset[Kind] = _NUMBERS  # of the types that it is defined on
    role: Literal["arithmetic", "comparison", "logic"] = "arithmetic"  # only the first is a flop
    slow: bool = False  # it takes many instructions on any target, so it pays not to repeat it
    internal: bool = False  # only the normal form has it


def _sigmoid(x: Any) -> Any:
    return np.exp(-np.logaddexp(0, -np.asarray(x, "float64")))


def _popcount(x: Any) -> Any:
    bits = np.asarray(x)
    return np.bitwise_count(bits.view(f"u{bits.itemsize}"))


def _checked(index: Any, extent: Any) -> Any:
    return np.where((index >= -extent) & (index < extent), index % extent, 0)


OPERATORS = {
    "add": Operator(2, np.add),
    "sub": Operator(2, np.subtract),
    "mul": Operator(2, np.multiply),
    "floordiv": Operator(2, np.floor_divide, slow=True),
    "mod": Operator(2, np.mod, slow=True),
    "min": Operator(2, np.minimum),
    "max": Operator(2, np.maximum),
    "neg": Operator(1, np.negative),
    "abs": Operator(1, np.abs),
    "div": Operator(2, np.divide, _FLOATS, slow=True),
    "power": Operator(2, np.power, _FLOATS, slow=True),
    "floor": Operator(1, np.floor, _FLOATS),
    "ceil": Operator(1, np.ceil, _FLOATS),
    "trunc": Operator(1, np.trunc, _FLOATS),
    "round": Operator(1, np.rint, _FLOATS),
    "sqrt": Operator(1, np.sqrt, _FLOATS, slow=True),
    "exp": Operator(1, np.exp, _FLOATS, slow=True),
    "log": Operator(1, np.log, _FLOATS, slow=True),
    "exp2": Operator(1, np.exp2, _FLOATS, slow=True),
    "expm1": Operator(1, np.expm1, _FLOATS, slow=True),
    "log2": Operator(1, np.log2, _FLOATS, slow=True),
    "log1p": Operator(1, np.log1p, _FLOATS, slow=True),
    "sin": Operator(1, np.sin, _FLOATS, slow=True),
    "cos": Operator(1, np.cos, _FLOATS, slow=True),
    "tan": Operator(1, np.tan, _FLOATS, slow=True),
    "atan2": Operator(2, np.arctan2, _FLOATS, slow=True),
    "tanh": Operator(1, np.tanh, _FLOATS, slow=True),
    "sigmoid": Operator(1, _sigmoid, _FLOATS, slow=True),
    "erf": Operator(1, _erf, _FLOATS, slow=True),
    "and": Operator(2, np.bitwise_and, _BITS, "logic"),
    "or": Operator(2, np.bitwise_or, _BITS, "logic"),
    "xor": Operator(2, np.bitwise_xor, _BITS, "logic"),
    "not": Operator(1, np.invert, _BITS, "logic"),
    "shl": Operator(2, np.left_shift, _INTEGERS),
    "shr": Operator(2, np.right_shift, _INTEGERS),
    "popcount": Operator(1, _popcount, _INTEGERS),
    "lt": Operator(2, np.less, _ANY, "comparison"),
    "le": Operator(2, np.less_equal, _ANY, "comparison"),
    "eq": Operator(2, np.equal, _ANY, "comparison"),
    "ne": Operator(2, np.not_equal, _ANY, "comparison"),
    "select": Operator(3, np.where, _ANY, "logic"),
    "checked": Operator(2, _checked, _INTEGERS, "logic"),
    "cast": Operator(1, lambda x: x, _ANY, "logic"),
    # Its first operand, which is known to lie between the other two.
    "within": Operator(3, lambda x, low, high: x, _INTEGERS, "logic", internal=True),
    # Its first operand, which is the input of an intrinsic at that position.
    "operand": Operator(2, lambda x, position: x, _ANY, "logic", internal=True),
    UNROUNDED: Operator(2, np.multiply, _FLOATS, internal=True),
}
COMPARISONS = frozenset(name for name in OPERATORS if OPERATORS[name].role == "comparison")
ROUNDINGS = frozenset({"floor", "ceil", "trunc", "round"})
SLOW = frozenset(name for name in OPERATORS if OPERATORS[name].slow)


def accepts(operator: str, dtype: str) -> bool:
    """Whether `operator` is defined on operands of type `dtype`."""
    return DTYPES[dtype].kind in OPERATORS[operator].kinds


def convert(values: Any, dtype: str) -> Array:
    """Cast as NumPy does, except that floats saturate on their way to integers, and NaN gives 0."""
    teach_numpy([dtype])
    array = np.asarray(values)
    with np.errstate(all="ignore"):
        if array.dtype.kind not in FLOAT_KINDS or is_float(dtype) or dtype == "bool":
            return array.astype(dtype, copy=False)
        limits, wide = np.iinfo(dtype), np.nan_to_num(array.astype("float64"), nan=0.0)
        inside = np.clip(wide, limits.min, None).astype(dtype)
        return np.where(wide >= float(limits.max), np.asarray(limits.max, dtype), inside)


def apply(name: str, operands: list[Any], dtype: str) -> Array:
    """The result of an operation on arrays or NumPy scalars."""
    with np.errstate(all="ignore"):
        return convert(OPERATORS[name].function(*operands), dtype)


def constant(value: Number, dtype: str) -> Const:
    """`value`, cast to `dtype`."""
    return Const(convert(value, dtype).item(), dtype)
