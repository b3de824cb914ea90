"""The CPU's side of `backend.Backend`."""

from __future__ import annotations

from tunesmith.backend import Backend
from tunesmith.runtime.binary import Source
from tunesmith.schedule import Schedule
from tunesmith.schedule.schedule import state_of
from tunesmith.targets.cpu import dlight
from tunesmith.targets.cpu.emitter import emit_module
from tunesmith.targets.cpu.formula.estimate import estimate, features
from tunesmith.targets.cpu.lowering import lower
from tunesmith.targets.cpu.native.call import make_function
from tunesmith.targets.cpu.native.loader import load, set_num_threads
from tunesmith.targets.cpu.rules import order

__all__ = ["CPU", "set_num_threads"]


class _Cpu:
    rules = staticmethod(order.rules)
    postprocs = staticmethod(order.postprocs)
    default_rules = staticmethod(dlight.rules)
    features = staticmethod(features)
    load = staticmethod(load)
    function = staticmethod(make_function)

    def cycles(self, schedule: Schedule) -> float:
        return estimate(schedule).cycles

    def emit(self, schedule: Schedule) -> Source:
        llvm_ir, workspace_bytes, packing = emit_module(lower(state_of(schedule)))
        return Source(llvm_ir, workspace_bytes, schedule.workload, schedule.target, packing)

    def set_threads(self, count: int) -> None:
        set_num_threads(count)


CPU: Backend = _Cpu()
