"""States the sums that are weighted by a softmax so that one pass over the scores gives them.

Each tile of scores is weighted against its own maximum. The tiles' results then meet in an
associative merge, which scales the side with the smaller maximum down to the other.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from tunesmith.ir.access import accesses
from tunesmith.ir.bounds import is_within
from tunesmith.ir.expr import Buffer, Const, Expr, Load, Op, Param, Var, rewriter
from tunesmith.ir.folding import bounded_terms
from tunesmith.ir.index import ZERO, Index, as_index, buffers_in, has_check, separated, variables
from tunesmith.ir.operators import UNROUNDED
from tunesmith.ir.simplify import TRUE, nonnegative, substitution
from tunesmith.ir.sizes import tiles
from tunesmith.ir.stage import Reducer, Stage

Change = Callable[[Expr], Expr]


@dataclass(frozen=True, slots=True)
class OnePass:
    added: list[Stage]  # tiles' maxima, weights, a stage of tiles' sums for each sum, the merge
    restated: dict[Stage, Stage]  # the maximum, the sums and their readers, which read the merge


class _Mismatch(Exception):
    """The stages are no softmax."""


def folds_by(stage: Stage, operator: str) -> bool:
    """Whether a stage is a plain `max` or `add` over one axis."""
    combine = stage.reducer.combine if stage.reducer and len(stage.reduce_axes) == 1 else ()
    match combine:
        case (Op(name, (Param(), Param())),):
            return name == operator
    return False


@functools.lru_cache(maxsize=1 << 8)
def in_one_pass(
    top: Stage, sums: tuple[Stage, ...], readers: tuple[Stage, ...], size: int
) -> OnePass | None:
    """The stages for tiles of `size` scores, if `sums` weigh terms by `exp(score - top)`.

    All but one of the sums must have the axes of `top`, and that one must start with them.
    """
    wide = max(sums, key=lambda stage: len(stage.axes))
    rows, (key,) = top.outputs[0].shape, top.reduce_axes
    if any(
        stage.outputs[0].shape[: len(rows) if stage is wide else None] != rows
        or stage.reduce_axes[0].extent != key.extent
        or stage.outputs[0].dtype != top.outputs[0].dtype
        for stage in sums
    ):
        return None
    try:
        return _Rewriter(top, sums, wide, size).result(readers)
    except _Mismatch:
        return None


class _Rewriter:
    def __init__(self, top: Stage, sums: tuple[Stage, ...], wide: Stage, size: int) -> None:
        self.top, self.sums, self.wide, self.size = top, sums, wide, size
        (self.key,), self.dtype = top.reduce_axes, top.outputs[0].dtype
        self.tile, self.within = Var("tile", tiles(self.key.extent, size)), Var("key", size)
        self.late = {stage.outputs[0] for stage in (top, *sums)}
        self.tops = self._buffer(f"{top.name}_tiles", (*top.axes, self.tile))
        self.weights = self._buffer(f"{top.name}_weights", (*top.axes, self.key))
        self.masked = True  # each sum leaves out the terms whose scores the maximum leaves out
        self.scales: set[tuple[str, Expr] | None] = set()

    def result(self, readers: tuple[Stage, ...]) -> OnePass:
        top, wide, stages = self.top, self.wide, (self.top, *self.sums)
        parts, finishes = [self._tiled(top, top.values[0], self.tops)], {top: lambda x: x}
        for stage in self.sums:
            term, finishes[stage] = self._weighted(stage, stage.values[0], ())
            sums = self._buffer(f"{stage.name}_tiles", (*stage.axes, self.tile))
            parts.append(self._tiled(stage, term, sums))
        if len(self.scales) > 1:
            raise _Mismatch
        merged = {s.outputs[0]: self._buffer(f"{s.name}_merged", wide.axes) for s in stages}
        terms = (_load(p.outputs[0], (*wide.axes[: len(p.axes) - 1], self.tile)) for p in parts)
        outputs, name = tuple(merged.values()), f"{wide.name}_merged"
        merge = Stage(
            name, wide.axes, outputs, tuple(terms), (self.tile,), self._merger(), self._seen()
        )

        restated = {}
        for stage in stages:
            place = (*map(as_index, stage.axes), *[ZERO] * (len(wide.axes) - len(stage.axes)))
            value = finishes[stage](_load(stage.outputs[0], stage.axes))
            if not self._is_early(value := _from_merge(merged, place)(value)):
                raise _Mismatch
            restated[stage] = Stage(stage.name, stage.axes, stage.outputs, (value,))
        for stage in readers:
            # The narrow results may be read outside a guard that keeps this read in bounds.
            reads = (
                Load(a.buffer, a.indices) for a in accesses(stage) if a.buffer is wide.outputs[0]
            )
            if places := [x.indices for x in reads if is_within(x) and not has_check(x)]:
                narrow = {old: new for old, new in merged.items() if old is not wide.outputs[0]}
                values = tuple(
                    map(_from_merge(narrow, tuple(map(as_index, places[0]))), stage.values)
                )
                restated[stage] = replace(stage, values=values)
        return OnePass([parts[0], self._weights(), *parts[1:], merge], restated)

    def _buffer(self, name: str, axes: tuple[Var, ...]) -> Buffer:
        return Buffer(name, tuple(axis.extent for axis in axes), self.dtype)

    def _op(self, name: str, *args: Expr) -> Expr:
        return Op(name, args, "bool" if name in ("eq", "le") else self.dtype)

    def _tiled(self, stage: Stage, term: Expr, output: Buffer) -> Stage:
        key = as_index(self.tile) * self.size + as_index(self.within)
        values = (substitution({stage.reduce_axes[0]: key})(term),)
        where = tuple({nonnegative(as_index(self.key.extent) - 1 - key)} - {TRUE})
        axes = (*stage.axes, self.tile)
        return Stage(output.name, axes, (output,), values, (self.within,), stage.reducer, where)

    def _exp(self, difference: Expr) -> Expr:
        (scale,) = self.scales
        return self._op("exp", self._op(scale[0], difference, scale[1]) if scale else difference)

    def _weights(self) -> Stage:
        """A tile whose scores are all masked gets weights of 0."""
        top, zero = self.top, Const(0.0, self.dtype)
        most: Expr = Load(self.tops, (*map(as_index, top.axes), as_index(self.key) // self.size))
        most = self._op("select", self._op("eq", most, Const(-math.inf, self.dtype)), zero, most)
        value = self._exp(self._op("sub", top.values[0], most))
        return Stage(self.weights.name, (*top.axes, self.key), (self.weights,), (value,))

    def _seen(self) -> tuple[Expr, ...]:
        """The condition under which a tile has a score that is not masked, if axes tell that."""
        key = as_index(self.tile) * self.size + as_index(self.within)
        values = dict(zip(self.top.axes, map(as_index, self.wide.axes))) | {self.key: key}
        masks = bounded_terms(self.top)[0] if self.masked else ()
        parts = (separated(mask.substitute(values), {self.within}) for mask in masks)
        tests = (nonnegative(fixed + high) for fixed, _, high in parts)
        return tuple(test for test in tests if test is not TRUE)

    def _merger(self) -> Reducer:
        count, op, zero = len(self.sums) + 1, self._op, Const(0.0, self.dtype)
        (a, *old), (b, *new) = (
            [Param(s + n, self.dtype) for n in range(count)] for s in (0, count)
        )
        gap = op("select", op("eq", a, b), zero, op("neg", op("abs", op("sub", a, b))))
        rises, factor = op("le", a, b), self._exp(gap)
        sums = [
            op("add", op("select", rises, y, x), op(UNROUNDED, op("select", rises, x, y), factor))
            for x, y in zip(old, new)
        ]
        identity = (Const(-math.inf, self.dtype), *[zero] * len(sums))
        return Reducer(identity, (op("max", a, b), *sums))

    def _weighted(self, stage: Stage, node: Expr, masks: tuple[Expr, ...]) -> tuple[Expr, Change]:
        """A term in a tile's weights, and what must be done to the sum of such terms."""
        match node:
            case Op("exp", (exponent,)):
                self._check_exponent(stage, exponent, masks)
                axes = (*stage.axes[: len(self.top.axes)], *stage.reduce_axes)
                return _load(self.weights, axes), lambda total: total
            case Op("select", (test, term, Const(0) as zero)) if self._is_early(test):
                term, finish = self._weighted(stage, term, (*masks, test))
                return self._op("select", test, term, zero), finish
            case Op(name, (a, b)) if name in ("mul", UNROUNDED, "div"):
                swapped = name != "div" and self.top.outputs[0] not in buffers_in(a)
                inner, factor = (b, a) if swapped else (a, b)
                term, finish = self._weighted(stage, inner, masks)
                if self._is_early(factor):
                    return self._op(name, term, factor), finish
                steady = stage.reduce_axes[0] not in variables(factor)
                if steady and not masks and stage is self.wide:
                    later = "div" if name == "div" else "mul"
                    return term, lambda total: self._op(later, finish(total), factor)
        raise _Mismatch

    def _is_early(self, node: Expr) -> bool:
        return self.late.isdisjoint(buffers_in(node))

    def _check_exponent(self, stage: Stage, exponent: Expr, masks: tuple[Expr, ...]) -> None:
        """Check that it is a score less the maximum, so that no tile's weights overflow."""
        top, scale = self.top, None
        match exponent:
            case Op("mul" | "div" as name, (inner, Const(value) as factor)) if value > 0:
                exponent, scale = inner, (name, factor)
            case Op("mul", (Const(value) as factor, inner)) if value > 0:
                exponent, scale = inner, ("mul", factor)
        self.scales.add(scale)
        axes = stage.axes[: len(top.axes)] + stage.reduce_axes
        score = substitution(dict(zip(top.axes + top.reduce_axes, map(as_index, axes))))(
            top.values[0]
        )
        scores = [score]
        match score:
            case Op("select", (test, seen, Const(value))) if value == -math.inf and test in masks:
                scores.append(seen)
        self.masked &= len(scores) > 1
        most = _load(top.outputs[0], axes[:-1])
        if not any(_unfused(exponent) is _unfused(self._op("sub", s, most)) for s in scores):
            raise _Mismatch


def _load(buffer: Buffer, axes: tuple[Var, ...]) -> Expr:
    return Load(buffer, tuple(map(as_index, axes)))


def _rounded(node: Expr) -> Expr:
    return Op("mul", node.args, node.dtype) if type(node) is Op and node.name == UNROUNDED else node


def _unfused(node: Expr) -> Expr:
    return rewriter(_rounded)(node)


def _from_merge(merged: dict[Buffer, Buffer], place: tuple[Index, ...]) -> Change:
    """Reads a row's results where the merge has them beside the element at `place`."""

    def change(node: Expr) -> Expr:
        if isinstance(node, Load) and node.indices == place[: len(node.indices)]:
            return Load(merged[node.buffer], place) if node.buffer in merged else node
        return node

    return rewriter(change)
