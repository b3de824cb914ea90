"""Read-only views of a schedule's blocks and loops. They are all that a rule sees of it.

A view shows the schedule as it was when the view was made. Looking records nothing in the trace.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Any

from tunesmith.forking import cached_property
from tunesmith.ir import access, cases
from tunesmith.ir.access import Access, Operations, in_loops, slopes
from tunesmith.ir.expr import Buffer, Op, Var, walk
from tunesmith.ir.folding import live_share
from tunesmith.ir.index import as_index, bounds, variables
from tunesmith.ir.operators import SLOW
from tunesmith.ir.scans import axis_order, moves
from tunesmith.ir.sizes import is_sized
from tunesmith.ir.sparse import sparsity
from tunesmith.ir.stage import Stage
from tunesmith.rewrite.shrinking import in_16_bits
from tunesmith.rewrite.tables import table_candidates
from tunesmith.schedule.region import Span, Window, compute_locations, read_region, sliding
from tunesmith.schedule.state import ROOT, State


@dataclass(frozen=True, repr=False)
class LoopView:
    """A loop. Two views are equal if they are of the same one."""

    _state: State = field(compare=False)
    _number: int

    @property
    def name(self) -> str:
        return self._state.loops[self._number].name

    @property
    def extent(self) -> int:
        """If it depends on sizes, the greatest that it can be."""
        return int(self._state.loops[self._number].extent)

    @property
    def is_sized(self) -> bool:
        """Whether its extent depends on sizes."""
        return is_sized(self._state.loops[self._number].extent)

    @property
    def kind(self) -> str:
        """`serial`, `parallel`, `vectorized`, `unrolled`, `tensorized`, or the axis that it has."""
        return self._state.loops[self._number].kind

    @property
    def is_reduction(self) -> bool:
        return self._state.loops[self._number].reduce

    @property
    def annotations(self) -> Mapping[str, Any]:
        return _copied(self._state.loops[self._number].annotations)

    @property
    def blocks(self) -> list[BlockView]:
        """Those inside it, in order."""
        return [BlockView(self._state, number) for number in self._state.under(self._number)]

    def __repr__(self) -> str:
        return f"<{self.kind} loop {self.name} of extent {self.extent}>"


@dataclass(frozen=True, repr=False)
class AccessView:
    """One place where a block reads or writes a buffer."""

    _block: BlockView
    _access: Access

    @property
    def buffer(self) -> Buffer:
        return self._access.buffer

    @cached_property
    def slopes(self) -> list[dict[int, float]]:
        """For each index, how far a step of each axis moves it. Reduce axes are numbered last."""
        axes = {axis: n for n, axis in enumerate(self._block._axes)}
        return [{axes[a]: n for a, n in slopes(index).items()} for index in self._access.indices]

    @property
    def is_pointwise(self) -> bool:
        """Whether its indices are the block's own spatial axes."""
        return self._access.indices == tuple(map(as_index, self._block._stage.axes))

    @cached_property
    def strides(self) -> list[float]:
        """How many elements a step of each of the block's loops moves it, on average."""
        block = self._block
        moves = slopes(in_loops(self._access.offset, block._bindings))
        return [moves.get(digit, 0) for digit in block._steps]

    def __repr__(self) -> str:
        return f"<access to {self.buffer.name} with strides {self.strides}>"


@dataclass(frozen=True, slots=True)
class Region:
    """What a block computes in one iteration of a loop."""

    shape: tuple[int, ...]
    window: Window | None  # if the next iteration's overlaps it, further along one axis


@dataclass(frozen=True, slots=True)
class Table:
    """Arithmetic on a block's axes alone, which `cache_index` could look up."""

    size: int
    operations: frozenset[tuple[str, str]]  # each one's name and type


@dataclass(frozen=True, repr=False)
class BlockView:
    """A block. Two views are equal if they are of the same one. `get_block` takes one."""

    _state: State = field(compare=False)
    _number: int

    @property
    def name(self) -> str:
        return "root" if self.is_root else self._state.blocks[self._number].name

    @property
    def is_root(self) -> bool:
        """The root block has only a name, annotations, `reads` and `writes`."""
        return self._number == ROOT

    @property
    def annotations(self) -> Mapping[str, Any]:
        return _copied(
            (self._state if self.is_root else self._state.blocks[self._number]).annotations
        )

    @property
    def reads(self) -> tuple[Buffer, ...]:
        """Buffers, each with a `name`, `shape` and `dtype`."""
        if self.is_root:
            return self._state.workload.inputs
        return access.buffers_read(self._stage) if self._computes else ()

    @property
    def writes(self) -> tuple[Buffer, ...]:
        return self._state.workload.outputs if self.is_root else self._stage.outputs

    @property
    def is_reduction(self) -> bool:
        return self._computes and self._stage.reducer is not None

    @property
    def is_scan(self) -> bool:
        return self._computes and self._stage.scan is not None

    @property
    def is_output(self) -> bool:
        return not self.is_root and self._state.is_output(self._number)

    @property
    def is_constant(self) -> bool:
        """Whether it works on constants alone, so that binding those computes it once."""
        pending, seen = [self], {self}
        while pending:
            block = pending.pop()
            made = {buffer for producer in block.producers for buffer in producer.writes}
            if not block.reads or not all(b.constant or b in made for b in block.reads):
                return False
            pending += set(block.producers) - seen
            seen.update(pending)
        return not self.is_output

    # What it computes

    @property
    def shape(self) -> tuple[int, ...]:
        """The extents of its spatial axes, at the greatest sizes."""
        return tuple(map(int, self._stage.outputs[0].shape))

    @property
    def reduce_shape(self) -> tuple[int, ...]:
        return tuple(int(axis.extent) for axis in self._stage.reduce_axes)

    @property
    def points(self) -> int:
        """The product of all those extents."""
        return access.points(self._stage)

    @property
    def item_size(self) -> int:
        """The bytes of the widest data that it works on."""
        return access.item_size(self._stage)

    @property
    def lane_size(self) -> int:
        """That, once integers are worked on in as few bits as their ranges allow."""
        return access.item_size(in_16_bits(self._stage))

    @property
    def operations(self) -> Operations:
        """How many of each operation a point does on data, by name and type."""
        return access.operations(self._stage)

    @property
    def is_costly(self) -> bool:
        """Whether one of those takes many instructions, as a division or `exp` does."""
        return any(name in SLOW for name, _ in self.operations)

    @cached_property
    def accesses(self) -> list[AccessView]:
        """Its distinct reads, in the order in which they are written."""
        return [AccessView(self, each) for each in access.accesses(self._stage)]

    @cached_property
    def write(self) -> AccessView:
        """Its write, to the first of its buffers."""
        stage = self._stage
        return AccessView(self, Access(stage.outputs[0], tuple(map(as_index, stage.axes))))

    @property
    def divisors(self) -> list[tuple[int, ...]]:
        """For each axis, the constants that it is divided by, in rising order."""
        return [access.divisors(self._stage).get(axis, ()) for axis in self._axes]

    @property
    def periods(self) -> list[int]:
        """For each spatial axis, how many of its points are worth writing out side by side.

        That is more than 1 where they choose among expressions, or have work in common.
        """
        return [cases.periods(self._stage).get(axis, 1) for axis in self._stage.axes]

    @property
    def body(self) -> cases.Body:
        """The `points` of one period of each axis, with their `operations` and `reads`."""
        return cases.by_cases(self._stage)

    @property
    def live_share(self) -> float:
        """About what share of its points the conditions on its axes do not skip."""
        return live_share(self._stage)

    @property
    def ragged_axes(self) -> list[int]:
        """The reduce axes whose ranges come from data, numbered after the spatial ones."""
        return [n for n, axis in enumerate(self._axes) if axis in sparsity(self._stage).ranges]

    @property
    def scattered_axes(self) -> list[int]:
        """The spatial axes on which each term chooses its cell."""
        return [n for n, axis in enumerate(self._axes) if axis in sparsity(self._stage).cells]

    @property
    def limiting_axes(self) -> list[int]:
        """The axes that those ranges and cells depend on. Their loops belong outside."""
        return [n for n, axis in enumerate(self._axes) if axis in sparsity(self._stage).deciders]

    @property
    def ordered_axes(self) -> list[int]:
        """Those along which a scan takes its steps, from the outermost in."""
        return [axis for axis, _ in scan.order] if (scan := self._stage.scan) else []

    @property
    def axis_order(self) -> list[int]:
        """The axis of each spatial loop that it starts with. Only a scan's may be out of turn."""
        return axis_order(self._stage)

    @property
    def independent_axes(self) -> list[int]:
        """The spatial axes along which no point reads another."""
        reads = scan.reads if (scan := self._stage.scan) else ()
        return [axis for axis in range(len(self.shape)) if not moves(reads, axis)]

    @property
    def tables(self) -> list[Table]:
        """Its largest expressions of axes alone."""
        return [
            Table(
                prod(axis.extent for axis in variables(expr)),
                frozenset((x.name, x.dtype) for x in walk([expr]) if isinstance(x, Op)),
            )
            for expr in table_candidates(self._stage, 0)
        ]

    # Where it stands

    @cached_property
    def loops(self) -> list[LoopView]:
        """Those around it, outermost first."""
        return [LoopView(self._state, loop) for loop in self._state.blocks[self._number].loops]

    @cached_property
    def axes(self) -> list[int | None]:
        """For each of those, the axis that it steps one point at a time, if there is one."""
        steps = {
            atom: number
            for number, axis in enumerate(self._axes)
            for atom, n in self._bindings[axis].terms.items()
            if n == 1
        }
        return [steps.get(digit) for digit in self._steps]

    @property
    def sized_steps(self) -> list[int]:
        """How far each of those moves an axis whose extent has a size."""
        sized = (self._bindings[axis] for axis in self._axes if is_sized(axis.extent))
        return [abs(step) for index in sized for step in index.terms.values()]

    @property
    def depth(self) -> int:
        """How many of them it was placed under."""
        block = self._state.blocks[self._number]
        return block.depth_of(block.placed_at)

    @property
    def has_accumulator(self) -> bool:
        return self._state.blocks[self._number].accumulator is not None

    @property
    def has_own_storage(self) -> bool:
        """Whether its buffer has been given a scope or a layout."""
        return self._stage.outputs[0] in self._state.storage

    @property
    def last_stored(self) -> tuple[int, int]:
        """The axis along which its buffer's neighbours in memory lie, and how many of them."""
        layout = self._state.storage_of(self._stage.outputs[0]).layout
        if not layout or len(used := variables(layout.indices[-1])) != 1:
            return len(self.shape) - 1, 1 if layout else self.shape[-1]
        return layout.axes.index(next(iter(used))), bounds(layout.indices[-1])[1] + 1

    @property
    def producers(self) -> list[BlockView]:
        return [BlockView(self._state, number) for number in self._state.producers(self._number)]

    @property
    def consumers(self) -> list[BlockView]:
        return [BlockView(self._state, number) for number in self._state.consumers(self._number)]

    @property
    def locations(self) -> list[int]:
        """The decisions of `sample_compute_location` that are worth trying."""
        if any(block.is_scan for block in (self, *self.consumers)):
            return [ROOT]
        return list(compute_locations(self._state, self._number))

    def region(self, location: int | None = None) -> Region:
        """What it computes at its place, or would at a loop of its first consumer."""
        state, block = self._state, self._state.blocks[self._number]
        if location is None:
            box = [Span(state.resolve(b), d.extent) for b, d in zip(block.bases, block.digits)]
            outer = [n for n in block.loops[: self.depth] if state.loops[n].extent > 1][-1:]
        else:
            consumers = state.consumers(self._number)
            box = read_region(state, block, consumers, location + 1)
            outer = [state.blocks[consumers[0]].loops[location]]
        window = sliding(box, state.loops[outer[0]].digits[-1]) if outer else None
        return Region(
            tuple(int(span.size) for span in box), window if window and window.overlaps else None
        )

    def __repr__(self) -> str:
        return f"<block {self.name!r}>"

    @property
    def _computes(self) -> bool:
        return not self.is_root and self._state.blocks[self._number].init_of is None

    @property
    def _stage(self) -> Stage:
        block = self._state.blocks[self._number]
        return (block if block.init_of is None else self._state.blocks[block.init_of]).stage

    @property
    def _axes(self) -> tuple[Var, ...]:
        return self._stage.axes + self._stage.reduce_axes

    @cached_property
    def _bindings(self) -> Mapping[Var, Any]:
        return self._state.bindings(self._state.blocks[self._number])

    @cached_property
    def _steps(self) -> list[Var]:
        """The fastest digit of each loop."""
        loops = map(self._state.loops.__getitem__, self._state.blocks[self._number].loops)
        return [
            next((d for d in loop.digits[::-1] if d.extent > 1), loop.digits[-1]) for loop in loops
        ]


def _copied(annotations: Mapping[str, Any]) -> Mapping[str, Any]:
    return copy.deepcopy(annotations) if annotations else {}
