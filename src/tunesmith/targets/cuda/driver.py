"""NVIDIA's driver, through `cuda-bindings`, which is imported only when a device is wanted."""

from __future__ import annotations

import functools
import importlib
import os
from typing import Any, NamedTuple

from tunesmith.errors import DeviceError
from tunesmith.forking import no_fork

_FORKED = (
    "CUDA cannot be used in a process that was forked after it had started: "
    'start processes with the method "spawn"'
)
_STICKY = "; this process cannot use the GPU again"

# What users can act on. Other errors are told in the driver's own words.
_CAUSES = {
    "CUDA_ERROR_NOT_INITIALIZED": _FORKED,
    "CUDA_ERROR_NO_DEVICE": "the NVIDIA driver finds no GPU (CUDA_VISIBLE_DEVICES may hide it)",
    "CUDA_ERROR_STUB_LIBRARY": "there is no NVIDIA driver: libcuda.so.1 is the toolkit's stub",
    "CUDA_ERROR_OUT_OF_MEMORY": "the GPU has too little free memory",
    "CUDA_ERROR_UNSUPPORTED_PTX_VERSION": "the NVIDIA driver is too old for this architecture",
    "CUDA_ERROR_ILLEGAL_ADDRESS": f"a kernel made an illegal access{_STICKY}",
    "CUDA_ERROR_MISALIGNED_ADDRESS": f"a kernel made a misaligned access{_STICKY}",
    "CUDA_ERROR_LAUNCH_TIMEOUT": f"a kernel ran past the display's time limit{_STICKY}",
    "CUDA_ERROR_LAUNCH_FAILED": f"a kernel failed{_STICKY}",
}


class Description(NamedTuple):
    """What a device says of itself."""

    name: str
    capability: int  # such as 86
    multiprocessors: int
    l2_bytes: int
    shared_bytes_per_block: int
    clock_hz: float
    bytes_per_second: float  # of its memory, as rated


def api() -> Any:
    """The module `cuda.bindings.driver`, with the driver started."""
    module, process = _started()
    if process != os.getpid():
        raise DeviceError(_FORKED)
    return module


def call(name: str, *args: Any) -> Any:
    """What a function of the driver gives beside its status, which must be success."""
    try:
        status, *results = getattr(api(), name)(*args)
    except RuntimeError as error:  # The driver lacks the version that the bindings were made for.
        raise DeviceError(
            f"the NVIDIA driver is too old for this cuda-bindings ({error}): "
            f'update it, or pip install "cuda-bindings<13"'
        ) from None
    require_success(name, status)
    return results[0] if len(results) == 1 else tuple(results)


def require_success(function: str, status: Any, details: str = "") -> None:
    if status:
        raise _error(api(), function, status, details)


def device_count() -> int:
    return int(call("cuDeviceGetCount"))


@functools.cache
def describe(number: int) -> Description:
    """The device of that number. This makes no context, and so takes none of its memory."""
    if number >= (count := device_count()):
        raise DeviceError(f"there is no GPU {number}: this machine has {count}, numbered from 0")
    device = call("cuDeviceGet", number)

    def attribute(name: str) -> int:
        key = getattr(api().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call("cuDeviceGetAttribute", key, device))

    return Description(
        call("cuDeviceGetName", 256, device).split(b"\0")[0].decode(errors="replace"),
        10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR"),
        attribute("MULTIPROCESSOR_COUNT"),
        attribute("L2_CACHE_SIZE"),
        attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        1e3 * attribute("CLOCK_RATE"),
        2e3 * attribute("MEMORY_CLOCK_RATE") * attribute("GLOBAL_MEMORY_BUS_WIDTH") / 8,
    )


@functools.cache
def _started() -> tuple[Any, int]:
    with no_fork:
        try:
            module = importlib.import_module("cuda.bindings.driver")
        except ImportError:
            raise DeviceError(
                'running on a GPU needs the package cuda-bindings: pip install ".[cuda]" in '
                "Tunesmith's folder"
            ) from None
        try:
            (status,) = module.cuInit(0)
        except (RuntimeError, OSError):  # Its message lists every place that it looked in.
            raise DeviceError("there is no NVIDIA driver: libcuda.so.1 cannot be loaded") from None
        if status:
            raise _error(module, "cuInit", status)
        return module, os.getpid()


def _error(module: Any, function: str, status: Any, details: str = "") -> DeviceError:
    cause = _CAUSES.get(status.name)
    if cause is None:
        _, words = module.cuGetErrorString(status)
        cause = f"the NVIDIA driver says: {(words or b'unknown error').decode(errors='replace')}"
    return DeviceError(f"{cause} ({status.name} in {function}){details and ': '}{details}")
