"""`set_scope`: a copy with rows of 4 KB is read down its columns, from each kind of memory."""

from functools import partial

import numpy as np
from _compare import compare

import tunesmith as ts
from tunesmith import te

A = te.placeholder((24, 1024), name="A")
B = te.compute(A.shape, lambda i, j: 2 * A[i, j], name="B")
C = te.compute((1024, 24), lambda j, i: B[i, j], name="C")
workload = ts.Workload([A, C])

a = np.random.default_rng(0).random(A.shape, "float32")
calls = {}
for scope in ("global", "shared", "local"):
    sch = ts.Schedule(workload)
    sch.vectorize(sch.get_loops("B")[-1])
    sch.set_scope("B", 0, scope)  # the buffer's position; its name or the tensor would do too
    print(*(line for line in str(sch).splitlines() if "alloc" in line))
    calls[scope] = partial(ts.build(sch), a)
compare(2 * a.T, calls)
