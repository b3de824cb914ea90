"""Takes the folding of a vector's lanes out of the loop around a vector reduction."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import prod

from tunesmith.ir.access import dense_strides
from tunesmith.ir.expr import Buffer, Load
from tunesmith.ir.index import as_index, variables
from tunesmith.lower.nodes import Allocate, Body, For, Statement, Store


def with_lanes_folded_once(loop: For) -> Body:
    """A reduce loop that keeps a partial result for each lane of each point of an unrolled tile."""
    if not loop.reduce or loop.kind == "vectorized" or prod(v.extent for v in loop.variables) == 1:
        return (loop,)
    steps, tile, body = [loop], list[For](), loop.body
    while True:
        match body:
            case (For(kind="unrolled", reduce=False) as rows,):
                tile, body = [*tile, rows], rows.body
            case (For(kind="serial" | "unrolled", reduce=True) as inner,) if not tile:
                steps, body = [*steps, inner], inner.body
            case (For(kind="vectorized", reduce=True, body=(Store() as update,)) as lanes,):
                return _apart(steps, tile, lanes, update)
            case _:
                return (loop,)


def _apart(steps: Sequence[For], tile: Sequence[For], lanes: For, update: Store) -> Body:
    assert update.reducer
    digits = [digit for each in (*tile, lanes) for digit in each.variables]
    extents = tuple(int(digit.extent) for digit in digits)
    buffers = [Buffer(f"{p.buffer.name}_lanes", extents, p.dtype) for p in update.places]
    partials = tuple(Load(buffer, tuple(map(as_index, digits))) for buffer in buffers)
    terms = {digit for each in (*steps, lanes) for digit in each.variables}
    guards = tuple(g for g in update.guards if terms.isdisjoint(variables(g)))
    apart = For(lanes.variables, lanes.kind, ())

    def within(loops: Sequence[For], statement: Statement) -> Statement:
        for each in reversed(loops):
            statement = replace(each, body=(statement,))
        return statement

    return (
        *(Allocate(buffer, "local", dense_strides(extents)) for buffer in buffers),
        within([*tile, apart], Store(partials, update.reducer.identity, guards)),
        within([*steps, *tile, apart], replace(update, places=partials)),
        within([*tile, lanes], Store(update.places, partials, guards, update.reducer)),
    )
