"""Emits stores, with the folds across lanes and the transposes that they call for."""

from __future__ import annotations

from collections.abc import Sequence

from tunesmith.ir.dtypes import DTYPES
from tunesmith.ir.expr import Buffer, Const, Expr, Load, Op, Param, Var, walk
from tunesmith.ir.index import Index, as_index, variables
from tunesmith.ir.simplify import FALSE
from tunesmith.ir.stage import Reducer
from tunesmith.llvm import memory
from tunesmith.llvm.expressions import Expressions, Mask
from tunesmith.llvm.instructions import any_lane, shuffle
from tunesmith.llvm.laziness import eager
from tunesmith.llvm.text import Value, literal
from tunesmith.lower.nodes import Body, Store


def emit_store(emitter: Expressions, store: Store, mask: Mask) -> None:
    """Compute all the values, and then write them."""
    roots, failure = eager(store.values)
    values = [emitter.value(root, mask) for root in roots]
    if failure is not FALSE:
        failed = any_lane(emitter.writer, emitter.both(mask, emitter.value(failure, mask)))
        emitter.report(emitter.apply("cast", [failed], "int32"))
    if store.reducer:
        if emitter.lane:
            values = _fold_lanes(emitter, store.reducer, values, emitter.lane.extent, mask)
        old = [emitter.value(place, mask) for place in store.places]
        values, mask = _combine(emitter, store.reducer, old, values), None
    for place, value in zip(store.places, values):
        address = emitter.address(place, mask)
        memory.store(emitter.writer, address, emitter.spread(value, address.lanes), mask)
    emitter.stored([place.buffer for place in store.places])


def _fold_lanes(
    emitter: Expressions, reducer: Reducer, values: list[Value], lanes: int, mask: Mask
) -> list[Value]:
    """A tree of shuffles that leaves one value of each vector."""
    writer, width = emitter.writer, 1 << (lanes - 1).bit_length()
    padded = []
    for value, identity in zip(values, reducer.identity):
        neutral = literal(identity.value, identity.dtype, lanes)
        value = emitter.spread(value, lanes)
        value = emitter.apply("select", [mask, value, neutral], value.dtype) if mask else value
        padded.append(memory.resized(writer, value, width, neutral))
    while (width := width // 2) > 1:
        low, high = (
            [shuffle(writer, x, x, list(range(start, start + width))) for x in padded]
            for start in (0, width)
        )
        padded = [emitter.spread(x, width) for x in _combine(emitter, reducer, low, high)]
    low, high = (
        [writer.value(f"extractelement {x}, i32 {lane}", x.dtype) for x in padded]
        for lane in (0, 1)
    )
    return _combine(emitter, reducer, low, high)


def _combine(emitter: Expressions, reducer: Reducer, a: list[Value], b: list[Value]) -> list[Value]:
    done: dict[Expr, Value] = {}
    for node in walk(reducer.combine):
        match node:
            case Param(position):
                done[node] = (a + b)[position]
            case Const(value, dtype):
                done[node] = literal(value, dtype)
            case Op(name, args, dtype):
                done[node] = emitter.apply(name, [done[arg] for arg in args], dtype)
    return [done[node] for node in reducer.combine]


def preload_squares(emitter: Expressions, lane: Var, body: Body) -> dict[Expr, Value]:
    """Strided loads of neighbouring columns, done as loads of rows and a transpose."""
    stores = [statement for statement in body if isinstance(statement, Store)]
    if len(stores) < max(len(body), 2):
        return {}
    written = {place.buffer for store in stores for place in store.places}
    nodes = list(walk(value for store in stores for value in store.values))
    if any(isinstance(node, Op) and node.name in ("select", "checked") for node in nodes):
        return {}
    columns: dict[tuple[Buffer, Index], dict[int, Load]] = {}
    for node in nodes:
        if isinstance(node, Load) and node.buffer not in written and node.dtype != "bool":
            index = as_index(node.indices[0])
            others = (atom for atom in index.terms if atom is not lane)
            if abs(index.terms.get(lane, 0)) > 1 and all(lane not in variables(a) for a in others):
                columns.setdefault((node.buffer, Index(index.terms)), {})[index.const] = node

    loaded: dict[Expr, Value] = {}
    for (buffer, _), loads in columns.items():
        size = emitter.writer.isa.vector_bytes // max(DTYPES[buffer.dtype].size, 4)
        for first in sorted(loads) if lane.extent <= size else ():
            square = [loads[n] for n in range(first, first + size) if n in loads]
            if len(square) == size and square[0] not in loaded:
                loaded |= zip(square, _columns(emitter, square[0], size))
    return loaded


def _columns(emitter: Expressions, first: Load, size: int) -> Sequence[Value]:
    writer, address = emitter.writer, emitter.address(first, None)
    assert not isinstance(address.offsets, Value)
    starts = (memory.step(writer, address.pointer, first.dtype, n) for n in address.offsets)
    rows = [memory.load(writer, memory.Address(p, first.dtype, range(size)), None) for p in starts]
    return [memory.resized(writer, x, address.lanes) for x in memory.transposed(writer, rows)]
