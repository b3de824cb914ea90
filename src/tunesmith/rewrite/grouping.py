"""Turns a contraction of high rank into one of low rank, between copies of its arrays."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence
from math import prod

from tunesmith.ir.access import Access, accesses
from tunesmith.ir.expr import Buffer, Expr, Load, Var, rewriter
from tunesmith.ir.index import ZERO, Index, as_index, combination, variables
from tunesmith.ir.sizes import is_sized, volume
from tunesmith.ir.stage import Stage

Group = tuple[Var, ...]


def axis_groups(stage: Stage) -> list[Group] | None:
    """A stage's axes by the accesses that use them, if it uses axes only as whole indices."""
    reads = sorted(accesses(stage), key=lambda read: -prod(read.buffer.shape))
    plain = {ZERO, *map(as_index, stage.axes + stage.reduce_axes)}
    marks = rewriter(lambda node: Load(node.buffer, ()) if isinstance(node, Load) else node)
    for read in reads:
        if not plain.issuperset(read.indices) or len(_axes(read)) != len(set(_axes(read))):
            return None
    if any(variables(marks(value)) for value in stage.values):
        return None
    # Within a group the largest array sets the order, so that its copy moves long runs.
    whole = Access(stage.outputs[0], tuple(map(as_index, stage.axes)))
    arrays = sorted([*reads, whole], key=lambda each: -prod(each.buffer.shape))
    groups = defaultdict[tuple[bool, ...], list[Var]](list)
    for axis in dict.fromkeys([*(a for each in arrays for a in _axes(each)), *stage.reduce_axes]):
        groups[tuple(axis in _axes(each) for each in (whole, *reads))].append(axis)
    # Groups that more arrays share go outside, as a batch does.
    return [tuple(groups[users]) for users in sorted(groups, key=lambda users: -sum(users))]


@functools.lru_cache(maxsize=1 << 6)
def grouped(stage: Stage, prefix: str) -> list[Stage] | None:
    """Copies of the operands, the reduction with an axis for each group, and the result's copy."""
    groups = axis_groups(stage)
    if not groups or all(len(group) == 1 for group in groups):
        return None
    if is_sized(*(axis.extent for group in groups for axis in group[1:])):
        return None  # The copies would divide by a size at every point.
    spatial = [group for group in groups if group[0] in stage.axes]
    reducing = [group for group in groups if group not in spatial]
    new = {group: _joined(group) for group in groups}
    # The operands are laid out as a matmul's are, with the last axis of the result last.
    order = [*spatial[:-1], *reducing, *spatial[-1:]]
    copies: list[Stage] = []
    loads: dict[Expr, Expr] = {}
    for number, read in enumerate(accesses(stage)):
        used = [group for group in order if group[0] in _axes(read)]
        axes = tuple(map(_joined, used))
        digits = {a: i for group, axis in zip(used, axes) for a, i in _digits(axis, group).items()}
        buffer = _buffer(f"{prefix}_{number}", axes, read.buffer.dtype)
        source = Load(read.buffer, tuple(index.substitute(digits) for index in read.indices))
        copies.append(Stage(buffer.name, axes, (buffer,), (source,)))
        loads[Load(read.buffer, read.indices)] = Load(buffer, tuple(as_index(new[g]) for g in used))

    redirect = rewriter(lambda node: loads.get(node, node))
    axes, reduce_axes = (tuple(new[group] for group in part) for part in (spatial, reducing))
    results = tuple(_buffer(prefix, axes, output.dtype) for output in stage.outputs)
    core = Stage(
        prefix, axes, results, tuple(map(redirect, stage.values)), reduce_axes, stage.reducer
    )
    values = tuple(Load(result, tuple(map(_number, spatial))) for result in results)
    return [*copies, core, Stage(stage.name, stage.axes, stage.outputs, values)]


def _axes(access: Access) -> list[Var]:
    return [atom for index in access.indices for atom in index.terms if isinstance(atom, Var)]


def _joined(group: Group) -> Var:
    return Var("_".join(axis.name for axis in group), volume(axis.extent for axis in group))


def _buffer(name: str, axes: Sequence[Var], dtype: str) -> Buffer:
    return Buffer(name, tuple(axis.extent for axis in axes), dtype)


def _steps(group: Group) -> list[int]:
    return [prod(axis.extent for axis in group[n + 1 :]) for n in range(len(group))]


def _digits(whole: Var, group: Group) -> dict[Var, Index]:
    digits = {a: as_index(whole) // step for a, step in zip(group, _steps(group))}
    return {a: digit if is_sized(a.extent) else digit % a.extent for a, digit in digits.items()}


def _number(group: Group) -> Index:
    return combination(zip(map(as_index, group), _steps(group)))
