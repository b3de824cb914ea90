"""The rule that hands sums of narrow products to a CPU's dot-product instructions."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

from tunesmith.errors import ScheduleError
from tunesmith.intrinsics import Intrinsic, available
from tunesmith.intrinsics.cpu import Dot, dot_shape
from tunesmith.ir.dtypes import DTYPES, is_float
from tunesmith.schedule import BlockView, Handle, Schedule
from tunesmith.schedule.primitives.annotations import NOT_TENSORIZED, TILING
from tunesmith.space.patterns import has_reuse, is_open, is_untiled
from tunesmith.space.rules import AutoInline
from tunesmith.targets.cpu.rules.patterns import nest_of
from tunesmith.targets.cpu.rules.reductions import contiguous_reduce_axis
from tunesmith.targets.cpu.rules.sources import private_sources
from tunesmith.targets.cpu.rules.tiling import MIN_PACKED_USES, tile_reduction

# With so few rows, reading weights at half the size gains more than widening them there costs.
FEW_ROWS = 16
# The outputs that are summed side by side, where lanes run along the terms.
SUMS = 4


class _Plan(NamedTuple):
    schedule: Schedule
    intrinsic: Intrinsic
    dot: Dot
    blocks: list[Handle]  # as `as_dots` gives them


@dataclass(frozen=True, slots=True)
class TensorizeDots:
    """Tiles a sum of narrow products as a matmul whose steps are dot-product instructions.

    It takes the instruction that does the most, of those whose types can hold the factors. A block
    that none suits is annotated with the reason.
    """

    def apply(self, schedule: Schedule, block: Handle) -> list[Schedule]:
        view = schedule.get(block)
        if not (view.is_reduction and is_untiled(view) and has_reuse(view) and _is_narrow(view)):
            return [schedule]
        try:
            return _spaces(schedule.copy(), block)
        except ScheduleError as error:
            schedule.annotate(block, NOT_TENSORIZED, str(error).split(": ", 1)[-1])
            return [schedule]


def _is_narrow(block: BlockView) -> bool:
    """Whether it multiplies what comes from integers of 8 or 16 bits, or from bfloat16."""
    if not any(name in ("mul", "unrounded") for name, _ in block.operations):
        return False
    if is_float(block.writes[0].dtype):
        return all(buffer.dtype == "bfloat16" for buffer in block.reads)
    blocks = [block, *_widening(block)]
    return any(DTYPES[buffer.dtype].size < 4 for each in blocks for buffer in each.reads)


def _widening(block: BlockView) -> list[BlockView]:
    """The stages before a block that hide narrow integers in wide ones."""

    def is_wide(each: BlockView) -> bool:
        return not is_float(dtype := each.writes[0].dtype) and DTYPES[dtype].size > 1

    return private_sources(block, is_wide)


def _spaces(schedule: Schedule, block: Handle) -> list[Schedule]:
    if not is_float(schedule.get(block).writes[0].dtype):
        for view in _widening(schedule.get(block)):
            with contextlib.suppress(ScheduleError):
                schedule.compute_inline(schedule.get_block(view))
    view = schedule.get(block)
    axis, rows, constant = _columns(view)
    if rows < MIN_PACKED_USES and not constant:
        return [_along_terms(schedule, block, rows)]
    plan = _best_plan(schedule, block, axis)
    spaces = _tiled(plan, block)
    lanes, depth, left, right = plan.dot
    if right == "int16" and constant and rows > FEW_ROWS:
        with contextlib.suppress(ScheduleError):
            *_, products = (copy := schedule.copy()).as_winograd(block)
            last = len(copy.get(products).shape) - 1
            fewer = _best_plan(copy, products, last)
            spaces += _tiled(fewer, products)
            # Under the products' loops, its points would not share their reads and their sums.
            fewer.schedule.annotate(fewer.blocks[0], TILING, True)
    for stored in ("int8", "uint8") if right == "int16" and rows <= FEW_ROWS else ():
        with contextlib.suppress(ScheduleError):
            blocks = (copy := schedule.copy()).as_dots(block, axis, lanes, depth, [left, stored])
            return _tiled(plan._replace(schedule=copy, blocks=blocks), block) + spaces
    return spaces


def _columns(block: BlockView) -> tuple[int, int, bool]:
    """The axis for the lanes, how many rows share what it reads, and whether that is constant."""
    made = {b for each in block.producers if each.is_constant for b in each.writes}
    wide = [axis for axis, extent in enumerate(block.shape) if extent > 1]

    def choice(axis: int) -> tuple[int, int, bool]:
        reads = [read for read in block.accesses if any(at.get(axis) == 1 for at in read.slopes)]
        used = {each for read in reads for at in read.slopes for each in at}
        rows = prod(block.shape[each] for each in wide if each not in used)
        return axis, rows, all(read.buffer.constant or read.buffer in made for read in reads)

    def is_whole_index(axis: int) -> bool:
        indices = (at for read in block.accesses for at in read.slopes if at.get(axis) == 1)
        return all(len(at) == 1 for at in indices)

    def rank(axis: int) -> tuple[bool, ...]:
        _, rows, constant = choice(axis)
        return (
            block.shape[axis] >= 4,
            constant or rows >= MIN_PACKED_USES,
            is_whole_index(axis),
            constant,
        )

    return choice(max(reversed(wide), key=rank))


def _best_plan(schedule: Schedule, block: Handle, axis: int) -> _Plan:
    """The fewest instructions, padding included; and of those the fewest corrections."""
    found: dict[tuple[int, int], _Plan] = {}
    refusal = ScheduleError("the target has no dot product of such factors")
    floats = is_float(schedule.get(block).writes[0].dtype)
    for intrinsic in available(schedule.target):
        if not (dot := dot_shape(intrinsic)) or is_float(dot.left) != floats:
            continue
        for pair in dict.fromkeys([(dot.left, dot.right), (dot.right, dot.left)]):
            try:
                blocks = (copy := schedule.copy()).as_dots(block, axis, dot.lanes, dot.depth, pair)
            except ScheduleError as error:
                refusal = error
                continue
            count = copy.get(blocks[-1]).points // (dot.lanes * dot.depth) * intrinsic.instructions
            found.setdefault((count, len(blocks)), _Plan(copy, intrinsic, dot, blocks))
    if not found:
        raise refusal
    return found[min(found)]


def _tiled(plan: _Plan, finish: Handle) -> list[Schedule]:
    schedule, intrinsic, dot, (left, right, *_, block) = plan
    AutoInline().apply(schedule, finish)
    *loops, terms = schedule.get_loops(block)
    steps, _ = schedule.split(terms, [None, dot.depth])
    nest = replace(nest_of(schedule, block, [*loops, steps]), lanes=dot.lanes)
    panels = tile_reduction(schedule, block, nest, nest.spatial[-1], intrinsic)
    weights = schedule.get(right)
    (packed,) = weights.writes
    copy = schedule.pack(block, packed, None if weights.is_constant else panels)
    schedule.annotate(copy, TILING, True)  # It stays where it is.
    schedule.compute_inline(right)
    for source in schedule.get(left).producers:
        if is_open(source):
            AutoInline().apply(schedule, schedule.get_block(source))
    rows = [each for each in schedule.get(left).reads if each.shape and each.dtype == dot.left]
    if any(each.shape[-1] % dot.depth for each in rows):
        schedule.annotate(left, TILING, True)  # Inlined, its padding would test every term.
    elif all(read.strides[-1] == 1 for read in schedule.get(left).accesses):
        AutoInline().apply(schedule, left)  # If it only copies, the rows are read where they are.
    return [schedule]


def _along_terms(base: Schedule, block: Handle, rows: int) -> Schedule:
    """For weights that are read about once: as they lie, and widened in registers."""
    nest = nest_of(base, block, base.get_loops(block))
    along = contiguous_reduce_axis(nest)
    refusal = ScheduleError(f"packing would not pay for {rows} rows; make the weights constant")
    options = [(each, dot) for each in available(base.target) if (dot := dot_shape(each))]
    options.sort(key=lambda pair: pair[0].instructions / (pair[1].lanes * pair[1].depth))
    for intrinsic, dot in options:
        if not along or along.extent < dot.lanes * dot.depth:
            continue
        schedule, widest = base.copy(), max(nest.spatial, key=lambda axis: axis.extent)
        (size,) = schedule.sample_tile([widest.handle], None, 2 * SUMS, [min(SUMS, widest.extent)])
        home, tile = schedule.split(widest.handle, [None, size])
        steps, lanes, terms = schedule.split(along.handle, [None, dot.lanes, dot.depth])
        others, reducing = (
            [axis.handle for axis in axes if axis not in (widest, along)]
            for axes in (nest.spatial, nest.reducing)
        )
        schedule.reorder(home, *others, *reducing, steps, tile, lanes, terms)
        partials = schedule.rfactor(lanes, -1)
        try:
            schedule.tensorize(lanes, intrinsic.name)
        except ScheduleError as error:
            refusal = error
            continue
        schedule.unroll(tile)
        schedule.reverse_compute_at(block, [home, *others][-1], preserve_unit_loops=True)
        schedule.accumulate_at(partials, [home, *others][-1])
        schedule.set_scope(partials, 0, "local")
        *outputs, fold = schedule.get_loops(block, placed=True)
        for loop in outputs:
            schedule.unroll(loop)
        schedule.vectorize(fold)
        for each in (partials, block):
            schedule.annotate(each, TILING, True)
        return schedule
    raise refusal
