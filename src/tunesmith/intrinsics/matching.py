"""Finds an intrinsic's operands in the expression of a tile, or names the difference."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tunesmith.errors import ScheduleError
from tunesmith.intrinsics.declaration import Intrinsic
from tunesmith.ir.dtypes import DTYPES
from tunesmith.ir.expr import Buffer, Const, Expr, Load, Op, Var
from tunesmith.ir.index import Index, bounds, variables
from tunesmith.ir.operators import UNROUNDED
from tunesmith.ir.stage import Reducer

Operands = Mapping[Buffer, Expr]

_COMMUTATIVE = frozenset({"add", "mul", "min", "max", "and", "or", "xor", "eq", "ne"})


def match(
    intrinsic: Intrinsic, values: Sequence[Expr], reducer: Reducer | None, digits: Sequence[Var]
) -> Operands:
    """An expression for each input, with which the intrinsic gives `values` over these digits.

    An operand may be any expression that moves only along its own axes. Integers are matched by
    their ranges, and factors in either order.
    """
    stage = intrinsic.stage
    if len(values) > 1:
        raise ScheduleError(f"the block has {len(values)} results, and the intrinsic one")
    if values[0].dtype != stage.values[0].dtype:
        raise ScheduleError(
            f"the block gives {values[0].dtype}, and the intrinsic {stage.values[0].dtype}"
        )
    if reducer != stage.reducer:
        raise ScheduleError(
            f"the block has {_folding(reducer)}, and the intrinsic {_folding(stage.reducer)}"
        )
    matcher = _Matcher(intrinsic, dict(zip(intrinsic.axes, digits)))
    found = next(matcher.matches(stage.values[0], values[0], {}), None)
    if found is None:
        raise ScheduleError(max(matcher.differences, key=lambda each: each[0])[1])
    return found


def fits(node: Expr, dtype: str) -> bool:
    """Whether an integer type holds every value of an expression."""
    if "float" in (DTYPES[node.dtype].kind, DTYPES[dtype].kind) or dtype == "bool":
        return False
    low, high = bounds(node)
    return bool(np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max)


def narrowed(node: Expr, dtype: str) -> Expr:
    """An expression in a type that it `fits`, with no cast that it can do without."""
    while isinstance(node, Op) and node.name == "cast" and fits(node.args[0], node.dtype):
        node = node.args[0]
    return node if node.dtype == dtype else Op("cast", (node,), dtype)


class _Matcher:
    def __init__(self, intrinsic: Intrinsic, digits: dict[Var, Var]) -> None:
        self.intrinsic, self.digits = intrinsic, digits
        self.differences: list[tuple[int, str]] = []  # each with the operands found before it

    def matches(self, pattern: Expr, node: Expr, found: Operands) -> Iterator[Operands]:
        match pattern, node:
            case Load(buffer), _ if buffer.dtype == node.dtype:
                yield from self._bound(buffer, node, found)
            case Op("cast", (Load(buffer) as load,), dtype), _ if fits(load, dtype):
                if node.dtype == dtype and fits(node, buffer.dtype):
                    yield from self._bound(buffer, narrowed(node, buffer.dtype), found)
                else:
                    self._differ(found, _misfit(buffer, node))
            case Op(_, parts), Op(_, args) if _spelt(pattern) == _spelt(node):
                yield from self._all(parts, args, found)
                if _name(pattern) in _COMMUTATIVE:
                    yield from self._all(parts, args[::-1], found)
            case _ if pattern == node:
                yield found
            case _:
                self._differ(
                    found, f"the block has {_spelt(node)} where the intrinsic has {_spelt(pattern)}"
                )

    def _all(
        self, parts: Sequence[Expr], args: Sequence[Expr], found: Operands
    ) -> Iterator[Operands]:
        if not parts:
            yield found
            return
        for more in self.matches(parts[0], args[0], found):
            yield from self._all(parts[1:], args[1:], more)

    def _bound(self, buffer: Buffer, node: Expr, found: Operands) -> Iterator[Operands]:
        own, used = self.intrinsic.layouts[buffer], variables(node)
        stray = [(a, d) for a, d in self.digits.items() if a not in own and d in used]
        if stray:
            axis, digit = stray[0]
            self._differ(
                found,
                f"operand {buffer.name} is the same all along axis {axis.name}, but "
                f"{_spelt(node)} moves with loop {digit.name}",
            )
        elif found.get(buffer, node) != node:
            self._differ(found, f"operand {buffer.name} would stand for two different values")
        else:
            yield {**found, buffer: node}

    def _differ(self, found: Operands, difference: str) -> None:
        self.differences.append((len(found), difference))


def _name(node: Op) -> str:
    return "mul" if node.name == UNROUNDED else node.name


def _spelt(node: Expr) -> str:
    match node:
        case Load(buffer):
            return f"a read of {buffer.name} ({buffer.dtype})"
        case Const(value, dtype):
            return f"{value} ({dtype})"
        case Op():
            return f"{_name(node)} ({node.dtype})"
    return "an index" if isinstance(node, Index) and node.terms else f"{bounds(node)[0]} (int64)"


def _misfit(buffer: Buffer, node: Expr) -> str:
    if DTYPES[node.dtype].kind == "float":
        return f"operand {buffer.name} is {buffer.dtype}, but the block has {_spelt(node)}"
    low, high = bounds(node)
    return f"operand {buffer.name} is {buffer.dtype}, but its values run from {low} to {high}"


def _folding(reducer: Reducer | None) -> str:
    if reducer is None:
        return "no reduction"
    return f"a reduction by {_spelt(reducer.combine[0])} from {reducer.identity[0].value}"
