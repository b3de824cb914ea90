"""Gives each point, or each small tile of points, a thread."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from math import prod

from tunesmith.ir.dtypes import DTYPES
from tunesmith.schedule import BlockView, Handle, Schedule
from tunesmith.schedule.primitives.annotations import AUTO_UNROLL
from tunesmith.space.restating import SHORT_AXIS
from tunesmith.space.steps import attempt, powers
from tunesmith.targets.cuda.rules.steps import (
    X,
    choose,
    fused,
    gatherable,
    gpu_of,
    is_free,
    parted,
    set_scopes,
)

# A producer is computed in a thread's registers if each of the thread's points needs so few of it.
MAX_PRIVATE, MAX_PRIVATE_TERMS = 4, 128
# A thread takes several points only while each multiprocessor keeps so many threads.
BUSY_THREADS = 512
MAX_ROWS = 4


@dataclass(frozen=True, slots=True)
class AutoBind:
    """Binds every block that other rules have left, with the producers that only it reads.

    A thread takes a vector along the last axis, and a few rows of those where reads overlap.
    """

    max_threads_per_block: int = 1024

    def apply(self, schedule: Schedule, block: Handle) -> list[Schedule]:
        gpu, view = gpu_of(schedule), schedule.get(block)
        if not is_free(view):
            return [schedule]
        scratch, outputs = schedule.copy(), prod(view.shape)
        point = fused(scratch, block, scratch.get_loops(block)[: len(view.shape)])
        producers = gatherable(scratch, point, outputs, _is_private)
        spare = outputs / (BUSY_THREADS * gpu.multiprocessors)
        bind = partial(self._bind, block=block, spare=spare)
        for each in (producers, []):
            if bound := attempt(schedule, partial(bind, producers=each)):
                return bound
        return [schedule]

    def _bind(self, sch: Schedule, block: Handle, spare: float, producers: list[BlockView]) -> None:
        view = sch.get(block)
        spatial, reducing = parted(sch, sch.get_loops(block))
        reads = [read for each in (view, *producers) for read in each.accesses]
        if not producers and not reducing and all(r.is_pointwise or not r.slopes for r in reads):
            spatial = [fused(sch, block, spatial)]
        overlaps = len(reads) > len({read.buffer for read in reads}) or reducing or producers
        outer, tile = _tiled(sch, view, spatial, spare, MAX_ROWS if overlaps else 1)
        sch.reorder(*outer, *reducing, *tile)

        points = fused(sch, block, outer)
        allowed = powers(1, self.max_threads_per_block)[-1]
        options = powers(min(64, allowed), min(allowed, 2 * sch.get(points).extent - 1))
        few = sch.get(points).extent / gpu_of(sch).multiprocessors
        blocks, threads = sch.split(points, [None, choose(sch, options, min(max(few, 64), 256))])
        sch.bind(blocks, "blockIdx.x")
        sch.bind(threads, X)
        for loop in tile:
            sch.unroll(loop)
        if reducing:
            sch.accumulate_at(block, threads)
        for producer in map(sch.get_block, producers):
            sch.compute_at(producer, threads, True)
            set_scopes(sch, producer, "local")
            own, terms = parted(sch, sch.get_loops(producer, True))
            sch.reorder(*terms, *own)
            for loop in own:
                sch.unroll(loop)
        if any(each.is_reduction for each in (view, *producers)):
            sch.annotate(threads, AUTO_UNROLL, choose(sch, [0, 32, 128, 512], 128))


def _tiled(
    sch: Schedule, block: BlockView, loops: list[Handle], spare: float, rows: int
) -> tuple[list[Handle], list[Handle]]:
    """The loops outside a thread's tile, and its own. It is suggested at most `spare` points."""
    wide = [n for n, loop in enumerate(loops) if sch.get(loop).extent > 1]
    outer: list[Handle | None] = list(loops)
    tile: list[Handle] = []
    lanes = sch.target.vector_bytes // DTYPES[block.writes[0].dtype].size
    if len(wide) > 1 and sch.get(loops[wide[-1]]).extent <= SHORT_AXIS:
        tile.append(loops[wide[-1]])
        outer[wide.pop()], lanes = None, min(lanes, SHORT_AXIS)
    for axis, most, usual in zip(reversed(wide), (lanes, rows), (4, 2)):
        extent = sch.get(loops[axis]).extent
        sizes = powers(1, min(most, extent))
        if axis == wide[-1] and len(loops) > 1:  # or later rows would start inside a vector
            sizes = [size for size in sizes if extent % size == 0]
        size = choose(sch, sizes, min(spare / prod(sch.get(each).extent for each in tile), usual))
        outer[axis], inner = sch.split(loops[axis], [None, size])
        tile.insert(0, inner)
    return list(filter(None, outer)), tile


def _is_private(producer: BlockView, size: int) -> bool:
    """A long reduction does better in a launch of its own, which may give it more threads."""
    return size <= MAX_PRIVATE and size * prod(producer.reduce_shape) <= MAX_PRIVATE_TERMS
