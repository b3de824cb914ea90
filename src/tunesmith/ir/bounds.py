"""Proves that a stage's accesses are in bounds, or has them checked when the kernel runs."""

from __future__ import annotations

import functools
from dataclasses import replace
from math import prod

import numpy as np

from tunesmith.errors import WorkloadError
from tunesmith.ir.expr import Expr, Load, Op, Var
from tunesmith.ir.index import (
    Index,
    as_index,
    bounds,
    implied,
    is_quasi_affine,
    reads_memory,
    variables,
)
from tunesmith.ir.simplify import conjuncts, inequality, substitution, tabulate
from tunesmith.ir.stage import Stage

# Trying this many points takes a tenth of a second or so. Past it, the check moves to run time.
MAX_ENUMERATED = 1 << 23


def indexed(stage: Stage) -> Stage:
    """`stage` with its indices in normal form.

    An index that cannot be proved in range is wrapped in the operation `checked`, which wraps a
    negative index around, and reports one that is out of range.
    """

    @functools.cache
    def in_doubt(node: Expr) -> bool:
        if isinstance(node, Load) and not is_inside(node):
            return True
        return any(map(in_doubt, node.operands))

    @functools.cache
    def visit(node: Expr, given: tuple[Expr, ...]) -> Expr:
        if not in_doubt(node):
            return node
        if isinstance(node, Op) and node.name == "select":
            condition, yes, no = node.args
            yes = visit(yes, _assume(given, condition, True))
            no = visit(no, _assume(given, condition, False))
            return node.with_operands((visit(condition, given), yes, no))
        node = node.with_operands(tuple(visit(operand, given) for operand in node.operands))
        if isinstance(node, Load):
            dims = range(len(node.indices))
            return Load(node.buffer, tuple(_secure(stage, node, dim, given) for dim in dims))
        return node

    normal = substitution({})
    return replace(stage, values=tuple(visit(normal(value), ()) for value in stage.values))


def is_inside(load: Load) -> bool:
    """Whether a load is in bounds whatever the conditions around it."""
    ranges = zip(map(bounds, load.indices), load.buffer.shape)
    return all(low >= 0 and high < extent for (low, high), extent in ranges)


def _assume(given: tuple[Expr, ...], condition: Expr, truth: bool) -> tuple[Expr, ...]:
    known = (part for part in conjuncts(condition, truth) if not reads_memory(part))
    return tuple(dict.fromkeys((*given, *known)))


def _secure(stage: Stage, load: Load, dim: int, given: tuple[Expr, ...]) -> Index:
    index, extent = as_index(load.indices[dim]), load.buffer.shape[dim]
    facts = [fact for fact in map(inequality, given) if fact]
    if implied(index, facts) and implied(extent - 1 - index, facts):
        return index
    checked = as_index(Op("checked", (index, as_index(extent)), "int64"))
    if reads_memory(index):
        return checked

    used, relevant = _connected(index, given)
    axes = [axis for axis in stage.axes + stage.reduce_axes if axis in used]
    if not relevant and all(isinstance(atom, Var) for atom in index.terms):
        points = [np.array([0, axis.extent - 1]) for axis in axes]  # a line peaks at an end
    elif prod(axis.extent for axis in axes) <= MAX_ENUMERATED:
        points = [np.arange(axis.extent) for axis in axes]
    else:
        return checked
    grid = dict(zip(axes, np.ix_(*points)))
    values = tabulate(index, grid)
    outside = (values < 0) | (values >= extent)
    for condition in relevant:
        outside = outside & tabulate(condition, grid)
    if outside.any():
        first = np.unravel_index(outside.argmax(), outside.shape)
        at = ", ".join(f"{axis.name}={p[n]}" for axis, p, n in zip(axes, points, first))
        raise WorkloadError(
            f"stage {stage.name!r} reads {load.buffer.name!r} out of bounds: index "
            f"{np.broadcast_to(values, outside.shape)[first]} on axis {dim}, whose extent is "
            f"{extent}{at and f' (at {at})'}; guard the access with te.if_then_else, or clip it"
        )
    # The kernel's floats may round otherwise than NumPy's, so only integers make a proof.
    return index if all(map(is_quasi_affine, (index, *relevant))) else checked


def _connected(index: Index, given: tuple[Expr, ...]) -> tuple[set[Var], list[Expr]]:
    """The conditions that bear on `index`, and the axes that it and they use."""
    used = set(variables(index))
    while True:
        relevant = [
            c for c in given if not (used and variables(c) and used.isdisjoint(variables(c)))
        ]
        reached = used.union(*map(variables, relevant))
        if reached == used:
            return used, relevant
        used = reached
