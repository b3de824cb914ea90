"""A fresh process that does risky work, so that a crash or a hang costs one trial."""

from __future__ import annotations

import contextlib
import gc
import os
import pickle
import resource
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from io import BufferedRWPair
from pathlib import Path
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from tunesmith.database import Failure
from tunesmith.errors import TunesmithError
from tunesmith.forking import no_fork

S = TypeVar("S")
T = TypeVar("T")
P = ParamSpec("P")

# An empty stand-in for the top-level package makes the worker run the very copy of Tunesmith that
# its parent does, and spares it importing the search and the entry points.
_BOOT = """
import os, sys, types
package = sys.modules["tunesmith"] = types.ModuleType("tunesmith")
package.__path__ = [sys.argv[1]]
sys.path.append(os.path.dirname(sys.argv[1]))
from tunesmith.measure.worker import serve
serve(int(sys.argv[2]), int(sys.argv[3]))
"""

# Importing NumPy starts BLAS threads that spin, which would take cores from a kernel being timed.
_NO_BLAS_THREADS = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}

# How often a worker looks whether its parent lives: an orphan's life against stray wake-ups.
_WATCH_SECONDS = 0.25


class _Process:
    """A running worker, as its parent sees it."""

    def __init__(self) -> None:
        self.ready = False
        self.calls = 0
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        ours, theirs = socket.socketpair()
        with ours, theirs:
            ours.settimeout(None)
            theirs.settimeout(None)
            self.channel = ours.makefile("rwb")  # This keeps the socket open.
            self.descriptor = ours.fileno()
            package = str(Path(__file__).parents[1])
            self._popen = subprocess.Popen(
                # -P keeps the working directory's files from shadowing modules.
                [sys.executable, "-Pc", _BOOT, package, str(theirs.fileno()), str(os.getpid())],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                env=os.environ | _NO_BLAS_THREADS,
                start_new_session=True,  # The terminal's Ctrl-C is for the parent to act on.
            )

    def autopsy(self, kind: str) -> Failure:
        """Why the process hung up."""
        code = self._popen.wait()
        if code == -signal.SIGALRM:
            return Failure("timeout", "it passed its time limit")
        cause = (signal.strsignal(-code) if code < 0 else None) or f"exit status {code}"
        self._log.seek(0)
        last_words = self._log.read().decode(errors="replace").strip().splitlines()[-1:]
        return Failure(kind, ": ".join([f"the worker died ({cause})", *last_words]))

    def kill(self) -> None:
        self._popen.kill()
        self._popen.wait()
        self._log.close()
        with contextlib.suppress(OSError):  # Closing flushes what the dead can no longer read.
            self.channel.close()


class Worker(Generic[S]):
    """Calls the methods of one `service()` object in another process, which restarts on demand.

    An exception or a crash there comes back as a `Failure` of the given kind.
    """

    def __init__(self, service: Callable[[], S], kind: str) -> None:
        self._service = service
        self._kind = kind
        self._process: _Process | None = None
        _workers.add(self)

    @property
    def calls(self) -> int:
        """How many calls the present process has taken."""
        return self._process.calls if self._process else 0

    def start(self) -> None:
        """Starts the process without waiting for it."""
        if self._process is None:
            with no_fork:  # A child with the worker's end of the channel would hide its death.
                self._process = _Process()
            self._send(self._service)

    def wait(self) -> None:
        """Waits until the process, if there is one, has done its imports."""
        if self._process and not self._process.ready:
            if isinstance(reply := self.result(), Failure):
                raise TunesmithError(f"a worker process could not start: {reply.message}")
            self._process.ready = True

    def submit(
        self, method: Callable[Concatenate[S, P], object], /, *args: P.args, **kwargs: P.kwargs
    ) -> None:
        """Starts a call. Its `result` must be taken before the next."""
        self.start()
        self.wait()
        self._running.calls += 1
        self._send((method, args, kwargs))

    def fileno(self) -> int:
        """A descriptor that is readable once `result` will not block."""
        return self._running.descriptor

    def result(self) -> Any:
        """What the call returned, or a `Failure`."""
        try:
            raised, reply = pickle.load(self._running.channel)
        except (EOFError, ConnectionError, pickle.UnpicklingError):
            failure = self._running.autopsy(self._kind)
            self.stop()
            return failure
        return Failure(self._kind, reply) if raised else reply

    def call(
        self, method: Callable[Concatenate[S, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T | Failure:
        """Runs a method of the service to its end."""
        try:
            self.submit(method, *args, **kwargs)
            reply: T | Failure = self.result()
        except BaseException:
            self.stop()  # After Ctrl-C, the reply would be taken for that of the next call.
            raise
        return reply

    def stop(self) -> None:
        """Ends the process, whatever it is doing."""
        process, self._process = self._process, None
        if process:
            process.kill()

    @property
    def _running(self) -> _Process:
        assert self._process is not None
        return self._process

    def _send(self, message: object) -> None:
        with contextlib.suppress(ConnectionError):  # `result` will find that it died, and why.
            _send(self._running.channel, message)


_workers: weakref.WeakSet[Worker[Any]] = weakref.WeakSet()
_parents_processes: list[_Process] = []  # kept, since closing a channel would write to it


def _disown_processes() -> None:
    """Leaves the running processes to the parent of a fork. The child starts its own on demand."""
    for worker in _workers:
        if worker._process:
            _parents_processes.append(worker._process)
            worker._process = None


os.register_at_fork(after_in_child=_disown_processes)


def _send(channel: BufferedRWPair, message: object) -> None:
    pickle.dump(message, channel, protocol=5)
    channel.flush()


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """In a worker: dies unless the block ends in time. The signal reaches native code too."""
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Candidates are many small objects with few cycles. Scanning them takes a tenth of a round."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def serve(descriptor: int, parent: int) -> None:
    """A worker's main function."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    threading.Thread(target=_die_with, args=(parent,), daemon=True).start()
    channel = socket.socket(fileno=descriptor).makefile("rwb")
    service = pickle.load(channel)()
    gc.freeze()  # What the imports made need never be scanned again.
    _send(channel, (False, None))
    while channel.peek(1):
        method, args, kwargs = pickle.load(channel)
        try:
            reply = (False, method(service, *args, **kwargs))
        except Exception as error:
            reply = (True, f"{type(error).__name__}: {error}")
        _send(channel, reply)


def _die_with(parent: int) -> None:
    # Kernels and LLVM run without the GIL, so this thread runs even while one of them is stuck.
    while os.getppid() == parent:
        time.sleep(_WATCH_SECONDS)
    os._exit(1)
