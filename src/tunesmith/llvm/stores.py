"""Emits stores, with the folds across lanes and the interleaving that they call for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tunesmith.ir.expr import Const, Expr, Load, Op, Param, Var, walk
from tunesmith.ir.index import as_index, buffers_in, variables
from tunesmith.ir.simplify import FALSE
from tunesmith.ir.stage import Reducer
from tunesmith.llvm import memory
from tunesmith.llvm.expressions import Expressions, Mask
from tunesmith.llvm.instructions import any_lane, shuffle
from tunesmith.llvm.laziness import eager, is_risky, with_masked_places
from tunesmith.llvm.text import Value, literal
from tunesmith.lower.nodes import Store

# Stores to every so-manieth element, up to this, are shuffled together where they fill the gaps.
MAX_INTERLEAVED = 8


def emit_stores(emitter: Expressions, stores: Sequence[Store], mask: Mask) -> None:
    """Stores that follow each other."""
    stores = list(map(with_masked_places, stores))
    groups = {} if mask or not emitter.lane else _interleaved(stores, emitter.lane)
    waiting: dict[Load, Value] = {}
    for store in stores:
        values, lanes = values_of(emitter, store, mask), None if store.reducer else mask
        for place, value in zip(store.places, values):
            if place not in groups:
                write(emitter, place, value, lanes)
                continue
            waiting[place] = value
            if all(each in waiting for each in groups[place]):
                _write_interleaved(emitter, groups[place][0], [waiting[p] for p in groups[place]])
        emitter.stored([place.buffer for place in store.places])


def values_of(emitter: Expressions, store: Store, mask: Mask) -> list[Value]:
    """What a store writes, once its reducer has taken the terms."""
    roots, failure = eager(store.values)
    values = [emitter.value(root, mask) for root in roots]
    if failure is not FALSE:
        failed = any_lane(emitter.writer, emitter.both(mask, emitter.value(failure, mask)))
        emitter.report(emitter.apply("cast", [failed], "int32"))
    if not store.reducer:
        return values
    if emitter.lane:
        values = _fold_lanes(emitter, store.reducer, values, emitter.lane.extent, mask)
    # The total is stored even if no lane is on, so it is loaded then too.
    return _combine(emitter, store.reducer, [emitter.value(p, None) for p in store.places], values)


def write(emitter: Expressions, place: Load, value: Value, mask: Mask) -> None:
    """Store a value, in the lanes that the mask leaves on."""
    address = emitter.address(place, mask)
    if (lanes := max(value.lanes, mask.lanes if mask else 1)) > address.lanes:
        # A buffer has one cell for all the lanes where guards leave only one of them on.
        address = replace(address, offsets=[0] * lanes)
    if mask and address.in_registers and address.is_contiguous and not is_risky(place):
        # A masked store would keep the whole buffer out of the registers.
        old = memory.load(emitter.writer, address, None)
        value, mask = emitter.apply("select", [mask, value, old], value.dtype), None
    memory.store(emitter.writer, address, emitter.spread(value, address.lanes), mask)


def _interleaved(stores: Sequence[Store], lane: Var) -> dict[Load, list[Load]]:
    """For each strided place, the places that fill a run of memory with it, if there are all."""
    places = [place for store in stores for place in store.places]
    strided = [
        p for p in places if 1 < as_index(p.indices[0]).terms.get(lane, 0) <= MAX_INTERLEAVED
    ]
    if not strided or len(left := set(places)) < len(places) or any(s.reducer for s in stores):
        return {}
    read = {buffer for store in stores for value in store.values for buffer in buffers_in(value)}
    groups: dict[Load, list[Load]] = {}
    for place in sorted(strided, key=lambda place: as_index(place.indices[0]).const):
        index = as_index(place.indices[0])
        group = [Load(place.buffer, (index + n,)) for n in range(index.terms[lane])]
        linear = all(atom is lane or lane not in variables(atom) for atom in index.terms)
        if linear and place.buffer not in read and left.issuperset(group):
            left.difference_update(group)
            groups |= dict.fromkeys(group, group)
    return groups


def _write_interleaved(emitter: Expressions, first: Load, values: list[Value]) -> None:
    address = emitter.address(first, None)
    lanes, vectors = address.lanes, [emitter.spread(value, address.lanes) for value in values]
    picks = [vector * lanes + lane for lane in range(lanes) for vector in range(len(values))]
    run = replace(address, offsets=range(len(picks)))
    memory.store(emitter.writer, run, memory.picked(emitter.writer, vectors, picks), None)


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
