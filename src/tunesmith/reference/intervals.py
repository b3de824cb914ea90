"""Interval arithmetic: the range in which any correct kernel's value must lie.

Floats are held as float64. Both ends are NaN for a value that is surely NaN, and the ends are
-inf and inf for one of which nothing is known, not even that it is a number.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tunesmith.ir.dtypes import HALVES, computed_in, is_float
from tunesmith.ir.expr import Op
from tunesmith.ir.operators import COMPARISONS, OPERATORS, ROUNDINGS, SLOW, Array, apply, convert

# The relative error of one rounding. For float64 it also covers our own, in that same type.
UNIT = {"float32": 1.01 * 2.0**-24, "float64": 4 * 2.0**-53}
WHOLE_LIMIT = {"float32": 2.0**24, "float64": 2.0**53}  # whole numbers below it are all exact
_APPROXIMATED = SLOW - {"div", "floordiv", "mod", "sqrt"}
_APPROXIMATION_UNITS = 10  # 4 ulp is up to 8 units
_LEAST_OPERANDS = {"sqrt": 0, "log": 0, "log2": 0, "log1p": -1}
_MONOTONIC = frozenset({"add", "sub", "mul", "neg", "min", "max", "cast"})  # unless they wrap


@dataclass(frozen=True, slots=True)
class Interval:
    """Bounds on each element of an array. For bools: surely true, and possibly true."""

    low: Array
    high: Array

    @property
    def exact(self) -> bool:
        return self.low is self.high

    def map(self, function: Callable[[Array], Array]) -> Interval:
        low = function(self.low)
        return Interval(low, low if self.exact else function(self.high))


def point(values: Array) -> Interval:
    """Values that are known exactly."""
    return Interval(values, values)


def between(low: Array, high: Array) -> Interval:
    """The interval with these ends, marked as exact if it is."""
    return point(low) if np.array_equal(low, high) else Interval(low, high)


def joined(intervals: Sequence[Interval], axis: int) -> Interval:
    """`intervals`, end to end."""
    low = np.concatenate([interval.low for interval in intervals], axis)
    if all(interval.exact for interval in intervals):
        return point(low)
    return Interval(low, np.concatenate([interval.high for interval in intervals], axis))


def forget(interval: Interval, where: Array) -> Interval:
    """`interval`, with any value at all allowed `where`."""
    if not np.any(where):
        return interval
    kind = interval.low.dtype
    if kind.kind == "f":
        least, most = -np.inf, np.inf
    else:
        least, most = (0, 1) if kind.kind == "b" else (np.iinfo(kind).min, np.iinfo(kind).max)
    return Interval(
        np.where(where, kind.type(least), interval.low),
        np.where(where, kind.type(most), interval.high),
    )


def is_unknown(interval: Interval) -> Any:
    """Where a float may be anything, NaN included."""
    if interval.exact or interval.low.dtype.kind != "f":
        return np.False_
    return (interval.low == -np.inf) & (interval.high == np.inf)


def is_whole(interval: Interval) -> bool:
    """Whether every element is known to be a whole number."""
    return interval.exact and bool(np.all(interval.low == np.rint(interval.low)))


def magnitude(interval: Interval) -> Interval:
    """The interval of a float's absolute value."""
    if interval.exact:
        return interval.map(np.abs)
    return Interval(
        np.maximum(np.maximum(interval.low, -interval.high), 0),
        np.maximum(-interval.low, interval.high),
    )


def overflowed(low: Array, high: Array, dtype: str) -> Interval:
    """From `low` to `high`, once values past the range of `dtype` have become infinite."""
    largest = float(np.finfo(dtype).max)
    if -largest <= low.min() and high.max() <= largest:
        return Interval(low, high)
    # A fused multiply-add can bring a product back from a little past the end.
    above, below = low / 2 > largest, high / 2 < -largest
    doubt = (np.isnan(low) != np.isnan(high)) | (low < -largest) | (high > largest)
    low, high = (np.where(above, np.inf, np.where(below, -np.inf, end)) for end in (low, high))
    return forget(Interval(low, high), doubt & ~above & ~below)


def rounded(interval: Interval, dtype: str, units: float) -> Interval:
    """`interval` widened by so many roundings, and by an underflow. No rounding changes a sign."""
    error, tiny = min(units * UNIT[dtype], 0.999), float(np.finfo(dtype).tiny)
    low, high = interval.low, interval.high
    low = np.where(low < 0, low * (1 + error) - tiny, np.maximum(low * (1 - error) - tiny, 0))
    high = np.where(high > 0, high * (1 + error) + tiny, np.minimum(high * (1 - error) + tiny, 0))
    return overflowed(low, high, dtype)


def operate(op: Op, intervals: Sequence[Interval], roundings: float = 1) -> Interval:
    """The interval of an operation's result.

    `roundings` above 1 makes the operation stand for that many, whose operands we do not know.
    """
    source = op.args[-1].dtype
    if op.name == "select":
        return _select(*intervals)
    if op.name in COMPARISONS:
        return _compare(op.name, *intervals)
    if op.name == "cast" and op.dtype == "bool":
        return _compare("ne", intervals[0], point(np.zeros((), computed_in(source))))
    if op.dtype in HALVES:
        return _narrowed(intervals[0], op.dtype)
    if is_float(op.dtype):
        return _of_floats(op, intervals, roundings)
    if is_float(source):
        return between(convert(intervals[0].low, op.dtype), convert(intervals[0].high, op.dtype))
    return _of_integers(op, intervals)


def _narrowed(interval: Interval, dtype: str) -> Interval:
    """Every kernel rounds to 16 bits in the same way, so the ends stay the ends."""
    result = interval.map(lambda values: _as_float(convert(values, dtype)))
    if result.exact:
        return result
    return forget(between(result.low, result.high), np.isinf(result.low) != np.isinf(result.high))


def _corners(function: Callable[..., Any], intervals: Sequence[Interval]) -> Interval:
    """The range of a function that is monotonic in each operand."""
    ends = [
        (interval.low,) if interval.exact else (interval.low, interval.high)
        for interval in intervals
    ]
    values = [np.asarray(function(*corner)) for corner in itertools.product(*ends)]
    return Interval(functools.reduce(np.minimum, values), functools.reduce(np.maximum, values))


def _select(condition: Interval, yes: Interval, no: Interval) -> Interval:
    if condition.exact and yes.exact and no.exact:
        return point(np.where(condition.low, yes.low, no.low))
    low, high = np.where(condition.low, yes.low, no.low), np.where(condition.low, yes.high, no.high)
    if condition.exact:
        return Interval(low, high)
    either = condition.low != condition.high
    low = np.where(either, np.minimum(yes.low, no.low), low)
    high = np.where(either, np.maximum(yes.high, no.high), high)
    if low.dtype.kind != "f":
        return between(low, high)
    return forget(Interval(low, high), either & ~np.isfinite(high - low) & (low != high))


def _compare(name: str, a: Interval, b: Interval) -> Interval:
    compare = OPERATORS[name].function
    if a.exact and b.exact:
        return point(compare(a.low, b.low))
    if a is b:
        surely = possibly = compare(a.low, a.low)
    elif name in ("lt", "le"):
        surely, possibly = compare(a.high, b.low), compare(a.low, b.high)
    else:
        surely = (a.low == b.high) & (a.high == b.low)
        possibly = (a.low <= b.high) & (b.low <= a.high)
        if name == "ne":
            surely, possibly = ~possibly, ~surely
    unknown = is_unknown(a) | is_unknown(b)
    return between(surely & ~unknown, possibly | unknown)


def _of_integers(op: Op, intervals: Sequence[Interval]) -> Interval:
    result = _corners(lambda *values: apply(op.name, list(values), op.dtype), intervals)
    if result.exact:
        return result
    # The corners are all the cases there are, if no operand has more than two values.
    few = [
        (interval.low == interval.high) | (interval.low + 1 == interval.high)
        for interval in intervals
    ]
    sound = functools.reduce(np.logical_and, few)
    if op.name in _MONOTONIC:
        real = _corners(
            OPERATORS[op.name].function, [interval.map(_as_float) for interval in intervals]
        )
        sound = sound | ((real.low == result.low) & (real.high == result.high))
    elif op.name in ("floordiv", "shr"):
        sound = sound | (intervals[1].low > 0)
    return forget(result, ~sound)


def _as_float(values: Array) -> Array:
    return values.astype("float64")


def _of_floats(op: Op, intervals: Sequence[Interval], roundings: float) -> Interval:
    name, dtype = op.name, op.dtype
    if name == "abs":
        result = magnitude(intervals[0])
    elif name == "mul" and intervals[0] is intervals[1]:
        result = magnitude(intervals[0]).map(np.square)
    else:
        result = _corners(_FUNCTIONS.get(name) or OPERATORS[name].function, intervals)
    if name in ("sin", "cos") and not result.exact:
        bulge = np.square(intervals[0].high - intervals[0].low) / 8  # of a peak between the ends
        result = Interval(np.maximum(result.low - bulge, -1), np.minimum(result.high + bulge, 1))
    doubt = _irregular(name, intervals, result)

    if name in ROUNDINGS:
        result = between(result.low, result.high)
    elif name in _APPROXIMATED:
        parts = 2 if name == "tan" else 1  # It is a quotient of two approximations.
        result = rounded(result, dtype, parts * _APPROXIMATION_UNITS * roundings)
    elif name not in ("neg", "abs", "min", "max"):
        same = (
            _is_unrounded(op, intervals, result) if result.exact and roundings == 1 else np.False_
        )
        if not same.all():
            if name in ("add", "sub"):
                # Errors in proportion to the operands allow a chain of sums to be regrouped.
                wide = [rounded(interval, dtype, 2 * roundings) for interval in intervals]
                other = wide[1] if name == "add" else Interval(-wide[1].high, -wide[1].low)
                loose = overflowed(wide[0].low + other.low, wide[0].high + other.high, dtype)
            else:
                loose = rounded(result, dtype, (4 if name == "floordiv" else 1) * roundings)
            result = _select(point(np.asarray(same)), result, loose) if same.any() else loose
    return forget(result, doubt)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "cast": _as_float,
    # Far below zero the operator's form loses digits, and 1 / (1 + exp(-x)) reaches 0 too soon.
    "sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x))),
}


def _is_unrounded(op: Op, intervals: Sequence[Interval], result: Interval) -> Any:
    """Where the result of an operation on exact operands needs no rounding."""
    value = result.low
    if op.name == "floordiv":
        return np.abs(value) < WHOLE_LIMIT[op.dtype] / 4
    if op.dtype == "float32":
        return value.astype("float32") == value
    if op.name not in ("add", "sub", "mul"):
        return np.True_  # never fused or regrouped, so a kernel rounds it just as NumPy did
    small = np.abs(value) < WHOLE_LIMIT["float64"]
    return functools.reduce(np.logical_and, [s.low == np.rint(s.low) for s in intervals], small)


def _irregular(name: str, intervals: Sequence[Interval], result: Interval) -> Any:
    """Where the corners do not bound the result: at poles, jumps and the edge of the domain."""
    a, b = intervals[0], intervals[-1]
    doubt: Any = np.False_
    if name in ("div", "floordiv", "mod"):
        # Even an exact zero may have either sign.
        doubt = (b.low <= 0) & (b.high >= 0) & ~(result.exact & np.isnan(result.low))
    elif name in ("add", "sub") and np.isnan(result.low).any():
        # One of two opposite infinities may be a product, which does not overflow if it is fused.
        doubt = np.isinf(a.low) & np.isinf(b.low) & np.isnan(result.low)
    elif name == "atan2":  # The sign of a zero chooses the side of the cut.
        doubt = (a.low <= 0) & (a.high >= 0) & (b.low <= 0)
    if result.exact:
        return doubt
    if name == "tan":
        doubt = (a.high - a.low > 1) | (np.tan(a.low) > np.tan(a.high))
    elif name == "mod":
        quotient = _corners(np.floor_divide, intervals)
        doubt = doubt | (quotient.low != quotient.high)
    elif name == "power":
        crosses = (a.low <= 0) & (a.high >= 0) & ((a.low < 0) | (b.low <= 0))
        doubt = doubt | crosses | ((a.low < 0) & (b.low != b.high))
        doubt = doubt | np.isnan(result.low)  # 1 ** NaN and NaN ** 0 are both 1
    if not np.isfinite(result.low.sum() + sum(interval.low.sum() for interval in intervals)):
        nan = functools.reduce(np.logical_or, [np.isnan(interval.low) for interval in intervals])
        points = functools.reduce(
            np.logical_and, [interval.low == interval.high for interval in intervals]
        )
        outside = a.high < _LEAST_OPERANDS.get(name, -np.inf)
        doubt = doubt | (np.isnan(result.low) & ~(nan | points | outside))
        doubt = functools.reduce(np.logical_or, map(is_unknown, intervals), doubt)
    return doubt
