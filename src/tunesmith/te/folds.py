"""Reductions as parts of expressions, until the stage around them is defined."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field

from tunesmith.forking import cached_property
from tunesmith.ir.dtypes import WEAK_FLOAT
from tunesmith.ir.expr import Buffer, Load, Op, Var, walk
from tunesmith.ir.stage import Definition, Reducer
from tunesmith.te.value import Symbolic, Value


@dataclass(frozen=True, eq=False)
class Fold:
    """Terms, and how they are reduced."""

    name: str
    reducer: Reducer
    terms: tuple[Value, ...]
    axes: tuple[Var, ...]
    stages: dict[Hashable, Definition] = field(default_factory=dict)  # that it has become so far

    @cached_property
    def free(self) -> tuple[Var, ...]:
        """The axes that its results depend on."""
        nodes = walk(term.node for term in self.terms)
        return tuple(node for node in nodes if isinstance(node, Var) and node not in self.axes)

    @cached_property
    def results(self) -> tuple[Buffer, ...]:
        """What an expression reads in place of a stage's outputs, at the free axes."""
        shape = tuple(axis.extent for axis in self.free)
        return tuple(Buffer(self.name, shape, term.dtype) for term in self.terms)


@dataclass(frozen=True, slots=True, eq=False)
class Reduction(Symbolic):
    """One of the results of a fold."""

    fold: Fold = field(repr=False)
    position: int = 0
    half: str | None = None  # as of a `Value`

    @property
    def dtype(self) -> str:
        return self.half or self.fold.terms[self.position].dtype

    def as_value(self) -> Value:
        fold = self.fold
        load = Load(fold.results[self.position], fold.free)
        weak = fold.terms[self.position].node.dtype == WEAK_FLOAT
        node = Op("cast", (load,), WEAK_FLOAT) if weak else load
        return Value(node, frozenset([fold]), half=self.half)
