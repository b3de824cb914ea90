"""Compiles candidates on every core, and lends its workers to the search between builds."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from multiprocessing.connection import wait
from typing import Any, Protocol, Self, TypeVar

from tunesmith.database import Failure
from tunesmith.errors import ConfigError
from tunesmith.measure.worker import Worker, time_limit
from tunesmith.runtime.binary import Binary
from tunesmith.runtime.build import Source, compile_source
from tunesmith.target import available_cpus

T = TypeVar("T")
R = TypeVar("R")

# The tuner lowers candidates one by one, which keeps about this many workers busy.
MAX_WORKERS = 8

# LLVM leaks a little with each module; a new worker costs about as much as five builds.
BUILDS_PER_WORKER = 400


class Builder(Protocol):
    """Turns LLVM text into object code."""

    def build(self, sources: Iterable[Source]) -> list[Binary | Failure]:
        """One result for each source, in order. Nothing may still be building on return.

        The sources are made as they are drawn, so starting on the first at once saves time.
        """


class LocalBuilder:
    """Builds in `workers` processes, and gives each build `timeout` seconds."""

    def __init__(self, workers: int | None = None, timeout: float = 20.0) -> None:
        if workers is None:
            workers = min(available_cpus(), MAX_WORKERS)
        if workers < 1 or not timeout > 0:
            raise ConfigError("a builder needs at least one worker and a positive timeout")
        self._workers = [Worker(_Compiler, "build") for _ in range(workers)]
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
        with self._at_work():
            return self._build(sources)

    def share(
        self, function: Callable[[Sequence[T]], list[R]], items: Sequence[T]
    ) -> list[R] | Failure:
        """`function(items)`, with a slice of them given to each worker. It must be importable."""
        size = max(-(-len(items) // len(self._workers)), 1)
        slices = [items[start : start + size] for start in range(0, len(items), size)]
        with self._at_work():
            for worker, part in zip(self._workers, slices):
                worker.submit(_Compiler.call, function, part, self._timeout)
            replies = [worker.result() for worker in self._workers[: len(slices)]]
        failure = next((reply for reply in replies if isinstance(reply, Failure)), None)
        return failure or [result for reply in replies for result in reply]

    @contextlib.contextmanager
    def _at_work(self) -> Iterator[None]:
        """Leaves no worker busy, however the block ends."""
        try:
            self.start()
            yield
            for worker in self._workers:
                worker.wait()  # One that got no work may still be importing.
        except BaseException:
            self.close()
            raise

    def start(self) -> None:
        """Starts the workers ahead of their first build, and replaces those that are worn."""
        for worker in self._workers:
            if worker.calls >= BUILDS_PER_WORKER:
                worker.stop()
            worker.start()

    def _build(self, sources: Iterable[Source]) -> list[Binary | Failure]:
        results: dict[int, Binary | Failure] = {}
        busy: dict[Any, int] = {}

        def collect() -> None:
            for worker in wait(busy):
                results[busy.pop(worker)] = worker.result()  # type: ignore[union-attr]

        for number, source in enumerate(sources):
            if len(busy) == len(self._workers):
                collect()
            worker = next(worker for worker in self._workers if worker not in busy)
            worker.submit(_Compiler.compile, source, self._timeout)
            busy[worker] = number
        while busy:
            collect()
        return [results[number] for number in range(len(results))]


class _Compiler:
    """A build worker's side."""

    def compile(self, source: Source, timeout: float) -> Binary:
        with time_limit(timeout):
            return compile_source(source)

    def call(self, function: Callable[[Any], object], items: object, timeout: float) -> object:
        with time_limit(timeout):
            return function(items)
