"""Spends one budget on the workloads of a model."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tunesmith.errors import ConfigError
from tunesmith.forking import cached_property
from tunesmith.ir.workload import Workload
from tunesmith.model.compiling import compile_model, sizes_by_workload
from tunesmith.model.model import Model
from tunesmith.model.sizes import listed_sizes, typical_sizes
from tunesmith.runtime.compiled_model import CompiledModel
from tunesmith.tuning import TuneResult, tune_many
from tunesmith.tuning.arguments import DEFAULT_DATABASE, DatabaseLike, open_database
from tunesmith.tuning.loop import Reason
from tunesmith.tuning.sizes import SizesLike


@dataclass(frozen=True)
class ModelResult:
    """An account of a run over a model. The counts are totals over its workloads."""

    results: Mapping[Workload, TuneResult | None] = field(repr=False)
    latency: float  # the sum of its kernels' seconds, each timed alone and at its largest sizes
    trials: int
    new_trials: int
    failures: int
    reason: Reason
    message: str
    timings: Mapping[str, float] = field(repr=False)
    _compile: Callable[[], CompiledModel] = field(repr=False)

    @cached_property
    def kernel(self) -> CompiledModel:
        """The compiled model."""
        return self._compile()


def tune_model(
    model: Model,
    *,
    database: DatabaseLike = DEFAULT_DATABASE,
    sizes: SizesLike = None,
    **options: Any,
) -> ModelResult:
    for name in ("inputs", "space", "weights"):
        if options.pop(name, None) is not None:
            raise ConfigError(f"{name}= is for workloads: give `model.workloads` to tune_many")
    store, plan = open_database(database), model.plan
    calls = typical_sizes(plan) if sizes is None else listed_sizes(plan, sizes)
    own = sizes_by_workload(model, calls)
    counts = [model.workloads[workload] for workload in own]
    results = tune_many([*own], weights=counts, sizes=[*own.values()], database=store, **options)
    done = [(count, result) for count, result in zip(counts, results) if result]
    # The reason that has ended the run is that of the workloads which could have gone on.
    _, last = min(done, key=lambda pair: pair[1].reason in ("exhausted", "plateau", "error"))
    return ModelResult(
        dict(zip(own, results)),
        sum(count * result.latency for count, result in done),
        sum(result.trials for _, result in done),
        sum(result.new_trials for _, result in done),
        sum(result.failures for _, result in done),
        last.reason,
        last.message,
        last.timings,
        lambda: compile_model(model, database=store, target=last.schedule.target, sizes=sizes),
    )
