"""Objects whose calls go straight to a native function, with no frame, tuple or dict on the way.

A class with a `__call__` of its own would double the cost of calling a small kernel.
"""

from __future__ import annotations

import ctypes
import functools
import sys
from typing import Any, Self, TypeVar

# These numbers, and the structures below, are part of CPython's stable ABI.
_IMMUTABLE_TYPE, _BASE_TYPE = 1 << 8, 1 << 10
_DOC_SLOT = 56


class _Slot(ctypes.Structure):
    _fields_ = (("slot", ctypes.c_int), ("value", ctypes.c_char_p))


class _Spec(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("basicsize", ctypes.c_int),
        ("itemsize", ctypes.c_int),
        ("flags", ctypes.c_uint),
        ("slots", ctypes.POINTER(_Slot)),
    )


_type_from_spec = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.POINTER(_Spec), ctypes.py_object)(
    ("PyType_FromSpecWithBases", ctypes.pythonapi)
)


class Forwarding(functools.partial[Any]):
    """Made with a function, and called as that function."""

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        """Unlike a partial, it does not become a method of a class that holds it."""
        return self


F = TypeVar("F", bound=Forwarding)


def with_vectorcall(cls: type[F]) -> type[F]:
    """The class, in a form that inherits `partial`'s way of being called.

    From Python 3.12 every class does. Before that only an immutable one does, which a `class`
    statement cannot make, so this returns an immutable subclass of the same name.
    """
    if sys.version_info >= (3, 12):
        return cls
    name = f"{cls.__module__}.{cls.__qualname__}".encode()
    slots = (_Slot * 2)(_Slot(_DOC_SLOT, (cls.__doc__ or "").encode()))
    subclass: type[F] = _type_from_spec(_Spec(name, 0, 0, _IMMUTABLE_TYPE | _BASE_TYPE, slots), cls)
    return subclass
