"""A database of JSON Lines files, laid out as `<workload key>/<target>/<writer>.jsonl`."""

from __future__ import annotations

import contextlib
import os
import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tunesmith.database import lines
from tunesmith.database.base import Database, Holding
from tunesmith.database.entries import Entry
from tunesmith.database.shelf import Cursor, Line, Shelf, shelves
from tunesmith.errors import ConfigError, DatabaseError, WorkloadError
from tunesmith.ir.workload import Workload
from tunesmith.target import Target

# Past so many damaged lines at a time, the rest are only counted.
NAMED_LINES = 10


@dataclass(slots=True)
class _Seen:
    """What has been read of one shelf."""

    entries: dict[str, Entry] = field(default_factory=dict)
    cursors: dict[Path, Cursor] = field(default_factory=dict)
    stamps: dict[Path, tuple[int, int, int]] = field(default_factory=dict)  # size, inode, time


class JSONDatabase(Database):
    """A folder of records, which the first write creates. Many processes may share it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not os.fspath(path) or "\0" in os.fspath(path):
            raise DatabaseError(f"{os.fspath(path)!r} is not the path of a folder")
        self.path = Path(os.path.expanduser(path)).absolute()
        self._seen: dict[Shelf, _Seen] = {}
        self._summaries: dict[str, str] = {}
        self._lock = threading.Lock()

    def append(self, workload: Workload, target: Target, entry: Entry) -> None:
        opening, text = (lines.encode(workload, target, item) for item in (None, entry))
        with (shelf := self._shelf(workload.key, target.key)).writing():
            shelf.append(opening, text)

    def entries(self, workload: Workload, target: Target) -> Sequence[Entry]:
        shelf = self._shelf(workload.key, target.key)
        with self._lock, shelf.reading():
            stamps = {p: (s.st_size, s.st_ino, s.st_mtime_ns) for p, s in shelf.files().items()}
            # It is put back only once it is whole, so that an error or Ctrl-C skips no line.
            seen = self._seen.pop(shelf, _Seen())
            if not all(
                stamps.get(path) == old
                or (stamps.get(path, old)[0] > old[0] and shelf.continues(path, seen.cursors[path]))
                for path, old in seen.stamps.items()
            ):
                seen = _Seen()  # A file did more than grow, so what was read may no longer hold.
            changed = [path for path in stamps if stamps[path] != seen.stamps.get(path)]
            for path in changed:
                for line in warning(shelf.read_on(path, seen.cursors.setdefault(path, Cursor()))):
                    if line.entry:
                        seen.entries.setdefault(line.entry.id, line.entry)
            seen.stamps = stamps
            self._seen[shelf] = seen
            return tuple(seen.entries.values())

    def holdings(self) -> Iterable[Holding]:
        found = []
        for shelf in shelves(self.path):
            with contextlib.suppress(DatabaseError), shelf.reading():
                if shelf.files():
                    found.append(Holding(*shelf.keys, self._summary(shelf)))
        return found

    def definition(self, holding: Holding) -> tuple[Workload, Target] | None:
        shelf = self._shelf(holding.workload, holding.target)
        with contextlib.suppress(DatabaseError), shelf.reading():
            for data in _openings(shelf):
                with contextlib.suppress(WorkloadError, ConfigError):
                    return lines.defined_workload(data), lines.defined_target(data)
        return None

    def _shelf(self, workload: str, target: str) -> Shelf:
        return Shelf(self.path / workload / target)

    def _summary(self, shelf: Shelf) -> str:
        key = shelf.keys[0]
        if key not in self._summaries and (data := next(_openings(shelf), None)):
            self._summaries[key] = data["summary"]
        return self._summaries.get(key, f"workload {key}")

    def __reduce__(self) -> tuple[type[JSONDatabase], tuple[Path]]:
        return type(self), (self.path,)

    def __repr__(self) -> str:
        return f"JSONDatabase({str(self.path)!r})"


def warning(found: Iterable[Line]) -> Iterator[Line]:
    """The same lines, with a warning for each that is damaged."""
    count = 0
    for line in found:
        if line.damage:
            count, last = count + 1, line
            if count <= NAMED_LINES:
                warnings.warn(f"skipped {line.place}: {line.damage}", stacklevel=3)
        yield line
    if count > NAMED_LINES:
        message = f"skipped {count - NAMED_LINES} more damaged lines, up to {last.place}"
        warnings.warn(message, stacklevel=3)


def _openings(shelf: Shelf) -> Iterator[lines.Json]:
    """The definitions that a shelf's files open with."""
    for path in shelf.files():
        with contextlib.suppress(DatabaseError):
            line = next(shelf.read_on(path, Cursor()), None)
            if line and line.data and line.defines:
                yield line.data
