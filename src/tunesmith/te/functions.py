"""Elementwise functions of values."""

from __future__ import annotations

import functools
import math

from numpy.typing import DTypeLike

from tunesmith.errors import WorkloadError
from tunesmith.ir.dtypes import DTYPES, HALVES, is_float
from tunesmith.ir.expr import Const
from tunesmith.te.value import (
    Operand,
    Value,
    binary,
    cast,
    dtype_name,
    float_type,
    if_then_else,
    is_beyond,
    operate,
)


def const(value: Operand, dtype: DTypeLike | None = None) -> Value:
    """A number as an expression. Without `dtype` it stays weak, as a Python number is."""
    if not isinstance(cast(value, "float64" if isinstance(value, int) else None).node, Const):
        raise WorkloadError("te.const takes a number: cast an expression with astype")
    if dtype is None:
        return cast(value)
    name = dtype_name(dtype)
    return cast(value, "float64" if name in HALVES else name).astype(name)


def _float_function(name: str, x: Operand) -> Value:
    return operate(name, cast(x, float_type(x)))


def exp(x: Operand) -> Value:
    """e to the power of `x`."""
    return _float_function("exp", x)


def log(x: Operand) -> Value:
    """The natural logarithm."""
    return _float_function("log", x)


def exp2(x: Operand) -> Value:
    """2 to the power of `x`."""
    return _float_function("exp2", x)


def expm1(x: Operand) -> Value:
    """`exp(x) - 1`, with all its digits near 0."""
    return _float_function("expm1", x)


def log2(x: Operand) -> Value:
    """The logarithm to the base 2."""
    return _float_function("log2", x)


def log1p(x: Operand) -> Value:
    """`log(1 + x)`, with all its digits near 0."""
    return _float_function("log1p", x)


def sin(x: Operand) -> Value:
    """The sine of an angle in radians."""
    return _float_function("sin", x)


def cos(x: Operand) -> Value:
    """The cosine of an angle in radians."""
    return _float_function("cos", x)


def tan(x: Operand) -> Value:
    """The tangent of an angle in radians."""
    return _float_function("tan", x)


def atan2(y: Operand, x: Operand) -> Value:
    """The angle of the point (x, y), from -pi to pi."""
    dtype = float_type(y, x)
    return operate("atan2", cast(y, dtype), cast(x, dtype))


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


def sign(x: Operand) -> Value:
    """-1, 0 or 1 in the type of `x`, and NaN for NaN."""
    value = cast(x)
    if DTYPES[value.dtype].kind in ("bool", "unsigned"):
        return binary("min", value, True)
    return if_then_else(value > 0, 1, if_then_else(value < 0, -1, abs(value)))


def isnan(x: Operand) -> Value:
    """Whether `x` is NaN."""
    return binary("ne", x, x)


def isinf(x: Operand) -> Value:
    """Whether `x` is infinite, with either sign."""
    return binary("eq", abs(x), math.inf)


def popcount(x: Operand) -> Value:
    """How many bits of an integer are set, in its own type. A sign bit counts."""
    return operate("popcount", cast(x))


def _whole(name: str, x: Operand) -> Value:
    value = cast(x)
    return operate(name, value) if is_float(value.dtype) else value


def ceil(x: Operand) -> Value:
    """The smallest whole number not below `x`, in the type of `x`."""
    return _whole("ceil", x)


def trunc(x: Operand) -> Value:
    """`x` without its fraction, in the type of `x`."""
    return _whole("trunc", x)


def floor(x: Operand) -> Value:
    """The largest whole number not above `x`, in the type of `x`."""
    return _whole("floor", x)


def round(x: Operand) -> Value:
    """The nearest whole number, halves going to the even one, in the type of `x`."""
    return _whole("round", x)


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
