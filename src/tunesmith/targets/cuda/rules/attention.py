"""Runs attention in one launch, which keeps a tile of scores at a time in shared memory."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from math import prod

from tunesmith.errors import ScheduleError
from tunesmith.schedule import BlockView, Handle, Schedule
from tunesmith.schedule.views import AccessView
from tunesmith.space.patterns import has_reuse, is_open
from tunesmith.space.steps import attempt, powers
from tunesmith.targets.cuda.rules.inlining import inline
from tunesmith.targets.cuda.rules.steps import (
    X,
    Y,
    choose,
    fetch,
    follow,
    gpu_of,
    is_free,
    parted,
    widths,
)

LANES = 16  # the threads that share a query
GROUP = 4  # the neighbouring features, or terms, that a thread reads at once
# A block holds all the features of its queries in registers.
MAX_FEATURES = 256
# A thread keeps a maximum, a total, a sum and a tile's sum for each of its points.
MAX_POINTS = 32
# With fewer, the scores are small beside the keys, and other launches may fill the device better.
MIN_QUERIES = 4


@dataclass(frozen=True, slots=True)
class OnlineSoftmax:
    """Fuses a row maximum with the scores before it, and the weighted sums after it."""

    def apply(self, schedule: Schedule, block: Handle) -> list[Schedule]:
        view = schedule.get(block)
        if not view.is_reduction or not is_free(view) or not view.shape:
            return [schedule]
        if not any(name == "max" for name, _ in view.operations) or not _feeds_product(view):
            return [schedule]
        # Smaller tiles are suggested until they fit.
        for shrink in (1, 2, 4):
            if fused := attempt(schedule, partial(_fuse, block=block, shrink=shrink)):
                return fused if view.shape[-1] >= MIN_QUERIES else [*fused, schedule]
        return [schedule]


def _feeds_product(block: BlockView) -> bool:
    """Whether a row maximum goes, perhaps by elementwise blocks, into a contraction over rows."""
    return any(
        has_reuse(reader) and len(reader.shape) == len(block.shape) + 1
        if reader.is_reduction
        else len(reader.shape) == len(block.shape) + 1 and _weighs(reader)
        for reader in block.consumers
    )


def _weighs(block: BlockView) -> bool:
    """Whether a block goes into a contraction, by way of elementwise blocks at most."""
    readers = block.consumers
    return any(has_reuse(each) if each.is_reduction else _weighs(each) for each in readers)


def _inline_around(sch: Schedule, block: Handle) -> None:
    """Inline the elementwise blocks on the way from the scores to the sums."""
    tried: list[BlockView] = []
    while True:
        top = sch.get(block)
        sums = [each for each in top.consumers if each.is_reduction]
        between = [each for total in sums for each in total.consumers if _weighs(each)]
        between += [each for each in top.consumers if _weighs(each) or each.shape != top.shape]
        between += [each for each in top.producers if len(each.shape) > len(top.shape)]
        left = [each for each in between if each not in tried and is_open(each)]
        if not left:
            return
        tried.append(left[0])
        inline(sch, left[0])


def _fuse(sch: Schedule, block: Handle, shrink: int) -> None:
    gpu, keys = gpu_of(sch), prod(sch.get(block).reduce_shape)
    _inline_around(sch, block)
    scores = [each for each in sch.get(block).producers if has_reuse(each) and is_free(each)]
    size = choose(sch, powers(LANES, min(2 * keys - 1, 128)), 64 // shrink)
    tops, weights, *sums, merge = sch.online_softmax(block, size)
    *outer, queries, features = sch.get(merge).shape
    if features > MAX_FEATURES or len(outer) + 1 != len(sch.get(tops).shape) - 1:
        raise ScheduleError("a block cannot hold the sums")

    groups = -(-features // (LANES * GROUP))
    spare = prod(outer) * queries / gpu.multiprocessors
    threads = choose(sch, powers(2, min(2 * queries - 1, 16)), min(max(spare / 2, 4), 16 // shrink))
    most = MAX_POINTS * 4 // sch.get(merge).item_size // (groups * GROUP)
    own = choose(sch, powers(1, min(queries, 4)), min(spare / sch.get(threads), most))
    *batch, i, d, tile = sch.get_loops(merge)
    i0, y, i1 = sch.split(i, [None, threads, own])
    group, x, d1 = sch.split(d, [None, LANES, GROUP])
    sch.reorder(i0, group, y, x, tile, i1, d1)
    sch.bind(sch.fuse(*batch, i0), "blockIdx.x")
    for loop, axis in ((group, "vthread.x"), (y, Y), (x, X)):
        sch.bind(loop, axis)
    sch.unroll(i1)
    sch.unroll(d1)
    sch.accumulate_at(merge, x)
    _finish(sch, merge, x)

    tiles = _Tiles(sch, tile, threads, len(batch))
    products = [each for each in sums if len(sch.get(each).shape) > len(sch.get(tops).shape)]
    for each in sums:
        tiles.place(each, "local")
        (tiles.multiply if each in products else tiles.fold)(each)
    tiles.place(weights, "shared")
    tiles.spread(weights)
    tiles.place(tops, "shared")
    tiles.fold(tops, spread=True)
    for view in scores:
        tiles.place(score := sch.get_block(view), "shared")
        tiles.spread(score)
        tiles.multiply(score)
        for read in view.accesses:
            of_keys = any(len(batch) + 1 in dim for dim in read.slopes)
            tiles.stage(score, read, tile if of_keys else x)
    for each in products:
        for read in sch.get(each).accesses:
            if read.buffer not in sch.get(weights).writes and read.buffer.shape:
                tiles.stage(each, read, tile)
    if tiles.nbytes > gpu.shared_bytes_per_block:
        raise ScheduleError("the tiles do not fit")


def _finish(sch: Schedule, merge: Handle, loop: Handle) -> None:
    """Have the block that takes the sums read them from registers."""
    view = sch.get(merge)
    for reader in view.consumers:
        if reader.shape == view.shape and len(view.consumers) > 1:
            inline(sch, reader)
    for reader in sch.get(merge).consumers:
        if prod(reader.shape) == prod(view.shape):
            follow(sch, sch.get_block(reader), loop)


@dataclass(slots=True)
class _Tiles:
    """Places blocks under the loop over tiles of keys. Their axis `query` is the queries."""

    sch: Schedule
    loop: Handle
    threads: Handle
    query: int
    nbytes: int = 0  # of shared memory, were none of it used twice

    def place(
        self, block: Handle, scope: str, loop: Handle | None = None, padded: bool = True
    ) -> None:
        sch = self.sch
        sch.set_scope(block, 0, scope)
        sch.compute_at(block, loop or self.loop, True)
        view = sch.get(block)
        if scope == "shared":
            self.nbytes += prod(view.region().shape) * view.item_size
            # Rows that start a vector apart let a warp read down a column with no conflicts.
            lanes = sch.target.vector_bytes // view.item_size
            if padded and len(view.shape) > 1 and view.region().shape[-1] > 1:
                sch.storage_align(block, 0, -2, 2 * lanes, lanes)

    def _rows(self, loop: Handle) -> tuple[Handle, Handle]:
        y, inner = self.sch.split(loop, [self.threads, None])
        self.sch.bind(y, Y)
        self.sch.unroll(inner)
        return y, inner

    def spread(self, block: Handle) -> None:
        """Share out a tile of queries by keys."""
        sch = self.sch
        *_, i, j = parted(sch, sch.get_loops(block, True))[0]
        (y, inner), (group, x) = self._rows(i), sch.split(j, [None, LANES])
        sch.reorder(group, y, x, inner)
        sch.bind(group, "vthread.y")
        sch.bind(x, X)
        if sch.get(block).is_reduction:
            sch.accumulate_at(block, x)

    def fold(self, block: Handle, spread: bool = False) -> None:
        """Reduce each query's keys across its threads."""
        sch = self.sch
        spatial, (keys,) = parted(sch, sch.get_loops(block, True))
        inner = self._rows(spatial[self.query])[1] if spread else spatial[self.query]
        steps, x = sch.split(keys, [None, LANES])
        sch.unroll(inner)
        sch.unroll(steps)
        sch.bind(x, X)

    def multiply(self, block: Handle) -> None:
        """Put a thread's points inside the terms, a vector of which it takes at a time."""
        sch = self.sch
        spatial, reducing = parted(sch, sch.get_loops(block, True))
        bound = [n for n, loop in enumerate(spatial) if sch.get(loop).kind == X]
        points = spatial[bound[0] + 1 :] if bound else spatial
        steps, terms = sch.split(sch.fuse(*reducing), [None, GROUP])
        sch.reorder(steps, terms, *points)
        for loop in (terms, *points):
            sch.unroll(loop)

    def stage(self, block: Handle, read: AccessView, loop: Handle) -> None:
        """Fetch what a block reads of a buffer into shared memory."""
        sch = self.sch
        along_terms = any(axis >= len(sch.get(block).shape) for axis in read.slopes[-1])
        copy = sch.cache_read(block, read.buffer, "shared")
        self.place(copy, "shared", loop, padded=along_terms)
        lanes = widths(read.buffer.shape[-1], read, sch.target.vector_bytes)[-1]
        fetch(sch, sch.get_loops(copy, True), self.threads, LANES, lanes)
