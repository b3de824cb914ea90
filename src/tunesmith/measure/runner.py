"""Checks and times built kernels in a worker process."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Protocol, Self, runtime_checkable

from threadpoolctl import ThreadpoolController

from tunesmith.database import Failure
from tunesmith.errors import TunesmithError
from tunesmith.measure.kernel_host import KernelHost
from tunesmith.measure.worker import Worker
from tunesmith.reference import Reference
from tunesmith.runtime.binary import Binary
from tunesmith.target import Target

# LLVM leaks a little with each kernel that it links, and a trial makes about four calls. A new
# worker costs as much as a few trials.
CALLS_PER_WORKER = 2000


class Runner(Protocol):
    """Runs kernels. The tuner decides which, how often, and what the timings mean.

    `limit` is the seconds after which one call of a kernel counts as hung.
    """

    def check(self, binary: Binary, reference: Reference, limit: float) -> float | Failure:
        """Compares a kernel's outputs with the reference. Returns roughly what a call took."""

    def time(
        self, binaries: Sequence[Binary], reference: Reference, rounds: int, limit: float
    ) -> Sequence[Sequence[float]] | Failure:
        """Times the kernels in alternation. Returns each one's seconds per call in each round."""


@runtime_checkable
class Cooling(Protocol):
    """A runner that says whether it times with cold caches. Others are taken not to."""

    cold: bool


@runtime_checkable
class Remote(Protocol):
    """A runner that runs kernels on another machine."""

    target: Target


@runtime_checkable
class Concurrent(Protocol):
    """A runner that several threads may call at once."""

    @property
    def slots(self) -> int:
        """How many."""


def is_cold(runner: Runner) -> bool:
    return isinstance(runner, Cooling) and bool(runner.cold)


class LocalRunner:
    """Runs kernels in one local process, if `cold` with their arrays out of the caches."""

    def __init__(self, *, cold: bool = False) -> None:
        self.cold = cold
        self._worker = Worker(KernelHost, "crash")
        self._prepared: tuple[Reference, Target] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> None:
        """Starts the worker ahead of its first run."""
        self._worker.start()

    def close(self) -> None:
        """Ends the worker. A later run starts it again."""
        self._worker.stop()
        self._prepared = None

    def check(self, binary: Binary, reference: Reference, limit: float) -> float | Failure:
        if self._worker.calls >= CALLS_PER_WORKER:
            self.close()
        if failure := self._prepare(binary, reference):
            return failure
        fastest = math.inf
        for case in range(len(reference.cases)):
            result = self._worker.call(KernelHost.run, binary, case, limit)
            if isinstance(result, Failure):
                self.close()  # A kernel that went astray may have damaged anything in the process.
                return _naming_limit(result, limit)
            seconds, outputs = result
            # A user's check may call BLAS, whose threads would spin on into the timing.
            with self._libraries.limit(limits=1):
                mismatch = reference.mismatch(case, outputs) if reference.calls_user else None
            if mismatch is not None:
                self._prepared = None  # It may have overwritten its inputs too.
                return Failure("wrong", mismatch)
            fastest = min(fastest, seconds)
        return fastest

    def time(
        self, binaries: Sequence[Binary], reference: Reference, rounds: int, limit: float
    ) -> Sequence[Sequence[float]] | Failure:
        if failure := self._prepare(binaries[0], reference):
            return failure
        result = self._worker.call(KernelHost.time, binaries, rounds, limit)
        if isinstance(result, Failure):
            self.close()  # After a fault, a GPU serves only a new process.
            return _naming_limit(result, limit)
        return result

    def _prepare(self, binary: Binary, reference: Reference) -> Failure | None:
        wanted = reference, binary.target
        if self._worker.calls and self._prepared == wanted:
            return None
        self._libraries = ThreadpoolController()
        judge = None if reference.calls_user else reference  # A user's function may not pickle.
        failure = self._worker.call(
            KernelHost.prepare, reference.cases, binary.outputs, binary.target, judge, self.cold
        )
        self._prepared = None if failure else wanted
        if isinstance(failure, TunesmithError):
            raise failure
        return failure


def _naming_limit(failure: Failure, limit: float) -> Failure:
    if failure.kind == "timeout":
        return Failure("timeout", f"one call took more than {limit:.3g} s")
    return failure
