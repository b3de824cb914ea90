"""The CPU as the run worker uses it: arrays where they lie, and kernels timed by the clock."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from time import perf_counter

import numpy as np

from tunesmith.backend import Call
from tunesmith.ir.operators import Array
from tunesmith.ir.sizes import value_at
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
        return _Loaded(loader.load(binary), np.array(binary.values, np.int64))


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
    sizes: Array

    def _arguments(self, where: Call) -> tuple[int, ...]:
        return (*where.arrays, self.sizes.ctypes.data) if self.sizes.size else where.arrays

    def pack(self, where: Call) -> int:
        return self.code.pack(self._arguments(where), where.workspace, where.packed)

    def run(self, where: Call, repeats: int = 1) -> tuple[int, float]:
        arguments, start = self._arguments(where), perf_counter()
        status = self.code.run(arguments, where.workspace, repeats, where.packed)
        return status, (perf_counter() - start) / repeats

    def burst(self, where: Call, repeats: int) -> float:
        return self.run(where, repeats)[1]

    def cold(self, where: Call, regions: Iterable[tuple[int, int]]) -> float:
        evict(regions)
        return self.burst(where, 1)


def pack(binary: Binary, arrays: Mapping[int, Array | None]) -> Array:
    """The packed memory of a kernel, from its constant inputs."""
    least = {size.name: size.low for size in binary.sizes}  # Packing depends on none.
    packed = aligned_empty((binary.packed_bytes,), "uint8")
    workspace = aligned_empty((value_at(binary.scratch_bytes, least),), "uint8")
    held = map(arrays.get, range(len(binary.inputs) + len(binary.outputs)))
    addresses = [0 if array is None else array.ctypes.data for array in held]
    addresses += [0] * bool(binary.sizes)
    packed.fill(0)  # or its padding would carry stray memory into an exported file
    if loader.load(binary).pack(addresses, workspace.ctypes.data, packed.ctypes.data):
        raise IndexError("an index read from data is out of range")
    return packed
