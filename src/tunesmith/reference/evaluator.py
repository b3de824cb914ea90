"""Evaluates stages with NumPy, on grids of points and a chunk at a time."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tunesmith.ir.dtypes import teach_numpy
from tunesmith.ir.expr import Buffer, Const, Expr, Load, Op, Param, Var, walk
from tunesmith.ir.operators import Array
from tunesmith.ir.scans import inner_reduction
from tunesmith.ir.stage import Stage
from tunesmith.ir.workload import Workload
from tunesmith.reference.folds import Fold, fold_of, held, result_of, separated, terms_of
from tunesmith.reference.fronts import fronts
from tunesmith.reference.grids import Grid, demands, footprints, whole, wrapped
from tunesmith.reference.intervals import Interval, between, forget, joined, point
from tunesmith.reference.windows import Positions, window_of

_CHUNK = 1 << 17  # elements of one array: enough to hide Python, and few enough to stay in cache


def evaluate(workload: Workload, inputs: Sequence[Any]) -> list[Array]:
    """The workload's outputs, with each operation as NumPy does it and sums taken in float64.

    Raises `IndexError` if an index read from data is out of range.
    """
    wanted = {output: whole(output.shape) for output in workload.outputs}
    intervals = evaluate_at(stages_of(workload), bind(workload, inputs), wanted, bounded=False)
    return [np.array(interval.low, order="C") for interval in intervals]


def stages_of(workload: Workload) -> list[Stage]:
    """The workload's stages in the form that they are evaluated in."""
    made = (output for stage in workload.stages for output in stage.outputs)
    teach_numpy(buffer.dtype for buffer in (*workload.inputs, *made))
    return [part for stage in workload.stages for part in separated(stage)]


def bind(workload: Workload, inputs: Sequence[Any]) -> dict[Buffer, Array]:
    """The array for each input, C-contiguous and native. Nothing is cast but Python numbers."""
    if not isinstance(inputs, list | tuple) or len(inputs) != len(workload.inputs):
        names = ", ".join(buffer.name for buffer in workload.inputs)
        raise TypeError(f"{workload.name} takes a list of {len(workload.inputs)} inputs: {names}")
    teach_numpy(buffer.dtype for buffer in workload.inputs)
    arrays = {}
    for buffer, given in zip(workload.inputs, inputs):
        number = type(given) in (bool, int, float)
        if number and np.result_type(buffer.dtype, given) == buffer.dtype:
            given = np.asarray(given, buffer.dtype)
        array = np.asarray(given)
        if array.dtype.name != buffer.dtype:
            raise TypeError(f"{buffer.name} must be {buffer.dtype}, not {array.dtype.name}")
        if array.shape != buffer.shape:
            raise ValueError(f"{buffer.name} must have shape {buffer.shape}, not {array.shape}")
        arrays[buffer] = np.asarray(array, buffer.dtype, order="C")
    return arrays


def evaluate_at(
    stages: Sequence[Stage],
    inputs: Mapping[Buffer, Array],
    wanted: Mapping[Buffer, Grid],
    *,
    bounded: bool,
) -> list[Interval]:
    """The values at the `wanted` points, or if `bounded` the limits of a correct kernel's."""
    tables = {buffer: _Table(point(array), None) for buffer, array in inputs.items()}
    with np.errstate(all="ignore"):
        for stage, grid in demands(stages, wanted):
            intervals = (_Steps if stage.scan else _Evaluation)(stage, tables, bounded).outputs(
                grid
            )
            tables |= {
                output: _Table(interval, grid) for output, interval in zip(stage.outputs, intervals)
            }
    return [tables[output].at(np.ix_(*grid), output.shape) for output, grid in wanted.items()]


@dataclass(frozen=True)
class _Table:
    """A buffer's values on a grid, or everywhere."""

    interval: Interval
    grid: Grid | None

    def at(self, indices: Sequence[Array], shape: tuple[int, ...]) -> Interval:
        places = list(indices)
        for axis, positions in enumerate(self.grid or ()):
            if len(positions) < shape[axis]:
                # A scan's read in an arm that is never chosen may lie past its grid.
                places[axis] = np.searchsorted(positions[:-1], places[axis])
        return self.interval.map(lambda values: np.asarray(values[tuple(places)]))


class _Evaluation:
    """One stage, cut into pieces that are small enough to broadcast."""

    def __init__(self, stage: Stage, tables: Mapping[Buffer, _Table], bounded: bool) -> None:
        self.stage, self.tables, self.bounded = stage, tables, bounded
        self.axes = stage.axes + stage.reduce_axes
        self.terms = terms_of(stage)
        self.nodes = list(walk(self.terms))
        self.arrays = {(axes, min(weight, 1)) for axes, weight in footprints(stage)}
        self.window = window_of(stage, self._values)

    def outputs(self, grid: Grid) -> list[Interval]:
        """The stage's outputs on a grid of its spatial axes."""
        extents = {axis: axis.extent for axis in self.stage.reduce_axes}
        if window := self.window:  # Its first axis counts the steps into it.
            extents |= dict.fromkeys(window.axes, 1)
            extents[window.axes[0]] = window.width(dict(zip(self.axes, np.ix_(*grid))))
        full = grid + whole(list(extents.values()))
        axis = self._axis_to_cut(full, self.stage.axes)
        if axis is not None:
            halves = [self.outputs(half) for half in _halves(grid, axis)]
            return [joined(parts, axis) for parts in zip(*halves)]
        if self.stage.reducer:
            fold = fold_of(self.stage, self.bounded, math.prod(extents.values()))
            intervals = fold.finish(self._partial(fold, full))
        else:
            intervals = self._terms(full)
        shape = tuple(map(len, grid))
        return [
            interval.map(lambda values: np.broadcast_to(values, shape)) for interval in intervals
        ]

    def _partial(self, fold: Fold, grid: Grid) -> list[Any]:
        axis = self._axis_to_cut(grid, self.stage.reduce_axes)
        if axis is not None:
            return fold.merge(*(self._partial(fold, half) for half in _halves(grid, axis)))
        rank = len(self.stage.axes)
        return self._folded(fold, self._terms(grid), tuple(map(len, grid[rank:])))

    def _folded(self, fold: Fold, terms: list[Interval], inner: tuple[int, ...]) -> list[Any]:
        rank = len(self.stage.axes)

        def flat(values: Array) -> Array:
            outer = np.shape(values)[:rank] or (1,) * rank
            return np.broadcast_to(values, outer + inner).reshape(*outer, -1)

        flattened = {id(term): term.map(flat) for term in terms}  # a square keeps one factor
        return fold.partial([flattened[id(term)] for term in terms])

    def _axis_to_cut(self, grid: Grid, allowed: tuple[Var, ...]) -> int | None:
        """The longest allowed axis of an array that would be too large, if there is one."""
        counts = {axis: len(positions) for axis, positions in zip(self.axes, grid)}
        large = [
            axes for axes, w in self.arrays if w * math.prod(map(counts.__getitem__, axes)) > _CHUNK
        ]
        choices = [a for a in allowed if counts[a] > 1 and any(a in axes for axes in large)]
        return self.axes.index(max(choices, key=counts.__getitem__)) if choices else None

    def _terms(self, grid: Grid) -> list[Interval]:
        positions = dict(zip(self.axes, np.ix_(*grid)))
        if self.window:
            positions |= self.window.terms(positions, positions[self.window.axes[0]])
        return self._checked(positions)

    def _checked(self, positions: Positions, totals: Sequence[Interval] = ()) -> list[Interval]:
        intervals, faults = self._evaluate(self.nodes, positions, totals)
        if any(term in faults for term in self.terms):
            raise IndexError(f"an index in {self.stage.name} is out of range")
        return [intervals[term] for term in self.terms]

    def _values(self, roots: Sequence[Expr], positions: Positions) -> list[Interval]:
        intervals, _ = self._evaluate(list(walk(roots)), positions)
        return [intervals[root] for root in roots]

    def _evaluate(
        self, nodes: Sequence[Expr], positions: Positions, totals: Sequence[Interval] = ()
    ) -> tuple[dict[Expr, Interval], dict[Expr, Any]]:
        """The value of each node, and where it depends on an index that is out of range."""
        intervals: dict[Expr, Interval] = {axis: point(at) for axis, at in positions.items()}
        # Both arms of a select are computed, so a bad index counts only if it reaches the result.
        faults: dict[Expr, Any] = {}
        for node in nodes:
            given = [intervals[operand] for operand in node.operands]
            reached = [faults.get(operand, False) for operand in node.operands]
            match node:
                case Const(value, dtype):
                    intervals[node] = point(held(value, dtype, self.bounded))
                case Param(position):
                    intervals[node] = totals[position]
                case Load(buffer):
                    intervals[node], fault = self._load(buffer, given)
                    reached.append(fault)
                case Op(name):
                    intervals[node] = result_of(node, given, self.bounded)
                    if name == "select":
                        reached[1:] = reached[1] & given[0].low, reached[2] & ~given[0].high
                    elif name == "checked":
                        index, extent = given[0], given[1].low
                        reached.append((index.high < -extent) | (index.low >= extent))
            for fault in reached:
                if np.any(fault):
                    faults[node] = faults.get(node, False) | fault
        return intervals, faults

    def _load(self, buffer: Buffer, indices: list[Interval]) -> tuple[Interval, Any]:
        """The elements, and where an index is surely out of range."""
        fault: Any = False
        doubt: Any = False
        places = []
        for index, extent in zip(indices, buffer.shape):
            inside = index.low.min() >= 0 and index.low.max() < extent
            places.append(index.low if inside else wrapped(index.low, extent))
            if not inside:
                fault = fault | (index.high < -extent) | (index.low >= extent)
            if not index.exact:
                doubt = doubt | (index.low != index.high)
        interval = self.tables[buffer].at(places, buffer.shape)
        return forget(interval.map(lambda x: held(x, buffer.dtype, self.bounded)), doubt), fault


class _Steps(_Evaluation):
    """A scan, a front of points at a time. Those lie along its first ordered axis."""

    def __init__(self, stage: Stage, tables: Mapping[Buffer, _Table], bounded: bool) -> None:
        self.own = dict(tables)
        super().__init__(
            replace(stage, values=stage.values[: len(stage.outputs)]), self.own, bounded
        )
        inner = inner_reduction(stage)
        self.parts = [
            _Evaluation(s, self.own, bounded) for s in (separated(inner) if inner else ())
        ]

    def outputs(self, grid: Grid) -> list[Interval]:
        stage, shape = self.stage, tuple(map(len, grid))
        results = []
        for output in stage.outputs:
            low = held(np.zeros(shape), output.dtype, self.bounded)
            results.append(Interval(low, low.copy() if self.bounded else low))
            self.own[output] = _GrowingTable(results[-1], grid)
        places = dict(zip(stage.axes, np.ix_(*map(np.arange, shape))))
        for front in fronts(stage):
            along = [-1 if axis is next(iter(front), None) else 1 for axis in stage.axes]
            places |= {axis: points.reshape(along) for axis, points in front.items()}
            positions = {axis: grid[n][places[axis]] for n, axis in enumerate(stage.axes)}
            totals = [total for part in self.parts for total in self._totals(part, positions)]
            for result, found in zip(results, self._checked(positions, totals)):
                result.low[*places.values()], result.high[*places.values()] = found.low, found.high
        return [between(result.low, result.high) for result in results]

    def _totals(self, part: _Evaluation, positions: Positions) -> list[Interval]:
        axes = part.stage.reduce_axes
        inner = tuple(axis.extent for axis in axes)
        terms = np.ix_(*[[0]] * len(positions), *whole(inner))[len(positions) :]
        spread = {axis: at.reshape(at.shape + (1,) * len(axes)) for axis, at in positions.items()}
        fold = fold_of(part.stage, self.bounded, math.prod(inner))
        return fold.finish(
            part._folded(fold, part._checked(spread | dict(zip(axes, terms))), inner)
        )


class _GrowingTable(_Table):
    """Its two ends are kept apart, since they may come to differ."""

    def at(self, indices: Sequence[Array], shape: tuple[int, ...]) -> Interval:
        found = super().at(indices, shape)
        return between(found.low, found.high)


def _halves(grid: Grid, axis: int) -> list[Grid]:
    return [(*grid[:axis], half, *grid[axis + 1 :]) for half in np.array_split(grid[axis], 2)]
