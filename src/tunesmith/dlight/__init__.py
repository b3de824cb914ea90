"""Default schedules, made without measuring."""

from tunesmith.dlight.base import ApplyDefaultSchedule, ScheduleRule
from tunesmith.dlight.cpu import GEMV, Contraction, Fallback, Reduction, Transpose, default_schedule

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
