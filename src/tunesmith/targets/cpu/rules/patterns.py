"""Some loops of a block, with how each moves its accesses. That is what the rules go by."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tunesmith.ir.expr import Buffer
from tunesmith.schedule import Handle, Schedule
from tunesmith.targets.cpu.costs import lanes_for


@dataclass(frozen=True, slots=True)
class Axis:
    """A loop of a block, and how far a step of it moves each access, in elements."""

    handle: Handle
    extent: int
    reduce: bool
    write: float
    reads: tuple[float, ...]
    is_case: bool = False  # its iterations choose among expressions, or have work in common

    @property
    def is_dense(self) -> bool:
        """Whether it steps along some read, and no read jumps."""
        return any(self.reads) and all(abs(stride) <= 1 for stride in self.reads)

    def continues(self, inner: Axis) -> bool:
        """Whether a step of this loop goes where one more step of `inner` would."""
        outer, steps = (self.write, *self.reads), (inner.write, *inner.reads)
        return all(a == b * inner.extent for a, b in zip(outer, steps))


@dataclass(frozen=True, slots=True)
class Nest:
    """Some loops of a block, outermost first."""

    axes: tuple[Axis, ...]
    buffers: tuple[Buffer, ...]  # of each read
    lanes: int

    @property
    def spatial(self) -> list[Axis]:
        return [axis for axis in self.axes if not axis.reduce]

    @property
    def reducing(self) -> list[Axis]:
        return [axis for axis in self.axes if axis.reduce]


def nest_of(schedule: Schedule, block: Handle, loops: Sequence[Handle]) -> Nest:
    """How some of a block's loops move its accesses, were its buffers dense."""
    view, axes = schedule.get(block), []
    periods = view.periods
    for handle in loops:
        depth = view.loops.index(loop := schedule.get(handle))
        reads = tuple(read.strides[depth] for read in view.accesses)
        axis, write = view.axes[depth], view.write.strides[depth]
        case = axis is not None and axis < len(periods) and 1 < loop.extent <= periods[axis]
        axes.append(Axis(handle, loop.extent, loop.is_reduction, write, reads, case))
    buffers = tuple(read.buffer for read in view.accesses)
    return Nest(tuple(axes), buffers, lanes_for(view, schedule.target))


def split_at_divisions(schedule: Schedule, block: Handle, loops: Sequence[Handle]) -> list[Handle]:
    """Split spatial loops where an index divides them, so that the pieces move accesses evenly."""
    view = schedule.get(block)
    divisors, pieces = view.divisors[: len(view.shape)], list[Handle]()
    if not any(divisors):
        return list(loops)
    axes = dict(zip(view.loops, view.axes))
    for handle in loops:
        loop = schedule.get(handle)
        axis, edges = axes[loop], list[int]()
        for divisor in reversed(divisors[axis]) if axis in range(len(divisors)) else ():
            if 1 < divisor < loop.extent and not (edges and edges[-1] % divisor):
                edges.append(divisor)
        factors = [edge // inner for edge, inner in zip(edges, [*edges[1:], 1])]
        pieces += schedule.split(handle, [None, *factors]) if factors else [handle]
    return pieces
