"""A cache of the values that were used last, which threads and forked children may share."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from tunesmith.database.locks import ThreadLock

T = TypeVar("T")


class Cache(Generic[T]):
    """Unlike `functools.lru_cache`, its keys need not hold what the values are made from."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._values: dict[Hashable, tuple[T]] = {}  # the latest last; boxed, as None is a value
        self._changing, self._making = ThreadLock(), ThreadLock()

    def get(self, key: Hashable) -> T | None:
        return box[0] if (box := self._find(key)) else None

    def put(self, key: Hashable, value: T) -> T:
        with self._changing.held():
            self._values.pop(key, None)
            self._values[key] = (value,)
            while len(self._values) > self.size:
                del self._values[next(iter(self._values))]
        return value

    def make(self, key: Hashable, maker: Callable[[], T]) -> T:
        """A key's value, which is made once. Threads that find theirs do not wait for that."""
        if box := self._find(key):
            return box[0]
        with self._making.held():
            return box[0] if (box := self._find(key)) else self.put(key, maker())

    def _find(self, key: Hashable) -> tuple[T] | None:
        with self._changing.held():
            if box := self._values.pop(key, None):
                self._values[key] = box
            return box
