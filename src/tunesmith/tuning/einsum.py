"""`einsum` on arrays, which keeps a kernel for each set of shapes."""

from __future__ import annotations

import functools
import math
import os
import time
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tunesmith.database import Database
from tunesmith.ir.workload import Workload
from tunesmith.ops.einsum import einsum as einsum_workload
from tunesmith.ops.einsum import parse
from tunesmith.runtime import Kernel
from tunesmith.runtime.arrays import is_foreign, tensor_values
from tunesmith.tuning.arguments import DEFAULT_DATABASE, DatabaseLike, open_database
from tunesmith.tuning.serving import compile

CACHED_KERNELS = 128
# Asking the database for news costs as much as a hundred small calls, so it is done only so often.
RECHECK_SECONDS = 1.0


@dataclass(slots=True)
class _Served:
    """A workload's kernel, which is replaced when another record becomes the best."""

    workload: Workload
    database: Database | None = None
    kernel: Kernel | None = None
    record: str | None = None
    checked: float = -math.inf

    def current(self, database: DatabaseLike) -> Kernel:
        if self.kernel is None or time.monotonic() - self.checked > RECHECK_SECONDS:
            if self.database is None:
                self.database = open_database(database)
            best = self.database.best(self.workload)
            record = best.id if best else None
            if self.kernel is None or record != self.record:
                self.kernel, self.record = compile(self.workload, database=self.database), record
            self.checked = time.monotonic()
        return self.kernel


def einsum(spec: str, *arrays: Any, database: DatabaseLike = DEFAULT_DATABASE) -> Any:
    """`numpy.einsum(spec, *arrays)`, by the kernel that `compile` gives for `ops.einsum`.

    The first call with some shapes and dtypes builds the kernel, and later ones reuse it.
    """
    operands = [_as_array(value, position) for position, value in enumerate(arrays)]
    shapes = tuple([array.shape for array in operands])
    dtypes = tuple([array.dtype for array in operands])
    if not isinstance(spec, str) or any(0 in shape for shape in shapes):  # No workload is empty.
        return np.zeros(parse(spec, shapes).shape, np.result_type(*dtypes))[()]
    # The cache holds on to a database object, so its id is not used again.
    place = os.path.abspath(database) if isinstance(database, str | os.PathLike) else id(database)
    result = _served(spec, shapes, dtypes, place).current(database)(*operands)
    return result if result.ndim else result[()]


@functools.lru_cache(CACHED_KERNELS)
def _served(spec: str, shapes: tuple[Any, ...], dtypes: tuple[Any, ...], _: Hashable) -> _Served:
    return _Served(einsum_workload(spec, *shapes, dtype=[dtype.name for dtype in dtypes]))


def _as_array(value: Any, position: int) -> Any:
    if is_foreign(value):
        return tensor_values(value, f"operand {position}")
    return np.asanyarray(value)
