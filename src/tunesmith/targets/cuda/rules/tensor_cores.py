"""Tiles a contraction of narrow operands for tensor cores."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from functools import partial
from itertools import product
from math import prod
from typing import NamedTuple

from tunesmith.errors import ScheduleError
from tunesmith.intrinsics import Intrinsic, available
from tunesmith.intrinsics.cuda import DEPTH_BYTES, SIDE
from tunesmith.ir.dtypes import DTYPES, is_float
from tunesmith.ir.precision import LONGEST_CHAIN
from tunesmith.schedule import BlockView, Handle, Schedule
from tunesmith.schedule.primitives.annotations import ASYNC_STAGES, NOT_TENSORIZED
from tunesmith.space.steps import attempt, powers
from tunesmith.target import Gpu
from tunesmith.targets.cuda import copies
from tunesmith.targets.cuda.rules.steps import X, Y, choose, follow, gpu_of
from tunesmith.targets.cuda.rules.tiling import Matmul, as_matmul

Z = "threadIdx.z"
WARP = BANKS = 32
RUN_BYTES = 16  # what a thread copies at once, and a row of `ldmatrix`
# With fewer rows, columns or terms than this, most of a tile would be padding.
FULL = 16
# A part of a reduction that is split across blocks has at least so many terms.
MIN_PART = 256
# Fetching an element takes about as long as so many multiply-adds.
FETCH_COST = 64


class Side(NamedTuple):
    """How a block's tile is cut along the rows, or along the columns."""

    warps: int
    tiles: int  # of the instruction, for each warp

    @property
    def size(self) -> int:
        return self.warps * self.tiles * SIDE


_SIDES = [Side(2, 4), Side(2, 2), Side(2, 1), Side(1, 1)]  # largest first


@dataclass(frozen=True, slots=True)
class TensorCoreTiling:
    """Gives a sum of products to `mma.sync`, if narrow types hold its factors exactly.

    The operands come through a pipeline of padded tiles in shared memory, with zeros past their
    ends. The sums leave through shared memory too, so that the epilogue writes whole rows.
    """

    def apply(self, schedule: Schedule, block: Handle) -> list[Schedule]:
        if not (matmul := as_matmul(schedule, block)):
            return [schedule]
        main = matmul.schedule.get(matmul.product)
        reads = (buffer for operand in main.producers for buffer in operand.reads)
        if all(DTYPES[buffer.dtype].size > 2 for buffer in (*reads, *schedule.get(block).reads)):
            return [schedule]
        try:
            spaces = _spaces(matmul, block)
        except ScheduleError as error:
            reason = f"{schedule.get(block).name}: {str(error).split(': ', 1)[-1]}"
            schedule.annotate("root", NOT_TENSORIZED, reason)  # The block may yet be inlined.
            return [schedule]
        return spaces if min(*main.shape[1:], *main.reduce_shape) >= FULL else [*spaces, schedule]


def _spaces(matmul: Matmul, result: Handle) -> list[Schedule]:
    """One with whole sums, and if its tiles are too few for the device, one with parts of them."""
    narrow, intrinsic = _narrowed(matmul)
    main, whole = narrow.get(matmul.product), narrow.copy()
    (batch, rows, columns), (terms,) = main.shape, main.reduce_shape
    tile = partial(_tile, result=result, matmul=matmul, intrinsic=intrinsic)
    tile(whole, parts=1)
    tiles = batch * -(-rows // 64) * -(-columns // 64)
    parts = min(2 * gpu_of(narrow).multiprocessors // tiles, terms // MIN_PART)
    return [whole, *(attempt(narrow, partial(tile, parts=parts)) if parts >= 2 else ())]


def _narrowed(matmul: Matmul) -> tuple[Schedule, Intrinsic]:
    """The first intrinsic whose types hold the operands, and a schedule in which they do."""
    schedule = matmul.schedule
    main = schedule.get(matmul.product)
    if sorted(matmul.lefts) != [False, True]:
        raise ScheduleError("its term is no product of a row's element and a column's")
    operands = matmul.operands if matmul.lefts[0] else matmul.operands[::-1]

    def narrow(each: Schedule, intrinsic: Intrinsic) -> None:
        for operand, buffer in zip(operands, intrinsic.computes.inputs):
            each.set_dtype(operand, buffer.dtype)

    for intrinsic in available(schedule.target):
        if intrinsic.computes.outputs[0].dtype == main.writes[0].dtype:
            for found in attempt(schedule, partial(narrow, intrinsic=intrinsic)):
                return found, intrinsic
    raise ScheduleError(f"no intrinsic of {schedule.target} has types that hold both factors")


def _suggested(gpu: Gpu, main: BlockView, parts: int, copied: bool) -> tuple[Side, ...]:
    """The sides with which the busiest multiprocessor has the least to multiply and to fetch."""
    (batch, *extents), (terms,) = main.shape, main.reduce_shape
    # A long sum goes in blocks, and what is not copied is held. Either takes registers.
    long = is_float(main.writes[0].dtype) and terms > parts * LONGEST_CHAIN
    most_tiles = 16 >> long + (not copied)

    def fits(sides: tuple[Side, ...]) -> bool:
        nbytes = prod(side.size + SIDE for side in sides) * main.item_size
        roomy = nbytes <= gpu.shared_bytes_per_block
        return roomy and prod(side.tiles for side in sides) <= most_tiles

    def cost(sides: tuple[Side, ...]) -> float:
        tiles = batch * parts * prod(-(-n // side.size) for n, side in zip(extents, sides))
        sizes = [side.size for side in sides]
        return -(-tiles // gpu.multiprocessors) * (prod(sizes) + FETCH_COST * sum(sizes))

    options = ([side for side in _SIDES if side.size < max(2 * n, 2 * SIDE)] for n in extents)
    return min(filter(fits, product(*options)), key=cost)


def _side(sch: Schedule, extent: int, suggested: Side) -> list[Handle]:
    options = powers(1, min(4, 2 * extent / SIDE))
    return [choose(sch, options, n) for n in suggested]


def _tile(sch: Schedule, result: Handle, matmul: Matmul, intrinsic: Intrinsic, parts: int) -> None:
    block, item = matmul.product, DTYPES[intrinsic.computes.inputs[0].dtype].size
    main, unit = sch.get(block), DEPTH_BYTES // item
    copied = copies.FEATURE in sch.target.features and all(
        run * item % RUN_BYTES == 0 and all(name == "select" for name, _ in sch.get(o).operations)
        for o, (_, run) in zip(matmul.operands, matmul.runs)
    )
    (terms,), suggested = main.reduce_shape, _suggested(gpu_of(sch), main, parts, copied)
    down, across = (_side(sch, n, side) for n, side in zip(main.shape[1:], suggested))
    steps = choose(sch, powers(1, min(4, 2 * terms / unit)), 2)
    shares = [choose(sch, powers(2, min(terms // 64, 64)), parts)] if parts > 1 else []
    sch.pad_einsum(block, [1, [*down, SIDE], [*across, SIDE], [*shares, steps, unit]])

    # `ldmatrix` transposes pairs of bytes, so that the halves of such a tile take turns.
    crossing = {left: axis for left, (axis, _) in zip(matmul.lefts, matmul.runs)}
    zipped = item == 1 and crossing[True] == 1, item == 1 and crossing[False] == 2
    batch, m, n, k = sch.get_loops(block)
    k0, k1, k2 = sch.split(k, [None, steps, unit])
    outer = [batch]
    if shares:
        part, k0 = sch.split(k0, [*shares, None])
        block, outer = sch.rfactor(part, 0), [part, batch]
    m0, z, m1, *row = sch.split(m, [None, *down, *((8, 2) if zipped[0] else (2, 8))])
    n0, y, n1, *column = sch.split(n, [None, *across, *((4, 2, 2) if zipped[1] else (2, 4, 2))])
    r, g = row[::-1] if zipped[0] else row
    s, t, c = (column[2], *column[:2]) if zipped[1] else column
    sch.reorder(*outer, m0, n0, z, y, g, t, k0, k1, m1, n1, r, s, c, k2)
    grid, x = sch.fuse(*outer, m0, n0), sch.fuse(g, t)
    for loop, axis in ((grid, "blockIdx.x"), (z, Z), (y, Y), (x, X)):
        sch.bind(loop, axis)
    for loop in (k1, m1, n1):
        sch.unroll(loop)
    sch.accumulate_at(block, x)

    threads = [down[0], across[0]]
    if not shares:  # Where groups are padded, the epilogue cannot follow and gets a launch.
        with contextlib.suppress(ScheduleError), sch.atomic():
            _finish(sch, result, block, grid, threads, zipped)
    for operand, run in zip(matmul.operands, matmul.runs):
        _fetch(sch, operand, k0, threads, *run)
    sch.annotate(k0, ASYNC_STAGES, choose(sch, [2, 3, 4, 5], 2 + copied))
    sch.tensorize(r, intrinsic.name)


def _fetch(
    sch: Schedule, operand: Handle, loop: Handle, warps: list[Handle], axis: int, run: int
) -> None:
    """Fill an operand's tile, whose rows lie along the `axis` that is dense in global memory."""
    view = sch.get(operand)
    lanes = RUN_BYTES // DTYPES[view.writes[0].dtype].size
    vectors = [n for n in powers(1, lanes) if run % n == 0]
    sch.set_scope(operand, 0, "shared")
    sch.compute_at(operand, loop, True)
    if axis == 1:
        sch.transform_layout(operand, ("write", 0), lambda b, i, j: (b, j, i))
    # Rows are an odd number of runs apart, so any eight in a row lie in different banks. Those of
    # a fetch are taken in the order 0, 4, 2, 6, in which short ones do too.
    sch.storage_align(operand, 0, 1, 2 * lanes, lanes)
    unit, *own = sch.get_loops(operand, True)
    eights, *bits = sch.split(own[2 - axis], [None, 2, 2, 2])
    _share(sch, [unit, eights, *bits[::-1], own[axis - 1]], warps, vectors[-1], unrolled=True)


def _finish(
    sch: Schedule,
    result: Handle,
    product: Handle,
    grid: Handle,
    warps: list[Handle],
    zipped: tuple[bool, bool],
) -> None:
    """Have the block's threads share out the epilogue, along the rows of its sums."""
    sch.set_scope(product, 0, "shared")
    # The groups that store at once then fill the banks side by side.
    offset = (16 if zipped[1] else 8) // (1 + zipped[0])
    sch.storage_align(product, 0, 1, 2 * offset, offset)
    epilogue = follow(sch, result, grid, unrolled=False)
    view = sch.get(epilogue)
    vector = max(n for n in (1, 2, 4) if view.shape[-1] % n == 0)
    *loops, columns = sch.get_loops(epilogue, True)
    # The threads that read at once stay within a row.
    strips, columns = sch.split(columns, [None, BANKS])
    _share(sch, [strips, *loops, columns], warps, vector, unrolled=False)


def _share(
    sch: Schedule, loops: list[Handle], warps: list[Handle], vector: int, unrolled: bool
) -> None:
    """Share some loops, in this order, among all the threads of a block."""
    sch.reorder(*loops)
    steps, *threads, lanes = sch.split(sch.fuse(*loops), [None, *warps, WARP, vector])
    for loop, axis in zip(threads, (Z, Y, X)):
        sch.bind(loop, axis)
    sch.vectorize(lanes)
    if unrolled:
        sch.unroll(steps)
