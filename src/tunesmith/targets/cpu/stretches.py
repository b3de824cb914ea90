"""Finds the innermost loops whose interior can run as a loop of its own, with no test in it."""

from __future__ import annotations

from functools import partial, reduce
from typing import NamedTuple

from tunesmith.ir.expr import Var
from tunesmith.ir.index import Index, as_index, extreme, reads_memory, variables
from tunesmith.ir.simplify import conjuncts, inequality
from tunesmith.lower.nodes import For, If

# A shorter loop loses more by starting another than it gains.
MIN_TRIPS = 8
# Beside a larger body the test costs nothing, and another loop would take registers.
MAX_VECTORS = 8


class Stretch(NamedTuple):
    """Once the branch's condition holds, it holds for each iteration before `end`."""

    branch: If
    end: Index


def interior_stretch(loop: For, lane: Var | None) -> Stretch | None:
    """The stretch of a loop that holds just one choice between two bodies."""
    match loop:
        case For((variable,), "serial", (If(condition, body, otherwise) as branch,)) if (
            body and otherwise and variable.extent >= MIN_TRIPS and lane not in variables(condition)
        ):
            plain = all(isinstance(s, For) and s.kind == "vectorized" for s in body)
        case _:
            return None
    if (
        not plain
        or len(body) > MAX_VECTORS
        or reads_memory(condition)
        or variable not in variables(condition)
    ):
        return None
    ends = [as_index(variable.extent)]
    for index in map(inequality, conjuncts(condition)):
        if index is None:
            return None
        step = index.terms.get(variable, 0)
        rest = index - as_index(variable) * step
        if variable in variables(rest):
            return None
        ends += [rest // -step + 1] if step < 0 else []
    return Stretch(branch, reduce(partial(extreme, "min"), ends))
