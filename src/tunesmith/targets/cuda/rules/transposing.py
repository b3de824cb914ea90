"""Turns tiles in shared memory, so that both the reads and the writes of a transpose coalesce."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from tunesmith.ir.dtypes import DTYPES
from tunesmith.schedule import BlockView, Handle, Schedule
from tunesmith.schedule.views import AccessView
from tunesmith.space.steps import attempt
from tunesmith.targets.cuda.rules.steps import X, Y, choose, fetch, gpu_of, is_free

# Along a shorter axis, a warp's reads fall into few sectors anyway.
MIN_SIDE = 8
BANK_BYTES = 4


def crossing_reads(block: BlockView) -> dict[int, list[AccessView]]:
    """An elementwise block's reads that are dense along another axis than its last, by axis."""
    found: dict[int, list[AccessView]] = {}
    wide = [axis for axis, extent in enumerate(block.shape) if extent > 1]
    if block.is_reduction or not wide or block.shape[wide[-1]] < MIN_SIDE:
        return found
    for read in block.accesses:
        alone = sum(other.buffer is read.buffer for other in block.accesses) == 1
        plain = all(len(dim) < 2 and set(dim.values()) <= {1} for dim in read.slopes)
        for axis in wide[:-1] if alone and plain and read.strides[wide[-1]] else ():
            if read.strides[axis] == 1 and block.shape[axis] >= MIN_SIDE:
                found.setdefault(axis, []).append(read)
    return found


@dataclass(frozen=True, slots=True)
class TileTranspose:
    """Stages the reads that cross a block's rows, in tiles whose rows are padded by one bank."""

    def apply(self, schedule: Schedule, block: Handle) -> list[Schedule]:
        view = schedule.get(block)
        if not is_free(view) or not (crossing := crossing_reads(view)):
            return [schedule]
        axis = max(crossing, key=lambda axis: len(crossing[axis]))
        tile = partial(_tile, block=block, axis=axis, reads=crossing[axis])
        return attempt(schedule, tile) or [schedule]


def _tile(sch: Schedule, block: Handle, axis: int, reads: list[AccessView]) -> None:
    view, loops, warp = sch.get(block), sch.get_loops(block), gpu_of(sch).warp_size
    last = max(n for n, extent in enumerate(view.shape) if extent > 1)
    # A warp that fetched parts of two rows would meet itself in a bank.
    across, side = sch.split(loops[axis], [None, choose(sch, [warp, 2 * warp], warp)])
    inner, y = sch.split(side, [None, rows := choose(sch, [2, 4, 8, 16, 32], 8)])
    along, x = sch.split(loops[last], [None, warp])
    outer = [{axis: across, last: along}.get(n, loop) for n, loop in enumerate(loops)]
    sch.reorder(*outer, y, x, inner)
    sch.bind(sch.fuse(*outer), "blockIdx.x")
    sch.bind(y, Y)
    sch.bind(x, X)
    sch.unroll(inner)
    for read in reads:
        sch.compute_at(copy := sch.cache_read(block, read.buffer, "shared"), x, True)
        fetch(sch, sch.get_loops(copy, True), rows, warp, 1)
        bank = max(BANK_BYTES // DTYPES[read.buffer.dtype].size, 1)
        dim = next(n for n, moves in enumerate(read.slopes) if last in moves)
        sch.storage_align(copy, 0, dim, 2 * bank, bank)
