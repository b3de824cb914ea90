"""What an NVIDIA GPU offers: a device of this machine, or an architecture."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tunesmith.errors import ConfigError, DeviceError
from tunesmith.target import Gpu, Isa, Target
from tunesmith.targets.cuda import driver


class _Architecture(NamedTuple):
    """A multiprocessor's limits, and the usual device, on which estimates are based."""

    threads: int
    blocks: int
    shared_kib: int
    float32_lanes: int
    multiprocessors: int
    l2_mib: int
    clock_ghz: float
    gigabytes_per_second: int


_ARCHITECTURES = {
    75: _Architecture(1024, 16, 64, 64, 40, 4, 1.59, 320),  # T4
    80: _Architecture(2048, 32, 164, 64, 108, 40, 1.41, 1555),  # A100
    86: _Architecture(1536, 16, 100, 128, 72, 6, 1.70, 600),  # A10
    87: _Architecture(1536, 16, 164, 128, 16, 4, 1.30, 205),  # Jetson AGX Orin
    89: _Architecture(1536, 24, 100, 128, 142, 96, 2.52, 864),  # L40S
    90: _Architecture(2048, 32, 228, 128, 132, 50, 1.98, 3350),  # H100
    100: _Architecture(2048, 32, 228, 128, 148, 126, 1.96, 8000),  # B200
    103: _Architecture(2048, 32, 228, 128, 148, 126, 1.96, 8000),  # B300
    110: _Architecture(1536, 24, 228, 128, 20, 32, 1.57, 273),  # Jetson AGX Thor
    120: _Architecture(1536, 24, 100, 128, 170, 96, 2.41, 1792),  # GeForce RTX 5090
    121: _Architecture(1536, 24, 100, 128, 48, 24, 2.41, 273),  # GB10
}
_QUICK_IN_FLOAT64 = (80, 90, 100)
_WIDE_TENSOR_CORES = (80, 87, 90, 100, 103, 110)  # as `mma.sync` reaches them
OLDEST = min(_ARCHITECTURES)

# What stands for the device's name in a target that is only an architecture.
_ANY_DEVICE = "cuda"


@dataclass(frozen=True, slots=True, init=False, repr=False)
class CudaTarget(Target):
    """An NVIDIA GPU. `cpu` holds the name of the device, and the host needs only one thread."""

    kind = "cuda"

    gpu: Gpu = field()
    device: int | None  # its number on this machine, if it was found here

    def __init__(
        self, name: str, capability: int, multiprocessors: int | None, device: int | None = None
    ) -> None:
        # A device that is newer than the table compiles the code of the last one before it.
        number = max(known for known in _ARCHITECTURES if known <= capability)
        usual, arch = _ARCHITECTURES[number], f"sm_{number}"
        multiprocessors = multiprocessors or usual.multiprocessors
        share = multiprocessors / usual.multiprocessors
        reserved = 1024 if number >= 80 else 0
        gpu = Gpu(
            multiprocessors=multiprocessors,
            shared_bytes_per_block=(usual.shared_kib << 10) - reserved,
            shared_bytes_per_multiprocessor=usual.shared_kib << 10,
            reserved_shared_bytes=reserved,
            threads_per_multiprocessor=usual.threads,
            blocks_per_multiprocessor=usual.blocks,
            float32_lanes=usual.float32_lanes,
            float64_lanes=usual.float32_lanes // 2 if number in _QUICK_IN_FLOAT64 else 2,
            tensor_lanes=1024 if number in _WIDE_TENSOR_CORES else 512,
            clock_hz=usual.clock_ghz * 1e9,
            bytes_per_second=usual.gigabytes_per_second * 1e9 * share,
        )
        caches = usual.shared_kib << 10, usual.l2_mib << 20
        isa = Isa(arch, "nvptx64", arch, (), 16, 255, True, caches, system="nvidia-cuda")
        fields = {"cpu": name, "threads": 1, "isa": isa, "gpu": gpu, "device": device}
        for key, value in fields.items():
            object.__setattr__(self, key, value)

    @property
    def arch(self) -> str:
        """Such as `sm_80`."""
        return self.isa.name

    @property
    def capability(self) -> int:
        """Such as 80."""
        return int(self.arch.removeprefix("sm_"))

    @property
    def features(self) -> frozenset[str]:
        """Its architecture, and those before it."""
        return frozenset(f"sm_{number}" for number in _ARCHITECTURES if number <= self.capability)

    @property
    def caches(self) -> tuple[int, int]:
        return self.isa.caches

    @property
    def runs_here(self) -> bool:
        try:
            require_device(self, device_number(self))
        except DeviceError:
            return False
        return True

    @property
    def loads_here(self) -> bool:
        return True  # Asking the driver would start it, after which no forked child could use it.

    def rated_limits(self, float64: bool) -> tuple[float, float] | None:
        try:
            self.require_measurable()
        except (ConfigError, DeviceError):
            return None
        found, gpu = driver.describe(device_number(self)), self.gpu
        lanes = gpu.float64_lanes if float64 else gpu.float32_lanes
        return 2 * lanes * gpu.multiprocessors * found.clock_hz, found.bytes_per_second

    def require_measurable(self) -> None:
        number = device_number(self)
        if (here := of_device(number)).key != self.key:
            raise ConfigError(
                f"records name the device that they were timed on, which is {here.key} and not "
                f"{self.key}: give the target as Target.cuda({number}) or cuda:{number}"
            )

    def as_json(self) -> dict[str, Any]:
        return {"gpu": self.cpu, "features": self.arch, "multiprocessors": self.gpu.multiprocessors}

    def __repr__(self) -> str:
        if self.device is not None:
            return f"Target.cuda(device={self.device})"
        if self.cpu == _ANY_DEVICE:
            return f"Target.cuda(arch={self.arch!r})"
        return f"Target.from_json({self.as_json()!r})"


def device_number(target: Target) -> int:
    """The device that serves where no tensor names one."""
    return (target.device or 0) if isinstance(target, CudaTarget) else 0


def require_device(target: Target, number: int) -> None:
    """Raise an error unless that device of this machine can run a target's code."""
    found, arch = driver.describe(number), target.isa.name
    if found.capability < int(arch.removeprefix("sm_")):
        raise DeviceError(
            f"this kernel was built for {arch}, and cannot run on {found.name}, which is "
            f"sm_{found.capability}; build it for Target.cuda({number}) instead"
        )


def of_device(number: object) -> CudaTarget:
    """A device of this machine."""
    if type(number) is not int or number < 0:
        hint = f"; for an architecture, give arch={number!r}" if isinstance(number, str) else ""
        raise ConfigError(f"device must be a number from 0, not {number!r}{hint}")
    found = driver.describe(number)
    if found.capability < OLDEST:
        raise DeviceError(
            f"{found.name} is sm_{found.capability}, and Tunesmith needs sm_{OLDEST} or later"
        )
    name = "-".join(re.findall(r"[a-z0-9]+", found.name.lower())) or "unnamed"
    return CudaTarget(name, found.capability, found.multiprocessors, number)


def of_architecture(
    arch: object, name: str = _ANY_DEVICE, multiprocessors: int | None = None
) -> CudaTarget:
    """An architecture, by default with as many multiprocessors as its usual device has."""
    known = [f"sm_{number}" for number in _ARCHITECTURES]
    if not isinstance(arch, str) or arch not in known:
        raise ConfigError(f"unknown GPU architecture {arch!r}; choose from {', '.join(known)}")
    return CudaTarget(name, int(arch.removeprefix("sm_")), multiprocessors)
