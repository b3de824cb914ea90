"""Emits a float to the power of a float, with the special cases of C's `pow`.

The exponent magnifies the error of the base's logarithm, so that is found with extra digits: in
float64 for float32, and for float64 as a pair of a float and its rounding error.
"""

from __future__ import annotations

import math

from tunesmith.llvm.exponentials import (
    FORMATS,
    LN2,
    nearest_exponent,
    scale,
    split,
    split_normal,
    with_log_limits,
    within_exp_bounds,
)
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
)
from tunesmith.llvm.polynomials import ARTANH_TAIL, EXPM1, polynomial
from tunesmith.llvm.text import Value, Writer, literal

_FLOAT64 = FORMATS["float64"]
_TWO_THIRDS_ROUNDING = 2.0**-53 / 3  # the true 2/3, less the nearest float64
_HIGH_HALF = -(1 << 27)  # the mask that leaves a float64 with 26 digits


def power(writer: Writer, x: Value, y: Value) -> Value:
    """`x ** y`."""
    positive_power = _float32_power if x.dtype == "float32" else _float64_power
    result = positive_power(writer, intrinsic(writer, "fabs", x), y)
    # A negative base takes only whole exponents, and keeps its sign under the odd ones.
    whole = compare(writer, "oeq", intrinsic(writer, "floor", y), y)
    half = intrinsic(writer, "floor", binary(writer, "fmul", y, 0.5))
    even = compare(writer, "oeq", binary(writer, "fadd", half, half), y)
    sign = select(writer, whole, select(writer, even, 1, x), 1)
    result = intrinsic(writer, "copysign", result, sign)
    finite = compare(writer, "ogt", x, -math.inf)
    negative = binary(writer, "and", compare(writer, "olt", x, 0), finite)
    result = select(writer, negative, select(writer, whole, result, math.nan), result)
    # These are 1 even where the exponent times the logarithm is NaN.
    one = binary(writer, "or", compare(writer, "oeq", y, 0), compare(writer, "oeq", x, 1))
    one = binary(writer, "or", one, binary(writer, "and", compare(writer, "oeq", x, -1), even))
    return select(writer, one, 1, result)


def _float32_power(writer: Writer, x: Value, y: Value) -> Value:
    """`2^(y * log2(x))` by Taylor series."""
    x, y = (convert(writer, "fpext", value, "float64") for value in (x, y))
    n, m = split_normal(writer, x)
    s = binary(writer, "fdiv", binary(writer, "fsub", m, 1), binary(writer, "fadd", m, 1))
    artanh = [2 / LN2 / k for k in range(1, 15, 2)]  # log(m) is 2 * artanh(s)
    log = multiply_add(writer, polynomial(writer, artanh, binary(writer, "fmul", s, s)), s, n)
    z = binary(writer, "fmul", y, with_log_limits(writer, x, log))
    z = bound(writer, "min", bound(writer, "max", z, -200), 200)
    rounder = _FLOAT64.rounder + _FLOAT64.bias
    rounded = binary(writer, "fadd", z, rounder)
    r = binary(writer, "fsub", z, binary(writer, "fsub", rounded, rounder))
    result = polynomial(writer, [LN2**k / math.factorial(k) for k in range(9)], r)
    exponent = binary(writer, "shl", as_bits(writer, rounded), _FLOAT64.fraction_bits)
    result = binary(writer, "fmul", result, from_bits(writer, exponent))
    return convert(writer, "fptrunc", result, "float32")


def _float64_power(writer: Writer, x: Value, y: Value) -> Value:
    """`exp(y * log(x))`."""
    log, log_low = _long_log(writer, x)
    z, z_low = exact_product(writer, y, with_log_limits(writer, x, log))
    z_low = multiply_add(writer, y, log_low, z_low)
    # Where `z` is out of exp's range, its error may be large or NaN.
    in_range = compare(writer, "olt", intrinsic(writer, "fabs", z), -_FLOAT64.exp_lowest)
    return _long_exp(writer, within_exp_bounds(writer, z), select(writer, in_range, z_low, 0))


def _long_exp(writer: Writer, x: Value, low: Value) -> Value:
    """`exp(x + low)`. Little but the last sum rounds, so that `10.0 ** 15` comes out exact."""
    n, rounded = nearest_exponent(writer, x)
    ln2_high, ln2_low = _FLOAT64.ln2_parts
    high, low = multiply_add(writer, n, -ln2_high, x), multiply_add(writer, n, -ln2_low, low)
    r = binary(writer, "fadd", high, low)
    result, lost = exact_sum(writer, literal(1, x.dtype, x.lanes), high)
    series, square = polynomial(writer, EXPM1[x.dtype], r), binary(writer, "fmul", r, r)
    rest = multiply_add(writer, square, series, binary(writer, "fadd", low, lost))
    return scale(writer, binary(writer, "fadd", result, rest), n, rounded)


def _long_log(writer: Writer, x: Value) -> tuple[Value, Value]:
    """Two floats whose sum is `log(x)` to about 64 bits: `n ln(2) + 2 s + s^3 (2/3 + ...)`."""
    n, m = split(writer, x)
    f = binary(writer, "fsub", m, 1)
    # s = f / (2 + f), and what it lacks is the remainder f - 2 s - s f over that same divisor.
    reciprocal = binary(writer, "fdiv", 1, binary(writer, "fadd", m, 1))
    s = binary(writer, "fmul", f, reciprocal)
    twice = binary(writer, "fadd", s, s)
    remainder = binary(writer, "fsub", f, twice)
    for part in exact_product(writer, s, f):
        remainder = binary(writer, "fsub", remainder, part)
    s_low = binary(writer, "fmul", remainder, reciprocal)

    square, square_low = exact_product(writer, s, s)
    cube, cube_low = exact_product(writer, square, s)
    cube_low = multiply_add(writer, square_low, s, cube_low)
    tail = polynomial(writer, ARTANH_TAIL, square)
    tail = multiply_add(writer, tail, square, _TWO_THIRDS_ROUNDING)
    factor, factor_low = exact_sum(writer, literal(2 / 3, x.dtype, x.lanes), tail)
    series, low = exact_product(writer, cube, factor)
    low = multiply_add(writer, cube, factor_low, multiply_add(writer, cube_low, factor, low))
    # What `s` lacks enters by the slope of 2 artanh(s).
    low = multiply_add(writer, s_low, polynomial(writer, (2, 2, 2), square), low)

    ln2_high, ln2_low = _FLOAT64.ln2_parts
    log, low = binary(writer, "fmul", n, ln2_high), multiply_add(writer, n, ln2_low, low)
    for term in (twice, series):
        log, lost = exact_sum(writer, log, term)
        low = binary(writer, "fadd", low, lost)
    return log, low


def exact_sum(writer: Writer, a: Value, b: Value) -> tuple[Value, Value]:
    """`a + b` and its rounding error, for an `a` that is 0 or the larger in size."""
    total = binary(writer, "fadd", a, b)
    return total, binary(writer, "fsub", b, binary(writer, "fsub", total, a))


def exact_product(writer: Writer, a: Value, b: Value) -> tuple[Value, Value]:
    """`a * b` and its rounding error. Without FMA, that comes from the products of their halves."""
    product = binary(writer, "fmul", a, b)
    error = writer.value(f"fneg {product}", a.dtype, a.lanes)
    a_parts, b_parts = ([x] if writer.isa.fma else _halves(writer, x) for x in (a, b))
    for a_part in a_parts:
        for b_part in b_parts:
            error = multiply_add(writer, a_part, b_part, error)
    return product, error


def _halves(writer: Writer, x: Value) -> list[Value]:
    high = from_bits(writer, binary(writer, "and", as_bits(writer, x), _HIGH_HALF))
    return [high, binary(writer, "fsub", x, high)]
