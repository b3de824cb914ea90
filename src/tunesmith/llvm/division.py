"""Divides many vectors by one number with its reciprocal, to the same bits as a division gives.

With `r = 1 / d` and `q = x * r`, each rounded, `q + (x - q * d) * r` in two fused multiply-adds is
the correctly rounded quotient, as long as nothing overflows or underflows (Brisebarre, Muller and
Raina, 2004). A vector in which something might have is divided after all.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

from tunesmith.llvm.instructions import (
    as_bits,
    binary,
    bound,
    compare,
    intrinsic,
    multiply_add,
    rarely,
    select,
)
from tunesmith.llvm.memory import broadcast
from tunesmith.llvm.text import Value, Writer
from tunesmith.target import Isa

# So many float64 divisions by one vector are slower than its reciprocal and the corrections.
COMMON_USES = 3
# Of 2**-256, and the two bits that are clear in an exponent less than 512 above that.
_LEAST_EXPONENT, _FAR_BITS = (1023 - 256) << 52, 0b11 << 61

# The least dividend and quotient to trust. The remainder's last bit is twice the type's digits
# below the dividend's first, and must not fall off the range. The former bounds the divisor too.
_LEAST = {"float32": (2.0**-100, 2.0**-120), "float64": (2.0**-960, 2.0**-1016)}


@dataclass(frozen=True, slots=True)
class Divisor:
    """What is worked out once for a divisor, in every lane."""

    value: Value
    reciprocal: Value
    least: Value  # the smallest quotient to trust, or NaN if none is


def pays(isa: Isa, x: Value) -> bool:
    """Whether dividing such a vector is slow: that takes 11 cycles at 512 bits, and 5 at 256."""
    return isa.name == "avx512" and (x.dtype, x.lanes) == ("float32", 16)


def prepare(writer: Writer, value: Value, lanes: int) -> Divisor:
    """The work that is done once for a divisor."""
    dividend, quotient = _LEAST[value.dtype]
    reciprocal = binary(writer, "fdiv", 1, value)
    size = intrinsic(writer, "fabs", reciprocal)
    least = binary(writer, "fmul", bound(writer, "max", size, quotient / dividend), dividend)
    for predicate, limit in (("ole", 1 / dividend), ("oge", dividend)):
        least = select(writer, compare(writer, predicate, size, limit), least, math.nan)
    return Divisor(*(broadcast(writer, x, lanes) for x in (value, reciprocal, least)))


def divide(writer: Writer, x: Value, divisor: Divisor) -> Value:
    """`x / divisor`. An overflow makes the quick result NaN, which fails the test too."""
    quick = _corrected(writer, x, divisor.value, divisor.reciprocal)
    doubtful = compare(writer, "ult", intrinsic(writer, "fabs", quick), divisor.least)
    return _unless(writer, doubtful, [x], divisor.value, [quick])[0]


def divide_all(writer: Writer, dividends: Sequence[Value], divisor: Value) -> list[Value]:
    """Several float64 quotients. The test is of the operands, so it waits for no division."""
    exponents = (
        binary(writer, "sub", as_bits(writer, x), _LEAST_EXPONENT) for x in (*dividends, divisor)
    )
    far = binary(writer, "and", reduce(partial(binary, writer, "or"), exponents), _FAR_BITS)
    reciprocal = binary(writer, "fdiv", 1, divisor)
    quick = [_corrected(writer, x, divisor, reciprocal) for x in dividends]
    return _unless(writer, compare(writer, "ne", far, 0), dividends, divisor, quick)


def _corrected(writer: Writer, x: Value, divisor: Value, reciprocal: Value) -> Value:
    near = binary(writer, "fmul", x, reciprocal)
    rest = multiply_add(writer, writer.value(f"fneg {near}", x.dtype, x.lanes), divisor, x)
    return multiply_add(writer, rest, reciprocal, near)


def _unless(
    writer: Writer, doubtful: Value, dividends: Sequence[Value], divisor: Value, quick: list[Value]
) -> list[Value]:
    """The quick quotients, unless a lane is doubtful."""

    def exact() -> list[Value]:
        return [binary(writer, "fdiv", x, divisor) for x in dividends]

    return rarely(writer, doubtful, exact, quick)
