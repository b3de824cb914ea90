"""Finds the unrolled reductions that a tail can run as one plain loop."""

from __future__ import annotations

from math import prod

from tunesmith.ir.expr import Expr, Var, walk
from tunesmith.ir.index import Index, factors
from tunesmith.lower.nodes import For, Store, statements

# A step of a reduction with this many statements gains about 2% by unrolling. In a tail that is
# little, and those copies would take longer to compile than all the rest of the kernel.
LARGE_STEP = 16


def rerollable(outer: For, sized: bool) -> For | None:
    """The unrolled loop of large steps that a loop holds, if the two count as a single number.

    A program that has sizes has many tails, so there steps of any size count.
    """
    match outer:
        case For((high,), "serial", (For((low,), "unrolled", step, reduce=True) as inner,)):
            inside = list(statements(step))
        case _:
            return None
    stores = [s for s in inside if isinstance(s, Store)]
    kinds = ("unrolled", "vectorized", "tensorized")
    tile = [s for s in inside if isinstance(s, For) and s.kind in kinds]
    copies = prod(loop.variables[0].extent for loop in tile if loop.kind == "unrolled")
    if (
        outer.annotations
        or len(stores) + len(tile) < len(inside)
        or (copies < LARGE_STEP and not sized)
    ):
        return None
    roots = (node for s in stores for node in (*s.places, *s.values, *s.guards))
    nodes = walk(roots, stop=lambda node: factors(node)[0] in (high, low))
    # The parts of a product are compared as a whole.
    terms = (node.terms for node in nodes if isinstance(node, Index))

    def steps(terms: dict[Expr, int], digit: Var, scale: int) -> dict[tuple[Expr, ...], int]:
        """How far a digit moves an index, by the sizes that multiply it."""
        products = ((factors(atom), n) for atom, n in terms.items())
        return {tuple(rest): n * scale for (first, *rest), n in products if first is digit}

    return inner if all(steps(t, high, 1) == steps(t, low, low.extent) for t in terms) else None
