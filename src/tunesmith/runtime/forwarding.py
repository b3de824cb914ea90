"""Objects whose calls go straight to a native function, with no frame, tuple or dict on the way.

A class with a `__call__` of its own would double the cost of calling a small kernel.
"""

from __future__ import annotations

import ctypes
import functools
import sys
from typing import Any, Self

_HAVE_VECTORCALL = 1 << 11
# In Python 3.11, a type's flags lie so many words after its object header.
_FLAGS_WORD = 19


class Forwarding(functools.partial[Any]):
    """Made with a function, and called as that function."""

    def __init_subclass__(cls) -> None:
        # Later Pythons do this themselves.
        if sys.version_info < (3, 12) and cls.__call__ is functools.partial.__call__:
            offset = object.__basicsize__ + _FLAGS_WORD * ctypes.sizeof(ctypes.c_void_p)
            ctypes.c_ulong.from_address(id(cls) + offset).value |= _HAVE_VECTORCALL

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        """Unlike a partial, it does not become a method of a class that holds it."""
        return self
