"""Finds the terms that may count in a ragged reduction or a scatter, so that few others are made.

A window may hold more terms than count, since each one's own condition is still evaluated.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import numpy as np

from tunesmith.ir.expr import Expr, Var
from tunesmith.ir.index import variables
from tunesmith.ir.operators import Array
from tunesmith.ir.sparse import Limit, sparsity
from tunesmith.ir.stage import Stage
from tunesmith.reference.intervals import Interval

Positions = Mapping[Var, Array]
Evaluate = Callable[[Sequence[Expr], Positions], list[Interval]]


class Window(Protocol):
    """For each result, a run of distinct values of some reduce axes."""

    axes: tuple[Var, ...]

    def width(self, results: Positions) -> int:
        """A length that is enough for the runs of all these results."""

    def terms(self, results: Positions, steps: Array) -> Positions:
        """The values of its axes, so many steps into each result's run."""


def window_of(stage: Stage, evaluate: Evaluate) -> Window | None:
    """The window of a stage, if it is sparse."""
    found = sparsity(stage)
    used = frozenset().union(*(variables(limit.value) for limit in found.cells.values()))
    if axes := tuple(axis for axis in stage.reduce_axes if axis in used):
        return _Cells(axes, [axis for axis in stage.axes if axis in used], found.cells, evaluate)
    for axis, limits in found.ranges.items():
        if found.rows(axis).isdisjoint(stage.reduce_axes):
            return _Range(axis, limits, evaluate)
    return None


class _Range:
    def __init__(self, axis: Var, limits: Sequence[Limit], evaluate: Evaluate) -> None:
        self.axes: tuple[Var, ...] = (axis,)
        self.extent, self.limits, self.evaluate = axis.extent, limits, evaluate

    def _ends(self, results: Positions) -> tuple[Array, Array]:
        first, last = np.asarray(0), np.asarray(self.extent - 1)
        for limit in self.limits:
            (interval,) = self.evaluate([limit.value], results)
            ends = interval.map(lambda values: np.clip(values, -1, self.extent))
            if limit.relation == "least":
                first = np.maximum(first, ends.low - limit.position.const)
            else:
                last = np.minimum(last, ends.high - limit.position.const)
        return first, last

    def width(self, results: Positions) -> int:
        first, last = self._ends(results)
        return max(int(np.max(last - first)) + 1, 1)

    def terms(self, results: Positions, steps: Array) -> Positions:
        return {self.axes[0]: (self._ends(results)[0] + steps) % self.extent}


class _Cells:
    """Sorts the points of the domain by their cells. One in doubt is in every cell's run."""

    def __init__(
        self,
        axes: tuple[Var, ...],
        batch: list[Var],
        cells: Mapping[Var, Limit],
        evaluate: Evaluate,
    ) -> None:
        self.axes, self.batch, self.cells = axes, batch, cells
        shape = [axis.extent for axis in (*batch, *axes)]
        everywhere = dict(zip((*batch, *axes), np.ix_(*map(np.arange, shape))))
        intervals = evaluate([limit.value for limit in cells.values()], everywhere)
        doubt, chosen = np.zeros(shape, bool), {}
        for (axis, limit), interval in zip(cells.items(), intervals):
            doubt |= interval.low != interval.high
            chosen[axis] = np.clip(interval.low - limit.position.const, 0, axis.extent - 1)
        points = math.prod(axis.extent for axis in axes)
        keys = np.broadcast_to(self._key(everywhere | chosen), shape).reshape(-1, points)
        doubtful = doubt.reshape(-1, points).any(0)
        self.doubtful, sure = np.flatnonzero(doubtful), np.flatnonzero(~doubtful)
        order = np.argsort(keys[:, sure], kind="stable")
        self.keys, self.points = np.take_along_axis(keys[:, sure], order, 1).ravel(), sure[order]

    def _key(self, positions: Positions, cells: bool = True) -> Array:
        key = np.asarray(0)
        for axis in (*self.batch, *(self.cells if cells else ())):
            key = key * axis.extent + positions[axis]
        return key

    def width(self, results: Positions) -> int:
        key = self._key(results)
        counts = np.searchsorted(self.keys, key, "right") - np.searchsorted(self.keys, key)
        return max(len(self.doubtful) + int(np.max(counts)), 1)

    def terms(self, results: Positions, steps: Array) -> Positions:
        doubtful, flat = len(self.doubtful), steps
        if self.keys.size:
            place = np.searchsorted(self.keys, self._key(results)) + steps - doubtful
            flat = self.points[self._key(results, cells=False), place % self.points.shape[1]]
        if doubtful:
            flat = np.where(steps < doubtful, self.doubtful[steps % doubtful], flat)
        found = np.unravel_index(flat.ravel(), [axis.extent for axis in self.axes])
        return {axis: values.reshape(flat.shape) for axis, values in zip(self.axes, found)}
