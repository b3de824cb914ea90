"""Makes the arrays that a kernel needs: fresh ones, or ones converted from what a user passed."""

from __future__ import annotations

import ctypes
from math import prod
from typing import Any

import numpy as np

from tunesmith.ir.expr import Buffer
from tunesmith.ir.operators import FLOAT_KINDS, Array
from tunesmith.runtime import dlpack, pytorch
from tunesmith.target import CACHE_LINE, PAGE

# A load waits for any recent store to the same place in another page. So an output starts this far
# on from its input, which is far from each multiple of 1,024 too, as rows often are that long.
STAGGER = 1536
SCRATCH_STAGGER = 2816  # And a workspace starts this far on, away from both.
# Aligning an output takes about a microsecond, which smaller ones do not win back.
ALIGNED_FROM_BYTES = 32 << 10

# The kinds of dtype that hold each type of Python number.
_NUMBER_KINDS = {bool: "biu" + FLOAT_KINDS, int: "iu" + FLOAT_KINDS, float: FLOAT_KINDS}


def aligned_empty(shape: tuple[int, ...], dtype: str) -> Array:
    """An uninitialised array that starts on a cache line."""
    return _empty(shape, dtype, 0, CACHE_LINE)


def placed_empty(shape: tuple[int, ...], dtype: str, beside: int) -> Array:
    """An uninitialised array on a cache line, to be written while the one at `beside` is read."""
    return _empty(shape, dtype, beside // CACHE_LINE * CACHE_LINE + STAGGER, PAGE)


def _empty(shape: tuple[int, ...], dtype: str, start: int, period: int) -> Array:
    element = np.dtype(dtype)
    memory = np.empty(prod(shape) * element.itemsize + period, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory.data))  # `.ctypes` is slower
    return np.ndarray(shape, element, memory, (start - address) % period)


def aligned_copy(array: Array) -> Array:
    """A dense copy that starts on a cache line."""
    copy = aligned_empty(array.shape, array.dtype.name)
    copy[...] = array
    return copy


def empty_for(buffer: Buffer) -> Array:
    """An uninitialised array for `buffer`."""
    make = aligned_empty if buffer.nbytes >= ALIGNED_FROM_BYTES else np.empty
    return make(buffer.shape, buffer.dtype)


def as_input(value: Any, buffer: Buffer, label: str, copy: bool) -> Array:
    """`value` as an array that the kernel can read. `label` names it in errors."""
    if buffer.scalar and type(value) in _NUMBER_KINDS:
        return _from_number(value, buffer, label)
    if isinstance(value, np.generic):
        value = np.asarray(value)
    elif is_foreign(value):
        value = tensor_values(value, label, copy)
    array = _checked(value, buffer, label)
    flaw = layout_flaw(array)
    if flaw is None:
        return array
    if not copy:
        raise ValueError(f"{label} {flaw}, so it needs a copy, but copy=False")
    return np.array(array, buffer.dtype, order="C")


def as_output(value: Any, buffer: Buffer, label: str) -> Array:
    """A writable view of `value`, in whatever layout it has."""
    if is_foreign(value):
        value = (pytorch if pytorch.is_tensor(value) else dlpack).output_view(value, label)
    array = _checked(value, buffer, label)
    if _overlaps_itself(array):
        raise ValueError(f"{label} has elements that share memory, as an expanded array's do")
    if not array.flags.writeable:
        raise ValueError(f"{label} is read-only")
    return array


def is_foreign(value: Any) -> bool:
    """Whether it is another library's tensor."""
    return not isinstance(value, np.ndarray) and hasattr(value, "__dlpack__")


def tensor_values(tensor: Any, label: str, copy: bool = True) -> Array:
    """An array of the values of another library's tensor, on its memory where that holds them."""
    if pytorch.is_tensor(tensor):
        return pytorch.input_view(tensor, label, copy)
    return dlpack.view(tensor, label)


def layout_flaw(array: Array) -> str | None:
    """What keeps a kernel from using the array's memory directly, if anything."""
    flags = array.flags
    if not flags.c_contiguous:
        return "is not C-contiguous"
    if not flags.aligned:
        return "is not aligned"
    return None if array.dtype.isnative else "is byte-swapped"


def _from_number(number: float, buffer: Buffer, label: str) -> Array:
    dtype = np.dtype(buffer.dtype)
    if dtype.kind not in _NUMBER_KINDS[type(number)]:
        raise TypeError(f"{label} must be {dtype}, not the {type(number).__name__} {number!r}")
    try:
        return np.array(number, dtype)
    except OverflowError:
        raise ValueError(f"{label} must fit in {dtype}, which {number!r} does not") from None


def _checked(value: Any, buffer: Buffer, label: str) -> Array:
    """A plain array on the memory of `value`, which must have the buffer's dtype and shape."""
    array = value if type(value) is np.ndarray else _view(value, buffer, label)
    if array.dtype != buffer.dtype and array.dtype.name != buffer.dtype:  # `name` is slow
        raise TypeError(
            f"{label} must be {buffer.dtype}, not {array.dtype.name}; kernels never cast"
        )
    if array.shape != buffer.shape:
        raise ValueError(f"{label} must have shape {buffer.shape}, not {array.shape}")
    return array


def _view(value: Any, buffer: Buffer, label: str) -> Array:
    if not isinstance(value, np.ndarray):
        wanted = "a number" if buffer.scalar else "a NumPy array or a DLPack tensor"
        raise TypeError(f"{label} must be {wanted}, not {type(value).__name__}")
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{label} is a masked array, and kernels know nothing of masks")
    return np.asarray(value)


def _overlaps_itself(array: Array) -> bool:
    # Two elements that overlap still do when both are moved back along the axes, until the first
    # axis on which they differ has one of them at 0, and the earlier axes have both there.
    while not array.flags.forc:
        if np.shares_memory(array[:1], array[1:]):
            return True
        array = array[0, ...]
    return False


def shape_of(value: Any, label: str) -> tuple[int, ...]:
    """The shape of an array or a tensor, wherever its memory is."""
    if not isinstance(value, np.ndarray) and not is_foreign(value):
        raise TypeError(
            f"{label} must be a NumPy array or a DLPack tensor, not {type(value).__name__}"
        )
    if hasattr(value, "shape"):
        return tuple(value.shape)
    capsule = value.__dlpack__()  # It owns what the tensor points to.
    tensor, _ = dlpack.opened(capsule, label)
    return tuple(tensor.shape[: tensor.ndim])
