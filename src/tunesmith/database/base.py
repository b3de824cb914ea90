"""The interface of a database, and one that lives in memory."""

from __future__ import annotations

import itertools
import uuid
from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

from tunesmith.database.entries import Entry, Record
from tunesmith.database.history import History
from tunesmith.ir.expr import Buffer
from tunesmith.ir.validate import DEFAULT_BOUND
from tunesmith.ir.workload import Workload
from tunesmith.target import Target, TargetLike, as_target


@dataclass(frozen=True, slots=True)
class Signature:
    """A workload's name, and the type and shape of each input and then each output."""

    name: str
    arrays: tuple[tuple[str, tuple[int, ...]], ...]

    @classmethod
    def of(cls, workload: Workload) -> Signature:
        buffers = (*workload.inputs, *workload.outputs)
        return cls(workload.name, tuple((buffer.dtype, buffer.shape) for buffer in buffers))


@dataclass(frozen=True, slots=True)
class Holding:
    """A workload and a target that a database has entries for, both by key.

    The summary is for people. A signature spares the search for related records a definition.
    """

    workload: str
    target: str
    summary: str
    signature: Signature | None = field(default=None, repr=False, compare=False)


def summary(workload: Workload) -> str:
    """A workload in one line, such as `matmul(float32[8, 4], float32[4, 2]) -> float32[8, 2]`."""

    def types(buffers: Iterable[Buffer]) -> str:
        return ", ".join(f"{buffer.dtype}{list(buffer.shape)}" for buffer in buffers)

    bounded = (size for size in workload.sizes if size.high != DEFAULT_BOUND)
    bounds = "".join(f", {size.name} <= {size.high}" for size in bounded)
    return f"{workload.name}({types(workload.inputs)}) -> {types(workload.outputs)}{bounds}"


@runtime_checkable
class Database(Protocol):
    """An append-only store of entries. A subclass writes three methods and inherits the look-ups.

    Wherever `target` is optional, the default is the host.
    """

    @abstractmethod
    def append(self, workload: Workload, target: Target, entry: Entry) -> None:
        """Stores an entry before it returns."""

    @abstractmethod
    def entries(self, workload: Workload, target: Target) -> Sequence[Entry]:
        """Every entry, other writers' included. A tuner asks before each trial."""

    @abstractmethod
    def holdings(self) -> Iterable[Holding]:
        """The workloads and targets that have entries."""

    def definition(self, holding: Holding) -> tuple[Workload, Target] | None:
        """A holding's workload and target, or None if they cannot be made here.

        Without it, a database's records serve no other shape, CPU or thread count.
        """
        return None

    def workload_keys(self) -> Collection[str]:
        """Those of the holdings, and perhaps more."""
        return {holding.workload for holding in self.holdings()}

    def revision(self, key: str) -> object:
        """A cheap value that equals an earlier one only if a workload's entries are as they were.

        It covers every target. By default none equals another, so `compile` looks each time.
        """
        return object()

    def ranked(self, workload: Workload, target: Target) -> Iterator[Record]:
        """One record for each program that worked, best first, to be read as far as is needed."""
        return iter(self.history(workload, target=target).ranking())

    def history(self, workload: Workload, *, target: TargetLike = None) -> History:
        """The trial count, the verdicts and the ranking."""
        return History(self.entries(workload, as_target(target)))

    def records(self, workload: Workload, *, target: TargetLike = None) -> list[Record]:
        """Every record, failures included, oldest first."""
        records = self.history(workload, target=target).records.values()
        return sorted(records, key=lambda record: record.time)

    def top_k(self, workload: Workload, k: int, *, target: TargetLike = None) -> list[Record]:
        """The `k` best programs: those of the last play-off in its order, and then by latency."""
        if k < 0:
            raise ValueError(f"k must not be negative, but it is {k}")
        return list(itertools.islice(self.ranked(workload, as_target(target)), k))

    def best(self, workload: Workload, *, target: TargetLike = None) -> Record | None:
        """The best record, or None if no program has worked."""
        return next(iter(self.top_k(workload, 1, target=target)), None)


class MemoryDatabase(Database):
    """A database that lasts as long as the object does."""

    def __init__(self) -> None:
        self._held: dict[tuple[str, str], tuple[Workload, Target, list[Entry]]] = {}
        self._revisions: dict[str, uuid.UUID] = {}

    def append(self, workload: Workload, target: Target, entry: Entry) -> None:
        self._held.setdefault((workload.key, target.key), (workload, target, []))[2].append(entry)
        self._revisions[workload.key] = uuid.uuid4()

    def entries(self, workload: Workload, target: Target) -> Sequence[Entry]:
        held = self._held.get((workload.key, target.key))
        return tuple(held[2]) if held else ()

    def holdings(self) -> Iterable[Holding]:
        return [
            Holding(*keys, summary(workload), Signature.of(workload))
            for keys, (workload, _, _) in list(self._held.items())
        ]

    def definition(self, holding: Holding) -> tuple[Workload, Target] | None:
        held = self._held.get((holding.workload, holding.target))
        return held[:2] if held else None

    def workload_keys(self) -> Collection[str]:
        return list(self._revisions)

    def revision(self, key: str) -> object:
        return self._revisions.get(key)

    def __repr__(self) -> str:
        return "MemoryDatabase()"
