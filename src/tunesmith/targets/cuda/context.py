"""A device's context, and memory in it."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from tunesmith.errors import DeviceError
from tunesmith.ir.operators import Array
from tunesmith.targets.cuda.driver import api, call, require_success


class Context:
    """A device's primary context, which the array libraries use too.

    `with context:` makes it this thread's, and then gives the thread back the one that it had.
    """

    def __init__(self, number: int) -> None:
        self.number = number
        self._handle = call("cuDevicePrimaryCtxRetain", call("cuDeviceGet", number))
        with self.beside_capture():
            self.stream = new_stream()  # for work that is waited for

    def __enter__(self) -> None:
        call("cuCtxPushCurrent", self._handle)

    def __exit__(self, *_: object) -> None:
        api().cuCtxPopCurrent()  # It fails only after an error that has been reported.

    @contextlib.contextmanager
    def beside_capture(self) -> Iterator[None]:
        """Enters it for work that is no part of any graph, and must not spoil a capture of one."""
        relaxed = api().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        with self:
            mode = call("cuThreadExchangeStreamCaptureMode", relaxed)
            try:
                yield
            finally:
                api().cuThreadExchangeStreamCaptureMode(mode)

    def at_end_of(self, owner: object, release: Callable[..., Any], *args: Any) -> None:
        """Call `release` when `owner` is gone, which may be at any time and on any thread."""
        weakref.finalize(owner, self._release, release, args).atexit = False

    def _release(self, release: Callable[..., Any], args: tuple[Any, ...]) -> None:
        # After a fault or a fork there is nothing to give back.
        with contextlib.suppress(DeviceError), self.beside_capture():
            release(*args)


context_of = functools.cache(Context)


class Memory:
    """Device memory, which lasts as long as this object. It is made within its context."""

    def __init__(self, context: Context, nbytes: int) -> None:
        status, pointer = api().cuMemAlloc(max(nbytes, 1))
        if status.name == "CUDA_ERROR_OUT_OF_MEMORY":
            free, total = call("cuMemGetInfo")
            raise DeviceError(
                f"GPU {context.number} has too little memory: {-(-nbytes >> 20)} MiB more are "
                f"needed, and {free >> 20} of its {total >> 20} MiB are free"
            )
        require_success("cuMemAlloc", status)
        self.address = int(pointer)
        context.at_end_of(self, call, "cuMemFree", self.address)


def upload(address: int, array: Array, stream: int) -> None:
    """Start to copy a dense array to the device."""
    if array.nbytes:
        call("cuMemcpyHtoDAsync", address, array.ctypes.data, array.nbytes, stream)


def download(array: Array, address: int, stream: int) -> None:
    """Fill a dense array from the device, once the stream's work is done."""
    if array.nbytes:
        call("cuMemcpyDtoHAsync", array.ctypes.data, address, array.nbytes, stream)
    call("cuStreamSynchronize", stream)


def is_capturing(stream: int) -> bool:
    """Whether the stream's work goes into a graph, and does not run now."""
    return bool(call("cuStreamIsCapturing", stream))


def new_stream() -> int:
    return int(call("cuStreamCreate", int(api().CUstream_flags.CU_STREAM_NON_BLOCKING)))
