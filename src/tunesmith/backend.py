"""What each kind of target provides: its rules, formula, emitter, calls and device."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from tunesmith.target import Target, TargetLike, as_target

if TYPE_CHECKING:
    from tunesmith.dlight import ScheduleRule
    from tunesmith.ir.expr import Buffer
    from tunesmith.ir.operators import Array
    from tunesmith.runtime.binary import Binary, Source
    from tunesmith.runtime.constants import Bound
    from tunesmith.runtime.program import Program, Session
    from tunesmith.schedule import Schedule
    from tunesmith.space import Postproc, Rule


class Features(NamedTuple):
    """What a target's formula makes of a schedule, for a cost model."""

    cycles: float
    work: float  # the workload's instructions for each thread, whatever the schedule
    counts: list[float]  # as many for any schedule, and of one meaning for any shape
    correction: float = 1  # the factor in `cycles` that is a trained model's, and not the formula's


class Variant(NamedTuple):
    """A schedule of `workload.up_to(sizes)`."""

    schedule: Schedule
    sizes: Mapping[str, int]


class Call(NamedTuple):
    """The addresses of a call's memory, where its kernel runs. Nothing checks them."""

    arrays: tuple[int, ...]  # the inputs, and then the outputs
    workspace: int
    packed: int


class Loaded(Protocol):
    """A kernel's code, ready to be timed. A status is 0, or 1 if an index was out of range."""

    def pack(self, where: Call) -> int:
        """Do the work on its constants, which the other methods leave out. Returns the status."""

    def run(self, where: Call) -> tuple[int, float]:
        """One call's status and seconds."""

    def burst(self, where: Call, repeats: int) -> float:
        """Seconds per call, of about so many in a row."""

    def cold(self, where: Call, regions: Iterable[tuple[int, int]]) -> float:
        """The seconds of a call that finds these addresses and sizes in no cache."""


class Mirror(Protocol):
    """The host's bytes where kernels reach them, which may be in place."""

    address: int

    def push(self) -> None:
        """Let kernels see all that the host has written."""

    def pull(self, start: int, stop: int) -> None:
        """Let the host see what kernels have written to some of the bytes."""


class Device(Protocol):
    """Where a worker runs kernels."""

    def mirror(self, memory: Array) -> Mirror: ...

    def load(self, binary: Binary) -> Loaded: ...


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

    def emit(self, schedule: Schedule, variants: Sequence[Variant] = ()) -> Source:
        """Lower a schedule, and write its LLVM IR. The first variant that fits a call serves it."""

    def function(self, binary: Binary, bound: Bound) -> Callable[..., Any]:
        """A binary as `function(*inputs, out=None, copy=True)`, which checks its arguments."""

    def host_array(self, value: Any, buffer: Buffer, label: str) -> Array:
        """The values of an input, on the host. `label` names it in errors."""

    def pack(self, binary: Binary, arrays: Mapping[int, Array | None]) -> Array | None:
        """What a kernel makes of its constants, unless that must wait for its first call."""

    def session(self, program: Program) -> Session:
        """A compiled model, ready to be run."""

    def device(self, target: Target, cold: bool) -> Device:
        """This process's part of the target, set up for timing, if `cold` with empty caches."""


def backend_of(target: TargetLike) -> Backend:
    """The backend of a target, or of the host."""
    return _backend(Target.kind if target is None else as_target(target).kind)


@functools.cache
def _backend(kind: str) -> Backend:
    # A backend builds on nearly every package, and those come here to find it.
    backend: Backend = getattr(import_module(f"tunesmith.targets.{kind}.backend"), kind.upper())
    return backend
