"""Compiles candidates on every core, and lends its workers for lowering and scoring."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from multiprocessing.connection import wait
from typing import Any, Protocol, Self, TypeVar, runtime_checkable

from tunesmith.database import Failure
from tunesmith.errors import ConfigError
from tunesmith.intrinsics import Intrinsic
from tunesmith.intrinsics.registry import register, registered
from tunesmith.measure.worker import Worker, collector_paused, time_limit
from tunesmith.runtime.binary import Binary, Source
from tunesmith.runtime.build import compile_source
from tunesmith.target import available_cpus

T = TypeVar("T")
R = TypeVar("R")

# A round has about twice this many candidates.
MAX_WORKERS = 8
MAX_TIMEOUT = 86_400

# LLVM leaks a little with each module, and about one call in five is a build. A new worker costs
# about as much as five builds.
CALLS_PER_WORKER = 2000


class Builder(Protocol):
    """Turns LLVM text into object code."""

    def build(self, sources: Iterable[Source]) -> list[Binary | Failure]:
        """One result for each source, in order. Nothing may still be building on return."""


@runtime_checkable
class Starting(Protocol):
    """A builder or a runner that can get ready while the tuner works."""

    def start(self) -> None:
        """Starts its workers, and does not wait for them."""


@runtime_checkable
class Lending(Protocol):
    """A builder that also lends its workers, for lowering and scoring candidates."""

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> list[R | Failure]:
        """An importable function of each item."""


class LocalBuilder:
    """Builds in `workers` processes, and gives each build `timeout` seconds."""

    def __init__(self, workers: int | None = None, timeout: float = 20.0) -> None:
        if workers is None:
            workers = min(available_cpus(), MAX_WORKERS)
        if workers < 1 or not 0 < timeout <= MAX_TIMEOUT:
            raise ConfigError(
                f"a builder needs at least one worker and a positive timeout, up to {MAX_TIMEOUT} s"
            )
        self._workers = [Worker(_Helper, "build") for _ in range(workers)]
        self._timeout = timeout

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the workers. A later build starts them again."""
        for worker in self._workers:
            worker.stop()

    def build(self, sources: Iterable[Source]) -> list[Binary | Failure]:
        # The longest go first, so that the workers end together.
        jobs = sorted(enumerate(sources), key=lambda job: -len(job[1].llvm_ir))
        binaries = self.map(compile_source, (source for _, source in jobs))
        return [binary for _, binary in sorted(zip((number for number, _ in jobs), binaries))]

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> list[R | Failure]:
        """An importable function of each item, each call on the next free worker."""
        results: dict[int, R | Failure] = {}
        busy: dict[Any, int] = {}

        def collect() -> None:
            for worker in wait(busy):
                results[busy.pop(worker)] = worker.result()  # type: ignore[union-attr]

        try:
            self.start()
            for number, item in enumerate(items):
                if len(busy) == len(self._workers):
                    collect()
                worker = next(worker for worker in self._workers if worker not in busy)
                worker.submit(_Helper.call, function, item, self._timeout, registered())
                busy[worker] = number
            while busy:
                collect()
            for worker in self._workers:
                worker.wait()  # One that got no work may still be importing.
        except BaseException:
            self.close()  # No worker is left busy.
            raise
        return [results[number] for number in range(len(results))]

    def start(self) -> None:
        """Starts the workers ahead of their first build, and replaces those that are worn."""
        for worker in self._workers:
            if worker.calls >= CALLS_PER_WORKER:
                worker.stop()
            worker.start()


class _Helper:
    """A build worker's side."""

    def call(
        self,
        function: Callable[[Any], object],
        item: object,
        timeout: float,
        own: Iterable[Intrinsic],
    ) -> object:
        for intrinsic in own:  # A trace holds only their names.
            register(intrinsic)
        with time_limit(timeout), collector_paused():
            return function(item)
