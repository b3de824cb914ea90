"""From a schedule to a kernel."""

from __future__ import annotations

from dataclasses import dataclass

from tunesmith.codegen.compiler import compile_object
from tunesmith.codegen.function import emit_module
from tunesmith.ir.workload import Workload
from tunesmith.lower import lower
from tunesmith.lower.constants import Packing
from tunesmith.runtime.binary import Binary, program_hash
from tunesmith.runtime.kernel import Kernel
from tunesmith.schedule.schedule import Schedule, state_of
from tunesmith.target import Target


@dataclass(frozen=True, slots=True)
class Source:
    """A kernel before LLVM has seen it."""

    llvm_ir: str
    workspace_bytes: int
    workload: Workload
    target: Target
    packing: Packing | None = None

    @property
    def program(self) -> str:
        return program_hash(self.llvm_ir)


def emit_source(schedule: Schedule) -> Source:
    """Lower a schedule, and write its LLVM IR."""
    llvm_ir, workspace_bytes, packing = emit_module(lower(state_of(schedule)))
    return Source(llvm_ir, workspace_bytes, schedule.workload, schedule.target, packing)


def compile_source(source: Source) -> Binary:
    """Have LLVM make the object code."""
    code, workload = compile_object(source.llvm_ir, source.target), source.workload
    return Binary(
        code,
        source.llvm_ir,
        workload.inputs,
        workload.outputs,
        source.workspace_bytes,
        source.target,
        source.packing,
    )


def build(schedule: Schedule | Workload, target: Target | None = None) -> Kernel:
    """A kernel of exactly this schedule, or of a workload's plain loop nest.

    The target is the schedule's unless one is given.
    """
    if not isinstance(schedule, Schedule):
        schedule = Schedule(schedule, target=target)
    elif target not in (None, schedule.target):
        trace, schedule = schedule.trace, Schedule(schedule.workload, target=target)
        trace.apply_to_schedule(schedule)
    return Kernel(compile_source(emit_source(schedule)))
