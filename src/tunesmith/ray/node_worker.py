"""A node's side: the same workers as on one machine, behind a lock on the node."""

from __future__ import annotations

import contextlib
import fcntl
from collections.abc import Iterator, Sequence

import ray

from tunesmith.database import Failure
from tunesmith.database.entries import Versions
from tunesmith.measure.builder import MAX_WORKERS, LocalBuilder
from tunesmith.measure.runner import LocalRunner
from tunesmith.reference import Reference
from tunesmith.runtime.binary import Binary, Source
from tunesmith.target import Target, as_target, default_threads
from tunesmith.tuning.measurer import versions


class NodeWorker:
    """An actor on one node. Workers of its CPUs, or of one GPU, work in turn, of any run."""

    def __init__(self, lock: str, cpus: int, cold: bool, target: str) -> None:
        # Ray shows each of a node's workers its own GPU, on which it waits for no other.
        self._lock = lock + "".join(ray.get_runtime_context().get_accelerator_ids().get("GPU", ()))
        self._target = target
        self._threads = min(cpus, default_threads())
        self._builder = LocalBuilder(min(self._threads, MAX_WORKERS))
        self._runner = LocalRunner(cold=cold)

    def describe(self) -> tuple[Target, Versions]:
        target = Target.host(self._threads) if self._target == "cpu" else as_target(self._target)
        return target, versions()

    def prepare(self, reference: Reference) -> None:
        """Takes the reference that later calls use, so that its arrays travel once."""
        self._reference = reference

    def build(self, sources: Sequence[Source]) -> list[Binary | Failure]:
        with self._alone():
            return self._builder.build(sources)

    def check(self, binary: Binary, limit: float) -> float | Failure:
        with self._alone():
            return self._runner.check(binary, self._reference, limit)

    def time(
        self, binaries: Sequence[Binary], rounds: int, limit: float
    ) -> Sequence[Sequence[float]] | Failure:
        with self._alone():
            return self._runner.time(binaries, self._reference, rounds, limit)

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        with open(self._lock, "ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield
