"""A database of JSON Lines files, laid out as `<workload key>/<target>/<writer>.jsonl`."""

from __future__ import annotations

import contextlib
import os
import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tunesmith.database import format
from tunesmith.database.base import Database, Holding
from tunesmith.database.entries import Entry
from tunesmith.database.folder import Cursor, Folder, Line, folders
from tunesmith.errors import ConfigError, DatabaseError, WorkloadError
from tunesmith.ir.workload import Workload
from tunesmith.target import Target

# Past so many damaged lines at a time, the rest are only counted.
NAMED_LINES = 10


@dataclass(slots=True)
class _Seen:
    """What has been read of one folder."""

    entries: dict[str, Entry] = field(default_factory=dict)
    cursors: dict[Path, Cursor] = field(default_factory=dict)
    stamps: dict[Path, tuple[int, int, int]] = field(default_factory=dict)  # size, inode, time


class JSONDatabase(Database):
    """A folder of records, which the first write creates. Many processes may share it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not os.fspath(path) or "\0" in os.fspath(path):
            raise DatabaseError(f"{os.fspath(path)!r} is not the path of a folder")
        self.path = Path(os.path.expanduser(path)).absolute()
        self._seen: dict[Folder, _Seen] = {}
        self._summaries: dict[str, str] = {}
        self._lock = threading.Lock()

    def append(self, workload: Workload, target: Target, entry: Entry) -> None:
        opening, text = (format.encode(workload, target, item) for item in (None, entry))
        with (folder := self._folder(workload.key, target.key)).writing():
            folder.append(opening, text)

    def entries(self, workload: Workload, target: Target) -> Sequence[Entry]:
        folder = self._folder(workload.key, target.key)
        with self._lock, folder.reading():
            stamps = {p: (s.st_size, s.st_ino, s.st_mtime_ns) for p, s in folder.files().items()}
            # It is put back only once it is whole, so that an error or Ctrl-C skips no line.
            seen = self._seen.pop(folder, _Seen())
            if not all(
                stamps.get(path) == old
                or (
                    stamps.get(path, old)[0] > old[0] and folder.continues(path, seen.cursors[path])
                )
                for path, old in seen.stamps.items()
            ):
                seen = _Seen()  # A file did more than grow, so what was read may no longer hold.
            changed = [path for path in stamps if stamps[path] != seen.stamps.get(path)]
            for path in changed:
                for line in warning(folder.read_on(path, seen.cursors.setdefault(path, Cursor()))):
                    if line.entry:
                        seen.entries.setdefault(line.entry.id, line.entry)
            seen.stamps = stamps
            self._seen[folder] = seen
            return tuple(seen.entries.values())

    def holdings(self) -> Iterable[Holding]:
        found = []
        for folder in folders(self.path):
            with contextlib.suppress(DatabaseError), folder.reading():
                if folder.files():
                    found.append(Holding(*folder.keys, self._summary(folder)))
        return found

    def definition(self, holding: Holding) -> tuple[Workload, Target] | None:
        folder = self._folder(holding.workload, holding.target)
        with contextlib.suppress(DatabaseError), folder.reading():
            for data in _openings(folder):
                with contextlib.suppress(WorkloadError, ConfigError):
                    return format.defined_workload(data), format.defined_target(data)
        return None

    def _folder(self, workload: str, target: str) -> Folder:
        return Folder(self.path / workload / target)

    def _summary(self, folder: Folder) -> str:
        key = folder.keys[0]
        if key not in self._summaries and (data := next(_openings(folder), None)):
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


def _openings(folder: Folder) -> Iterator[format.Json]:
    """The definitions that a folder's files open with."""
    for path in folder.files():
        with contextlib.suppress(DatabaseError):
            line = next(folder.read_on(path, Cursor()), None)
            if line and line.data and line.defines:
                yield line.data
