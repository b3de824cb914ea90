"""The folder of one workload and target: its lock, and how its files are read and written."""

from __future__ import annotations

import codecs
import contextlib
import fcntl
import functools
import io
import os
import re
import time
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from tunesmith.database import format
from tunesmith.database.entries import Entry
from tunesmith.errors import DatabaseError

# Only folders with such a name are a database's own, so it leaves `reference/` and all else alone.
_WORKLOAD_KEY = re.compile(r"[0-9a-f]{32}")

# Should two clones both change one file, git keeps the lines of both.
_GIT_ATTRIBUTES = "*.jsonl merge=union linguist-generated\n"


@dataclass(frozen=True, slots=True)
class Line:
    """A line that is not blank, and what it means."""

    path: Path
    number: int
    text: bytes  # without its ending
    data: dict[str, Any] | None = None  # None unless it is a whole JSON object
    entry: Entry | None = None
    damage: str | None = None

    @property
    def place(self) -> str:
        return f"{self.path}, line {self.number}"

    @property
    def defines(self) -> bool:
        """Whether it holds the workload."""
        return not self.damage and self.data is not None and self.data["kind"] == "workload"


@dataclass(slots=True)
class Cursor:
    """How far a file has been read. It never passes a line with no newline, which may yet grow."""

    offset: int = 0
    number: int = 1
    last: bytes = b""  # what lies before the offset, to tell a file that grew from a rewritten one


@dataclass(frozen=True, slots=True)
class Folder:
    """The files of `<database>/<workload key>/<target key>`."""

    path: Path

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Keeps writers out, so that no line or pruning is seen half done."""
        with _reporting("read", self.root), _locked(self.path, fcntl.LOCK_SH):
            yield

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Creates the folder, and keeps everyone else out."""
        with _reporting("write to", self.root):
            if not self.path.is_dir():
                self._create()
            with _locked(self.path, fcntl.LOCK_EX):
                yield

    @property
    def root(self) -> Path:
        return self.path.parents[1]

    @property
    def keys(self) -> tuple[str, str]:
        """Those of the workload and the target."""
        return self.path.parent.name, self.path.name

    def files(self) -> dict[Path, os.stat_result]:
        """The files that hold something, oldest first."""
        named = (item for item in _listing(self.path) if item.name.endswith(".jsonl"))
        stats = {Path(item): item.stat() for item in named if item.is_file()}
        return {path: stat for path, stat in stats.items() if stat.st_size}

    def lines(self) -> Iterator[Line]:
        """Those of every file."""
        for path in self.files():
            yield from self.read_on(path, Cursor())

    def read_on(self, path: Path, cursor: Cursor) -> Iterator[Line]:
        """A file's lines from the cursor on. One in a newer format raises `DatabaseError`."""
        with _open(path) as file:
            file.seek(cursor.offset)
            while raw := file.readline(format.MAX_BYTES + 1):
                end = raw  # Of a line that is too long, only the first and last pieces are held.
                while len(end) > format.MAX_BYTES and not end.endswith(b"\n"):
                    end = file.readline(format.MAX_BYTES + 1)
                if text := raw.removeprefix(codecs.BOM_UTF8).strip():
                    yield self._line(path, cursor.number, text, len(raw) > format.MAX_BYTES)
                if end.endswith(b"\n"):
                    cursor.offset, cursor.last = file.tell(), end
                    cursor.number += 1

    def continues(self, path: Path, cursor: Cursor) -> bool:
        """Whether a file still has the line that the cursor passed last, in the same place."""
        with _open(path) as file:
            file.seek(cursor.offset - len(cursor.last))
            return file.read(len(cursor.last)) == cursor.last

    def append(self, opening: bytes, text: bytes) -> None:
        """Adds lines to this process's own file, which starts with `opening`: all or nothing."""
        with open(self.path / _writer(os.getpid()), "a+b", buffering=0) as file:
            if (size := file.seek(0, os.SEEK_END)) == 0:
                text = opening + text
            elif os.pread(file.fileno(), 1, size - 1) != b"\n":
                text = b"\n" + text
            try:
                while text:
                    text = text[file.write(text) :]
                os.fsync(file.fileno())
            except OSError:
                file.truncate(size)
                raise
        if size == 0:
            _sync(self.path)

    def publish(self, texts: Iterable[bytes], path: Path | None = None) -> None:
        """Makes these lines a new file, or the content of `path`, in one step."""
        draft = self.path / ".draft"  # One that a crash left behind is simply overwritten.
        try:
            with open(draft, "wb") as file:
                file.writelines(text + b"\n" for text in texts)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path or self.path / _new_name())
        finally:
            draft.unlink(missing_ok=True)
        _sync(self.path)

    def _line(self, path: Path, number: int, text: bytes, too_long: bool) -> Line:
        if too_long:
            return Line(path, number, b"", damage=f"it is past the limit of {format.LIMIT}")
        data = None
        try:
            data = format.parse(text)
            return Line(path, number, text, data, format.decode(data, *self.keys))
        except format.DamagedLine as error:
            return Line(path, number, text, data, damage=str(error))
        except DatabaseError as error:
            raise DatabaseError(f"cannot read {path}, line {number}: {error}") from None

    def _create(self) -> None:
        with contextlib.suppress(FileExistsError):
            self.root.mkdir(parents=True)
            (self.root / ".gitattributes").write_text(_GIT_ATTRIBUTES)
        self.path.mkdir(parents=True, exist_ok=True)
        _sync(self.path.parent)
        _sync(self.root)


def folders(root: Path) -> list[Folder]:
    """Those of a database, in the order of their keys."""
    with _reporting("read", root):
        keyed = (item for item in _listing(root) if _WORKLOAD_KEY.fullmatch(item.name))
        found = (item for workload in keyed if workload.is_dir() for item in _listing(workload))
        return [Folder(Path(item)) for item in found if item.is_dir()]


def _listing(folder: os.PathLike[str]) -> list[os.DirEntry[str]]:
    """What a folder holds, but for hidden files such as the `._` twins that macOS makes."""
    try:
        with os.scandir(folder) as items:
            return sorted((i for i in items if not i.name.startswith(".")), key=lambda i: i.name)
    except FileNotFoundError:
        return []


@contextlib.contextmanager
def _open(path: Path) -> Iterator[BinaryIO]:
    with open(path, "rb") as file:
        if file.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):  # as PowerShell writes
            yield io.BytesIO(file.read().decode("utf-16", "replace").encode())
        else:
            yield file


@contextlib.contextmanager
def _locked(folder: Path, mode: int) -> Iterator[None]:
    """Locks the folder itself: that leaves no file behind, and dies with the process."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(FileNotFoundError):
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            with contextlib.suppress(OSError):  # Some network file systems have no locks.
                fcntl.flock(descriptor, mode)
                # Closing would not release it while a child that was forked meanwhile lives.
                stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
        yield


def _sync(folder: Path) -> None:
    """Makes a folder's new names survive a power cut, where the file system can."""
    descriptor = os.open(folder, os.O_RDONLY)
    with contextlib.suppress(OSError):
        os.fsync(descriptor)
    os.close(descriptor)


@contextlib.contextmanager
def _reporting(action: str, root: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DatabaseError(f"cannot {action} the database {root}: {error.strerror}") from error


def _new_name() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{uuid.uuid4().hex[:12]}.jsonl"


@functools.cache
def _writer(pid: int) -> str:
    """The name of a process's files. The pid is an argument so that a fork gets its own."""
    return _new_name()
