"""The commands `tune` and `replay`, for workloads."""

from __future__ import annotations

import argparse
import dataclasses
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from dataclasses import replace
from typing import Any, TextIO

from tunesmith.cli.cluster import on_cluster
from tunesmith.cli.config import Config, Job
from tunesmith.cli.options import add_json, add_what, configured
from tunesmith.cli.peer import Comparison, compare
from tunesmith.database import Database
from tunesmith.database.base import summary
from tunesmith.errors import TunesmithError
from tunesmith.ir.workload import Workload
from tunesmith.runtime import Kernel
from tunesmith.runtime.build import build
from tunesmith.schedule import Schedule
from tunesmith.target import Target
from tunesmith.tuning import measure, tune_many
from tunesmith.tuning.arguments import DEFAULT_DATABASE, open_database
from tunesmith.tuning.best import require_best
from tunesmith.tuning.progress import duration, speed
from tunesmith.tuning.results import facts
from tunesmith.tuning.sizes import listed_sizes, served_sizes

INTERRUPTED = 130  # what a shell reports for Ctrl-C

VIEWS: dict[str, Callable[[Schedule, Kernel], str]] = {
    "loops": lambda schedule, _: str(schedule),
    "trace": lambda schedule, _: str(schedule.trace),
    "llvm": lambda _, kernel: kernel.llvm_ir,
    "asm": lambda _, kernel: kernel.assembly,
}


def tune_arguments(parser: argparse.ArgumentParser) -> None:
    add_what(parser)
    add_json(parser)
    add = parser.add_argument
    add("--trials", metavar="N", type=int, help="in all (default: 128 for each workload)")
    add("--more-trials", metavar="N", type=int, help="trials on top of those in the database")
    add("--time-limit", metavar="S", type=float, help="seconds for the whole run")
    add("--plateau", metavar="N", type=int, help="stop after N trials in a row with no gain")
    add("--cold", action="store_true", default=None, help="time with the arrays out of the caches")
    add("--seed", metavar="N", type=int, help="the search's seed (default: 0)")
    add("--ray", metavar="ADDRESS", help="build and time on the Ray cluster at HOST:PORT")
    add("--no-progress", dest="progress", action="store_false", default=None, help="hide the bar")


def run_tune(options: argparse.Namespace) -> int:
    out = sys.stdout  # for results alone: Ray prints there when a node dies
    with redirect_stdout(sys.stderr), on_cluster(configured(options), options.ray) as config:
        return _tune(config, options, out)


def _tune(config: Config, options: argparse.Namespace, out: TextIO) -> int:
    """Tunes the workloads on one budget, and prints each result beside NumPy's."""
    target, jobs = config.machine(), config.jobs
    workloads, weights = [job.workload for job in jobs], [job.weight for job in jobs]
    results = tune_many(workloads, weights=weights, target=target, **config.options)
    done = [
        (job.at(sizes), replace(part, kernel=result.kernel))
        for job, result in zip(jobs, results)
        if result
        for sizes, part in result.by_size or [({}, result)]
    ]
    interrupted = any(result.reason == "interrupted" for _, result in done)
    for job, result in done:
        comparison = None if interrupted else compare(job, result.kernel, target.threads)
        if options.json:
            names = ("trials", "new_trials", "failures", "reason", "message", "timings")
            run = {name: getattr(result, name) for name in names}
            data = _data(job, target, result.record.id, result.latency, comparison)
            print(json.dumps(data | run), file=out, flush=True)
        else:
            rows = _rows(job, result.latency, comparison) | {"trials": facts(result)["trials"]}
            print(_table(job, target, rows), file=out, flush=True)
    if not options.json:
        if all(results) and len(done) == len(jobs) > 1:
            total = sum(job.weight * result.latency for job, result in done)
            print(f"weighted total: {duration(total)}", file=out)
        print(f"time: {facts(next(filter(None, results)))['time']}", file=out)
    return INTERRUPTED if interrupted else int(not all(results))


def replay_arguments(parser: argparse.ArgumentParser) -> None:
    add_what(parser)
    add_json(parser)
    parser.add_argument("--show", choices=VIEWS, help="print this view of the kernel")


def run_replay(options: argparse.Namespace) -> int:
    """Rebuilds, checks and times each workload's best record. It writes nothing."""
    config = configured(options)
    target = config.machine()
    database = open_database(config.options.get("database", DEFAULT_DATABASE))
    for job, variant in _variants(config, database):
        best = require_best(variant, target, database)
        fresh = measure(best.schedule, check=config.options.get("check"))
        if fresh.latency is None:
            raise TunesmithError(f"the best record of {job.workload.name} failed ({fresh.error})")
        kernel = build(best.schedule)
        view = {options.show: VIEWS[options.show](best.schedule, kernel)} if options.show else {}
        comparison = None if view else compare(job, kernel, target.threads)
        if options.json:
            print(json.dumps(_data(job, target, best.record.id, fresh.latency, comparison) | view))
            continue
        rows = _rows(job, fresh.latency, comparison)
        rows["record"] = f"{best.record.id}, rebuilt and found right"
        # A view has standard output to itself, so that it can be piped or saved.
        print(_table(job, target, rows), file=sys.stderr if view else sys.stdout)
        for text in view.values():
            print(text.rstrip("\n"))
    return 0


def _variants(config: Config, database: Database) -> Iterator[tuple[Job, Workload]]:
    """Each job at each of its sizes, with the workload whose records serve there."""
    for job, given in zip(config.jobs, config.sizes()):
        listed = listed_sizes(job.workload, given)
        for sizes in served_sizes(job.workload, listed, [database], config.machine()) or [{}]:
            yield job.at(sizes), job.workload.up_to(sizes) if sizes else job.workload


def _data(
    job: Job, target: Target, record: str, latency: float, comparison: Comparison | None
) -> dict[str, Any]:
    return {
        "workload": summary(job.workload),
        "key": job.workload.key,
        "weight": job.weight,
        "target": target.as_json(),
        "record": record,
        "latency": latency,
        "gflops": job.workload.flops / latency / 1e9,
        "numpy": dataclasses.asdict(comparison) if comparison else None,
    }


def _rows(job: Job, latency: float, comparison: Comparison | None) -> dict[str, str]:
    flops = job.workload.flops
    if comparison is None:
        return {"kernel": speed(latency, flops)}
    return {
        "kernel": speed(comparison.kernel_seconds, flops),
        "NumPy": speed(comparison.numpy_seconds, flops),
        "speed": f"{comparison.speedup:.2f}x NumPy's, side by side on the same threads",
    }


def _table(job: Job, target: Target, rows: dict[str, str]) -> str:
    lines = (f"  {name:8}{text}" for name, text in ({"target": target.key} | rows).items())
    return "\n".join([summary(job.workload), *lines])
