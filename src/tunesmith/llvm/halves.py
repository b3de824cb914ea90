"""Conversions to and from float16 and bfloat16, whose bits a kernel holds as 16-bit integers.

Where a target has no instruction for one it is integer arithmetic, since LLVM would call a helper
of the C library for each lane.
"""

from __future__ import annotations

from tunesmith.ir.dtypes import DTYPES
from tunesmith.llvm.instructions import (
    as_bits,
    binary,
    compare,
    convert,
    from_bits,
    intrinsic,
    select,
)
from tunesmith.llvm.text import Value, Writer, llvm_type

_DROPPED = 13  # the digits that float32 has and float16 lacks
_REBIAS = (127 - 15) << 23  # between their exponents, in float32's bits
_INFINITY, _QUIET_NAN, _LEAST_NORMAL, _SIGN = 0x7C00, 0x7E00, 0x0400, 0x8000  # of float16
_HALF_BITS = 0x3F000000  # of the float32 0.5, whose last digit is worth the least float16


def widened(writer: Writer, x: Value) -> Value:
    """The float32 with the same value."""
    if x.dtype == "float16" and _has_instructions(writer):
        half = writer.assign(f"bitcast {x} to {_half_type(x)}")
        return writer.value(
            f"fpext {_half_type(x)} {half} to {llvm_type('float32', x.lanes)}", "float32", x.lanes
        )
    bits = convert(writer, "zext", x, "int32")
    if x.dtype == "bfloat16":
        return from_bits(writer, binary(writer, "shl", bits, 16))
    size = binary(writer, "and", bits, _SIGN - 1)
    normal = binary(writer, "add", binary(writer, "shl", size, _DROPPED), _REBIAS)
    special = binary(writer, "add", normal, _REBIAS)
    # A product, so that no subnormal float32 slows it down.
    tiny = binary(writer, "fmul", convert(writer, "sitofp", size, "float32"), 2.0**-24)
    wide = select(writer, compare(writer, "slt", size, _INFINITY), normal, special)
    wide = select(writer, compare(writer, "slt", size, _LEAST_NORMAL), as_bits(writer, tiny), wide)
    sign = binary(writer, "shl", binary(writer, "xor", bits, size), 16)
    return from_bits(writer, binary(writer, "or", wide, sign))


def narrowed(writer: Writer, x: Value, dtype: str) -> Value:
    """The nearest float16 or bfloat16 to any wider number, ties going to the even one."""
    x = _as_float32(writer, x, dtype)
    if dtype == "float16" and _has_instructions(writer):
        half = writer.assign(f"fptrunc {x} to {_half_type(x)}")
        return writer.value(
            f"bitcast {_half_type(x)} {half} to {llvm_type(dtype, x.lanes)}", dtype, x.lanes
        )
    bits, is_nan = as_bits(writer, x), compare(writer, "uno", x, x)
    top = binary(writer, "lshr", bits, 16)
    if dtype == "bfloat16":
        result = select(writer, is_nan, binary(writer, "or", top, 0x40), _shed(writer, bits, 16))
        return convert(writer, "trunc", result, dtype)
    positive = intrinsic(writer, "fabs", x)
    size = as_bits(writer, positive)
    normal = _shed(writer, binary(writer, "sub", size, _REBIAS), _DROPPED)
    tiny = binary(writer, "sub", as_bits(writer, binary(writer, "fadd", positive, 0.5)), _HALF_BITS)
    is_tiny = compare(writer, "olt", positive, 2.0**-14)
    result = select(writer, is_tiny, tiny, intrinsic(writer, "smin", normal, _INFINITY))
    payload = binary(writer, "and", binary(writer, "lshr", size, _DROPPED), _LEAST_NORMAL - 1)
    result = select(writer, is_nan, binary(writer, "or", payload, _QUIET_NAN), result)
    signed = binary(writer, "or", result, binary(writer, "and", top, _SIGN))
    return convert(writer, "trunc", signed, dtype)


def _has_instructions(writer: Writer) -> bool:
    return writer.isa.arch != "x86_64" or "f16c" in writer.isa.features


def _half_type(x: Value) -> str:
    return "half" if x.lanes == 1 else f"<{x.lanes} x half>"


def _shed(writer: Writer, bits: Value, count: int) -> Value:
    """An integer without its last digits, rounded to even. A carry goes on into the exponent."""
    odd = binary(writer, "and", binary(writer, "lshr", bits, count), 1)
    nudged = binary(writer, "add", binary(writer, "add", bits, (1 << count - 1) - 1), odd)
    return binary(writer, "lshr", nudged, count)


def _as_float32(writer: Writer, x: Value, dtype: str) -> Value:
    """A float32 that rounds to `dtype` as `x` does, which the nearest one need not."""
    kind, size = DTYPES[x.dtype].kind, DTYPES[x.dtype].size
    if kind != "float":
        opcode = "sitofp" if kind == "signed" else "uitofp"
        if size <= 2 or dtype == "float16":  # It is exact, or else past float16's range.
            return convert(writer, opcode, x, "float32")
        wide = convert(writer, opcode, x, "float64")
        if size == 8:
            exact = compare(writer, "olt", intrinsic(writer, "fabs", wide), 2.0**53)
            odd = convert(writer, opcode, _rounded_to_odd(writer, x, 11), "float64")
            wide = select(writer, exact, wide, odd)
        x = wide
    if x.dtype == "float32":
        return x
    # Thirteen digits are left: two more than float16 has, and so few that float32 holds them even
    # among the subnormals of bfloat16.
    odd = from_bits(writer, _rounded_to_odd(writer, as_bits(writer, x), 40))
    return convert(writer, "fptrunc", odd, "float32")


def _rounded_to_odd(writer: Writer, bits: Value, count: int) -> Value:
    """An integer with its last digits cleared, and the one before them set if any of them was."""
    mask = (1 << count) - 1
    carry = binary(writer, "add", binary(writer, "and", bits, mask), mask)
    return binary(writer, "and", binary(writer, "or", bits, carry), ~mask)
