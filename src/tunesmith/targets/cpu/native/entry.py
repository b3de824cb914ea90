"""The native entry that every kernel is called through, and the structures that drive it.

It reads NumPy's array objects directly, which is several times quicker than asking for buffers.
"""

from __future__ import annotations

import ctypes

from tunesmith.runtime.arrays import ALIGNED_FROM_BYTES, SCRATCH_STAGGER
from tunesmith.target import CACHE_LINE, PAGE, Target
from tunesmith.targets.cpu.native.templates import module_from_template

# NumPy's array flags.
READABLE = 0x0001 | 0x0100  # C-contiguous and aligned
WRITABLE = READABLE | 0x0400


class Parameter(ctypes.Structure):
    """What an array must be like for the kernel to take it as it is."""

    _fields_ = (
        ("dtype", ctypes.py_object),
        ("rank", ctypes.c_int64),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("nbytes", ctypes.c_int64),
        ("flags", ctypes.c_int32),
    )


class Descriptor(ctypes.Structure):
    """All that the entry knows of one kernel. `entry.ll` explains the fields."""

    _fields_ = (
        ("kernel", ctypes.c_void_p),
        ("pool", ctypes.c_void_p),
        ("inputs", ctypes.c_int64),
        ("outputs", ctypes.c_int64),
        ("parameters", ctypes.POINTER(Parameter)),
        ("ndarray", ctypes.py_object),
        ("out_keyword", ctypes.py_object),
        ("copy_keyword", ctypes.py_object),
        ("fallback", ctypes.py_object),
        ("make_small", ctypes.py_object),
        ("take_workspace", ctypes.py_object),
        ("make_workspace", ctypes.py_object),
        ("idle_workspaces", ctypes.py_object),
        ("workspace_bytes", ctypes.c_int64),
        ("make_large", ctypes.py_object),
    )


class Sizing(ctypes.Structure):
    """What it also knows of a kernel that has sizes. `sized_entry.ll` explains the fields."""

    _fields_ = (
        ("descriptor", ctypes.POINTER(Descriptor)),
        ("shapes", ctypes.c_void_p),
        ("sizes", ctypes.c_int64),
        ("readings", ctypes.POINTER(ctypes.c_int64)),
        ("extents", ctypes.c_int64),
        ("more_bytes", ctypes.c_int64),
    )


class Binding(ctypes.Structure):
    """A kernel and some of its arguments. A call gives those that are null here, in order."""

    _fields_ = (
        ("kernel", ctypes.c_void_p),
        ("pool", ctypes.c_void_p),
        ("count", ctypes.c_int64),
        ("arguments", ctypes.POINTER(ctypes.c_void_p)),
    )


def entry_module(target: Target) -> str:
    """LLVM IR of the functions of `entry.ll` and the files that it uses, for this Python."""
    # An object's header ends with its type, but its size depends on how Python was built.
    type_offset = object.__basicsize__ - ctypes.sizeof(ctypes.c_void_p)
    return module_from_template(
        ["entry.ll", "sized_entry.ll", "outputs.ll"],
        target,
        TYPE_OFFSET=type_offset,
        PY_EQ=2,
        ALIGNED_FROM_BYTES=ALIGNED_FROM_BYTES,
        SCRATCH_STAGGER=SCRATCH_STAGGER,
        PAGE=PAGE,
        PAGE_LINES=PAGE - CACHE_LINE,
    )
