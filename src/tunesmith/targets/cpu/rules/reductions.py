"""The rule that runs a reduction's terms in vector lanes."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from math import prod

from tunesmith.errors import ScheduleError
from tunesmith.schedule import Handle, Schedule
from tunesmith.schedule.primitives.annotations import TILING
from tunesmith.space.patterns import is_untiled
from tunesmith.space.restating import SHORT_AXIS
from tunesmith.targets.cpu.rules.patterns import Axis, Nest, nest_of
from tunesmith.targets.cpu.rules.registers import sample_register_tile, sharing_axes


def contiguous_reduce_axis(nest: Nest) -> Axis | None:
    """The reduce loop along which every read is contiguous or still, if it can fill some lanes."""
    dense = [axis for axis in nest.reducing if axis.is_dense and axis.extent > 1]
    dense = dense or [axis for axis in nest.reducing if _channels(nest, axis)]
    best = max(reversed(dense), key=lambda axis: axis.reads.count(1), default=None)
    if best is None:
        return None
    run = best.extent * prod(a.extent for a in nest.reducing if a.continues(best))
    return best if run >= nest.lanes else None


def _channels(nest: Nest, along: Axis) -> list[Axis]:
    """The short loops of a long reduction that fill the gaps between its terms, if some do."""
    short = [axis for axis in nest.spatial if 1 < axis.extent <= SHORT_AXIS and 1 in axis.reads]

    def fills(read: int, stride: float) -> bool:
        return any(axis.reads[read] == 1 and axis.extent == stride for axis in short)

    strided = [(read, stride) for read, stride in enumerate(along.reads) if abs(stride) > 1]
    long = along.extent >= SHORT_AXIS * nest.lanes
    return short[-2:] if long and strided and all(fills(*each) for each in strided) else []


@dataclass(frozen=True, slots=True)
class VectorizeReduction:
    """Runs a contiguous reduction in vector lanes, with several accumulators for a few outputs.

    The lanes' partial results stay in registers, and are folded once at the end.
    """

    def apply(self, schedule: Schedule, block: Handle) -> list[Schedule]:
        view = schedule.get(block)
        if view.is_reduction and is_untiled(view):
            with contextlib.suppress(ScheduleError), schedule.atomic():
                _vectorize(schedule, block)
        return [schedule]


def _slides(nest: Nest, along: Axis) -> bool:
    """Whether neighbouring outputs have overlapping windows. Lanes across those need no fold."""
    last = nest.spatial[-1:]
    return any(
        axis.is_dense
        and axis.extent >= 2 * nest.lanes
        and all(own == 1 for own, term in zip(axis.reads, along.reads) if term)
        for axis in last
    )


def _vectorize(schedule: Schedule, block: Handle) -> None:
    nest = nest_of(schedule, block, schedule.get_loops(block, placed=True))
    along = contiguous_reduce_axis(nest)
    if along is None or _slides(nest, along):
        return
    others = [axis.handle for axis in nest.reducing if axis is not along]
    if before := next((a for a in nest.reducing if a.extent > 1 and a.continues(along)), None):
        others.remove(before.handle)
        schedule.reorder(*others, before.handle, along.handle)
        fused = schedule.fuse(before.handle, along.handle)
        (along,) = nest_of(schedule, block, [fused]).axes

    wide = [axis for axis in nest.spatial if axis.extent > 1]
    cases = sharing_axes(schedule.get(block), wide) or _channels(nest, along)
    rows = cases or [axis for axis in wide if not all(axis.reads)][-2:]
    outer = {axis: axis.handle for axis in nest.spatial}
    *sizes, width = sample_register_tile(schedule, block, [*rows, along], nest.lanes, cases)
    tile = []
    for axis, size in zip(rows, sizes):
        outer[axis], inner = schedule.split(axis.handle, [None, size])
        tile.append(inner)
    steps, lanes = schedule.split(along.handle, [None, width])
    inside = [lanes, *tile] if cases else [*tile, lanes]
    schedule.reorder(*outer.values(), *others, steps, *inside)
    home = list(outer.values())[-1] if outer else schedule.add_unit_loop([*others, steps][0])

    partials = schedule.rfactor(lanes, -1)
    schedule.reverse_compute_at(block, home, preserve_unit_loops=True)
    for output in range(len(schedule.get(partials).writes)):
        schedule.set_scope(partials, output, "local")
    *outputs, fold = schedule.get_loops(block, placed=True)
    for loop in tile + outputs:
        schedule.unroll(loop)
    schedule.vectorize(lanes)
    schedule.vectorize(fold)
    schedule.annotate(partials, TILING, True)
