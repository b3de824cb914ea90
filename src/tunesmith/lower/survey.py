"""Finds, for each loop, the tests that would free the code inside it from its guards."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from tunesmith.ir.expr import Expr, Load, Op, Var, rewriter, walk
from tunesmith.ir.index import (
    Index,
    as_index,
    bounds,
    is_structured,
    reads_memory,
    separated,
    sizes_in,
    variables,
)
from tunesmith.ir.simplify import inequality, nonnegative
from tunesmith.ir.sizes import is_size, normal_size
from tunesmith.lower.facts import difference, wraps
from tunesmith.lower.nodes import Body, For, Store, children, expressions

# A condition gets a body of its own for where it is false, if that is one part in so many.
EXTERIOR_PART = 4
# An axis that is compared with a number has a border there, if that is so near one of its ends.
EDGE_PART = 16

_WRITTEN_OUT = ("unrolled", "tensorized")


@dataclass(slots=True)
class Tests:
    """Indices to compare with 0 at one loop. Dicts serve as sets that keep their order."""

    # Without these nothing in the loop runs. The first kind can be tested before the loop.
    entry: dict[Index, None] | None = None
    needed: dict[Index, None] | None = None
    # Guards of unrolled and vector loops inside: what this loop fixes, and the rest's range.
    tails: dict[tuple[Index, int, int], None] = field(default_factory=dict)
    # If all of these hold, no padding condition or clamp inside has any effect.
    interior: dict[Index, None] = field(default_factory=dict)
    # If one of these holds, a condition that cuts off much of the loops is false throughout.
    exterior: dict[Index, None] = field(default_factory=dict)


def survey(body: Body) -> dict[For, Tests]:
    """The tests of every loop in a flat program."""
    found: dict[For, Tests] = {}

    def visit(body: Body, path: tuple[For, ...]) -> None:
        for statement in body:
            if isinstance(statement, Store):
                _add_store(statement, path, found)
            else:
                visit(
                    children(statement), (*path, statement) if isinstance(statement, For) else path
                )

    visit(body, ())
    return found


def _add_store(store: Store, path: tuple[For, ...], found: dict[For, Tests]) -> None:
    lanes = {v for loop in path if loop.kind == "vectorized" for v in loop.variables}
    tile = lanes | {v for loop in path if loop.kind in _WRITTEN_OUT for v in loop.variables}
    serial = [loop for loop in path if loop.kind not in (*_WRITTEN_OUT, "vectorized")]
    inner_loop = lanes.union(*(loop.variables for loop in serial[-1:]))
    edges = list(borders(store, lanes, inner_loop))
    # A tile that holds all of a size has no loop to step it, so the nearest spatial one tests it.
    alone = [g for g in store.guards if sizes_in(g) and variables(g) and variables(g) <= tile]
    for host in [loop for loop in serial if not loop.reduce][-1:] if alone else ():
        tails = found.setdefault(host, Tests()).tails
        tails |= dict.fromkeys(separated(guard, tile) for guard in alone)
    for depth in reversed(range(len(path))):
        loop, own = path[depth], set(path[depth].variables)
        inner = ({v for each in path[depth + 1 :] for v in each.variables} | lanes) - own
        tests = found.setdefault(loop, Tests())
        entry: list[Index] = []
        needed: list[Index] = []
        for guard in store.guards:
            fixed, low, high = separated(guard, inner)
            if own.isdisjoint(variables(fixed)):
                entry += [guard] if low == high and own.isdisjoint(variables(guard)) else []
                continue
            needed += filter(None, [inequality(nonnegative(fixed + high))])
            if low < high and variables(guard) & inner <= tile and own.isdisjoint(tile):
                tests.tails[fixed, low, high] = None
        tests.entry, tests.needed = _common(tests.entry, entry), _common(tests.needed, needed)

        tests_here = not loop.reduce and own.isdisjoint(tile)
        if tests_here and any(own & variables(border) for border in edges):
            for border in edges:
                fixed, low, high = separated(border, inner)
                least, most = bounds(fixed)
                if most + low >= 0:
                    tests.interior[fixed + low] = None
                if len(edges) == 1 and -(least + high) * EXTERIOR_PART > most - least:
                    tests.exterior[-1 - (fixed + high)] = None
            edges = []


def _common(so_far: dict[Index, None] | None, mine: Iterable[Index]) -> dict[Index, None]:
    return {index: None for index in mine if so_far is None or index in so_far}


def borders(store: Store, lanes: set[Var], moving: set[Var]) -> Iterator[Index]:
    """A store's conditions, clamps and wraps, each turned to hold in the middle of the range.

    A clamp costs nothing unless a `moving` variable changes it, and a wrap unless a lane does.
    """

    def middle(index: Index) -> Index:
        at = index.substitute({v: as_index(v.extent // 2) for v in variables(index)})
        if at.terms and is_size(at):
            return normal_size(at, {size: as_index(size.high) for size in sizes_in(at)})
        return at

    def visit(node: Expr) -> Expr:
        """What a node is in the interior."""
        if type(node) is not Op or reads_memory(node):
            return node
        if (index := inequality(node)) and not (at := middle(index)).terms:
            found.append(index if at.const >= 0 else -1 - index)
        elif gap := difference(node):
            low, high = bounds(gap)
            if (
                all(type(atom) is Var for atom in gap.terms)
                and (min(-low, high) + 1) * EDGE_PART < high - low
            ):
                found.append(gap - 1 if high > -low else -1 - gap)
        elif is_structured(node) and not moving.isdisjoint(variables(node)):
            a, b = map(as_index, node.args)
            if node.name in ("min", "max") and not (at := middle(a - b)).terms:
                found.append(a - b if at.const >= 0 else b - a - 1)
                return a if (at.const >= 0) == (node.name == "max") else b
            if wraps(node) and not lanes.isdisjoint(variables(a)) and not (at := middle(a)).terms:
                inside = a - at.const // b.const * b.const
                found.extend((inside, b - 1 - inside))
                return inside
        return node

    found: list[Index] = []
    interior = rewriter(visit)
    for value in store.values:
        interior(value)
    return filter(None, map(inequality, map(nonnegative, found)))


def gathers(body: Body, lane: Var) -> bool:
    """Whether a vector loop's lanes touch memory that does not lie side by side."""
    for node in walk(expressions(body)):
        if isinstance(node, Load) and lane in variables(node):
            *rows, last = map(as_index, node.indices)
            if any(lane in variables(index) for index in (*rows, last - as_index(lane))):
                return True
    return False
