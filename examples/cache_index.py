"""`cache_index`: a resize looks its source pixels up in tables, and no longer divides."""

from functools import partial

import numpy as np
from _compare import compare

import tunesmith as ts

workload = ts.ops.resize(3, 300, 400, 431, 577, method="nearest")
direct, tabled = ts.Schedule(workload), ts.Schedule(workload)
tabled.cache_index("Y", "global")
print(tabled)

x = np.random.default_rng(0).random((3, 300, 400), "float32")
rows, columns = (
    (2 * np.arange(new) + 1) * old // (2 * new) for old, new in [(300, 431), (400, 577)]
)
calls = {"direct": partial(ts.build(direct), x), "tables": partial(ts.build(tabled), x)}
compare(x[:, rows][:, :, columns], calls)
