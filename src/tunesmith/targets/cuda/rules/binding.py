"""Gives each point, or each small tile of points, a thread."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from math import prod

from tunesmith.ir.dtypes import DTYPES
from tunesmith.schedule import BlockView, Handle, Schedule
from tunesmith.schedule.primitives.annotations import AUTO_UNROLL
from tunesmith.targets.cuda.rules.steps import (
    X,
    attempt,
    choose,
    fused,
    gatherable,
    gpu_of,
    is_free,
    parted,
    powers,
    set_scopes,
)

# A producer is computed in a thread's registers if each of the thread's points needs so few of it.
MAX_PRIVATE, MAX_PRIVATE_TERMS = 4, 128
# A thread takes several points only while each multiprocessor keeps so many threads.
BUSY_THREADS = 512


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
        wide = [loop for loop in spatial if sch.get(loop).extent > 1]
        outer = [loop for loop in spatial if loop not in wide[-2:]]
        tile: list[Handle] = []

        lanes = sch.target.vector_bytes // DTYPES[view.writes[0].dtype].size
        overlaps = len(reads) > len({read.buffer for read in reads}) or reducing or producers
        for loop in wide[:-3:-1]:
            extent = sch.get(loop).extent
            if tile:
                size = choose(sch, powers(1, min(extent, 4) if overlaps else 1), min(spare, 2))
            else:
                even = [n for n in powers(1, lanes) if extent % n == 0 or len(spatial) == 1]
                size = choose(sch, even, min(max(spare, 1), 4))
            spare /= sch.get(size)
            high, low = sch.split(loop, [None, size])
            outer.insert(len(outer) - len(tile), high)
            tile.insert(0, low)
        sch.reorder(*outer, *reducing, *tile)

        points = fused(sch, block, outer)
        options = powers(64, min(self.max_threads_per_block, 2 * sch.get(points).extent - 1))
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


def _is_private(producer: BlockView, size: int) -> bool:
    """A long reduction does better in a launch of its own, which may give it more threads."""
    return size <= MAX_PRIVATE and size * prod(producer.reduce_shape) <= MAX_PRIVATE_TERMS
