"""The calls that measure: tune one workload or many, or time one schedule."""

from __future__ import annotations

import contextlib
import copy
import functools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tunesmith.backend import backend_of
from tunesmith.database import Record
from tunesmith.errors import ConfigError
from tunesmith.ir.workload import Workload
from tunesmith.measure.builder import Builder, Lending, LocalBuilder
from tunesmith.measure.runner import LocalRunner, Remote, Runner, is_cold
from tunesmith.reference import Check, Reference
from tunesmith.reference.checker import validated_check
from tunesmith.runtime.arrays import is_foreign
from tunesmith.schedule import Schedule
from tunesmith.search import CostModel, EvolutionarySearch, Mutator, Strategy, Task, make_task
from tunesmith.search.schedulers import GradientBased, TaskScheduler
from tunesmith.space import Postproc, Rule
from tunesmith.space.sizes import is_bounded
from tunesmith.target import Target, TargetLike, as_target
from tunesmith.tuning.arguments import (
    DEFAULT_DATABASE,
    Budget,
    DatabaseLike,
    check_count,
    check_part,
    check_workload,
    open_database,
)
from tunesmith.tuning.edges import check_other_sizes
from tunesmith.tuning.loop import Loop
from tunesmith.tuning.measurer import Measurer
from tunesmith.tuning.progress import Callback
from tunesmith.tuning.related import neighbours, related
from tunesmith.tuning.results import TuneResult, results_of
from tunesmith.tuning.samples import merged_samples, samples_of
from tunesmith.tuning.sizes import SizesLike, listed_sizes
from tunesmith.tuning.time_log import TimeLog
from tunesmith.tuning.tuner import Tuner


def tune(
    workload: Workload,
    *,
    database: DatabaseLike = DEFAULT_DATABASE,
    trials: int | None = None,
    more_trials: int | None = None,
    time_limit: float | None = None,
    plateau: int | None = None,
    seed: int = 0,
    target: TargetLike = None,
    sizes: SizesLike = None,
    cold: bool = False,
    progress: bool = True,
    inputs: Sequence[Any] | None = None,
    check: Check = None,
    space: Callable[[Schedule], Any] | None = None,
    rules: Sequence[Rule] | None = None,
    postprocs: Sequence[Postproc] | None = None,
    mutators: Mapping[Mutator, float] | Sequence[Mutator] | None = None,
    strategy: Strategy | None = None,
    cost_model: CostModel | None = None,
    builder: Builder | None = None,
    runner: Runner | None = None,
    callbacks: Sequence[Callback] = (),
) -> TuneResult:
    """Searches for a fast kernel, and stores every trial in `database`.

    `trials` is the total for this workload and target in the database, so the same call continues
    an interrupted run and returns at once after a finished one. `more_trials` adds to what is
    there, and `time_limit` is seconds for this call. With none of them, `trials` is 128 a size. The
    search ends sooner once `plateau` trials in a row have gained nothing.

    A workload that has sizes is tuned at each of `sizes`, or else at typical ones. They share the
    budget, and the kernel serves every size.

    Ctrl-C ends the search and returns the best so far. If no program has worked, this raises
    `NoRecordError`.
    """
    check_workload(workload)
    (result,) = tune_many(
        [workload],
        database=database,
        trials=trials,
        more_trials=more_trials,
        time_limit=time_limit,
        plateau=plateau,
        seed=seed,
        target=target,
        sizes=[listed_sizes(workload, sizes) or None],
        cold=cold,
        progress=progress,
        inputs=[inputs],
        check=check,
        space=space,
        rules=rules,
        postprocs=postprocs,
        mutators=mutators,
        strategy=strategy,
        cost_model=cost_model,
        builder=builder,
        runner=runner,
        callbacks=callbacks,
    )
    assert result is not None
    return result


def tune_many(
    workloads: Sequence[Workload],
    *,
    weights: Sequence[float] | None = None,
    scheduler: TaskScheduler | None = None,
    database: DatabaseLike = DEFAULT_DATABASE,
    trials: int | None = None,
    more_trials: int | None = None,
    time_limit: float | None = None,
    plateau: int | None = None,
    seed: int = 0,
    target: TargetLike = None,
    sizes: SizesLike | Sequence[SizesLike] = None,
    cold: bool = False,
    progress: bool = True,
    inputs: Sequence[Sequence[Any] | None] | None = None,
    check: Check = None,
    space: Callable[[Schedule], Any] | None = None,
    rules: Sequence[Rule] | None = None,
    postprocs: Sequence[Postproc] | None = None,
    mutators: Mapping[Mutator, float] | Sequence[Mutator] | None = None,
    strategy: Strategy | None = None,
    cost_model: CostModel | None = None,
    builder: Builder | None = None,
    runner: Runner | None = None,
    callbacks: Sequence[Callback] = (),
) -> list[TuneResult | None]:
    """Spends one budget on several workloads, to lower the sum of their times by `weights`.

    The keywords are those of `tune`, but that the budget covers all the workloads, and `inputs` has
    an item for each. So may `sizes`. Equal workloads are tuned as one, and their weights add up.

    Returns a result for each workload, in order. One that is left without a kernel gets None and a
    warning that says why. If all are, the first one's error is raised.
    """
    time_log = TimeLog()
    samples = samples_of(workloads, weights, inputs, sizes)
    merged = merged_samples(samples)
    check_count("seed", seed)
    if plateau is not None:
        check_count("plateau", plateau, least=1)
    validated_check(check)
    check_part("strategy", strategy, "start")
    check_part("scheduler", scheduler, "pick")
    if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
        raise ConfigError(f"callbacks must be a list of functions, not {callbacks!r}")
    budget = Budget(trials, more_trials, time_limit)
    machine, store = _runnable(target, runner), open_database(database)
    parts: dict[str, Any] = {
        "space": space,
        "rules": rules,
        "postprocs": postprocs,
        "mutators": mutators,
    }
    built_in = strategy is None and all(part is None for part in parts.values())

    def task(workload: Workload) -> Task:
        model = copy.deepcopy(cost_model) if len(merged) > 1 else cost_model
        others = related(store, workload, machine)
        made = make_task(workload, machine, cost_model=model, related=others, **parts)
        made.neighbours = neighbours(store, workload, machine, others)
        if isinstance(builder, Lending) and postprocs is None:
            made.helpers = builder
        return made

    loops: dict[Workload, Loop] = {}
    with _workers(builder, runner, cold) as (builder, runner):
        for workload, (weight, arrays) in merged.items():
            reference = functools.partial(_reference, workload, machine, arrays, check)
            measurer = Measurer(workload, machine, store, builder, runner, reference, time_log)
            loops[workload] = Loop(
                measurer,
                functools.partial(task, workload),
                strategy or EvolutionarySearch(),
                weight=weight,
                seed=seed,
                plateau=plateau,
            )
        tuner = Tuner([*loops.values()], time_log, budget, scheduler or GradientBased(), built_in)
        tuner.run(callbacks, progress)
        refused: dict[Workload, Exception] = {}
        for workload, own in zip(workloads, samples):
            variants = [(sample.sizes, loops[sample.workload]) for sample in own]
            if workload.sizes and (error := check_other_sizes(workload, variants, runner, check)):
                refused[workload] = error
    results = results_of(workloads, samples, loops, tuner.errors, refused, store)
    if progress:
        _report(loops)
    timings = time_log.totals()
    return [result and replace(result, timings=timings) for result in results]


def measure(
    schedule: Schedule,
    *,
    database: DatabaseLike = None,
    cold: bool = False,
    inputs: Sequence[Any] | None = None,
    check: Check = None,
    builder: Builder | None = None,
    runner: Runner | None = None,
) -> Record:
    """Builds, checks and times one schedule, and returns its record, which may be a failure.

    With a database, it is timed beside the yardstick there, and stored.
    """
    if not isinstance(schedule, Schedule):
        raise TypeError(f"expected a Schedule, not a {type(schedule).__name__}")
    workload, store = schedule.workload, open_database(database)
    target = _runnable(schedule.target, runner)
    reference = functools.partial(_reference, workload, target, inputs, check)
    with _workers(builder, runner, cold, builders=1) as (builder, runner):
        measurer = Measurer(workload, target, store, builder, runner, reference, TimeLog())
        measurer.warm_up()
        measurer.prepare()
        (built,) = measurer.build([schedule.trace], skip_known=False)
        return measurer.trial(built, patient=True)


def _reference(
    workload: Workload, target: Target, inputs: Sequence[Any] | None, check: Check
) -> Reference:
    """It takes whatever tensors the target's kernels do, and has the greatest sizes."""
    if not is_bounded(workload):
        raise ConfigError(f"{workload.name} has no sizes to be timed at: use workload.up_to(sizes)")
    if workload.sizes:
        workload = workload.at({size.name: size.high for size in workload.sizes})
    if isinstance(inputs, list | tuple) and len(inputs) == len(workload.inputs):
        read = backend_of(target).host_array
        inputs = [
            read(x, b, b.name) if is_foreign(x) else x for x, b in zip(inputs, workload.inputs)
        ]
    return Reference(workload, inputs=inputs, check=check)


def _runnable(target: TargetLike, runner: Runner | None) -> Target:
    """The target to measure for. A runner on another machine knows that machine's."""
    remote = runner.target if isinstance(runner, Remote) else None
    target = as_target(remote if remote and target in (None, remote.kind) else target)
    if remote is None:
        target.require_measurable()
    return target


@contextlib.contextmanager
def _workers(
    builder: Builder | None, runner: Runner | None, cold: bool, builders: int | None = None
) -> Iterator[tuple[Builder, Runner]]:
    """A builder and a runner that end with the block. Those of the user's own live on."""
    check_part("builder", builder, "build")
    check_part("runner", runner, "check", "time")
    if type(cold) is not bool:
        raise ConfigError(f"cold must be True or False, not {cold!r}")
    if cold and runner and not is_cold(runner):
        raise ConfigError(
            "cold=True needs a runner that times cold, as LocalRunner(cold=True) does"
        )
    with contextlib.ExitStack() as stack:
        yield (
            builder or stack.enter_context(LocalBuilder(builders)),
            runner or stack.enter_context(LocalRunner(cold=cold)),
        )


def _report(loops: Mapping[Workload, Loop]) -> None:
    """Says why the progress bar has stopped short."""
    for workload, loop in loops.items():
        if loop.ending and loop.ending.reason == "interrupted":
            print(loop.ending.message, file=sys.stderr)
            return
        if loop.ending and loop.ending.reason in ("exhausted", "plateau"):
            print(f"{workload.name}: {loop.ending.message}", file=sys.stderr)
