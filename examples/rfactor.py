"""`rfactor`: one long argmax runs on threads and in lanes, by hand and by the rules."""

from functools import partial

import numpy as np
from _compare import compare

import tunesmith as ts
from tunesmith import te

N = 1_000_003
X, k = te.placeholder((N,), name="X"), te.reduce_axis((0, N), name="k")
workload = ts.Workload([X, te.compute((), lambda: te.argmax(X[k], axis=k), name="best")])

sch = ts.Schedule(workload)
(loop,) = sch.get_loops("best")
shares, _, lanes = sch.split(loop, [8, None, 32])
sch.rfactor(shares, 0)
sch.rfactor(lanes, 1)
sch.parallel(shares)
sch.vectorize(lanes)
print(sch)

spaces = ts.space.generate(workload, rules=[ts.space.AddRFactor()])
print("AddRFactor offers", len(spaces), "spaces")

x = np.random.default_rng(0).integers(0, 1000, N).astype("float32")  # the first of many ties wins
kernels = {
    "plain": ts.build(workload),
    "by hand": ts.build(sch),
    "default": ts.compile(workload, database=None),
}
compare(x.argmax(), {name: partial(kernel, x) for name, kernel in kernels.items()}, tolerance=0)
