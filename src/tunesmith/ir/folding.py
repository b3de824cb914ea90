"""How a reduction takes one term."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from tunesmith.ir.dtypes import is_float
from tunesmith.ir.expr import Expr, Op, Param, rewriter
from tunesmith.ir.index import Index, as_index, reads_memory, variables
from tunesmith.ir.operators import UNROUNDED
from tunesmith.ir.scans import inner_reduction
from tunesmith.ir.simplify import inequality, nonnegative, simplify, tabulate
from tunesmith.ir.sizes import is_sized
from tunesmith.ir.sparse import choices, sparsity
from tunesmith.ir.stage import Reducer, Stage

_SAMPLES = 1024


@functools.lru_cache(maxsize=1 << 10)
def bounded_terms(stage: Stage) -> tuple[tuple[Index, ...], tuple[Expr, ...]]:
    """What must be `>= 0` for a stage's terms to be more than the identity, and those terms."""
    found: list[Index] = []
    values = stage.values
    for parts, terms in choices(values, stage.reducer.identity if stage.reducer else ()):
        bounds = [index for part in parts if (index := inequality(part)) and not reads_memory(part)]
        if len(bounds) < len(parts):
            break
        found, values = found + bounds, terms
    return tuple(found), values


def within_sizes(stage: Stage) -> list[Expr]:
    """The conditions that each reduce axis is below its size, if it has one."""
    sized = (axis for axis in stage.reduce_axes if is_sized(axis.extent))
    return [nonnegative(as_index(axis.extent) - 1 - as_index(axis)) for axis in sized]


def folded(reducer: Reducer, totals: Sequence[Expr], terms: Sequence[Expr]) -> tuple[Expr, ...]:
    """The totals after they have taken the terms."""
    operands = (*totals, *terms)

    def bind(node: Expr) -> Expr:
        match node:
            case Param(position):
                return operands[position]
            case Op("min" | "max" as name, (a, b), dtype) if a is totals[0] and is_float(dtype):
                # x86 then takes the term straight from memory, as only the total is tested for NaN.
                return Op(name, (b, a), dtype)
            case Op("add", (a, b)):
                # A product stays next to its sum, and so is fused whatever becomes of a condition.
                for total, term in ((a, b), (b, a)):
                    match term:
                        case Op("select", (test, *arms)) if any(map(_is_unrounded, arms)):
                            sums = (Op("add", (total, arm), node.dtype) for arm in arms)
                            return Op("select", (test, *sums), node.dtype)
        return simplify(node)

    return tuple(map(rewriter(bind), reducer.combine))


def _is_unrounded(node: Expr) -> bool:
    return type(node) is Op and node.name == UNROUNDED


@functools.lru_cache(maxsize=1 << 10)
def live_share(stage: Stage) -> float:
    """About what share of a stage's terms are needed and are more than the identity."""
    stage = inner_reduction(stage) or stage
    if not (tests := (*bounded_terms(stage)[0], *stage.needed)):
        return sparsity(stage).share
    axes = [
        axis for axis in stage.axes + stage.reduce_axes if any(axis in variables(t) for t in tests)
    ]
    rng = np.random.default_rng(0)
    drawn = {axis: rng.integers(axis.extent, size=_SAMPLES) for axis in axes}
    live = np.all(np.broadcast_arrays(*(tabulate(test, drawn) >= 0 for test in tests)), axis=0)
    return max(float(live.mean()), 1 / _SAMPLES) * sparsity(stage).share
