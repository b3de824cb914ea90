"""Emits exp, log, tanh, sigmoid, erf and power: for float32 inline and without branches.

LLVM would call the C library once a lane, which is what float64 still does. A lane's result does
not depend on how many lanes there are.

The tables hold minimax polynomials, lowest power first. Each was fitted by Lawson's reweighted
least squares at 2000 Chebyshev points, weighted by its effect on the function's relative error.
The coefficients were rounded to float32 one at a time, with the rest fitted again after each.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tunesmith.llvm.instructions import (
    as_bits,
    binary,
    bound,
    compare,
    convert,
    from_bits,
    intrinsic,
    multiply_add,
    per_lane,
    select,
    shuffle,
)
from tunesmith.llvm.text import Value, Writer, literal

# exp(r), for |r| <= ln(2) / 2
_EXP = (1.0, 0.9999997, 0.49999148, 0.16667649, 0.041898176, 0.008289634)
# (exp(r) - 1 - r) / r^2, for the same r
_EXPM1 = (0.49999997, 0.16666546, 0.041667435, 0.008366262, 0.0013870656)
# (log(1 + f) - f) / f^2, for 1 + f from sqrt(1/2) to sqrt(2)
_LOG = (
    *(-0.4999999, 0.33333948, -0.25001782, 0.19962151),
    *(-0.16570109, 0.14916925, -0.1430936, 0.087394305),
)
# erf(x) / x - 1 in powers of x^2, for |x| <= 1
_ERF_NEAR = (0.12837912, -0.37612325, 0.11280175, -0.026711227, 0.004917484, -0.00056312163)
# The fourth root of 1 - erf(1 + t), for t from 0 to 3
_ERF_FAR = (
    *(0.6297695, -0.4154857, 0.004329772, 0.05077603, -0.0036343958),
    *(-0.0056265867, 0.0014290835, -1.5929569e-05, -1.9502731e-05),
)

_LN2 = math.log(2)
_LN2_HIGH = round(_LN2 * 2**15) / 2**15  # so short that its product with an exponent is exact
_ROUNDER = 1.5 * 2**23  # adding it rounds to an integer, which lands in the sum's lowest bits
_EXPONENT_MASK = 0xFF << 23
_EXP_LOWEST = -120  # well past the last denormal, since Intel CPUs are slow to produce those
_EXP_HIGHEST = 89  # past the largest float


def emit(writer: Writer, name: str, args: list[Value]) -> Value:
    """One of this module's functions, on floats."""
    x = args[0]
    if name == "power":
        return _power(writer, *args)
    if x.dtype == "float32":
        return _FLOAT32[name](writer, x)
    return _sigmoid(writer, x) if name == "sigmoid" else per_lane(writer, name, x)


def _polynomial(writer: Writer, coefficients: Sequence[float], x: Value) -> Value:
    result = literal(coefficients[-1], x.dtype, x.lanes)
    for coefficient in reversed(coefficients[:-1]):
        result = multiply_add(writer, result, x, coefficient)
    return result


def _exp(writer: Writer, x: Value) -> Value:
    x = bound(writer, "min", bound(writer, "max", x, _EXP_LOWEST), _EXP_HIGHEST)
    return _exp_within_bounds(writer, x, _EXP)


def _exp_within_bounds(writer: Writer, x: Value, coefficients: Sequence[float]) -> Value:
    """`2^n * exp(r)`, where `x = n * ln(2) + r`."""
    rounder = _ROUNDER + 2 * 127  # with the exponent biases of the two factors below
    rounded = multiply_add(writer, x, 1 / _LN2, rounder)
    n = binary(writer, "fsub", rounded, rounder)
    r = multiply_add(writer, n, _LN2_HIGH - _LN2, multiply_add(writer, n, -_LN2_HIGH, x))
    result = _polynomial(writer, coefficients, r)
    if writer.isa.name == "avx512" and x.lanes in (16, 32, 64):
        return _scale_avx512(writer, result, n)
    # 2^n may not be a float, but 2^floor(n/2) and 2^ceil(n/2) are. Only the second product rounds,
    # so overflow and denormals come out right.
    half = binary(writer, "shl", as_bits(writer, rounded), 22)
    for exponent in (half, binary(writer, "add", half, 1 << 22)):
        factor = from_bits(writer, binary(writer, "and", exponent, _EXPONENT_MASK))
        result = binary(writer, "fmul", result, factor)
    return result


def _scale_avx512(writer: Writer, x: Value, n: Value) -> Value:
    """`x * 2^n`, in one instruction for each register."""
    if x.lanes == 16:
        every_lane, usual_rounding = literal(-1, "int16"), literal(4, "int32")
        args = [x, n, x, every_lane, usual_rounding]
        return writer.call("llvm.x86.avx512.mask.scalef.ps.512", args, x.dtype, 16)
    lanes = list(range(x.lanes))
    low, high = (
        _scale_avx512(writer, shuffle(writer, x, x, half), shuffle(writer, n, n, half))
        for half in (lanes[: x.lanes // 2], lanes[x.lanes // 2 :])
    )
    return shuffle(writer, low, high, lanes)


def _split(writer: Writer, x: Value) -> tuple[Value, Value]:
    """The floats `n` and `m` of `x = 2^n * m`, with `m` from sqrt(1/2) to sqrt(2)."""
    digits = 23 if x.dtype == "float32" else 52
    bits = as_bits(writer, x)
    lowest = as_bits(writer, literal(math.sqrt(0.5), x.dtype, x.lanes))
    n = binary(writer, "ashr", binary(writer, "sub", bits, lowest), digits)
    m = from_bits(writer, binary(writer, "sub", bits, binary(writer, "shl", n, digits)))
    if n.dtype == "int64":
        n = convert(writer, "trunc", n, "int32")  # before AVX-512, only these convert as vectors
    return convert(writer, "sitofp", n, x.dtype), m


def _with_log_limits(writer: Writer, x: Value, log: Value) -> Value:
    """`log`, put right where `x` is 0, infinite or NaN."""
    log = select(writer, compare(writer, "olt", x, math.inf), log, x)
    return select(writer, compare(writer, "oeq", x, 0), -math.inf, log)


def _log(writer: Writer, x: Value) -> Value:
    denormal = compare(writer, "olt", x, 2.0**-126)
    n, m = _split(writer, select(writer, denormal, binary(writer, "fmul", x, 2.0**23), x))
    n = binary(writer, "fsub", n, select(writer, denormal, literal(23, x.dtype, x.lanes), 0))
    f = binary(writer, "fsub", m, 1)
    log = multiply_add(writer, binary(writer, "fmul", f, f), _polynomial(writer, _LOG, f), f)
    log = multiply_add(writer, n, _LN2, log)
    return select(writer, compare(writer, "olt", x, 0), math.nan, _with_log_limits(writer, x, log))


def _tanh(writer: Writer, x: Value) -> Value:
    """`e / (e + 2)` with `e = exp(2|x|) - 1`, which is found without cancelling near 0."""
    twice = intrinsic(writer, "fabs", binary(writer, "fadd", x, x))
    twice = bound(writer, "min", twice, 20)  # from here on the result is 1
    rounder = _ROUNDER + 127
    rounded = multiply_add(writer, twice, 1 / _LN2, rounder)
    # One step of reduction will do, since tanh flattens faster than its error grows.
    r = multiply_add(writer, binary(writer, "fsub", rounded, rounder), -_LN2, twice)
    e = multiply_add(writer, binary(writer, "fmul", r, r), _polynomial(writer, _EXPM1, r), r)
    scale = from_bits(writer, binary(writer, "shl", as_bits(writer, rounded), 23))
    e = multiply_add(writer, e, scale, binary(writer, "fsub", scale, 1))
    return intrinsic(writer, "copysign", binary(writer, "fdiv", e, binary(writer, "fadd", e, 2)), x)


def _sigmoid(writer: Writer, x: Value) -> Value:
    """Built on `exp(-|x|)`, which cannot overflow, so that tiny results keep their digits."""
    negative = intrinsic(writer, "copysign", x, -1)
    if x.dtype == "float32":
        # One more term than exp takes leaves room for the rounding of the sum and the quotient.
        e = _exp_within_bounds(writer, bound(writer, "max", negative, _EXP_LOWEST), (1, 1, *_EXPM1))
    else:
        e = per_lane(writer, "exp", negative)
    numerator = select(writer, compare(writer, "olt", x, 0), e, 1)
    return binary(writer, "fdiv", numerator, binary(writer, "fadd", e, 1))


def _erf(writer: Writer, x: Value) -> Value:
    size = bound(writer, "min", intrinsic(writer, "fabs", x), 4)  # from here on the result is 1
    near = _polynomial(writer, _ERF_NEAR, binary(writer, "fmul", size, size))
    near = multiply_add(writer, near, size, size)
    root = _polynomial(writer, _ERF_FAR, binary(writer, "fsub", size, 1))
    square = binary(writer, "fmul", root, root)
    far = multiply_add(writer, writer.value(f"fneg {square}", x.dtype, x.lanes), square, 1)
    result = select(writer, compare(writer, "olt", size, 1), near, far)
    return intrinsic(writer, "copysign", result, x)


def _power(writer: Writer, x: Value, y: Value) -> Value:
    match y.number:
        case 0.5:  # as in NumPy, which also turns -inf into NaN here
            return intrinsic(writer, "sqrt", x)
        case 2:
            return binary(writer, "fmul", x, x)
        case 3:
            return binary(writer, "fmul", binary(writer, "fmul", x, x), x)
    if x.dtype == "float64":
        return per_lane(writer, "pow", x, y)
    result = _positive_power(writer, intrinsic(writer, "fabs", x), y)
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


def _positive_power(writer: Writer, x: Value, y: Value) -> Value:
    """`2^(y * log2(x))` by Taylor series in float64, as `y` magnifies the logarithm's error."""
    x, y = (convert(writer, "fpext", value, "float64") for value in (x, y))
    n, m = _split(writer, x)
    s = binary(writer, "fdiv", binary(writer, "fsub", m, 1), binary(writer, "fadd", m, 1))
    artanh = [2 / _LN2 / k for k in range(1, 15, 2)]  # log(m) is 2 * artanh(s)
    log = multiply_add(writer, _polynomial(writer, artanh, binary(writer, "fmul", s, s)), s, n)
    z = binary(writer, "fmul", y, _with_log_limits(writer, x, log))
    z = bound(writer, "min", bound(writer, "max", z, -200), 200)
    rounder = 1.5 * 2**52 + 1023
    rounded = binary(writer, "fadd", z, rounder)
    r = binary(writer, "fsub", z, binary(writer, "fsub", rounded, rounder))
    result = _polynomial(writer, [_LN2**k / math.factorial(k) for k in range(9)], r)
    scale = from_bits(writer, binary(writer, "shl", as_bits(writer, rounded), 52))
    return convert(writer, "fptrunc", binary(writer, "fmul", result, scale), "float32")


_FLOAT32 = {"exp": _exp, "log": _log, "tanh": _tanh, "sigmoid": _sigmoid, "erf": _erf}
