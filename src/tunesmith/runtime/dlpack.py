"""NumPy views of other libraries' tensors, by DLPack."""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

from tunesmith.ir.operators import Array

_VERSIONED = b"dltensor_versioned"
READ_ONLY, IS_COPIED = 1, 2


class Header(ctypes.Structure):
    """How a `DLManagedTensorVersioned` starts."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
    )


_open_capsule = ctypes.PYFUNCTYPE(ctypes.POINTER(Header), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def view(tensor: Any, label: str) -> Array:
    """An array on a tensor's memory. `label` names it in errors."""
    try:
        array = np.from_dlpack(tensor)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise TypeError(f"{label} cannot be used as an array on the CPU: {error}") from error
    if array.flags.owndata and array.size:  # NumPy takes a null pointer as a call to allocate.
        raise TypeError(f"{label} has no memory that holds its values")
    return array


def output_view(tensor: Any, label: str) -> Array:
    """A view that is writable if the tensor is. NumPy before 2.2.6 makes them all read-only."""
    array = view(tensor, label)
    return writable(array) if not array.flags.writeable and _allows_writes(tensor, array) else array


def writable(array: Array) -> Array:
    """A writable array on the same memory, which it keeps alive."""
    if array.flags.writeable:
        return array
    interface = array.__array_interface__
    interface["data"] = interface["data"][0], False
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))


def _allows_writes(tensor: Any, array: Array) -> bool:
    try:
        capsule = tensor.__dlpack__(max_version=(1, 0))
        return not _open_capsule(capsule, _VERSIONED).contents.flags & (READ_ONLY | IS_COPIED)
    except (TypeError, ValueError):  # It has only the first protocol, which has no flags.
        pass
    # That protocol is for writable memory, but libraries of immutable arrays use it too. They tell
    # NumPy otherwise: by an array that is read-only, or a copy.
    if not hasattr(tensor, "__array__"):
        return True
    told = np.asarray(tensor)
    return told.flags.writeable and np.may_share_memory(told, array)
