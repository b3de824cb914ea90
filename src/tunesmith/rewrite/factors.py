"""The factors of a sum of products, and how each can be kept in a narrow type."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from tunesmith.errors import ScheduleError
from tunesmith.intrinsics.matching import fits, narrowed
from tunesmith.ir.bounds import is_inside
from tunesmith.ir.dtypes import DTYPES, is_float
from tunesmith.ir.expr import Const, Expr, Load, Op, Param, Var, walk
from tunesmith.ir.index import Index, as_index, bounds, result_range, variables
from tunesmith.ir.operators import UNROUNDED, constant
from tunesmith.ir.sizes import digit_of
from tunesmith.ir.stage import Reducer, Stage

_ZERO = Const(0, "int32")


class Factor(NamedTuple):
    """It is `level - zero`. The zero is an int32 that all terms of a sum share."""

    level: Expr
    zero: Expr | None


def summing(dtype: str) -> Reducer:
    return Reducer((constant(0, dtype),), (Op("add", (Param(0, dtype), Param(1, dtype)), dtype),))


def product(factors: Sequence[Expr]) -> Expr:
    return functools.reduce(lambda a, b: Op("mul", (a, b), a.dtype), factors)


def digits_of(number: Var, axes: Sequence[Var]) -> dict[Var, Index]:
    """Each of some axes, in terms of one that runs through them all."""
    extents = [axis.extent for axis in axes]
    return {axis: digit_of(as_index(number), extents, n) for n, axis in enumerate(axes)}


def factors_of(stage: Stage) -> list[Expr]:
    """Those of each term: two floats, or any number of int32."""
    term, dtype = stage.values[0], stage.values[0].dtype
    if dtype == "bool" or stage.reducer != summing(dtype):
        raise ScheduleError("it is no plain sum")
    if is_float(dtype):
        is_product = isinstance(term, Op) and term.name in ("mul", UNROUNDED) and dtype == "float32"
        factors = list(term.operands) if is_product else []
    else:
        # A sum of up to 32 bits may wrap, since its low bits are those of the sum in int32.
        count = prod(axis.extent for axis in stage.reduce_axes)
        if np.iinfo(dtype).bits > 32 and max(map(abs, bounds(term))) * count >= 1 << 31:
            raise ScheduleError(f"its sums of {dtype} may not fit int32")
        factors = _flattened(widened(term, min(np.iinfo(dtype).bits, 32)))
    if len(factors) < 2:
        raise ScheduleError("its terms are no products")
    return factors


def _flattened(node: Expr) -> list[Expr]:
    match node:
        case Op("mul", (a, b)):
            return _flattened(a) + _flattened(b)
        case Op("select", (test, value, Const(0))) if len(parts := _flattened(value)) > 1:
            # A factor that needs the test to stay in bounds keeps it, and at least one must.
            chosen = [part for part in parts if not is_safe(part)] or parts[:1]
            return [Op("select", (test, x, _ZERO), "int32") if x in chosen else x for x in parts]
    return [node]


def is_safe(node: Expr) -> bool:
    return all(is_inside(load) for load in walk([node]) if isinstance(load, Load))


@functools.lru_cache(maxsize=1 << 10)
def widened(node: Expr, bits: int) -> Expr:
    """An int32 with an integer's low `bits`. The cast goes in past all that cannot tell."""
    match node:
        case Const(value):
            return constant(value, "int32")
        case Op("cast", (x,), dtype) if fits(x, dtype) or (
            not is_float(x.dtype) and DTYPES[dtype].bits >= bits
        ):
            return widened(x, bits)
        case Op("select", (test, a, b)):
            return Op("select", (test, widened(a, bits), widened(b, bits)), "int32")
        case Op("and" | "or" | "xor" as name, (a, b), dtype) if dtype != "bool":
            return Op(name, (widened(a, bits), widened(b, bits)), "int32")
        case Op("shr" | "floordiv" | "mod" as name, (a, b), dtype) if (
            DTYPES[dtype].bits < 32 and bounds(b)[0] >= 0
        ):
            return Op(name, (widened(a, 32), widened(b, 32)), "int32")
        case Op("add" | "sub" | "mul" as name, (a, b), dtype):
            limits, found = np.iinfo(dtype), result_range(name, bounds(a), bounds(b))
            if limits.bits >= bits or (found and limits.min <= found[0] <= found[1] <= limits.max):
                return Op(name, (widened(a, bits), widened(b, bits)), "int32")
    return node if node.dtype == "int32" else Op("cast", (node,), "int32")


def in_type(factor: Expr, dtype: str, reducing: Collection[Var]) -> Factor:
    """A factor with a level of that type, and with no zero if it can do without."""
    if is_float(factor.dtype) or is_float(dtype):
        if isinstance(factor, Op) and factor.name == "cast" and factor.args[0].dtype == dtype:
            return Factor(factor.args[0], None)
        raise ScheduleError(f"a factor is not {dtype}")
    limits = np.iinfo(dtype)
    for level, zero in ((factor, None), _parted(factor, frozenset(reducing))):
        low, high = bounds(level)
        if high - low <= limits.max - limits.min:
            if not fits(level, dtype):
                shift = constant(limits.min - low, "int32")
                level, zero = _plus(level, shift), _plus(zero, shift)
            return Factor(narrowed(level, dtype), zero)
    low, high = bounds(factor)
    raise ScheduleError(f"a factor runs from {low} to {high}, which {dtype} cannot span")


def _plus(a: Expr | None, b: Expr) -> Expr:
    return Op("add", (a, b), "int32") if a else b


def _parted(node: Expr, reducing: frozenset[Var]) -> Factor:
    """With any zero point taken off. Padding then holds the zero point."""

    def is_shared(zero: Expr) -> bool:
        return reducing.isdisjoint(variables(zero)) and is_safe(zero)

    match node:
        case Op("sub", (a, b)) if is_shared(b):
            level, zero = _parted(a, reducing)
            return Factor(level, _plus(zero, b))
        case Op("add", (a, b)) if is_shared(b):
            return _parted(Op("sub", (a, Op("neg", (b,), "int32")), "int32"), reducing)
        case Op("select", (test, a, Const(0))) if (parts := _parted(a, reducing)).zero:
            return Factor(Op("select", (test, parts.level, parts.zero), "int32"), parts.zero)
    return Factor(node, None)
