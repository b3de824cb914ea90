"""Divides many vectors by one number with its reciprocal, to the same bits as a division gives.

With `r = 1 / d` and `q = x * r`, each rounded, `q + (x - q * d) * r` in two fused multiply-adds is
the correctly rounded quotient, as long as nothing overflows or underflows (Brisebarre, Muller and
Raina, 2004). A vector in which something might have is divided after all.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from tunesmith.llvm.instructions import (
    any_lane,
    binary,
    bound,
    compare,
    intrinsic,
    multiply_add,
    select,
)
from tunesmith.llvm.memory import broadcast
from tunesmith.llvm.text import Value, Writer
from tunesmith.target import Isa

# In one body, so many divisions by one vector are slower than its reciprocal and the corrections.
COMMON_USES = 3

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
    near = binary(writer, "fmul", x, divisor.reciprocal)
    rest = multiply_add(writer, writer.value(f"fneg {near}", x.dtype, x.lanes), divisor.value, x)
    quick = multiply_add(writer, rest, divisor.reciprocal, near)
    doubtful = compare(writer, "ult", intrinsic(writer, "fabs", quick), divisor.least)
    doubt = any_lane(writer, doubtful)

    test, slow, end = (writer.fresh(prefix) for prefix in ("test", "slow", "end"))
    writer.line(f"br label %{test}\n{test}:")
    rarely = '!prof !{!"branch_weights", i32 1, i32 1000}'
    writer.line(f"br {doubt}, label %{slow}, label %{end}, {rarely}\n{slow}:")
    exact = binary(writer, "fdiv", x, divisor.value)
    writer.line(f"br label %{end}\n{end}:")
    either = f"phi {x.type} [{quick.name}, %{test}], [{exact.name}, %{slow}]"
    return writer.value(either, x.dtype, x.lanes)
