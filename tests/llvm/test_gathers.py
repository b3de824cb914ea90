"""Vectors of checked indices are right whether one instruction gathers them or not."""

import numpy as np
import pytest

import tunesmith as ts
from tunesmith import te


@pytest.mark.parametrize("cpu", ["znver2", "haswell", "nehalem"])
@pytest.mark.parametrize("dtype", ["int8", "int32", "uint32", "int64"])
def test_indices_wrap_and_are_checked_in_any_width(cpu, dtype):
    if not (target := ts.Target(cpu, threads=1)).runs_here:
        pytest.skip(f"needs {cpu}'s instructions")
    T, ids = te.placeholder((50, 2), name="T"), te.placeholder((27,), dtype, name="ids")
    Y = te.compute((27,), lambda i: T[ids[i], 0] - 2 * T[ids[i], 1], name="Y")
    schedule = ts.Schedule(ts.Workload([T, ids, Y]), target=target)
    schedule.vectorize(schedule.split(schedule.get_loops("Y")[0], [None, 8])[1])
    kernel, limits = ts.build(schedule), np.iinfo(dtype)
    table = np.arange(100, dtype="float32").reshape(50, 2)
    good = np.linspace(max(limits.min, -50), 49, 27).astype(dtype)
    np.testing.assert_array_equal(kernel(table, good), table[good] @ [1, -2])
    for bad in (
        50,
        limits.max,
        *[-51, limits.min] * (limits.min < 0),
        *[1 << 32] * (dtype == "int64"),
    ):
        with pytest.raises(IndexError):
            kernel(table, np.where(np.arange(27) == 11, np.array(bad, dtype), good))
