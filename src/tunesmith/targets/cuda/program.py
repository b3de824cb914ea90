"""A kernel's PTX on a device, and its launches."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

import numpy as np

from tunesmith.errors import DeviceError
from tunesmith.runtime.binary import Binary
from tunesmith.targets.cuda import driver
from tunesmith.targets.cuda.context import Context, Memory, download
from tunesmith.targets.cuda.driver import api, call, require_success
from tunesmith.targets.cuda.launches import Launch, plan_of
from tunesmith.targets.cuda.places import Places
from tunesmith.targets.cuda.target import require_device

# A function must ask for more dynamic shared memory than this.
PLAIN_SHARED_BYTES = 48 << 10
LOG_BYTES = 4096
BAD_INDEX = "an index read from data is out of range"


class Program:
    """A module that the driver has compiled. It is made and used within its context."""

    def __init__(self, context: Context, binary: Binary) -> None:
        require_device(binary.target, context.number)
        self.plan, self._context = plan_of(binary), context
        self._least = {size.name: size.low for size in binary.sizes}
        launches = self.plan.pack + self.plan.compute
        _require_shared_memory(launches, context.number)
        module = _load(binary.object_code)
        context.at_end_of(self, call, "cuModuleUnload", module)
        self._functions = {}
        limit = api().CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        for launch in launches:
            function = call("cuModuleGetFunction", module, launch.function.encode())
            if launch.shared_bytes > PLAIN_SHARED_BYTES:
                call("cuFuncSetAttribute", function, limit, launch.shared_bytes)
            self._functions[launch.function] = function

    def launch(self, launches: Sequence[Launch], places: Places, stream: int) -> None:
        """Put launches on a stream."""
        for launch in launches:
            values = tuple(places.of(launch))
            parameters = values, (ctypes.c_void_p,) * len(values)
            shape = *launch.grid, *launch.block, launch.shared_bytes
            call("cuLaunchKernel", self._functions[launch.function], *shape, stream, parameters, 0)

    def packed(self, arrays: Sequence[int], status: int) -> Memory:
        """New memory, into which the constants among some arrays are packed."""
        context, plan = self._context, self.plan.at(self._least)  # Packing depends on no size.
        workspace, packed = (Memory(context, n) for n in (plan.workspace_bytes, plan.packed_bytes))
        places = Places(arrays, workspace.address, packed.address, status)
        clear_status(places, context.stream)
        self.launch(plan.pack, places, context.stream)
        if read_status(places, context.stream):
            raise IndexError(BAD_INDEX)
        return packed


def clear_status(places: Places, stream: int) -> None:
    call("cuMemsetD32Async", places.status, 0, 1, stream)


def read_status(places: Places, stream: int) -> int:
    """1 if an index was out of range, and else 0. It waits for the stream."""
    download(status := np.empty((), np.int32), places.status, stream)
    return int(status)


def _require_shared_memory(launches: Sequence[Launch], number: int) -> None:
    needed = max((launch.shared_bytes for launch in launches), default=0)
    if needed > (device := driver.describe(number)).shared_bytes_per_block:
        raise DeviceError(
            f"this kernel needs {needed} bytes of shared memory, and {device.name} gives a block "
            f"{device.shared_bytes_per_block}; build it for Target.cuda({number}) instead"
        )


def _load(ptx: bytes) -> object:
    option, log = api().CUjit_option, bytearray(LOG_BYTES)
    options = [option.CU_JIT_ERROR_LOG_BUFFER, option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
    status, module = api().cuModuleLoadDataEx(ptx + b"\0", len(options), options, [log, LOG_BYTES])
    words = bytes(log).partition(b"\0")[0].decode(errors="replace").split()
    require_success("cuModuleLoadDataEx", status, " ".join(words))
    return module
