"""Extents and indices, as polynomials in one canonical form, so that equal ones compare equal.

A polynomial with no variable is always a Python integer.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from math import prod
from typing import Any, TypeAlias

from tunesmith.ir.expr import Expr
from tunesmith.te.value import Symbolic, Value

MAX_SIZE = 2**31 - 1

Dim: TypeAlias = "int | Poly"
Monomial: TypeAlias = "tuple[Atom, ...]"

_serials = itertools.count()


class Atom:
    """A factor of a term. Its key identifies it, and orders it among the others."""

    __slots__ = ("key",)
    key: str
    depth = 0
    axes: frozenset[Axis] = frozenset()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __lt__(self, other: Atom) -> bool:
        return self.key < other.key

    @property
    def poly(self) -> Poly:
        return Poly({(self,): 1})


class Symbol(Atom):
    """A named dimension, which is known at each call."""

    def __init__(self, name: str, most: int = MAX_SIZE) -> None:
        self.name, self.most, self.key = name, most, f"size({name!r},{most})"

    def __repr__(self) -> str:
        return self.name


class Axis(Atom):
    """A variable that runs from 0 up to its extent."""

    def __init__(self, extent: Dim) -> None:
        self.extent, self.key = extent, f"axis{next(_serials):012}"
        self.axes = frozenset([self])

    def __repr__(self) -> str:
        return f"i{int(self.key[4:])}"


class Apply(Atom):
    """`floordiv`, `mod`, `min` or `max` of two polynomials, where that is no polynomial."""

    def __init__(self, name: str, left: Dim, right: Dim) -> None:
        self.name, self.left, self.right = name, left, right
        self.key = f"{name}({key_of(left)},{key_of(right)})"
        self.depth = 1 + max(depth_of(left), depth_of(right))
        self.axes = axes_of(left) | axes_of(right)

    def __repr__(self) -> str:
        sign = {"floordiv": "//", "mod": "%"}.get(self.name)
        if sign:
            return f"(({self.left}) {sign} ({self.right}))"
        return f"{self.name}({self.left}, {self.right})"


class Poly(Symbolic, Expr):
    """A sum of products of atoms. It is also an int64 leaf of `te` expressions.

    Arithmetic with integers and polynomials gives a polynomial. `==` says whether two are the same
    polynomial, while `<` and its like give expressions.
    """

    __slots__ = ("key", "terms")
    dtype = "int64"

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = dict(sorted(terms.items()))
        self.key = "+".join(f"{n}*{'*'.join(a.key for a in m)}" for m, n in self.terms.items())

    def as_value(self) -> Value:
        return Value(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Poly) and self.key == other.key

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.key)

    def __bool__(self) -> bool:
        return True  # Zero is an integer.

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, int | Poly):
            return self.as_value() + other
        return from_terms([*self.terms.items(), *terms_of(other).items()]) if other else self

    def __mul__(self, other: Any) -> Any:
        if not isinstance(other, int | Poly):
            return self.as_value() * other
        if other == 1:
            return self
        pairs = itertools.product(self.terms.items(), terms_of(other).items())
        return from_terms((tuple(sorted(a + b)), m * n) for (a, m), (b, n) in pairs)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __floordiv__(self, other: Any) -> Any:
        return floordiv(self, other) if isinstance(other, int | Poly) else self.as_value() // other

    def __rfloordiv__(self, other: Any) -> Any:
        return floordiv(other, self) if isinstance(other, int) else other // self.as_value()

    def __mod__(self, other: Any) -> Any:
        return mod(self, other) if isinstance(other, int | Poly) else self.as_value() % other

    def __rmod__(self, other: Any) -> Any:
        return mod(other, self) if isinstance(other, int) else other % self.as_value()

    def __repr__(self) -> str:
        terms = sorted(self.terms.items(), key=lambda term: not term[0])
        texts = ("*".join(map(str, (*[n] * (n != 1 or not m), *m))) for m, n in terms)
        return " + ".join(texts).replace("+ -", "- ")


def from_terms(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    total = defaultdict["Monomial", int](int)
    for monomial, coefficient in terms:
        total[monomial] += coefficient
    kept = {monomial: n for monomial, n in total.items() if n}
    return Poly(kept) if any(kept) else kept.get((), 0)


def terms_of(dim: Dim) -> Mapping[Monomial, int]:
    return dim.terms if isinstance(dim, Poly) else {(): dim} if dim else {}


def key_of(dim: Dim) -> str:
    return dim.key if isinstance(dim, Poly) else str(dim)


def factors(dim: Dim) -> Iterator[Atom]:
    """The atoms of its own terms."""
    return (atom for monomial in terms_of(dim) for atom in monomial)


def atoms(dim: Dim) -> Iterator[Atom]:
    """All its atoms, the inner ones first."""
    for atom in factors(dim):
        if isinstance(atom, Apply):
            yield from atoms(atom.left)
            yield from atoms(atom.right)
        yield atom


def axes_of(dim: Dim) -> frozenset[Axis]:
    return frozenset().union(*(atom.axes for atom in factors(dim)))


def depth_of(dim: Dim) -> int:
    return max((atom.depth for atom in factors(dim)), default=0)


def sole_atom(dim: object) -> Atom | None:
    """The atom that it is, if it is just one."""
    if isinstance(dim, Poly) and len(dim.terms) == 1:
        ((monomial, coefficient),) = dim.terms.items()
        return monomial[0] if len(monomial) == coefficient == 1 else None
    return None


def product(dims: Iterable[Dim]) -> Dim:
    return prod(dims)


def coefficient(dim: Dim, atom: Atom) -> Dim:
    """What multiplies an atom in its own terms."""
    return divided(dim, atom.poly)[0]


def divided(dim: Dim, divisor: Dim) -> tuple[Dim, Dim]:
    """A quotient and a rest that make `dim`, by taking out the terms that the divisor divides."""
    lead, scale = max(terms_of(divisor).items(), key=lambda term: (len(term[0]), term[0]))
    quotient: Dim = 0
    rest = dim
    while True:
        parts = (
            (_without(m, lead), n // scale) for m, n in terms_of(rest).items() if not n % scale
        )
        step = from_terms((monomial, n) for monomial, n in parts if monomial is not None)
        if step == 0:
            return (quotient, rest) if len(terms_of(rest)) < len(terms_of(dim)) else (0, dim)
        quotient, rest = quotient + step, rest - step * divisor


def _without(monomial: Monomial, part: Monomial) -> Monomial | None:
    left = list(monomial)
    for atom in part:
        if atom not in left:
            return None
        left.remove(atom)
    return tuple(left)


def floordiv(dim: Dim, divisor: Dim) -> Dim:
    return _divmod(dim, divisor, "floordiv")


def mod(dim: Dim, divisor: Dim) -> Dim:
    return _divmod(dim, divisor, "mod")


def _divmod(dim: Dim, divisor: Dim, name: str) -> Dim:
    if divisor == 0:
        return 0  # as in a kernel
    quotient, rest = divided(dim, divisor)
    if isinstance(divisor, int):
        more = terms_of(rest).get((), 0) // divisor
        quotient, rest = quotient + more, rest - more * divisor
    numbers = isinstance(divisor, int) and isinstance(rest, int)
    if numbers or rest == 0 or (nonnegative(rest) and nonnegative(divisor - 1 - rest)):
        return rest if name == "mod" else quotient
    atom = Apply(name, rest, divisor).poly
    return atom if name == "mod" else quotient + atom


def minimum(a: Dim, b: Dim) -> Dim:
    if nonnegative(b - a):
        return a
    return b if nonnegative(a - b) else Apply("min", *sorted((a, b), key=key_of)).poly


def maximum(a: Dim, b: Dim) -> Dim:
    if nonnegative(a - b):
        return a
    return b if nonnegative(b - a) else Apply("max", *sorted((a, b), key=key_of)).poly


FUNCTIONS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "floordiv": floordiv,
    "mod": mod,
    "min": minimum,
    "max": maximum,
}


def nonnegative(dim: Dim) -> bool:
    """Whether it can be shown never to be negative. Each atom in turn is put at its worst."""
    if isinstance(dim, int):
        return dim >= 0
    atom = max(factors(dim), key=lambda each: (bool(each.axes), each.depth, each.key))
    slope = coefficient(dim, atom)
    rest, rising = dim - slope * atom.poly, nonnegative(slope)
    if not rising and not nonnegative(-slope):
        return False
    match atom:
        case Symbol():
            return nonnegative(rest if rising else rest + slope * atom.most)
        case Axis():
            return nonnegative(rest if rising else rest + slope * (atom.extent - 1))
        case Apply(name="min" | "max"):
            every = all if rising == (atom.name == "min") else any
            return every(nonnegative(rest + slope * side) for side in (atom.left, atom.right))
    assert isinstance(atom, Apply)
    top, bottom = atom.left, atom.right
    if not nonnegative(bottom):
        return False
    if atom.name == "mod":
        return nonnegative(rest if rising else rest + slope * (bottom - 1))
    if rising and nonnegative(top) and nonnegative(rest):
        return True
    # An integer is at least 0 if a multiple of it is above minus that factor.
    return nonnegative(rest * bottom + slope * (top - rising * (bottom - 1)) + bottom - 1)


def substituted(dim: Dim, values: Mapping[Any, Dim]) -> Dim:
    """`dim` with some atoms replaced, in canonical form again."""
    if isinstance(dim, int):
        return dim

    def value(atom: Atom) -> Dim:
        if atom in values:
            return values[atom]
        if isinstance(atom, Apply):
            sides = substituted(atom.left, values), substituted(atom.right, values)
            if sides != (atom.left, atom.right):
                return FUNCTIONS[atom.name](*sides)
        return atom.poly

    if atom := sole_atom(dim):
        return value(atom)
    return rejoined(sum(n * product(map(value, monomial)) for monomial, n in dim.terms.items()))


def rejoined(dim: Dim) -> Dim:
    """`dim` with `x` in place of each `x // d * d + x % d`."""
    for atom in factors(dim):
        if isinstance(atom, Apply) and atom.name == "mod":
            whole = atom.left - atom.right * floordiv(atom.left, atom.right)
            joined = dim + coefficient(dim, atom) * (whole - atom.poly)
            if _divisions(joined) < _divisions(dim) - 1:
                return rejoined(joined)
    return dim


def _divisions(dim: Dim) -> int:
    return sum(isinstance(atom, Apply) for atom in atoms(dim))
