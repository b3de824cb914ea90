"""Lets a thread compute all of a local tile, even the part that lies past the end of an axis.

Nothing reads that part, and computing it costs less than testing for it in the innermost loop.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace

from tunesmith.ir.bounds import is_inside
from tunesmith.ir.expr import Buffer, Load, Var, walk
from tunesmith.ir.index import Index, as_index, has_check, reads_memory, variables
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


def with_whole_tiles(program: LoopTree) -> LoopTree:
    """A program without the guards that only keep stores from elements of no use."""
    near = {
        s.buffer
        for s in statements(program.body)
        if isinstance(s, Allocate) and s.scope != "global"
    }
    readable = near.union(program.inputs)
    spare: dict[Store, set[Index]] = {}
    for loop in statements(program.body):
        if isinstance(loop, For):
            spare.update(_spare_guards(loop.body, readable))

    def change(each: Statement) -> Body:
        if isinstance(each, Store) and each in spare:
            return (replace(each, guards=tuple(g for g in each.guards if g not in spare[each])),)
        return (each,)

    return replace(program, body=rewritten(program.body, change)) if spare else program


def _spare_guards(body: Body, readable: Collection[Buffer]) -> Iterator[tuple[Store, set[Index]]]:
    local = {each.buffer for each in body if isinstance(each, Allocate) and each.scope == "local"}
    inner = {v for each in statements(body) if isinstance(each, For) for v in each.variables}
    for buffer in local:
        writers = [s for s in stores(body) if any(place.buffer is buffer for place in s.places)]
        if not any(store.reducer for store in writers) or not all(
            local.issuperset(place.buffer for place in store.places) and _is_safe(store, readable)
            for store in writers
        ):
            continue
        common = set.intersection(*({g for g in s.guards if _cuts(g, s, inner)} for s in writers))
        if common:
            yield from ((store, common) for store in writers)


def _cuts(guard: Index, store: Store, inner: set[Var]) -> bool:
    """Whether a guard holds for some elements of a tile throughout, and never for the others."""
    indices = map(as_index, store.places[0].indices)
    return any(inner.isdisjoint(variables(guard + index)) for index in indices)


def _is_safe(store: Store, readable: Collection[Buffer]) -> bool:
    """Whether a store can do no harm, whatever its guards and the values that it reads."""
    loads = (node for node in walk((*store.places, *store.values)) if isinstance(node, Load))
    return not any(map(has_check, store.values)) and all(
        load.buffer in readable and is_inside(load) and not any(map(reads_memory, load.indices))
        for load in loads
    )
