"""Proves inequalities that hold for every size, by eliminating one atom after another."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from tunesmith.ir.expr import Expr, Op, Size, Var
from tunesmith.ir.index import (
    ZERO,
    Index,
    as_index,
    bounds,
    combination,
    factors,
    implied,
    is_scaled,
    is_structured,
    product,
    variables,
)

# A proof may try so many claims. One that fails only leaves a check to run time.
MAX_CLAIMS = 200


def proves(claim: Index, facts: Iterable[Index] = ()) -> bool:
    """Whether `claim >= 0` wherever each fact is `>= 0`, and each variable is below its size."""
    known, left = list(facts), MAX_CLAIMS

    def holds(claim: Index) -> bool:
        nonlocal left
        left -= 1
        if implied(claim, known):
            return True
        return left > 0 and any(all(map(holds, way)) for way in _ways(claim, known))

    return holds(claim)


def follows(claim: Index, fact: Index) -> bool:
    """Whether `claim >= 0` wherever `fact >= 0`, even with variables past their sizes."""
    gap = claim - fact
    return implied(claim, [fact]) or (not variables(gap) and proves(gap))


def not_empty(extents: Iterable[int]) -> list[Index]:
    """The facts that follow from each of these extents being at least 1."""
    sizes = [size for size in map(as_index, extents) if size.terms]
    products = (
        atom for size in sizes if len(size.terms) == 1 and not size.const for atom in size.terms
    )
    parts = [as_index(x) for atom in products for x in factors(atom) if isinstance(x, Size)]
    return [size - 1 for size in dict.fromkeys(sizes + parts)]


def _ways(claim: Index, facts: Sequence[Index]) -> Iterator[list[Index]]:
    """Lists of simpler claims, any one of which would do."""

    def rank(atom: Expr) -> int:
        return 2 * (not variables(atom)) + (not _is_compound(atom))

    atoms = [atom for atom in claim.terms if variables(atom) or _is_compound(atom)]
    if not atoms:
        return
    atom = min(atoms, key=rank)
    n = claim.terms[atom]
    rest = claim - Index({atom: n})
    for fact in facts:
        if (m := fact.terms.get(atom, 0)) * n > 0:
            yield [combination(((claim, abs(m)), (fact, -abs(n))), abs(m) - 1)]
    if _is_compound(atom):
        assert isinstance(atom, Op)
        yield from _opened(rest, n, atom.name, *map(as_index, atom.args))
        return
    first, *others = factors(atom)
    low, high = map(as_index, bounds(first))
    end = low if n > 0 else as_index(first.extent) - 1 if isinstance(first, Var) else high
    for other in others:
        end = product(end, as_index(other))
    if all(bounds(other)[0] >= 0 for other in others):
        yield [rest + end * n]


def _is_compound(atom: Expr) -> bool:
    return is_structured(atom) or (is_scaled(atom) and getattr(atom, "name", "") != "mul")


def _opened(rest: Index, n: int, name: str, a: Index, b: Index) -> Iterator[list[Index]]:
    """The ways to show `rest + n * name(a, b) >= 0`."""
    if name in ("min", "max"):
        arms = [rest + a * n, rest + b * n]
        yield from [arms] if (name == "min") == (n > 0) else ([arm] for arm in arms)
    elif name == "mod":
        yield [b - 1, rest + (ZERO if n > 0 else b - 1) * n]
    elif n < 0:
        yield [b - 1, product(rest + 1, b) + a * n - 1]
    else:
        yield [b - 1, product(rest + 1, b) + (a - b + 1) * n - 1]
