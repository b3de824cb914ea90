"""LLVM's lane-wise instructions, on operands that may be Python numbers."""

from __future__ import annotations

from collections.abc import Callable

from tunesmith.ir.dtypes import is_float
from tunesmith.ir.expr import Number
from tunesmith.llvm.text import Value, Writer, literal, llvm_type, suffix

Operand = Value | Number


def _values(*operands: Operand) -> list[Value]:
    """The operands, with each number made a literal of the others' type."""
    like = next(operand for operand in operands if isinstance(operand, Value))
    return [x if isinstance(x, Value) else literal(x, like.dtype, like.lanes) for x in operands]


def binary(writer: Writer, opcode: str, a: Operand, b: Operand) -> Value:
    """An instruction such as `fadd` or `shl`."""
    a, b = _values(a, b)
    return writer.value(f"{opcode} {a}, {b.name}", a.dtype, a.lanes)


def compare(writer: Writer, predicate: str, a: Operand, b: Operand) -> Value:
    """An `fcmp` or an `icmp`, as the operands' type demands."""
    a, b = _values(a, b)
    opcode = "fcmp" if is_float(a.dtype) else "icmp"
    return writer.value(f"{opcode} {predicate} {a}, {b.name}", "bool", a.lanes)


def select(writer: Writer, condition: Value, a: Operand, b: Operand) -> Value:
    """`a` where `condition` holds, and `b` elsewhere. Poison in the other arm does no harm."""
    a, b = _values(a, b)
    return writer.value(f"select {condition}, {a}, {b}", a.dtype, a.lanes)


def any_lane(writer: Writer, x: Value) -> Value:
    """Whether a condition holds in at least one lane."""
    if x.lanes == 1:
        return x
    return writer.call(f"llvm.vector.reduce.or.{suffix('bool', x.lanes)}", [x], "bool")


def rarely(
    writer: Writer, wanted: Value, others: Callable[[], list[Value]], usual: list[Value]
) -> list[Value]:
    """The usual values, or if any lane wants them the others, whose code must not branch."""
    any_wants = any_lane(writer, wanted)
    test, slow, end = (writer.fresh(prefix) for prefix in ("test", "slow", "end"))
    writer.line(f"br label %{test}\n{test}:")
    weights = '!prof !{!"branch_weights", i32 1, i32 1000}'
    writer.line(f"br {any_wants}, label %{slow}, label %{end}, {weights}\n{slow}:")
    found = others()
    writer.line(f"br label %{end}\n{end}:")
    return [
        writer.value(f"phi {a.type} [{a.name}, %{test}], [{b.name}, %{slow}]", a.dtype, a.lanes)
        for a, b in zip(usual, found)
    ]


def convert(writer: Writer, opcode: str, x: Value, dtype: str) -> Value:
    """A conversion such as `sext` or `bitcast`."""
    return writer.value(f"{opcode} {x} to {llvm_type(dtype, x.lanes)}", dtype, x.lanes)


def intrinsic(writer: Writer, name: str, *operands: Operand) -> Value:
    """A call of `llvm.<name>`, whose operands and result share one type."""
    args = _values(*operands)
    dtype, lanes = args[0].dtype, args[0].lanes
    return writer.call(f"llvm.{name}.{suffix(dtype, lanes)}", args, dtype, lanes)


def multiply_add(writer: Writer, a: Operand, b: Operand, c: Operand) -> Value:
    """`a * b + c` on floats, rounded once where the instruction set can."""
    if writer.isa.fma:
        return intrinsic(writer, "fma", a, b, c)
    return binary(writer, "fadd", binary(writer, "fmul", a, b), c)


def bound(writer: Writer, name: str, x: Value, limit: Operand) -> Value:
    """The float `min` or `max`, in one instruction. A NaN is kept in `x`, but not in `limit`."""
    if writer.isa.arch == "aarch64":
        return intrinsic(writer, f"{name}imum", x, limit)
    return select(writer, compare(writer, "ogt" if name == "max" else "olt", limit, x), limit, x)


def as_bits(writer: Writer, x: Value) -> Value:
    """The integer with the same bits as a float."""
    return convert(writer, "bitcast", x, x.dtype.replace("float", "int"))


def from_bits(writer: Writer, x: Value) -> Value:
    """The float with the same bits as an integer."""
    return convert(writer, "bitcast", x, x.dtype.replace("int", "float"))


def shuffle(writer: Writer, a: Value, b: Value, picks: list[int]) -> Value:
    """The lanes at `picks` of two vectors laid end to end."""
    mask = ", ".join(f"i32 {pick}" for pick in picks)
    text = f"shufflevector {a}, {b}, <{len(picks)} x i32> <{mask}>"
    return writer.value(text, a.dtype, len(picks))
