"""A peer's worker process, which is kept stopped except while it answers a request."""

import contextlib
import json
import os
import signal
import subprocess
from pathlib import Path

_ROOT = Path(__file__).parents[2]
_THREAD_SETTINGS = ("OMP", "MKL", "OPENBLAS", "TVM", "HL")


class PeerError(Exception):
    """A peer is not installed, or could not do what it was asked."""


class Peer:
    """Starts a worker under `python`. While stopped, its idle threads cannot spin on our cores."""

    def __init__(self, name: str, python: str, threads: int) -> None:
        self.name = name
        self._process = subprocess.Popen(
            [python, "-m", "benchmarks.peers.worker", name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=_ROOT,
            env=os.environ | {f"{pool}_NUM_THREADS": str(threads) for pool in _THREAD_SETTINGS},
            process_group=0,  # so that the system hangs up on a stopped worker if we are killed
        )
        try:
            self.version = self.ask("version")
        except BaseException:
            self.close()
            raise

    def ask(self, request: str, **arguments: object):
        """The result of one of the worker's methods."""
        process = self._process
        process.send_signal(signal.SIGCONT)
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps([request, arguments]), file=process.stdin, flush=True)
        line = process.stdout.readline()
        if not line:
            raise PeerError(f"its process ended with status {process.wait()}")
        process.send_signal(signal.SIGSTOP)
        answer = json.loads(line)
        if "error" in answer:
            raise PeerError(answer["error"])
        return answer["result"]

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()
