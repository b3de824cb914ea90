"""Reductions in which data decides which terms count: ragged ranges and scatters.

Both are ordinary stages, whose term is the identity unless an axis compares in some way with a
limit. A row of a sparse matrix has `P[i] <= k` and `k < P[i + 1]`, and a histogram `b == I[k]`. So
every schedule is right for them, and lowering only has to skip what does not count.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Literal, NamedTuple

from tunesmith.ir.expr import Const, Expr, Op, Var
from tunesmith.ir.index import Index, as_index, has_check, reads_memory, variables
from tunesmith.ir.precision import needs_blocks
from tunesmith.ir.simplify import conjuncts, simplify
from tunesmith.ir.stage import Stage


class Limit(NamedTuple):
    """The condition that `position` is at least, at most or just `value`, which is not affine."""

    position: Index
    relation: Literal["least", "most", "just"]
    value: Expr


def limit_in(condition: Expr) -> Limit | None:
    """What a condition says of an index, if it is a limit."""
    match condition:
        case Op("le" | "lt" | "eq" as name, (a, b)) if a.dtype == "int64":
            left, right = (isinstance(side, Var | Index) for side in (a, b))
            if left == right or isinstance(a, Const) or isinstance(b, Const):
                return None
            if name == "eq":
                return Limit(as_index(a), "just", b) if left else Limit(as_index(b), "just", a)
            gap = int(name == "lt")
            if left:
                return Limit(as_index(a) + gap, "most", b)
            return Limit(as_index(b) - gap, "least", a)
    return None


def chosen_term(value: Expr, identity: Expr) -> tuple[Expr, bool, Expr] | None:
    """For a choice between a term and the identity: the condition, its value there, the term."""
    match value:
        case Op("select", (condition, term, other)) if other in (identity, simplify(identity)):
            return condition, True, term
        case Op("select", (condition, other, term)) if other in (identity, simplify(identity)):
            return condition, False, term
    return None


def choices(
    values: Sequence[Expr], identity: Sequence[Expr]
) -> Iterator[tuple[list[Expr], tuple[Expr, ...]]]:
    """The choices that all terms make alike, outermost first: what holds, and the terms then."""
    while True:
        found = [choice for pair in zip(values, identity) if (choice := chosen_term(*pair))]
        if len(found) < len(values) or len({choice[:2] for choice in found}) != 1:
            return
        values = tuple(term for _, _, term in found)
        yield list(conjuncts(*found[0][:2])), values


@dataclass(frozen=True, slots=True)
class Sparsity:
    """The limits on a stage's axes. Each one's position is its axis, but for a constant."""

    cells: dict[Var, Limit]  # the spatial axes that a term chooses
    ranges: dict[Var, list[Limit]]  # the reduce axes that have a range for each result

    def rows(self, axis: Var) -> frozenset[Var]:
        """The axes that a range depends on."""
        return frozenset().union(*(variables(limit.value) for limit in self.ranges[axis]))

    @property
    def deciders(self) -> frozenset[Var]:
        """The axes that some limit depends on."""
        chosen = (variables(limit.value) for limit in self.cells.values())
        return frozenset().union(*chosen, *map(self.rows, self.ranges))

    @property
    def share(self) -> float:
        """About what share of the terms count, if ranges with two ends lie end to end."""
        parts = [axis.extent for axis in self.cells]
        for axis, limits in self.ranges.items():
            rows = prod(row.extent for row in self.rows(axis))
            parts.append(min(rows, axis.extent) if len(limits) > 1 else 2)
        return 1 / prod(parts)


@functools.lru_cache(maxsize=1 << 10)
def sparsity(stage: Stage) -> Sparsity:
    """Of a stage as it is written, or in normal form."""
    cells: dict[Var, Limit] = {}
    ranges: dict[Var, list[Limit]] = {}
    for parts, _ in choices(stage.values, stage.reducer.identity if stage.reducer else ()):
        for limit in filter(None, map(limit_in, parts)):
            used, terms = variables(limit.value), list(limit.position.terms.items())
            match terms:
                case [(Var() as axis, 1)] if axis not in used and _is_data(limit.value):
                    if limit.relation != "just" and axis in stage.reduce_axes:
                        ranges.setdefault(axis, []).append(limit)
                    elif limit.relation == "just" and axis in stage.axes:
                        cells[axis] = limit
    # One end alone may be a mask on a dense computation, unless `te.reduce_axis` has checked it.
    ranges = {
        axis: limits
        for axis, limits in ranges.items()
        if len({limit.relation for limit in limits}) > 1 or has_check(limits[0].value)
    }
    free = {a: limit for a, limit in cells.items() if variables(limit.value).isdisjoint(cells)}
    return Sparsity({} if needs_blocks(stage) else free, ranges)


def _is_data(value: Expr) -> bool:
    return reads_memory(value) or has_check(value)
