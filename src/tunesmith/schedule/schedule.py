"""The schedule that users hold: every family of primitives, and read-only views."""

from __future__ import annotations

import copy
import html
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tunesmith.ir.access import buffers_read
from tunesmith.ir.expr import Buffer
from tunesmith.schedule.annotations import Annotating
from tunesmith.schedule.caches import Caches
from tunesmith.schedule.inlining import Inlining
from tunesmith.schedule.lookup import Lookups
from tunesmith.schedule.loops import Loops
from tunesmith.schedule.reductions import Reductions
from tunesmith.schedule.sampling import Sampling
from tunesmith.schedule.state import State
from tunesmith.schedule.storage import Storing
from tunesmith.schedule.tables import Tables
from tunesmith.schedule.trace import Handle
from tunesmith.schedule.tracer import ROOT


@dataclass(frozen=True, slots=True)
class LoopView:
    """A loop as it was when `Schedule.get` was called."""

    name: str
    extent: int
    kind: str  # serial, parallel, vectorized or unrolled
    is_reduction: bool
    annotations: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class BlockView:
    """A block as it was when `Schedule.get` was called. Buffers have a name, shape and dtype."""

    name: str
    reads: tuple[Buffer, ...]
    writes: tuple[Buffer, ...]
    is_reduction: bool
    is_output: bool
    annotations: Mapping[str, Any]


class Schedule(Lookups, Sampling, Loops, Inlining, Caches, Reductions, Storing, Tables, Annotating):
    """How a workload is computed. Primitives change it, and `print` shows its loop nest.

    A primitive that could change the result raises `ScheduleError`, and changes nothing.
    """

    def get(self, handle: Handle | str) -> Any:
        """A `LoopView`, a `BlockView`, or the value of a sampled integer."""
        if isinstance(handle, str):
            scratch = self.copy()
            return scratch.get(scratch.get_block(handle))
        state = self._state
        if isinstance(handle, Handle) and handle.name[0] == "v":
            return self._integer(handle, "the handle")
        if isinstance(handle, Handle) and handle.name[0] == "l":
            loop = state.loops[self._loop(handle)]
            notes = copy.deepcopy(loop.annotations)
            return LoopView(loop.name, loop.extent, loop.kind, loop.reduce, notes)
        number = self._block(handle, root=True)
        if number == ROOT:
            buffers = (self.workload.inputs, self.workload.outputs)
            return BlockView("root", *buffers, False, False, copy.deepcopy(state.annotations))
        block = state.blocks[number]
        computes = block.init_of is None
        stage = block.stage if block.init_of is None else state.blocks[block.init_of].stage
        return BlockView(
            block.name,
            buffers_read(stage) if computes else (),
            stage.outputs,
            computes and stage.reducer is not None,
            state.is_output(number),
            copy.deepcopy(block.annotations),
        )

    def __str__(self) -> str:
        from tunesmith.lower import describe

        return describe(self._state)

    def __repr__(self) -> str:
        return f"<Schedule of {self.workload.name!r} for {self.target}>"

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(str(self))}</pre>"


def state_of(schedule: Schedule) -> State:
    """A schedule's present state, for the packages that read it."""
    return schedule._state


def number_of(schedule: Schedule, handle: Handle) -> int:
    """The number by which the state knows a block or a loop."""
    return schedule._subjects[handle]
