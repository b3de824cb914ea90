"""Keeps the positions that a reduction such as `argmax` tracks in as few bits as they need."""

from __future__ import annotations

import functools
from dataclasses import replace

import numpy as np

from tunesmith.ir.access import item_size
from tunesmith.ir.expr import Buffer, Const, Expr, Load, Op, Param, rewriter, walk
from tunesmith.ir.index import as_index, bounds
from tunesmith.ir.stage import Reducer, Stage


@functools.lru_cache(maxsize=1 << 8)
def narrowed(stage: Stage, name: str) -> tuple[Stage, Stage] | None:
    """The reduction with narrow positions, and a stage that widens its results again."""
    reducer = stage.reducer
    wide = [n for n, value in enumerate(stage.values) if value.dtype == "int64"]
    if not reducer or len(wide) != 1 or not _only_chooses(reducer) or stage.where:
        return None
    (position,) = wide
    low, high = bounds(stage.values[position])
    # Lanes as wide as the values' need no shuffles between a comparison and a choice.
    types = ("int16", "int32")[item_size(stage) > 2 :]
    dtype = next((t for t in types if np.iinfo(t).min < low and high < np.iinfo(t).max), None)
    start = int(reducer.identity[position].value)
    if not dtype or item_size(stage) > 4 or low <= start <= high:
        return None

    def narrow(node: Expr) -> Expr:
        if isinstance(node, Param | Op) and node.dtype == "int64":
            return (
                Param(node.position, dtype)
                if isinstance(node, Param)
                else Op(node.name, node.args, dtype)
            )
        return node

    identity, values = list(reducer.identity), list(stage.values)
    identity[position] = Const(np.iinfo(dtype).max if start > high else np.iinfo(dtype).min, dtype)
    values[position] = Op("cast", (values[position],), dtype)
    outputs = tuple(Buffer(name, out.shape, v.dtype) for out, v in zip(stage.outputs, values))
    folding = Reducer(tuple(identity), tuple(map(rewriter(narrow), reducer.combine)))
    results: list[Expr] = [Load(out, tuple(map(as_index, stage.axes))) for out in outputs]
    found = results[position]
    unchosen = Op("eq", (found, identity[position]), "bool")  # There was no term, or none won.
    arms = unchosen, reducer.identity[position], Op("cast", (found,), "int64")
    results[position] = Op("select", arms, "int64")
    return (
        replace(stage, name=name, outputs=outputs, values=tuple(values), reducer=folding),
        Stage(stage.name, stage.axes, stage.outputs, tuple(results)),
    )


def _only_chooses(reducer: Reducer) -> bool:
    """Whether a reducer does nothing with its int64 operands but compare them and pick one."""
    return all(
        isinstance(node, Param)
        or (isinstance(node, Op) and node.name in ("select", "lt", "le", "eq", "ne"))
        for node in walk(reducer.combine)
        if "int64" in (node.dtype, *(operand.dtype for operand in node.operands))
    )
