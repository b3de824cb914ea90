"""Emits the float functions inline, with no tables or library calls.

LLVM would call the C library once a lane. Whether a product is fused with a sum is decided here and
never by LLVM, so on one target a lane's result does not depend on how many lanes there are.
"""

from __future__ import annotations

from collections.abc import Callable

from tunesmith.llvm import exponentials, trigonometry
from tunesmith.llvm.exponentials import FORMATS, LN2, exp_within_bounds
from tunesmith.llvm.instructions import (
    as_bits,
    binary,
    bound,
    compare,
    from_bits,
    intrinsic,
    multiply_add,
    select,
)
from tunesmith.llvm.polynomials import ERF_FAR, ERF_NEAR, EXPM1, polynomial
from tunesmith.llvm.power import power
from tunesmith.llvm.text import Value, Writer

# From these arguments on, the result rounds to 1.
_TANH_FLAT = {"float32": 10, "float64": 20}
_ERF_FLAT = {"float32": 4, "float64": 6}


def emit(writer: Writer, name: str, args: list[Value]) -> Value:
    """One of this module's functions, on floats."""
    return _FUNCTIONS[name](writer, *args)


def _tanh(writer: Writer, x: Value) -> Value:
    """`e / (e + 2)` with `e = exp(2|x|) - 1`, which is found without cancelling near 0."""
    form = FORMATS[x.dtype]
    twice = intrinsic(writer, "fabs", binary(writer, "fadd", x, x))
    twice = bound(writer, "min", twice, 2 * _TANH_FLAT[x.dtype])
    rounder = form.rounder + form.bias
    rounded = multiply_add(writer, twice, 1 / LN2, rounder)
    # One step of reduction will do, since tanh flattens faster than its error grows.
    r = multiply_add(writer, binary(writer, "fsub", rounded, rounder), -LN2, twice)
    e = multiply_add(writer, binary(writer, "fmul", r, r), polynomial(writer, EXPM1[x.dtype], r), r)
    scale = from_bits(writer, binary(writer, "shl", as_bits(writer, rounded), form.fraction_bits))
    e = multiply_add(writer, e, scale, binary(writer, "fsub", scale, 1))
    return intrinsic(writer, "copysign", binary(writer, "fdiv", e, binary(writer, "fadd", e, 2)), x)


def _sigmoid(writer: Writer, x: Value) -> Value:
    """Built on `exp(-|x|)`, which cannot overflow, so that tiny results keep their digits."""
    negative = intrinsic(writer, "copysign", x, -1)
    negative = bound(writer, "max", negative, FORMATS[x.dtype].exp_lowest)
    # For float32 that is a term more than exp takes, which leaves room for two more roundings.
    e = exp_within_bounds(writer, negative, (1, 1, *EXPM1[x.dtype]))
    numerator = select(writer, compare(writer, "olt", x, 0), e, 1)
    return binary(writer, "fdiv", numerator, binary(writer, "fadd", e, 1))


def _erf(writer: Writer, x: Value) -> Value:
    size = bound(writer, "min", intrinsic(writer, "fabs", x), _ERF_FLAT[x.dtype])
    near = polynomial(writer, ERF_NEAR[x.dtype], binary(writer, "fmul", size, size))
    near = multiply_add(writer, near, size, size)
    root = polynomial(writer, ERF_FAR[x.dtype], binary(writer, "fsub", size, 1))
    square = binary(writer, "fmul", root, root)
    far = multiply_add(writer, writer.value(f"fneg {square}", x.dtype, x.lanes), square, 1)
    result = select(writer, compare(writer, "olt", size, 1), near, far)
    return intrinsic(writer, "copysign", result, x)


_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "exp": exponentials.exp,
    "exp2": exponentials.exp2,
    "expm1": exponentials.expm1,
    "log": exponentials.log,
    "log2": exponentials.log2,
    "log1p": exponentials.log1p,
    "sin": trigonometry.sin,
    "cos": trigonometry.cos,
    "tan": trigonometry.tan,
    "atan2": trigonometry.atan2,
    "tanh": _tanh,
    "sigmoid": _sigmoid,
    "erf": _erf,
    "power": power,
}
