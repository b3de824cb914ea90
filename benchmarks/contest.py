"""Checks the contenders for one case, and times them side by side."""

import json
import tempfile
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np

import tunesmith as ts
from benchmarks import arrays, limits, timing
from benchmarks.peers.numpy_peer import reference
from benchmarks.peers.process import Peer, PeerError
from benchmarks.results import Row
from benchmarks.suite import CASES, Case

TVM_RECORDS = Path(__file__).with_name("tvm_records")


class Contest:
    """One case's inputs and right output, and the contenders that have produced that output."""

    def __init__(self, case: Case) -> None:
        self.case, workload = case, case.workload
        self.inputs = arrays.random_inputs(workload.inputs)
        self.expected = reference(case.op, case.options, self.inputs, workload.outputs[0].shape)
        self.records = TVM_RECORDS / f"{case.target.cpu}-{case.target.threads}" / case.name
        # Our kernels share it, so that all meet the same conflicts in the caches.
        self.out = arrays.empty(self.expected.shape)
        self.bursts, self.variants, self.faults = {}, {}, {}

    def enter_kernel(self, name: str, kernel: ts.Kernel) -> None:
        self.out.fill(np.nan)
        # As a user writes it: with `*inputs` or a partial, each call would build a dict.
        inputs = {f"input{number}": array for number, array in enumerate(self.inputs)}
        scope = {"kernel": kernel, "out": self.out, **inputs}
        call = eval(f"lambda: kernel({', '.join(inputs)}, out=out)", scope)
        call()
        if fault := arrays.mismatch(self.out, self.expected):
            self.faults[name] = fault
        else:
            self.bursts[name] = partial(timing.burst, call)

    def enter_twin(self, kernel: ts.Kernel) -> None:
        """Enter our kernel of the case's twin, on inputs of its own."""
        twin = Contest(CASES[self.case.twin])
        twin.enter_kernel("twin", kernel)
        self.bursts |= twin.bursts
        self.faults |= twin.faults

    def enter_peers(self, peers: Iterable[Peer], op: str | None = None) -> None:
        """Enter their fastest variants of the case's operator, or of one with the same output."""
        job = {"op": op or self.case.op, "options": self.case.options, "records": str(self.records)}
        with tempfile.TemporaryDirectory() as folder:
            np.save(Path(folder, "expected"), self.expected)
            for number, array in enumerate(self.inputs):
                np.save(Path(folder, f"input{number}"), array)
            for peer in peers:
                try:
                    variants, faults = peer.ask(
                        "prepare", folder=folder, threads=self.case.target.threads, **job
                    )
                except PeerError as error:
                    variants, faults = {}, {peer.name: str(error)}
                self.variants |= variants
                self.faults |= faults
                self.bursts |= {name: partial(peer.ask, "burst", name=name) for name in variants}

    def run(self, rounds: int) -> dict:
        """The result. Its `seconds` are by round: for a call, or for one `flop` or one `byte`."""
        target, summary = self.case.target, self.records / "summary.json"
        size = sum(array.nbytes for array in (*self.inputs, self.expected))
        machine = {"flop": limits.fma_peak(target), "byte": limits.bandwidth(target, size)}
        seconds = timing.alternate(self.bursts | machine, rounds)
        return {
            "flops": self.case.workload.flops,
            "bytes": size,
            "busy": timing.machine_is_busy(),
            "seconds": {name: [float(f"{t:.5g}") for t in row] for name, row in seconds.items()},
            "variants": self.variants,
            "faults": self.faults,
            "tvm": json.loads(summary.read_text()) if "tvm" in self.bursts else None,
        }


def side_by_side(case: Case, kernels: dict, peers: Iterable[Peer] = ()) -> Row:
    """Times some kernels and peers, all of which must be right."""
    contest = Contest(case)
    for name, kernel in kernels.items():
        contest.enter_kernel(name, kernel)
    contest.enter_peers(peers)
    if contest.faults:
        raise SystemExit(f"{case.call}: {contest.faults}")
    return Row(case.name, contest.run(timing.ROUNDS))
