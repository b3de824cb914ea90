"""The CPU's side of `backend.Backend`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tunesmith.backend import Backend, Variant
from tunesmith.ir.expr import Buffer
from tunesmith.ir.operators import Array
from tunesmith.lower.nodes import LoopTree
from tunesmith.lower.variants import joined
from tunesmith.runtime.arrays import as_input
from tunesmith.runtime.binary import Source
from tunesmith.schedule import Schedule
from tunesmith.schedule.schedule import state_of
from tunesmith.targets.cpu import dlight
from tunesmith.targets.cpu.device import Device, pack
from tunesmith.targets.cpu.emitter import emit_module
from tunesmith.targets.cpu.fixed_sizes import fixed_programs
from tunesmith.targets.cpu.formula.estimate import estimate, features
from tunesmith.targets.cpu.lowering import lower
from tunesmith.targets.cpu.native.call import make_function
from tunesmith.targets.cpu.native.loader import set_num_threads
from tunesmith.targets.cpu.rules import order
from tunesmith.targets.cpu.session import Session

__all__ = ["CPU", "set_num_threads"]


class _Cpu:
    rules = staticmethod(order.rules)
    postprocs = staticmethod(order.postprocs)
    default_rules = staticmethod(dlight.rules)
    features = staticmethod(features)
    function = staticmethod(make_function)
    pack = staticmethod(pack)
    session = staticmethod(Session)
    device = staticmethod(Device)

    def cycles(self, schedule: Schedule) -> float:
        return estimate(schedule).cycles

    def emit(self, schedule: Schedule, variants: Sequence[Variant] = ()) -> Source:
        workload = schedule.workload
        bounds = {size.name: size.high for size in workload.sizes}
        others = [
            *(each for variant in variants for each in _programs(variant)),
            *fixed_programs(Variant(schedule, bounds)),
        ]
        program = joined(lower(state_of(schedule)), others)
        llvm_ir, workspace_bytes, packing = emit_module(program, workload.inputs + workload.outputs)
        return Source(llvm_ir, workspace_bytes, workload, program.target, packing)

    def host_array(self, value: Any, buffer: Buffer, label: str) -> Array:
        return as_input(value, buffer, label, copy=True)


def _programs(variant: Variant) -> list[tuple[LoopTree, Mapping[str, int]]]:
    return [*fixed_programs(variant), (lower(state_of(variant.schedule)), variant.sizes)]


CPU: Backend = _Cpu()
