"""States a sum of products over two narrow arrays, padded to suit a dot-product instruction."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from itertools import permutations
from math import prod
from typing import NamedTuple

from tunesmith.errors import ScheduleError
from tunesmith.ir.access import divisors
from tunesmith.ir.dtypes import is_float
from tunesmith.ir.expr import Buffer, Expr, Load, Op, Var, walk
from tunesmith.ir.index import ZERO, Index, as_index, bounds, has_check, variables
from tunesmith.ir.operators import UNROUNDED, constant
from tunesmith.ir.simplify import nonnegative, simplify, substitution
from tunesmith.ir.sizes import is_sized
from tunesmith.ir.stage import Stage
from tunesmith.rewrite.factors import digits_of, factors_of, in_type, product, summing

# Reduce axes are joined until padding adds no more than this share of terms.
MAX_PADDING = 0.1


class _Axes(NamedTuple):
    """Those of the product. The columns come last of the spatial ones, and the dots of the rest."""

    spatial: list[Var]
    reducing: list[Var]
    inside: dict[Var, Expr]  # for the two that are padded, whether a point is a real one
    old: dict[Var, Index]  # the stage's axes, in terms of these
    new: dict[Var, Index]  # and the spatial ones of these in terms of the stage's


@functools.lru_cache(maxsize=1 << 8)
def dot_stages(
    stage: Stage, name: str, axis: int, lanes: int, depth: int, dtypes: tuple[str, str]
) -> list[Stage]:
    """The two operands, any sums of them, their product, and the stage that finishes it.

    The right operand is the one that moves along `axis`. An operand that its type cannot hold is
    stored with a zero point: `sum((a - x) * (b - y)) = sum(a * b) - y sum(a) - x (sum(b) - n y)`.
    """
    factors = factors_of(stage)
    if any(map(has_check, factors)):
        raise ScheduleError("a factor is read at an index that comes from data")
    if is_sized(*(each.extent for each in (stage.axes[axis], *stage.reduce_axes))):
        raise ScheduleError("only its rows may have a size, since the rest is padded")
    axes = _axes(stage, factors, stage.axes[axis], lanes, depth)
    *rows, column = axes.spatial
    moved = substitution(axes.old)
    sides = [[f for f in factors if (column in variables(moved(f))) == n] for n in (False, True)]
    if not all(sides):
        raise ScheduleError(f"one factor must move along {column.name}, and another must not")
    left, right = (
        in_type(product(side), dtype, stage.reduce_axes) for side, dtype in zip(sides, dtypes)
    )
    order = [*rows, *axes.reducing, column]
    operands = (
        _operand(f"{name}_left", moved(left.level), order, axes, axes.reducing[-1:]),
        _operand(f"{name}_right", moved(right.level), order, axes, [axes.reducing[-1], column]),
    )
    wide = "float32" if is_float(dtypes[0]) else "int32"
    a, b = (Op("cast", (load,), wide) for _, load in operands)
    added = [each for each, _ in operands]

    def total(label: str, term: Expr) -> Expr:
        own = tuple(each for each in axes.spatial if each in variables(term) or label == name)
        buffer = Buffer(label, tuple(each.extent for each in own), wide)
        added.append(Stage(label, own, (buffer,), (term,), tuple(axes.reducing), summing(wide)))
        return Load(buffer, tuple(map(as_index, own)))

    less: list[Expr] = []
    if right.zero:
        less.append(product([right.zero, total(f"{name}_left_sum", a)]))
    if left.zero:
        count = constant(prod(each.extent for each in stage.reduce_axes), wide)
        sums = total(f"{name}_right_sum", b)
        sums = Op("sub", (sums, product([count, right.zero])), wide) if right.zero else sums
        less.append(product([left.zero, sums]))
    result = total(name, Op(UNROUNDED if is_float(wide) else "mul", (a, b), wide))
    result = functools.reduce(lambda x, y: Op("sub", (x, y), wide), less, result)
    if stage.outputs[0].dtype != wide:
        result = Op("cast", (result,), stage.outputs[0].dtype)
    return [*added, Stage(stage.name, stage.axes, stage.outputs, (substitution(axes.new)(result),))]


def _axes(stage: Stage, factors: list[Expr], along: Var, lanes: int, depth: int) -> _Axes:
    rows = [each for each in stage.axes if each is not along]
    new = {each: as_index(each) for each in rows}
    width, first = along.extent, ZERO
    # The groups of a convolution are rows, which only their own columns go with.
    size = max(divisors(stage).get(along, ()), default=width)
    if all(along in variables(factor) for factor in factors) and size < width:
        rows.append(group := Var("group", -(-width // size)))
        if width % size:
            raise ScheduleError(f"groups of {size} do not divide {along.name}")
        width, first, new[group] = size, as_index(group) * size, as_index(along) // size
    column = Var(along.name, width + -width % lanes)
    new[column] = as_index(along) % width

    others = [each for each in stage.reduce_axes if each.extent > 1] or [stage.reduce_axes[-1]]
    windows = {each for factor in factors for pair in _windows(factor) for each in pair[1].terms}
    others.sort(key=lambda each: each not in windows)
    joined = [others.pop()]
    while -(terms := prod(each.extent for each in joined)) % depth > MAX_PADDING * terms and others:
        joined.insert(0, others.pop())
    dots = Var(joined[-1].name, terms + -terms % depth)
    old = digits_of(dots, joined) | {along: first + as_index(column)}
    inside = {a: nonnegative(n - 1 - as_index(a)) for a, n in ((column, width), (dots, terms))}
    return _Axes([*rows, column], [*others, dots], inside, old, new)


def _windows(value: Expr) -> list[tuple[Var, Index]]:
    """Indices that add two axes and leave no gaps, each with the axis that steps it by one."""
    indices = (as_index(at) for node in walk([value]) if type(node) is Load for at in node.indices)
    return [
        (fine, Index(index.terms))
        for index in indices
        if len(index.terms) == 2
        for fine, coarse in permutations(index.terms)
        if type(fine) is type(coarse) is Var
        and index.terms[fine] == 1
        and not is_sized(fine.extent, coarse.extent)
        and abs(index.terms[coarse]) <= fine.extent
    ]


def _operand(
    name: str, value: Expr, order: Sequence[Var], axes: _Axes, padded: Sequence[Var]
) -> tuple[Stage, Load]:
    """A stage that holds a factor, with each sliding window's overlap held once; and its read."""
    dtype = value.dtype
    for each in padded:
        value = simplify(Op("select", (axes.inside[each], value, constant(0, dtype)), dtype))
    places = {a: as_index(a) for a in order if a in variables(value) or a in padded}
    for fine, window in _windows(value):
        if all(a in places and a not in padded for a in window.terms):
            low, high = bounds(window)
            first, second = (a for a in places if a in window.terms)
            both = Var(first.name, high - low + 1)
            moved = substitution({fine: as_index(both) + low - window + as_index(fine)})(value)
            if variables(moved).isdisjoint(window.terms):
                value = moved
                places = {
                    both if a is first else a: window - low if a is first else at
                    for a, at in places.items()
                    if a is not second
                }
    buffer = Buffer(name, tuple(each.extent for each in places), dtype)
    return Stage(name, tuple(places), (buffer,), (value,)), Load(buffer, tuple(places.values()))
