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

from tunesmith.ir.expr import Op, is_float
from tunesmith.ir.operators import COMPARISONS, OPERATORS, Array, apply, convert

# The relative error of one rounding. For float64 it also covers our own, in that same type.
UNIT = {"float32": 1.01 * 2.0**-24, "float64": 4 * 2.0**-53}
WHOLE_LIMIT = {"float32": 2.0**24, "float64": 2.0**53}  # whole numbers below it are all exact
_APPROXIMATED = frozenset({"exp", "log", "tanh", "sigmoid", "erf", "power"})
_APPROXIMATION_UNITS = 10  # 4 ulp is up to 8 units
_MONOTONIC = frozenset({"add", "sub", "mul", "neg", "min", "max", "cast"})  # unless they wrap


@dataclass(frozen=True, slots=True)
class Span:
    """Bounds on each element of an array. For bools: surely true, and possibly true."""

    low: Array
    high: Array

    @property
    def exact(self) -> bool:
        return self.low is self.high

    def map(self, function: Callable[[Array], Array]) -> Span:
        low = function(self.low)
        return Span(low, low if self.exact else function(self.high))


def point(values: Array) -> Span:
    """Values that are known exactly."""
    return Span(values, values)


def between(low: Array, high: Array) -> Span:
    """The span with these ends, marked as exact if it is."""
    return point(low) if np.array_equal(low, high) else Span(low, high)


def joined(spans: Sequence[Span], axis: int) -> Span:
    """`spans`, end to end."""
    low = np.concatenate([span.low for span in spans], axis)
    if all(span.exact for span in spans):
        return point(low)
    return Span(low, np.concatenate([span.high for span in spans], axis))


def forget(span: Span, where: Array) -> Span:
    """`span`, with any value at all allowed `where`."""
    if not np.any(where):
        return span
    kind = span.low.dtype
    if kind.kind == "f":
        least, most = -np.inf, np.inf
    else:
        least, most = (0, 1) if kind.kind == "b" else (np.iinfo(kind).min, np.iinfo(kind).max)
    return Span(
        np.where(where, kind.type(least), span.low), np.where(where, kind.type(most), span.high)
    )


def is_unknown(span: Span) -> Any:
    """Where a float may be anything, NaN included."""
    if span.exact or span.low.dtype.kind != "f":
        return np.False_
    return (span.low == -np.inf) & (span.high == np.inf)


def is_whole(span: Span) -> bool:
    """Whether every element is known to be a whole number."""
    return span.exact and bool(np.all(span.low == np.rint(span.low)))


def magnitude(span: Span) -> Span:
    """The span of a float's absolute value."""
    if span.exact:
        return span.map(np.abs)
    return Span(np.maximum(np.maximum(span.low, -span.high), 0), np.maximum(-span.low, span.high))


def overflowed(low: Array, high: Array, dtype: str) -> Span:
    """The span from `low` to `high`, once values past the range of `dtype` have become infinite."""
    largest = float(np.finfo(dtype).max)
    if -largest <= low.min() and high.max() <= largest:
        return Span(low, high)
    # A fused multiply-add can bring a product back from a little past the end.
    above, below = low / 2 > largest, high / 2 < -largest
    doubt = (np.isnan(low) != np.isnan(high)) | (low < -largest) | (high > largest)
    low, high = (np.where(above, np.inf, np.where(below, -np.inf, end)) for end in (low, high))
    return forget(Span(low, high), doubt & ~above & ~below)


def rounded(span: Span, dtype: str, units: float) -> Span:
    """`span` widened by so many roundings, and by an underflow. No rounding changes a sign."""
    error, tiny = min(units * UNIT[dtype], 0.999), float(np.finfo(dtype).tiny)
    low, high = span.low, span.high
    low = np.where(low < 0, low * (1 + error) - tiny, np.maximum(low * (1 - error) - tiny, 0))
    high = np.where(high > 0, high * (1 + error) + tiny, np.minimum(high * (1 - error) + tiny, 0))
    return overflowed(low, high, dtype)


def operate(op: Op, spans: Sequence[Span], roundings: float = 1) -> Span:
    """The span of an operation's result.

    `roundings` above 1 makes the operation stand for that many, whose operands we do not know.
    """
    source = op.args[-1].dtype
    if op.name == "select":
        return _select(*spans)
    if op.name in COMPARISONS:
        return _compare(op.name, *spans)
    if op.name == "cast" and op.dtype == "bool":
        return _compare("ne", spans[0], point(np.zeros((), source)))
    if is_float(op.dtype):
        return _of_floats(op, spans, roundings)
    if is_float(source):
        return between(convert(spans[0].low, op.dtype), convert(spans[0].high, op.dtype))
    return _of_integers(op, spans)


def _corners(function: Callable[..., Any], spans: Sequence[Span]) -> Span:
    """The range of a function that is monotonic in each operand."""
    ends = [(span.low,) if span.exact else (span.low, span.high) for span in spans]
    values = [np.asarray(function(*corner)) for corner in itertools.product(*ends)]
    return Span(functools.reduce(np.minimum, values), functools.reduce(np.maximum, values))


def _select(condition: Span, yes: Span, no: Span) -> Span:
    if condition.exact and yes.exact and no.exact:
        return point(np.where(condition.low, yes.low, no.low))
    low, high = np.where(condition.low, yes.low, no.low), np.where(condition.low, yes.high, no.high)
    if condition.exact:
        return Span(low, high)
    either = condition.low != condition.high
    low = np.where(either, np.minimum(yes.low, no.low), low)
    high = np.where(either, np.maximum(yes.high, no.high), high)
    if low.dtype.kind != "f":
        return between(low, high)
    return forget(Span(low, high), either & ~np.isfinite(high - low) & (low != high))


def _compare(name: str, a: Span, b: Span) -> Span:
    compare = OPERATORS[name][1]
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


def _of_integers(op: Op, spans: Sequence[Span]) -> Span:
    result = _corners(lambda *values: apply(op.name, list(values), op.dtype), spans)
    if result.exact:
        return result
    # The corners are all the cases there are, if no operand has more than two values.
    few = [(span.low == span.high) | (span.low + 1 == span.high) for span in spans]
    sound = functools.reduce(np.logical_and, few)
    if op.name in _MONOTONIC:
        real = _corners(OPERATORS[op.name][1], [span.map(_as_float) for span in spans])
        sound = sound | ((real.low == result.low) & (real.high == result.high))
    elif op.name in ("floordiv", "shr"):
        sound = sound | (spans[1].low > 0)
    return forget(result, ~sound)


def _as_float(values: Array) -> Array:
    return values.astype("float64")


def _of_floats(op: Op, spans: Sequence[Span], roundings: float) -> Span:
    name, dtype = op.name, op.dtype
    if name == "abs":
        result = magnitude(spans[0])
    elif name == "mul" and spans[0] is spans[1]:
        result = magnitude(spans[0]).map(np.square)
    else:
        result = _corners(_FUNCTIONS.get(name) or OPERATORS[name][1], spans)
    doubt = _irregular(name, spans, result)

    if name in ("floor", "round"):
        result = between(result.low, result.high)
    elif name in _APPROXIMATED:
        result = rounded(result, dtype, _APPROXIMATION_UNITS * roundings)
    elif name not in ("neg", "abs", "min", "max"):
        same = _is_unrounded(op, spans, result) if result.exact and roundings == 1 else np.False_
        if not same.all():
            if name in ("add", "sub"):
                # Errors in proportion to the operands allow a chain of sums to be regrouped.
                wide = [rounded(span, dtype, 2 * roundings) for span in spans]
                other = wide[1] if name == "add" else Span(-wide[1].high, -wide[1].low)
                loose = overflowed(wide[0].low + other.low, wide[0].high + other.high, dtype)
            else:
                loose = rounded(result, dtype, (4 if name == "floordiv" else 1) * roundings)
            result = _select(point(np.asarray(same)), result, loose) if same.any() else loose
    return forget(result, doubt)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "cast": _as_float,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),  # the usual form loses digits far below zero
}


def _is_unrounded(op: Op, spans: Sequence[Span], result: Span) -> Any:
    """Where the result of an operation on exact operands needs no rounding."""
    value = result.low
    if op.name == "floordiv":
        return np.abs(value) < WHOLE_LIMIT[op.dtype] / 4
    if op.dtype == "float32":
        return value.astype("float32") == value
    if op.name not in ("add", "sub", "mul"):
        return np.True_  # never fused or regrouped, so a kernel rounds it just as NumPy did
    small = np.abs(value) < WHOLE_LIMIT["float64"]
    return functools.reduce(np.logical_and, [s.low == np.rint(s.low) for s in spans], small)


def _irregular(name: str, spans: Sequence[Span], result: Span) -> Any:
    """Where the corners do not bound the result: at poles, jumps and the edge of the domain."""
    a, b = spans[0], spans[-1]
    doubt: Any = np.False_
    if name in ("div", "floordiv", "mod"):
        # Even an exact zero may have either sign.
        doubt = (b.low <= 0) & (b.high >= 0) & ~(result.exact & np.isnan(result.low))
    elif name in ("add", "sub") and np.isnan(result.low).any():
        # One of two opposite infinities may be a product, which does not overflow if it is fused.
        doubt = np.isinf(a.low) & np.isinf(b.low) & np.isnan(result.low)
    if result.exact:
        return doubt
    if name == "mod":
        quotient = _corners(np.floor_divide, spans)
        doubt = doubt | (quotient.low != quotient.high)
    elif name == "power":
        crosses = (a.low <= 0) & (a.high >= 0) & ((a.low < 0) | (b.low <= 0))
        doubt = doubt | crosses | ((a.low < 0) & (b.low != b.high))
        doubt = doubt | np.isnan(result.low)  # 1 ** NaN and NaN ** 0 are both 1
    if not np.isfinite(result.low.sum() + sum(span.low.sum() for span in spans)):
        nan = functools.reduce(np.logical_or, [np.isnan(span.low) for span in spans])
        points = functools.reduce(np.logical_and, [span.low == span.high for span in spans])
        outside = (a.high < 0) & (name in ("sqrt", "log"))
        doubt = doubt | (np.isnan(result.low) & ~(nan | points | outside))
        doubt = functools.reduce(np.logical_or, map(is_unknown, spans), doubt)
    return doubt
