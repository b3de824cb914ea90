"""Emits the operations of `ir.operators` as straight-line code that is defined for any input."""

from __future__ import annotations

from tunesmith.ir.dtypes import DTYPES, HALVES, is_float
from tunesmith.llvm import halves, maths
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
from tunesmith.llvm.text import Value, Writer, literal, suffix

_FLOAT_PREDICATES = {"lt": "olt", "le": "ole", "eq": "oeq", "ne": "une"}


def emit(writer: Writer, name: str, args: list[Value], dtype: str) -> Value:
    """An operation, or `fma`, whose result has type `dtype`. The operands have equal lanes.

    Operands that come from `text.literal` get cheaper code than registers with the same value.
    """
    if name == "cast":
        return _cast(writer, args[0], dtype)
    if name == "select":
        return select(writer, *args)
    if is_float(args[0].dtype):
        return _float_operation(writer, name, args)
    return _integer_operation(writer, name, args)


def _is_signed(dtype: str) -> bool:
    return DTYPES[dtype].kind == "signed"


def _sign(dtype: str) -> str:
    """The letter by which LLVM tells signed operations from unsigned ones."""
    return "s" if _is_signed(dtype) else "u"


def _float_operation(writer: Writer, name: str, args: list[Value]) -> Value:
    x = args[0]
    match name:
        case "add" | "sub" | "mul" | "div":
            return binary(writer, f"f{name}", *args)
        case "fma":
            return multiply_add(writer, *args)
        case "neg":
            return writer.value(f"fneg {x}", x.dtype, x.lanes)
        case "abs":
            return intrinsic(writer, "fabs", x)
        case "round":
            return intrinsic(writer, "roundeven", x)
        case "floor" | "ceil" | "trunc" | "sqrt":
            return intrinsic(writer, name, x)
        case "min" | "max":
            return _float_extreme(writer, name, *args)
        case "floordiv" | "mod":
            return _float_division(writer, name, *args)
        case "lt" | "le" | "eq" | "ne":
            return compare(writer, _FLOAT_PREDICATES[name], *args)
        case _:
            return maths.emit(writer, name, args)


def _integer_operation(writer: Writer, name: str, args: list[Value]) -> Value:
    x = args[0]
    match name:
        case "add" | "sub" | "mul" | "and" | "or" | "xor":
            return binary(writer, name, *args)
        case "neg":
            return binary(writer, "sub", 0, x)
        case "not":
            return binary(writer, "xor", x, -1)
        case "abs":
            if not _is_signed(x.dtype):
                return x
            wraps = [x, literal(False, "bool")]
            return writer.call(f"llvm.abs.{suffix(x.dtype, x.lanes)}", wraps, x.dtype, x.lanes)
        case "popcount":
            return intrinsic(writer, "ctpop", x)
        case "min" | "max":
            return intrinsic(writer, _sign(x.dtype) + name, *args)
        case "floordiv" | "mod":
            return _integer_division(writer, name, *args)
        case "shl" | "shr":
            return _shift(writer, name, *args)
        case "lt" | "le":
            return compare(writer, _sign(x.dtype) + name, *args)
        case "eq" | "ne":
            return compare(writer, name, *args)
        case _:
            raise ValueError(f"{name} is not defined for {x.dtype}")


def _float_extreme(writer: Writer, name: str, a: Value, b: Value) -> Value:
    """`min` or `max`, which is NaN if either operand is.

    Of two zeros it gives the same one whether or not a schedule has made an operand a literal.
    """
    if b.number is not None and b.number == b.number:
        return bound(writer, name, a, b)
    if a.number and a.number == a.number:
        return bound(writer, name, b, a)
    result = bound(writer, name, a, b)
    if writer.isa.arch == "aarch64":
        return result
    if a.lanes == 1 or writer.isa.name == "avx512":
        return select(writer, compare(writer, "ord", b, b), result, b)  # one masked instruction
    lost = compare(writer, "uno", b, b)
    # A lane of all ones is a NaN, and without mask registers an `or` is cheaper than a blend.
    bits = as_bits(writer, result)
    return from_bits(writer, binary(writer, "or", bits, convert(writer, "sext", lost, bits.dtype)))


def _float_division(writer: Writer, name: str, a: Value, b: Value) -> Value:
    """`floordiv` or `mod`. Both start from the exact remainder, since `floor(a / b)` can be off."""
    rest = writer.remainder(a, b)
    opposed = binary(writer, "xor", compare(writer, "olt", rest, 0), compare(writer, "olt", b, 0))
    overshot = binary(writer, "and", opposed, compare(writer, "one", rest, 0))
    if name == "mod":
        rest = select(writer, overshot, binary(writer, "fadd", rest, b), rest)
        return intrinsic(writer, "copysign", rest, b)
    near = binary(writer, "fdiv", binary(writer, "fsub", a, rest), b)
    near = select(writer, overshot, binary(writer, "fsub", near, 1), near)
    whole = intrinsic(writer, "floor", near)
    fell_short = compare(writer, "ogt", binary(writer, "fsub", near, whole), 0.5)
    whole = select(writer, fell_short, binary(writer, "fadd", whole, 1), whole)
    ratio = binary(writer, "fdiv", a, b)
    whole = intrinsic(writer, "copysign", whole, ratio)
    return select(writer, compare(writer, "oeq", b, 0), ratio, whole)


def _integer_division(writer: Writer, name: str, a: Value, b: Value) -> Value:
    """`floordiv` or `mod`, both of which give 0 for a divisor of 0."""
    if b.number is not None and b.number > 0:
        return _division_by_constant(writer, name, a, int(b.number))
    # The CPU traps on 0, and on -1 under the least integer. Dividing by 1 in their place leaves
    # the right remainder, and a quotient that is right once multiplied by the true divisor.
    if _is_signed(a.dtype):
        traps = compare(writer, "ule", binary(writer, "add", b, 1), 1)
    else:
        traps = compare(writer, "eq", b, 0)
    divisor = select(writer, traps, 1, b)
    quotient = _floor_quotient(writer, a, divisor)
    if name == "mod":
        return binary(writer, "sub", a, binary(writer, "mul", quotient, divisor))
    return select(writer, traps, binary(writer, "mul", a, b), quotient)


def _division_by_constant(writer: Writer, name: str, a: Value, divisor: int) -> Value:
    if divisor.bit_count() == 1:
        if name == "mod":
            return binary(writer, "and", a, divisor - 1)
        return _shift(writer, "shr", a, literal(divisor.bit_length() - 1, a.dtype, a.lanes))
    if _is_signed(a.dtype):
        # For a negative `a`, `a // d == ~(~a // d)`, and `~a` is not negative.
        flip = binary(writer, "ashr", a, DTYPES[a.dtype].bits - 1)
        quotient = binary(writer, "udiv", binary(writer, "xor", a, flip), divisor)
        quotient = binary(writer, "xor", quotient, flip)
    else:
        quotient = binary(writer, "udiv", a, divisor)
    if name == "mod":
        return binary(writer, "sub", a, binary(writer, "mul", quotient, divisor))
    return quotient


def _floor_quotient(writer: Writer, a: Value, b: Value) -> Value:
    """`a // b`, where `b` is neither 0 nor -1."""
    if a.dtype in ("uint32", "uint64"):
        return binary(writer, "udiv", a, b)
    if a.dtype != "int64":
        # Only floats have a vector division, and these have digits enough for an exact floor.
        real = "float64" if a.dtype == "int32" else "float32"
        ratio = binary(writer, "fdiv", _cast(writer, a, real), _cast(writer, b, real))
        whole = convert(writer, "fptosi", intrinsic(writer, "floor", ratio), "int32")
        return _cast(writer, whole, a.dtype)
    quotient = binary(writer, "sdiv", a, b)
    inexact = compare(writer, "ne", binary(writer, "mul", quotient, b), a)
    negative = compare(writer, "slt", binary(writer, "xor", a, b), 0)
    rounded_up = binary(writer, "and", inexact, negative)
    return binary(writer, "sub", quotient, _cast(writer, rounded_up, a.dtype))


def _shift(writer: Writer, name: str, x: Value, count: Value) -> Value:
    """`shl` or `shr`. A count that is negative or too large shifts every bit out."""
    last = DTYPES[x.dtype].bits - 1
    if name == "shr" and _is_signed(x.dtype):
        return binary(writer, "ashr", x, intrinsic(writer, "umin", count, last))
    shifted = binary(writer, "shl" if name == "shl" else "lshr", x, count)
    return select(writer, compare(writer, "ule", count, last), shifted, 0)


def _cast(writer: Writer, x: Value, dtype: str) -> Value:
    if x.dtype == dtype:
        return x
    if x.dtype in HALVES:
        return _cast(writer, halves.widened(writer, x), dtype)
    if dtype in HALVES:
        return halves.narrowed(writer, x, dtype)
    if dtype == "bool":
        return compare(writer, "une" if is_float(x.dtype) else "ne", x, 0)
    growth = DTYPES[dtype].bits - DTYPES[x.dtype].bits
    match is_float(x.dtype), is_float(dtype):
        case True, True:
            return convert(writer, "fpext" if growth > 0 else "fptrunc", x, dtype)
        case True, False:
            return _saturate(writer, x, dtype)
        case False, True:
            return convert(writer, f"{_sign(x.dtype)}itofp", x, dtype)
        case _ if growth > 0:
            return convert(writer, "sext" if _is_signed(x.dtype) else "zext", x, dtype)
        case _:
            return convert(writer, "trunc" if growth else "bitcast", x, dtype)


def _saturate(writer: Writer, x: Value, dtype: str) -> Value:
    """A float's integer part, or the nearest that `dtype` holds. NaN gives 0."""
    if writer.isa.arch == "aarch64":
        types = f"{suffix(dtype, x.lanes)}.{suffix(x.dtype, x.lanes)}"
        return writer.call(f"llvm.fpto{_sign(dtype)}i.sat.{types}", [x], dtype, x.lanes)
    # On x86 that intrinsic goes lane by lane.
    low = -(1 << DTYPES[dtype].bits - 1) if _is_signed(dtype) else 0
    high = low + (1 << DTYPES[dtype].bits) - 1
    x = select(writer, compare(writer, "ord", x, x) if low else compare(writer, "ogt", x, 0), x, 0)
    x = bound(writer, "max", x, low) if low else x
    if high < 1 << 31 and literal(float(high), x.dtype).number == high:
        whole = convert(writer, "fptosi", bound(writer, "min", x, high), "int32")
        return _cast(writer, whole, dtype)
    whole = convert(writer, f"fpto{_sign(dtype)}i", x, dtype)
    return select(writer, compare(writer, "oge", x, high + 1), high, whole)
