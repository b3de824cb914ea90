"""Sizes, as users write them and as shapes hold them."""

from __future__ import annotations

import numpy as np

from tunesmith.errors import WorkloadError
from tunesmith.ir.expr import Const, Size, walk
from tunesmith.ir.index import as_index
from tunesmith.ir.sizes import as_expression, extent_of, is_size, is_sized, normal_size
from tunesmith.ir.validate import DEFAULT_BOUND, MAX_SIZED, check_name, check_size, shown
from tunesmith.te.value import Value

# The operations in one extent. Products are multiplied out, so their terms can grow quickly.
MAX_OPERATIONS = 64


def var(name: str, min: int = 0, max: int = DEFAULT_BOUND) -> Value:
    """A size, which each call reads from its arrays. Sizes with one name are the same size."""
    low, high = as_extent(min), as_extent(max)
    if low is None or high is None or is_sized(low, high):
        raise WorkloadError(f"the bounds of a size are integers, not {shown(min)} and {shown(max)}")
    size = check_size(Size(check_name(name), low, high))
    return Value(Const(size.low, "int64") if size.low == size.high else size, weak=True)


def as_extent(item: object) -> int | None:
    """An integer, or integer arithmetic on sizes, as a shape holds it."""
    if isinstance(item, Value) and is_size(item.node):
        if len(list(walk([item.node]))) > MAX_OPERATIONS:
            raise WorkloadError(f"an extent may have {MAX_OPERATIONS} operations, and no more")
        return extent_of(normal_size(item.node), MAX_SIZED)
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return item if isinstance(item, int) and is_sized(item) else int(item)
    return None


def size_value(extent: int) -> int | Value:
    """An extent as it stands in an expression."""
    return Value(as_expression(as_index(extent)), weak=True) if is_sized(extent) else extent
