"""What a machine offers: vector width, registers, caches and threads."""

from __future__ import annotations

import copy
import difflib
import functools
import os
import platform
import re
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import llvmlite.binding as llvm

from tunesmith.cgroups import cpu_quota
from tunesmith.errors import ConfigError, TunesmithError
from tunesmith.extensions import extensions_of, host_features

if TYPE_CHECKING:
    from tunesmith.targets.cuda.target import CudaTarget

MAX_THREADS = 256
CACHE_LINE, PAGE = 64, 4096

# Every part of the package imports this module first, so nothing fails before this can explain.
if sys.platform not in ("linux", "darwin") or sys.maxsize < 2**32:
    raise ImportError(
        f"Tunesmith needs a 64-bit Python on Linux or macOS, and this is a "
        f"{sys.maxsize.bit_length() + 1}-bit one on {sys.platform}; on Windows, use WSL"
    )


@dataclass(frozen=True, slots=True)
class Isa:
    """A level of an instruction set. Kernels use its features, and only intrinsics use more."""

    name: str
    arch: str
    baseline: str  # LLVM's name for the plainest CPU of this level
    features: tuple[str, ...]
    vector_bytes: int
    registers: int
    fma: bool
    caches: tuple[int, int]  # the usual L1 and L2 data caches of a core, in bytes
    system: str | None = None  # the rest of the triple, where a driver takes the code as text
    extensions: tuple[str, ...] = field(default=(), compare=False)  # that one kernel uses too


@dataclass(frozen=True, slots=True, kw_only=True)
class Gpu:
    """What a GPU allows a launch, and what it has to run one with."""

    warp_size: int = 32
    threads_per_block: int = 1024
    block_extents: tuple[int, int, int] = (1024, 1024, 64)  # the most in x, y and z
    grid_extents: tuple[int, int, int] = (2**31 - 1, 65535, 65535)
    shared_bytes_per_block: int
    local_bytes_per_thread: int = 512 << 10
    registers_per_thread: int = 255

    multiprocessors: int
    threads_per_multiprocessor: int
    blocks_per_multiprocessor: int
    registers_per_multiprocessor: int = 1 << 16  # also the most for a block
    shared_bytes_per_multiprocessor: int
    reserved_shared_bytes: int  # what the driver takes of that for each block

    # These are the usual ones of the architecture, for estimates.
    float32_lanes: int  # a multiprocessor's multiply-adds in a cycle
    float64_lanes: int
    tensor_lanes: int = 0  # its tensor cores' multiply-adds of 16 bits in a cycle
    clock_hz: float
    bytes_per_second: float  # of global memory


_SSE4 = ("sse2", "ssse3", "sse4.1", "sse4.2", "popcnt")
_AVX2 = (*_SSE4, "avx", "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")

# Best first within an architecture.
ISAS = {
    isa.name: isa
    for isa in (
        Isa("avx512", "x86_64", "x86-64-v4", _AVX512, 64, 32, True, (32 << 10, 1 << 20)),
        Isa("avx2", "x86_64", "x86-64-v3", _AVX2, 32, 16, True, (32 << 10, 256 << 10)),
        Isa("sse4", "x86_64", "x86-64-v2", _SSE4, 16, 16, False, (32 << 10, 256 << 10)),
        Isa("neon", "aarch64", "generic", (), 16, 32, True, (64 << 10, 1 << 20)),
    )
}

# Every CPU that LLVM knows and that reaches a level. llvmlite cannot be asked for them.
_CPU_NAMES = {
    "avx512": """
        cannonlake cascadelake cooperlake diamondrapids emeraldrapids graniterapids graniterapids-d
        graniterapids_d icelake-client icelake-server icelake_client icelake_server novalake
        rocketlake sapphirerapids skx skylake-avx512 skylake_avx512 tigerlake x86-64-v4 znver4
        znver5
    """,
    "avx2": """
        alderlake arrowlake arrowlake-s arrowlake_s bdver4 broadwell clearwaterforest core-avx2
        core_4th_gen_avx core_4th_gen_avx_tsx core_5th_gen_avx core_5th_gen_avx_tsx gracemont
        grandridge haswell knl knm lunarlake meteorlake mic_avx512 pantherlake raptorlake
        sierraforest skylake wildcatlake x86-64-v3 znver1 znver2 znver3
    """,
    "sse4": """
        atom_sse4_2 atom_sse4_2_movbe bdver1 bdver2 bdver3 btver2 core-avx-i core_2nd_gen_avx
        core_3rd_gen_avx core_aes_pclmulqdq core_i7_sse4_2 corei7 corei7-avx goldmont goldmont-plus
        goldmont_plus ivybridge nehalem sandybridge silvermont slm tremont westmere x86-64-v2
    """,
    "neon": """
        a64fx ampere1 ampere1a ampere1b ampere1c apple-a10 apple-a11 apple-a12 apple-a13 apple-a14
        apple-a15 apple-a16 apple-a17 apple-a18 apple-a19 apple-a7 apple-a8 apple-a9 apple-m1
        apple-m2 apple-m3 apple-m4 apple-m5 apple-s10 apple-s4 apple-s5 apple-s6 apple-s7 apple-s8
        apple-s9 c1-nano c1-premium c1-pro c1-ultra carmel cobalt-100 cortex-a320 cortex-a34
        cortex-a35 cortex-a510 cortex-a520 cortex-a520ae cortex-a53 cortex-a55 cortex-a57 cortex-a65
        cortex-a65ae cortex-a710 cortex-a715 cortex-a72 cortex-a720 cortex-a720ae cortex-a725
        cortex-a73 cortex-a75 cortex-a76 cortex-a76ae cortex-a77 cortex-a78 cortex-a78ae cortex-a78c
        cortex-r82 cortex-r82ae cortex-x1 cortex-x1c cortex-x2 cortex-x3 cortex-x4 cortex-x925
        cyclone exynos-m3 exynos-m4 exynos-m5 falkor fujitsu-monaka gb10 generic grace kryo
        neoverse-512tvb neoverse-e1 neoverse-n1 neoverse-n2 neoverse-n3 neoverse-v1 neoverse-v2
        neoverse-v3 neoverse-v3ae olympus oryon-1 saphira thunderx thunderx2t99 thunderx3t110
        thunderxt81 thunderxt83 thunderxt88 tsv110
    """,
}
_CPUS = {cpu: ISAS[isa] for isa, names in _CPU_NAMES.items() for cpu in names.split()}


# Reading it takes many files, and records are filed under the thread count, which should not drift.
_cpu_quota = functools.cache(cpu_quota)


def available_cpus() -> int:
    """How many CPUs this process may use, by its affinity and its container's quota."""
    if sys.platform == "linux":
        allowed = len(os.sched_getaffinity(0))
        return min(allowed, _cpu_quota() or allowed)
    return os.cpu_count() or 1


def default_threads() -> int:
    """`TUNESMITH_NUM_THREADS`, or else the CPUs that this process may use."""
    text = os.environ.get("TUNESMITH_NUM_THREADS", "").strip()
    if not text:
        return min(available_cpus(), MAX_THREADS)
    if not text.isdecimal() or not 1 <= int(text) <= MAX_THREADS:
        raise ConfigError(f"TUNESMITH_NUM_THREADS must be from 1 to {MAX_THREADS}, not {text!r}")
    return int(text)


@functools.cache
def _host() -> tuple[str, Isa]:
    machine = platform.machine().lower()
    arch = {"arm64": "aarch64", "amd64": "x86_64"}.get(machine, machine)
    for isa in ISAS.values():
        if isa.arch == arch and all(feature in host_features() for feature in isa.features):
            name = llvm.get_host_cpu_name()
            return (isa.baseline if name == "generic" else name), isa
    raise ConfigError(
        f"this CPU ({machine}) is not supported: Tunesmith needs x86-64 with SSE4.2, or AArch64"
    )


@functools.cache
def _host_caches() -> tuple[int, int]:
    sizes = dict(enumerate(_host()[1].caches, start=1))
    for size in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size"):
        if size.with_name("type").read_text().strip() != "Instruction":
            sizes[int(size.with_name("level").read_text())] = int(size.read_text()[:-2]) << 10
    return sizes[1], sizes[2]


@dataclass(frozen=True, slots=True, init=False)
class Target:
    """A CPU and a thread count to build for. Both default to the host's.

    `Target.cuda` gives a GPU.
    """

    kind: ClassVar[str] = "cpu"  # the folder under `targets` that has its backend

    cpu: str
    threads: int
    isa: Isa

    def __init__(self, cpu: str | None = None, threads: int | None = None) -> None:
        name, isa = _host()
        if cpu is not None and cpu != name:
            if not isinstance(cpu, str) or cpu not in _CPUS:
                near = difflib.get_close_matches(str(cpu), _CPUS) or _CPUS
                raise ConfigError(
                    f"unknown CPU {cpu!r}, or one older than SSE4.2; choose from {', '.join(near)}"
                )
            name, isa = cpu, _CPUS[cpu]
        if threads is None:
            threads = default_threads()
        if type(threads) is not int or not 1 <= threads <= MAX_THREADS:
            raise ConfigError(f"threads must be from 1 to {MAX_THREADS}, not {threads!r}")
        object.__setattr__(self, "cpu", name)
        object.__setattr__(self, "threads", threads)
        object.__setattr__(self, "isa", isa)

    @classmethod
    def host(cls, threads: int | None = None) -> Target:
        """This machine's CPU."""
        return cls(threads=threads)

    @staticmethod
    def cuda(device: int | None = None, *, arch: str | None = None) -> CudaTarget:
        """An NVIDIA GPU of this machine, by default the first; or an architecture, like `sm_80`.

        An architecture needs no device, and serves for building and emulating.
        """
        from tunesmith.targets.cuda.target import of_architecture, of_device

        if arch is None:
            return of_device(0 if device is None else device)
        if device is not None:
            raise ConfigError("give a device or an architecture, not both")
        return of_architecture(arch)

    @classmethod
    def from_json(cls, data: Any) -> Target:
        """Exactly the target that `as_json` described, even if its CPU has no name here."""
        match data:
            case {"cpu": str(cpu), "features": str(level), "threads": int(threads)} if (
                re.fullmatch(r"[\w.+-]+", cpu, re.ASCII)
                and level in ISAS
                and isinstance(used := data.get("extensions", []), list)
                and all(isinstance(feature, str) for feature in used)
            ):
                target = Target(threads=threads)
                object.__setattr__(target, "cpu", cpu)
                object.__setattr__(target, "isa", ISAS[level])
                return target.using(used)
            case {"gpu": str(name), "features": arch, "multiprocessors": int(count)} if (
                re.fullmatch(r"[a-z0-9-]+", name) and 0 < count < 1 << 16
            ):
                from tunesmith.targets.cuda.target import of_architecture

                return of_architecture(arch, name, count)
        raise ConfigError(f"{data!r} is not a target that this version of Tunesmith knows")

    @property
    def gpu(self) -> Gpu | None:
        """The limits on blocks and threads, if it has those."""
        return None

    @property
    def features(self) -> frozenset[str]:
        """What intrinsics may use: the level, its features, and the CPU's extensions."""
        here = (self.cpu, self.isa) == _host()
        more = host_features() if here else extensions_of(self.cpu, self.isa.arch)
        return more.union(self.isa.features, [self.isa.name])

    def using(self, features: Collection[str]) -> Target:
        """An equal target, for a kernel that runs only on CPUs that have these features too."""
        used = tuple(sorted(set(features).difference(self.isa.features, [self.isa.name])))
        target = copy.copy(self)
        object.__setattr__(target, "isa", replace(self.isa, extensions=used))
        return target

    @property
    def vector_bytes(self) -> int:
        """The width of a vector register."""
        return self.isa.vector_bytes

    @property
    def registers(self) -> int:
        """How many vector registers there are."""
        return self.isa.registers

    @property
    def caches(self) -> tuple[int, int]:
        """A core's L1 and L2 data caches in bytes: the host's own, or else the usual sizes."""
        return _host_caches() if self.cpu == _host()[0] else self.isa.caches

    @property
    def key(self) -> str:
        """What records are filed under, such as `haswell-avx2-4t` or `nvidia-l4-sm_89-58sm`."""
        return key_of(self.as_json())

    @property
    def runs_here(self) -> bool:
        """Whether this machine has every feature that kernels for this target use."""
        host = _host()[1]
        level = self.isa.arch == host.arch and set(self.isa.features) <= set(host.features)
        return level and all(feature in host_features() for feature in self.isa.extensions)

    @property
    def loads_here(self) -> bool:
        """Whether a kernel can be made ready here. It may yet find no device when it is called."""
        return self.runs_here

    def require_loadable(self) -> None:
        """Raise an error that says why, unless `loads_here`."""
        if not self.loads_here:
            require_runnable(self)

    def require_measurable(self) -> None:
        """Raise an error unless times taken here may be filed under this target."""
        require_runnable(self)

    def rated_limits(self, float64: bool) -> tuple[float, float] | None:
        """Its most FLOPs and bytes in a second, if it is here and can say so itself."""
        return None

    def as_json(self) -> dict[str, Any]:
        """The form that records hold."""
        data = {"cpu": self.cpu, "features": self.isa.name, "threads": self.threads}
        return data | {"extensions": list(self.isa.extensions)} if self.isa.extensions else data

    def __repr__(self) -> str:
        return f"Target(cpu={self.cpu!r}, threads={self.threads})"


TargetLike = Target | str | None


def as_target(target: object) -> Target:
    """The target that an argument stands for: None, `cpu`, `cuda`, `cuda:1` or `cuda:sm_80`."""
    if isinstance(target, Target):
        return target
    if target is None or (isinstance(target, str) and target == "cpu"):
        return Target.host()
    if isinstance(target, str) and (found := re.fullmatch(r"cuda(?::(\d{1,9})|:(.+))?", target)):
        return Target.cuda(arch=found[2]) if found[2] else Target.cuda(int(found[1] or 0))
    raise ConfigError(
        f"target must be a Target, such as Target(threads=2), or one of 'cpu', 'cuda', 'cuda:1' "
        f"and 'cuda:sm_80', not {target!r}"
    )


def key_of(data: Mapping[str, Any]) -> str:
    """The key of a target's JSON, whether or not this version knows its features."""
    if "gpu" in data:
        return f"{data['gpu']}-{data['features']}-{data['multiprocessors']}sm"
    return f"{data['cpu']}-{data['features']}-{data['threads']}t"


def require_runnable(target: Target) -> None:
    """Raise an error if this CPU lacks instructions that kernels for `target` use."""
    if not target.runs_here:
        host = Target.host(threads=1)
        needs = ", ".join([target.isa.name, *target.isa.extensions])
        raise TunesmithError(
            f"this kernel was built for {target.cpu} ({needs}), and cannot run on this "
            f"CPU, which is {host.cpu} ({host.isa.name}); build it for Target.host() instead"
        )
