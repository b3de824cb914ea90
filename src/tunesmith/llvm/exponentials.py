"""Emits exponentials and logarithms, and the steps of them that other functions share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tunesmith.ir.dtypes import DTYPES
from tunesmith.llvm.instructions import (
    as_bits,
    binary,
    bound,
    compare,
    convert,
    from_bits,
    intrinsic,
    multiply_add,
    select,
    shuffle,
)
from tunesmith.llvm.polynomials import ARTANH, EXP, EXPM1, LOG, polynomial
from tunesmith.llvm.text import Value, Writer, literal

LN2 = math.log(2)
_LN2_ROUNDING = 2.3190468138462996e-17  # the true ln(2), less that float64


@dataclass(frozen=True, slots=True)
class Format:
    """The layout of a type of float, and the range of exp in it."""

    fraction_bits: int
    bias: int
    exp_lowest: int  # well past the last denormal, since Intel CPUs are slow to produce those
    exp_highest: int  # past the largest float

    @property
    def rounder(self) -> float:
        """Adding it rounds to an integer, which lands in the sum's lowest bits."""
        return 1.5 * 2.0**self.fraction_bits

    @property
    def ln2_parts(self) -> tuple[float, float]:
        """A part of ln(2) so short that its product with an exponent is exact, and the rest."""
        scale = 2.0 ** (self.fraction_bits - self.bias.bit_length() - 1)
        high = round(LN2 * scale) / scale
        return high, LN2 - high + _LN2_ROUNDING


FORMATS = {"float32": Format(23, 127, -120, 89), "float64": Format(52, 1023, -800, 710)}


def exp(writer: Writer, x: Value) -> Value:
    """`exp(x)`."""
    return exp_within_bounds(writer, within_exp_bounds(writer, x), EXP[x.dtype])


def exp2(writer: Writer, x: Value) -> Value:
    """`2^n * exp(r * ln(2))`, where `x = n + r`."""
    form = FORMATS[x.dtype]
    x = bound(writer, "min", bound(writer, "max", x, form.exp_lowest / LN2), form.exp_highest / LN2)
    rounder = form.rounder + 2 * form.bias
    rounded = binary(writer, "fadd", x, rounder)
    n = binary(writer, "fsub", rounded, rounder)
    coefficients = [c * LN2**power for power, c in enumerate((1, 1, *EXPM1[x.dtype]))]
    return scale(writer, polynomial(writer, coefficients, binary(writer, "fsub", x, n)), n, rounded)


def expm1(writer: Writer, x: Value) -> Value:
    """`2^n * expm1(r) + (2^n - 1)`, worked out by halves, since `2^n` may be too large."""
    form = FORMATS[x.dtype]
    near = bound(writer, "min", bound(writer, "max", x, -form.fraction_bits), form.exp_highest)
    rounder = form.rounder + form.bias - 1
    rounded = multiply_add(writer, near, 1 / LN2, rounder)
    n, (high, low) = binary(writer, "fsub", rounded, rounder), form.ln2_parts
    r = multiply_add(writer, n, -low, multiply_add(writer, n, -high, near))
    e = multiply_add(writer, binary(writer, "fmul", r, r), polynomial(writer, EXPM1[x.dtype], r), r)
    half = from_bits(writer, binary(writer, "shl", as_bits(writer, rounded), form.fraction_bits))
    result = multiply_add(writer, e, half, binary(writer, "fsub", half, 0.5))
    result = select(writer, compare(writer, "oeq", n, 0), e, binary(writer, "fadd", result, result))
    return intrinsic(writer, "copysign", result, x)


def within_exp_bounds(writer: Writer, x: Value) -> Value:
    """`x`, or a bound at which exp is already 0 or infinite."""
    form = FORMATS[x.dtype]
    return bound(writer, "min", bound(writer, "max", x, form.exp_lowest), form.exp_highest)


def exp_within_bounds(writer: Writer, x: Value, coefficients: Sequence[float]) -> Value:
    """`2^n * exp(r)`, where `x = n * ln(2) + r`."""
    n, rounded = nearest_exponent(writer, x)
    high, low = FORMATS[x.dtype].ln2_parts
    r = multiply_add(writer, n, -low, multiply_add(writer, n, -high, x))
    return scale(writer, polynomial(writer, coefficients, r), n, rounded)


def nearest_exponent(writer: Writer, x: Value) -> tuple[Value, Value]:
    """The whole number nearest to `x / ln(2)`, and a float that holds it in its lowest bits."""
    form = FORMATS[x.dtype]
    rounder = form.rounder + 2 * form.bias  # with the exponent biases of the two factors of `scale`
    rounded = multiply_add(writer, x, 1 / LN2, rounder)
    return binary(writer, "fsub", rounded, rounder), rounded


def scale(writer: Writer, x: Value, n: Value, rounded: Value) -> Value:
    """`x * 2^n`, given the results of `nearest_exponent`."""
    form = FORMATS[x.dtype]
    if writer.isa.name == "avx512" and x.lanes * DTYPES[x.dtype].size in (64, 128, 256):
        return _scale_avx512(writer, x, n)
    # 2^n may not be a float, but 2^floor(n/2) and 2^ceil(n/2) are. Only the second product rounds,
    # so overflow and denormals come out right.
    half = binary(writer, "shl", as_bits(writer, rounded), form.fraction_bits - 1)
    exponent_mask = (2 * form.bias + 1) << form.fraction_bits
    for exponent in (half, binary(writer, "add", half, 1 << form.fraction_bits - 1)):
        factor = from_bits(writer, binary(writer, "and", exponent, exponent_mask))
        x = binary(writer, "fmul", x, factor)
    return x


def _scale_avx512(writer: Writer, x: Value, n: Value) -> Value:
    """`x * 2^n`, in one instruction for each register."""
    if x.lanes * DTYPES[x.dtype].size == 64:
        every_lane, usual_rounding = literal(-1, f"int{x.lanes}"), literal(4, "int32")
        name = f"llvm.x86.avx512.mask.scalef.{'ps' if x.dtype == 'float32' else 'pd'}.512"
        return writer.call(name, [x, n, x, every_lane, usual_rounding], x.dtype, x.lanes)
    lanes = list(range(x.lanes))
    low, high = (
        _scale_avx512(writer, shuffle(writer, x, x, half), shuffle(writer, n, n, half))
        for half in (lanes[: x.lanes // 2], lanes[x.lanes // 2 :])
    )
    return shuffle(writer, low, high, lanes)


def split_normal(writer: Writer, x: Value) -> tuple[Value, Value]:
    """The floats `n` and `m` of `x = 2^n * m`, with `m` from sqrt(1/2) to sqrt(2)."""
    form, digits = FORMATS[x.dtype], FORMATS[x.dtype].fraction_bits
    lowest = as_bits(writer, literal(math.sqrt(0.5), x.dtype, x.lanes))
    above = binary(writer, "sub", as_bits(writer, x), lowest)
    fraction = binary(writer, "and", above, (1 << digits) - 1)
    m = from_bits(writer, binary(writer, "add", fraction, lowest))
    if x.dtype == "float32":
        return convert(writer, "sitofp", binary(writer, "ashr", above, digits), x.dtype), m
    # Before AVX-512, vectors of int64 have no signed shift and no conversion. So `n` is made
    # positive by flipping its sign bit, and put in the lowest bits of the rounder.
    rounder = form.rounder + 2 * (form.bias + 1)
    pattern = as_bits(writer, literal(rounder, x.dtype, x.lanes))
    n = from_bits(writer, binary(writer, "xor", binary(writer, "lshr", above, digits), pattern))
    return binary(writer, "fsub", n, rounder), m


def split(writer: Writer, x: Value) -> tuple[Value, Value]:
    """As `split_normal`, for denormals too."""
    digits = FORMATS[x.dtype].fraction_bits
    denormal = compare(writer, "olt", x, 2.0 ** (1 - FORMATS[x.dtype].bias))
    scaled = binary(writer, "fmul", x, 2.0**digits)
    n, m = split_normal(writer, select(writer, denormal, scaled, x))
    shift = select(writer, denormal, literal(digits, x.dtype, x.lanes), 0)
    return binary(writer, "fsub", n, shift), m


def with_log_limits(writer: Writer, x: Value, result: Value) -> Value:
    """The logarithm `result`, put right where `x` is 0, infinite or NaN."""
    result = select(writer, compare(writer, "olt", x, math.inf), result, x)
    return select(writer, compare(writer, "oeq", x, 0), -math.inf, result)


def log(writer: Writer, x: Value) -> Value:
    """`n * ln(2) + log(1 + f)`, where `x = 2^n * (1 + f)`."""
    n, m = split(writer, x)
    return _within_domain(writer, x, multiply_add(writer, n, LN2, _log_near_one(writer, m)))


def log2(writer: Writer, x: Value) -> Value:
    """`n + log(1 + f) / ln(2)`."""
    n, m = split(writer, x)
    return _within_domain(writer, x, multiply_add(writer, _log_near_one(writer, m), 1 / LN2, n))


def log1p(writer: Writer, x: Value) -> Value:
    """The logarithm of `1 + x`, and what the rounding of that sum takes from it."""
    total = binary(writer, "fadd", x, 1)
    lost = binary(writer, "fsub", x, binary(writer, "fsub", total, 1))
    n, m = split_normal(writer, total)
    rest = binary(writer, "fadd", _log_near_one(writer, m), binary(writer, "fdiv", lost, total))
    result = _within_domain(writer, total, multiply_add(writer, n, LN2, rest))
    return intrinsic(writer, "copysign", result, x)


def _log_near_one(writer: Writer, m: Value) -> Value:
    f = binary(writer, "fsub", m, 1)
    if m.dtype == "float32":
        return multiply_add(writer, binary(writer, "fmul", f, f), polynomial(writer, LOG, f), f)
    # log(1 + f) is 2 artanh(s), which needs a third of the terms. Its first term, 2 s, is taken as
    # f - s * f, in which the rounding of s weighs less.
    s = binary(writer, "fdiv", f, binary(writer, "fadd", m, 1))
    square = binary(writer, "fmul", s, s)
    minus_f = writer.value(f"fneg {f}", m.dtype, m.lanes)
    rest = multiply_add(writer, square, polynomial(writer, ARTANH, square), minus_f)
    return multiply_add(writer, s, rest, f)


def _within_domain(writer: Writer, x: Value, logarithm: Value) -> Value:
    result = with_log_limits(writer, x, logarithm)
    return select(writer, compare(writer, "olt", x, 0), math.nan, result)
