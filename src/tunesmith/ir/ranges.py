"""Follows the ranges of integers from stage to stage, to make their divisions cheaper.

A sum of five bytes is never negative and has 11 bits, so a product and a shift divide it by a
constant. LLVM finds that out only within one expression, unless a mask tells it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np

from tunesmith.ir.expr import Buffer, Const, Expr, Load, Op, Param, Var, rewriter, walk
from tunesmith.ir.index import Range, as_index, bounds, buffers_in
from tunesmith.ir.stage import Stage

_NARROW = ("uint8", "int8", "uint16", "int16", "uint32", "int32")


def with_masked_dividends(stages: Sequence[Stage]) -> list[Stage]:
    """The same stages, with a mask that changes nothing on dividends that come from stages."""
    known: dict[Buffer, Range] = {}

    def stand_in(node: Expr) -> Expr:
        if type(node) is not Load or node.buffer not in known:
            return node
        low, high = known[node.buffer]
        return Op("cast", (as_index(Var("value", high - low + 1)) + low,), node.dtype)

    def mask(node: Expr) -> Expr:
        match node:
            case Op("floordiv" | "mod" as name, (x, Const(divisor) as by), dtype) if (
                dtype in _NARROW and divisor > 0 and not known.keys().isdisjoint(buffers_in(x))
            ):
                low, high = bounds(abstract(x))
                if low >= 0:
                    ones = Const((1 << high.bit_length()) - 1, dtype)
                    return Op(name, (Op("and", (x, ones), dtype), by), dtype)
        return node

    abstract, masked, result = rewriter(stand_in), rewriter(mask), []
    for stage in stages:
        divides = any(type(n) is Op and n.name in ("floordiv", "mod") for n in walk(stage.values))
        changes = divides and known
        result.append(replace(stage, values=tuple(map(masked, stage.values))) if changes else stage)
        for output, value in zip(stage.outputs, stage.values):
            narrow = output.dtype == value.dtype and value.dtype in _NARROW and not stage.mark
            if narrow and (found := _of_results(stage, bounds(abstract(value)))):
                limits = np.iinfo(output.dtype)
                if limits.min <= found[0] and found[1] <= limits.max:
                    known[output] = found
    return result


def _of_results(stage: Stage, values: Range) -> Range | None:
    """The range of a stage's results, from that of its values."""
    match stage.reducer and stage.reducer.combine:
        case None:
            return values
        case (Op("add", (Param(0), Param(1)) | (Param(1), Param(0))),) if (
            stage.reducer and not stage.reducer.identity[0].value
        ):
            terms = prod(axis.extent for axis in stage.reduce_axes)
            return min(terms * values[0], 0), max(terms * values[1], 0)
    return None
