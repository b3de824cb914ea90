"""Shares reductions among threads, and the longest among blocks too."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from math import gcd, prod

from tunesmith.schedule import BlockView, Handle, Schedule
from tunesmith.schedule.primitives.annotations import AUTO_UNROLL
from tunesmith.space.steps import attempt, powers
from tunesmith.target import Gpu
from tunesmith.targets.cuda.rules.steps import (
    BLOCK_POINTS,
    X,
    Y,
    choose,
    fused,
    gatherable,
    gpu_of,
    is_free,
    largest_read,
    parted,
    set_scopes,
    widths,
)

# Fewer terms than this are not worth a shuffle.
MIN_TERMS = 8
# Down columns, where one thread for each output coalesces, it takes this many.
MIN_COLUMN_TERMS = 64
# A row that several stages of a launch read is kept in shared memory up to this size.
MAX_ROW_BYTES = 16 << 10
# A thread's share of a row that is long enough to hide the cost of the shuffles.
SHARE = 16
USUAL_THREADS = 128
# A block that gets a part of a reduction should have so many points of it.
MIN_PART_POINTS = 1 << 12


def _dense_loop(block: BlockView) -> int | None:
    """Which of a free block's reduce loops steps through its largest read densely.

    None does if that read is a sliding window, since neighbouring outputs then coalesce too.
    """
    steps = [
        abs(n) * (loop.extent > 1) for loop, n in zip(block.loops, largest_read(block).strides)
    ]
    spatial = [step for step, extent in zip(steps, block.shape) if extent > 1]
    if spatial and 0 < spatial[-1] < MIN_TERMS:
        return None
    return next((n for n, step in enumerate(steps[len(block.shape) :]) if 0 < step <= 1), None)


def _most_blocks(gpu: Gpu, block: BlockView, rows: int) -> float:
    """How many blocks so many rows can fill, if warps are to read whole sectors."""
    across = block.is_reduction and _dense_loop(block) is None
    return max(rows / gpu.warp_size, 1) if across else rows


def _terms(schedule: Schedule, view: BlockView, loops: list[Handle]) -> Handle:
    """One loop for a block's reduce loops, with the dense one fastest."""
    if (axis := _dense_loop(view)) is not None:
        loops = [*loops[:axis], *loops[axis + 1 :], loops[axis]]
        schedule.reorder(*loops)
    return schedule.fuse(*loops)


@dataclass(frozen=True, slots=True)
class AddRFactorAcrossBlocks:
    """Offers to cut a long reduction of few outputs into parts, which a second launch folds."""

    def apply(self, schedule: Schedule, block: Handle) -> list[Schedule]:
        gpu, view = gpu_of(schedule), schedule.get(block)
        if not view.is_reduction or not is_free(view):
            return [schedule]
        blocks, terms = _most_blocks(gpu, view, prod(view.shape)), prod(view.reduce_shape)
        if blocks >= gpu.multiprocessors or view.points <= BLOCK_POINTS * blocks:
            return [schedule]
        # The later rules go by the extents, so the number of parts is no sampled decision.
        parts = min(2 * gpu.multiprocessors, view.points / MIN_PART_POINTS) / blocks
        share = powers(MIN_COLUMN_TERMS, terms / parts)[-1]

        def factor(sch: Schedule) -> None:
            spatial, reducing = parted(sch, sch.get_loops(block))
            part, _ = sch.split(_terms(sch, view, reducing), [None, share])
            sch.rfactor(part, 0)
            sch.reorder(part, *spatial)

        return [*attempt(schedule, factor), schedule]


@dataclass(frozen=True, slots=True)
class CrossThreadReduction:
    """Gives each row of a reduction to several threads, with the stages around it in one launch.

    The threads lie along the terms if those are dense in memory, and else across the rows. It
    also offers to leave a short reduction to `AutoBind`.
    """

    max_threads_per_block: int = 1024

    def apply(self, schedule: Schedule, block: Handle) -> list[Schedule]:
        view = schedule.get(block)
        if not is_free(view):
            return [schedule]
        plans = [(rows, _producers(schedule, block, rows)) for rows in _row_choices(view)]
        rows, producers = max(plans, key=lambda plan: sum(each.points for each in plan[1]))
        reductions = [each for each in (view, *producers) if each.is_reduction]
        count = prod(view.shape[axis] for axis in rows)
        sharing = [each for each in reductions if prod(each.shape) == count]
        if not sharing:
            return [schedule]
        main = max(sharing, key=lambda each: each.points)
        terms, along = prod(main.reduce_shape), _dense_loop(main) is not None
        if terms < (MIN_TERMS if along else MIN_COLUMN_TERMS) and count == prod(view.shape):
            return [schedule]
        share = partial(self._share, block=block, rows=rows, producers=producers, main=main)
        shared = attempt(schedule, share)
        either = not along and count == prod(view.shape) and terms <= BLOCK_POINTS // SHARE
        return [*shared, schedule] if either or not shared else shared

    def _share(
        self,
        sch: Schedule,
        block: Handle,
        rows: list[int],
        producers: list[BlockView],
        main: BlockView,
    ) -> None:
        view, along, count = sch.get(block), _dense_loop(main) is not None, prod(main.shape)
        length = max(prod(main.reduce_shape), prod(view.shape) // count)
        sizes = self._along_rows if along else self._across_rows
        together, lanes, vector = sizes(sch, main, length)
        row, columns, reducing = _rows_first(sch, block, rows)
        blocks, row = sch.split(row, [None, together])
        sch.bind(blocks, "blockIdx.x")
        sch.bind(row, Y if along else X)

        def spread(loop: Handle) -> None:
            _, threads, inner = sch.split(loop, [None, lanes, vector])
            sch.bind(threads, X if along else Y)
            sch.vectorize(inner)

        if reducing:
            spread(_terms(sch, view, reducing))
        elif columns:
            spread(sch.fuse(*columns))
        for producer in producers:
            sch.compute_at(handle := sch.get_block(producer), row, True)
            spatial, reducing = parted(sch, sch.get_loops(handle, True))
            single = prod(producer.shape) == count
            set_scopes(sch, handle, "local" if single else "shared")
            if not single:
                spread(sch.fuse(*spatial))
            elif reducing:
                spread(_terms(sch, producer, reducing))
        # Written out, the stages of a row share its loads, and so keep it in registers.
        sch.annotate(row, AUTO_UNROLL, choose(sch, [0, 16, 32, 64], 32))

    def _along_rows(self, sch: Schedule, main: BlockView, length: int) -> tuple[Handle | int, ...]:
        """The rows of a block, the threads of a row, and the lanes of a thread's vectors."""
        gpu, count, most = gpu_of(sch), prod(main.shape), self.max_threads_per_block
        run = gcd(prod(main.reduce_shape), length)
        vector = choose(sch, widths(run, largest_read(main), sch.target.vector_bytes), 4)
        steps = length // sch.get(vector)
        even = (n for n in range(gpu.warp_size, most + 1, gpu.warp_size) if steps % n == 0)
        options = sorted({*powers(1, min(most, 2 * length - 1)), *even})
        wanted = max(_wanted_threads(gpu, count, length), gpu.warp_size)
        lanes = choose(sch, options, min(wanted, steps, most / 2))
        rows = max(min(USUAL_THREADS, count / gpu.multiprocessors), gpu.warp_size) / sch.get(lanes)
        return choose(sch, powers(1, min(2 * count - 1, USUAL_THREADS)), rows), lanes, vector

    def _across_rows(self, sch: Schedule, main: BlockView, length: int) -> tuple[Handle | int, ...]:
        gpu, count = gpu_of(sch), prod(main.shape)
        rows = choose(sch, powers(1, min(2 * count - 1, USUAL_THREADS)), gpu.warp_size)
        options = powers(1, min(self.max_threads_per_block // sch.get(rows), 2 * length - 1))
        return rows, choose(sch, options, _wanted_threads(gpu, count, length)), 1


def _wanted_threads(gpu: Gpu, rows: int, length: int) -> float:
    """As many to a row as leave each a good share, or more if that fills the device."""
    return max(length / SHARE, gpu.multiprocessors * gpu.threads_per_multiprocessor / 2 / rows)


def _row_choices(block: BlockView) -> list[list[int]]:
    """The sets of axes that may count as rows: all, or those at which a producer is read."""
    every = list(range(len(block.shape)))
    made = {buffer for producer in block.producers for buffer in producer.writes}
    reads = [read for read in block.accesses if read.buffer in made and not block.is_reduction]
    used = ([axis for axis in every if any(axis in dim for dim in read.slopes)] for read in reads)
    return [list(rows) for rows in dict.fromkeys(map(tuple, (every, *used)))]


def _rows_first(
    schedule: Schedule, block: Handle, rows: list[int]
) -> tuple[Handle, list[Handle], list[Handle]]:
    """One outermost loop for some axes, the other spatial loops, and the reduce loops."""
    spatial, reducing = parted(schedule, schedule.get_loops(block))
    first = [spatial[axis] for axis in rows]
    columns = [loop for loop in spatial if loop not in first]
    schedule.reorder(*first, *columns)
    return fused(schedule, block, first), columns, reducing


def _producers(schedule: Schedule, block: Handle, rows: list[int]) -> list[BlockView]:
    """Those that can join a block a row at a time, and still leave the device enough to do."""
    gpu, view, scratch = gpu_of(schedule), schedule.get(block), schedule.copy()
    count = prod(view.shape[axis] for axis in rows)

    def fits(producer: BlockView, size: int) -> bool:
        blocks = _most_blocks(gpu, producer, count)
        work = max(producer.points, view.points) / blocks
        whole = size * count == prod(producer.shape) and size * producer.item_size <= MAX_ROW_BYTES
        wide = size > 1 and producer.is_reduction  # its threads would each read a row of their own
        return whole and not wide and (work <= BLOCK_POINTS or blocks >= gpu.multiprocessors / 4)

    return gatherable(scratch, _rows_first(scratch, block, rows)[0], count, fits)
