"""Lets a block follow a producer whose axes are its own, joined in groups."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from tunesmith.ir.expr import Expr, Op, Var
from tunesmith.ir.index import ZERO, Index, as_index, bounds, combination, variables
from tunesmith.ir.sizes import is_sized
from tunesmith.schedule.nest import clone_digits
from tunesmith.schedule.state import Block, Fused, Split, State, place_values


def follow_reshape(
    state: State, leader: Block, depth: int, axes: Sequence[Var], indices: Sequence[Index]
) -> dict[Var, tuple[Index, Var, list[Var]]]:
    """A base, a digit and its new leaves for each axis of a block that reads `leader` at `indices`.

    The indices must spell each axis once: whole, or as its quotient and its remainder. If they do
    not, or join no axes, or the first `depth` loops cut none that do, the result is empty.
    """
    groups = [sorted(index.terms, key=index.terms.__getitem__, reverse=True) for index in indices]
    atoms = [atom for group in groups for atom in group]
    parts = {atom: Var("part", bounds(atom)[1] + 1) for atom in atoms}
    for group, digit in zip(groups, leader.digits):
        # The leader's axis may be padded, which only the top part of an axis can overshoot into.
        if group and not (isinstance(group[0], Op) and group[0].name == "mod"):
            rest = prod(parts[atom].extent for atom in group[1:])
            parts[group[0]] = Var("part", max(-(-digit.extent // rest), parts[group[0]].extent))
    pieces = {axis: _pieces(axis, atoms) for axis in axes if axis.extent > 1}
    if (
        any(base != ZERO for base in leader.bases)
        or is_sized(*(axis.extent for axis in (*axes, *leader.stage.axes)))
        or len(atoms) != sum(map(len, pieces.values()))
        or not all(pieces.values())
        or not all(
            _spells(index, group, tuple(map(parts.__getitem__, group)), digit.extent)
            for index, group, digit in zip(indices, groups, leader.digits)
        )
    ):
        return {}
    plain = [len(group) < 2 and all(type(atom) is Var for atom in group) for group in groups]
    clones = [] if all(plain) else list(map(clone_digits(state, leader, depth), range(len(groups))))
    if all(alone or leaves == [digit] for alone, (digit, leaves) in zip(plain, clones)):
        return {}

    leaves_of: dict[Var, list[Var]] = {axis: [] for axis in pieces}
    for group, (digit, leaves) in zip(groups, clones):
        for atom in group:
            state.derive(parts[atom], Fused(digit, tuple(map(parts.__getitem__, group))))
        for axis in variables(group[-1]) if group else ():
            leaves_of[axis] += leaves
    found = {}
    for axis, own in pieces.items():
        state.derive(digit := Var(axis.name, axis.extent), Split(tuple(parts[a] for a in own)))
        found[axis] = ZERO, digit, leaves_of[axis]
    return found


def _pieces(axis: Var, atoms: Sequence[Expr]) -> list[Expr]:
    """The atoms that make up an axis, the more significant first, or none if they fail to."""
    own = [atom for atom in atoms if axis in variables(atom)]
    match sorted(own, key=lambda atom: getattr(atom, "name", "")):
        case [Var()]:
            return own
        case [Op("floordiv", (x, divisor)) as high, Op("mod", args) as low] if args == (x, divisor):
            whole = x == as_index(axis) and isinstance(divisor, Index) and not divisor.terms
            return [high, low] if whole and axis.extent % as_index(divisor).const == 0 else []
    return []


def _spells(index: Index, atoms: list[Expr], parts: tuple[Var, ...], extent: int) -> bool:
    number = combination(zip(map(as_index, atoms), place_values(parts)))
    return index == number and prod(part.extent for part in parts) >= extent
