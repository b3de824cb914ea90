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
from tunesmith.ir.sizes import is_sized, number
from tunesmith.ir.stage import Stage
from tunesmith.rewrite.factors import digits_of, factors_of, in_type, product, summing

# Reduce axes are joined until padding adds no more than this share of terms.
MAX_PADDING = 0.15


class _Axes(NamedTuple):
    """Those of the product. The columns come last of the spatial ones, and the dots of the rest."""

    spatial: list[Var]
    reducing: list[Var]
    real: dict[Var, int]  # the extents of those two without their padding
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
    order, dots = [*rows, *axes.reducing, column], axes.reducing[-1]
    wide = "float32" if is_float(dtypes[0]) else "int32"
    # An integer times the right operand's padding is 0, whatever it is. An infinity is not.
    operands = (
        _operand(
            f"{name}_left", moved(left.level), order, {dots: axes.real[dots]}, wide == "int32"
        ),
        _operand(f"{name}_right", moved(right.level), order, axes.real, spills=False),
    )
    a, b = (Op("cast", (load,), wide) for _, load in operands)
    added = [each for each, _ in operands]

    def total(label: str, term: Expr) -> Expr:
        own = tuple(each for each in axes.spatial if each in variables(term) or label == name)
        buffer = Buffer(label, tuple(each.extent for each in own), wide)
        added.append(Stage(label, own, (buffer,), (term,), tuple(axes.reducing), summing(wide)))
        return Load(buffer, tuple(map(as_index, own)))

    less: list[Expr] = []
    if right.zero:
        inside = nonnegative(axes.real[dots] - 1 - as_index(dots))
        term = simplify(Op("select", (inside, a, constant(0, wide)), wide))
        less.append(product([right.zero, total(f"{name}_left_sum", term)]))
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
    indices = (variables(at) for x in walk(factors) if type(x) is Load for at in x.indices)
    taps = {each for used in indices if not used.isdisjoint(rows) for each in used}
    others.sort(key=lambda each: each not in taps)
    joined = [others.pop()]
    while -(terms := prod(each.extent for each in joined)) % depth > MAX_PADDING * terms and others:
        joined.insert(0, others.pop())
    dots = Var(joined[-1].name, terms + -terms % depth)
    old = digits_of(dots, joined) | {along: first + as_index(column)}
    return _Axes([*rows, column], [*others, dots], {dots: terms, column: width}, old, new)


def _windows(value: Expr) -> list[tuple[Var, Index]]:
    """Indices that add two axes, each with the axis that steps it by one.

    A read's last two indices count as one too, since a window's taps and channels may be joined.
    """
    reads = [node for node in walk([value]) if type(node) is Load]
    indices = [as_index(at) for read in reads for at in read.indices]
    indices += [
        number(list(map(as_index, read.indices[-2:])), read.buffer.shape[-2:]) for read in reads
    ]
    return [
        (fine, Index(index.terms))
        for index in indices
        if len(index.terms) == 2
        for fine, coarse in permutations(index.terms)
        if type(fine) is type(coarse) is Var
        and index.terms[fine] == 1
        and not is_sized(fine.extent, coarse.extent)
        and abs(index.terms[coarse]) < fine.extent
    ]


def _operand(
    name: str, value: Expr, order: Sequence[Var], padded: dict[Var, int], spills: bool
) -> tuple[Stage, Load]:
    """A stage that holds a factor, with each sliding window's overlap held once; and its read.

    Past their real extents, `padded` axes give 0, or with `spills` perhaps the next window's start.
    """
    places = {a: as_index(a) for a in order if a in variables(value) or a in padded}
    real = padded.copy()
    for fine, window in _windows(value):
        (coarse,) = (a for a in window.terms if a is not fine)
        count = padded.get(fine, fine.extent)
        if not (fine in places and coarse in places and coarse not in padded):
            continue
        if abs(window.terms[coarse]) > count or (fine in padded and not spills):
            continue
        low, high = bounds(window)
        kept, gone = (a for a in places if a in window.terms)
        kept, gone = (gone, kept) if fine in padded else (kept, gone)
        both = Var(kept.name, high - low + 1)
        moved = substitution({fine: as_index(both) + low - window + as_index(fine)})(value)
        if variables(moved).isdisjoint(window.terms):
            value, places[kept], real[both] = moved, window - low, both.extent - fine.extent + count
            places = {both if a is kept else a: at for a, at in places.items() if a is not gone}
    for axis in (axis for axis in places if axis in real):
        inside = nonnegative(real[axis] - 1 - as_index(axis))
        value = simplify(Op("select", (inside, value, constant(0, value.dtype)), value.dtype))
    buffer = Buffer(name, tuple(each.extent for each in places), value.dtype)
    return Stage(name, tuple(places), (buffer,), (value,)), Load(buffer, tuple(places.values()))
