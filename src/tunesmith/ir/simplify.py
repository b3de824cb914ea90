"""Puts axis arithmetic into normal form, and folds what is constant."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from math import gcd
from typing import Any

import numpy as np

from tunesmith.ir.expr import Const, Expr, Load, Op, Size, Var, rewriter, walk
from tunesmith.ir.index import (
    ZERO,
    Index,
    as_index,
    bounds,
    is_scaled,
    is_structured,
    of_indices,
    sizes_in,
)
from tunesmith.ir.operators import Array, apply

TRUE: Expr = Const(True, "bool")
FALSE: Expr = Const(False, "bool")

# Arithmetic that could come near wrapping stays opaque, since the normal form is exact.
_EXACT = 1 << 52
# Times as many elements as memory holds, a factor under this does not wrap. A hash's may.
_STRIDE = 1 << 26


def nonnegative(index: Index) -> Expr:
    """The condition `index >= 0`."""
    low, high = bounds(index)
    if low >= 0 or high < 0:
        return TRUE if low >= 0 else FALSE
    if (common := gcd(*index.terms.values())) > 1:
        index = index // common
    match [atom for atom in index.terms if type(atom) is not Var]:
        case [Op("floordiv", (Index() as x, Index() as c)) as atom] if (
            is_structured(atom) and abs(sign := index.terms[atom]) == 1
        ):
            rest = (index - Index({atom: sign})) * c.const
            return nonnegative(rest + x if sign > 0 else rest + (c.const - 1) - x)
    return Op("le", (ZERO, index), "bool")


def conjuncts(condition: Expr, truth: bool = True) -> Iterator[Expr]:
    """Conditions that together say that `condition` has the value `truth`."""
    seen, pending = set(), [(condition, truth)]
    while pending:
        condition, truth = part = pending.pop()
        if part in seen:
            continue
        seen.add(part)
        match condition:
            case Op("not", (inner,)):
                pending.append((inner, not truth))
            case Op("and" | "or" as name, (a, b)) if truth == (name == "and"):
                pending += (b, truth), (a, truth)
            case Op("eq" | "ne" as name, (Index() as a, Index() as b)) if truth == (name == "eq"):
                yield nonnegative(a - b)
                yield nonnegative(b - a)
            case _:
                yield condition if truth else simplify(Op("not", (condition,), "bool"))


def inequality(condition: Expr) -> Index | None:
    """The `x` of a condition `x >= 0`."""
    if type(condition) is Op and condition.name == "le" and condition.args[0] == ZERO:
        x = condition.args[1]
        return x if isinstance(x, Index) else None
    return None


def simplify(node: Expr) -> Expr:
    """The normal form of a node whose operands are in normal form."""
    if type(node) is Op:
        if all(type(arg) is Index for arg in node.args):
            return _of_indices(node)
        return _logic(node) if node.dtype == "bool" or node.name == "select" else node
    if type(node) is Load:
        if all(type(index) is Index for index in node.indices):
            return node
        return Load(node.buffer, tuple(map(as_index, node.indices)))
    if (
        type(node) is Var
        or type(node) is Size
        or (type(node) is Const and node.dtype == "int64" and abs(node.value) < _EXACT)
    ):
        return as_index(node)
    return node


def _of_indices(node: Op) -> Expr:
    a, b = as_index(node.args[0]), as_index(node.args[-1])
    match node.name:
        case "add":
            result = a + b
        case "sub":
            result = a - b
        case "neg":
            result = a * -1
        case "mul" if not (a.terms and b.terms):
            result = a * b.const if a.terms else b * a.const
        case "mul" if is_scaled(node) or is_scaled(Op("mul", (b, a), "int64")):
            result = of_indices("mul", a, b)
        case "le" if a == ZERO:
            return nonnegative(b)
        case "le" | "lt":
            return _for_each_end(b - a - int(node.name == "lt"))
        case "eq" | "ne" if not (a - b).terms:
            return TRUE if (a == b) == (node.name == "eq") else FALSE
        case "cast" if not a.terms:
            return simplify(Const(apply("cast", [a.const], node.dtype).item(), node.dtype))
        case _ if is_structured(node) or is_scaled(node):
            return of_indices(node.name, a, b)
        case _:
            return node
    low, high = bounds(result)
    if low > -_EXACT and high < _EXACT:
        return result
    # Sizes come near wrapping only at their bounds, which no arrays in memory reach together.
    small = abs(result.const) < _EXACT and all(abs(n) < _STRIDE for n in result.terms.values())
    return result if small and sizes_in(result) else node


def _for_each_end(index: Index) -> Expr:
    """`index >= 0`, where `k < min(i, j)` becomes `k < i` and `k < j`: proofs can use those."""
    match [atom for atom in index.terms if type(atom) is not Var]:
        case [Op("min" | "max" as name, (Index() as a, Index() as b)) as atom] if (
            index.terms[atom] > 0
        ) == (name == "min"):
            n = index.terms[atom]
            ends = (_for_each_end(index - Index({atom: n}) + end * n) for end in (a, b))
            return _logic(Op("and", tuple(ends), "bool"))
    return nonnegative(index)


def _logic(node: Op) -> Expr:
    match node.name, node.args:
        case "select", (Const(chosen), a, b):
            return a if chosen else b
        case "not", (Const(value),):
            return FALSE if value else TRUE
        case "not", (inner,) if index := inequality(inner):
            return nonnegative(-1 - index)
        case ("and" | "or", (Const(value), other)) | ("and" | "or", (other, Const(value))):
            return other if value == (node.name == "and") else Const(value, "bool")
    return node


def substitution(values: Mapping[Var, Index]) -> Callable[[Expr], Expr]:
    """A function that replaces variables in an expression, and simplifies it."""
    return rewriter(lambda node: (type(node) is Var and values.get(node)) or simplify(node))


def tabulate(expr: Expr, values: Mapping[Var, Any]) -> Array:
    """An expression that reads no memory, on arrays of its variables and at the greatest sizes."""
    done: dict[Expr, Any] = {}
    for node in walk([expr]):
        match node:
            case Var():
                done[node] = np.asarray(values[node], "int64")
            case Size(_, _, high):
                done[node] = np.asarray(high, "int64")
            case Const(value, dtype):
                done[node] = np.asarray(value, dtype)
            case Index():
                terms = (done[atom] * n for atom, n in node.terms.items())
                done[node] = sum(terms, np.int64(node.const))
            case Op(name, args, dtype):
                done[node] = apply(name, [done[arg] for arg in args], dtype)
    return np.asarray(done[expr])


def both(a: Expr, b: Expr) -> Expr:
    return a if a is b else simplify(Op("and", (a, b), "bool"))
