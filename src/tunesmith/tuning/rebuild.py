"""Turns a stored trace back into a program, trusting nothing in it."""

from __future__ import annotations

from math import prod

from tunesmith.errors import ScheduleError
from tunesmith.ir.dtypes import DTYPES
from tunesmith.ir.workload import Workload
from tunesmith.runtime.binary import Source
from tunesmith.runtime.build import emit_source
from tunesmith.schedule import Schedule, Trace
from tunesmith.target import Target

# A stored trace may ask for this much scratch memory, and for so many copies of every tensor with
# one more for each thread. Packing takes about one copy.
SPARE_BYTES = 256 << 20
COPIES = 16


def apply(trace: Trace, workload: Workload, target: Target) -> Schedule:
    """A new schedule with the trace applied."""
    schedule = Schedule(workload, target=target)
    trace.apply_to_schedule(schedule)
    return schedule


def bounded_source(schedule: Schedule) -> Source:
    """A schedule's program. Raises `ScheduleError` if its memory is out of all proportion."""
    source, workload = emit_source(schedule), schedule.workload
    buffers = (*workload.inputs, *(buffer for stage in workload.stages for buffer in stage.outputs))
    tensors = sum(prod(buffer.shape) * DTYPES[buffer.dtype].size for buffer in buffers)
    limit = SPARE_BYTES + (COPIES + schedule.target.threads) * tensors
    if source.workspace_bytes > limit:
        raise ScheduleError(
            f"it needs {source.workspace_bytes >> 20} MiB of scratch memory, and the limit for "
            f"this workload is {limit >> 20} MiB"
        )
    return source


def refusal(trace: Trace, workload: Workload, target: Target) -> str | None:
    """Why a trace does not give a program, or None if it does."""
    try:
        bounded_source(apply(trace, workload, target))
    except ScheduleError as error:
        return str(error)
    return None
