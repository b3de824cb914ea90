"""The access patterns that rules go by. No rule sees anything else of a workload."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from tunesmith.ir.access import accesses, arithmetic, dense_strides, lanes_for, points
from tunesmith.ir.expr import Buffer, Expr, Op, Var
from tunesmith.ir.index import Index, as_index, combination, is_structured, variables
from tunesmith.ir.stage import Stage
from tunesmith.schedule import Handle, Schedule
from tunesmith.schedule.schedule import number_of, state_of
from tunesmith.schedule.state import Block

# The stride of a loop that moves an index in no regular way.
SCATTERED = 1000.0


def slopes(index: Index) -> dict[Var, float]:
    """How far a step of each variable moves an index, on average."""
    found: dict[Var, float] = {}
    for atom, n in index.terms.items():
        if type(atom) is Var:
            found[atom] = found.get(atom, 0) + n
        else:
            for variable, slope in _atom_slopes(atom).items():
                found[variable] = found.get(variable, 0) + n * slope
    return found


@functools.lru_cache(maxsize=1 << 12)
def _atom_slopes(atom: Expr) -> dict[Var, float]:
    if isinstance(atom, Op) and is_structured(atom):
        a, b = map(as_index, atom.args)
        scale = 1 / b.const if atom.name == "floordiv" else 1
        return {variable: slope * scale for variable, slope in (slopes(b) | slopes(a)).items()}
    return dict.fromkeys(variables(atom), SCATTERED)


def has_reuse(stage: Stage) -> bool:
    """Whether a reduction reads some element for several of its outputs."""
    axes = [axis for axis in stage.axes if axis.extent > 1]
    used = (frozenset().union(*map(variables, access.indices)) for access in accesses(stage))
    return stage.reducer is not None and any(not each.issuperset(axes) for each in used)


def point_cost(stage: Stage) -> float:
    """About how many instructions one point of a stage takes, its loads included."""
    return arithmetic(stage) + len(accesses(stage))


@functools.lru_cache(maxsize=1 << 10)
def work(stage: Stage) -> float:
    """About how many scalar instructions all of a stage takes."""
    return points(stage) * (point_cost(stage) + 1)


def handle_of(schedule: Schedule, number: int) -> Handle:
    """A handle for a block of the state."""
    original = number < len(schedule.workload.indexed)
    return schedule.get_block(number if original else state_of(schedule).blocks[number].name)


def block_of(schedule: Schedule, handle: Handle) -> Block | None:
    """The state's block for a handle. The root has none."""
    return state_of(schedule).blocks.get(number_of(schedule, handle))


@dataclass(frozen=True, slots=True)
class Axis:
    """A loop of a block, and how far a step of it moves each access, in elements."""

    handle: Handle
    extent: int
    reduce: bool
    write: float
    reads: tuple[float, ...]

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
    state = state_of(schedule)
    found = state.blocks[number_of(schedule, block)]
    stage, bindings = found.stage, state.bindings(found)
    written = zip(map(bindings.__getitem__, stage.axes), dense_strides(stage.outputs[0].shape))
    write = slopes(combination(written))
    reads = [slopes(in_loops(access.offset, bindings)) for access in accesses(stage)]
    axes = []
    for handle in loops:
        loop = state.loops[number_of(schedule, handle)]
        digit = next((d for d in reversed(loop.digits) if d.extent > 1), loop.digits[-1])
        strides = tuple(read.get(digit, 0) for read in reads)
        axes.append(Axis(handle, loop.extent, loop.reduce, write.get(digit, 0), strides))
    buffers = tuple(access.buffer for access in accesses(stage))
    return Nest(tuple(axes), buffers, lanes_for(stage, state.target))


def in_loops(index: Index, bindings: dict[Var, Index]) -> Index:
    """An index in terms of loops. An opaque part stands as a jump in each axis that it uses."""
    opaque = [a for a in index.terms if type(a) is not Var and not is_structured(a)]
    jumps = [(bindings[axis], int(SCATTERED)) for atom in opaque for axis in variables(atom)]
    plain = index.substitute(bindings)
    return combination([(plain, 1), *jumps]) if jumps else plain
