"""Keeps a fork from copying a lock that another thread holds, which the child would wait on."""

from __future__ import annotations

# Each of these takes a lock of its own before a fork. Importing them first makes them do so after
# we have ours, whose holders may need theirs.
import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import os
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

# NumPy would import these on first use, under a lock.
import numpy.ma
import numpy.random  # noqa: F401
from llvmlite.binding import ffi

T = TypeVar("T")

# A fork waits for whoever holds this. It is for steps that take other locks or leave state half
# made: lazy imports, and starting a process.
no_fork = threading.RLock()

# What llvmlite holds during each call into LLVM, from any library. Steps of several calls hold it
# throughout. A second lock for those could deadlock, since the collector unloads code at any time.
llvm_lock: threading.RLock = ffi.lib._lock._lock

for _lock in (llvm_lock, no_fork):  # A fork takes them in the opposite order.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


class cached_property(Generic[T]):
    """As `functools.cached_property`, without the lock that it holds on Python 3.11."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value = vars(instance)[self._compute.__name__] = self._compute(instance)
        return value
