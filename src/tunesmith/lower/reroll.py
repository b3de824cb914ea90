"""Finds the unrolled reductions that a tail can run as one plain loop."""

from __future__ import annotations

from math import prod

from tunesmith.ir.expr import walk
from tunesmith.ir.index import Index
from tunesmith.lower.nodes import For, Store, statements

# A step of a reduction with this many statements gains about 2% by unrolling. In a tail that is
# little, and those copies would take longer to compile than all the rest of the kernel.
LARGE_STEP = 16


def rerollable(outer: For) -> For | None:
    """The unrolled loop of large steps that a loop holds, if the two count as a single number."""
    match outer:
        case For((high,), "serial", (For((low,), "unrolled", step, reduce=True) as inner,)):
            inside = list(statements(step))
        case _:
            return None
    stores = [s for s in inside if isinstance(s, Store)]
    kinds = ("unrolled", "vectorized", "tensorized")
    tile = [s for s in inside if isinstance(s, For) and s.kind in kinds]
    copies = prod(loop.variables[0].extent for loop in tile if loop.kind == "unrolled")
    if outer.annotations or len(stores) + len(tile) < len(inside) or copies < LARGE_STEP:
        return None
    nodes = walk(node for s in stores for node in (*s.places, *s.values, *s.guards))
    terms = (node.terms for node in nodes if isinstance(node, Index))
    return inner if all(t.get(high, 0) == low.extent * t.get(low, 0) for t in terms) else None
