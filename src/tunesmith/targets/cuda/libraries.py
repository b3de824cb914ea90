"""What DLPack leaves out of an array library: its current stream, and how to make an array.

None is imported here. Whoever has a tensor has done that.
"""

from __future__ import annotations

import sys
from typing import Any

from tunesmith.ir.expr import Buffer
from tunesmith.runtime import pytorch
from tunesmith.targets.cuda import tensors

LEGACY_STREAM = 1  # The libraries call it 0, which DLPack forbids.


class Library:
    """Any library that follows the array API, such as JAX. It is used within the context.

    Its stream is not known, so a call works on one of ours, and returns when that is done.
    """

    stream: int | None = None
    pools_graphs = False  # whether what it allocates during a capture lasts as long as the graph

    def __init__(self, tensor: Any) -> None:
        self._like = tensor

    @property
    def makes_arrays(self) -> bool:
        return self.stream is not None or hasattr(self._like, "__array_namespace__")

    def owns(self, tensor: Any) -> bool:
        """Whether a tensor's work is on `stream`."""
        return False

    def empty(self, buffer: Buffer, stream: int) -> tuple[Any, int]:
        """A new array, and its address. It is ready for work on `stream`."""
        names = self._like.__array_namespace__()
        dtype = getattr(names, buffer.dtype)
        array = names.empty(buffer.shape, dtype=dtype, device=self._like.device)
        # Nobody has seen the array, so it can be filled even if its library's arrays never change.
        return array, tensors.view(array, buffer, f"a new array for {buffer.name}", stream).address


class _PyTorch(Library):
    pools_graphs = True

    def __init__(self, tensor: Any, device: int) -> None:
        super().__init__(tensor)
        self._torch = sys.modules["torch"]
        self.stream = self._torch.cuda.current_stream(device).cuda_stream or LEGACY_STREAM

    def owns(self, tensor: Any) -> bool:
        return pytorch.is_tensor(tensor)

    def empty(self, buffer: Buffer, stream: int) -> tuple[Any, int]:
        array = self._like.new_empty(buffer.shape, dtype=getattr(self._torch, buffer.dtype))
        return array, array.data_ptr()


class _CuPy(Library):
    def __init__(self, tensor: Any) -> None:
        super().__init__(tensor)
        self._cupy = sys.modules["cupy"]
        self.stream = self._cupy.cuda.get_current_stream().ptr or LEGACY_STREAM

    def owns(self, tensor: Any) -> bool:
        return _is(tensor, "cupy", "ndarray")

    def empty(self, buffer: Buffer, stream: int) -> tuple[Any, int]:
        array = self._cupy.empty(buffer.shape, buffer.dtype)
        return array, array.data.ptr


def library_of(tensor: Any, device: int) -> Library:
    if pytorch.is_tensor(tensor):
        return _PyTorch(tensor, device)
    return _CuPy(tensor) if _is(tensor, "cupy", "ndarray") else Library(tensor)


def is_immutable(tensor: Any) -> bool:
    """Whether its library counts on it never changing, though DLPack may not say so."""
    return _is(tensor, "jax", "Array")


def _is(value: Any, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))
