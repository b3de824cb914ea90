"""Checks of the arguments that the ready operators share."""

from __future__ import annotations

from typing import Any

from numpy.typing import DTypeLike

from tunesmith.errors import WorkloadError
from tunesmith.ir.dtypes import DTYPES, computed_in, is_float
from tunesmith.ir.sizes import is_sized
from tunesmith.ir.validate import shown
from tunesmith.te.axes import is_integer
from tunesmith.te.sizes import as_extent
from tunesmith.te.value import Value, dtype_name

Length = int | Value  # a batch, a count of rows or a length, which may be a size


def at_least(least: int, **sizes: object) -> None:
    """Refuse any of `sizes` that is not an integer of `least` or more."""
    for name, size in sizes.items():
        if not is_integer(size) or size < least:  # type: ignore[operator]
            raise WorkloadError(f"{name} must be an integer of at least {least}, not {shown(size)}")


def lengths(**sizes: object) -> None:
    """Refuse any of `sizes` that is neither a positive integer nor made of `te.var`s."""
    at_least(1, **{name: x for name, x in sizes.items() if not is_sized(as_extent(x) or 0)})


def per_axis(name: str, value: object, rank: int, least: int = 1) -> tuple[int, ...]:
    """One integer for each of `rank` axes, from that many or from one for all."""
    values: list[Any] = list(value) if isinstance(value, tuple | list) else [value] * rank
    if len(values) != rank:
        raise WorkloadError(f"{name} must be one integer or {rank} of them, not {shown(value)}")
    for item in values:
        at_least(least, **{name: item})
    return tuple(map(int, values))


def floating(dtype: DTypeLike) -> str:
    """The name of `dtype`, which must be a float."""
    name = dtype_name(dtype)
    if not is_float(name):
        raise WorkloadError(
            f"dtype must be float16, bfloat16, float32 or float64 for this operator, not {name}"
        )
    return name


def accumulator(dtype: DTypeLike) -> str:
    """The type of a sum of products of `dtype`."""
    name = dtype_name(dtype)
    return name if DTYPES[name].size >= 4 or is_float(name) else "int32"


def wide(value: Value) -> Value:
    """A float16 or bfloat16 as float32, so that an operator rounds only its last stage."""
    return value.astype(computed_in(value.dtype))
