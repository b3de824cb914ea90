"""Default schedules, made without measuring."""

from tunesmith.dlight.base import ApplyDefaultSchedule, ScheduleRule, default_schedule
from tunesmith.dlight.pipeline import Pipeline
from tunesmith.targets.cpu.dlight import GEMV, Contraction, Fallback, Reduction, Transpose
from tunesmith.targets.cuda import dlight as gpu

__all__ = [
    "GEMV",
    "ApplyDefaultSchedule",
    "Contraction",
    "Fallback",
    "Pipeline",
    "Reduction",
    "ScheduleRule",
    "Transpose",
    "default_schedule",
    "gpu",
]
