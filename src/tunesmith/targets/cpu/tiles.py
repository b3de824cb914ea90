"""Emits a tensorized loop: its operands as vectors, the intrinsic's IR, and the result's store."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import cast

from tunesmith.intrinsics import Intrinsic
from tunesmith.ir.expr import Buffer, Expr, Load, Var
from tunesmith.ir.index import as_index
from tunesmith.ir.simplify import substitution
from tunesmith.llvm.expressions import Expressions
from tunesmith.llvm.stores import values_of, write
from tunesmith.llvm.text import Value, Writer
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

    @contextmanager
    def spread(node: Expr, buffer: Buffer) -> Iterator[Expr]:
        """An expression in lanes that run over all of one of the intrinsic's tensors."""
        parts = tuple(digits[axis] for axis in intrinsic.layouts[buffer])
        lane = _lane(prod(buffer.shape))
        with emitter.in_lanes(lane):
            yield substitution({d: part_of(as_index(lane), parts, d) for d in parts})(node)

    given = []
    for node, buffer in zip([*operands(store), *store.places], intrinsic.parameters):
        with spread(node, buffer) as vector:
            (value,) = values_of(emitter, Store((), (vector,)), None)
            given.append(emitter.spread(value, prod(buffer.shape)))
    result = _inlined(emitter.writer, intrinsic, given)
    with spread(store.places[0], intrinsic.stage.outputs[0]) as place:
        write(emitter, cast(Load, place), result, None)
    emitter.stored([store.places[0].buffer])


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
