"""The driver's functions, with the signatures of `cuda.h`, and the rules that it gives for them."""

import ctypes
import os
import threading
from ctypes import POINTER, c_char_p, c_float, c_int, c_size_t, c_ubyte, c_uint, c_void_p

import numpy as np
from cuda.bindings import driver

from stand_in import hardware
from stand_in.hardware import DEVICES, SETTINGS, Capture, Code, Function, Refusal, Stream, require
from stand_in.state import (
    Event,
    Graph,
    GraphExec,
    address_of,
    current,
    device_of,
    exported,
    find,
    handle_of,
    host_bytes,
    mode_of,
    objects,
    started_by,
    thread,
    unsafe,
)

__all__ = ["address_of"]

HANDLE = ADDRESS = c_size_t
NEW, INT, SIZE = POINTER(HANDLE), POINTER(c_int), POINTER(c_size_t)


@exported
def cuInit(flags: c_uint):
    require(flags == 0)
    require(DEVICES, "NO_DEVICE")
    started_by.append(os.getpid())


@exported
def cuGetErrorString(error: c_int, words: POINTER(c_char_p)):
    words[0] = b"refused by the stand-in"


@exported
def cuDeviceGetCount(count: INT):
    count[0] = len(DEVICES)


@exported
def cuDeviceGet(device: INT, number: c_int):
    device[0] = device_of(number).number


@exported
def cuDeviceGetName(name: c_void_p, length: c_int, number: c_int):
    text = b"Stand-in %d\0and what was there before" % device_of(number).capability
    ctypes.memmove(name, text, min(len(text), length))


@exported
def cuDeviceGetAttribute(value: INT, attribute: c_int, number: c_int):
    device = device_of(number)
    value[0] = {
        "COMPUTE_CAPABILITY_MAJOR": device.capability // 10,
        "COMPUTE_CAPABILITY_MINOR": device.capability % 10,
        "MULTIPROCESSOR_COUNT": hardware.MULTIPROCESSORS,
        "L2_CACHE_SIZE": 1 << 16,
        "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": device.shared_limit,
        "CLOCK_RATE": 1_000_000,
        "MEMORY_CLOCK_RATE": 5_000_000,
        "GLOBAL_MEMORY_BUS_WIDTH": 128,
    }[driver.CUdevice_attribute(attribute).name.removeprefix("CU_DEVICE_ATTRIBUTE_")]


@exported
def cuDevicePrimaryCtxRetain(context: NEW, number: c_int):
    context[0] = handle_of(device_of(number))


@exported
def cuCtxPushCurrent(context: HANDLE):
    require(isinstance(objects.get(context), hardware.Device), "INVALID_CONTEXT")
    thread.contexts.append(objects[context])


@exported
def cuCtxPopCurrent(context: NEW):
    require(thread.contexts, "INVALID_CONTEXT")
    thread.contexts.pop()


@exported
def cuMemGetInfo(free: SIZE, total: SIZE):
    free[0], total[0] = current().free, SETTINGS.memory


@exported
def cuMemAlloc(address: POINTER(ADDRESS), nbytes: c_size_t):
    unsafe()
    address[0] = current().allocate(nbytes)


@exported
def cuMemFree(address: ADDRESS):
    unsafe()
    current().release(address)  # The driver does not promise to wait for its users.


def _copy(handle, to, source, across):
    stream = find(handle, Stream)
    if across:  # A graph would outlive the host's array.
        stream.refuse_capture()
        stream.device.copied += len(to)
    stream.put(lambda: np.copyto(to, source))


@exported
def cuMemcpyHtoDAsync(to: ADDRESS, source: ADDRESS, nbytes: c_size_t, stream: HANDLE):
    _copy(stream, current().bytes_at(to, nbytes), host_bytes(source, nbytes), across=True)


@exported
def cuMemcpyDtoHAsync(to: ADDRESS, source: ADDRESS, nbytes: c_size_t, stream: HANDLE):
    _copy(stream, host_bytes(to, nbytes), current().bytes_at(source, nbytes), across=True)


@exported
def cuMemcpyDtoDAsync(to: ADDRESS, source: ADDRESS, nbytes: c_size_t, stream: HANDLE):
    require(abs(to - source) >= nbytes)
    _copy(stream, *(current().bytes_at(at, nbytes) for at in (to, source)), across=False)


@exported
def cuMemsetD8Async(to: ADDRESS, value: c_ubyte, count: c_size_t, stream: HANDLE):
    _copy(stream, current().bytes_at(to, count), np.uint8(value), across=False)


@exported
def cuMemsetD32Async(to: ADDRESS, value: c_uint, count: c_size_t, stream: HANDLE):
    require(to % 4 == 0)
    _copy(stream, current().bytes_at(to, 4 * count).view("u4"), np.uint32(value), across=False)


@exported
def cuModuleLoadDataEx(module: NEW, image: c_char_p, count: c_uint, options: INT, values: SIZE):
    unsafe()
    given = {driver.CUjit_option(options[n]).name: values[n] for n in range(count)}
    try:
        module[0] = handle_of(Code(current(), image.decode()))
    except Refusal:
        log = b"ptxas fatal   : the stand-in\ncannot use this\0"
        assert given["CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES"] >= len(log)
        ctypes.memmove(given["CU_JIT_ERROR_LOG_BUFFER"], log, len(log))
        raise


@exported
def cuModuleUnload(module: HANDLE):
    unsafe()
    find(module, Code).loaded = False
    del objects[module]


@exported
def cuModuleGetFunction(function: NEW, module: HANDLE, name: c_char_p):
    function[0] = handle_of(Function(find(module, Code), name.decode()))


@exported
def cuFuncSetAttribute(function: HANDLE, attribute: c_int, value: c_int):
    require(driver.CUfunction_attribute(attribute).name.endswith("MAX_DYNAMIC_SHARED_SIZE_BYTES"))
    require(value <= current().shared_limit)
    find(function, Function).shared_limit = value


@exported
def cuLaunchKernel(
    handle: HANDLE,
    grid_x: c_uint,
    grid_y: c_uint,
    grid_z: c_uint,
    x: c_uint,
    y: c_uint,
    z: c_uint,
    shared_bytes: c_uint,
    on: HANDLE,
    parameters: POINTER(POINTER(ADDRESS)),
    extra: c_void_p,
):
    require(not extra)
    function, stream = find(handle, Function), find(on, Stream)
    addresses = [parameters[n][0] for n in range(function.parameters)]
    stream.put(function.prepare((grid_x, grid_y, grid_z), (x, y, z), shared_bytes, addresses))
    stream.device.launches.append((stream, addresses))


@exported
def cuStreamCreate(stream: NEW, flags: c_uint):
    stream[0] = handle_of(Stream(current()))


@exported
def cuStreamDestroy(handle: HANDLE):
    find(handle, Stream).refuse_capture()
    del objects[handle]


@exported
def cuStreamSynchronize(handle: HANDLE):
    find(handle, Stream).refuse_capture()
    unsafe()
    find(handle, Stream).drain()


@exported
def cuStreamIsCapturing(handle: HANDLE, status: INT):
    capture = find(handle, Stream).capture
    status[0] = 1 + capture.spoilt if capture else 0


@exported
def cuThreadExchangeStreamCaptureMode(mode: INT):
    old = getattr(driver.CUstreamCaptureMode, f"CU_STREAM_CAPTURE_MODE_{thread.mode}")
    thread.mode, mode[0] = mode_of(mode[0]), int(old)


@exported
def cuStreamBeginCapture(handle: HANDLE, mode: c_int):
    require(not (stream := find(handle, Stream)).legacy, "STREAM_CAPTURE_UNSUPPORTED")
    require(not stream.capture, "ILLEGAL_STATE")
    stream.capture = Capture(mode_of(mode), threading.get_ident())


@exported
def cuStreamEndCapture(handle: HANDLE, graph: NEW):
    stream = find(handle, Stream)
    capture, stream.capture = stream.capture, None
    require(capture, "ILLEGAL_STATE")
    require(not capture.spoilt, "STREAM_CAPTURE_INVALIDATED")
    graph[0] = handle_of(Graph(stream.device, capture.work))


@exported
def cuGraphInstantiateWithFlags(runnable: NEW, graph: HANDLE, flags: ctypes.c_ulonglong):
    runnable[0] = handle_of(GraphExec(current(), find(graph, Graph).work))


@exported
def cuGraphUpload(runnable: HANDLE, stream: HANDLE):
    find(runnable, GraphExec), find(stream, Stream)


@exported
def cuGraphLaunch(runnable: HANDLE, handle: HANDLE):
    (stream := find(handle, Stream)).refuse_capture()
    for work in find(runnable, GraphExec).work:
        stream.put(work)


@exported
def cuGraphDestroy(graph: HANDLE):
    require(type(find(graph, Graph)) is Graph, "INVALID_HANDLE")
    del objects[graph]


@exported
def cuGraphExecDestroy(runnable: HANDLE):
    find(runnable, GraphExec)
    del objects[runnable]


@exported
def cuEventCreate(event: NEW, flags: c_uint):
    timed = not flags & int(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING)
    event[0] = handle_of(Event(current(), timed))


@exported
def cuEventRecord(handle: HANDLE, on: HANDLE):
    event, stream = find(handle, Event), find(on, Stream)
    stream.refuse_capture()  # The event could then not be waited for.
    stream.put(lambda: setattr(event, "clock", stream.device.clock))
    event.stream, event.place, event.clock = stream, stream.given, None


@exported
def cuEventSynchronize(handle: HANDLE):
    unsafe()
    if (event := find(handle, Event)).stream:
        event.stream.drain(event.place)


@exported
def cuEventElapsedTime(milliseconds: POINTER(c_float), first: HANDLE, last: HANDLE):
    start, end = find(first, Event), find(last, Event)
    require(start.timed and end.timed and start.stream and end.stream, "INVALID_HANDLE")
    require(None not in (start.clock, end.clock), "NOT_READY")
    milliseconds[0] = 1e3 * (end.clock - start.clock)


@exported
def cuEventDestroy(event: HANDLE):
    find(event, Event)
    del objects[event]
