"""What a model's operators take for granted about its sizes."""

from __future__ import annotations

from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field

from tunesmith.errors import ModelError
from tunesmith.model.polynomials import (
    Apply,
    Dim,
    Symbol,
    atoms,
    nonnegative,
    sole_atom,
    substituted,
)


@dataclass(slots=True)
class Assumptions:
    """Those of one pass over a model. What a pass learns simplifies the shapes of the next."""

    equal: dict[tuple[Dim, Dim], None] = field(default_factory=dict)

    def lessons(self) -> dict[Symbol, Dim]:
        """Sizes that follow from others, or that have a lower limit than they were given."""
        learnt: dict[Symbol, Dim] = {}
        for pair in self.equal:
            a, b = (substituted(side, learnt) for side in pair)
            if lesson := next(filter(None, (_lesson(b, a), _lesson(a, b))), None):
                learnt = {size: substituted(dim, lesson) for size, dim in learnt.items()} | lesson
        return learnt


def _lesson(side: Dim, other: Dim) -> dict[Symbol, Dim] | None:
    size, atom = sole_atom(side), sole_atom(other)
    if not isinstance(size, Symbol):
        return None
    if size not in atoms(other):
        return {size: other}
    if isinstance(atom, Apply) and atom.name == "min":
        for own, most in ((atom.left, atom.right), (atom.right, atom.left)):
            if own == side and isinstance(most, int):
                return {size: Symbol(size.name, most).poly}
    return None


current = ContextVar[Assumptions]("assumptions")


def same(dims: Iterable[Dim], what: str = "extents") -> Dim:
    """One of some extents that must be equal. If that is in doubt, each call checks it."""
    first, *others = dims
    for other in others:
        if nonnegative(first - other - 1) or nonnegative(other - first - 1):
            raise ModelError(f"the {what} {first} and {other} differ")
        if first != other:
            current.get().equal[first, other] = None
            first = other if isinstance(other, int) else first
    return first
