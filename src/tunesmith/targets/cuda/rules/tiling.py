"""Tiles a contraction for blocks, virtual threads, threads and registers."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from itertools import product
from math import gcd, prod
from typing import NamedTuple

from tunesmith.ir.dtypes import DTYPES
from tunesmith.schedule import BlockView, Handle, Schedule
from tunesmith.schedule.primitives.annotations import DOUBLE_BUFFER
from tunesmith.space.patterns import has_reuse, is_open
from tunesmith.space.steps import attempt, powers
from tunesmith.target import Gpu
from tunesmith.targets.cuda.rules.inlining import SLOW_INSTRUCTIONS, inline, instructions
from tunesmith.targets.cuda.rules.steps import (
    X,
    Y,
    choose,
    fetch,
    follow,
    gpu_of,
    is_free,
    largest_read,
    widths,
)

# With fewer rows, columns or terms, a tile in shared memory saves too little.
MIN_SIDE = 4
# Up to this many, the rules that read straight from global memory get their turn too.
NARROW = 16
# A part of a reduction that is split across blocks has at least so many terms.
MIN_PART = 64


class Side(NamedTuple):
    """How a block's tile is cut along the rows, or along the columns."""

    virtual: int
    threads: int
    lanes: int

    @property
    def size(self) -> int:
        return prod(self)


# Largest first. A thread's groups of lanes are spread over the tile, so that a warp reads
# neighbouring vectors of shared memory.
_SIDES = [Side(2, 16, 4), Side(2, 8, 4), Side(1, 16, 4), Side(1, 8, 4), Side(1, 16, 2)]
_SIDES += [Side(1, 8, 2), Side(1, 16, 1), Side(1, 8, 1), Side(1, 4, 1)]


@dataclass(frozen=True, slots=True)
class GPUMultiLevelTiling:
    """Computes a contraction as a matmul of tiles that its threads fetch into shared memory.

    An elementwise consumer reads the result from registers. Where the tiles are too few to fill
    the device, it also offers to split the terms across blocks.
    """

    def apply(self, schedule: Schedule, block: Handle) -> list[Schedule]:
        gpu = gpu_of(schedule)
        if not (found := as_matmul(schedule, block)):
            return [schedule]
        matmul, main = found.schedule, found.schedule.get(found.product)
        (batch, rows, columns), (terms,) = main.shape, main.reduce_shape
        tile = partial(_tile, result=block, matmul=found)
        spaces = attempt(matmul, partial(tile, parts=1))
        tiles = batch * -(-rows // 64) * -(-columns // 64)
        if (parts := min(2 * gpu.multiprocessors // tiles, terms // MIN_PART)) >= 2:
            spaces += attempt(matmul, partial(tile, parts=parts))
        return spaces if spaces and min(rows, columns, terms) > NARROW else [*spaces, schedule]


class Matmul(NamedTuple):
    """A schedule in which a contraction is a matmul, and the blocks of that."""

    schedule: Schedule
    operands: list[Handle]
    product: Handle
    runs: list[tuple[int, int]]  # of each operand: its dense axis, and the length of a run there
    lefts: list[bool]  # whether each has the rows


def as_matmul(schedule: Schedule, block: Handle) -> Matmul | None:
    """A copy with a block so restated and its cheap producers inlined, if it is worth tiling."""
    view, blocks = schedule.get(block), list[Handle]()
    if not is_free(view) or not has_reuse(view):
        return None
    if not (found := attempt(schedule, lambda each: blocks.extend(each.as_matmul(block)))):
        return None
    (matmul,), (*operands, last) = found, blocks
    if min(*matmul.get(last).shape[1:], *matmul.get(last).reduce_shape) < MIN_SIDE:
        return None
    for operand in operands:
        for producer in matmul.get(operand).producers:
            if is_open(producer) and instructions(producer) < SLOW_INSTRUCTIONS:
                inline(matmul, producer)
    lefts = [_is_left(matmul.get(last), matmul.get(operand)) for operand in operands]
    return Matmul(matmul, operands, last, _runs(matmul, operands), lefts)


def _runs(schedule: Schedule, operands: list[Handle]) -> list[tuple[int, int]]:
    """For each operand, the axis along which its largest read is dense, and the length of a run."""
    found = []
    for view in map(schedule.get, operands):
        read = largest_read(view)
        dims = [dim for dim, extent in zip(read.slopes, read.buffer.shape) if extent > 1]
        axis = max((axis for axis in (dims[-1] if dims else ()) if axis), default=2)
        found.append((axis, gcd(view.shape[axis], *view.divisors[axis], *read.buffer.shape[-1:])))
    return found


def _suggested(gpu: Gpu, main: BlockView, parts: int) -> tuple[Side, Side]:
    """The sides with which the busiest multiprocessor has the fewest instructions to issue."""
    batch, *extents = main.shape
    words = max(sum(DTYPES[buffer.dtype].size for buffer in main.writes) // 4, 1)

    def cost(sides: tuple[Side, ...]) -> float:
        tiles = batch * parts * prod(-(-n // side.size) for n, side in zip(extents, sides))
        threads, own = prod(s.threads for s in sides), [s.size // s.threads for s in sides]
        step = prod(own) + 2 * sum(own) + 4 * sum(side.size for side in sides) / threads
        crowded = prod(own) * words > 64
        return max(-(-tiles // gpu.multiprocessors) * threads, 256) * step * (1 + crowded)

    options = ([side for side in _SIDES if side.size <= extent] for extent in extents)
    rows, columns = min(product(*options), key=cost)
    return rows, columns


def _side(sch: Schedule, extent: int, suggested: Side, virtual: int, least: int) -> list[Handle]:
    limits = (1, virtual), (least, 32), (1, 4)
    return [choose(sch, powers(a, min(b, extent)), n) for (a, b), n in zip(limits, suggested)]


def _tile(sch: Schedule, result: Handle, matmul: Matmul, parts: int) -> None:
    _, operands, block, runs, lefts = matmul
    main, (batch, m, n, k) = sch.get(block), sch.get_loops(block)
    (terms,), suggested = main.reduce_shape, _suggested(gpu_of(sch), main, parts)
    down = _side(sch, main.shape[1], suggested[0], 2, 2)
    across = _side(sch, main.shape[2], suggested[1], 4, 4)
    small = prod(side.size // side.threads for side in suggested) < 32
    depth = choose(sch, powers(4, min(terms, 32)), min(16 if small else 8, terms // parts))
    k0, k1 = sch.split(k, [None, depth])
    outer = [batch]
    if parts > 1:
        part, k0 = sch.split(k0, [choose(sch, powers(2, min(terms // 32, 128)), parts), None])
        block, outer = sch.rfactor(part, 0), [part, batch]
    (m0, vm, y, m1), (n0, vn, x, n1) = sch.split(m, [None, *down]), sch.split(n, [None, *across])
    sch.reorder(*outer, m0, n0, vm, vn, y, x, k0, k1, m1, n1)
    sch.bind(sch.fuse(*outer, m0, n0), "blockIdx.x")
    for loop, name in ((vm, "vthread.y"), (vn, "vthread.x"), (y, Y), (x, X)):
        sch.bind(loop, name)
    for loop in (k1, m1, n1):
        sch.unroll(loop)
    sch.accumulate_at(block, x)
    if parts == 1:
        follow(sch, result, x)

    for operand, (axis, run), left in zip(operands, runs, lefts):
        view = sch.get(operand)
        sch.set_scope(operand, 0, "shared")
        sch.compute_at(operand, k0, True)
        unit, *own = sch.get_loops(operand, True)
        sch.reorder(own[2 - axis], own[axis - 1])
        vectors = widths(run, largest_read(view), sch.target.vector_bytes)
        share = prod(sch.get(operand).region().shape) / sch.get(down[1]) / sch.get(across[1])
        vector = choose(sch, vectors, min(share, sch.get(depth)))
        fetch(sch, [unit, own[2 - axis], own[axis - 1]], down[1], across[1], vector)
        # Each term's rows or columns lie side by side. Padding spreads a crossing fetch's stores.
        if left:
            sch.transform_layout(operand, ("write", 0), lambda b, m, k: (b, k, m))
        lanes = sch.target.vector_bytes // DTYPES[view.writes[0].dtype].size
        if left == (axis == 2):
            sch.storage_align(operand, 0, 1, 2 * lanes, lanes)
    sch.annotate(k0, DOUBLE_BUFFER, choose(sch, [0, 1], 1))


def _is_left(product: BlockView, operand: BlockView) -> bool:
    """Whether an operand's last axis is the terms."""
    read = next(each for each in product.accesses if each.buffer is operand.writes[0])
    return 1 in read.slopes[1]
