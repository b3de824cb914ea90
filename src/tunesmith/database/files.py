"""A database of JSON Lines files, laid out as `<workload key>/<target>/<writer>.jsonl`."""

from __future__ import annotations

import codecs
import contextlib
import functools
import os
import threading
import time
import uuid
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tunesmith.database import lines
from tunesmith.database.base import Database, Holding
from tunesmith.database.entries import Entry
from tunesmith.errors import DatabaseError, TunesmithError
from tunesmith.ir.workload import Workload
from tunesmith.target import Target


@functools.cache
def _writer(pid: int) -> str:
    """The name of a process's files. The pid is an argument so that a fork gets its own."""
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{uuid.uuid4().hex[:12]}.jsonl"


@dataclass(slots=True)
class _Cursor:
    """How far a file has been read."""

    size: int = 0
    offset: int = 0  # Behind `size` while the last line has no newline, since it may yet grow.
    line: int = 1


@dataclass(slots=True)
class _Folder:
    """What has been read of one workload and target."""

    entries: dict[str, Entry] = field(default_factory=dict)
    cursors: dict[tuple[str, int], _Cursor] = field(default_factory=dict)


class JSONDatabase(Database):
    """A folder of records, which the first write creates. Many processes may share it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(os.path.expanduser(path)).absolute()
        self._folders: dict[Path, _Folder] = {}
        self._lock = threading.Lock()

    def append(self, workload: Workload, target: Target, entry: Entry) -> None:
        folder = self.path / workload.key / target.key
        text = lines.encode(workload, target, entry)
        with self._lock, self._reporting("write to"):
            folder.mkdir(parents=True, exist_ok=True)
            with open(folder / _writer(os.getpid()), "a+b") as file:
                if (size := file.tell()) == 0:
                    text = lines.encode(workload, target, None) + text
                elif os.pread(file.fileno(), 1, size - 1) != b"\n":
                    text = b"\n" + text  # A full disk tore the last line: do not join it.
                file.write(text)
                file.flush()
                os.fsync(file.fileno())

    def entries(self, workload: Workload, target: Target) -> Sequence[Entry]:
        path = self.path / workload.key / target.key
        with self._lock, self._reporting("read"):
            folder = self._folders.setdefault(path, _Folder())
            sizes = _sizes(path)
            if any(sizes.get(file, -1) < cursor.size for file, cursor in folder.cursors.items()):
                # A file was removed or replaced, so what was read from it no longer holds.
                folder = self._folders[path] = _Folder()
            for file, size in sizes.items():
                cursor = folder.cursors.setdefault(file, _Cursor())
                if size > cursor.size:
                    for entry in _read_on(path / file[0], cursor, workload, target):
                        folder.entries.setdefault(entry.id, entry)
            return tuple(folder.entries.values())

    def holdings(self) -> Iterable[Holding]:
        found: dict[Path, Holding] = {}
        with self._reporting("read"):
            for path in sorted(self.path.glob("*/*/*.jsonl")):
                if (folder := path.parent) not in found:
                    found[folder] = Holding(folder.parent.name, folder.name, _summary(path))
        return list(found.values())

    def definition(self, holding: Holding) -> tuple[Workload, Target] | None:
        for path in sorted((self.path / holding.workload / holding.target).glob("*.jsonl")):
            errors = OSError, KeyError, TypeError, lines.DamagedLine, TunesmithError
            with contextlib.suppress(*errors), open(path, "rb") as file:
                data = lines.parse(file.readline())
                target = Target(data["target"]["cpu"], data["target"]["threads"])
                workload = Workload.from_json(data["definition"])
                if (workload.key, target.key) == (holding.workload, holding.target):
                    return workload, target
        return None

    @contextlib.contextmanager
    def _reporting(self, action: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise DatabaseError(
                f"cannot {action} the database {self.path}: {error.strerror}"
            ) from error

    def __repr__(self) -> str:
        return f"JSONDatabase({str(self.path)!r})"


def _sizes(folder: Path) -> dict[tuple[str, int], int]:
    """The size of each file of records, by its name and inode."""
    try:
        names = sorted(name for name in os.listdir(folder) if name.endswith(".jsonl"))
    except FileNotFoundError:
        return {}
    stats = {name: os.stat(folder / name) for name in names}
    return {(name, stat.st_ino): stat.st_size for name, stat in stats.items()}


def _read_on(path: Path, cursor: _Cursor, workload: Workload, target: Target) -> Iterator[Entry]:
    """The entries that a file has gained. The cursor passes a line only once it is dealt with."""
    with open(path, "rb") as file:
        file.seek(cursor.offset)
        for line in file:
            try:
                blank = not line.removeprefix(codecs.BOM_UTF8).strip()
                if not blank and (entry := lines.decode(lines.parse(line), workload, target)):
                    yield entry
            except lines.DamagedLine as error:
                warnings.warn(f"skipped {path}, line {cursor.line}: {error}", stacklevel=2)
            except DatabaseError as error:
                raise DatabaseError(f"cannot read {path}, line {cursor.line}: {error}") from None
            cursor.size = cursor.offset + len(line)
            if not line.endswith(b"\n"):
                break
            cursor.offset, cursor.line = cursor.size, cursor.line + 1


def _summary(path: Path) -> str:
    """The workload that a file opens with, in one line."""
    with open(path, "rb") as file, contextlib.suppress(lines.DamagedLine, DatabaseError, KeyError):
        return str(lines.parse(file.readline())["summary"])
    return f"workload {path.parent.parent.name}"
