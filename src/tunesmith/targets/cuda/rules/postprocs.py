"""Rejects the candidates that a GPU could not run, or only from spilt registers."""

from __future__ import annotations

from dataclasses import dataclass

from tunesmith.schedule import Schedule
from tunesmith.targets.cuda.formula.estimate import estimate, fits_shared_memory
from tunesmith.targets.cuda.rules.steps import gpu_of

# By about so much ptxas can cut a thread's registers down before many of them spill.
REGISTER_SLACK = 1.2


@dataclass(frozen=True, slots=True)
class VerifyGPUCode:
    """Checks what no single primitive can: all of a launch's shared memory, and its registers."""

    def apply(self, schedule: Schedule) -> bool:
        gpu_of(schedule)  # which refuses other targets
        launches = estimate(schedule).launches
        return all(
            each.registers <= REGISTER_SLACK * each.most_registers and not each.unplaced
            for each in launches
        ) and fits_shared_memory(schedule)
