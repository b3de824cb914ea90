"""Fetches later iterations' shared tiles while this one's are in use.

for k:                        S[0] = fetch(0)
    S = fetch(k)              for k:
    use(S)            ->          next = fetch(k + 1)
                                  barrier
                                  use(S[k % 2])
                                  S[(k + 1) % 2] = next

With n stages of asynchronous copies, nothing passes through the registers:

                              start S[0] = fetch(0), ..., S[n - 2] = fetch(n - 2)
                              for k:
                                  wait for all but the last n - 2
                                  barrier
                                  start S[(k + n - 1) % n] = fetch(k + n - 1)
                                  use(S[k % n])
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import Any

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
    statements,
    stores,
)
from tunesmith.schedule.primitives.annotations import ASYNC_STAGES, DOUBLE_BUFFER
from tunesmith.schedule.state import place_values
from tunesmith.schedule.tiles import TENSORIZED
from tunesmith.targets.cuda import copies

# A thread holds its share of a tile in registers, so a larger share is fetched in the plain way.
MAX_HELD = 64
MAX_STAGES = 8
# Each stage starts where the widest vector may.
_STAGE_UNIT = 16


@dataclass(frozen=True, slots=True, eq=False)
class AheadStore(Store):
    """Writes the stage of a buffer that no thread reads before the next barrier."""


@dataclass(frozen=True, slots=True)
class _Fetch:
    nest: Statement
    digits: tuple[Var, ...]
    store: Store
    is_copy: bool = False


def stages_of(annotations: Mapping[str, Any]) -> int:
    """How many iterations' tiles a loop holds at once."""
    stages: int = min(annotations.get(ASYNC_STAGES, 0), MAX_STAGES)
    return max(stages, 1 + bool(annotations.get(DOUBLE_BUFFER)))


def with_double_buffers(launch: For, can_copy: bool) -> For:
    """A launch in which the annotated loops fetch ahead. `can_copy` if the GPU has `cp.async`."""
    near = {each.buffer for each in statements(launch.body) if isinstance(each, Allocate)}

    def change(loop: Statement) -> Body:
        if isinstance(loop, For) and stages_of(loop.annotations) > 1:
            found = _fetches(loop)
            if can_copy and loop.annotations.get(ASYNC_STAGES, 0) > 1:
                found = (_as_copies(fetch, near) or fetch for fetch in found)
            fetches = {
                fetch.store.places[0].buffer: fetch
                for fetch in found
                if prod(digit.extent for digit in fetch.digits) <= MAX_HELD
            }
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
            if inner.kind == TENSORIZED:
                break
            digits += inner.variables
            inner = inner.body[0]
        match inner:
            case Store((Load(buffer),), (value,)) if (
                buffer in shared
                and written.count(buffer) == 1
                and set(buffers_in(value)).isdisjoint(written)
            ):
                yield _Fetch(nest, digits, inner)


def _as_copies(fetch: _Fetch, near: Collection[Buffer]) -> _Fetch | None:
    """A fetch from global memory as copies: of its innermost loop, or else of single elements."""
    if any(buffer in near for buffer in buffers_in(fetch.store.values[0])):
        return None
    for digits in (fetch.digits, (*fetch.digits, Var("unit", 1))):
        if digits and (store := copies.as_copy(fetch.store, digits[-1])):
            return _Fetch(fetch.nest, digits[:-1], store, is_copy=True)
    return None


def _pipelined(loop: For, fetches: dict[Buffer, _Fetch]) -> Body:
    (digit,), count = loop.variables, stages_of(loop.annotations)
    step, (start, stop) = as_index(digit), loop.limits or (ZERO, as_index(digit.extent))
    sizes = {buffer: buffer.shape[0] + -buffer.shape[0] % _STAGE_UNIT for buffer in fetches}
    rings = {buffer: replace(buffer, shape=(count * size,)) for buffer, size in sizes.items()}

    def to_stage(node: Expr) -> Expr:
        if isinstance(node, Load) and (ring := rings.get(node.buffer)):
            return Load(ring, (as_index(node.indices[0]) + step % count * sizes[node.buffer],))
        return simplify(node)

    staged, copying = rewriter(to_stage), any(fetch.is_copy for fetch in fetches.values())
    moved = [(fetch, _changed(fetch.store, staged)) for fetch in fetches.values()]
    first: list[Statement] = [Allocate(ring, "shared", (1,)) for ring in rings.values()]
    for n in range(count - 1):
        for fetch, store in moved:
            store = _at(store, digit, start + n, stop)
            first.append(_unrolled(fetch.digits, _ahead(store) if n else store))
        first += [copies.commit()] * copying

    # With the loads before the barrier, ptxas cannot move them down to where they are needed.
    loads: list[Statement] = []
    starts: list[Statement] = []
    keeps: list[Statement] = []
    for (fetch, store), buffer in zip(moved, fetches):
        later, digits = _at(store, digit, step + (count - 1), stop), fetch.digits
        if fetch.is_copy:
            starts.append(_unrolled(digits, _ahead(later)))
            continue
        held = Buffer(f"{buffer.name}_next", (prod(d.extent for d in digits),), buffer.dtype)
        slot = (Load(held, (combination(zip(map(as_index, digits), place_values(digits))),)),)
        loads += Allocate(held, "local", (1,)), _unrolled(digits, replace(later, places=slot))
        keeps.append(_unrolled(digits, _ahead(replace(later, values=slot))))

    nests = [fetch.nest for fetch in fetches.values()]
    rest = (s for s in loop.body if not (isinstance(s, Allocate) and s.buffer in fetches))
    uses = rewritten(
        tuple(statement for statement in rest if statement not in nests),
        lambda each: (_changed(each, staged) if isinstance(each, Store) else each,),
    )
    if not copying:
        return (*first, replace(loop, body=(*loads, Barrier(), *uses, *keeps)))
    body = (*loads, copies.wait(count - 2), Barrier(), *starts, copies.commit(), *uses, *keeps)
    return (*first, replace(loop, body=body), copies.wait(0))


def _ahead(store: Store) -> AheadStore:
    return AheadStore(store.places, store.values, store.guards)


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
