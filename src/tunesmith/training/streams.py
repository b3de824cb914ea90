"""Generated workloads that pass over their data: stencils, pipelines, reductions and scans."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from tunesmith import te
from tunesmith.ir.workload import Workload
from tunesmith.training.draws import FLOATS, INTEGERS, Draws


def _total(terms: Sequence[Any]) -> Any:
    return functools.reduce(operator.add, terms)


def _filtered(draw: Draws, X: te.Tensor, offsets: Sequence[Sequence[int]], border: str) -> Any:
    """A weighted sum of neighbours. Past the edge it clamps, reads zero, or crops the result."""
    weights = [round(draw.uniform(0.1, 1) / len(offsets), 3) for _ in offsets]
    ends = [(min(along), max(along)) for along in zip(*offsets)]

    def read(index: Sequence[Any], offset: Sequence[int]) -> Any:
        at = [i + step for i, step in zip(index, offset)]
        if border == "crop":
            return X[tuple(i - low for i, (low, _) in zip(at, ends))]
        if border == "clamp":
            return X[tuple(te.clip(i, 0, n - 1) for i, n in zip(at, X.shape))]
        inside = te.all(*(te.all(i >= 0, i < n) for i, n in zip(at, X.shape)))
        return te.if_then_else(inside, X[tuple(at)], 0)

    shape = [n - (high - low) * (border == "crop") for n, (low, high) in zip(X.shape, ends)]
    return te.compute(shape, lambda *i: _total([w * read(i, o) for w, o in zip(weights, offsets)]))


def _along(rank: int, axis: int, radius: int) -> list[tuple[int, ...]]:
    return [tuple(n * (a == axis) for a in range(rank)) for n in range(-radius, radius + 1)]


def stencil(draw: Draws) -> Workload:
    """A star or a box, applied once or a few times."""
    rank, radius = draw.choice((1, 2, 2, 2, 3, 3)), draw.choice((1, 1, 2, 3))
    offsets = sorted({offset for axis in range(rank) for offset in _along(rank, axis, radius)})
    if (2 * radius + 1) ** rank <= 27 and draw.chance(0.4):
        offsets = list(itertools.product(range(-radius, radius + 1), repeat=rank))
    X = Y = te.placeholder(draw.grid(rank), draw.dtype())
    border = draw.choice(("crop", "crop", "clamp", "zero"))
    for _ in range(draw.choice((1, 1, 2, 3))):
        Y = _filtered(draw, Y, offsets, border)
    return Workload([X, Y])


def pipeline(draw: Draws) -> Workload:
    """Filters, curves, changes of scale and blends, on a grey or a coloured image."""
    shape, channels = draw.grid(2), draw.choice(((), (), (), (3,), (4,)))
    first = len(channels) * draw.chance(0.5)
    X = te.placeholder(
        (*channels, *shape) if first else (*shape, *channels),
        draw.dtype({"float32": 5, "float64": 1, "uint8": 3, "uint16": 1}),
    )
    stages = [
        X if X.dtype in FLOATS else te.compute(X.shape, lambda *i: X[i].astype("float32") / 255)
    ]
    border = draw.choice(("crop", "clamp"))
    for _ in range(draw.randint(2, 6)):
        stages.append(_next_stage(draw, stages, first + draw.randrange(2), border))
    Y = stages[-1]
    if X.dtype in FLOATS:
        return Workload([X, Y])
    return Workload(
        [X, te.compute(Y.shape, lambda *i: te.clip(Y[i] * 255, 0, 255).astype(X.dtype))]
    )


def _next_stage(draw: Draws, stages: Sequence[te.Tensor], axis: int, border: str) -> Any:
    X, function = stages[-1], draw.function()
    kind = draw.choices(("filter", "curve", "blend", "shrink", "grow"), (8, 2, 3, 1, 1))[0]

    def scaled(extent: int, value: Callable[[Callable[[Any], Any], Any], Any]) -> Any:
        shape = [*X.shape[:axis], extent, *X.shape[axis + 1 :]]
        return te.compute(
            shape, lambda *i: value(lambda n: X[(*i[:axis], n, *i[axis + 1 :])], i[axis])
        )

    if kind == "filter":
        return _filtered(draw, X, _along(len(X.shape), axis, draw.choice((1, 1, 2, 4))), border)
    if kind == "shrink":
        return scaled(X.shape[axis] // 2, lambda at, n: (at(2 * n) + at(2 * n + 1)) * 0.5)
    if kind == "grow":
        return scaled(2 * X.shape[axis] - 2, lambda at, n: (at(n // 2) + at((n + 1) // 2)) * 0.5)
    larger = [Y for Y in stages[:-1] if all(map(operator.ge, Y.shape, X.shape))]
    if kind == "blend" and larger:
        Y = draw.choice(larger)
        return te.compute(X.shape, lambda *i: function(X[i] - Y[i]) * Y[i])
    return te.compute(X.shape, lambda *i: function(X[i]))


def elementwise(draw: Draws) -> Workload:
    """A function of an array, of one that is broadcast, and perhaps of one that is transposed."""
    shape, dtype = draw.grid(draw.choice((1, 2, 2, 3))), draw.dtype()
    axes = range(len(shape))
    views = [list(axes), sorted(draw.sample(axes, draw.randint(1, len(shape))))]
    views += [draw.order(axes)] * draw.chance(0.5)
    inputs = [te.placeholder([shape[a] for a in view], dtype) for view in views]
    f, g = draw.function(), draw.function()

    def point(*i: Any) -> Any:
        first, *rest = (X[tuple(i[a] for a in view)] for X, view in zip(inputs, views))
        return g(f(first) * _total(rest))

    return Workload([*inputs, te.compute(shape, point)])


def lookup(draw: Draws) -> Workload:
    """Rows or single values of a table, by indices from data."""
    rows, count = draw.extent(16, 50_000), draw.extent(200, 1_000_000)
    width = draw.choice(((), (draw.extent(8, 512),)))
    table, at = te.placeholder((rows, *width), draw.dtype()), te.placeholder((count,), "int32")
    f = draw.function()
    return Workload([table, at, te.compute((count, *width), lambda i, *j: f(table[(at[i], *j)]))])


def _reduced(X: te.Tensor, axes: Sequence[int], value: Callable[[Any, Any, Any], Any]) -> Any:
    """`value` takes an index of `X`, the part of it that is kept, and the reduce axes."""
    over = {a: te.reduce_axis((0, X.shape[a])) for a in axes}

    def point(*kept: Any) -> Any:
        rest = iter(kept)
        index = tuple(over[a] if a in over else next(rest) for a in range(len(X.shape)))
        return value(index, kept, list(over.values()))

    return te.compute([n for a, n in enumerate(X.shape) if a not in over], point)


def reduction(draw: Draws) -> Workload:
    """Over any of the axes."""
    rank = draw.choice((1, 2, 2, 2, 3, 3))
    X = te.placeholder(draw.grid(rank), draw.dtype(FLOATS | INTEGERS | {"int64": 1, "uint32": 1}))
    axes = sorted(draw.sample(range(rank), draw.randint(1, max(rank - 1, 1))))
    f = draw.function() if X.dtype in FLOATS else lambda x: x.astype("int32")
    reducer: Callable[..., Any] = draw.choice((te.sum, te.sum, te.sum, te.max, te.min))
    if draw.chance(0.12):
        return Workload([X, _reduced(X, axes, lambda i, _, k: te.argmax(X[i], axis=k))])
    return Workload([X, _reduced(X, axes, lambda i, _, k: reducer(f(X[i]), axis=k))])


def normalization(draw: Draws) -> Workload:
    """One or two statistics along some axes, and then a pass that uses them."""
    rank = draw.choice((2, 2, 2, 3))
    X = te.placeholder(draw.grid(rank), draw.dtype())
    axes = [rank - 1] if draw.chance(0.6) else sorted(draw.sample(range(rank), rank - 1))

    def joined(value: Callable[..., Any], *statistics: te.Tensor) -> Any:
        def point(*i: Any) -> Any:
            kept = tuple(n for a, n in enumerate(i) if a not in axes)
            return value(X[i], *(S[kept] for S in statistics))

        return te.compute(X.shape, point)

    kind = draw.choice(("softmax", "standard", "length"))
    if kind == "softmax":
        top = _reduced(X, axes, lambda i, _, k: te.max(X[i], axis=k))
        total = _reduced(X, axes, lambda i, at, k: te.sum(te.exp(X[i] - top[at]), axis=k))
        if draw.chance(0.3):
            return Workload([X, joined(lambda x, t, s: x - t - te.log(s), top, total)])
        return Workload([X, joined(lambda x, t, s: te.exp(x - t) / s, top, total)])
    if kind == "standard":
        mean = _reduced(X, axes, lambda i, _, k: te.mean(X[i], axis=k))
        spread = _reduced(X, axes, lambda i, at, k: te.mean((X[i] - mean[at]) ** 2, axis=k))
        return Workload([X, joined(lambda x, m, s: (x - m) * te.rsqrt(s + 1e-3), mean, spread)])
    squares, f = _reduced(X, axes, lambda i, _, k: te.sum(X[i] * X[i], axis=k)), draw.function()
    return Workload([X, joined(lambda x, s: f(x * te.rsqrt(s + 1e-3)), squares)])


def scan(draw: Draws) -> Workload:
    """A running sum, or a recursive filter, along any axis."""
    rank = draw.choice((2, 2, 3))
    X, axis = (
        te.placeholder(draw.grid(rank), draw.dtype({"float32": 3, "float64": 1})),
        draw.randrange(rank),
    )
    decay, f = round(draw.uniform(0.3, 0.9), 2), draw.function()

    def point(Y: Any, *i: Any) -> Any:
        before = Y[(*i[:axis], i[axis] - 1, *i[axis + 1 :])]
        return te.if_then_else(i[axis] > 0, decay * before, 0) + X[i]

    Y = te.cumsum(X, axis) if draw.chance(0.4) else te.scan(X.shape, point, X.dtype)
    return Workload([X, te.compute(X.shape, lambda *i: f(Y[i])) if draw.chance(0.5) else Y])
