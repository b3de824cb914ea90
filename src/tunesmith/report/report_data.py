"""Gathers what the report says of one workload and target."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tunesmith.database import Database, Failure, Record
from tunesmith.ir.workload import Workload
from tunesmith.llvm.compiler import compile_assembly
from tunesmith.report.assembly import hot_loop
from tunesmith.report.progress import Predictions, predictions
from tunesmith.report.roofline import Roofline, roofline
from tunesmith.runtime.compiled_model import KernelTime
from tunesmith.schedule import Schedule
from tunesmith.target import Target
from tunesmith.tuning.best import find_best


@dataclass(frozen=True, slots=True)
class Best:
    """The best record that still replays."""

    record: Record
    seconds: float
    schedule: Schedule
    hot_loop: str
    roofline: Roofline | None
    tensorized: bool  # Such a kernel is not bound by the FMA peak, so it has no roofline.


@dataclass(frozen=True, slots=True)
class ReportData:
    workload: Workload
    target: Target
    trials: int  # with those whose records were pruned
    records: list[Record]  # oldest first, with their latencies on the scale of the best's seconds
    predictions: Predictions
    best: Best | None

    @property
    def failures(self) -> dict[str, list[Failure]]:
        """By kind, the commonest first."""
        kinds: dict[str, list[Failure]] = {}
        for record in self.records:
            if record.error:
                kinds.setdefault(record.error.kind, []).append(record.error)
        return dict(sorted(kinds.items(), key=lambda item: -len(item[1])))


@dataclass(frozen=True, slots=True)
class Shares:
    """Where the time of a model's inference goes."""

    model: str
    target: Target
    sizes: Mapping[str, int]
    kernels: Sequence[KernelTime]


def study(database: Database, workload: Workload, target: Target) -> ReportData:
    """Reads and replays the records. It runs none of their kernels."""
    history, best = database.history(workload, target=target), None
    if found := find_best(workload, target, history):
        seconds = history.seconds(found.record)
        loop = hot_loop(compile_assembly(found.source.llvm_ir, target))
        tensorized = any(x.kind == "tensorized" for b in found.schedule.blocks for x in b.loops)
        roof = None if tensorized else roofline(workload, target, seconds)
        best = Best(found.record, seconds, found.schedule, loop, roof, tensorized)
    scale = history.scale
    records = [
        replace(record, latency=record.latency and record.latency * scale)
        for record in database.records(workload, target=target)
    ]
    guesses = predictions(workload, target, records)
    return ReportData(workload, target, history.trials, records, guesses, best)
