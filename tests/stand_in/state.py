"""What the driver's functions share: being exported, handles, and each thread's state."""

import ctypes
import functools
import inspect
import itertools
import os
import threading
import traceback
from ctypes import c_int, c_ubyte, c_void_p
from dataclasses import dataclass

import numpy as np
from cuda.bindings import driver

from stand_in import hardware
from stand_in.hardware import DEVICES, SETTINGS, Refusal, Stream, require

LOCK = threading.RLock()
_functions, objects, _handles = {}, {}, itertools.count(0x1000, 0x10)
started_by = []  # the process that called cuInit


class _Thread(threading.local):
    def __init__(self):
        self.contexts, self.mode = [], "GLOBAL"


thread = _Thread()


def address_of(name, version):
    """What `cuGetProcAddress` gives. The versions before 3020 take 32-bit addresses."""
    if name not in _functions or name in SETTINGS.lacks:
        return 0
    assert version >= 3020 or not name.startswith("cuMem"), (name, version)
    return ctypes.cast(_functions[name], c_void_p).value


def exported(function):
    """Makes a function native. Its annotations are its signature."""

    @functools.wraps(function)
    def guarded(*args):
        try:
            with LOCK:
                early = function.__name__ in ("cuInit", "cuGetErrorString")
                require(os.getpid() in started_by or (early and not started_by), "NOT_INITIALIZED")
                function(*args)
        except Refusal as refusal:
            return int(getattr(driver.CUresult, f"CUDA_ERROR_{refusal}"))
        except BaseException:  # ctypes would make it a success.
            traceback.print_exc()
            return int(driver.CUresult.CUDA_ERROR_UNKNOWN)
        return 0

    types = [parameter.annotation for parameter in inspect.signature(function).parameters.values()]
    _functions[function.__name__] = ctypes.CFUNCTYPE(c_int, *types)(guarded)
    return function


def handle_of(thing):
    objects[handle := next(_handles)] = thing
    return handle


def living(kind):
    return sum(isinstance(thing, kind) for thing in objects.values())


def current():
    require(thread.contexts, "INVALID_CONTEXT")
    require(not (device := thread.contexts[-1]).fault, device.fault)
    return device


def find(handle, kind):
    """What a handle stands for, which must be of the current context."""
    if kind is Stream and handle <= hardware.PER_THREAD:
        return current().default_stream(handle)
    thing = objects.get(handle)
    require(isinstance(thing, kind) and thing.device is current(), "INVALID_HANDLE")
    return thing


def device_of(number):
    require(0 <= number < len(DEVICES), "INVALID_DEVICE")
    return DEVICES[number]


def unsafe():
    """Refuses a call that no capture could record, unless this thread has said that it knows."""
    for stream in (stream for device in DEVICES for stream in device.streams):
        if (capture := stream.capture) and "RELAXED" not in (thread.mode, capture.mode):
            own = capture.thread == threading.get_ident()
            if own or thread.mode == capture.mode == "GLOBAL":
                stream.refuse_capture()


def mode_of(number):
    return driver.CUstreamCaptureMode(number).name.removeprefix("CU_STREAM_CAPTURE_MODE_")


def host_bytes(address, nbytes):
    require(0 < address < hardware.DEVICE_BIT)
    return np.frombuffer((c_ubyte * nbytes).from_address(address), np.uint8)


@dataclass
class Event:
    device: hardware.Device
    timed: bool
    stream: Stream = None
    place: int = 0
    clock: float = None


@dataclass
class Graph:
    device: hardware.Device
    work: list


class GraphExec(Graph):
    pass
