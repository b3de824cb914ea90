"""Runs what the tests of the language define: on the CPU, and in the GPU's emulator."""

import json

import numpy as np
import pytest
from gpu_ir import SM_80

import tunesmith as ts
from tunesmith.reference import Reference
from tunesmith.runtime.build import emit_source

on_both = pytest.mark.parametrize("target", [None, SM_80], ids=["cpu", "gpu"])


def call(schedule, *arrays):
    if schedule.target.gpu:
        return ts.cuda.emulate(emit_source(schedule), *arrays).outputs
    return ts.build(schedule)(*arrays)


def run(target, tensors, *arrays):
    """The outputs of the default schedule of a stored workload, which the checker must accept."""
    defined = ts.Workload(tensors)
    workload = ts.Workload.from_json(json.loads(json.dumps(defined.as_json())))
    assert workload.key == defined.key
    arrays = [np.asarray(array) for array in arrays]
    outputs = call(ts.dlight.default_schedule(workload, target), *arrays)
    listed = list(outputs) if isinstance(outputs, tuple) else [outputs]
    assert Reference(workload, arrays).mismatch(0, listed) is None
    return outputs
