"""Random inputs that suit a workload."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tunesmith.ir.dtypes import computed_in, is_float
from tunesmith.ir.expr import Buffer, Load, Op, walk
from tunesmith.ir.index import as_index
from tunesmith.ir.operators import Array
from tunesmith.ir.sparse import sparsity
from tunesmith.ir.stage import Stage
from tunesmith.ir.workload import Workload
from tunesmith.reference.evaluator import evaluate_at, stages_of
from tunesmith.reference.folds import is_product
from tunesmith.reference.grids import sample

Inputs = dict[Buffer, Array]

# Tried in turn: for most workloads, for roots and logarithms, for those of differences, and for
# exponentials of long sums.
_RANGES = ((-1.0, 1.0), (0.125, 1.0), (2.0, 8.0), (-1 / 64, 1 / 64))
_LARGEST_INTEGER = 1 << 15
_LARGEST_WHOLE = 4
# Sums stay below this, so that they are exact and one term shows even after a square root.
_LARGEST_SUM = 1 << 21


def real_inputs(
    workload: Workload, limits: Mapping[Buffer, int], rng: np.random.Generator
) -> Iterator[Inputs]:
    """Ordinary values, which exercise rounding; from a new range each time."""
    ranges = list(_RANGES)
    products = [_terms(stage) for stage in stages_of(workload) if is_product(stage)]
    if products:  # only factors near 1 neither vanish nor overflow
        spread = min(0.5, 16 / max(products))
        ranges.insert(0, (1 - spread, 1 + spread))

    def draw(buffer: Buffer, low: float, high: float) -> Array:
        if is_float(buffer.dtype):
            values: Array = rng.random(buffer.shape, np.dtype(computed_in(buffer.dtype)))
            values *= high - low
            values += low
            return values.astype(buffer.dtype, copy=False)
        kind = np.iinfo(buffer.dtype)
        least = max(kind.min, -_LARGEST_INTEGER) if low < 0 else 1
        most = min(kind.max, _LARGEST_INTEGER) if high <= 1 else int(high)
        return rng.integers(least, most, buffer.shape, kind.dtype, endpoint=True)

    for low, high in ranges:
        fixed = _discrete(workload, limits, rng)
        yield {b: fixed[b] if b in fixed else draw(b, low, high) for b in workload.inputs}


def whole_inputs(
    workload: Workload, limits: Mapping[Buffer, int], rng: np.random.Generator
) -> Iterator[Inputs]:
    """Small whole numbers other than 0, on which sums are exact and ties are common."""
    longest = max(map(_terms, workload.stages))
    top = max(1, min(_LARGEST_WHOLE, math.isqrt(_LARGEST_SUM // longest)))

    def draw(buffer: Buffer, signed: bool) -> Array:
        least = -top if signed and np.dtype(buffer.dtype).kind != "u" else 0
        values = rng.integers(least, top, buffer.shape, np.int8)
        values += values >= 0
        return values.astype(buffer.dtype)

    for signed in (True, False):
        fixed = _discrete(workload, limits, rng)
        yield {b: fixed[b] if b in fixed else draw(b, signed) for b in workload.inputs}


def _terms(stage: Stage) -> int:
    return math.prod(axis.extent for axis in stage.reduce_axes)


def _discrete(workload: Workload, limits: Mapping[Buffer, int], rng: np.random.Generator) -> Inputs:
    """The inputs that are indices or bools."""
    ends = {buffer: 2 for buffer in workload.inputs if buffer.dtype == "bool"} | dict(limits)
    drawn = {b: rng.integers(0, end, b.shape).astype(b.dtype) for b, end in ends.items()}
    for buffer in _offsets(workload).intersection(drawn):
        drawn[buffer] = np.sort(drawn[buffer], axis=None).reshape(buffer.shape)
    return drawn


def _offsets(workload: Workload) -> set[Buffer]:
    """The buffers that ranges take both their ends from. Those of real data rise."""
    found: set[Buffer] = set()
    for stage in workload.stages:
        for limits in sparsity(stage).ranges.values():
            ends = ({n for n in walk([x.value]) if isinstance(n, Load)} for x in limits)
            for starts, stops in itertools.combinations(ends, 2):
                found |= {x.buffer for x in starts - stops} & {x.buffer for x in stops - starts}
    return found


def index_limits(workload: Workload, rng: np.random.Generator) -> dict[Buffer, int]:
    """For each integer input that an index is computed from, a bound that keeps it in range."""
    stages = stages_of(workload)
    extents = _indexed_extents(stages)
    limits = {
        buffer: min(extents[buffer], int(np.iinfo(buffer.dtype).max) + 1)
        for buffer in workload.inputs
        if buffer in extents and np.dtype(buffer.dtype).kind in "iu"
    }
    # An index may be more than its input, as in I[i] + k: try the largest inputs at the corners.
    while any(limit > 1 for limit in limits.values()):
        largest = {
            buffer: np.broadcast_to(np.array(limits.get(buffer, 2) - 1, buffer.dtype), buffer.shape)
            for buffer in workload.inputs
        }
        try:
            evaluate_at(stages, largest, sample(stages, workload.outputs, rng, 0), bounded=False)
            break
        except IndexError:
            limits = {buffer: max(1, limit * 3 // 4) for buffer, limit in limits.items()}
    return limits


def _indexed_extents(stages: Sequence[Stage]) -> dict[Buffer, int]:
    """For each buffer whose values reach an index, the shortest axis that they index."""
    extents: dict[Buffer, int] = {}
    for stage in reversed(stages):
        loads = [node for node in walk(stage.values) if isinstance(node, Load)]
        uses = [pair for load in loads for pair in zip(load.indices, load.buffer.shape)]
        checks = (n for n in walk(stage.values) if isinstance(n, Op) and n.name == "checked")
        uses += [(check.args[0], as_index(check.args[1]).const) for check in checks]
        uses += [(v, extents[out]) for v, out in zip(stage.values, stage.outputs) if out in extents]
        for index, extent in uses:
            for node in walk([index]):
                if isinstance(node, Load):
                    extents[node.buffer] = min(extent, extents.get(node.buffer, extent))
    return extents
