"""Default schedules, made without measuring."""

from tunesmith.dlight.base import ApplyDefaultSchedule, ScheduleRule, default_schedule
from tunesmith.targets.cpu.dlight import GEMV, Contraction, Fallback, Reduction, Transpose

__all__ = [
    "GEMV",
    "ApplyDefaultSchedule",
    "Contraction",
    "Fallback",
    "Reduction",
    "ScheduleRule",
    "Transpose",
    "default_schedule",
]
