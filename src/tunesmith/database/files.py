"""A database of JSON Lines files, laid out as `<workload key>/<target>/<writer>.jsonl`."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tunesmith.database import format
from tunesmith.database.base import Database, Holding, Signature
from tunesmith.database.entries import Entry, Record
from tunesmith.database.folder import (
    Folder,
    folders,
    reporting,
    unless_gone,
    workload_keys,
    workload_stamps,
)
from tunesmith.database.history import History
from tunesmith.database.locks import ThreadLock
from tunesmith.database.reader import Line, Reader, read_file, read_folder, warning
from tunesmith.errors import ConfigError, DatabaseError, WorkloadError
from tunesmith.ir.workload import Workload
from tunesmith.target import Target


@dataclass(slots=True)
class _Seen:
    """What has been read of one folder, by id."""

    reader: Reader
    entries: dict[str, Entry] = field(default_factory=dict)
    skimmed: dict[str, Line] = field(default_factory=dict)

    def catch_up(self) -> None:
        found, afresh = self.reader.news()
        if afresh:
            self.entries, self.skimmed = {}, {}
        for line in warning(found):
            if line.entry and line.entry.id not in self.entries:
                self.entries[line.entry.id] = line.entry
                if line.skimmed:
                    self.skimmed[line.entry.id] = line


class JSONDatabase(Database):
    """A folder of records, which the first write creates. Many processes may share it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not os.fspath(path) or "\0" in os.fspath(path):
            raise DatabaseError(f"{os.fspath(path)!r} is not the path of a folder")
        self.path = Path(os.path.expanduser(path)).absolute()
        self._whole: dict[Folder, _Seen] = {}
        self._skimmed: dict[Folder, _Seen] = {}
        self._described: dict[str, tuple[str, Signature | None]] = {}
        self._lock = ThreadLock()

    def append(self, workload: Workload, target: Target, entry: Entry) -> None:
        opening, text = (format.encode(workload, target, item) for item in (None, entry))
        self._folder(workload.key, target.key).append(opening, text)

    def entries(self, workload: Workload, target: Target) -> Sequence[Entry]:
        with self._seen(self._folder(workload.key, target.key), skim=False) as seen:
            return tuple(seen.entries.values())

    def ranked(self, workload: Workload, target: Target) -> Iterator[Record]:
        folder = self._folder(workload.key, target.key)
        with self._seen(folder, skim=folder not in self._whole) as seen:
            history, skimmed = History(seen.entries.values()), dict(seen.skimmed)
        given: set[str] = set()
        for record in history.ranking():
            whole = skimmed[record.id].whole().entry if record.id in skimmed else record
            if not isinstance(whole, Record):  # Without this line, others may rank differently.
                yield from (r for r in super().ranked(workload, target) if r.id not in given)
                return
            given.add(record.id)
            yield whole

    def holdings(self) -> Iterable[Holding]:
        found = []
        for folder in folders(self.path):
            with contextlib.suppress(DatabaseError):
                if any(stamp.size for stamp in folder.stamps().values()):
                    found.append(Holding(*folder.keys, *self._description(folder)))
        return found

    def definition(self, holding: Holding) -> tuple[Workload, Target] | None:
        with contextlib.suppress(DatabaseError):
            for data in _openings(self._folder(holding.workload, holding.target)):
                with contextlib.suppress(WorkloadError, ConfigError):
                    return format.defined_workload(data), format.defined_target(data)
        return None

    def workload_keys(self) -> Collection[str]:
        return workload_keys(self.path)

    def revision(self, key: str) -> object:
        return workload_stamps(self.path, key)

    def _folder(self, workload: str, target: str) -> Folder:
        return Folder(self.path / workload / target)

    @contextlib.contextmanager
    def _seen(self, folder: Folder, *, skim: bool) -> Iterator[_Seen]:
        kept = self._skimmed if skim else self._whole
        with self._lock.held():
            # It is put back only once it is whole, so that an error, Ctrl-C or fork skips no line.
            seen = kept.pop(folder, None) or _Seen(Reader(folder, skim=skim))
            seen.catch_up()
            self._skimmed.pop(folder, None)
            kept[folder] = seen
            yield seen

    def _description(self, folder: Folder) -> tuple[str, Signature | None]:
        key = folder.keys[0]
        if key not in self._described and (data := next(_openings(folder), None)):
            self._described[key] = data["summary"], format.defined_signature(data)
        return self._described.get(key, (f"workload {key}", None))

    def __reduce__(self) -> tuple[type[JSONDatabase], tuple[Path]]:
        return type(self), (self.path,)

    def __repr__(self) -> str:
        return f"JSONDatabase({str(self.path)!r})"


def _openings(folder: Folder) -> Iterator[format.Json]:
    """The definitions that a folder's files open with."""
    stamps = folder.stamps()
    for name in stamps:
        with contextlib.suppress(DatabaseError), reporting("read", folder.root), unless_gone():
            if (line := next(read_file(folder.path / name), None)) and line.defines:
                yield line.data
    if folder.stamps().keys() != stamps.keys():  # A pruner has moved them meanwhile.
        with contextlib.suppress(DatabaseError):
            yield from (line.data for line in read_folder(folder, skim=True) if line.defines)
