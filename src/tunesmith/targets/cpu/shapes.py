"""Emits the function that works out a call's shapes and scratch memory from its sizes."""

from __future__ import annotations

from collections.abc import Sequence

from tunesmith.ir.expr import Buffer, Const, Expr, Op, Size, walk
from tunesmith.ir.index import Index, as_index
from tunesmith.ir.sizes import as_expression, volume
from tunesmith.ir.validate import MAX_ELEMENTS, MAX_SIZED
from tunesmith.llvm import arithmetic, memory
from tunesmith.llvm.instructions import binary, compare, select
from tunesmith.llvm.text import Value, Writer, literal

# No memory is this large, and sums and products of sizes stop here rather than wrap.
_SATURATED = 1 << 52


class SizeArithmetic:
    """Writes the body of a function of `ptr %sizes`, which returns -1 unless all `tests` hold."""

    def __init__(self, writer: Writer, sizes: Sequence[Size]) -> None:
        self._writer, self._given = writer, dict[str, Value]()
        self._known: dict[Expr, Value] = {}
        self.tests: list[Value] = []
        for size in sizes:
            if size.name not in self._given:
                place = memory.step(writer, "%sizes", "int64", len(self._given))
                value = self._given[size.name] = writer.value(f"load i64, ptr {place}", "int64")
                self.tests += (
                    compare(writer, "sge", value, size.low),
                    compare(writer, "sle", value, size.high),
                )

    def value(self, extent: int | Index) -> Value:
        known = self._known
        for node in walk([root := as_expression(as_index(extent))], stop=known.__contains__):
            if node not in known:
                known[node] = _value(self._writer, node, self._given, known)
        return known[root]

    def finish(self, result: Value) -> None:
        fine = literal(True, "bool")
        for test in self.tests:
            fine = binary(self._writer, "and", fine, test)
        self._writer.line(f"ret {select(self._writer, fine, result, -1)}")


def shapes_function(
    writer: Writer, sizes: Sequence[Size], arrays: Sequence[Buffer], scratch: int
) -> str:
    """`int64 shapes(int64 *sizes, int64 *extents)`, which writes all extents of the arrays in turn.

    It returns the bytes of scratch, or -1 if a size is out of bounds or a shape is impossible.
    """
    sized = SizeArithmetic(writer, sizes)
    for position, extent in enumerate(extent for array in arrays for extent in array.shape):
        place = memory.step(writer, "%extents", "int64", position)
        writer.line(f"store {sized.value(extent)}, ptr {place}")
        sized.tests.append(compare(writer, "ule", sized.value(extent), MAX_SIZED))
    volumes = (sized.value(volume(array.shape)) for array in arrays)
    sized.tests += (compare(writer, "ule", each, MAX_ELEMENTS) for each in volumes)
    sized.finish(sized.value(scratch))
    return "\n".join(["define i64 @shapes(ptr %sizes, ptr %extents) #0 {", *writer.lines, "}\n"])


def _value(writer: Writer, node: Expr, given: dict[str, Value], known: dict[Expr, Value]) -> Value:
    def at_most(value: Value, most: int) -> Value:
        return arithmetic.emit(writer, "min", [value, literal(most, "int64")], "int64")

    match node:
        case Size(name, _, high):
            return at_most(given[name], high)
        case Op("mul", (a, b)):
            operands = [known[a], known[b], literal(0, "int32")]
            return at_most(writer.call("llvm.smul.fix.sat.i64", operands, "int64"), _SATURATED)
        case Op(name, args):
            return arithmetic.emit(writer, name, [known[arg] for arg in args], "int64")
    assert isinstance(node, Const)
    return literal(node.value, "int64")
