"""Reads other libraries' GPU tensors, by DLPack."""

from __future__ import annotations

from math import prod
from typing import Any, NamedTuple

from tunesmith.ir.expr import Buffer
from tunesmith.runtime.dlpack import IS_COPIED, READ_ONLY, DLTensor, opened

NO_WAITING = -1  # the stream to name to a library whose own stream will do the work

_CUDA, _CUDA_MANAGED = 2, 13
_TYPE_CODES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_BOOL = 6


class View(NamedTuple):
    """A tensor's memory, which lives at least as long as `capsule`."""

    address: int
    steps: list[tuple[int, int]]  # the extent and the stride of each axis that has several points
    writable: bool
    capsule: object

    @property
    def dense(self) -> bool:
        """Whether it is C-contiguous."""
        wanted = 1
        for extent, stride in reversed(self.steps):
            if stride != wanted:
                return False
            wanted *= extent
        return True

    @property
    def reach(self) -> int:
        """The elements from the first to the last."""
        return 1 + sum((extent - 1) * stride for extent, stride in self.steps)


def device_of(value: Any) -> int | None:
    """The number of the GPU that holds a value, if one does."""
    try:
        kind, number = value.__dlpack_device__()
    except (AttributeError, BufferError, RuntimeError, TypeError, ValueError):
        return None  # Reading it as an array of the host will say what is wrong with it.
    return int(number) if kind in (_CUDA, _CUDA_MANAGED) else None


def view(tensor: Any, buffer: Buffer, label: str, stream: int) -> View:
    """A GPU tensor of the buffer's dtype and shape, made ready for work on `stream`."""
    capsule = _export(tensor, label, stream)
    found, flags = opened(capsule, label)
    if (dtype := _dtype(found)) != buffer.dtype:
        raise TypeError(f"{label} must be {buffer.dtype}, not {dtype}; kernels never cast")
    if (shape := tuple(found.shape[: found.ndim])) != buffer.shape:
        raise ValueError(f"{label} must have shape {buffer.shape}, not {shape}")
    if not prod(shape):  # Libraries give an empty tensor no memory.
        return View(found.data or 0, [], True, capsule)
    if not found.data:
        raise TypeError(f"{label} has no memory that holds its values")
    steps = zip(shape, found.strides[: found.ndim]) if found.strides else [(prod(shape), 1)]
    writable = not flags & (READ_ONLY | IS_COPIED)
    return View(found.data + found.byte_offset, [s for s in steps if s[0] > 1], writable, capsule)


def _export(tensor: Any, label: str, stream: int) -> object:
    try:
        try:
            return tensor.__dlpack__(stream=stream, max_version=(1, 0))
        except TypeError:  # It has only the first protocol.
            return tensor.__dlpack__(stream=stream)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise TypeError(f"{label} cannot be used as an array on the GPU: {error}") from error


def _dtype(tensor: DLTensor) -> str:
    if tensor.code == _BOOL and tensor.bits == 8:
        name = "bool"
    else:
        name = f"{_TYPE_CODES.get(tensor.code, f'type {tensor.code} of width ')}{tensor.bits}"
    return name if tensor.lanes == 1 else f"{name}x{tensor.lanes}"
