"""Proves that a stage's accesses are in bounds, or has them checked when the kernel runs."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import numpy as np

from tunesmith.errors import WorkloadError
from tunesmith.ir.expr import Expr, Load, Op, Var, rebuilt, walk
from tunesmith.ir.index import (
    ZERO,
    Index,
    Range,
    as_index,
    bounds,
    implied,
    is_quasi_affine,
    reads_memory,
    sizes_in,
    variables,
)
from tunesmith.ir.operators import Array, constant
from tunesmith.ir.proofs import not_empty, proves
from tunesmith.ir.simplify import (
    conjuncts,
    inequality,
    nonnegative,
    simplify,
    substitution,
    tabulate,
)
from tunesmith.ir.sizes import is_sized
from tunesmith.ir.stage import Stage

# Trying this many points takes a tenth of a second or so. Past it, the check moves to run time.
MAX_ENUMERATED = 1 << 23

# For each node, operands first: its users (None for a root), and what each knows of the axes.
Uses = dict[Expr, list[tuple[Expr | None, tuple[Expr, ...]]]]


def normalized(stage: Stage) -> Stage:
    """`stage` with its indices in normal form.

    An index that cannot be proved in range is wrapped in the operation `checked`, which wraps a
    negative index around, and reports one that is out of range.
    """
    values = tuple(map(substitution({}), stage.values))
    nodes = list(walk(values))
    if all(is_inside(node) for node in nodes if isinstance(node, Load)):
        return replace(stage, values=values)
    uses = uses_in(values, nodes)
    done: dict[Expr, Expr] = {}
    for node in nodes:
        done[node] = new = rebuilt(node, done.__getitem__)
        if isinstance(new, Load) and not is_inside(new):
            dims = range(len(new.indices))
            indices = tuple(_secure(stage, new, d, node, uses) for d in dims)
            done[node] = _unless_empty(Load(new.buffer, indices))
    return replace(stage, values=tuple(done[value] for value in values))


def is_inside(load: Load) -> bool:
    """Whether a load is in bounds whatever the conditions around it."""
    ranges = zip(map(bounds, load.indices), load.buffer.shape)
    return all(low >= 0 and high < _least(extent) for (low, high), extent in ranges)


def is_within(load: Load) -> bool:
    """Whether a load is in bounds at every point of the axes that it uses."""
    if not is_sized(*load.buffer.shape):
        return is_inside(load)
    facts = not_empty(axis.extent for axis in variables(load))
    pairs = zip(map(as_index, load.indices), map(as_index, load.buffer.shape))
    return all(proves(index, facts) and proves(size - 1 - index, facts) for index, size in pairs)


def _least(extent: int) -> int:
    return bounds(as_index(extent))[0] if is_sized(extent) else extent


def _unless_empty(load: Load) -> Expr:
    """A bad index reads the first element in its place, so an array with none must not be read."""
    value: Expr = load
    zero = simplify(constant(0, load.dtype))
    for index, extent in zip(load.indices, load.buffer.shape):
        match index.operands:
            case (Op("checked") as check,) if _least(extent) < 1:
                failing = Op("select", (Op("eq", (check, ZERO), "bool"), zero, zero), load.dtype)
                value = Op(
                    "select", (nonnegative(as_index(extent) - 1), value, failing), load.dtype
                )
    return value


def uses_in(roots: Sequence[Expr], nodes: Sequence[Expr]) -> Uses:
    """The uses of `nodes`, which are all that lies under `roots`."""
    uses: Uses = {node: [] for node in nodes}
    for root in roots:
        uses[root].append((None, ()))
    for node in nodes:
        given: list[tuple[Expr, ...]] = [()] * len(node.operands)
        if isinstance(node, Op) and node.name == "select":
            given[1:] = (
                tuple(part for part in conjuncts(node.args[0], truth) if not reads_memory(part))
                for truth in (True, False)
            )
        for operand, conditions in zip(node.operands, given):
            uses[operand].append((node, conditions))
    return uses


def always(claim: Index, node: Expr, uses: Uses, facts: Sequence[Index] | None = None) -> bool:
    """Whether some condition on every path to a node implies `claim >= 0`.

    With `facts`, even none, it takes the longer proofs that sizes need.
    """

    def follows(given: Sequence[Expr]) -> bool:
        known = filter(None, map(inequality, given))
        return implied(claim, known) if facts is None else proves(claim, [*known, *facts])

    seen, pending = {node}, [] if follows(()) else [node]
    while pending:
        for user, given in uses[pending.pop()]:
            if user not in seen and not (given and follows(given)):
                if user is None:
                    return False
                seen.add(user)
                pending.append(user)
    return True


def _secure(stage: Stage, load: Load, dim: int, node: Expr, uses: Uses) -> Index:
    """One index of a load, which is `node` in the stage's `uses`."""
    index, extent = as_index(load.indices[dim]), load.buffer.shape[dim]
    # A scan's results are worked out even where its reduction has no terms.
    extents = [axis.extent for axis in stage.axes + (() if stage.scan else stage.reduce_axes)]
    sized = is_sized(extent, *(axis.extent for axis in variables(index))) or bool(sizes_in(index))
    facts = not_empty(extents) if sized or any(map(sizes_in, stage.values)) else None
    if all(always(claim, node, uses, facts) for claim in (index, as_index(extent) - 1 - index)):
        return index
    checked = as_index(Op("checked", (index, as_index(extent)), "int64"))
    if reads_memory(index) or sized:
        return checked

    if not (found := _enumerated(stage, index, node, uses)):
        return checked
    axes, points, values, reached, exact = found
    outside = ((values < 0) | (values >= extent)) & reached
    if outside.any():
        first = np.unravel_index(outside.argmax(), outside.shape)
        at = ", ".join(f"{axis.name}={p[n]}" for axis, p, n in zip(axes, points, first))
        raise WorkloadError(
            f"stage {stage.name!r} reads {load.buffer.name!r} out of bounds: index "
            f"{np.broadcast_to(values, outside.shape)[first]} on axis {dim}, whose extent is "
            f"{extent}{at and f' (at {at})'}; guard the access with te.if_then_else, or clip it"
        )
    return index if exact else checked


def reached_range(stage: Stage, index: Index, node: Expr, uses: Uses) -> Range | None:
    """The range of an index of axes wherever a node is used, if trying its values can tell."""
    found = _enumerated(stage, index, node, uses)
    if not found or not found.exact:
        return None
    values, reached = np.broadcast_arrays(found.values, found.reached)
    return (int(values[reached].min()), int(values[reached].max())) if reached.any() else (1, -1)


class _Table(NamedTuple):
    """An index at some points of each axis that bears on it, and where it is used."""

    axes: list[Var]
    points: list[Array]
    values: Array
    reached: Any
    exact: bool  # only integers make a proof, since a kernel's floats may round otherwise


def _enumerated(stage: Stage, index: Index, node: Expr, uses: Uses) -> _Table | None:
    above = {node: uses[node]}  # the node and all that it is part of, from the inside out
    wanted = {user for user, _ in uses[node]}
    for other in filter(wanted.__contains__, uses):
        above[other] = uses[other]
        wanted.update(user for user, _ in uses[other])
    given = dict.fromkeys(
        c for each in above.values() for _, conditions in each for c in conditions
    )
    used, relevant = _connected(index, tuple(given))
    axes = [axis for axis in stage.axes + stage.reduce_axes if axis in used]
    if is_sized(*(axis.extent for axis in axes)) or any(map(sizes_in, (index, *relevant))):
        return None
    if not relevant and all(isinstance(atom, Var) for atom in index.terms):
        points = [np.array([0, axis.extent - 1]) for axis in axes]  # a line peaks at an end
    elif prod(axis.extent for axis in axes) <= MAX_ENUMERATED:
        points = [np.arange(axis.extent) for axis in axes]
    else:
        return None
    grid = dict(zip(axes, np.ix_(*points)))
    values = tabulate(index, grid)
    holds = {condition: tabulate(condition, grid) for condition in relevant}
    reached: dict[Expr | None, Any] = {None: True}
    for other in reversed(above):
        reached[other] = False
        for user, conditions in above[other]:
            tests = (holds[condition] for condition in conditions if condition in holds)
            reached[other] = reached[other] | functools.reduce(np.logical_and, tests, reached[user])
    exact = all(map(is_quasi_affine, (index, *relevant)))
    return _Table(axes, points, values, reached[node], exact)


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
