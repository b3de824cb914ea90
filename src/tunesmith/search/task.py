"""A task: all that a strategy needs to search one workload."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tunesmith.dlight import ApplyDefaultSchedule
from tunesmith.dlight.base import default_pass
from tunesmith.dlight.parts import is_long
from tunesmith.errors import ConfigError
from tunesmith.ir.workload import Workload
from tunesmith.measure.builder import Lending
from tunesmith.schedule import Schedule, Trace
from tunesmith.search.models import CostModel, XGBModel
from tunesmith.search.mutators import (
    MutateComputeLocation,
    MutateParallel,
    MutateSpace,
    MutateTileSize,
    MutateUnroll,
    Mutator,
)
from tunesmith.search.transfer import Related
from tunesmith.space import Postproc, Rule, default_postprocs, generate
from tunesmith.space.generation import DesignSpace
from tunesmith.target import Target


class Task(DesignSpace):
    """A design space, with ways to move through it and a model of its programs' times."""

    mutators: Mapping[Mutator, float]
    cost_model: CostModel
    defaults: ApplyDefaultSchedule | None  # their schedules belong to this space, and start it
    related: Related
    neighbours: Related = ()  # other computations, which only teach the model
    apart: bool = False  # whether the workload is long, and its parts may have tasks of their own
    helpers: Lending | None = None  # whose workers know only the built-in postprocessors


def make_task(
    workload: Workload,
    target: Target,
    *,
    space: Callable[[Schedule], Any] | None = None,
    rules: Sequence[Rule] | None = None,
    postprocs: Sequence[Postproc] | None = None,
    mutators: Mapping[Mutator, float] | Sequence[Mutator] | None = None,
    cost_model: CostModel | None = None,
    related: Related = (),
) -> Task:
    """The task of a workload. Given both `space` and `rules`, the rules go on from the former."""
    start = Schedule(workload, target=target, seed=0)
    if space is not None:
        if not callable(space):
            raise ConfigError(f"space must be a function of a Schedule, not {space!r}")
        space(start)
    spaces = generate(start, rules=rules if rules is not None or space is None else [])
    traces = [schedule.trace.simplified() for schedule in spaces]
    if not traces:
        raise ConfigError(f"the rules leave no design space for {workload.name}")

    task = Task(
        workload, target, traces, default_postprocs(target) if postprocs is None else postprocs
    )
    task.mutators = _weighted(default_mutators(traces) if mutators is None else mutators)
    task.cost_model = cost_model or XGBModel()
    built_in = (space, rules, postprocs) == (None, None, None)
    task.defaults = default_pass(target) if built_in else None
    task.related = related
    task.apart = built_in and mutators is None and is_long(start)
    needs = [(part, "apply") for part in (*task.postprocs, *task.mutators)]
    for part, method in [*needs, (task.cost_model, "fit"), (task.cost_model, "predict")]:
        if not callable(getattr(part, method, None)):
            raise ConfigError(f"{part!r} needs a method named {method}")
    return task


def default_mutators(spaces: Sequence[Trace]) -> dict[Mutator, float]:
    """The built-in mutators, and how often each is tried."""
    return {
        MutateTileSize(): 0.62,
        MutateComputeLocation(): 0.18,
        MutateUnroll(): 0.09,
        MutateParallel(): 0.05,
        MutateSpace(tuple(spaces)): 0.06,
    }


def _weighted(mutators: Mapping[Mutator, float] | Sequence[Mutator]) -> Mapping[Mutator, float]:
    return mutators if isinstance(mutators, Mapping) else dict.fromkeys(mutators, 1.0)
