"""Tunesmith: an auto-tuner for tensor kernels on CPUs."""

from tunesmith import ops, te
from tunesmith.errors import (
    ConfigError,
    DatabaseError,
    NoRecordError,
    ScheduleError,
    TunesmithError,
    WorkloadError,
)
from tunesmith.ir.workload import Workload
from tunesmith.runtime import Kernel, set_num_threads
from tunesmith.runtime.build import build
from tunesmith.schedule import Schedule, Trace
from tunesmith.target import Target
