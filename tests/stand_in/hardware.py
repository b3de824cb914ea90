"""The stand-in's devices: memory, streams, and kernels that run in the emulator."""

import ast
import bisect
import contextlib
import os
import re
import signal
import sys
import threading
import zlib
from collections import deque
from dataclasses import dataclass, field, replace
from math import prod

from tunesmith.errors import EmulationError
from tunesmith.ir.sizes import is_sized
from tunesmith.runtime.binary import Binary
from tunesmith.targets.cuda.emulator.machine import Module, device_like
from tunesmith.targets.cuda.launches import Plan

# A device's addresses are the host's plus this, so that neither can use the other's.
DEVICE_BIT = 1 << 55
LEGACY, PER_THREAD = 1, 2
MULTIPROCESSORS = 4


@dataclass(frozen=True)
class Settings:
    capabilities: tuple = (86, 75)  # one for each device
    memory: int = 1 << 30
    ptx_version: float = 8.0
    lacks: tuple = ()  # the functions that the driver is too old for
    patience: float = 120.0  # A worker's time limit is put off by this, as the emulator is slow.


SETTINGS = Settings(**ast.literal_eval(os.environ.get("STAND_IN", "{}")))


class Refusal(Exception):
    """Ends a call with the error `CUDA_ERROR_` plus its argument."""


def require(condition, error="INVALID_VALUE"):
    if not condition:
        raise Refusal(error)


class Device:
    """A device with its primary context."""

    def __init__(self, number, capability):
        self.number, self.capability = number, capability
        self.shared_limit = {75: 64, 80: 163, 86: 99, 90: 227}.get(capability, 48) << 10
        self.fault = None  # It is sticky.
        self.clock = 0.0
        self.allocations, self._starts = {}, []
        self.streams = []
        self._defaults = {}
        self.copied = 0  # bytes, between the host and the device
        self.launches = []  # the stream and the parameters of each

    @property
    def free(self):
        return SETTINGS.memory - sum(memory.nbytes for memory in self.allocations.values())

    def allocate(self, nbytes):
        require(nbytes > 0)
        require(nbytes <= self.free, "OUT_OF_MEMORY")
        memory = device_like(nbytes)
        address = memory.ctypes.data + DEVICE_BIT
        self.allocations[address] = memory
        bisect.insort(self._starts, address)
        return address

    def release(self, address):
        require(address in self.allocations)
        self.allocations.pop(address).fill(0xFF)
        self._starts.remove(address)

    def reach(self, address, nbytes):
        """As many of those bytes as lie in the allocation that holds the first."""
        place = bisect.bisect(self._starts, address) - 1
        if place < 0:
            return device_like(0)
        return self.allocations[self._starts[place]][address - self._starts[place] :][:nbytes]

    def bytes_at(self, address, nbytes):
        require(len(found := self.reach(address, nbytes)) == nbytes)
        return found

    def default_stream(self, handle):
        key = threading.get_ident() if handle == PER_THREAD else None
        if key not in self._defaults:
            self._defaults[key] = Stream(self, legacy=key is None)
        return self._defaults[key]


@dataclass
class Capture:
    mode: str
    thread: int
    work: list = field(default_factory=list)
    spoilt: bool = False


class Stream:
    """No stream waits for another unless it is told to, not even for the legacy one."""

    def __init__(self, device, legacy=False):
        self.device, self.legacy = device, legacy
        self.capture = None
        self._pending = deque()
        self.given = self._done = 0
        device.streams.append(self)

    def put(self, work):
        if self.capture:
            require(not self.capture.spoilt, "STREAM_CAPTURE_INVALIDATED")
            self.capture.work.append(work)
        else:
            self.put_outside_capture(work)

    def put_outside_capture(self, work):
        self._pending.append(work)
        self.given += 1

    def drain(self, until=None):
        """Does the work that it has been given, or the first so many pieces."""
        while self._done < (self.given if until is None else until):
            self._done += 1
            work = self._pending.popleft()
            if not self.device.fault:
                work()
        require(not self.device.fault, self.device.fault)

    def wait_for(self, other):
        until = other.given
        self.put(lambda: other.drain(until))

    def refuse_capture(self):
        if self.capture:
            self.capture.spoilt = True
            raise Refusal("STREAM_CAPTURE_UNSUPPORTED")


class Code:
    """A loaded module. The emulator runs the LLVM IR that its PTX was made from."""

    def __init__(self, device, ptx):
        version, arch = re.search(r"\.version (\S+)\s+\.target sm_(\d+)", ptx).groups()
        require(float(version) <= SETTINGS.ptx_version, "UNSUPPORTED_PTX_VERSION")
        require(int(arch) <= device.capability, "INVALID_PTX")
        require(".extern .func" not in ptx, "INVALID_PTX")  # There is no library to link with.
        self.device, self.ptx, self.loaded = device, ptx, True
        binary = _binary_of(ptx.encode())
        self.module = Module(binary.llvm_ir, binary.target)
        plan = Plan.from_json(binary.plan)
        self.launches = {launch.function: launch for launch in plan.pack + plan.compute}


def _binary_of(ptx):
    """The binary that some caller is loading."""
    frame = sys._getframe()
    while frame := frame.f_back:
        if isinstance(binary := frame.f_locals.get("binary"), Binary) and binary.object_code == ptx:
            return binary
    raise Refusal("INVALID_IMAGE")


class Function:
    def __init__(self, code, name):
        entry = re.search(rf"\.entry {re.escape(name)}\((.*?)\)(.*?)\{{", code.ptx, re.DOTALL)
        require(entry, "NOT_FOUND")
        self.code, self.device, self._launch = code, code.device, code.launches[name]
        self.parameters = entry[1].count(".param")
        block = re.search(r"\.reqntid ([\d, ]+)", entry[2])
        self._block = block and (*map(int, block[1].split(",")), 1, 1)[:3]
        self.shared_limit = 48 << 10
        self._settled = None

    def prepare(self, grid, block, shared_bytes, addresses):
        """The work of a launch, if the device allows it."""
        require(self.code.loaded, "INVALID_HANDLE")
        require(all(0 < n <= most for n, most in zip(grid, (2**31 - 1, 65535, 65535))))
        require(all(0 < n <= most for n, most in zip(block, (1024, 1024, 64))))
        require(prod(block) <= 1024 and self._block in (None, block))
        # Unless the block's size is declared, a thread may have been given 255 registers.
        require(self._block or prod(block) <= 256, "LAUNCH_OUT_OF_RESOURCES")
        require(shared_bytes <= self.shared_limit)
        launch = replace(self._launch, grid=grid, block=block, shared_bytes=shared_bytes)
        return lambda: self._run(launch, addresses)

    def _run(self, launch, addresses):
        device = self.device

        def room(at, nbytes):
            """Where sizes decide it, an array ends no later than the next one starts."""
            gaps = (other - at for other in addresses if other > at and is_sized(nbytes))
            return min([nbytes, *gaps])

        arrays = [
            device.reach(at, room(at, a.nbytes)) for at, a in zip(addresses, launch.arguments)
        ]
        arguments = [replace(a, nbytes=len(array)) for a, array in zip(launch.arguments, arrays)]

        def state():
            return launch.grid, addresses, [zlib.crc32(array) for array in arrays]

        # A launch that changed nothing would change nothing again, as most in a graph do not.
        before = state()
        if before != self._settled or not self.code.loaded:
            try:
                if not self.code.loaded:
                    raise EmulationError("its module was unloaded before it ran")
                with _time_limit_put_off():
                    accesses = self.code.module.run(
                        replace(launch, arguments=tuple(arguments)),
                        [array.ctypes.data for array in arrays],
                        seed=0,
                    )
            except EmulationError as error:
                print("stand-in:", error, file=sys.stderr)
                faults = {"out of bounds": "ILLEGAL_ADDRESS", "misaligned": "MISALIGNED_ADDRESS"}
                device.fault = faults.get(str(error).partition(":")[0], "LAUNCH_FAILED")
                return
            lanes = min(prod(launch.grid), MULTIPROCESSORS) * min(prod(launch.block), 128)
            self._seconds = 20e-6 + 1e-8 * accesses / lanes
            self._settled = before if state() == before else None
        device.clock += self._seconds


@contextlib.contextmanager
def _time_limit_put_off():
    left, _ = signal.getitimer(signal.ITIMER_REAL)
    signal.setitimer(signal.ITIMER_REAL, left and left + SETTINGS.patience)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, left)


def _visible():
    numbers = os.environ.get("CUDA_VISIBLE_DEVICES")
    if numbers is None:
        return SETTINGS.capabilities
    return [SETTINGS.capabilities[int(number)] for number in numbers.split(",") if number]


DEVICES = [Device(number, capability) for number, capability in enumerate(_visible())]
