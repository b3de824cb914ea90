"""The folder of one workload and target, and how its files are written with no lock.

Locks may do nothing on a network file system, so writers and pruners keep to two rules:

- A writer counts a line as stored once it has read it back under its file's name.
- A pruner takes a file's name away, then reads the file, and only then deletes it.

If the writer read the line back, the name was taken later, and the pruner sees the line. If not,
the writer stores it again. A line may thus be stored twice, which makes no difference.
"""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import re
import time
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tunesmith.database.locks import ThreadLock
from tunesmith.errors import DatabaseError

# A read or a write starts again when a pruner takes its file away, at most so many times.
ATTEMPTS = 100

# A draft of this age is taken to be what a crash left behind.
ABANDONED_SECONDS = 24 * 3600

# Only folders with such a name are a database's own, so it leaves `reference/` and all else alone.
_WORKLOAD_KEY = re.compile(r"[0-9a-f]{32}")

# Should two clones both change one file, git keeps the lines of both.
_GIT_ATTRIBUTES = "*.jsonl merge=union linguist-generated\n"

_appending = ThreadLock()  # The threads of a process share its files.


class Stamp(NamedTuple):
    """What tells that a file has changed."""

    size: int
    inode: int
    time: int


@dataclass(frozen=True, slots=True)
class Folder:
    """The files of `<database>/<workload key>/<target key>`."""

    path: Path

    @property
    def root(self) -> Path:
        return self.path.parents[1]

    @property
    def keys(self) -> tuple[str, str]:
        """Those of the workload and the target."""
        return self.path.parent.name, self.path.name

    def stamps(self) -> dict[str, Stamp]:
        """Its files by name, oldest first."""
        with reporting("read", self.root):
            return _stamps(self.path)

    def append(self, opening: bytes, text: bytes) -> None:
        """Adds lines to this process's own file, which starts with `opening`: all or nothing."""
        with _appending.held(), self._writing():
            path = self.path / _own_name()
            for _ in range(ATTEMPTS):
                with unless_gone():
                    if _holds(path, _append(path, opening, text), text):
                        return
        raise DatabaseError(f"cannot write to the database {self.root}: {path} keeps vanishing")

    def publish(self, texts: Iterable[bytes]) -> None:
        """Makes these lines a new file, in one step."""
        draft = self.path / f".draft-{uuid.uuid4().hex}"
        with self._writing():
            try:
                with open(draft, "wb") as file:
                    file.writelines(text + b"\n" for text in texts)
                    file.flush()
                    os.fsync(file.fileno())
                draft.rename(self.path / _new_name())
            finally:
                draft.unlink(missing_ok=True)
            _sync(self.path)

    def claim(self, path: Path) -> Path:
        """Moves a file to a new name, under which readers find it and no writer looks for it."""
        claimed = path.rename(self.path / _new_name())
        # Were the name gone, git would take it for renamed, and two clones that both prune would
        # conflict. The file's writer may have begun it anew already.
        path.open("ab").close()
        return claimed

    def sweep(self) -> None:
        """Deletes abandoned drafts. Their lines are all still where they were copied from."""
        for draft in self.path.glob(".draft*"):
            with unless_gone():
                if time.time() - draft.stat().st_mtime > ABANDONED_SECONDS:
                    draft.unlink()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        with reporting("write to", self.root):
            if not self.path.is_dir():
                with contextlib.suppress(FileExistsError):
                    self.root.mkdir(parents=True)
                    (self.root / ".gitattributes").write_text(_GIT_ATTRIBUTES)
                self.path.mkdir(parents=True, exist_ok=True)
                _sync(self.path.parent)
                _sync(self.root)
            yield


def workload_keys(root: Path) -> list[str]:
    """Those that a database has folders for, in order."""
    with reporting("read", root):
        return [i.name for i in _listing(root) if _WORKLOAD_KEY.fullmatch(i.name) and i.is_dir()]


def folders(root: Path) -> list[Folder]:
    """Those of a database, in the order of their keys."""
    with reporting("read", root):
        return [Folder(Path(item)) for key in workload_keys(root) for item in _targets(root, key)]


def workload_stamps(root: Path, key: str) -> dict[str, dict[str, Stamp]]:
    """Those of a workload's files, by target."""
    stamps: dict[str, dict[str, Stamp]] = {}
    with reporting("read", root):
        for item in _targets(root, key):
            stamps[item.name] = {}
            with contextlib.suppress(PermissionError):  # It is refused to whoever needs it.
                stamps[item.name] = _stamps(item)
    return stamps


@contextlib.contextmanager
def unless_gone() -> Iterator[None]:
    """Leaves the block if a file is gone. NFS says so in another way if the file was open."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ESTALE):
            raise


@contextlib.contextmanager
def reporting(action: str, root: Path) -> Iterator[None]:
    """Turns the system's errors into a `DatabaseError`."""
    try:
        yield
    except OSError as error:
        raise DatabaseError(f"cannot {action} the database {root}: {error.strerror}") from error


def _append(path: Path, opening: bytes, text: bytes) -> int:
    """Adds the text to a file, and returns the offset at which it ends."""
    with open(path, "a+b", buffering=0) as file:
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
            _sync(path.parent)
        return file.tell()


def _holds(path: Path, end: int, text: bytes) -> bool:
    """Whether the file that has this name now has the text, up to that offset."""
    # An NFS client trusts the names that it has seen in a folder until the folder is opened.
    os.close(os.open(path.parent, os.O_RDONLY))
    with open(path, "rb") as file:
        file.seek(end - len(text))
        return file.read(len(text)) == text


def _targets(root: Path, key: str) -> list[os.DirEntry[str]]:
    return [item for item in _listing(os.path.join(root, key)) if item.is_dir()]


def _stamps(folder: os.PathLike[str]) -> dict[str, Stamp]:
    """A pruner empties a file only once its lines have a new name, which a second look finds."""

    def names() -> list[str]:
        return [i.name for i in _listing(folder) if i.name.endswith(".jsonl") and i.is_file()]

    for _ in range(ATTEMPTS):
        with unless_gone():
            stamps = {name: _stamp(os.path.join(folder, name)) for name in names()}
            if all(stamp.size for stamp in stamps.values()) or list(stamps) == names():
                return stamps
    raise DatabaseError(f"cannot read {os.fspath(folder)}: its files keep being replaced")


def _stamp(path: str) -> Stamp:
    descriptor = os.open(path, os.O_RDONLY)  # Unopened, NFS may give the size of a minute ago.
    try:
        status = os.fstat(descriptor)
        return Stamp(status.st_size, status.st_ino, status.st_mtime_ns)
    finally:
        os.close(descriptor)


def _listing(folder: str | os.PathLike[str]) -> list[os.DirEntry[str]]:
    """What a folder holds, but for hidden files such as the `._` twins that macOS makes."""
    try:
        with os.scandir(folder) as items:
            return sorted((i for i in items if not i.name.startswith(".")), key=lambda i: i.name)
    except FileNotFoundError:
        return []


def _sync(folder: Path) -> None:
    """Makes a folder's new names survive a power cut, where the file system can."""
    descriptor = os.open(folder, os.O_RDONLY)
    with contextlib.suppress(OSError):
        os.fsync(descriptor)
    os.close(descriptor)


def _new_name() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{uuid.uuid4().hex[:12]}.jsonl"


_own_name = functools.cache(_new_name)  # of this process's files
os.register_at_fork(after_in_child=_own_name.cache_clear)
