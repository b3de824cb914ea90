"""A lock among threads that a forked child never inherits held."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from collections.abc import Iterator


class ThreadLock:
    """A child of a fork gets it free, so what it guards has to be usable at every step.

    A fork does not wait for it, and so cannot deadlock with the locks that a fork does wait for.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        _LOCKS.add(self)

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            yield


def _renew() -> None:
    for lock in _LOCKS:
        lock._lock = threading.Lock()


_LOCKS = weakref.WeakSet[ThreadLock]()
os.register_at_fork(after_in_child=_renew)
