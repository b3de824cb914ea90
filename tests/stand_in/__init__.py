"""A stand-in for NVIDIA's driver, on which the GPU's tests run where there is no device.

It is a real `libcuda.so.1`, under the real `cuda-bindings`, so every argument is converted and
checked as it is for a device. Its functions are in Python, and run kernels in the emulator.
Work on a stream is put off until something waits for it, so that a missing wait gives wrong values.
Its clock counts accesses: the times that it gives say nothing of any device.
"""

import ctypes
import functools
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

_LIBRARY = """
int PyGILState_Ensure(void);
void PyGILState_Release(int), PyErr_Print(void);
void *PyImport_ImportModule(const char *), *PySys_GetObject(const char *);
void *PyLong_AsVoidPtr(void *);
void *PyObject_CallMethod(void *, const char *, const char *, ...);

int cuGetProcAddress_v2(const char *name, void **address, int version, long flags, int *found) {
    static void *calls;
    int lock = PyGILState_Ensure();
    if (!calls) {
        PyObject_CallMethod(PySys_GetObject("path"), "append", "s", TESTS);
        if (!(calls = PyImport_ImportModule("stand_in.calls"))) PyErr_Print();
    }
    *address = PyLong_AsVoidPtr(PyObject_CallMethod(calls, "address_of", "si", name, version));
    if (found) *found = !*address;
    PyGILState_Release(lock);
    return 0;
}
"""


@functools.cache
def has_device():
    """Whether there is a real one. Another process asks, since the driver would stay loaded."""
    probe = "import ctypes; assert ctypes.CDLL('libcuda.so.1').cuInit(0) == 0"
    return not subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode


@functools.cache
def _folder():
    folder = tempfile.TemporaryDirectory(prefix="stand_in")
    path = Path(folder.name, "libcuda.so.1")
    options = [
        "-shared",
        "-fPIC",
        f"-Wl,-soname,{path.name}",
        f'-DTESTS="{Path(__file__).parents[1]}"',
    ]
    subprocess.run(["cc", *options, "-xc", "-", "-o", path], input=_LIBRARY.encode(), check=True)
    return folder


def available():
    return bool(importlib.util.find_spec("cuda") and shutil.which("cc"))


def environment(**settings):
    """The variables that give a new process the stand-in, with `hardware.Settings` of its own."""
    if not available():
        pytest.skip("the stand-in for the driver needs cuda-bindings and cc")
    paths = filter(None, [_folder().name, os.environ.get("LD_LIBRARY_PATH")])
    return {"LD_LIBRARY_PATH": ":".join(paths), "STAND_IN": repr(settings)}


@pytest.fixture
def gpu(monkeypatch):
    """The first GPU as a target: a real one, or else the stand-in's, here and in new processes."""
    from tunesmith import Target

    if not has_device():
        for name, value in environment().items():
            monkeypatch.setenv(name, value)
        ctypes.CDLL(Path(_folder().name, "libcuda.so.1"))
    return Target.cuda()
