"""Integer expressions in a normal form, and their ranges.

An `Index` is a sum of atoms times integers. An atom is a variable, a `floordiv` or `mod` of an
index by a positive constant, a `min` or `max` of two indices, a size, a product or a quotient by
sizes, or any other int64 expression, which is then opaque.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from math import gcd
from typing import Any, Self

import numpy as np

from tunesmith.ir.dtypes import is_float
from tunesmith.ir.expr import Buffer, Const, Expr, Load, Op, Size, Var

Range = tuple[int, int]  # both ends included


class Index(Expr):
    """`const` plus each atom of `terms` times its coefficient. Never changed once made."""

    __slots__ = ("_hash", "const", "terms")
    dtype = "int64"

    def __init__(self, terms: dict[Expr, int], const: int = 0) -> None:
        self.terms = terms
        self.const = const
        self._hash = 0

    def __eq__(self, other: object) -> bool:
        return type(other) is Index and self.const == other.const and self.terms == other.terms

    def __hash__(self) -> int:
        if not self._hash:
            self._hash = hash((frozenset(self.terms.items()), self.const))
        return self._hash

    def __repr__(self) -> str:
        return f"Index({self.terms}, {self.const})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Index, (self.terms, self.const)

    @property
    def operands(self) -> tuple[Expr, ...]:
        return tuple(self.terms)

    def with_operands(self, operands: tuple[Expr, ...]) -> Index:
        return combination(zip(map(as_index, operands), self.terms.values()), self.const)

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.terms, self.const + other) if other else self
        return self if other is ZERO else combination(((self, 1), (other, 1)))

    def __sub__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return self + -other
        return self if other is ZERO else combination(((self, 1), (other, -1)))

    def __rsub__(self, other: int) -> Index:
        return self * -1 + other

    def __mul__(self, factor: int) -> Index:
        if factor in (0, 1):
            return self if factor else ZERO
        return Index({atom: n * factor for atom, n in self.terms.items()}, self.const * factor)

    def __floordiv__(self, divisor: int) -> Index:
        return _divide(self, int(divisor))[0] if divisor != 1 else self

    def __mod__(self, divisor: int) -> Index:
        return _divide(self, int(divisor))[1]

    def substitute(self, values: Mapping[Var, Index]) -> Index:
        """This index with some variables replaced. Opaque atoms are left as they are."""
        if not self.terms:
            return self
        return _substituted(self, values, {})


ZERO = Index({})


class Extent(int):
    """An extent that each call settles. As an integer it is the greatest that its `size` can be."""

    size: Index

    def __new__(cls, most: int, size: Index) -> Self:
        self = super().__new__(cls, most)
        self.size = size
        return self

    def __eq__(self, other: object) -> bool:
        return type(other) is Extent and self.size == other.size and int(self) == int(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.size)

    def __reduce__(self) -> tuple[Any, ...]:
        return Extent, (int(self), self.size)

    def __repr__(self) -> str:
        return _spelt(self.size)


def _spelt(size: Expr) -> str:
    match size:
        case Op("min" | "max" as name, (a, b)):
            return f"{name}({_spelt(a)}, {_spelt(b)})"
        case Op(name, args):
            sign = {"mul": " * ", "floordiv": " // ", "mod": " % "}[name]
            return sign.join(f"({x})" if " " in x else x for x in map(_spelt, args))
        case Index():
            terms = (_spelt(atom) + f" * {n}" * (n != 1) for atom, n in size.terms.items())
            text = " + ".join([*terms, *[str(size.const)] * bool(size.const or not size.terms)])
            return text.replace("+ -", "- ")
    assert isinstance(size, Size)
    return size.name


def as_index(value: Expr | int) -> Index:
    """An integer, an extent or an int64 expression as an index."""
    if isinstance(value, Index):
        return value
    if isinstance(value, int):
        return value.size if type(value) is Extent else Index({}, value)
    if isinstance(value, Const):
        return Index({}, int(value.value))
    return ZERO if isinstance(value, Var) and value.extent == 1 else Index({value: 1})


def combination(parts: Iterable[tuple[Index, int]], const: int = 0) -> Index:
    """`const` plus each index times its factor."""
    terms: dict[Expr, int] = {}
    remainders = False
    for index, factor in parts:
        const += index.const * factor
        for atom, n in index.terms.items():
            if total := terms.get(atom, 0) + n * factor:
                terms[atom] = total
                remainders = remainders or type(atom) is Op
            else:
                terms.pop(atom, None)
    return _rejoin(terms, const) if remainders else Index(terms, const)


def _rejoin(terms: dict[Expr, int], const: int) -> Index:
    """Turn `x // c * c + x % c` back into `x`."""
    for atom, n in terms.items():
        match atom:
            case Op("mod", (Index() as x, Index() as c)) if is_structured(atom):
                quotient = Op("floordiv", atom.args, "int64")
                if terms.get(quotient) == n * c.const:
                    rest = {a: m for a, m in terms.items() if a is not atom and a is not quotient}
                    return combination(((Index(rest, const), 1), (x, n)))
    return Index(terms, const)


def _divide(x: Index, divisor: int) -> tuple[Index, Index]:
    """The quotient and the remainder, with as little as possible left under `//` and `%`."""
    whole, rest = _separate(x, divisor)
    low, high = bounds(rest)
    if low // divisor == high // divisor:
        return whole + low // divisor, rest - low // divisor * divisor
    for common in sorted({gcd(n, divisor) for n in rest.terms.values()} - {1}, reverse=True):
        upper, lower = _separate(rest, common)
        low, high = bounds(lower)
        if low >= 0 and high < common:  # the lower terms never carry
            quotient, remainder = _divide(upper, divisor // common)
            return whole + quotient, remainder * common + lower
    args = (rest, Index({}, divisor))
    return whole + Index({Op("floordiv", args, "int64"): 1}), Index({Op("mod", args, "int64"): 1})


def _separate(x: Index, divisor: int) -> tuple[Index, Index]:
    """`a` and `b` with `x == a * divisor + b`, where `a` takes the terms that divide exactly."""
    whole = {atom: n // divisor for atom, n in x.terms.items() if n % divisor == 0}
    rest = {atom: n for atom, n in x.terms.items() if n % divisor}
    return Index(whole, x.const // divisor), Index(rest, x.const % divisor)


def extreme(name: str, a: Index, b: Index) -> Index:
    """The `min` or the `max` of two indices."""
    low, high = bounds(a - b)
    if low >= 0 or high <= 0:
        return a if (low >= 0) == (name == "max") else b
    return Index({Op(name, (a, b), "int64"): 1})


def is_structured(atom: Expr) -> bool:
    """Whether `atom` is a quotient, remainder, minimum or maximum of indices."""
    if type(atom) is not Op or len(atom.args) != 2:
        return False
    a, b = atom.args
    if type(a) is not Index or type(b) is not Index:
        return False
    by_constant = not b.terms and b.const > 0
    return atom.name in ("min", "max") or (atom.name in ("floordiv", "mod") and by_constant)


def is_scaled(atom: Expr) -> bool:
    """Whether `atom` is an index times, over or modulo an index of sizes alone."""
    if type(atom) is not Op or atom.name not in ("mul", "floordiv", "mod"):
        return False
    a, b = atom.args
    return type(a) is Index and type(b) is Index and _of_sizes(b)


def _of_sizes(index: Index) -> bool:
    return bool(sizes_in(index)) and not variables(index) and not reads_memory(index)


def of_indices(name: str, a: Index, b: Index) -> Index:
    """The simplest form of an operation that keeps to the normal form."""
    match name:
        case "add" | "sub":
            return a + b if name == "add" else a - b
        case "mul":
            return product(a, b)
        case "min" | "max":
            return extreme(name, a, b)
    if not b.terms and b.const > 0:
        return a // b.const if name == "floordiv" else a % b.const
    if not b.terms and b.const < 0:
        return (a * -1) // -b.const if name == "floordiv" else (a * -1) % -b.const * -1
    return ZERO if ZERO in (a, b) else Index({Op(name, (a, b), "int64"): 1})


def product(a: Index, b: Index) -> Index:
    """The product of two indices, multiplied out, with the sizes of each term in one order."""
    if not a.terms or not b.terms:
        return a * b.const if a.terms else b * a.const
    parts = [(Index(a.terms), b.const), (Index(b.terms), a.const)]
    for x, m in a.terms.items():
        for y, n in b.terms.items():
            first, *rest = sorted([*factors(x), *factors(y)], key=_factor_order)
            for factor in rest:
                first = Op("mul", (Index({first: 1}), Index({factor: 1})), "int64")
            parts.append((Index({first: 1}), m * n))
    return combination(parts, a.const * b.const)


def factors(atom: Expr) -> list[Expr]:
    """Those of a term that `product` made. Only the first may depend on variables."""
    if not (is_scaled(atom) and isinstance(atom, Op) and atom.name == "mul"):
        return [atom]
    return [factor for arg in atom.args for x in arg.operands for factor in factors(x)]


def _factor_order(atom: Expr) -> str:
    return repr(atom) if _of_sizes(as_index(atom)) else ""


def _substituted(index: Index, values: Mapping[Var, Index], done: dict[Expr, Index]) -> Index:
    parts = []
    for atom, n in index.terms.items():
        value = values.get(atom) if type(atom) is Var else done.get(atom)
        if value is None and type(atom) is Op and (is_structured(atom) or is_scaled(atom)):
            a, b = (_substituted(as_index(arg), values, done) for arg in atom.args)
            value = done[atom] = of_indices(atom.name, a, b)
        parts.append((value or Index({atom: 1}), n))
    return combination(parts, index.const)


def variables(expr: Expr) -> frozenset[Var]:
    """The variables that `expr` depends on."""
    if type(expr) is not Index:
        return _variables(expr)
    plain = [atom for atom in expr.terms if type(atom) is Var]
    if len(plain) == len(expr.terms):
        return frozenset(plain)
    return frozenset().union(*map(_variables, expr.terms))


@functools.lru_cache(maxsize=1 << 14)
def _variables(expr: Expr) -> frozenset[Var]:
    if isinstance(expr, Var):
        return frozenset((expr,))
    return frozenset().union(*map(variables, expr.operands))


@functools.lru_cache(maxsize=1 << 14)
def reads_memory(expr: Expr) -> bool:
    """Whether `expr` depends on data."""
    return isinstance(expr, Load) or any(map(reads_memory, expr.operands))


@functools.lru_cache(maxsize=1 << 14)
def buffers_in(expr: Expr) -> tuple[Buffer, ...]:
    """The distinct buffers that `expr` reads."""
    own = (expr.buffer,) if type(expr) is Load else ()
    return tuple(dict.fromkeys(sum(map(buffers_in, expr.operands), own)))


@functools.lru_cache(maxsize=1 << 14)
def sizes_in(expr: Expr) -> tuple[Size, ...]:
    """The distinct sizes that `expr` uses."""
    own = (expr,) if type(expr) is Size else ()
    return tuple(dict.fromkeys(sum(map(sizes_in, expr.operands), own)))


@functools.lru_cache(maxsize=1 << 14)
def has_check(expr: Expr) -> bool:
    """Whether `expr` holds an index that is checked when the kernel runs."""
    return (isinstance(expr, Op) and expr.name == "checked") or any(map(has_check, expr.operands))


@functools.lru_cache(maxsize=1 << 14)
def is_quasi_affine(expr: Expr) -> bool:
    """Whether `expr` is exact arithmetic on variables: no data, no sizes and no floats."""
    inexact = isinstance(expr, Load | Size) or is_float(expr.dtype)
    return not inexact and all(map(is_quasi_affine, expr.operands))


def bounds(expr: Expr) -> Range:
    """A range that holds every value of an integer expression."""
    if type(expr) is not Index:
        return _bounds(expr)
    low = high = expr.const
    for atom, n in expr.terms.items():
        least, most = (0, atom.extent - 1) if type(atom) is Var else _bounds(atom)
        low, high = (
            (low + n * least, high + n * most) if n > 0 else (low + n * most, high + n * least)
        )
    return low, high


@functools.lru_cache(maxsize=1 << 14)
def _bounds(expr: Expr) -> Range:
    if expr.dtype == "bool":
        return 0, 1
    limits = np.iinfo(expr.dtype)
    found = _unwrapped_bounds(expr)
    fits = found and limits.min <= found[0] and found[1] <= limits.max
    return found if found and fits else (limits.min, limits.max)


def _unwrapped_bounds(expr: Expr) -> Range | None:
    match expr:
        case Var(_, extent):
            return 0, extent - 1
        case Const(value):
            return int(value), int(value)
        case Size(_, low, high):
            return low, high
        case Op("floordiv" | "mod" as name, (x, y)) if is_scaled(expr) and bounds(y)[0] == 0:
            low, high = result_range(name, bounds(x), (1, max(bounds(y)[1], 1))) or (0, 0)
            return min(low, 0), max(high, 0)  # Dividing by 0 gives 0.
        case Op("cast", (x,)) if not is_float(x.dtype):
            return bounds(x)
        case Op("checked", (_, extent)):
            return 0, max(bounds(extent)[1] - 1, 0)
        case Op("within", (_, low, high)):
            return bounds(low)[0], bounds(high)[1]
        case Op("tabled", (_, original)):
            return bounds(original)
        case Op("select", (_, x, y)):
            return min(bounds(x)[0], bounds(y)[0]), max(bounds(x)[1], bounds(y)[1])
        case Op("neg", (x,)):
            return result_range("sub", (0, 0), bounds(x))
        case Op("abs", (x,)):
            return 0, max(map(abs, bounds(x)))
        case Op("popcount", (x,)):
            return 0, np.iinfo(x.dtype).bits
        case Op("not", (x,)):
            return result_range("sub", (-1, -1), bounds(x))
        case Op(name, (x, y)):
            return result_range(name, bounds(x), bounds(y))
    return None


def result_range(operator: str, left: Range, right: Range) -> Range | None:
    """The range of an operation on integers that do not wrap, if one is known."""
    (a, b), (c, d) = left, right
    match operator:
        case "add":
            return a + c, b + d
        case "sub":
            return a - d, b - c
        case "min":
            return min(a, c), min(b, d)
        case "max":
            return max(a, c), max(b, d)
        case "mod" if c > 0:
            return 0, d - 1
        case "and" if c >= 0 or a >= 0:
            return 0, d if c >= 0 else b
        case "or" | "xor" if a >= 0 and c >= 0:
            return 0, (1 << max(b, d).bit_length()) - 1
        case "mul":
            corners = a * c, a * d, b * c, b * d
        case "floordiv" if c > 0:
            corners = a // c, a // d, b // c, b // d
        case "floordiv":
            corners = a, b, -a, -b
        case "shl" if c >= 0 and d < 64:
            corners = a << c, a << d, b << c, b << d
        case "shr" if c >= 0:
            corners = a >> c, a >> d, b >> c, b >> d
        case _:
            return None
    return min(corners), max(corners)


def implied(claim: Index, facts: Iterable[Index]) -> bool:
    """Whether `claim >= 0` follows from its range, or from one of `facts`, each also `>= 0`."""
    if bounds(claim)[0] >= 0:
        return True
    for fact in facts:
        for atom, n in fact.terms.items():
            m = claim.terms.get(atom, 0)
            # The claim less a multiple of the fact, scaled so that this atom cancels.
            if m * n > 0 and bounds(combination(((claim, abs(n)), (fact, -abs(m)))))[0] > -abs(n):
                return True
    return False


def separated(index: Index, inner: set[Var]) -> tuple[Index, int, int]:
    """The part of an index that does not depend on `inner`, and the range of the rest."""
    fixed = {atom: n for atom, n in index.terms.items() if inner.isdisjoint(variables(atom))}
    rest = {atom: n for atom, n in index.terms.items() if atom not in fixed}
    return Index(fixed, index.const), *bounds(Index(rest))
