"""What is known at a point of a loop nest, and expressions simplified by it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from tunesmith.ir.expr import Expr, Load, Op, Var, rebuilt
from tunesmith.ir.index import Index, as_index, bounds, implied, is_structured, variables
from tunesmith.ir.simplify import FALSE, TRUE, conjuncts, inequality, nonnegative, simplify

# A remainder by less than this is a pattern within a vector, rather than a periodic boundary.
MIN_WRAP = 16


def difference(node: Expr) -> Index | None:
    """`a - b`, for a test of whether two indices are equal or not."""
    match node:
        case Op("eq" | "ne", (Index() as a, Index() as b)):
            return a - b
    return None


def wraps(node: Op) -> range:
    """For an index that wraps around a periodic boundary, the laps that it can be in."""
    if node.name != "mod" or not is_structured(node):
        return range(0)
    (low, high), size = bounds(node.args[0]), as_index(node.args[1]).const
    laps = range(low // size, high // size + 1)
    return laps if size >= MIN_WRAP and len(laps) <= 3 else range(0)


@dataclass(slots=True)
class Facts:
    """The values of unrolled variables, and indices that are known to be `>= 0` or `== 0`."""

    values: Mapping[Var, Index] = field(default_factory=dict)
    nonnegatives: tuple[Index, ...] = ()
    zeros: tuple[Index, ...] = ()
    # Answers so far, which unrolled copies share. A load's goes by the values that it uses.
    _decided: dict[Index, Expr] = field(default_factory=dict)
    _loads: dict[tuple[object, ...], Expr] = field(default_factory=dict)
    # Those that hold for these values alone.
    _simplified: dict[Expr, Expr] = field(default_factory=dict)

    def binding(self, variable: Var, value: Index) -> Facts:
        values = {**self.values, variable: value}
        return Facts(values, self.nonnegatives, self.zeros, self._decided, self._loads)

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
        return TRUE if self._decide(index) is TRUE else self._decide(index.substitute(self.values))

    def simplified(self, node: Expr) -> Expr:
        """An expression with the values put in, and what can be settled settled."""
        if type(node) is Index and all(type(atom) is Var for atom in node.terms):
            return node.substitute(self.values)
        result = self._simplified.get(node)
        if result is None:
            result = self._load(node) if type(node) is Load else self._rebuilt(node)
            self._simplified[node] = result
        return result

    def _load(self, load: Load) -> Expr:
        used = variables(load)
        key = (load, *[pair for pair in self.values.items() if pair[0] in used])
        return self._loads.get(key) or self._loads.setdefault(key, self._rebuilt(load))

    def _rebuilt(self, node: Expr) -> Expr:
        return self._settled(rebuilt(node, self.simplified))

    def _settled(self, node: Expr) -> Expr:
        if type(node) is Var:
            return self.values.get(node) or as_index(node)
        if type(node) is Op and node.name in ("min", "max") and is_structured(node):
            a, b = map(as_index, node.args)
            for larger, smaller in ((a, b), (b, a)):
                if self._decide(larger - smaller) is TRUE:
                    return larger if node.name == "max" else smaller
        if type(node) is Op and (laps := wraps(node)):
            x, size = map(as_index, node.args)
            for inside in (x - size * lap for lap in laps):
                if self._decide(inside) is self._decide(size - 1 - inside) is TRUE:
                    return inside
        if (gap := difference(node)) and TRUE in map(self._decide, (gap - 1, -1 - gap)):
            return TRUE if isinstance(node, Op) and node.name == "ne" else FALSE
        node = simplify(node)
        return self._decide(index) if (index := inequality(node)) else node

    def _without_zeros(self, index: Index) -> Index:
        for zero in self.zeros:
            atom, n = next(iter(zero.terms.items()))
            scale = index.terms.get(atom, 0) // n
            if scale and all(index.terms.get(a) == m * scale for a, m in zero.terms.items()):
                index -= zero * scale
        return index

    def _decide(self, index: Index) -> Expr:
        result = self._decided.get(index)
        if result is None:
            result = self._decided[index] = self._deduce(index)
        return result

    def _deduce(self, index: Index) -> Expr:
        condition = nonnegative(index)
        if not (claim := inequality(condition)):
            return condition
        if implied(claim, self.nonnegatives):
            return TRUE
        if implied(-1 - claim, self.nonnegatives):
            return FALSE
        return nonnegative(self._without_zeros(claim)) if self.zeros else condition
