"""Takes the nearest multiple of pi/2 out of an angle of any size.

Ordinary angles need a few products. A vector that holds a huge one takes a branch, which multiplies
by those digits of 2/pi that decide the remainder (Payne and Hanek, 1983).
"""

from __future__ import annotations

import functools
import math
from fractions import Fraction
from itertools import pairwise

from tunesmith.llvm.exponentials import FORMATS
from tunesmith.llvm.instructions import (
    as_bits,
    binary,
    compare,
    convert,
    from_bits,
    intrinsic,
    multiply_add,
    rarely,
    select,
)
from tunesmith.llvm.power import exact_product, exact_sum
from tunesmith.llvm.text import Value, Writer, literal

_PI_DIGITS = 1280  # binary ones: the exponents of float64, the window, and some to spare
_WINDOW = 192  # the bits of 2/pi that one angle needs, of which 2 come before the point
_LIMB, _LIMB_MASK = 32, (1 << 32) - 1
# Ordinary angles lie below 2 to this power: with fused multiply-adds, and without.
_ORDINARY = {"float32": (16, 9), "float64": (30, 20)}


@functools.cache
def _half_pi() -> Fraction:
    """By Machin's formula."""

    def arccot(n: int) -> int:
        odd = range(1, _PI_DIGITS // 2, 2)
        return sum((1 << _PI_DIGITS) // (k * n**k) * (2 - k % 4) for k in odd)

    return Fraction(8 * arccot(5) - 2 * arccot(239), 1 << _PI_DIGITS)


@functools.cache
def _parts(*digits: int) -> tuple[float, ...]:
    """Floats with so many binary digits each, whose sum is close to pi/2."""
    rest, parts = _half_pi(), []
    for count in digits:
        unit = Fraction(2) ** (math.frexp(rest)[1] - count)
        parts.append(round(rest / unit) * unit)
        rest -= parts[-1]
    return tuple(map(float, parts))


def reduced(writer: Writer, x: Value) -> tuple[Value, Value]:
    """For `x = n * pi/2 + r`, which is not negative: an integer that ends as `n` does, and `r`."""
    form, fused = FORMATS[x.dtype], writer.isa.fma
    digits, limit = form.fraction_bits + 1, _ORDINARY[x.dtype][not fused]
    # Each product with `n` must be exact, unless it is fused.
    first, *middle, last = _parts(*[digits] * 2 if fused else [digits - limit] * 3, digits)
    rounded = multiply_add(writer, x, 2 / math.pi, form.rounder)
    n = binary(writer, "fsub", rounded, form.rounder)
    r, low = multiply_add(writer, n, -first, x), binary(writer, "fmul", n, -last)
    for part in middle:
        product = binary(writer, "fmul", n, -part)
        if fused:
            error = multiply_add(writer, n, part, product)
            low = binary(writer, "fsub", low, error)
        r, lost = exact_sum(writer, r, product)
        low = binary(writer, "fadd", low, lost)
    usual = [as_bits(writer, rounded), binary(writer, "fadd", r, low)]
    huge = compare(writer, "oge", x, 2.0**limit)

    def exact() -> list[Value]:
        return [select(writer, huge, *pair) for pair in zip(_of_huge(writer, x), usual)]

    quadrant, r = rarely(writer, huge, exact, usual)
    return quadrant, r


def _of_huge(writer: Writer, x: Value) -> tuple[Value, Value]:
    wide = x if x.dtype == "float64" else convert(writer, "fpext", x, "float64")
    bits, largest = as_bits(writer, wide), FORMATS[x.dtype].bias
    mantissa = binary(writer, "or", binary(writer, "and", bits, (1 << 52) - 1), 1 << 52)
    below_largest = binary(writer, "sub", largest + 1023, binary(writer, "lshr", bits, 52))
    window = _window(writer, largest, below_largest)
    *rest, top = _product(writer, _limbs(writer, [mantissa]), _limbs(writer, window))

    # The top limb has the quadrant in its first two bits, and half a quadrant rounds it.
    point = _LIMB - 2
    top = binary(writer, "add", top, 1 << point - 1)
    quadrant = binary(writer, "lshr", top, point)
    turns = _scaled(writer, binary(writer, "and", top, (1 << point) - 1), -point)
    turns, low = binary(writer, "fsub", turns, 0.5), binary(writer, "fsub", wide, wide)
    for place, limb in enumerate(rest[:-4:-1], start=1):
        turns, lost = exact_sum(writer, turns, _scaled(writer, limb, -point - place * _LIMB))
        low = binary(writer, "fadd", low, lost)
    high_part, low_part = _parts(53, 53)
    r, lost = exact_product(writer, turns, literal(high_part, "float64", x.lanes))
    low = multiply_add(writer, low, high_part, multiply_add(writer, turns, low_part, lost))
    r = binary(writer, "fadd", r, low)  # NaN for an infinite angle, as `low` has been all along
    if x.dtype == "float64":
        return quadrant, r
    return convert(writer, "trunc", quadrant, "int32"), convert(writer, "fptrunc", r, x.dtype)


def _window(writer: Writer, largest: int, shift: Value) -> list[Value]:
    """The bits of 2/pi for an exponent `shift` below the largest, in words from the lowest up."""
    number = int(2 ** (largest - 52 + _WINDOW - 2) / _half_pi())
    count, step = _WINDOW // 64 + 1, (largest + 1) // 64
    words = [
        literal(number >> 64 * n & (1 << 64) - 1, shift.dtype, shift.lanes)
        for n in range(count + step - 1)
    ]
    while step := step // 2:
        further = compare(writer, "ne", binary(writer, "and", shift, 64 * step), 0)
        words = [select(writer, further, high, low) for low, high in zip(words, words[step:])]
    return [intrinsic(writer, "fshr", high, low, shift) for low, high in pairwise(words)]


def _limbs(writer: Writer, words: list[Value]) -> list[Value]:
    halves = (("and", _LIMB_MASK), ("lshr", _LIMB))
    return [binary(writer, opcode, word, operand) for word in words for opcode, operand in halves]


def _product(writer: Writer, a: list[Value], b: list[Value]) -> list[Value]:
    """As many of the lowest limbs of `a * b` as `b` has."""
    zero = literal(0, a[0].dtype, a[0].lanes)
    limbs = [zero] * len(b)
    for start, factor in enumerate(a):
        carry = zero
        for place, other in zip(range(start, len(b)), b):
            total = binary(writer, "add", binary(writer, "mul", factor, other), limbs[place])
            limbs[place], carry = _limbs(writer, [binary(writer, "add", total, carry)])
    return limbs


def _scaled(writer: Writer, limb: Value, exponent: int) -> Value:
    """`limb * 2^exponent`. Before AVX-512, vectors of int64 have no conversion."""
    offset = literal(2.0 ** (52 + exponent), "float64", limb.lanes)
    together = from_bits(writer, binary(writer, "or", limb, as_bits(writer, offset)))
    return binary(writer, "fsub", together, offset)
