"""Gives a stage of its own to a costly expression that would be worked out more than once."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from math import prod

from tunesmith.ir.access import is_costly, points
from tunesmith.ir.bounds import is_within
from tunesmith.ir.expr import Buffer, Expr, Load, Op, Var, rebuilt, walk
from tunesmith.ir.index import as_index, has_check, reads_memory, variables
from tunesmith.ir.operators import UNROUNDED
from tunesmith.ir.simplify import simplify, substitution
from tunesmith.ir.stage import Stage

# An expression of more nodes than this is not compared with others, but its parts are.
MAX_COMPARED = 200
# Cheap arithmetic pays for a stage only if each of its values is used this often.
MIN_OPERAND_USES = 32


@functools.lru_cache(maxsize=1 << 8)
def with_common_stage(
    stages: tuple[Stage, ...], most_points: int, name: str
) -> tuple[Stage, list[Stage]] | None:
    """A stage for the largest such expression and the stages that read it, if there is one.

    Expressions are the same if they differ only in their axes. The new stage has at most
    `most_points`, and saves at least half of the work on them.
    """
    uses = defaultdict[Expr, list[tuple[Stage, Expr, tuple[Var, ...]]]](list)
    for stage in stages:
        for node, axes, pattern in _candidates(stage):
            uses[pattern].append((stage, node, axes))

    def pays(pattern: Expr) -> bool:
        size = prod(axis.extent for axis in variables(pattern))
        return size <= most_points and 2 * size <= sum(points(use[0]) for use in uses[pattern])

    if not (patterns := list(filter(pays, uses))):
        return None
    found = uses[max(patterns, key=lambda pattern: len(list(walk([pattern]))))]
    owner, value, axes = found[0]
    order = [axes.index(a) for a in owner.axes + owner.reduce_axes if a in axes]
    own = tuple(Var(axes[n].name, axes[n].extent) for n in order)
    buffer = Buffer(name, tuple(axis.extent for axis in own), value.dtype)
    value = substitution({axes[n]: as_index(axis) for n, axis in zip(order, own)})(value)
    loads = {node: Load(buffer, tuple(as_index(at[n]) for n in order)) for _, node, at in found}

    @functools.cache
    def redirect(node: Expr) -> Expr:
        return loads.get(node) or simplify(rebuilt(node, redirect))

    users = {stage for stage, _, _ in found}
    readers = [
        replace(s, values=tuple(map(redirect, s.values))) if s in users else s for s in stages
    ]
    return Stage(name, own, (buffer,), (value,)), readers


def _candidates(stage: Stage) -> Iterator[tuple[Expr, tuple[Var, ...], Expr]]:
    """Each worthwhile operation that is safe at any point, its axes, and itself over stand-ins."""
    below: dict[Expr, dict[Expr, None] | None] = {}
    for node in walk(stage.values):
        parts = [below[operand] for operand in node.operands]
        nodes = {each: None for part in parts for each in part or ()} | {node: None}
        unsafe = isinstance(node, Load) and not is_within(node)
        below[node] = None if unsafe or None in parts or len(nodes) > MAX_COMPARED else nodes
        worthwhile = any(map(is_costly, nodes)) or _is_operand(stage, node)
        if below[node] and _can_be_stored(node) and worthwhile:
            axes = tuple(each for each in nodes if isinstance(each, Var))
            stand_ins = {axis: as_index(_stand_in(n, axis.extent)) for n, axis in enumerate(axes)}
            yield node, axes, substitution(stand_ins)(node)


def _is_operand(stage: Stage, node: Expr) -> bool:
    """Whether a reduction works out an array of its own, as `alpha * A[i, k]` is, very often."""
    if type(node) is not Op or node.name == "cast" or not reads_memory(node):
        return False
    axes = variables(node)
    often = points(stage) >= MIN_OPERAND_USES * prod(axis.extent for axis in axes)
    return often and not axes.isdisjoint(stage.reduce_axes) and not axes.isdisjoint(stage.axes)


def _can_be_stored(node: Expr) -> bool:
    return isinstance(node, Op) and node.name != UNROUNDED and not has_check(node)


@functools.lru_cache(maxsize=1 << 10)
def _stand_in(position: int, extent: int) -> Var:
    return Var(f"i{position}", extent)
