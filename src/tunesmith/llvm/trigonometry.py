"""Emits sin, cos, tan and atan2."""

from __future__ import annotations

import math

from tunesmith.ir.dtypes import DTYPES
from tunesmith.llvm.instructions import (
    as_bits,
    binary,
    compare,
    from_bits,
    intrinsic,
    multiply_add,
    select,
)
from tunesmith.llvm.polynomials import ARCTAN, COS, SIN, polynomial
from tunesmith.llvm.quadrants import reduced
from tunesmith.llvm.text import Value, Writer


def sin(writer: Writer, x: Value) -> Value:
    """`sin(x)`."""
    return _flipped(writer, _sine_in(writer, *_reduced(writer, x)), as_bits(writer, x))


def cos(writer: Writer, x: Value) -> Value:
    """The sine, one quadrant further on."""
    quadrant, sine, cosine = _reduced(writer, x)
    return _sine_in(writer, binary(writer, "add", quadrant, 1), sine, cosine)


def tan(writer: Writer, x: Value) -> Value:
    """`sin(r) / cos(r)` in even quadrants, and `-cos(r) / sin(r)` in odd ones."""
    quadrant, sine, cosine = _reduced(writer, x)
    odd = _is_odd(writer, quadrant)
    top, bottom = select(writer, odd, cosine, sine), select(writer, odd, sine, cosine)
    sign = binary(writer, "shl", quadrant, DTYPES[x.dtype].bits - 1)
    sign = binary(writer, "xor", sign, as_bits(writer, x))
    return _flipped(writer, binary(writer, "fdiv", top, bottom), sign)


def atan2(writer: Writer, y: Value, x: Value) -> Value:
    """The angle within the first octant, mirrored into the right one."""
    rise, run = (intrinsic(writer, "fabs", side) for side in (y, x))
    steep = compare(writer, "ogt", rise, run)
    short, long = select(writer, steep, run, rise), select(writer, steep, rise, run)
    # Two infinities lie on the diagonal, and two zeros on the axis.
    t = select(writer, compare(writer, "oeq", rise, run), 1, binary(writer, "fdiv", short, long))
    t = select(writer, compare(writer, "oeq", long, 0), short, t)
    square = binary(writer, "fmul", t, t)
    series = polynomial(writer, ARCTAN[x.dtype], square)
    angle = multiply_add(writer, binary(writer, "fmul", t, square), series, t)
    angle = select(writer, steep, binary(writer, "fsub", math.pi / 2, angle), angle)
    behind = compare(writer, "slt", as_bits(writer, x), 0)
    angle = select(writer, behind, binary(writer, "fsub", math.pi, angle), angle)
    return intrinsic(writer, "copysign", angle, y)


def _reduced(writer: Writer, x: Value) -> tuple[Value, Value, Value]:
    """The quadrant of `|x|`, and the sine and the cosine of what is left."""
    quadrant, r = reduced(writer, intrinsic(writer, "fabs", x))
    square = binary(writer, "fmul", r, r)
    cube = binary(writer, "fmul", r, square)
    sine = multiply_add(writer, cube, polynomial(writer, SIN[x.dtype], square), r)
    return quadrant, sine, polynomial(writer, (1, *COS[x.dtype]), square)


def _is_odd(writer: Writer, quadrant: Value) -> Value:
    return compare(writer, "ne", binary(writer, "and", quadrant, 1), 0)


def _sine_in(writer: Writer, quadrant: Value, sine: Value, cosine: Value) -> Value:
    sign = binary(writer, "shl", quadrant, DTYPES[sine.dtype].bits - 2)
    return _flipped(writer, select(writer, _is_odd(writer, quadrant), cosine, sine), sign)


def _flipped(writer: Writer, x: Value, sign: Value) -> Value:
    """`-x` where the integer `sign` is negative, and else `x`."""
    bit = binary(writer, "and", sign, -1 << DTYPES[x.dtype].bits - 1)
    return from_bits(writer, binary(writer, "xor", as_bits(writer, x), bit))
