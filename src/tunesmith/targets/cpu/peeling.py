"""Takes the first and last steps out of a loop whose vectors meet a clamp or a wrap only there.

Each lane's place is then a constant, so those steps shuffle where they would have gathered.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tunesmith.ir.expr import Op, Var, walk
from tunesmith.ir.index import as_index, is_structured, separated, variables
from tunesmith.ir.simplify import substitution
from tunesmith.ir.sizes import is_sized
from tunesmith.lower.facts import wraps
from tunesmith.lower.nodes import Body, For, If, Statement, Store, statements, substituted
from tunesmith.lower.survey import borders

# Each peeled step is another copy of the loop's body.
MAX_PEELED = 3


def with_peeled_borders(body: Body) -> Body:
    """A flat body with the same stores."""
    return tuple(new for statement in body for new in _peeled(statement))


def _peeled(statement: Statement) -> Iterator[Statement]:
    match statement:
        case For((variable,), "serial", body, reduce=False, limits=None) if interior := _interior(
            variable, body
        ):
            for step in range(interior.start):
                yield from substituted(body, substitution({variable: as_index(step)}))
            middle = Var(variable.name, len(interior))
            inside = substituted(body, substitution({variable: as_index(middle) + interior.start}))
            yield replace(statement, variables=(middle,), body=inside)
            for step in range(interior.stop, variable.extent):
                yield from substituted(body, substitution({variable: as_index(step)}))
        case For(body=body):
            yield replace(statement, body=with_peeled_borders(body))
        case If(condition, body, otherwise):
            yield If(condition, with_peeled_borders(body), with_peeled_borders(otherwise))
        case _:
            yield statement


def _interior(variable: Var, body: Body) -> range | None:
    """The steps of a loop that meet no border, if it alone decides that and few steps do."""
    loops = [statement for statement in statements(body) if isinstance(statement, For)]
    if is_sized(variable.extent) or any(
        loop.kind in ("serial", "parallel") and not loop.reduce for loop in loops
    ):
        return None
    inner = {each for loop in loops for each in loop.variables}
    lanes = {each for loop in loops if loop.kind == "vectorized" for each in loop.variables}
    start, stop = 0, variable.extent
    for store in (s for s in statements(body) if isinstance(s, Store) and _gathers(s, lanes)):
        for border in borders(store, lanes, lanes):
            fixed, low, _ = separated(border, inner)
            if fixed.terms.keys() == {variable}:
                step, rest = fixed.terms[variable], fixed.const + low
                start = max(start, -(rest // step)) if step > 0 else start
                stop = min(stop, rest // -step + 1) if step < 0 else stop
    peeled = variable.extent - (stop - start)
    return range(start, stop) if stop - start > 1 and 0 < peeled <= MAX_PEELED else None


def _gathers(store: Store, lanes: set[Var]) -> bool:
    return any(
        (wraps(node) or (node.name in ("min", "max") and is_structured(node)))
        and not lanes.isdisjoint(variables(node))
        for node in walk(store.values)
        if type(node) is Op
    )
