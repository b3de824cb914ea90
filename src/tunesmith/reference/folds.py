"""Reductions over intervals, with bounds that hold in whatever order a kernel takes the terms.

Terms lie along the last axis. A long reduction is cut into pieces, whose partials are merged.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from tunesmith.ir.dtypes import is_float
from tunesmith.ir.expr import Const, Expr, Op, Param, walk
from tunesmith.ir.operators import OPERATORS, Array, apply, convert
from tunesmith.ir.stage import Reducer, Stage
from tunesmith.reference.intervals import (
    UNIT,
    WHOLE_LIMIT,
    Interval,
    forget,
    is_whole,
    joined,
    magnitude,
    operate,
    overflowed,
    point,
    rounded,
)


class Fold(Protocol):
    """A way to reduce a stage's terms."""

    def partial(self, terms: Sequence[Interval]) -> list[Any]: ...

    def merge(self, first: list[Any], second: list[Any]) -> list[Any]: ...

    def finish(self, partial: list[Any]) -> list[Interval]: ...


def held(values: Any, dtype: str, bounded: bool) -> Array:
    """`values` in the type that the evaluator holds them in."""
    return np.asarray(values, "float64" if bounded and is_float(dtype) else dtype)


def result_of(
    op: Op, intervals: Sequence[Interval], bounded: bool, roundings: float = 1
) -> Interval:
    """An operation's bounds, or without `bounded` simply what NumPy gives."""
    if bounded:
        return operate(op, intervals, roundings)
    return point(apply(op.name, [interval.low for interval in intervals], op.dtype))


def operator_of(reducer: Reducer, position: int = 0) -> str | None:
    """The operator that folds one of a reducer's values, if that is all there is to it."""
    combine, count = reducer.combine[position], len(reducer.combine)
    own = {Param(position, combine.dtype), Param(count + position, combine.dtype)}
    return combine.name if isinstance(combine, Op) and set(combine.args) == own else None


def separated(stage: Stage) -> list[Stage]:
    """`stage`, or one stage for each output if a tuple reducer folds them independently."""
    reducer = stage.reducer
    if reducer is None or len(stage.outputs) == 1:
        return [stage]
    stages = []
    for position, (output, value) in enumerate(zip(stage.outputs, stage.values)):
        name = operator_of(reducer, position)
        if name is None or OPERATORS[name].arity != 2:
            return [stage]
        combine = Op(name, (Param(0, value.dtype), Param(1, value.dtype)), value.dtype)
        single = Reducer((reducer.identity[position],), (combine,))
        stages.append(replace(stage, outputs=(output,), values=(value,), reducer=single))
    return stages


def _is_float_fold(stage: Stage, name: str, identity: int) -> bool:
    reducer = stage.reducer
    if reducer is None or len(stage.values) > 1 or not is_float(stage.values[0].dtype):
        return False
    return operator_of(reducer) == name and reducer.identity[0].value == identity


def is_product(stage: Stage) -> bool:
    """Whether `stage` multiplies floats together."""
    return _is_float_fold(stage, "mul", 1)


def terms_of(stage: Stage) -> tuple[Expr, ...]:
    """What the stage's fold takes: its values, or for a sum of products their two factors."""
    value = stage.values[0]
    if _is_float_fold(stage, "add", 0) and isinstance(value, Op) and value.name == "mul":
        return value.args
    return stage.values


def fold_of(stage: Stage, bounded: bool, count: int) -> Fold:
    """The fold of a stage that has a reducer, for at most so many terms."""
    assert stage.reducer
    dtype = stage.values[0].dtype
    if _is_float_fold(stage, "add", 0):
        return _Sum(stage.values[0], count) if bounded else _PlainSum(dtype)
    if bounded and is_product(stage):
        return _Product(dtype, count)
    # A chain of terms goes through `count` roundings where our tree has a few.
    return _Tree(stage.reducer, bounded, max(1.0, count / math.log2(count + 1)))


class _Additive:
    __slots__ = ()

    def merge(self, first: list[Any], second: list[Any]) -> list[Any]:
        return [a + b for a, b in zip(first, second)]


def _dot(a: Array, b: Array) -> Array:
    # Not BLAS, whose threads would go on spinning while a kernel is timed.
    return np.asarray(np.einsum("...k,...k->...", a, b))


@dataclass(frozen=True, slots=True)
class _PlainSum(_Additive):
    dtype: str

    def partial(self, terms: Sequence[Interval]) -> list[Any]:
        values = [term.low.astype("float64") for term in terms]
        return [_dot(*values) if len(values) == 2 else values[0].sum(-1)]

    def finish(self, partial: list[Any]) -> list[Interval]:
        return [point(convert(partial[0], self.dtype))]


@dataclass(frozen=True, slots=True)
class _Sum(_Additive):
    """In any order a sum errs by at most a rounding per term, of the sum of their magnitudes."""

    term: Expr
    count: int

    def partial(self, terms: Sequence[Interval]) -> list[Any]:
        """The two ends, the magnitude, and whether a term may be a fraction, negative or NaN."""
        fractional = not all(map(is_whole, terms))
        a, b = terms[0], terms[-1]
        if len(terms) == 2:
            size = _dot(magnitude(a).high, magnitude(b).high)
            if np.isfinite(size).all():
                x, y = (
                    interval.low if interval.exact else (interval.low + interval.high) / 2
                    for interval in terms
                )
                middle = _dot(x, y)
                radius = 0 if a.exact and b.exact else np.abs(size - _dot(np.abs(x), np.abs(y)))
                signed = a is not b and min(a.low.min(), b.low.min()) < 0
                return [middle - radius, middle + radius, size, int(fractional), int(signed), 0]
            assert isinstance(self.term, Op)
            a = operate(self.term, terms)
        sizes = magnitude(a).high
        size = sizes.sum(-1, where=np.isfinite(sizes))
        low, high, signed, nans = (x.sum(-1) for x in (a.low, a.high, a.low < 0, np.isnan(a.low)))
        return [low, high, size, int(fractional), signed, nans]

    def finish(self, partial: list[Any]) -> list[Interval]:
        low, high, size, fractional, signed, nans = partial
        dtype = self.term.dtype
        if not fractional and np.all((size < WHOLE_LIMIT[dtype]) & (low == high)):
            return [point(np.asarray(low))]
        error = min((self.count + 1) * UNIT[dtype], 1.0) * size
        error = error + self.count * float(np.finfo(dtype).tiny)
        if not fractional:
            error = np.where(size < WHOLE_LIMIT[dtype], 0.0, error)
        low = np.where(signed, low - error, np.maximum(low - error, 0))
        interval = overflowed(low, np.asarray(high + error), dtype)
        # What overflows in one order, or unfused, need not in another.
        doubt = (size + error > float(np.finfo(dtype).max)) | np.isnan(low)
        return [forget(interval, doubt & (nans == 0))]


@dataclass(frozen=True, slots=True)
class _Product(_Additive):
    """By logarithms, which also tell how far a partial product can stray in any order."""

    dtype: str
    count: int

    def partial(self, terms: Sequence[Interval]) -> list[Any]:
        (term,) = terms
        logs = magnitude(term).map(np.log)
        either_sign = (term.low < 0) & (term.high >= 0)
        parts = logs.low, logs.high, np.maximum(logs.high, 0), term.high < 0, either_sign
        return [part.sum(-1) for part in parts]

    def finish(self, partial: list[Any]) -> list[Interval]:
        least, most, growth, negatives, either_sign = partial
        limits = np.finfo(self.dtype)
        logs = np.nan_to_num(2 * growth - most, posinf=0.0)  # the sum of their magnitudes
        error = self.count * UNIT[self.dtype] + 16 * UNIT["float64"] * logs
        underflow = self.count * float(limits.tiny) * np.exp(growth)
        low, high = np.exp(least - error) - underflow, np.exp(most + error) + underflow
        low = np.where(either_sign, -high, low)
        odd = negatives % 2 == 1
        interval = rounded(
            Interval(np.where(odd, -high, low), np.where(odd, -low, high)), self.dtype, 2
        )
        return [forget(interval, growth + error > math.log(limits.max))]


@dataclass(frozen=True, slots=True)
class _Tree:
    """Any reducer, by joining the two halves of the terms until one is left."""

    reducer: Reducer
    bounded: bool
    roundings: float

    def partial(self, terms: Sequence[Interval]) -> list[Any]:
        name = operator_of(self.reducer) if len(terms) == 1 else None
        dtype = terms[0].low.dtype
        unrounded = (
            ("min", "max") if dtype.kind == "f" else ("min", "max", "add", "mul", "and", "or")
        )
        if name and name in unrounded and terms[0].exact:
            function: Any = OPERATORS[name].function
            return [terms[0].map(lambda values: function.reduce(values, -1, dtype))]
        shape = np.broadcast_shapes(*(term.low.shape for term in terms))
        terms = [term.map(lambda values: np.broadcast_to(values, shape)) for term in terms]
        while (count := terms[0].low.shape[-1]) > 1:
            half = count // 2
            pairs = self.merge(_cut(terms, slice(half)), _cut(terms, slice(half, 2 * half)))
            odd = _cut(terms, slice(2 * half, None))
            terms = [joined(parts, -1) for parts in zip(pairs, odd)] if count % 2 else pairs
        return _cut(terms, 0)

    def merge(self, first: list[Any], second: list[Any]) -> list[Any]:
        operands = first + second
        intervals: dict[Expr, Interval] = {}
        for node in walk(self.reducer.combine):
            match node:
                case Param(position):
                    intervals[node] = operands[position]
                case Const(value, dtype):
                    intervals[node] = point(held(value, dtype, self.bounded))
                case Op(_, args):
                    given = [intervals[arg] for arg in args]
                    intervals[node] = result_of(node, given, self.bounded, self.roundings)
        shape = np.broadcast_shapes(*(np.shape(operand.low) for operand in operands))
        return [
            intervals[root].map(lambda x: np.broadcast_to(x, shape))
            for root in self.reducer.combine
        ]

    def finish(self, partial: list[Any]) -> list[Interval]:
        start = [
            point(held(item.value, item.dtype, self.bounded)) for item in self.reducer.identity
        ]
        return self.merge(start, partial)


def _cut(intervals: Sequence[Interval], part: slice | int) -> list[Interval]:
    return [interval.map(lambda values: values[..., part]) for interval in intervals]
