"""The CPU as the run worker uses it: arrays where they lie, and kernels timed by the clock."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from time import perf_counter

from tunesmith.backend import Call
from tunesmith.ir.operators import Array
from tunesmith.runtime.arrays import aligned_empty
from tunesmith.runtime.binary import Binary
from tunesmith.target import Target
from tunesmith.targets.cpu.eviction import evict, require_eviction
from tunesmith.targets.cpu.native import loader


class Device:
    def __init__(self, target: Target, cold: bool) -> None:
        if cold:
            require_eviction()
        loader.set_num_threads(target.threads)

    def mirror(self, memory: Array) -> _InPlace:
        return _InPlace(memory.ctypes.data)

    def load(self, binary: Binary) -> _Loaded:
        return _Loaded(loader.load(binary))


@dataclass(slots=True)
class _InPlace:
    address: int

    def push(self) -> None:
        pass

    def pull(self, start: int, stop: int) -> None:
        pass


@dataclass(frozen=True, slots=True)
class _Loaded:
    code: loader.Loaded

    def pack(self, where: Call) -> int:
        return self.code.pack(*where)

    def run(self, where: Call, repeats: int = 1) -> tuple[int, float]:
        start = perf_counter()
        status = self.code.run(where.arrays, where.workspace, repeats, where.packed)
        return status, (perf_counter() - start) / repeats

    def burst(self, where: Call, repeats: int) -> float:
        return self.run(where, repeats)[1]

    def cold(self, where: Call, regions: Iterable[tuple[int, int]]) -> float:
        evict(regions)
        return self.burst(where, 1)


def pack(binary: Binary, arrays: Mapping[int, Array | None]) -> Array:
    """The packed memory of a kernel, from its constant inputs."""
    packed = aligned_empty((binary.packed_bytes,), "uint8")
    workspace = aligned_empty((binary.workspace_bytes - binary.packed_bytes,), "uint8")
    held = map(arrays.get, range(len(binary.inputs) + len(binary.outputs)))
    addresses = [0 if array is None else array.ctypes.data for array in held]
    packed.fill(0)  # or its padding would carry stray memory into an exported file
    if loader.load(binary).pack(addresses, workspace.ctypes.data, packed.ctypes.data):
        raise IndexError("an index read from data is out of range")
    return packed
