"""Tiles for scans whose every point waits for others: solvers, dynamic programmes, relaxations.

Sums over earlier points get a register tile. Rows with no sum run skewed. Threads take squares of
such tiles by diagonals, if no read goes ahead on either axis.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from math import prod

from tunesmith.schedule import BlockView, Handle, Schedule
from tunesmith.space.steps import loops_by_axis, prefer
from tunesmith.targets.cpu.costs import lanes_for
from tunesmith.targets.cpu.rules.jobs import shared_out, threads_for

# A tile's points take their last terms one by one, which pays with so many terms to each.
MIN_TERMS = 16
# The side of a square, in points that have sums and in points that have none. Larger squares use
# the caches better, and leave threads idle for longer at the ends of the diagonals.
SIDE, PLAIN_SIDE = 32, 128

Way = Callable[[Schedule, Handle, BlockView], None]


def tiled_sweeps(view: BlockView) -> list[Way]:
    """The ways to tile a scan, the best first. Its reads may rule some out."""
    rank, ordered = len(view.shape), view.ordered_axes
    if view.reduce_shape:
        own = [read for read in view.accesses if read.buffer in view.writes]
        looks_back = any(n >= rank for read in own for axis in ordered for n in read.slopes[axis])
        if not looks_back or prod(view.reduce_shape) * view.live_share < MIN_TERMS:
            return []
        tile = _register_tile
    elif {rank - 2, rank - 1}.issubset(ordered):
        tile = _skewed_rows
    else:
        return []
    return [partial(_sweep, tile=tile, together=together) for together in (True, False)]


class _Tile:
    """The loops of a block as they are cut: over its tiles, over its terms, and within a tile."""

    def __init__(self, sch: Schedule, block: Handle, view: BlockView) -> None:
        loops, self.sch = loops_by_axis(sch, block), sch
        self.tiles = dict(enumerate(loops[: len(view.shape)]))
        self.terms, self.points = loops[len(view.shape) :], list[Handle]()
        self.sizes: dict[int, int] = {}  # the favoured ones, of the axes that are cut
        self.lanes: Handle | None = None

    def cut(self, axis: int, options: Sequence[int], size: int) -> Handle:
        factor = prefer(self.sch, options, size)
        self.tiles[axis], points = self.sch.split(self.tiles[axis], [None, factor])
        self.sizes[axis] = size
        self.points.append(points)
        return points


def _register_tile(sch: Schedule, view: BlockView, tile: _Tile) -> None:
    """Lanes go along the last axis if the terms allow that, or else along the terms."""
    last, lanes = len(view.shape) - 1, lanes_for(view, sch.target)
    reads = [read.slopes for read in view.accesses if read.strides[-1]]
    rows = [axis for axis in view.ordered_axes if axis != last][-1:]

    def is_dense(axis: int) -> bool:
        return all(abs(x.get(axis, 0)) <= (x is read[-1]) for read in reads for x in read)

    if rows and view.shape[-1] >= lanes and is_dense(last):
        sch.unroll(tile.cut(rows[0], [2, 3, 4, 6, 8], 4))
        tile.lanes = tile.cut(last, [lanes, 2 * lanes, 3 * lanes], max(lanes, 8))
        return
    for axis in rows:
        sch.unroll(tile.cut(axis, [2, 3, 4], 2))
    if last in view.ordered_axes:
        sch.unroll(tile.cut(last, [2, 4, 8], 4))
    if is_dense(last + len(view.reduce_shape)):
        tile.terms[-1], tile.lanes = sch.split(tile.terms[-1], [None, lanes])
        tile.points.append(tile.lanes)


def _skewed_rows(sch: Schedule, view: BlockView, tile: _Tile) -> None:
    across, along = (axis for axis in view.ordered_axes if axis >= len(view.shape) - 2)
    sch.unroll(tile.cut(across, [2, 4, 8, 12], 8))
    tile.sizes[along] = 1


def _sweep(
    sch: Schedule,
    block: Handle,
    view: BlockView,
    tile: Callable[[Schedule, BlockView, _Tile], None],
    together: bool,
) -> None:
    """With `together`, threads may share the points that wait for each other."""
    tile(sch, view, cut := _Tile(sch, block, view))
    threads = threads_for(sch, view)
    apart = [cut.tiles.pop(axis) for axis in view.independent_axes]
    stepping = [axis for axis in view.ordered_axes if axis in cut.sizes]
    outer = [cut.tiles[axis] for axis in view.axis_order if axis in cut.tiles.keys() - stepping]
    inner, squares = [cut.tiles[axis] for axis in stepping], list[Handle]()
    runs = prod(sch.get(loop).extent for loop in apart)
    side, shortest = SIDE if cut.terms else PLAIN_SIDE, min(view.shape[n] for n in stepping)
    if together and runs < threads and shortest >= 4 * side:
        for position, axis in enumerate(stepping):
            count = max(round(side / cut.sizes[axis]), 2)
            factor = prefer(sch, [count // 2, count, 2 * count, 4 * count], count)
            square, inner[position] = sch.split(inner[position], [None, factor])
            squares.append(square)
    sch.reorder(*apart, *outer, *squares, *inner, *cut.terms, *cut.points)
    if cut.lanes:
        sch.vectorize(cut.lanes)
    if squares:
        sch.parallel(sch.fuse(*squares) if len(squares) > 1 else inner[0])
    elif runs > 1:
        shared_out(sch, apart, threads)
