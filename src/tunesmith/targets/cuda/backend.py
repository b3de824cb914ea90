"""A GPU's side of `backend.Backend`."""

from __future__ import annotations

from collections.abc import Sequence

from tunesmith.backend import Backend, Variant
from tunesmith.ir.sizes import total
from tunesmith.lower.variants import joined
from tunesmith.runtime.binary import Source
from tunesmith.schedule import Schedule
from tunesmith.schedule.schedule import state_of
from tunesmith.targets.cuda import dlight
from tunesmith.targets.cuda.emitter import emit_module
from tunesmith.targets.cuda.formula.estimate import estimate, features
from tunesmith.targets.cuda.lowering import Lowered, lower
from tunesmith.targets.cuda.rules import order
from tunesmith.targets.cuda.running import Running


class _Cuda(Running):
    rules = staticmethod(order.rules)
    postprocs = staticmethod(order.postprocs)
    default_rules = staticmethod(dlight.rules)
    features = staticmethod(features)

    def cycles(self, schedule: Schedule) -> float:
        return estimate(schedule).cycles

    def emit(self, schedule: Schedule, variants: Sequence[Variant] = ()) -> Source:
        general, *others = (lower(state_of(s)) for s in (schedule, *(v.schedule for v in variants)))
        program = joined(general.program, [(o.program, v.sizes) for o, v in zip(others, variants)])
        shared = {buffer: at for each in (general, *others) for buffer, at in each.shared.items()}
        llvm_ir, plan, packing = emit_module(Lowered(program, shared))
        nbytes = total((plan.workspace_bytes, plan.packed_bytes))
        return Source(llvm_ir, nbytes, schedule.workload, schedule.target, packing, plan.as_json())


CUDA: Backend = _Cuda()
