"""NumPy views of other libraries' tensors, by DLPack."""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

from tunesmith.ir.dtypes import teach_numpy
from tunesmith.ir.operators import Array

_VERSIONED = b"dltensor_versioned"
READ_ONLY, IS_COPIED = 1, 2
_UNSIGNED, _BFLOAT = 1, 4  # codes of types


class Header(ctypes.Structure):
    """How a `DLManagedTensorVersioned` starts."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),  # in elements; null if it is dense
        ("byte_offset", ctypes.c_uint64),
    )


def opened(capsule: object, label: str) -> tuple[DLTensor, int]:
    """The tensor in a capsule, and its flags."""
    name, flags = _capsule_name(capsule), 0
    address = _capsule_pointer(capsule, name)
    if name == _VERSIONED:
        header = Header.from_address(address)
        if header.version[0] != 1:
            raise TypeError(f"{label} speaks DLPack {header.version[0]}, and not version 1")
        address, flags = address + ctypes.sizeof(Header), header.flags
    elif name != b"dltensor":
        raise TypeError(f"{label} gave a capsule that holds no DLPack tensor")
    return DLTensor.from_address(address), flags


class _AsBits:
    """Exports a bfloat16 tensor as one of uint16."""

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor

    def __dlpack__(self, **options: Any) -> object:
        capsule = self.tensor.__dlpack__(**options)
        found, _ = opened(capsule, "it")
        if (found.code, found.bits) == (_BFLOAT, 16):
            found.code = _UNSIGNED
        return capsule


def view(tensor: Any, label: str) -> Array:
    """An array on a tensor's memory. `label` names it in errors."""
    try:
        array = _imported(tensor)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise TypeError(f"{label} cannot be used as an array on the CPU: {error}") from error
    if array.flags.owndata and array.size:  # NumPy takes a null pointer as a call to allocate.
        raise TypeError(f"{label} has no memory that holds its values")
    return array


def _imported(tensor: Any) -> Array:
    try:
        return np.from_dlpack(tensor)
    except (BufferError, RuntimeError):
        # NumPy takes no bfloat16. Any other type that it has refused, it refuses again.
        bits: Any = _AsBits(tensor)
        array = np.from_dlpack(bits)
        teach_numpy(["bfloat16"])
        return array.view("bfloat16")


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
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array)).view(array.dtype)


def _allows_writes(tensor: Any, array: Array) -> bool:
    try:
        capsule = tensor.__dlpack__(max_version=(1, 0))
        if _capsule_name(capsule) == _VERSIONED:
            return not opened(capsule, "it")[1] & (READ_ONLY | IS_COPIED)
    except (TypeError, ValueError):  # It has only the first protocol, which has no flags.
        pass
    # That protocol is for writable memory, but libraries of immutable arrays use it too. They tell
    # NumPy otherwise: by an array that is read-only, or a copy.
    if not hasattr(tensor, "__array__"):
        return True
    told = np.asarray(tensor)
    return told.flags.writeable and np.may_share_memory(told, array)
