"""Finds the results of a reduction that need not be computed: unused ones, and mirror images."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterator
from dataclasses import replace
from itertools import combinations

from tunesmith.ir.bounds import always, uses_in
from tunesmith.ir.dtypes import DTYPES
from tunesmith.ir.expr import Buffer, Expr, Load, Op, Var, walk
from tunesmith.ir.index import Index, as_index, implied, is_quasi_affine
from tunesmith.ir.operators import UNROUNDED
from tunesmith.ir.simplify import inequality, nonnegative, substitution
from tunesmith.ir.stage import Stage


@functools.lru_cache(maxsize=1 << 8)
def where_used(stage: Stage, *readers: Stage) -> Stage | None:
    """`stage`, needed only under the conditions that all its reads are under, if there are any."""
    claims: dict[Index, None] = {}
    checks = []
    for reader in readers:
        nodes = list(walk(reader.values))
        uses = uses_in(reader.values, nodes)
        known = [*filter(None, map(inequality, nodes)), *reader.needed]
        for load in (n for n in nodes if isinstance(n, Load) and n.buffer in stage.outputs):
            indices = tuple(map(as_index, load.indices))
            claims |= dict.fromkeys(_in_axes(known, indices, stage.axes))
            checks.append((reader, load, uses, dict(zip(stage.axes, indices))))
    needed = tuple(
        claim
        for claim in claims
        if claim not in stage.needed
        and all(
            implied(claim.substitute(at), reader.needed) or always(claim.substitute(at), load, uses)
            for reader, load, uses, at in checks
        )
    )
    return replace(stage, needed=stage.needed + needed) if needed else None


def _in_axes(
    known: list[Index], indices: tuple[Index, ...], axes: tuple[Var, ...]
) -> Iterator[Index]:
    """A reader's conditions and their opposites, in terms of the axes of what it reads."""
    own = {
        atom: as_index(axis) - index.const
        for index, axis in zip(indices, axes)
        for atom in index.terms
        if isinstance(atom, Var) and index.terms == {atom: 1}
    }
    for index in known:
        if own.keys() >= index.terms.keys():
            yield from (index.substitute(own), -1 - index.substitute(own))


@functools.lru_cache(maxsize=1 << 8)
def mirrored(stage: Stage, name: str) -> tuple[Stage, Stage] | None:
    """A stage for one triangle of a symmetric result, and one that fills in the whole from it."""
    for a, b in combinations(stage.axes, 2):
        swap = {a: as_index(b), b: as_index(a)}
        if a.extent == b.extent > 1 and _alike(
            stage.values, tuple(map(substitution(swap), stage.values))
        ):
            break
    else:
        return None
    lower, here = as_index(a) - as_index(b), tuple(map(as_index, stage.axes))
    halves = tuple(Buffer(name, output.shape, output.dtype) for output in stage.outputs)
    there = tuple(index.substitute(swap) for index in here)
    values = tuple(
        Op("select", (nonnegative(lower), Load(half, here), Load(half, there)), half.dtype)
        for half in halves
    )
    half = replace(stage, name=name, outputs=halves, needed=(lower,))
    return half, Stage(stage.name, stage.axes, stage.outputs, values)


def _alike(first: tuple[Expr, ...], second: tuple[Expr, ...]) -> bool:
    """Whether expressions have the same bits, given that sums and products commute."""
    numbers: dict[Hashable, int] = {}
    kinds: dict[Expr, int] = {}

    def up_to_sign(node: Expr) -> Hashable:
        is_difference = isinstance(node, Op) and node.name == "sub"
        return frozenset(map(kinds.__getitem__, node.operands)) if is_difference else kinds[node]

    for node in walk(first + second):
        spelling: Hashable = node
        if isinstance(node, Op) and not is_quasi_affine(node):
            parts = [kinds[arg] for arg in node.args]
            is_square = node.name in ("mul", UNROUNDED) and parts[0] == parts[1]
            # An unsigned difference wraps, and `abs` leaves it so.
            if is_square or (node.name == "abs" and DTYPES[node.dtype].kind != "unsigned"):
                spelling = node.name, node.dtype, "even", up_to_sign(node.args[0])
            else:
                commutes = node.name in ("add", "mul", UNROUNDED, "eq", "ne", "and", "or", "xor")
                spelling = node.name, node.dtype, *(sorted(parts) if commutes else parts)
        kinds[node] = numbers.setdefault(spelling, len(numbers))
    return all(kinds[a] == kinds[b] for a, b in zip(first, second))
