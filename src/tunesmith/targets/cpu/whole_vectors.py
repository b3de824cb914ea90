"""Lets a vector that a size cuts short fill all its lanes of scratch memory.

Nothing reads the cells past a size, and masks on stores and accumulators cost more than the work.
"""

from __future__ import annotations

from dataclasses import replace

from tunesmith.ir.expr import Expr, Load, Op, Var, rewriter
from tunesmith.ir.index import ZERO, Index, bounds, has_check, variables
from tunesmith.ir.operators import constant
from tunesmith.ir.simplify import nonnegative, simplify
from tunesmith.ir.sizes import is_sized
from tunesmith.lower.nodes import (
    Allocate,
    Body,
    For,
    LoopTree,
    Statement,
    Store,
    rewritten,
    statements,
    stores,
)
from tunesmith.lower.survey import gathers


def with_whole_vectors(program: LoopTree) -> LoopTree:
    """A program in which such a store tests only its first lane, and masks its loads instead.

    A row of a register tile tests only its first vector, since a branch costs as much as one.
    """
    if not program.sizes:
        return program
    inside = list(statements(program.body))
    local = {each.buffer for each in inside if isinstance(each, Allocate) and each.scope == "local"}
    loops = (each for each in inside if isinstance(each, For) and each.kind == "unrolled")
    unrolled = {variable for loop in loops for variable in loop.variables}

    def in_registers(store: Store) -> bool:
        return all(place.buffer in local for place in store.places)

    def widened(store: Statement, lane: Var) -> Statement:
        if not isinstance(store, Store) or any(p.buffer in program.outputs for p in store.places):
            return store
        cuts = [
            guard for guard in store.spare if guard in store.guards and lane in variables(guard)
        ]
        if len(cuts) != 1:
            return store
        return _widened(store, cuts[0], {lane, *(unrolled if in_registers(store) else ())})

    def change(statement: Statement) -> Body:
        match statement:
            # A masked gather is slower than a loop over the live lanes, which registers rule out.
            case For((lane,), "vectorized", body, reduce=False) if not gathers(body, lane) or all(
                map(in_registers, stores(body))
            ):
                return (replace(statement, body=rewritten(body, lambda s: (widened(s, lane),))),)
        return (statement,)

    return replace(program, body=rewritten(program.body, change))


def _widened(store: Store, cut: Index, tile: set[Var]) -> Store:
    """A store that tests a guard only where the variables of a tile are 0, if that is safe."""
    tile = tile & variables(cut)
    falls = all(atom in tile and n < 0 for atom, n in cut.terms.items() if variables(atom) & tile)
    fits = all(_has_room(place, tile) for place in store.places)
    if not (falls and fits) or any(map(has_check, store.values)):
        return store

    def masked(node: Expr) -> Expr:
        if isinstance(node, Load) and variables(node) & tile:
            zero = simplify(constant(0, node.dtype))
            return Op("select", (nonnegative(cut), node, zero), node.dtype)
        return simplify(node)

    first = cut.substitute(dict.fromkeys(tile, ZERO))
    guards = tuple(first if guard == cut else guard for guard in store.guards)
    return replace(store, values=tuple(map(rewriter(masked), store.values)), guards=guards)


def _has_room(place: Load, tile: set[Var]) -> bool:
    """Whether all of a tile is in bounds if its first point is."""
    ranges = zip(place.indices, map(bounds, place.indices), place.buffer.shape)
    return all(
        low >= 0 and high < extent and not is_sized(extent)
        for index, (low, high), extent in ranges
        if variables(index) & tile
    )
