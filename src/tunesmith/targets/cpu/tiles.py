"""Emits a tensorized loop: its operands as vectors, the intrinsic's IR, and the result's store."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import cast

from tunesmith.intrinsics import Intrinsic
from tunesmith.ir.dtypes import DTYPES
from tunesmith.ir.expr import Expr, Load, Var
from tunesmith.ir.index import as_index, reads_memory
from tunesmith.ir.simplify import substitution
from tunesmith.llvm.expressions import Expressions
from tunesmith.llvm.stores import values_of, write
from tunesmith.llvm.text import Value, Writer, llvm_type
from tunesmith.lower.nodes import For, Store
from tunesmith.lower.tiles import TILE, operands
from tunesmith.schedule.state import part_of
from tunesmith.target import Isa


def extension_attribute(isa: Isa) -> str:
    """What a kernel's functions must add to their attributes, if it uses extensions."""
    listed = ",".join(f"+{feature}" for feature in isa.extensions)
    return listed and f' "target-features"="{listed}"'


def emit_tile(emitter: Expressions, loop: For) -> None:
    """Operands are loaded as any vector is, so their strides may be anything."""
    intrinsic, store = loop.annotations[TILE].intrinsic, cast(Store, loop.body[0])
    digits = dict(zip(intrinsic.axes, loop.variables))
    layouts = {b: tuple(digits[axis] for axis in axes) for b, axes in intrinsic.layouts.items()}
    nodes = zip([*operands(store), *store.places], intrinsic.parameters)
    given = [_operand(emitter, node, layouts[buffer]) for node, buffer in nodes]
    result = _inlined(emitter.writer, intrinsic, given)
    with _in_lanes(emitter, store.places[0], layouts[intrinsic.stage.outputs[0]]) as place:
        write(emitter, cast(Load, place), result, None)
    emitter.stored([store.places[0].buffer])


def _operand(emitter: Expressions, node: Expr, digits: tuple[Var, ...]) -> Value:
    count = prod(digit.extent for digit in digits)
    with _in_lanes(emitter, node, digits) as vector:
        if isinstance(vector, Load) and (words := _repeated_word(emitter, vector, count)):
            return words
        (value,) = values_of(emitter, Store((), (vector,)), None)
    return emitter.spread(value, count)


def _repeated_word(emitter: Expressions, load: Load, count: int) -> Value | None:
    """Four bytes that every lane shares. Read as bytes, they would cost Arm three shuffles."""
    if DTYPES[load.dtype].bits != 8 or count < 8 or reads_memory(load.indices[0]):
        return None
    address, writer = emitter.address(load, None), emitter.writer
    if isinstance(address.offsets, Value) or list(address.offsets) != [0, 1, 2, 3] * (count // 4):
        return None
    word = writer.value(f"load i32, ptr {address.pointer}, align 1", "int32")
    text = f"bitcast {emitter.spread(word, count // 4)} to {llvm_type(load.dtype, count)}"
    return writer.value(text, load.dtype, count)


@contextmanager
def _in_lanes(emitter: Expressions, node: Expr, digits: tuple[Var, ...]) -> Iterator[Expr]:
    """An expression in lanes that run over all values of some digits."""
    lane = _lane(prod(digit.extent for digit in digits))
    with emitter.in_lanes(lane):
        yield substitution({each: part_of(as_index(lane), digits, each) for each in digits})(node)


@functools.cache
def _lane(extent: int) -> Var:
    """One for all tiles, so that those of a register tile share their operands."""
    return Var("lane", extent)


def _inlined(writer: Writer, intrinsic: Intrinsic, given: Sequence[Value]) -> Value:
    """LLVM declares its own intrinsics, so the lines need only new names."""
    names = {f"%{buffer.name}": value.name for buffer, value in zip(intrinsic.parameters, given)}

    def renamed(text: str) -> str:
        return re.sub(r"%[\w.]+", lambda name: names[name[0]], text)

    *lines, last = intrinsic.body
    for line in lines:
        name, text = line.split(" = ", 1)
        names[name] = writer.assign(renamed(text))
    output = intrinsic.stage.outputs[0]
    result = Value("", output.dtype, prod(output.shape))
    return Value(renamed(last.removeprefix(f"ret {result.type} ")), result.dtype, result.lanes)
