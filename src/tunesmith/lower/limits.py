"""Lets the loops of a ragged reduction or a scatter run over just the terms that count.

A limit that is known before a loop is worked out there, and kept in a local. From then on it is a
number like a loop's variable, and its condition a guard. A loop over all of a scatter's cells goes
altogether, and the one cell that a term chooses takes its place.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from math import prod

from tunesmith.ir.expr import Buffer, Expr, Load, Op, Var, walk
from tunesmith.ir.index import (
    ZERO,
    Index,
    as_index,
    bounds,
    extreme,
    reads_memory,
    separated,
    variables,
)
from tunesmith.ir.proofs import proves
from tunesmith.ir.simplify import TRUE, both, nonnegative, simplify, substitution
from tunesmith.ir.sparse import Limit, choices, limit_in
from tunesmith.lower.nodes import Allocate, Body, For, If, LoopTree, Statement, Store
from tunesmith.lower.sums import MAX_LOCAL_BYTES, is_long
from tunesmith.schedule.state import VIRTUAL_AXES
from tunesmith.target import Target

Nest = tuple[list[For], Store]  # loops that hold nothing but each other, and their store


def with_data_limits(program: LoopTree) -> LoopTree:
    """A program whose serial loops stop at the limits that data sets on them."""

    def visit(body: Body, terms: int) -> Body:
        """A body inside reduce loops of so many steps in all."""
        return tuple(new for statement in body for new in visit_one(statement, terms))

    def visit_one(statement: Statement, terms: int) -> Body:
        match statement:
            case If(condition, body, otherwise):
                return (If(condition, visit(body, terms), visit(otherwise, terms)),)
            case For(kind=kind) if kind not in ("vectorized", *VIRTUAL_AXES):
                nest, within = _nest_of(statement), terms * _terms([statement])
                if not nest or _must_stay_whole(nest, terms, program.target):
                    return (replace(statement, body=visit(statement.body, within)),)
                if (scattered := _scattered(nest)) is not None:
                    return visit(_rebuilt(nest[0][1:], scattered), within)
                before, store = _hoisted(nest)
                store = _from_its_start(nest[0], store)
                loop, store = _narrowed(nest[0], store)
                return (*before, replace(loop, body=visit(_rebuilt(nest[0][1:], store), within)))
        return (statement,)

    return replace(program, body=visit(program.body, 1))


def or_else(conditions: Iterable[Expr], value: Expr, other: Expr) -> Expr:
    """`value` where all conditions hold. Each is tested only if those before it hold."""
    for condition in reversed(list(conditions)):
        value = simplify(Op("select", (condition, value, other), value.dtype))
    return value


def _nest_of(loop: For) -> Nest | None:
    if loop.kind != "serial" or len(loop.variables) > 1 or loop.limits:
        return None
    loops = [loop]
    while len(loops[-1].body) == 1:
        match loops[-1].body[0]:
            case For() as inner:
                loops.append(inner)
            case Store(reducer=reducer) as store if reducer:
                return loops, store
            case _:
                break
    return None


def _terms(loops: Sequence[For]) -> int:
    return prod(v.extent for loop in loops if loop.reduce for v in loop.variables)


def _must_stay_whole(nest: Nest, terms: int, target: Target) -> bool:
    """Whether a nest's first loop must keep its extent, for the blocks of a long sum."""
    loops, store = nest
    if not loops[0].reduce:  # Each of its points gets a partial result.
        return not store.atomic and is_long(store.reducer, terms * _terms(loops))
    # Partial results that leave a thread's registers need barriers, which all threads must reach.
    points = prod(v.extent for loop in loops if not loop.reduce for v in loop.variables)
    return bool(target.gpu) and 8 * points > MAX_LOCAL_BYTES


def _rebuilt(loops: Sequence[For], store: Store) -> Body:
    body: Body = (store,)
    for loop in reversed(loops):
        body = (replace(loop, body=body),)
    return body


def _known_limits(nest: Nest) -> Iterator[tuple[Expr, Limit, list[Expr]]]:
    """The conditions that limit a nest's first loop, each with what must hold to work it out."""
    loops, store = nest
    assert store.reducer
    (variable,), inner = loops[0].variables, {v for loop in loops for v in loop.variables}
    around = [nonnegative(guard) for guard in store.guards if inner.isdisjoint(variables(guard))]
    # A guard inside the nest may be what keeps a limit's own reads in bounds.
    unsafe = inner.union(*(variables(g) for g in store.guards if variables(g) & inner))
    for parts, _ in choices(store.values, store.reducer.identity):
        for part in parts:
            limit = limit_in(part)
            if (
                limit
                and _step(limit.position, variable)
                and unsafe.isdisjoint(variables(limit.value))
            ):
                yield part, limit, around
        if any(variables(part) & inner for part in parts):
            return
        around = [*around, *parts]


def _step(index: Index, variable: Var) -> int:
    """How far a variable moves an index, or 0 if it does so unevenly."""
    others = (atom for atom in index.terms if atom is not variable)
    return 0 if any(variable in variables(a) for a in others) else index.terms.get(variable, 0)


def _without(store: Store, conditions: Sequence[Expr]) -> Store:
    """A store whose terms no longer test some conditions."""
    assert store.reducer
    levels = list(choices(store.values, store.reducer.identity))
    rests = ([part for part in parts if part not in conditions] for parts, _ in levels)
    tests = [functools.reduce(both, rest, TRUE) for rest in rests]
    terms = zip(levels[-1][1], store.reducer.identity)
    return replace(store, values=tuple(or_else(tests, x, simplify(zero)) for x, zero in terms))


def _scattered(nest: Nest) -> Store | None:
    """The store with its first loop's variable replaced by the one value that counts."""
    loops, store = nest
    assert store.reducer
    (variable,), folds = loops[0].variables, loops[-1].reduce and loops[-1].kind != "serial"
    last = (
        as_index(variable.extent) - 1
    )  # A size has a guard, which then says that there are cells.
    guards = tuple(last if guard == last - as_index(variable) else guard for guard in store.guards)
    if loops[0].reduce or folds or any(variable in variables(guard) for guard in guards):
        return None
    outermost, _ = next(choices(store.values, store.reducer.identity), ([], ()))
    for part, limit, _ in _known_limits(nest):
        whole = limit.position == as_index(variable) and _is_up_to(limit.value, last)
        if limit.relation == "just" and whole and part in outermost:
            bind, store = substitution({variable: as_index(limit.value)}), _without(store, [part])
            places = tuple(place for place in map(bind, store.places) if isinstance(place, Load))
            return replace(
                store, places=places, values=tuple(map(bind, store.values)), guards=guards
            )
    return None


def _is_up_to(value: Expr, last: Index) -> bool:
    """Whether a value lies from 0 to `last`, given that that is not negative."""
    match value:
        case Op("checked", (_, extent)) if as_index(extent) == last + 1:
            return True
    return all(proves(claim, [last]) for claim in (as_index(value), last - as_index(value)))


def _hoisted(nest: Nest) -> tuple[Body, Store]:
    """What works out the limits of a nest's first loop, and its store with those as guards."""
    before: list[Statement] = []
    store, found = nest[1], list(_known_limits(nest))
    for _, (index, relation, value), around in found:
        # A limit further out than one step past the index says no more.
        (first, last), (low, high) = bounds(index), bounds(value)
        if low < first - 1:
            value = Op("max", (value, as_index(first - 1)), "int64")
        if high > last + 1:
            value = Op("min", (value, as_index(last + 1)), "int64")
        # Where it is not worked out it is 0, and the store does nothing.
        known = as_index(min(bounds(value)[0], 0)), as_index(max(bounds(value)[1], 0))
        kept = Load(Buffer("limit", (1,), "int64"), (ZERO,))
        before.append(Allocate(kept.buffer, "local", (1,)))
        before.append(Store((kept,), (or_else(around, value, ZERO),)))
        gap = index - as_index(Op("within", (kept, *known), "int64"))
        guards = {"least": (gap,), "most": (gap * -1,), "just": (gap, gap * -1)}[relation]
        store = replace(store, guards=(*store.guards, *guards))
    return tuple(before), _without(store, [part for part, _, _ in found]) if found else store


def _from_its_start(loops: Sequence[For], store: Store) -> Store:
    """A store whose vectors of terms begin where their range does, so only the last is ragged."""
    match loops:
        case [For((run,)), For((lane,), "vectorized")]:
            place, own = as_index(run) * lane.extent + as_index(lane), {run, lane}
        case _:
            return store
    limits = [guard for guard in store.guards if reads_memory(guard)]
    starts = [place - guard for guard in limits if own.isdisjoint(variables(place - guard))]
    lasts = [place + guard for guard in limits if own.isdisjoint(variables(place + guard))]
    inside = any(bounds(last)[1] < run.extent * lane.extent for last in lasts)
    if not (len(starts) == 1 and bounds(starts[0])[0] >= 0 and inside):
        return store
    # Both loops must count terms, and only as the one number that they spell.
    indices = (x for x in walk((*store.term, *store.values, *store.guards)) if isinstance(x, Index))
    as_one = all(x.terms.get(run, 0) == x.terms.get(lane, 0) * lane.extent for x in indices)
    if not as_one or not any(lane in term.terms for term in store.term):
        return store
    moved = substitution({lane: as_index(lane) + starts[0]})
    guards = (as_index(moved(guard)) for guard in store.guards)
    return replace(
        store,
        values=tuple(map(moved, store.values)),
        guards=tuple(guard for guard in guards if bounds(guard)[0] < 0),
        term=tuple(as_index(moved(term)) for term in store.term),
    )


def _narrowed(loops: Sequence[For], store: Store) -> tuple[For, Store]:
    """The first of some loops within the limits that are among a store's guards, and that store."""
    (variable,), inner = loops[0].variables, {v for loop in loops[1:] for v in loop.variables}
    start, stop = whole = ZERO, as_index(variable.extent)
    guards = list(store.guards)
    for guard in filter(reads_memory, store.guards):
        fixed, low, high = separated(guard, inner)
        rest = fixed + high - Index({variable: (step := _step(fixed, variable))})
        if step > 0:
            start = extreme("max", start, (step - 1 - rest) // step)
        elif step < 0:
            stop = extreme("min", stop, rest // -step + 1)
        if step and low == high:
            guards.remove(guard)
    if (start, stop) == whole:
        return loops[0], store
    return replace(loops[0], limits=(start, stop)), replace(store, guards=tuple(guards))
