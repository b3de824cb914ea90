"""From a schedule to a kernel."""

from __future__ import annotations

from collections.abc import Sequence

from tunesmith.backend import Variant, backend_of
from tunesmith.ir.workload import Workload
from tunesmith.llvm.compiler import compile_object
from tunesmith.runtime.binary import Binary, Source
from tunesmith.runtime.kernel import Kernel
from tunesmith.schedule.schedule import Schedule
from tunesmith.target import TargetLike, as_target


def emit_source(schedule: Schedule, variants: Sequence[Variant] = ()) -> Source:
    """Lower a schedule, and write its LLVM IR."""
    return backend_of(schedule.target).emit(schedule, variants)


def compile_source(source: Source) -> Binary:
    """Have LLVM make the object code."""
    return source.with_code(compile_object(source.llvm_ir, source.target))


def build(schedule: Schedule | Workload, target: TargetLike = None) -> Kernel:
    """A kernel of exactly this schedule, or of a workload's plain loop nest.

    The target is the schedule's unless one is given.
    """
    target = as_target(target) if isinstance(target, str) else target
    if not isinstance(schedule, Schedule):
        schedule = Schedule(schedule, target=target)
    elif target not in (None, schedule.target):
        trace, schedule = schedule.trace, Schedule(schedule.workload, target=target)
        trace.apply_to_schedule(schedule)
    return Kernel(compile_source(emit_source(schedule)))
