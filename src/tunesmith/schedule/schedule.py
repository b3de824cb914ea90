"""The schedule that users hold: every family of primitives, and read-only views."""

from __future__ import annotations

import html
from typing import Any

from tunesmith.schedule.primitives.annotations import AnnotationPrimitives
from tunesmith.schedule.primitives.caches import Caches
from tunesmith.schedule.primitives.contractions import Contractions
from tunesmith.schedule.primitives.inlining import Inlining
from tunesmith.schedule.primitives.lookup import Lookups
from tunesmith.schedule.primitives.loops import Loops
from tunesmith.schedule.primitives.operands import Operands
from tunesmith.schedule.primitives.reductions import Reductions
from tunesmith.schedule.primitives.sampling import Sampling
from tunesmith.schedule.primitives.storage import StoragePrimitives
from tunesmith.schedule.primitives.tables import Tables
from tunesmith.schedule.primitives.tensorizing import Tensorizing
from tunesmith.schedule.state import ROOT, State
from tunesmith.schedule.trace import Handle
from tunesmith.schedule.views import BlockView, LoopView


class Schedule(
    Lookups,
    Sampling,
    Loops,
    Contractions,
    Tensorizing,
    Operands,
    Inlining,
    Caches,
    Reductions,
    StoragePrimitives,
    Tables,
    AnnotationPrimitives,
):
    """How a workload is computed. Primitives change it, and `print` shows its loop nest.

    A primitive that could change the result raises `ScheduleError`, and changes nothing.
    """

    @property
    def root(self) -> BlockView:
        """A view of the block that stands for the whole program."""
        return BlockView(self._state, ROOT)

    @property
    def blocks(self) -> list[BlockView]:
        """A view of each block that computes a stage, in order."""
        state = self._state
        return [BlockView(state, n) for n, block in state.blocks.items() if block.init_of is None]

    def find(self, view: BlockView) -> BlockView | None:
        """The block of an earlier view as it is now, or None if it is gone."""
        there = view.is_root or view._number in self._state.blocks
        return BlockView(self._state, view._number) if there else None

    def get(self, handle: Handle | str) -> Any:
        """A `LoopView`, a `BlockView`, or the value of a sampled integer."""
        if isinstance(handle, str):
            scratch = self.copy()
            return scratch.get(scratch.get_block(handle))
        if isinstance(handle, Handle) and handle.kind == "value":
            return self._integer(handle, "the handle")
        if isinstance(handle, Handle) and handle.kind == "loop":
            return LoopView(self._state, self._loop(handle))
        return BlockView(self._state, self._block(handle, root=True))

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
