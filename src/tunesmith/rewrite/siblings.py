"""Joins stages over the same axes into one, which computes what they have in common once."""

from __future__ import annotations

import functools

from tunesmith.ir.expr import Const, Expr, Param, rewriter
from tunesmith.ir.index import as_index
from tunesmith.ir.simplify import substitution
from tunesmith.ir.stage import Reducer, Stage
from tunesmith.rewrite.inlining import within_limits


@functools.lru_cache(maxsize=1 << 8)
def merged(*stages: Stage) -> Stage | None:
    """One stage with all their outputs, in order, unless it is too large."""
    first, count = stages[0], sum(len(stage.outputs) for stage in stages)
    axes = [as_index(axis) for axis in first.axes + first.reduce_axes]
    values: list[Expr] = []
    identity: list[Const] = []
    combine: list[Expr] = []
    for stage in stages:
        if stage.reducer:
            identity += stage.reducer.identity
            combine += _renumbered(stage.reducer.combine, len(values), count)
        values += map(substitution(dict(zip(stage.axes + stage.reduce_axes, axes))), stage.values)
    outputs = tuple(output for stage in stages for output in stage.outputs)
    reducer = Reducer(tuple(identity), tuple(combine)) if first.reducer else None
    return within_limits(
        Stage(first.name, first.axes, outputs, tuple(values), first.reduce_axes, reducer)
    )


def _renumbered(combine: tuple[Expr, ...], start: int, count: int) -> list[Expr]:
    """A reducer's expressions, as those from `start` on of a reducer of `count` values."""

    def move(node: Expr) -> Expr:
        if not isinstance(node, Param):
            return node
        is_term, position = divmod(node.position, len(combine))
        return Param(is_term * count + start + position, node.dtype)

    return list(map(rewriter(move), combine))
