"""Fetches the next iteration's shared tiles while this one's are in use.

for k:                        S[0] = fetch(0)
    S = fetch(k)              for k:
    use(S)            ->          next = fetch(k + 1)
                                  barrier
                                  use(S[k % 2])
                                  S[(k + 1) % 2] = next
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from math import prod

from tunesmith.ir.expr import Buffer, Expr, Load, Var, rewriter
from tunesmith.ir.index import ZERO, Index, as_index, buffers_in, combination
from tunesmith.ir.simplify import simplify, substitution
from tunesmith.lower.nodes import (
    Allocate,
    Barrier,
    Body,
    For,
    Statement,
    Store,
    rewritten,
    stores,
)
from tunesmith.schedule.primitives.annotations import DOUBLE_BUFFER
from tunesmith.schedule.state import place_values

# A thread holds its share of a tile in registers, so a larger share is fetched in the plain way.
MAX_HELD = 64
# Each half starts where the widest vector may.
_HALF_UNIT = 16


@dataclass(frozen=True, slots=True, eq=False)
class AheadStore(Store):
    """Writes the half of a buffer that no thread reads before the next barrier."""


@dataclass(frozen=True, slots=True)
class _Fetch:
    nest: Statement
    digits: tuple[Var, ...]
    store: Store


def with_double_buffers(launch: For) -> For:
    """A launch in which the annotated loops fetch ahead."""

    def change(loop: Statement) -> Body:
        if isinstance(loop, For) and loop.annotations.get(DOUBLE_BUFFER):
            fetches = {fetch.store.places[0].buffer: fetch for fetch in _fetches(loop)}
            return _pipelined(loop, fetches) if fetches else (loop,)
        return (loop,)

    return replace(launch, body=rewritten(launch.body, change))


def _fetches(loop: For) -> Iterator[_Fetch]:
    """The nests of a loop that each fill one of its shared buffers from what it does not change."""
    written = [place.buffer for store in stores(loop.body) for place in store.places]
    shared = {s.buffer for s in loop.body if isinstance(s, Allocate) and s.scope == "shared"}
    for nest in loop.body:
        inner: Statement = nest
        digits: tuple[Var, ...] = ()
        while isinstance(inner, For) and len(inner.body) == 1 and not inner.limits:
            digits += inner.variables
            inner = inner.body[0]
        match inner:
            case Store((Load(buffer),), (value,)) if (
                buffer in shared
                and written.count(buffer) == 1
                and set(buffers_in(value)).isdisjoint(written)
                and prod(digit.extent for digit in digits) <= MAX_HELD
            ):
                yield _Fetch(nest, digits, inner)


def _pipelined(loop: For, fetches: dict[Buffer, _Fetch]) -> Body:
    (digit,) = loop.variables
    step, (start, stop) = as_index(digit), loop.limits or (ZERO, as_index(digit.extent))
    doubled = {b: replace(b, shape=(2 * (b.shape[0] + -b.shape[0] % _HALF_UNIT),)) for b in fetches}

    def to_half(node: Expr) -> Expr:
        if isinstance(node, Load) and (both := doubled.get(node.buffer)):
            return Load(both, (as_index(node.indices[0]) + step % 2 * (both.shape[0] // 2),))
        return simplify(node)

    halved = rewriter(to_half)
    first: list[Statement] = [Allocate(buffer, "shared", (1,)) for buffer in doubled.values()]
    loads: list[Statement] = []
    keeps: list[Statement] = []
    for buffer, fetch in fetches.items():
        store, digits = _changed(fetch.store, halved), fetch.digits
        first.append(_unrolled(digits, _at(store, digit, start, stop)))
        ahead = _at(store, digit, step + 1, stop)
        held = Buffer(f"{buffer.name}_next", (prod(d.extent for d in digits),), buffer.dtype)
        slot = (Load(held, (combination(zip(map(as_index, digits), place_values(digits))),)),)
        loads += Allocate(held, "local", (1,)), _unrolled(digits, replace(ahead, places=slot))
        keeps.append(_unrolled(digits, AheadStore(ahead.places, slot, ahead.guards)))

    nests = [fetch.nest for fetch in fetches.values()]
    rest = (s for s in loop.body if not (isinstance(s, Allocate) and s.buffer in fetches))
    uses = rewritten(
        tuple(statement for statement in rest if statement not in nests),
        lambda each: (_changed(each, halved) if isinstance(each, Store) else each,),
    )
    # With the loads before the barrier, ptxas cannot move them down to where they are needed.
    return (*first, replace(loop, body=(*loads, Barrier(), *uses, *keeps)))


def _at(store: Store, digit: Var, step: Index, stop: Index) -> Store:
    """A store as it is in one iteration of its loop, if the loop gets so far."""
    moved = _changed(store, substitution({digit: step}))
    return replace(moved, guards=(stop - 1 - step, *moved.guards))


def _changed(store: Store, change: Callable[[Expr], Expr]) -> Store:
    return replace(
        store,
        places=tuple(place for place in map(change, store.places) if isinstance(place, Load)),
        values=tuple(map(change, store.values)),
        guards=tuple(as_index(change(guard)) for guard in store.guards),
    )


def _unrolled(digits: tuple[Var, ...], statement: Statement) -> Statement:
    for digit in reversed(digits):
        statement = For((digit,), "unrolled", (statement,))
    return statement
