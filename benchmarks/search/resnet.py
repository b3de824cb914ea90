"""Tunes configs/resnet18.toml from an empty database, and times each layer beside PyTorch."""

import contextlib
import inspect

import tunesmith as ts
from benchmarks import pages
from benchmarks.contest import side_by_side
from benchmarks.peers.process import Peer
from benchmarks.results import microseconds, show
from benchmarks.suite import Case
from tunesmith.cli.config import Job, load

CONFIG = pages.DOCS.with_name("configs") / "resnet18.toml"


def case_of(job: Job) -> Case:
    call = inspect.signature(getattr(ts.ops, job.op)).bind(**job.arguments)
    sizes = call.args[:4] if "pool" in job.op else call.args  # The peers need a window's size.
    options = dict(list(call.arguments.items())[len(sizes) :])
    return Case(job.op, job.op, sizes, options)


def measure(arguments) -> str:
    config, threads = load(str(CONFIG)), ts.Target.host().threads
    workloads, weights = zip(*((job.workload, job.weight) for job in config.jobs))
    rows, totals = [], {"ours": 0.0, "torch": 0.0}
    with contextlib.closing(Peer("torch", arguments.libraries_python, threads)) as torch:
        results = ts.tune_many(workloads, weights=weights, database=None, **config.options)
        for job, result in zip(config.jobs, results):
            row = side_by_side(case := case_of(job), {"ours": result.kernel}, [torch])
            totals = {name: total + job.weight * row.time(name) for name, total in totals.items()}
            cells = (*(microseconds(row.time(name)) for name in totals), show(row.speedup("torch")))
            rows.append((f"`{case.call}`", job.weight, result.trials, *cells))
    title = f"**Weighted total**, tuned in {sum(results[0].timings.values()):.0f} s"
    cells = (*map(microseconds, totals.values()), show(totals["torch"] / totals["ours"]))
    rows.append((title, sum(weights), sum(result.trials for result in results), *cells))
    return pages.table(("Layer", "Weight", "Trials", "Tuned", "PyTorch", "vs PyTorch"), rows)
