"""Gives each array of one call a dense and aligned place on the device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from tunesmith.errors import DeviceError
from tunesmith.ir.expr import Buffer
from tunesmith.ir.operators import Array
from tunesmith.runtime import pytorch
from tunesmith.runtime.arrays import as_input, as_output, empty_for
from tunesmith.targets.cuda import tensors
from tunesmith.targets.cuda.context import Context, Memory, download, is_capturing, upload
from tunesmith.targets.cuda.driver import api, call
from tunesmith.targets.cuda.libraries import Library, is_immutable, library_of


class Staging:
    """The memory of one call, on the stream of its first GPU tensor. It is used within the context.

    Scratch comes from that tensor's library, which knows when its stream is done with it.
    """

    def __init__(self, context: Context, first: Any | None, copy: bool) -> None:
        self._context, self._copy = context, copy
        self._library = Library(None) if first is None else library_of(first, context.number)
        self._on_host = first is None
        self.stream = self._library.stream or context.stream
        self.waits = self._library.stream is None  # whether the call must end after its work
        self.captured = not self.waits and is_capturing(self.stream)
        self._views: list[tensors.View] = []
        self._scratch: list[object] = []
        self._read: list[range] = []
        self._written: list[range] = []
        self._to_device: list[tuple[int, int, int]] = []
        self._to_host: list[tuple[Any, Array, int]] = []
        self._to_library: list[tuple[Any, Any]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure and self.waits:  # Copies may be under way, to memory that is about to be freed.
            api().cuStreamSynchronize(self.stream)

    @property
    def needed_by_graph(self) -> list[object]:
        """The memory that a replay of this call needs, and that nothing else would keep."""
        return [] if self._library.pools_graphs else self._scratch

    def scratch(self, nbytes: int) -> int:
        """The address of memory that lasts until the call's work is done."""
        if not nbytes:
            return 0
        held: Any
        if self._library.makes_arrays:
            held, address = self._library.empty(Buffer("scratch", (nbytes,), "uint8"), self.stream)
        else:
            address = (held := Memory(self._context, nbytes)).address
        self._scratch.append(held)
        return address

    def input(self, value: Any, buffer: Buffer, label: str, alignment: int) -> int:
        """The address of an input's values."""
        if tensors.device_of(value) is None:
            return self._from_host(as_input(value, buffer, label, self._copy), label)
        if pytorch.is_tensor(value):
            value = pytorch.readable(value, label, self._copy)
        view = self._view(value, buffer, label)
        if not view.dense:
            self._allow(label, "is not C-contiguous", "a copy")
            dense = self._dense_like(value, buffer, label)[0]
            dense[...] = value
            view = self._view(dense, buffer, label)
        if view.address % alignment:
            self._allow(label, f"is not aligned to {alignment} bytes", "a copy")
            address = self.scratch(buffer.nbytes)
            call("cuMemcpyDtoDAsync", address, view.address, buffer.nbytes, self.stream)
            return address
        self._read.append(range(view.address, view.address + buffer.nbytes))
        return view.address

    def new_output(self, buffer: Buffer) -> tuple[Any, int]:
        """An array to return, and the address at which to write its values."""
        if self._on_host:
            array, address = empty_for(buffer), self.scratch(buffer.nbytes)
            self._to_host.append((array, array, address))
            return array, address
        if not self._library.makes_arrays:
            raise TypeError("the inputs' library has no __array_namespace__, so give out=")
        return self._library.empty(buffer, self.stream)

    def output(self, value: Any, buffer: Buffer, label: str, alignment: int) -> int:
        """The address at which to write the values that `value` is to hold."""
        if tensors.device_of(value) is None:
            return self._for_host(value, as_output(value, buffer, label), label)
        if pytorch.is_tensor(value):
            value = pytorch.writable(value, label)
        view = self._view(value, buffer, label)
        if not view.writable or is_immutable(value):
            raise ValueError(f"{label} is read-only")
        if any(stride == 0 for _, stride in view.steps):
            raise ValueError(f"{label} has elements that share memory, as an expanded array's do")
        if pytorch.is_negated(value) or not view.dense:
            flaw = "is a negated view" if view.dense else "is not C-contiguous"
            self._allow(label, flaw, "a temporary")
            dense, address = self._dense_like(value, buffer, label)
            self._to_library.append((value, dense))
            return address
        span = range(view.address, view.address + buffer.nbytes)
        if _overlaps(span, self._written):
            raise ValueError(f"{label} overlaps another output")
        self._written.append(span)
        if view.address % alignment:
            self._allow(label, f"is not aligned to {alignment} bytes", "a temporary")
        elif _overlaps(span, self._read):
            self._allow(label, "overlaps an input", "a temporary")
        else:
            return view.address
        address = self.scratch(buffer.nbytes)
        self._to_device.append((view.address, address, buffer.nbytes))
        return address

    def finish(self) -> None:
        """Bring the outputs to their places, once the launches are on the stream."""
        for copy in self._to_device:
            call("cuMemcpyDtoDAsync", *copy, self.stream)
        for value, array, address in self._to_host:
            direct = array.flags.c_contiguous and array.dtype.isnative
            dense = array if direct else np.empty(array.shape, array.dtype.name)
            download(dense, address, self.stream)
            if (negated := pytorch.is_negated(value)) or not direct:
                np.copyto(array, -dense if negated else dense)
        if self.waits:
            call("cuStreamSynchronize", self.stream)
        for value, dense in self._to_library:
            value[...] = dense

    def _view(self, tensor: Any, buffer: Buffer, label: str) -> tensors.View:
        if (device := tensors.device_of(tensor)) != self._context.number:
            raise ValueError(
                f"{label} is on GPU {device}, and the call's first tensor is on GPU "
                f"{self._context.number}"
            )
        if not (ordered := self._library.owns(tensor)):
            self._wait_for(f"{label} is of another library than the first")
        view = tensors.view(tensor, buffer, label, tensors.NO_WAITING if ordered else self.stream)
        if pytorch.is_tensor(tensor) and buffer.nbytes:
            pytorch.require_memory(tensor, view.reach, label)
        self._views.append(view)
        return view

    def _dense_like(self, tensor: Any, buffer: Buffer, label: str) -> tuple[Any, int]:
        library = library_of(tensor, self._context.number)
        if not library.makes_arrays or is_immutable(tensor):
            raise ValueError(f"{label} is not C-contiguous, and its library cannot copy it")
        array, address = library.empty(buffer, self.stream)
        self._view(array, buffer, label)  # That orders our stream after its library's.
        self._scratch.append(array)
        return array, address

    def _from_host(self, array: Array, label: str) -> int:
        if array.ndim:
            self._allow(label, "is on the host", "a copy")
            self._wait_for(f"{label} is on the host")
            self._scratch.append(array)
            upload(address := self.scratch(array.nbytes), array, self.stream)
            return address
        return self.numbers(array)

    def numbers(self, array: Array) -> int:
        """The address of a few numbers. They go as operands of fills, which a graph can hold."""
        address = self.scratch(array.nbytes + -array.nbytes % 8)
        words = np.frombuffer(array.tobytes() + bytes(-array.nbytes % 4), np.uint32)
        for number, word in enumerate(words):
            call("cuMemsetD32Async", address + 4 * number, int(word), 1, self.stream)
        return address

    def _for_host(self, value: Any, array: Array, label: str) -> int:
        self._allow(label, "is on the host", "a temporary")
        self._wait_for(f"{label} is on the host")
        if any(np.shares_memory(array, other) for _, other, _ in self._to_host):
            raise ValueError(f"{label} overlaps another output")
        self._to_host.append((value, array, address := self.scratch(array.nbytes)))
        return address

    def _allow(self, label: str, flaw: str, remedy: str) -> None:
        if not self._copy:
            raise ValueError(f"{label} {flaw}, so it needs {remedy}, but copy=False")

    def _wait_for(self, reason: str) -> None:
        if self.captured:
            raise DeviceError(f"{reason}, so the call cannot be captured in a CUDA graph")
        self.waits = True


def _overlaps(span: range, others: Sequence[range]) -> bool:
    return any(span.start < other.stop and other.start < span.stop for other in others)
