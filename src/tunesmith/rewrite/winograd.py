"""Winograd's F(2, 3) on narrow integers: four products for two outputs of three taps, exactly.

The weights are doubled along each such axis, so that they stay whole, and the sums are halved.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from math import prod

from tunesmith.errors import ScheduleError
from tunesmith.intrinsics.matching import narrowed
from tunesmith.ir.dtypes import is_float
from tunesmith.ir.expr import Buffer, Expr, Load, Op, Var
from tunesmith.ir.index import Index, as_index, bounds, has_check, variables
from tunesmith.ir.operators import constant
from tunesmith.ir.simplify import nonnegative, simplify, substitution
from tunesmith.ir.sizes import is_sized
from tunesmith.ir.stage import Stage
from tunesmith.rewrite.factors import factors_of, product, summing

Matrix = Sequence[Sequence[int]]

_DATA = ((1, 0, -1, 0), (0, 1, 1, 0), (0, -1, 1, 0), (0, 1, 0, -1))
_WEIGHTS = ((2, 0, 0), (1, 1, 1), (1, -1, 1), (0, 0, 2))
_OUTPUTS = ((1, 1, 1, 0), (0, 1, -1, -1))
# Each further axis doubles the range of the data, and triples that of the weights.
MAX_AXES = 2


@functools.lru_cache(maxsize=1 << 8)
def winograd_stages(stage: Stage, name: str) -> list[Stage]:
    """The data, its transform, that of the weights, their products, and the outputs."""
    if is_float(stage.outputs[0].dtype):
        raise ScheduleError("it is exact only for integers")
    factors = factors_of(stage)
    taps = _taps(stage, factors)
    sides = [[f for f in factors if variables(f).isdisjoint(taps) == n] for n in (False, True)]
    if not taps or not all(sides) or any(map(has_check, factors)):
        raise ScheduleError("it has no window of three taps that slides by one")
    data, weights = map(product, sides)
    a, b = (max(map(abs, bounds(side))) for side in (data, weights))
    if max(a * 2 ** len(taps), b * 3 ** len(taps)) >= 1 << 15:
        raise ScheduleError("its transformed factors may not fit int16")
    if a * b * prod(axis.extent for axis in stage.reduce_axes) * 2 ** len(taps) >= 1 << 31:
        raise ScheduleError("its doubled sums may not fit int32")

    tiles = {axis: Var(axis.name, -(-axis.extent // 2)) for axis in taps}
    places = {axis: Var(axis.name, 2 * tile.extent + 2) for axis, tile in tiles.items()}
    points = [Var(f"{axis.name}_point", len(_DATA)) for axis in taps]
    reducing = [axis for axis in stage.reduce_axes if axis not in taps.values()]
    if not reducing or is_sized(*(axis.extent for axis in stage.reduce_axes)):
        raise ScheduleError("it needs a fixed number of channels to sum over")
    rows = [axis for axis in stage.axes if axis not in variables(weights)]
    columns = [axis for axis in stage.axes if axis not in rows]
    if not columns or not variables(data).isdisjoint(columns):
        raise ScheduleError("its data must be the same for all the outputs of one place")
    added: list[Stage] = []

    def add(label: str, axes: Sequence[Var], value: Expr) -> Callable[[dict[Var, Index]], Expr]:
        """A stage of int16, as a function of the axes that are not to be its own."""
        buffer = Buffer(f"{name}_{label}", tuple(axis.extent for axis in axes), "int16")
        added.append(Stage(buffer.name, tuple(axes), (buffer,), (narrowed(value, "int16"),)))
        return lambda at: Op("cast", (_read(buffer, axes, at),), "int32")

    for axis, place in places.items():
        data = substitution({taps[axis]: as_index(place) - as_index(axis)})(data)
        inside = nonnegative(axis.extent + 1 - as_index(place))
        data = simplify(Op("select", (inside, data, constant(0, "int32")), "int32"))
    if not variables(data).isdisjoint(taps):
        raise ScheduleError("a factor of its data uses a tap outside that tap's window")
    padded = add("data", [*(places.get(axis, axis) for axis in rows), *reducing], data)

    def pixel(offsets: Sequence[int]) -> Expr:
        at = {places[axis]: as_index(tiles[axis]) * 2 + n for axis, n in zip(taps, offsets)}
        return padded(at)

    def weight(offsets: Sequence[int]) -> Expr:
        return substitution(dict(zip(taps.values(), map(as_index, offsets))))(weights)

    outer, chosen = (
        [*(tiles.get(axis, axis) for axis in rows), *points],
        list(map(as_index, points)),
    )
    left = add("tiles", [*outer, *reducing], _transformed(_DATA, chosen, pixel))
    right = add("weights", [*points, *reducing, *columns], _transformed(_WEIGHTS, chosen, weight))
    axes = (*outer, *columns)
    sums = Buffer(name, tuple(axis.extent for axis in axes), "int32")
    term = product([left({}), right({})])
    added.append(Stage(name, axes, (sums,), (term,), tuple(reducing), summing("int32")))

    def total(offsets: Sequence[int]) -> Expr:
        at = {tile: as_index(axis) // 2 for axis, tile in tiles.items()}
        return _read(sums, axes, at | dict(zip(points, map(as_index, offsets))))

    doubled = _transformed(_OUTPUTS, [as_index(axis) % 2 for axis in taps], total)
    result: Expr = Op("shr", (doubled, constant(len(taps), "int32")), "int32")
    if stage.outputs[0].dtype != "int32":
        result = Op("cast", (result,), stage.outputs[0].dtype)
    return [*added, Stage(stage.name, stage.axes, stage.outputs, (result,))]


def _taps(stage: Stage, factors: Sequence[Expr]) -> dict[Var, Var]:
    """The spatial axes that the factors use only in a sum with a reduce axis of three, and that."""
    found: dict[Var, Var] = {}
    for axis in (a for a in reversed(stage.axes) if a.extent > 1 and not is_sized(a.extent)):
        users = [factor for factor in factors if axis in variables(factor)]
        for tap in (each for each in stage.reduce_axes if each.extent == 3):
            moved = substitution({tap: as_index(Var("place", axis.extent + 2)) - as_index(axis)})
            if users and tap not in found.values() and axis not in variables(moved(product(users))):
                found = {axis: tap} | found
    return dict(list(found.items())[-MAX_AXES:])


def _read(buffer: Buffer, axes: Sequence[Var], at: dict[Var, Index]) -> Load:
    return Load(buffer, tuple(at[axis] if axis in at else as_index(axis) for axis in axes))


def _transformed(
    matrix: Matrix,
    rows: Sequence[Index],
    read: Callable[[Sequence[int]], Expr],
    at: Sequence[int] = (),
) -> Expr:
    """The matrix applied along each axis of some values, at these rows of it."""
    if not rows:
        return read(at)
    values = [_transformed(matrix, rows[1:], read, (*at, n)) for n in range(len(matrix[0]))]
    *others, result = (_combined(row, values) for row in matrix)
    for number in reversed(range(len(others))):
        chosen = Op("eq", (rows[0], as_index(number)), "bool")
        result = Op("select", (chosen, others[number], result), "int32")
    return result


def _combined(factors: Sequence[int], values: Sequence[Expr]) -> Expr:
    """Each row has a positive factor to start from."""
    pairs = sorted(zip(factors, values), key=lambda pair: pair[0] < 0)
    (_, result), *rest = ((n, value) for n, value in pairs for _ in range(abs(n)))
    for n, value in rest:
        result = Op("add" if n > 0 else "sub", (result, value), "int32")
    return result
