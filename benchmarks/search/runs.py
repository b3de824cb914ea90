"""Tuning runs whose winners are timed side by side, so that their curves share one scale."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import tunesmith as ts
from benchmarks.contest import side_by_side
from benchmarks.suite import Case
from tunesmith.measure import LocalBuilder, LocalRunner

SEEDS = range(5)


@dataclass(frozen=True, slots=True)
class Run:
    result: ts.TuneResult
    records: list[ts.Record]  # in the order of their trials

    def leaders(self) -> dict[int, ts.Record]:
        """The records that were the best so far, by the number of their trial."""
        found, best = {}, math.inf
        for trial, record in enumerate(self.records, 1):
            if record.latency and record.latency < best:
                found[trial], best = record, record.latency
        return found


@contextlib.contextmanager
def tuner() -> Iterator[Callable[..., Run]]:
    """A `tune` whose workers stay warm, and which by default keeps no records."""
    with LocalBuilder() as builder, LocalRunner() as runner:

        def tune(case: Case, database=None, **options) -> Run:
            records = []
            options |= {"builder": builder, "runner": runner, "progress": False}
            callbacks = [lambda status: records.append(status.record)]
            result = ts.tune(case.workload, database=database, callbacks=callbacks, **options)
            return Run(result, records)

        yield tune


def speeds(case: Case, kernels: dict) -> dict:
    """Each kernel's speed, as a share of the fastest one's."""
    row = side_by_side(case, kernels)
    pace = min(kernels, key=row.time)
    ratios = {key: row.speedup(pace, of=key) for key in kernels}
    return {key: ratio / max(ratios.values()) for key, ratio in ratios.items()}
