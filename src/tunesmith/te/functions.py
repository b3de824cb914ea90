"""Elementwise functions of values."""

from __future__ import annotations

import functools

from numpy.typing import DTypeLike

from tunesmith.errors import WorkloadError
from tunesmith.ir.dtypes import is_float
from tunesmith.ir.expr import Const
from tunesmith.te.value import (
    Operand,
    Value,
    binary,
    cast,
    dtype_name,
    float_type,
    is_beyond,
    operate,
)


def const(value: Operand, dtype: DTypeLike | None = None) -> Value:
    """A number as an expression. Without `dtype` it stays weak, as a Python number is."""
    if not isinstance(cast(value, "float64" if isinstance(value, int) else None).node, Const):
        raise WorkloadError("te.const takes a number: cast an expression with astype")
    return cast(value) if dtype is None else cast(value, dtype_name(dtype)).astype(dtype)


def _float_function(name: str, x: Operand) -> Value:
    return operate(name, cast(x, float_type(x)))


def exp(x: Operand) -> Value:
    """e to the power of `x`."""
    return _float_function("exp", x)


def log(x: Operand) -> Value:
    """The natural logarithm."""
    return _float_function("log", x)


def sqrt(x: Operand) -> Value:
    """The square root."""
    return _float_function("sqrt", x)


def rsqrt(x: Operand) -> Value:
    """`1 / sqrt(x)`."""
    return 1 / sqrt(x)


def tanh(x: Operand) -> Value:
    """The hyperbolic tangent."""
    return _float_function("tanh", x)


def sigmoid(x: Operand) -> Value:
    """`1 / (1 + exp(-x))`."""
    return _float_function("sigmoid", x)


def erf(x: Operand) -> Value:
    """The error function."""
    return _float_function("erf", x)


def abs(x: Operand) -> Value:
    """The absolute value."""
    return cast(x).__abs__()


def floor(x: Operand) -> Value:
    """The largest whole number not above `x`, in the type of `x`."""
    value = cast(x)
    return operate("floor", value) if is_float(value.dtype) else value


def round(x: Operand) -> Value:
    """The nearest whole number, halves going to the even one, in the type of `x`."""
    value = cast(x)
    return operate("round", value) if is_float(value.dtype) else value


def clip(x: Operand, low: Operand | None, high: Operand | None) -> Value:
    """`x` limited to the range from `low` to `high`. Either may be None."""
    if not is_float(dtype := cast(x).dtype):  # An end past the type's range limits nothing.
        low = None if isinstance(low, int) and low < 0 and is_beyond(low, dtype) else low
        high = None if isinstance(high, int) and high > 0 and is_beyond(high, dtype) else high
    value = cast(x) if low is None else binary("max", x, low)
    return value if high is None else binary("min", value, high)


def all(*conditions: Operand) -> Value:
    """Whether every condition holds. All of them are evaluated."""
    return _connect("and", conditions or (True,))


def any(*conditions: Operand) -> Value:
    """Whether some condition holds. All of them are evaluated."""
    return _connect("or", conditions or (False,))


def _connect(name: str, conditions: tuple[Operand, ...]) -> Value:
    truths = [cast(condition, "bool") for condition in conditions]
    return functools.reduce(functools.partial(operate, name), truths)
