"""Finds an order in which a stage that reads itself can compute its points."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace

from tunesmith.errors import WorkloadError
from tunesmith.ir.bounds import Uses, always, reached_range, uses_in
from tunesmith.ir.expr import Buffer, Expr, Load, Var, walk
from tunesmith.ir.index import Index, as_index, reads_memory, sizes_in
from tunesmith.ir.proofs import not_empty
from tunesmith.ir.simplify import substitution
from tunesmith.ir.sizes import is_sized
from tunesmith.ir.stage import Lag, Reducer, Scan, Stage


def as_scan(stage: Stage, reducer: Reducer | None) -> Stage:
    """A stage with its order, which follows from where it reads its own outputs."""
    values = tuple(map(substitution({}), stage.values))
    nodes = list(walk(values))
    uses, reads = uses_in(values, nodes), set[tuple[Lag, ...]]()
    for load in nodes:
        if isinstance(load, Load) and load.buffer in stage.outputs:
            pairs = zip(stage.axes, map(as_index, load.indices))
            lags = tuple(_lag(stage, as_index(axis) - at, load, uses) for axis, at in pairs)
            # A read that no point makes has every sign at once.
            if all(least <= most for least, most in lags):
                reads.add(lags)
    return replace(stage, scan=Scan(reducer, frozenset(reads), _order(stage, reads)))


def _lag(stage: Stage, distance: Index, load: Expr, uses: Uses) -> Lag:
    if reads_memory(distance):
        return -1, 1  # A negative index may wrap.
    extents = [axis.extent for axis in stage.axes]
    sized = is_sized(*extents) or any(map(sizes_in, stage.values))
    holds = functools.partial(
        always, node=load, uses=uses, facts=not_empty(extents) if sized else None
    )
    least, most = (
        next((sign for sign in (1, 0) if holds(distance * side - sign)), -1) * side
        for side in (1, -1)
    )
    if least < most and (found := reached_range(stage, distance, load, uses)):
        return (found[0] > 0) - (found[0] < 0), (found[1] > 0) - (found[1] < 0)
    return least, most


def _order(stage: Stage, reads: Iterable[tuple[Lag, ...]]) -> tuple[tuple[int, int], ...]:
    order: list[tuple[int, int]] = []
    left = list(reads)
    while left:
        ways = [
            (len(unmet(left, axis, direction)), axis, direction)
            for axis in range(len(stage.axes))
            for direction in (1, -1)
            if axis not in dict(order) and moves(left, axis) and allows(left, axis, direction)
        ]
        if not ways:
            raise WorkloadError(
                f"{stage.name} may read a point of its own that it has not computed yet: each read "
                "must go back along some axis, and ahead along none that runs outside it"
            )
        _, axis, direction = min(ways)
        order.append((axis, direction))
        left = unmet(left, axis, direction)
    return tuple(order)


def moves(reads: Iterable[Sequence[Lag]], axis: int) -> bool:
    """Whether some read may be at another place on an axis than the point that makes it."""
    return any(read[axis] != (0, 0) for read in reads)


def allows(reads: Iterable[Sequence[Lag]], axis: int, direction: int) -> bool:
    """Whether no read is ahead, on an axis that runs in a direction."""
    return all(sign * direction >= 0 for read in reads for sign in read[axis])


def unmet(reads: Iterable[tuple[Lag, ...]], axis: int, direction: int) -> list[tuple[Lag, ...]]:
    """The reads that may not be of an earlier step of that axis."""
    return [read for read in reads if read[axis] != (direction, direction)]


def distances(stage: Stage) -> list[tuple[Buffer, list[Index]]]:
    """For each read of a scan's own outputs, in normal form, how far back it lies on each axis."""
    loads = (x for x in walk(stage.values) if isinstance(x, Load) and x.buffer in stage.outputs)
    return [
        (x.buffer, [as_index(axis) - as_index(at) for axis, at in zip(stage.axes, x.indices)])
        for x in loads
    ]


def axis_order(stage: Stage) -> list[int]:
    """The spatial axes as a plain nest has them. Those that no read moves along stay in place."""
    axes = range(len(stage.axes))
    if not stage.scan:
        return list(axes)
    ordered = [axis for axis, _ in stage.scan.order]
    moving = [axis for axis in axes if moves(stage.scan.reads, axis)]
    places = dict(zip(moving, dict.fromkeys(ordered + moving)))
    return [places.get(axis, axis) for axis in axes]


def stepped(stage: Stage, steps: dict[Var, Index]) -> dict[Var, Index]:
    """Where a stage's axes are after so many steps, since a scan may take some backwards."""
    order = stage.scan.order if stage.scan else ()
    backwards = (stage.axes[axis] for axis, direction in order if direction < 0)
    return steps | {axis: as_index(axis.extent) - 1 - steps[axis] for axis in backwards}


@functools.lru_cache(maxsize=1 << 8)
def inner_reduction(stage: Stage) -> Stage | None:
    """What a scan reduces at each point, as a stage. Its outputs are the `Param`s of the scan."""
    if not stage.scan or not stage.scan.reducer:
        return None
    terms, shape = stage.values[len(stage.outputs) :], stage.outputs[0].shape
    totals = tuple(Buffer(f"{stage.name}_total", shape, term.dtype) for term in terms)
    return Stage(stage.name, stage.axes, totals, terms, stage.reduce_axes, stage.scan.reducer)
