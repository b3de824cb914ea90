"""Tunesmith: an auto-tuner for tensor kernels on CPUs and NVIDIA GPUs."""

from tunesmith import cuda, dlight, intrinsics, ops, search, space, te
from tunesmith.database import JSONDatabase, MemoryDatabase, Record
from tunesmith.errors import (
    ConfigError,
    DatabaseError,
    DeviceError,
    ModelError,
    NoRecordError,
    ScheduleError,
    TunesmithError,
    WorkloadError,
)
from tunesmith.ir.workload import Workload
from tunesmith.model.model import Model, from_onnx
from tunesmith.model.verbs import compile, replay, tune
from tunesmith.runtime import Kernel, load
from tunesmith.runtime.build import build
from tunesmith.runtime.compiled_model import CompiledModel
from tunesmith.schedule import Schedule, Trace
from tunesmith.target import Target
from tunesmith.targets.cpu.backend import set_num_threads

# The function `measure` takes its name over from the package, which this has imported by then.
from tunesmith.tuning import TuneResult, measure, tune_many
from tunesmith.tuning.einsum import einsum

__all__ = [
    "CompiledModel",
    "ConfigError",
    "DatabaseError",
    "DeviceError",
    "JSONDatabase",
    "Kernel",
    "MemoryDatabase",
    "Model",
    "ModelError",
    "NoRecordError",
    "Record",
    "Schedule",
    "ScheduleError",
    "Target",
    "Trace",
    "TuneResult",
    "TunesmithError",
    "Workload",
    "WorkloadError",
    "build",
    "compile",
    "cuda",
    "dlight",
    "einsum",
    "from_onnx",
    "intrinsics",
    "load",
    "measure",
    "ops",
    "replay",
    "search",
    "set_num_threads",
    "space",
    "te",
    "tune",
    "tune_many",
]
