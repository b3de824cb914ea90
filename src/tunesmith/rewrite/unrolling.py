"""Writes a short reduction out, term by term."""

from __future__ import annotations

import functools
import itertools
import math

from tunesmith.ir.dtypes import is_float
from tunesmith.ir.expr import Expr, Op, Param
from tunesmith.ir.folding import folded
from tunesmith.ir.index import as_index, bounds
from tunesmith.ir.simplify import substitution
from tunesmith.ir.stage import Reducer, Stage
from tunesmith.rewrite.inlining import within_limits


@functools.lru_cache(maxsize=1 << 8)
def written_out(stage: Stage) -> Stage | None:
    """The elementwise stage that takes the same terms in the same order, unless it is too large."""
    assert stage.reducer
    totals: tuple[Expr, ...] = stage.reducer.identity
    for point in itertools.product(*(range(axis.extent) for axis in stage.reduce_axes)):
        at = substitution(dict(zip(stage.reduce_axes, map(as_index, point))))
        terms = tuple(map(at, stage.values))
        first = not any(point) and _starts_as_its_first_term(stage.reducer)
        totals = terms if first else folded(stage.reducer, totals, terms)
    return within_limits(Stage(stage.name, stage.axes, stage.outputs, totals))


def _starts_as_its_first_term(reducer: Reducer) -> bool:
    """A sum of floats does not, as its identity turns -0.0 into 0.0. Nor does a sentinel."""
    match reducer.combine:
        case (Op(name, (Param() as total, Param()), dtype),):
            low, high = (-math.inf, math.inf) if is_float(dtype) else bounds(total)
            neutral = {"min": [high], "max": [low], "and": [-1, high]}
            if name in neutral:
                return reducer.identity[0].value in neutral[name]
            return not is_float(dtype)
    return False
