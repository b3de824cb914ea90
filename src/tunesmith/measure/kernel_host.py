"""The run worker's side: holds a workload's arrays, and runs kernels on them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median_low
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tunesmith.backend import Call, Device, Loaded, backend_of
from tunesmith.database import Failure
from tunesmith.errors import TunesmithError
from tunesmith.ir.expr import Buffer
from tunesmith.measure.worker import time_limit
from tunesmith.reference import Reference, poison
from tunesmith.runtime.arrays import aligned_empty
from tunesmith.runtime.binary import Binary
from tunesmith.target import Target

Array = NDArray[Any]

GUARD_BYTES = 4096
# They differ, or a copy that ran past the ends of both its arrays would leave no trace.
INPUT_CANARY, CANARY = 0xA5, 0xB6

# Where arrays lie within their pages can double a short kernel's time. So between rounds the
# outputs and the workspace move by odd multiples of this, through 16 places that suit a GPU too.
PLACING_STEP = 5 * 256

# A sample is the fastest of the bursts that fit in it, since other processes only ever add time.
# A burst must dwarf the few microseconds of the call from Python; a shorter one more often
# escapes being interrupted.
BURST_SECONDS = 300e-6
SAMPLE_SECONDS = 1.5e-3

# A call this long is a sample by itself: cold caches and sleeping threads hardly show in it.
LONG_CALL_SECONDS = 5e-3

# A sample this far above the kernel's fastest call spent its time waiting for a core. It gets a few
# more bursts, and then stands: the machine may really have become that slow.
STALL_RATIO = 2.5
STALL_RETRIES = 3

# A cold sample is the median of the calls that fit in it, up to this many.
COLD_CALLS = 5

# Packing a kernel's constants is not timed, and may take far longer than a call.
PACK_SECONDS = 10.0

# A driver compiles the code that it loads.
LOAD_SECONDS = 60.0

# Kernels that stay loaded: enough for a play-off, unless their packed constants would fill memory.
LOADED_KERNELS = 32
PACKED_BYTES = 256 << 20


class Guarded:
    """An aligned array between two zones that no kernel may write, and its mirror on a device."""

    def __init__(
        self, device: Device, shape: tuple[int, ...], dtype: str, canary: int = CANARY
    ) -> None:
        self._canary = canary
        self._end = GUARD_BYTES + math.prod(shape) * np.dtype(dtype).itemsize
        self._memory = aligned_empty((self._end + GUARD_BYTES,), "uint8")
        self._memory.fill(canary)
        self._mirror = device.mirror(self._memory)
        self.array: Array = self._memory[GUARD_BYTES : self._end].view(dtype).reshape(shape)
        self.address = self._mirror.address + GUARD_BYTES

    def move(self, distance: int) -> None:
        """Has kernels write further on, into the second zone. Only timing can use them there."""
        self.address = self._mirror.address + GUARD_BYTES + distance % GUARD_BYTES

    def move_back(self) -> None:
        self.move(0)
        self._memory[self._end :] = self._canary

    @classmethod
    def copy_of(cls, device: Device, array: Array) -> Guarded:
        guarded = cls(device, array.shape, array.dtype.name, INPUT_CANARY)
        guarded.array[...] = array
        guarded.push()
        return guarded

    def push(self) -> None:
        """Lets kernels see it."""
        self._mirror.push()

    def pull(self) -> Array:
        """The array as kernels have left it."""
        self._mirror.pull(GUARD_BYTES, self._end)
        return self.array

    @property
    def intact(self) -> bool:
        for start in (0, self._end):
            self._mirror.pull(start, start + GUARD_BYTES)
            if (self._memory[start : start + GUARD_BYTES] != self._canary).any():
                return False
        return True


@dataclass(slots=True)
class _Kernel:
    """A loaded kernel, and its fastest call so far."""

    code: Loaded
    workspace_bytes: int
    packed: Guarded  # its constants, in its own layout
    packed_case: int | None = None
    fastest: float = math.inf


class KernelHost:
    """Checks and times kernels of one workload at a time."""

    def __init__(self) -> None:
        self._cases: list[list[Guarded]] = []
        self._outputs: list[Guarded] = []
        self._judge: Reference | None = None
        self._placing = 0
        self._kernels: dict[tuple[bytes, str], _Kernel] = {}  # the latest used last

    def prepare(
        self,
        cases: Sequence[Sequence[Array]],
        outputs: Sequence[Buffer],
        target: Target,
        judge: Reference | None,
        cold: bool,
    ) -> TunesmithError | None:
        """Takes the sets of inputs, of which the first is the one to time on.

        With a `judge` the outputs are compared here, which is quicker than sending them back.
        Returns the error if the target cannot be used, which is no fault of any kernel.
        """
        self._judge, self._cold = judge, cold
        self._kernels.clear()
        self._cases, self._outputs = [], []  # Their memory is free for the new ones.
        try:
            self._device = device = backend_of(target).device(target, cold)
            self._workspace = self._bytes(0)
            self._cases = [[Guarded.copy_of(device, np.asarray(a)) for a in case] for case in cases]
            self._outputs = [Guarded(device, buffer.shape, buffer.dtype) for buffer in outputs]
        except TunesmithError as error:
            return error
        return None

    def run(self, binary: Binary, case: int, limit: float) -> tuple[float, list[Array]] | Failure:
        """Runs a kernel once on poisoned memory. Returns its seconds, and outputs left to judge."""
        kernel = self._load(binary)
        workspace = self._bytes(binary.workspace_bytes)
        for output in self._outputs:
            output.move_back()
            poison(output.array)
        for scratch in (workspace, kernel.packed):
            scratch.array.fill(0xFF)  # NaN in both floating-point types
        for array in (*self._outputs, workspace, kernel.packed):
            array.push()
        packing_status = self._pack(kernel, case, workspace, limit)
        with time_limit(limit):
            status, seconds = kernel.code.run(self._call(kernel, case, workspace))
        kernel.fastest = min(kernel.fastest, seconds)
        if status or packing_status:
            return Failure("wrong", "an index read from the inputs was out of range")
        names = [buffer.name for buffer in (*binary.inputs, *binary.outputs)]
        arrays = [*self._cases[case], *self._outputs, workspace, kernel.packed]
        for name, array in zip([*names, "its workspace", "its packed constants"], arrays):
            if not array.intact:
                return Failure("wrong", f"it wrote outside {name}")
        outputs = [output.pull() for output in self._outputs]
        if self._judge is None:
            return seconds, outputs
        mismatch = self._judge.mismatch(case, outputs)
        return Failure("wrong", mismatch) if mismatch else (seconds, [])

    def time(self, binaries: Sequence[Binary], rounds: int, limit: float) -> list[list[float]]:
        """Each kernel's seconds per call in each round, which has its own placing of the arrays."""
        kernels = [self._load(binary) for binary in binaries]
        needed = max(binary.workspace_bytes for binary in binaries)
        if needed > self._workspace.array.size:
            self._workspace = self._bytes(needed)
        for kernel in kernels:
            if kernel.packed_case != 0:
                self._pack(kernel, 0, self._workspace, limit)
        samples: list[list[float]] = [[] for _ in kernels]
        order = list(range(len(kernels)))
        sample = self._cold_sample if self._cold else self._sample
        for _ in range(rounds):
            self._placing += 1
            for multiple, array in zip(itertools.count(1, 2), (*self._outputs, self._workspace)):
                array.move(self._placing * multiple * PLACING_STEP)
            for number in order:
                with time_limit(limit):
                    samples[number].append(sample(kernels[number]))
            order.reverse()  # A steady drift then favours none of them.
        return samples

    def _pack(self, kernel: _Kernel, case: int, workspace: Guarded, limit: float) -> int:
        kernel.packed_case = case
        with time_limit(limit + PACK_SECONDS):
            return kernel.code.pack(self._call(kernel, case, workspace))

    def _sample(self, kernel: _Kernel) -> float:
        fastest = self._burst(kernel, 1)
        end = perf_counter() + SAMPLE_SECONDS
        while fastest < LONG_CALL_SECONDS:
            fastest = min(fastest, self._burst(kernel, math.ceil(BURST_SECONDS / fastest)))
            if perf_counter() + max(fastest, BURST_SECONDS) > end:
                break
        for _ in range(STALL_RETRIES):
            if fastest > STALL_RATIO * kernel.fastest:
                fastest = min(fastest, self._burst(kernel, math.ceil(BURST_SECONDS / fastest)))
        kernel.fastest = min(kernel.fastest, fastest)
        return fastest

    def _cold_sample(self, kernel: _Kernel) -> float:
        arrays = (*self._cases[0], *self._outputs, kernel.packed)
        regions = [(item.address, item.array.nbytes) for item in arrays]
        regions.append((self._workspace.address, kernel.workspace_bytes))
        calls: list[float] = []
        end = perf_counter() + SAMPLE_SECONDS
        while not calls or (len(calls) < COLD_CALLS and perf_counter() < end):
            calls.append(kernel.code.cold(self._call(kernel, 0, self._workspace), regions))
        return median_low(calls)

    def _burst(self, kernel: _Kernel, repeats: int) -> float:
        """Seconds per call."""
        return kernel.code.burst(self._call(kernel, 0, self._workspace), repeats)

    def _call(self, kernel: _Kernel, case: int, workspace: Guarded) -> Call:
        arrays = tuple(array.address for array in (*self._cases[case], *self._outputs))
        return Call(arrays, workspace.address, kernel.packed.address)

    def _bytes(self, count: int) -> Guarded:
        return Guarded(self._device, (count,), "uint8")

    def _load(self, binary: Binary) -> _Kernel:
        key = binary.object_code, repr((binary.plan, binary.values))
        if (kernel := self._kernels.pop(key, None)) is None:
            with time_limit(LOAD_SECONDS):
                code = self._device.load(binary)
            kernel = _Kernel(code, binary.workspace_bytes, self._bytes(binary.packed_bytes))
        self._kernels[key] = kernel
        while len(self._kernels) > LOADED_KERNELS or (
            len(self._kernels) > 2
            and sum(item.packed.array.size for item in self._kernels.values()) > PACKED_BYTES
        ):
            del self._kernels[next(iter(self._kernels))]
        return kernel
