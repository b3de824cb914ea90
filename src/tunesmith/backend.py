"""All that differs between kinds of target. Nothing outside `targets` asks which kind it has."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from tunesmith.target import Target, TargetLike, as_target

if TYPE_CHECKING:
    from tunesmith.dlight import ScheduleRule
    from tunesmith.runtime.binary import Binary, Source
    from tunesmith.runtime.constants import Bound
    from tunesmith.schedule import Schedule
    from tunesmith.space import Postproc, Rule


class Features(NamedTuple):
    """What a target's formula makes of a schedule, for a cost model."""

    cycles: float
    work: float  # the workload's instructions for each thread, whatever the schedule
    counts: list[float]  # as many for any schedule, and of one meaning for any shape


class Loaded(Protocol):
    """A kernel's code, ready to run on unchecked memory. Both methods return its status."""

    def run(
        self, addresses: Sequence[int], workspace: int, repeats: int = 1, packed: int | None = None
    ) -> int: ...

    def pack(self, addresses: Sequence[int], workspace: int, packed: int) -> int: ...


class Backend(Protocol):
    """One kind of target: its rules, its formula, its emitter and its loader."""

    def rules(self) -> list[Rule]:
        """Those that make its design spaces, in their order."""

    def postprocs(self) -> list[Postproc]:
        """Those that finish each candidate."""

    def default_rules(self) -> list[ScheduleRule]:
        """Those that give schedules with no measuring, in their order."""

    def cycles(self, schedule: Schedule) -> float:
        """About how long a schedule takes."""

    def features(self, schedule: Schedule) -> Features:
        """That estimate, with the counts that it rests on."""

    def emit(self, schedule: Schedule) -> Source:
        """Lower a schedule, and write its LLVM IR."""

    def load(self, binary: Binary) -> Loaded:
        """Make a binary runnable in this process."""

    def function(self, binary: Binary, bound: Bound) -> Callable[..., Any]:
        """A binary as `function(*inputs, out=None, copy=True)`, which checks its arguments."""

    def set_threads(self, count: int) -> None:
        """Let loaded kernels use so many threads."""


def backend_of(target: TargetLike) -> Backend:
    """The backend of a target, or of the host."""
    return _backend(Target.kind if target is None else as_target(target).kind)


@functools.cache
def _backend(kind: str) -> Backend:
    # A backend builds on nearly every package, and those come here to find it.
    backend: Backend = getattr(import_module(f"tunesmith.targets.{kind}.backend"), kind.upper())
    return backend
