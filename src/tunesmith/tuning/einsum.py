"""`einsum` on arrays, which keeps a kernel for each set of shapes, or one for a changing length."""

from __future__ import annotations

import functools
import math
import os
import time
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tunesmith import te
from tunesmith.database import Database
from tunesmith.ir.workload import Workload
from tunesmith.ops.einsum import einsum as einsum_workload
from tunesmith.ops.einsum import parse
from tunesmith.runtime import Kernel
from tunesmith.runtime.arrays import is_foreign, tensor_values
from tunesmith.tuning.arguments import DEFAULT_DATABASE, DatabaseLike, open_database
from tunesmith.tuning.cache import Cache
from tunesmith.tuning.serving import compile

Shapes = tuple[tuple[int, ...], ...]

CACHED_KERNELS, CACHED_SHAPES = 128, 4096
# An axis keeps fixed extents for so many lengths, as a batch and its last, shorter one have.
MAX_FIXED_LENGTHS = 2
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
            if self.kernel is None or record != self.record or self.workload.sizes:
                self.kernel, self.record = compile(self.workload, database=self.database), record
            self.checked = time.monotonic()
        return self.kernel


def einsum(spec: str, *arrays: Any, database: DatabaseLike = DEFAULT_DATABASE) -> Any:
    """`numpy.einsum(spec, *arrays)`, by the kernel that `compile` gives for `ops.einsum`.

    The first call with some shapes and dtypes builds the kernel, and later ones reuse it. An axis
    that has had more than two lengths becomes a size, so that one kernel serves all further ones,
    but for the shapes that were tuned.
    """
    operands = [_as_array(value, position) for position, value in enumerate(arrays)]
    shapes = tuple([array.shape for array in operands])
    dtypes = tuple([array.dtype for array in operands])
    if not isinstance(spec, str) or any(0 in shape for shape in shapes):  # No workload is empty.
        return np.zeros(parse(spec, shapes).shape, np.result_type(*dtypes))[()]
    # The cache holds on to a database object, so its id is not used again.
    place = os.path.abspath(database) if isinstance(database, str | os.PathLike) else id(database)
    ranks = tuple(map(len, shapes))
    result = (
        _family(spec, ranks, dtypes, place).served(shapes, database).current(database)(*operands)
    )
    return result if result.ndim else result[()]


class _Family:
    """The kernels of one specification, for operands of some ranks and types."""

    def __init__(self, spec: str, dtypes: Sequence[Any]) -> None:
        self._spec, self._dtypes = spec, [dtype.name for dtype in dtypes]
        self._lengths = defaultdict[str, set[int]](set)  # that each label has had
        self._by_shapes = Cache[_Served](CACHED_SHAPES)
        self._by_workload = Cache[_Served](CACHED_KERNELS)

    def served(self, shapes: Shapes, database: DatabaseLike) -> _Served:
        return self._by_shapes.get(shapes) or self._by_shapes.put(
            shapes, self._new(shapes, database)
        )

    def _new(self, shapes: Shapes, database: DatabaseLike) -> _Served:
        notation, workload = parse(self._spec, shapes), self._workload(shapes)
        for label, extent in notation.extents.items():
            if len(self._lengths[label]) <= MAX_FIXED_LENGTHS:
                self._lengths[label].add(extent)
        sized = {label for label, seen in self._lengths.items() if len(seen) > MAX_FIXED_LENGTHS}
        if sized and not open_database(database).best(workload):
            # An axis that is broadcast keeps its one point.
            workload = self._workload(
                [
                    [
                        te.var(x) if x in sized and n == notation.extents[x] else n
                        for x, n in zip(*pair)
                    ]
                    for pair in zip(notation.inputs, shapes)
                ]
            )
        return self._by_workload.make(workload, lambda: _Served(workload))

    def _workload(self, shapes: Sequence[Sequence[Any]]) -> Workload:
        return einsum_workload(self._spec, *shapes, dtype=self._dtypes)


@functools.lru_cache(CACHED_KERNELS)
def _family(spec: str, ranks: Hashable, dtypes: tuple[Any, ...], place: Hashable) -> _Family:
    return _Family(spec, dtypes)


def _as_array(value: Any, position: int) -> Any:
    if is_foreign(value):
        return tensor_values(value, f"operand {position}")
    return np.asanyarray(value)
