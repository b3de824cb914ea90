"""As much of CuPy, JAX and PyTorch's CUDA side as the tests use, on the stand-in's first device.

Their capsules are NumPy's own, moved to the device.
"""

import contextlib
import ctypes
import functools
import threading
import weakref
from types import SimpleNamespace

import numpy as np

from stand_in import state
from stand_in.hardware import DEVICE_BIT, DEVICES, LEGACY, Capture, Stream, require

_pointer = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_current = threading.local()


def _stream(handle):
    return DEVICES[0].default_stream(handle) if handle <= 2 else state.objects[handle]


def current_handle():
    return getattr(_current, "handle", 0)


def on_stream(work, handle=None):
    with state.LOCK:
        _stream(current_handle() if handle is None else handle).put(work)


def synchronize(handle=None):
    with state.LOCK:
        _stream(current_handle() if handle is None else handle).drain()


def allocate(shape, dtype, handle=None, device=0, *, freed=True):
    """A host array on device memory, which is freed in its stream's order."""
    nbytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
    stream = _stream(current_handle() if handle is None else handle)
    with state.LOCK:
        address = DEVICES[device].allocate(max(nbytes, 1))
    owner = (ctypes.c_char * nbytes).from_address(address - DEVICE_BIT)
    release = functools.partial(DEVICES[device].release, address)
    if freed:
        free = functools.partial(stream.put_outside_capture, release)
        weakref.finalize(owner, release if stream.capture else free).atexit = False
    return np.ndarray(shape, dtype, owner)


def export(host, stream, own, versioned, device=0):
    """A capsule of a host array's device memory, whose pending work is on the stream `own`."""
    require(stream != 0)
    if stream != -1 and (theirs := _stream(stream or LEGACY)) is not _stream(own):
        theirs.refuse_capture()
        with state.LOCK:
            theirs.wait_for(_stream(own))
    capsule = host.__dlpack__(max_version=(1, 0)) if versioned else host.__dlpack__()
    start = _pointer(capsule, b"dltensor_versioned" if versioned else b"dltensor") + 32 * versioned
    words = (ctypes.c_uint64 * 6).from_address(start)
    offset = words[0] % 256
    words[0], words[1], words[5] = words[0] - offset + DEVICE_BIT, 2 | device << 32, offset
    if not host.size:  # as PyTorch and CuPy have it
        words[0] = words[5] = 0
    return capsule


class CuPyStream:
    def __init__(self, non_blocking):
        self.ptr = state.handle_of(Stream(DEVICES[0]))

    def __enter__(self):
        self._outer, _current.handle = current_handle(), self.ptr
        return self

    def __exit__(self, *_):
        _current.handle = self._outer

    def synchronize(self):
        synchronize(self.ptr)

    def begin_capture(self):
        _stream(self.ptr).capture = Capture("GLOBAL", threading.get_ident())

    def end_capture(self):
        capture, _stream(self.ptr).capture = _stream(self.ptr).capture, None
        require(not capture.spoilt, "STREAM_CAPTURE_INVALIDATED")
        return SimpleNamespace(launch=lambda: [on_stream(work) for work in capture.work])


class CuPyArray:
    def __init__(self, host, device=0):
        self.host, self._device = host, device
        self.data = SimpleNamespace(ptr=host.ctypes.data + DEVICE_BIT)

    def __dlpack_device__(self):
        return 2, self._device

    def __dlpack__(self, *, stream=None, max_version=None):
        return export(self.host, stream, current_handle(), bool(max_version), self._device)

    def __getitem__(self, key):
        return CuPyArray(self.host[key])

    def __setitem__(self, key, other):
        on_stream(lambda: np.copyto(self.host[key], other.host))

    @property
    def shape(self):
        return self.host.shape

    def reshape(self, *shape):
        return CuPyArray(self.host.reshape(*shape))

    @property
    def T(self):
        return CuPyArray(self.host.T)

    def get(self):
        synchronize()
        return self.host.copy()


def _filled(host, values, handle=None):
    values = np.array(values)
    on_stream(lambda: np.copyto(host, values), handle)
    return host


cupy = SimpleNamespace(
    ndarray=CuPyArray,
    empty=lambda shape, dtype: CuPyArray(allocate(shape, dtype)),
    asarray=lambda values: CuPyArray(_filled(allocate(values.shape, values.dtype), values)),
    cuda=SimpleNamespace(
        Stream=CuPyStream, get_current_stream=lambda: SimpleNamespace(ptr=current_handle())
    ),
)


class JaxArray:
    """It has a stream that nobody else knows, and only the first protocol."""

    device = "the first"
    _own = state.handle_of(Stream(DEVICES[0]))

    def __init__(self, values):
        self._host = _filled(allocate(values.shape, values.dtype, self._own), values, self._own)

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream=None):
        return export(self._host, stream, self._own, versioned=False)

    def __array_namespace__(self):
        return jax.numpy

    def __array__(self, dtype=None, copy=None):
        synchronize(self._own)
        return self._host.copy()


jax = SimpleNamespace(
    Array=JaxArray,
    numpy=SimpleNamespace(
        asarray=JaxArray,
        empty=lambda shape, *, dtype, device: JaxArray(np.zeros(shape, dtype)),
        **{name: np.dtype(name) for name in ("bool", "uint8", "int32", "int64", "float32")},
    ),
)


def pytorch(torch, monkeypatch):
    """Gives the real PyTorch a device, streams and graphs. Its own operators run at once."""

    class CudaTensor(torch.Tensor):
        def __dlpack_device__(self):
            return 2, 0

        def __dlpack__(self, *, stream=None, max_version=None):
            return export(self._host(), stream, current_handle(), bool(max_version))

        def __setitem__(self, key, other):
            on_stream(lambda: np.copyto(self._host()[key], other._host()))

        def _host(self):
            return np.from_dlpack(self.as_subclass(torch.Tensor))

        def data_ptr(self):
            return super().data_ptr() + DEVICE_BIT

        def new_empty(self, shape, *, dtype):
            in_graph = bool(_stream(current_handle()).capture)  # Its memory is then the graph's.
            return moved(allocate(shape, str(dtype).removeprefix("torch."), freed=not in_graph))

        def cpu(self):
            synchronize()
            return torch.tensor(self._host())

    def moved(host):
        return torch.from_numpy(host).as_subclass(CudaTensor)

    def cuda(tensor):
        host = allocate(tensor.shape, tensor.numpy().dtype)
        host[...] = tensor.numpy()
        return moved(host)

    class Event:
        def __init__(self, enable_timing):
            self.synchronize = synchronize

        def record(self):
            on_stream(lambda: setattr(self, "clock", DEVICES[0].clock))

        def elapsed_time(self, end):
            return 1e3 * (end.clock - self.clock) + 1

    @contextlib.contextmanager
    def graph(made):
        with CuPyStream(non_blocking=True) as stream:
            stream.begin_capture()
            try:
                yield
            finally:
                made.replay = stream.end_capture().launch

    for name, value in {
        "current_stream": lambda device: SimpleNamespace(cuda_stream=current_handle()),
        "Stream": lambda: CuPyStream(non_blocking=True),
        "stream": lambda stream: stream,
        "CUDAGraph": SimpleNamespace,
        "graph": graph,
        "Event": Event,
    }.items():
        monkeypatch.setattr(torch.cuda, name, value)
    monkeypatch.setattr(torch.Tensor, "cuda", cuda)
