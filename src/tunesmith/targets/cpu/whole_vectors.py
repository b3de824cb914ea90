"""Lets a vector that a size cuts short fill all its lanes of scratch memory.

Nothing reads the cells past a size, and masks on stores and accumulators cost more than the work.
"""

from __future__ import annotations

from dataclasses import replace

from tunesmith.ir.expr import Expr, Load, Op, Var, rewriter
from tunesmith.ir.index import ZERO, bounds, has_check, variables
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
    """A program in which such a store tests only its first lane, and masks its loads instead."""

    def change(statement: Statement) -> Body:
        match statement:
            case For((lane,), "vectorized", reduce=False) if pays(statement, lane):
                body = rewritten(statement.body, lambda each: (widened(each, lane),))
                return (replace(statement, body=body),)
        return (statement,)

    def pays(loop: For, lane: Var) -> bool:
        """A masked gather is slower than a loop over the live lanes, unless they are registers."""
        places = (place for store in stores(loop.body) for place in store.places)
        return not gathers(loop.body, lane) or all(place.buffer in local for place in places)

    def widened(statement: Statement, lane: Var) -> Statement:
        fits = isinstance(statement, Store) and all(
            _has_room(p, lane) and p.buffer not in arrays for p in statement.places
        )
        return _widened(statement, lane) if isinstance(statement, Store) and fits else statement

    arrays, inside = set(program.outputs), statements(program.body)
    local = {each.buffer for each in inside if isinstance(each, Allocate) and each.scope == "local"}
    return replace(program, body=rewritten(program.body, change)) if program.sizes else program


def _has_room(place: Load, lane: Var) -> bool:
    """Whether all lanes are in bounds if the first is."""
    ranges = zip(place.indices, map(bounds, place.indices), place.buffer.shape)
    return all(
        low >= 0 and high < extent and not is_sized(extent)
        for index, (low, high), extent in ranges
        if lane in variables(index)
    )


def _widened(store: Store, lane: Var) -> Store:
    def is_linear(guard: Expr) -> bool:
        return all(atom is lane or lane not in variables(atom) for atom in guard.operands)

    cuts = [
        g for g in store.spare if g in store.guards and g.terms.get(lane, 0) < 0 and is_linear(g)
    ]
    if len(cuts) != 1 or any(map(has_check, store.values)):
        return store

    def masked(node: Expr) -> Expr:
        if isinstance(node, Load) and lane in variables(node):
            zero = simplify(constant(0, node.dtype))
            return Op("select", (nonnegative(cuts[0]), node, zero), node.dtype)
        return simplify(node)

    guards = tuple(g.substitute({lane: ZERO}) if g in cuts else g for g in store.guards)
    return replace(store, values=tuple(map(rewriter(masked), store.values)), guards=guards)
