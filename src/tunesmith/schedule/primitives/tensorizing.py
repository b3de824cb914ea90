"""Primitives that hand loops to an intrinsic."""

from __future__ import annotations

from tunesmith.intrinsics.registry import available, known
from tunesmith.schedule.base import primitive
from tunesmith.schedule.nest import set_kind
from tunesmith.schedule.primitives.restating import Restating
from tunesmith.schedule.refusal import Refusal
from tunesmith.schedule.tiles import TENSORIZED
from tunesmith.schedule.trace import Handle


class Tensorizing(Restating):
    @primitive
    def tensorize(self, loop: Handle, name: str) -> None:
        """Hand the loops from `loop` inwards to an intrinsic, if they compute just what it does.

        Operands may have any strides. A tile that a guard cuts runs as plain loops.

        Before:                                 After `tensorize(j, "avx2.pmaddwd")`:
            for j, k in grid(8, 2):                 for j in tensorized(8):
                C[j] += int32(A[k]) * B[j, k]           for k in tensorized(2):
                                                            C[j] += int32(A[k]) * B[j, k]
        """
        state, first = self._state, self._loop(loop)
        names = [each.name for each in available(self.target)]
        if name not in names:
            exists = isinstance(name, str) and name in known()
            raise Refusal(
                f"{self.target} lacks {name}" if exists else f"no intrinsic is named {name!r:.80}",
                f"it has {', '.join(names) or 'none'}",
            )
        number = state.under(first)[-1]
        block = state.blocks[number]
        if block.init_of is not None or block.stage.scan or number in state.atomic:
            raise Refusal("an initialisation, a scan or an atomic update takes no intrinsic")
        for each in block.loops[block.loops.index(first) :]:
            if (found := state.loops[each]).kind != "serial":
                raise Refusal(f"loop {found.name} is {found.kind}", "leave these loops serial")
            set_kind(state, each, TENSORIZED)
        state.intrinsics = {**state.intrinsics, number: known()[name]}
