"""Merges, prunes and checks the folders of a database, while tuners go on using it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from tunesmith.database import format
from tunesmith.database.entries import Record
from tunesmith.database.folder import Folder, reporting, unless_gone
from tunesmith.database.history import History
from tunesmith.database.reader import Line, read_file, read_folder, warning
from tunesmith.errors import ConfigError, WorkloadError
from tunesmith.forking import cached_property
from tunesmith.ir.workload import Workload
from tunesmith.schedule import Trace
from tunesmith.target import Target

# Says why a trace does not give a program, or None if it does. That takes lowering, a layer above.
Refusal = Callable[[Trace, Workload, Target], str | None]


class Contents:
    """What a folder holds, each thing once.

    Lines keep their text, so that copying one keeps the fields that this release does not know.
    """

    def __init__(self, found: Iterable[Line]) -> None:
        self.definitions: list[Line] = []
        self.entries: dict[str, Line] = {}
        self.damaged: list[Line] = []
        self.clashes: list[Line] = []  # another entry has the same id
        self.foreign: dict[bytes, Line] = {}  # whole objects that a later release may understand
        for line in found:
            if line.damage:
                self.damaged.append(line)
            if line.defines:
                self.definitions.append(line)
            elif line.entry:
                first = self.entries.setdefault(line.entry.id, line)
                if first.text != line.text and _meaning(first) != _meaning(line):
                    self.clashes.append(line)
            elif not line.torn:
                self.foreign[line.text] = line
        self.history = History(line.entry for line in self.entries.values() if line.entry)

    @cached_property
    def defined(self) -> tuple[Line, Workload] | None:
        """The first sound definition of the workload."""
        for line in self.definitions:
            if isinstance(workload := _workload(line), Workload):
                return line, workload
        return None

    def opening(self) -> list[bytes]:
        """What a new file of this folder starts with."""
        defined = self.defined
        return [line.text for line in (defined[:1] if defined else self.definitions[:1])]

    def refusal(self, record: Record, refusal: Refusal) -> str | None:
        """Why a record does not replay. None also if its workload or CPU is not known here."""
        if (defined := self.defined) is None or (target := _target(defined[0])) is None:
            return None
        return refusal(record.trace, defined[1], target)


def read(folder: Folder) -> Contents:
    """A folder's contents, with warnings of its damage."""
    return Contents(warning(read_folder(folder)))


def require_readable(folders: Iterable[Folder]) -> None:
    """Raises `DatabaseError` if any line is in a newer format."""
    for folder in folders:
        read_folder(folder, skim=True)


def merge(source: Folder, destination: Folder) -> int:
    """Adds what the destination lacks, as one new file. Returns how many records that is."""
    theirs = read(source)
    if not theirs.entries and not theirs.foreign:
        return 0
    ours = Contents(read_folder(destination))
    new = [line for id, line in theirs.entries.items() if id not in ours.entries]
    new += [line for text, line in theirs.foreign.items() if text not in ours.foreign]
    if new or (theirs.defined and not ours.defined):
        destination.publish([*theirs.opening(), *(line.text for line in new)])
    return sum(isinstance(line.entry, Record) for line in new)


@dataclass(frozen=True, slots=True)
class Pruning:
    """How many records stayed and went, and how many torn lines were set aside."""

    kept: int
    dropped: int
    torn: int


def prune(folder: Folder, keep: int, refusal: Refusal) -> Pruning:
    """Leaves one file, with the `keep` best records, the standing verdicts and the trial count.

    What is appended meanwhile stays too, in other files.
    """
    lines = read_folder(folder, skim=True)
    contents = Contents(lines)
    if contents.clashes or (kept := _worth_keeping(contents, keep, refusal)) is None:
        contents = Contents(lines := [line.whole() for line in lines])
        kept = _worth_keeping(contents, keep, refusal) or []
    history, paths = contents.history, sorted({line.path for line in lines})
    torn = [line for line in contents.damaged if line.torn] + contents.clashes
    outcome = Pruning(len(kept), len(history.records) - len(kept), len(torn))
    if not outcome.dropped and not torn and len(paths) <= 1:
        return outcome
    staying = {item.id for item in kept} | {verdict.id for verdict in history.standing}
    texts = [line.text for id, line in contents.entries.items() if id in staying]
    if gone := sorted(history.programs - {record.program for record in kept}):
        lender = kept[0].id if kept else next(iter(contents.entries))
        texts += format.encode_pruned(contents.entries[lender].data, gone)
    # From here on the folder holds at least what is to stay, wherever a crash strikes.
    folder.publish([*contents.opening(), *texts, *contents.foreign])
    faulty = {line.text for line in torn}
    settled = {line.text for line in lines} - faulty
    with reporting("write to", folder.root):
        for path in paths:
            with unless_gone():  # Another pruner has taken it over.
                _remove(folder, folder.claim(path), contents.opening(), settled, faulty)
        folder.sweep()
    return outcome


def _remove(
    folder: Folder, claimed: Path, opening: list[bytes], settled: set[bytes], faulty: set[bytes]
) -> None:
    """Takes a file out of a folder, but for the lines that it has gained since it was read."""
    rest = list(read_file(claimed, known=settled))
    late = [line.text for line in rest if not line.torn and line.text not in faulty]
    if late:
        folder.publish([*opening, *late])
    if len(late) < len(rest):
        claimed.rename(claimed.with_suffix(".damaged"))
    else:
        claimed.unlink()


def _worth_keeping(contents: Contents, keep: int, refusal: Refusal) -> list[Record] | None:
    """The records to keep, or None if one of them was skimmed and turns out to be damaged."""
    history = contents.history
    ranking, served = history.ranking(), []
    for skimmed in ranking:
        if not isinstance(record := contents.entries[skimmed.id].whole().entry, Record):
            return None
        if not contents.refusal(record, refusal):
            served = [record]  # Whatever lies ahead of it, the record that is served has to stay.
            break
    wanted = {record.id: record for record in (*ranking[:keep], *history.holders, *served)}
    # One of them, or else the first entry, lends its keys to the lines that name what was pruned.
    if any(contents.entries[id].whole().damage for id in wanted or islice(contents.entries, 1)):
        return None
    return list(wanted.values())


def problems(contents: Contents, refusal: Refusal, *, thorough: bool) -> Iterator[str]:
    """What is wrong with a folder. Only its best record is replayed, unless `thorough`."""
    for line in contents.damaged:
        yield f"{line.place}: {line.damage}"
    for line in contents.clashes:
        yield f"{line.place}: another entry has the same id"
    for line in contents.definitions:
        if isinstance(error := _workload(line), WorkloadError):
            yield f"{line.place}: {error}"
    if contents.entries and not contents.definitions:
        yield f"{next(iter(contents.entries.values())).path.parent}: no line defines the workload"
    for record in contents.history.ranking()[: None if thorough else 1]:
        if reason := contents.refusal(record, refusal):
            yield f"{contents.entries[record.id].place}: it does not replay: {reason}"


def _meaning(line: Line) -> format.Json | None:
    return None if line.whole().torn else line.data


def _workload(line: Line) -> Workload | WorkloadError:
    try:
        return format.defined_workload(line.data)
    except WorkloadError as error:
        return error


def _target(line: Line) -> Target | None:
    try:
        return format.defined_target(line.data)
    except ConfigError:
        return None
