"""Rejects the candidates that a GPU could not run, or only from spilt registers."""

from __future__ import annotations

from dataclasses import dataclass

from tunesmith.schedule import Schedule
from tunesmith.targets.cuda.formula.estimate import estimate
from tunesmith.targets.cuda.rules.steps import gpu_of

# The count of registers is an estimate, so a candidate may pass the limit by this factor.
REGISTER_SLACK = 1.2


@dataclass(frozen=True, slots=True)
class VerifyGPUCode:
    """Checks what no single primitive can: all of a launch's shared memory, and its registers."""

    def apply(self, schedule: Schedule) -> bool:
        gpu = gpu_of(schedule)
        return all(
            counts.shared_bytes <= gpu.shared_bytes_per_block
            and counts.registers <= REGISTER_SLACK * counts.most_registers
            and not counts.unplaced
            for counts in estimate(schedule).launches
        )
