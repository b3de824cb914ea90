"""Serves one peer: checks its variants of a job, and times a burst whenever it is asked to.

Run as `python -m benchmarks.peers.worker PEER`. Requests and answers are lines of JSON.
"""

import contextlib
import functools
import importlib
import json
import os
import sys
from pathlib import Path

import numpy as np

from benchmarks import arrays, timing
from benchmarks.peers.job import Job

PLAY_OFF_ROUNDS = 3
CPUS = sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else []


class Server:
    """Its methods are the requests."""

    def __init__(self, peer):
        self.peer, self.calls = peer, {}

    @functools.cached_property
    def module(self):
        return importlib.import_module(f"benchmarks.peers.{self.peer}_peer")

    def version(self):
        return self.module.VERSION

    def prepare(self, folder, placing=None, **description):
        """The label of each contender's fastest right variant, and the faults of the wrong ones."""
        if placing is not None:
            arrays.place(placing)
        files = sorted(Path(folder).glob("input*.npy"))
        inputs = [arrays.aligned(np.load(file, mmap_mode="r")) for file in files]
        expected = np.load(Path(folder, "expected.npy"))
        job = Job(inputs=inputs, out=arrays.empty(expected.shape), **description)
        right, faults = {}, {}
        for variant in self.module.variants(job):
            job.out.fill(np.nan)
            result = variant.call()
            if fault := arrays.mismatch(
                variant.read(result) if variant.read else job.out, expected
            ):
                faults[f"{self.peer} ({variant.label})"] = fault
            else:
                right.setdefault(variant.name or self.peer, []).append(variant)
        best = {name: _fastest(variants) for name, variants in right.items()}
        self.calls = {name: variant.call for name, variant in best.items()}
        return {name: variant.label for name, variant in best.items()}, faults

    def burst(self, name):
        return _pinned_burst(self.calls[name])


def _pinned_burst(call):
    """Keeps the pool off the caller's CPU: woken onto one, they would spin through time slices."""
    if len(CPUS) < 2:
        return timing.burst(call)
    for thread in map(int, os.listdir("/proc/self/task")):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(thread, CPUS[:1] if thread == os.getpid() else CPUS[1:])
    try:
        return timing.burst(call)
    finally:
        os.sched_setaffinity(0, CPUS)  # a library that starts a pool later looks at this


def _fastest(variants):
    if len(variants) == 1:
        return variants[0]
    bursts = {variant: functools.partial(_pinned_burst, variant.call) for variant in variants}
    times = timing.alternate(bursts, PLAY_OFF_ROUNDS)
    return min(variants, key=lambda variant: min(times[variant]))


def main(peer):
    # Whatever a library prints goes to standard error, clear of the answers.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    server = Server(peer)
    for line in sys.stdin:
        request, arguments = json.loads(line)
        try:
            answer = {"result": getattr(server, request)(**arguments)}
        except Exception as error:
            answer = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
