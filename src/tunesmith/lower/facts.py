"""What is known at a point of a loop nest, and expressions simplified by it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from tunesmith.ir.expr import Expr, Op, Var, rewriter
from tunesmith.ir.index import Index, as_index, implied, is_structured
from tunesmith.ir.simplify import FALSE, TRUE, conjuncts, inequality, nonnegative, simplify


@dataclass(frozen=True)
class Facts:
    """The values of unrolled variables, and indices that are known to be `>= 0` or `== 0`."""

    values: Mapping[Var, Index] = field(default_factory=dict)
    nonnegatives: tuple[Index, ...] = ()
    zeros: tuple[Index, ...] = ()

    def binding(self, variable: Var, value: Index) -> Facts:
        return Facts({**self.values, variable: value}, self.nonnegatives, self.zeros)

    def given(self, condition: Expr, truth: bool = True) -> Facts:
        """These facts, and that a condition has the value `truth`."""
        known, zeros = self.nonnegatives, self.zeros
        for fact in filter(None, map(inequality, conjuncts(condition, truth))):
            if implied(fact * -1, known):
                zeros += (fact,)
            known += (fact,)
        return Facts(self.values, known, zeros)

    def reduced(self, index: Index) -> Index:
        """`index` with the values put in, and less any multiple of a zero that it contains."""
        return self._without_zeros(index.substitute(self.values))

    def holds(self, index: Index) -> Expr:
        """What is left to test of `index >= 0`."""
        return self._decide(index.substitute(self.values))

    @functools.cached_property
    def simplified(self) -> Callable[[Expr], Expr]:
        """A function that puts the values into an expression, and settles what it can."""

        def rule(node: Expr) -> Expr:
            if type(node) is Var:
                return self.values.get(node) or as_index(node)
            if isinstance(node, Op) and node.name in ("min", "max") and is_structured(node):
                a, b = map(as_index, node.args)
                for larger, smaller in ((a, b), (b, a)):
                    if self._decide(larger - smaller) is TRUE:
                        return larger if node.name == "max" else smaller
            node = simplify(node)
            return self._decide(index) if (index := inequality(node)) else node

        return rewriter(rule)

    def _without_zeros(self, index: Index) -> Index:
        for zero in self.zeros:
            atom, n = next(iter(zero.terms.items()))
            scale = index.terms.get(atom, 0) // n
            if scale and all(index.terms.get(a) == m * scale for a, m in zero.terms.items()):
                index -= zero * scale
        return index

    def _decide(self, index: Index) -> Expr:
        condition = nonnegative(index)
        if not (claim := inequality(condition)):
            return condition
        if implied(claim, self.nonnegatives):
            return TRUE
        if implied(-1 - claim, self.nonnegatives):
            return FALSE
        return nonnegative(self._without_zeros(claim)) if self.zeros else condition
