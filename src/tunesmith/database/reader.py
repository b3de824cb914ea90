"""Reads the lines of a folder, while others append to it and prune it."""

from __future__ import annotations

import codecs
import contextlib
import io
import time
import warnings
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from tunesmith.database import format
from tunesmith.database.entries import Entry
from tunesmith.database.folder import ATTEMPTS, Folder, Stamp, reporting, unless_gone
from tunesmith.errors import DatabaseError

# Past so many damaged lines at a time, the rest are only counted.
NAMED_LINES = 10

# A file that ends in half a line gets this long to grow, before the line is called torn. Waiting
# spares a false warning about a line that is being written, and slows the reading of a torn file.
WRITING_SECONDS = 0.05


@dataclass(frozen=True, slots=True)
class Line:
    """A line that is not blank, and what it means."""

    path: Path
    number: int
    text: bytes  # without its ending
    entry: Entry | None = None
    damage: str | None = None
    torn: bool = False  # it is not even a JSON object
    defines: bool = False  # it holds the workload
    skimmed: bool = False  # its record's trace is not read yet, and stands empty

    @property
    def place(self) -> str:
        return f"{self.path}, line {self.number}"

    @property
    def data(self) -> format.Json:
        """Its object, which is not kept, since that takes many times the memory of the text."""
        return format.parse(self.text)

    def whole(self) -> Line:
        """The line with its trace read, which may show that it is damaged."""
        if not self.skimmed:
            return self
        return _line(self.path, self.number, self.text, Folder(self.path.parent).keys, skim=False)


@dataclass(slots=True)
class _Cursor:
    """How far a file has been read. It never passes a line with no newline, which may yet grow."""

    offset: int = 0
    number: int = 1
    last: bytes = b""  # what lies before the offset, to tell a file that grew from a rewritten one


class _Rewritten(Exception):
    """A file did more than grow, so what was read of the folder may no longer hold."""


class Reader:
    """Follows a folder. To `skim` is to leave traces unread, which are most of the work."""

    def __init__(self, folder: Folder, *, skim: bool = False) -> None:
        self._folder, self._skim = folder, skim
        self._stamps: dict[str, Stamp] = {}
        self._cursors: dict[str, _Cursor] = {}

    def news(self) -> tuple[list[Line], bool]:
        """The lines since the last call; or all of them and True, if earlier ones may be gone.

        A pruner moves lines only into files with new names. So none was missed if the names after
        reading are those from before. A line in a newer format raises `DatabaseError`.
        """
        found: list[Line] = []
        afresh, stamps = False, self._folder.stamps()
        for _ in range(ATTEMPTS):
            if (more := self._read_on(stamps)) is None:
                self._stamps, self._cursors, found, afresh = {}, {}, [], True
            else:
                self._stamps = stamps
                found += more
            stamps = self._folder.stamps()
            if more is not None and stamps.keys() == self._stamps.keys():
                return found, afresh
        raise DatabaseError(f"cannot read {self._folder.path}: its files keep being replaced")

    def _read_on(self, stamps: dict[str, Stamp]) -> list[Line] | None:
        """What the files have gained, or None if one has done more than grow."""
        for name, old in self._stamps.items():
            if (new := stamps.get(name)) != old and not (new and new.size > old.size):
                return None
        found: list[Line] = []
        with reporting("read", self._folder.root), unless_gone(), contextlib.suppress(_Rewritten):
            for name, stamp in stamps.items():
                if stamp.size and stamp != self._stamps.get(name):
                    cursor = self._cursors.setdefault(name, _Cursor())
                    found += _file_lines(self._folder.path / name, cursor, self._skim)
            return found
        return None


def read_folder(folder: Folder, *, skim: bool = False) -> list[Line]:
    """The lines of all its files."""
    return Reader(folder, skim=skim).news()[0]


def read_file(path: Path, *, known: Container[bytes] = ()) -> Iterator[Line]:
    """The lines of one file, but for those whose text is known."""
    return _file_lines(path, _Cursor(), skim=False, known=known)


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


def _file_lines(
    path: Path, cursor: _Cursor, skim: bool, known: Container[bytes] = ()
) -> Iterator[Line]:
    keys = Folder(path.parent).keys
    with _open(path) as file:
        file.seek(cursor.offset - len(cursor.last))
        if file.read(len(cursor.last)) != cursor.last:
            raise _Rewritten
        while raw := file.readline(format.MAX_BYTES + 1):
            end = raw  # Of a line that is too long, only the first and last pieces are held.
            while len(end) > format.MAX_BYTES and not end.endswith(b"\n"):
                end = file.readline(format.MAX_BYTES + 1)
            ended, text = end.endswith(b"\n"), raw.removeprefix(codecs.BOM_UTF8).strip()
            if len(raw) > format.MAX_BYTES:
                damage = f"it is past the limit of {format.LIMIT}"
                yield Line(path, cursor.number, b"", damage=damage, torn=True)
            elif text and text not in known:
                line = _line(path, cursor.number, text, keys, skim and ended)
                if line.torn and not ended and _grows(file):
                    file.seek(cursor.offset)
                    continue
                yield line
            if not ended:
                return
            cursor.offset, cursor.last = file.tell(), end
            cursor.number += 1


def _grows(file: BinaryIO) -> bool:
    time.sleep(WRITING_SECONDS)
    return bool(file.read(1))


def _line(path: Path, number: int, text: bytes, keys: tuple[str, str], skim: bool) -> Line:
    if skim and (record := format.skim(text, *keys)):
        return Line(path, number, text, record, skimmed=True)
    data = None
    try:
        data = format.parse(text)
        entry = format.decode(data, *keys)
        return Line(path, number, text, entry, defines=data["kind"] == "workload")
    except format.DamagedLine as error:
        return Line(path, number, text, damage=str(error), torn=data is None)
    except DatabaseError as error:
        raise DatabaseError(f"cannot read {path}, line {number}: {error}") from None


@contextlib.contextmanager
def _open(path: Path) -> Iterator[BinaryIO]:
    with open(path, "rb") as file:
        if file.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):  # as PowerShell writes
            yield io.BytesIO(file.read().decode("utf-16", "replace").encode())
        else:
            yield file
