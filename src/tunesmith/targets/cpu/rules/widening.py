"""The rule that converts a tiled reduction's 16-bit floats ahead of it."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass

from tunesmith.errors import ScheduleError
from tunesmith.ir.dtypes import HALVES
from tunesmith.schedule import Handle, Schedule
from tunesmith.space.patterns import is_untiled, uses


@dataclass(frozen=True, slots=True)
class WidenOperands:
    """Has a tiled reduction read float32 copies of the float16 or bfloat16 that it reuses.

    A packed or padded copy is widened as it is filled, and what is broadcast to the lanes gets one.
    A constant's copy stays, so it is widened only if it is used too often for its size to matter.
    """

    least_uses: int = 8
    least_constant_uses: int = 64

    def apply(self, schedule: Schedule, block: Handle) -> list[Schedule]:
        view = schedule.get(block)
        kinds = [] if is_untiled(view) or view.is_root else [loop.kind for loop in view.loops]
        if "vectorized" not in kinds or "tensorized" in kinds or not view.is_reduction:
            return [schedule]
        makers = {buffer: each for each in view.producers for buffer in each.writes}
        for buffer, read in {read.buffer: read for read in view.accesses}.items():
            maker = makers.get(buffer)
            constant = buffer.constant or (maker and maker.is_constant)
            least = self.least_constant_uses if constant else self.least_uses
            if buffer.dtype not in HALVES or uses(view, read) < least:
                continue
            with contextlib.suppress(ScheduleError), schedule.atomic():
                if maker and not maker.is_output:
                    schedule.set_dtype(schedule.get_block(maker), "float32")
                elif not read.strides[kinds.index("vectorized")]:
                    schedule.set_dtype(schedule.cache_read(block, buffer, "global"), "float32")
        return [schedule]
