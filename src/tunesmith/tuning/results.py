"""What a run returns for each of its workloads."""

from __future__ import annotations

import html
import json
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from tunesmith.backend import Variant
from tunesmith.database import Database, Record
from tunesmith.database.base import summary
from tunesmith.errors import NoRecordError
from tunesmith.ir.sizes import Values
from tunesmith.ir.workload import Workload
from tunesmith.runtime import Kernel
from tunesmith.schedule import Schedule, Trace
from tunesmith.tuning.best import find_best, no_record
from tunesmith.tuning.loop import Loop, Reason
from tunesmith.tuning.progress import speed
from tunesmith.tuning.samples import Sample
from tunesmith.tuning.serving import cached_binary
from tunesmith.tuning.variants import joined_source


@dataclass(frozen=True, slots=True)
class TuneResult:
    """The best kernel in the database after a run, and an account of the run."""

    kernel: Kernel = field(repr=False)
    schedule: Schedule = field(repr=False)
    record: Record = field(repr=False)
    latency: float  # seconds a call, as timed in the play-off
    trials: int  # in the database, earlier runs included
    new_trials: int
    failures: int  # among the database's records
    reason: Reason
    message: str  # the reason in words
    timings: Mapping[str, float] = field(repr=False)  # the whole call's seconds by phase
    # With sizes, the result at each. The fields above are the largest's, but for the kernel, which
    # serves all, and the counts, which are totals.
    by_size: Sequence[tuple[Values, TuneResult]] = field(default=(), repr=False)

    @property
    def trace(self) -> Trace:
        return self.record.trace

    def _repr_html_(self) -> str:
        rows = "".join(
            f'<tr><th>{name}</th><td style="text-align: left">{html.escape(text)}</td></tr>'
            for name, text in facts(self).items()
        )
        nest = f"<details><summary>Loop nest</summary>{self.schedule._repr_html_()}</details>"
        return f"<table>{rows}</table>{nest}"


def facts(result: TuneResult) -> dict[str, str]:
    """A result in words, for people."""
    workload, timings = result.schedule.workload, result.timings
    counts = f"{result.trials} ({result.new_trials} new, {result.failures} failed)"
    phases = (f"{name} {seconds:.1f}" for name, seconds in timings.items() if seconds >= 0.05)
    return {
        "workload": summary(workload),
        "target": result.schedule.target.key,
        **{
            _label(sizes): speed(each.latency, each.schedule.workload.flops)
            for sizes, each in result.by_size or [({}, result)]
        },
        "trials": f"{counts}: {result.message}",
        "time": f"{sum(timings.values()):.1f} s: {', '.join(phases)}".removesuffix(": "),
    }


def _label(sizes: Values) -> str:
    return " ".join(f"{name}={value}" for name, value in sizes.items()) or "kernel"


def results_of(
    workloads: Sequence[Workload],
    samples: Sequence[Sequence[Sample]],
    loops: Mapping[Workload, Loop],
    errors: Mapping[Loop, Exception],
    refused: Mapping[Workload, Exception],
    database: Database,
) -> list[TuneResult | None]:
    """Each workload's result. Equal workloads share one only if their names are equal too."""
    made: dict[str, TuneResult | None] = {}
    results: list[TuneResult | None] = []
    troubles = dict(refused)
    for workload, own in zip(workloads, samples):
        parts = []
        for sample in () if workload in refused else own:
            loop, text = loops[sample.workload], json.dumps(sample.workload.as_json())
            if text not in made:
                made[text] = _result(sample.workload, loop)
            if loop in errors or not made[text]:
                troubles[workload] = errors.get(loop) or _no_kernel(loop, database)
            parts += [(sample.sizes, part)] if (part := made[text]) else []
        results.append(_joined(workload, parts) if parts else None)
    if not any(results):
        raise troubles[workloads[0]]
    for workload, error in troubles.items():
        warnings.warn(f"{workload!r} failed: {type(error).__name__}: {error}", stacklevel=3)
    return results


def _joined(workload: Workload, parts: Sequence[tuple[Values, TuneResult]]) -> TuneResult:
    """The result of a workload, from those at its sizes."""
    if not workload.sizes:
        return parts[0][1]
    source = joined_source(
        workload, [Variant(part.schedule, sizes) for sizes, part in parts], [True] * len(parts)
    )
    return replace(
        parts[-1][1],
        kernel=Kernel(cached_binary(source), origin="tuned"),
        trials=sum(part.trials for _, part in parts),
        new_trials=sum(part.new_trials for _, part in parts),
        failures=sum(part.failures for _, part in parts),
        by_size=parts,
    )


def _result(workload: Workload, loop: Loop) -> TuneResult | None:
    measurer, history = loop.measurer, loop.measurer.history
    assert loop.ending is not None
    with measurer.time_log("build"):
        if (best := find_best(workload, measurer.target, history)) is None:
            return None
        kernel = Kernel(cached_binary(best.source), origin="tuned")
    return TuneResult(
        kernel=kernel,
        schedule=best.schedule,
        record=best.record,
        latency=history.seconds(best.record),
        trials=history.trials,
        new_trials=measurer.new_trials,
        failures=sum(record.error is not None for record in history.records.values()),
        reason=loop.ending.reason,
        message=loop.ending.message,
        timings={},
    )


def _no_kernel(loop: Loop, database: Database) -> NoRecordError:
    measurer = loop.measurer
    if loop.ending and not measurer.history.trials:
        return NoRecordError(
            f"nothing of {measurer.workload.name} was measured: {loop.ending.message}"
        )
    return no_record(measurer.workload, measurer.target, database, measurer.history)
