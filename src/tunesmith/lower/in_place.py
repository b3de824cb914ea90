"""Updates a repeat's state where it lies, and then skips the elements that stay as they are."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from tunesmith.ir.expr import Buffer, Load, Op, walk
from tunesmith.ir.index import reads_memory
from tunesmith.ir.repeats import Carry
from tunesmith.ir.simplify import conjuncts, inequality
from tunesmith.lower.nodes import (
    Body,
    Statement,
    Store,
    buffers_used,
    expressions,
    rewritten,
    stores,
)


def is_in_place(carry: Carry, body: Body) -> bool:
    """Whether a round reads each old element last in the one store that writes the new one."""
    writes = [
        (position, store)
        for position, nest in enumerate(body)
        for store in stores((nest,))
        if any(place.buffer is carry.following for place in store.places)
    ]
    if len(writes) != 1 or writes[0][1].reducer:
        return False
    ((position, store),) = writes
    others = rewritten(
        body[position:], lambda statement: () if statement is store else (statement,)
    )
    reads = (
        x for x in walk(expressions((store,))) if type(x) is Load and x.buffer is carry.current
    )
    own = all(read.indices == store.places[0].indices for read in reads)
    return own and carry.current not in buffers_used(others)


def only_changes(body: Body, buffers: Collection[Buffer]) -> Body:
    """A body whose stores to some buffers have guards, in place of choices of the old value."""

    def change(statement: Statement) -> Body:
        match statement:
            case Store((place,), (Op("select", (test, yes, no)),), guards, None) if (
                place.buffer in buffers and place in (yes, no) and not reads_memory(test)
            ):
                more = list(map(inequality, conjuncts(test, no is place)))
                if all(more):
                    value, guards = yes if no is place else no, (*guards, *filter(None, more))
                    return change(replace(statement, values=(value,), guards=guards))
        return (statement,)

    return rewritten(body, change)
