"""Which points of each stage to evaluate, and what that costs.

A grid is a sorted set of positions on each axis, and stands for all their combinations. That lets
NumPy broadcast: a sample of a matmul is a smaller matmul.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from tunesmith.ir.dtypes import is_float
from tunesmith.ir.expr import Buffer, Const, Expr, Load, Op, Var, walk
from tunesmith.ir.operators import Array, apply
from tunesmith.ir.repeats import later_round
from tunesmith.ir.scans import moves
from tunesmith.ir.sparse import sparsity
from tunesmith.ir.stage import Stage
from tunesmith.reference.folds import terms_of

Grid = tuple[Array, ...]
Demand = tuple[Stage, Grid]

# Work is counted in elements of the arrays that are made. This much takes under 0.1 s.
BUDGET = 5_000_000
MAX_SAMPLE = 1 << 17  # points of one output, so that comparing them takes under a millisecond
_MAX_TRACED = 1 << 20  # an index with more values than this is taken to reach its whole axis
_PRODUCTS_PER_ELEMENT = 16  # a sum of products makes no array of them, and is that much cheaper
_ERF_COST = 16  # it runs in Python


def whole(shape: Sequence[int]) -> Grid:
    """Every point of an array."""
    return tuple(map(np.arange, shape))


def size(grid: Grid) -> int:
    """The number of points."""
    return math.prod(map(len, grid))


def wrapped(index: Array, extent: int) -> Array:
    """`index` with negative values counted from the end, and the rest forced into range."""
    return np.asarray(np.clip(np.where(index < 0, index + extent, index), 0, extent - 1))


def footprints(stage: Stage) -> list[tuple[frozenset[Var], float]]:
    """For each array that evaluating `stage` makes: the axes it spans, and its cost per element."""
    axes: dict[Expr, frozenset[Var]] = {}
    terms = terms_of(stage)
    for node in walk(terms):
        own = frozenset([node] if isinstance(node, Var) else [])
        axes[node] = own.union(*(axes[operand] for operand in node.operands))
    arrays: list[tuple[frozenset[Var], float]] = [
        (used, _ERF_COST if isinstance(node, Op) and node.name == "erf" else 1)
        for node, used in axes.items()
    ]
    everything = frozenset(stage.axes + stage.reduce_axes)
    if sparsity(stage).share < 1:  # Each result has its own values of the reduce axes.
        return [(everything, sum(weight for _, weight in arrays))]
    if terms != stage.values:
        factors = [(axes[term].union(stage.reduce_axes), 1.0) for term in terms]
        return [*arrays, *factors, (everything, 1 / _PRODUCTS_PER_ELEMENT)]
    combine = walk(stage.reducer.combine if stage.reducer else ())
    return [*arrays, (everything, max(1, sum(isinstance(node, Op) for node in combine)))]


def demands(stages: Sequence[Stage], wanted: Mapping[Buffer, Grid]) -> list[Demand]:
    """The stages that the `wanted` points depend on, each with a grid, as often as they run."""
    computed = {output for stage in stages for output in stage.outputs}
    return _backwards(stages, dict(wanted), computed)[::-1]


def _backwards(
    stages: Sequence[Stage], needed: dict[Buffer, Grid], computed: set[Buffer]
) -> list[Demand]:
    """The demands, last first. `needed` is left with what those stages need of earlier ones."""
    found: list[Demand] = []
    pending = list(stages)
    while pending:
        stage = pending.pop()
        own = [needed.pop(output) for output in stage.outputs if output in needed]
        found += [(stage, _demand(stage, _union(own), needed, computed))] if own else []
        if not stage.mark or stage.mark[1:] != ("leave", 0):
            continue
        again, before = later_round(stages, stage.mark.rounds), None
        for left in range(stage.mark.rounds.count - 1, 0, -1):
            one = _backwards(again, needed, computed)
            now = {buffer: [axis.tobytes() for axis in grid] for buffer, grid in needed.items()}
            # Once the needs stop changing, all earlier rounds are alike.
            found += one * (left if now == before else 1)
            if now == before:
                break
            before = now
    return found


def _demand(stage: Stage, grid: Grid, needed: dict[Buffer, Grid], computed: set[Buffer]) -> Grid:
    """The grid on which a stage gives some points. What it reads there is added to `needed`."""
    if scan := stage.scan:  # A point needs all of each axis that its reads move along.
        grid = tuple(
            np.arange(axis.extent) if moves(scan.reads, n) else grid[n]
            for n, axis in enumerate(stage.axes)
        )
    full = grid + whole([axis.extent for axis in stage.reduce_axes])
    positions = dict(zip(stage.axes + stage.reduce_axes, np.ix_(*full)))
    for load in walk(stage.values):
        own = scan and isinstance(load, Load) and load.buffer in stage.outputs
        if isinstance(load, Load) and load.buffer in computed and not own:
            pairs = zip(load.indices, load.buffer.shape)
            read = tuple(_reached(index, extent, positions) for index, extent in pairs)
            needed[load.buffer] = _union([read, needed.get(load.buffer, read)])
    return grid


def _union(grids: Sequence[Grid]) -> Grid:
    return tuple(np.flatnonzero(np.bincount(np.concatenate(parts))) for parts in zip(*grids))


def _reached(index: Expr, extent: int, positions: Mapping[Var, Array]) -> Array:
    nodes = list(walk([index]))
    points = math.prod(positions[node].size for node in nodes if isinstance(node, Var))
    if points > _MAX_TRACED or any(isinstance(n, Load) or is_float(n.dtype) for n in nodes):
        return np.arange(extent)
    values: dict[Expr, Array] = {}
    for node in nodes:
        match node:
            case Var():
                values[node] = positions[node]
            case Const(value, dtype):
                values[node] = np.asarray(value, dtype)
            case Op(name, args, dtype):
                values[node] = apply(name, [values[arg] for arg in args], dtype)
    hit = np.zeros(extent, bool)
    hit[wrapped(values[index], extent)] = True
    return np.flatnonzero(hit)


def cost(stages: Sequence[Stage], wanted: Mapping[Buffer, Grid]) -> float:
    """The work that it takes to evaluate the `wanted` points."""
    total = 0.0
    runs = Counter((stage, tuple(map(len, grid))) for stage, grid in demands(stages, wanted))
    for (stage, shape), times in runs.items():
        counts = dict(zip(stage.axes, shape))
        for axes, weight in footprints(stage):
            total += (
                times
                * sparsity(stage).share
                * weight
                * math.prod(counts.get(axis, axis.extent) for axis in axes)
            )
    return total


def sample(
    stages: Sequence[Stage], outputs: Sequence[Buffer], rng: np.random.Generator, budget: float
) -> dict[Buffer, Grid]:
    """The most points of the outputs that `budget` pays for: all of them, if it can."""

    def grids(limit: int) -> dict[Buffer, Grid]:
        return {output: _thinned(output.shape, limit, rng) for output in outputs}

    # Some work is needed however small the sample, as when every output depends on one long sum.
    allowed = max(budget, 1.5 * cost(stages, grids(1)))
    limit = min(MAX_SAMPLE, max(math.prod(output.shape) for output in outputs))
    while True:
        wanted = grids(limit)
        excess = cost(stages, wanted) / allowed
        if excess <= 1 or limit == 1:
            return wanted
        limit = max(1, int(limit / min(max(excess, 1.5), 8)))


def _thinned(shape: Sequence[int], limit: int, rng: np.random.Generator) -> Grid:
    """A grid of at most `limit` points, or else the corners. The longest axes give up the most."""
    counts = list(shape)
    while math.prod(counts) > limit and max(counts) > 2:
        longest = counts.index(max(counts))
        counts[longest] = max(2, counts[longest] * 3 // 4)
    return tuple(_positions(extent, count, rng) for extent, count in zip(shape, counts))


def _positions(extent: int, count: int, rng: np.random.Generator) -> Array:
    """Both ends of an axis, where tails and borders are, and runs from between them."""
    if count == extent:
        return np.arange(extent)
    head, tail = max(1, count // 8), max(1, count // 4)
    run = min(head, 16)  # neighbours share the points that a stencil reads
    slots, runs = (extent - head - tail) // run, (count - head - tail) // run
    starts = head + run * np.sort(rng.choice(slots, runs, replace=False))
    middle = (starts[:, None] + np.arange(run)).ravel()
    return np.concatenate([np.arange(head), middle, np.arange(extent - tail, extent)])
