"""DLight: default schedules with no measuring, and your own rule ahead of the built-in ones."""

from functools import partial

import numpy as np
from _compare import compare

import tunesmith as ts
from tunesmith import dlight, te


@dlight.ScheduleRule.from_callable("SmallVectors")
def small_vectors(workload, target, tunable):
    """A short vector is not worth waking the threads for."""
    shape = workload.outputs[0].shape
    if len(shape) != 1 or shape[0] > 4096:
        return None
    sch = ts.Schedule(workload, target=target)
    (block,) = sch.get_output_blocks()
    sch.vectorize(sch.get_loops(block)[0])
    return sch


default = dlight.ApplyDefaultSchedule(small_vectors, dlight.Contraction(), dlight.Fallback())
X = te.placeholder((1000,), name="X")
print(default(ts.Workload([X, te.compute(X.shape, lambda i: te.tanh(X[i]), name="Y")])))

matmul = ts.ops.matmul(200, 200, 200)  # which the first rule declines
a, b = np.random.default_rng(0).random((2, 200, 200), "float32")
kernels = {"plain": ts.build(matmul), "default": ts.build(default(matmul))}
compare(a @ b, {name: partial(kernel, a, b) for name, kernel in kernels.items()})
