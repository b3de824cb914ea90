"""The rule for sums over weights of a few bits, which are never unpacked as a whole."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

from tunesmith.errors import ScheduleError
from tunesmith.ir.dtypes import is_float
from tunesmith.schedule import BlockView, Handle, Schedule
from tunesmith.schedule.primitives.annotations import INLINE_RULE, TILING
from tunesmith.schedule.views import AccessView
from tunesmith.space.patterns import has_reuse, is_open, is_untiled
from tunesmith.targets.cpu.rules.patterns import Axis, Nest, nest_of
from tunesmith.targets.cpu.rules.sources import private_sources
from tunesmith.targets.cpu.rules.tiling import attach_epilogue, tile_reduction

# Up to so many rows, unpacking again for each tile costs less than a way through the cache.
FEW_ROWS = 8
# Of a tile that unpacks. Each of its vectors also holds a word and a scale in registers.
MAX_ROWS, MAX_VECTORS = 4, 4


@dataclass(frozen=True, slots=True)
class UnpackFields:
    """Puts a word of weights in each lane, so that a shift unpacks a whole vector of them.

    A few rows use those vectors as they come. For more rows they fill a panel in the cache, which
    is tiled as any matmul's. Constant bytes count as such weights too.
    """

    def apply(self, schedule: Schedule, block: Handle) -> list[Schedule]:
        view = schedule.get(block)
        if (
            view.is_reduction
            and is_untiled(view)
            and has_reuse(view)
            and is_float(view.writes[0].dtype)
        ):
            with contextlib.suppress(ScheduleError):
                constant = _unpack(unpacked := schedule.copy(), block)
                return [unpacked] if constant else [unpacked, schedule]
        return [schedule]


def _decodes(block: BlockView) -> bool:
    """Whether integers lie a few elementwise stages before a block."""
    blocks = [block, *private_sources(block)]
    return any(not is_float(buffer.dtype) for each in blocks for buffer in each.reads)


def _unpack(schedule: Schedule, block: Handle) -> bool:
    """Returns whether the weights are constant. Others are repacked in each call."""
    for each in private_sources(schedule.get(block), _decodes):
        schedule.compute_inline(schedule.get_block(each))
    view = schedule.get(block)
    integers = [read for read in view.accesses if not is_float(read.buffer.dtype)]
    indices = (index for read in view.accesses for index in read.slopes if index)
    if not integers or any(min(index) < len(view.shape) <= max(index) for index in indices):
        raise ScheduleError("it reads no integers, or has a window, whose taps cannot be joined")
    weights: AccessView = max(integers, key=lambda read: read.buffer.nbytes)
    used = {axis for index in weights.slopes for axis in index}
    rows = prod(extent for axis, extent in enumerate(view.shape) if axis not in used)
    bits = 8 if weights.buffer.constant else 4
    words, *others = schedule.repack_bits(block, bits, rows > FEW_ROWS)
    view, packed = schedule.get(block), schedule.get(words)
    panels = [each for each in others if is_float(schedule.get(each).writes[0].dtype)]
    reader = schedule.get(panels[0]) if panels else view
    (read,) = (each for each in reader.accesses if each.buffer in packed.writes)
    count = round(1 / max(read.slopes[-1].values(), default=1))  # of the fields in a word
    divisors = (n for each in reader.divisors for n in each if n % count == 0)
    group = min((n for n in divisors if n > count), default=count)
    sizes = [None, group // count, count]
    if panels:
        _through_panels(schedule, block, panels, sizes)
    else:
        _in_registers(schedule, block, sizes)
    return weights.buffer.constant


def _columns(schedule: Schedule, block: Handle, nest: Nest) -> Axis:
    """The last loop that moves the words, or what comes of them."""
    made = {buffer for each in schedule.get(block).producers for buffer in each.writes}
    read = max(
        range(len(nest.buffers)), key=lambda n: (nest.buffers[n] in made, nest.buffers[n].nbytes)
    )
    columns = [axis for axis in nest.spatial if axis.reads[read]]
    if not columns or columns[-1].extent < nest.lanes:
        raise ScheduleError("the weights have too few columns to fill a vector")
    return columns[-1]


def _in_registers(schedule: Schedule, block: Handle, sizes: Sequence[int | None]) -> None:
    nest = nest_of(schedule, block, schedule.get_loops(block))
    vector = _columns(schedule, block, nest)
    rows = sorted((a for a in nest.spatial if a is not vector), key=lambda a: a.extent)[-1:]
    height = min([MAX_ROWS, *(axis.extent for axis in rows)]) if rows else 1
    room = schedule.target.registers - 4
    width = min(nest.lanes * min(room // (height + 2), MAX_VECTORS), vector.extent)
    tiled = [*rows, vector]
    units, suggested = [1] * len(rows) + [nest.lanes], [height] * len(rows) + [width]
    tile = schedule.sample_tile([axis.handle for axis in tiled], units, room, suggested)
    cuts = [schedule.split(axis.handle, [None, size]) for axis, size in zip(tiled, tile)]
    outer, inner = zip(*cuts)
    terms = schedule.split(nest.reducing[0].handle, sizes)
    batch = (axis.handle for axis in nest.spatial if axis not in tiled)
    schedule.reorder(outer[-1], *batch, *outer[:-1], *terms, *inner)
    for loop in (terms[-1], *inner[:-1]):
        schedule.unroll(loop)
    schedule.vectorize(inner[-1])
    schedule.accumulate_at(block, outer[0])
    schedule.annotate(block, TILING, True)
    attach_epilogue(schedule, block, outer[0], inner[-1])
    _pack_lanes(schedule, block, outer[-1])


def _through_panels(
    schedule: Schedule, block: Handle, weights: list[Handle], sizes: Sequence[int | None]
) -> None:
    *spatial, terms = schedule.get_loops(block)
    loops = [*spatial, *schedule.split(terms, [None, prod(filter(None, sizes))])]
    nest = nest_of(schedule, block, loops)
    panels = tile_reduction(schedule, block, nest, _columns(schedule, block, nest))
    for each in weights:
        copy = schedule.pack(block, schedule.get(each).writes[0], panels)
        schedule.compute_inline(each)
        *outer, lanes = schedule.get_loops(copy, placed=True)
        rank = len(schedule.get(copy).shape)
        axes = schedule.get(copy).axes[-len(outer) - 1 : -1]
        if rank - 2 in axes:
            steps = schedule.split(outer.pop(axes.index(rank - 2)), sizes)
            schedule.reorder(*outer, *steps, lanes)
            schedule.unroll(steps[-1])
        _pack_lanes(schedule, copy, panels, nest.lanes)
    _pack_lanes(schedule, block, panels, nest.lanes)


def _pack_lanes(schedule: Schedule, block: Handle, loop: Handle, lanes: int = 0) -> None:
    """Pack what a block's lanes read: constants whole, and the rest under a loop.

    With `lanes`, constants lie in strips of that width, which suit any tiles and panels.
    """
    view = schedule.get(block)
    depth = [each.kind for each in view.loops].index("vectorized")
    made = {buffer: each for each in view.producers for buffer in each.writes}
    for buffer in view.reads:
        read, *more = (read for read in view.accesses if read.buffer is buffer)
        source = made.get(buffer)
        if more or not read.strides[depth] or (source and source.depth):
            continue
        constant = source.is_constant if source else buffer.constant
        columns = [n for n, index in enumerate(read.slopes) if index.get(view.axes[depth]) == 1]
        if constant and lanes and columns:
            if source and source in private_sources(view, depth=1):
                copy = schedule.get_block(source)
            else:
                copy = schedule.cache_read(block, buffer, "global")
            schedule.transform_layout(copy, ("write", 0), partial(_in_strips, columns[0], lanes))
            schedule.annotate(copy, TILING, True)
            continue
        copy = schedule.pack(block, buffer, None if constant else loop)
        schedule.annotate(copy, TILING, True)
        if source and is_open(source) and not source.is_reduction:
            _place_before(schedule, schedule.get_block(source), copy)


def _in_strips(column: int, width: int, *at: Any) -> tuple[Any, ...]:
    return at[column] // width, *at[:column], *at[column + 1 :], at[column] % width


def _place_before(schedule: Schedule, source: Handle, copy: Handle) -> None:
    """Inlined, a source would be gathered. So it makes a few rows, which the copy then turns."""
    loops = schedule.get_loops(copy)
    marked = [schedule.get(loop).kind for loop in loops].index("vectorized")
    with contextlib.suppress(ScheduleError), schedule.atomic():
        if marked > 1:
            schedule.compute_at(source, loops[marked - 2], preserve_unit_loops=True)
            schedule.annotate(source, INLINE_RULE, "disable")
