"""Checks the contenders for one case, and times them side by side."""

import json
import tempfile
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import arrays, limits, timing
from benchmarks.peers.numpy_peer import reference
from benchmarks.peers.process import Peer, PeerError
from benchmarks.results import Row, rounded
from benchmarks.suite import Case

TVM_RECORDS = Path(__file__).with_name("tvm_records")


class Contest:
    """Our kernels of a case, and the peers' fastest variants of it or of another `op` like it."""

    def __init__(
        self, case: Case, kernels: dict, peers: Iterable[Peer] = (), op: str | None = None
    ) -> None:
        self.case, self.kernels, self.peers, self.op = case, kernels, peers, op or case.op
        workload = case.workload
        self.inputs = arrays.random_inputs(workload.inputs)
        self.expected = reference(case.op, case.options, self.inputs, workload.outputs[0].shape)
        self.records = TVM_RECORDS / f"{case.target.cpu}-{case.target.threads}" / case.name
        self.variants, self.faults = {}, {}

    def bursts(self, placing: int) -> dict:
        """Those of the contenders whose outputs are right, on new arrays."""
        return self._ours() | self._theirs(placing)

    def _ours(self) -> dict:
        inputs = {f"input{number}": arrays.aligned(x) for number, x in enumerate(self.inputs)}
        # Our kernels share it, so that all meet the same conflicts in the caches.
        out, bursts = arrays.empty(self.expected.shape), {}
        for name, kernel in self.kernels.items():
            out.fill(np.nan)
            # As a user writes it: with `*inputs` or a partial, each call would build a dict.
            scope = {"kernel": kernel, "out": out, **inputs}
            call = eval(f"lambda: kernel({', '.join(inputs)}, out=out)", scope)
            call()
            if fault := arrays.mismatch(out, self.expected):
                self.faults[name] = fault
            else:
                bursts[name] = partial(timing.burst, call)
        return bursts

    def _theirs(self, placing: int) -> dict:
        job = {"op": self.op, "options": self.case.options, "records": str(self.records)}
        job |= {"threads": self.case.target.threads, "placing": placing}
        bursts = {}
        with tempfile.TemporaryDirectory() as folder:
            np.save(Path(folder, "expected"), self.expected)
            for number, array in enumerate(self.inputs):
                np.save(Path(folder, f"input{number}"), array)
            for peer in self.peers:
                try:
                    variants, faults = peer.ask("prepare", folder=folder, **job)
                except PeerError as error:
                    variants, faults = {}, {peer.name: str(error)}
                self.variants |= variants
                self.faults |= faults
                bursts |= {name: partial(peer.ask, "burst", name=name) for name in variants}
        return bursts

    def run(self, rounds: int) -> dict:
        """The result. Its `seconds` are by round: for a call, or for one `flop` or one `byte`."""
        target, summary = self.case.target, self.records / "summary.json"
        size = sum(array.nbytes for array in (*self.inputs, self.expected))
        machine = {"flop": limits.fma_peak(target), "byte": limits.bandwidth(target, size)}
        seconds = timing.over_placings(lambda placing: self.bursts(placing) | machine, rounds)
        return {
            "flops": self.case.workload.flops,
            "bytes": size,
            "busy": timing.machine_is_busy(),
            "seconds": rounded(seconds),
            "variants": self.variants,
            "faults": self.faults,
            "tvm": json.loads(summary.read_text()) if "tvm" in seconds else None,
        }


def side_by_side(
    case: Case, kernels: dict, peers: Iterable[Peer] = (), op: str | None = None
) -> Row:
    """Times some kernels and peers, all of which must be right."""
    result = Contest(case, kernels, peers, op).run(timing.ROUNDS)
    if result["faults"]:
        raise SystemExit(f"{case.call}: {result['faults']}")
    return Row(case.name, result)
