"""Gets a kernel for each of a model's workloads, on every core if that takes long."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from tunesmith import tuning
from tunesmith.database import Database, JSONDatabase
from tunesmith.database.base import summary
from tunesmith.errors import NoRecordError
from tunesmith.ir.sizes import Values
from tunesmith.ir.workload import Workload
from tunesmith.measure.builder import MAX_WORKERS, LocalBuilder
from tunesmith.model.linking import link
from tunesmith.model.model import Model
from tunesmith.model.sizes import layer_sizes, listed_sizes, typical_sizes
from tunesmith.runtime.compiled_model import CompiledModel
from tunesmith.runtime.program import Part
from tunesmith.schedule import Schedule
from tunesmith.target import TargetLike, as_target, available_cpus
from tunesmith.tuning.arguments import DEFAULT_DATABASE, DatabaseLike, open_database
from tunesmith.tuning.sizes import MAX_VARIANTS, SizesLike

# Workers take about this long to start, so a model gets as long to be done without them.
SECONDS_ALONE = 0.5
WORKER_TIMEOUT = 300.0


class _Job(NamedTuple):
    workload: Workload
    sizes: SizesLike
    listed: bool  # whether the sizes are the user's, and not just typical
    options: dict[str, Any]


def sizes_by_workload(model: Model, sizes: Sequence[Values]) -> dict[Workload, SizesLike]:
    """The sizes of each workload, in all its layers and in each of these calls of the model."""
    found: dict[Workload, list[dict[str, int]]] = {workload: [] for workload in model.workloads}
    for layer in model.plan.layers:
        found[layer.workload] += layer_sizes(layer.sizes, sizes) if layer.sizes else []
    for own in found.values():
        if len(distinct := sorted({tuple(each.values()) for each in own})) > MAX_VARIANTS:
            kept = distinct[:: -(len(distinct) // MAX_VARIANTS + 1)]
            own[:] = [each for each in own if tuple(each.values()) in kept]
    return {workload: own or None for workload, own in found.items()}


def compile_model(
    model: Model,
    *,
    database: DatabaseLike = DEFAULT_DATABASE,
    target: TargetLike = None,
    require: Literal["tuned"] | None = None,
    sizes: SizesLike = None,
) -> CompiledModel:
    machine, store, plan = as_target(target), open_database(database), model.plan
    machine.require_loadable()  # Its own kernels pack the weights.
    calls = typical_sizes(plan) if sizes is None else listed_sizes(plan, sizes)
    options = {
        "database": None if database is None else store,
        "target": machine,
        "require": require,
    }
    jobs = [
        _Job(workload, own, sizes is not None, options)
        for workload, own in sizes_by_workload(model, calls).items()
    ]
    parts = _parts(jobs, store if database is not None else None)
    return CompiledModel(link(model.name, plan, dict(zip(model.workloads, parts)), machine))


def replay_model(
    model: Model,
    *,
    database: DatabaseLike = DEFAULT_DATABASE,
    target: TargetLike = None,
    sizes: SizesLike = None,
) -> dict[Workload, Schedule]:
    store = open_database(database)
    own = {} if sizes is None else sizes_by_workload(model, listed_sizes(model.plan, sizes))
    return {
        workload: tuning.replay(workload, database=store, target=target, sizes=own.get(workload))
        for workload in model.workloads
    }


def _parts(jobs: list[_Job], database: Database | None) -> list[Part]:
    done: dict[int, Part] = {}
    waiting = sorted(range(len(jobs)), key=lambda n: len(jobs[n].workload.stages))
    end = time.perf_counter() + SECONDS_ALONE
    while waiting and time.perf_counter() < end:
        number = waiting.pop(0)
        done[number] = _part(jobs[number])
    workers = min(available_cpus(), MAX_WORKERS, len(waiting))
    # Only a folder is the same database in another process.
    if workers > 1 and (database is None or type(database) is JSONDatabase):
        folder = {"database": database and database.path}
        sent = [jobs[n]._replace(options=jobs[n].options | folder) for n in reversed(waiting)]
        with LocalBuilder(workers, WORKER_TIMEOUT) as builder:
            results = zip(reversed(waiting), builder.map(_part, sent))
        done |= {n: part for n, part in results if isinstance(part, Part)}
    # What has failed there fails again here, with its own error.
    return [done.get(n) or _part(job) for n, job in enumerate(jobs)]


def _part(job: _Job) -> Part:
    workload, sizes, listed, options = job
    kernel = None
    if sizes and not listed:  # The sizes that it was tuned at come before typical ones.
        with contextlib.suppress(*[] if options["require"] else [NoRecordError]):
            strict: dict[str, Any] = options | {"require": "tuned"}
            kernel = tuning.compile(workload, **strict)
    kernel = kernel or tuning.compile(workload, sizes=sizes, **options)
    return Part(kernel.binary, str(kernel.origin), summary(workload))
