"""Tunes a workload, or measures one schedule."""

from __future__ import annotations

import contextlib
import functools
import math
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tunesmith.database import Database, History, Record
from tunesmith.database.history import latency_of
from tunesmith.errors import ConfigError, NoRecordError
from tunesmith.ir.workload import Workload
from tunesmith.measure.builder import Builder, LocalBuilder
from tunesmith.measure.reference import Check, Reference
from tunesmith.measure.runner import LocalRunner, Runner
from tunesmith.runtime import Kernel
from tunesmith.runtime.loader import require_runnable
from tunesmith.schedule import Schedule, Trace
from tunesmith.search import CostModel, EvolutionarySearch, Mutator, Strategy, make_task
from tunesmith.space import Postproc, Rule
from tunesmith.target import Target
from tunesmith.tuning.account import Account
from tunesmith.tuning.arguments import (
    DEFAULT_DATABASE,
    Budget,
    DatabaseLike,
    check_count,
    check_part,
    check_target,
    check_workload,
    open_database,
)
from tunesmith.tuning.laboratory import Laboratory, versions
from tunesmith.tuning.loop import INTERRUPTED, MET, Ending, Loop, Reason
from tunesmith.tuning.progress import Callback, ProgressBar
from tunesmith.tuning.serving import cached_binary, find_best, no_record

# The play-off takes as long as this many calls of the best kernel, within these bounds: enough for
# dozens of rounds between the last two. A time limit or Ctrl-C makes it shorter.
PLAY_OFF_CALLS = 200
PLAY_OFF_SECONDS = 1.5, 10.0
PLAY_OFF_SHARE_OF_LIMIT = 0.1
PLAY_OFF_SECONDS_WHEN_INTERRUPTED = 0.3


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
    timings: Mapping[str, float] = field(repr=False)  # the call's seconds by phase

    @property
    def trace(self) -> Trace:
        return self.record.trace


def tune(
    workload: Workload,
    *,
    database: DatabaseLike = DEFAULT_DATABASE,
    trials: int | None = None,
    more_trials: int | None = None,
    time_limit: float | None = None,
    seed: int = 0,
    target: Target | None = None,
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
    there, and `time_limit` is seconds for this call. With none of them, `trials` is 128.

    Ctrl-C ends the search and returns the best so far. If no program has worked, this raises
    `NoRecordError`.
    """
    account = Account()
    check_workload(workload)
    check_count("seed", seed)
    check_part("strategy", strategy, "start")
    if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
        raise ConfigError(f"callbacks must be a list of functions, not {callbacks!r}")
    budget = Budget(trials, more_trials, time_limit)
    target, database = check_target(target), open_database(database)
    require_runnable(target)
    parts: dict[str, Any] = {
        "space": space,
        "rules": rules,
        "postprocs": postprocs,
        "mutators": mutators,
    }
    # That the built-in search ran dry says nothing of a user's, nor the other way round.
    built_in = strategy is None and all(part is None for part in parts.values())

    with _laboratory(workload, target, database, inputs, check, builder, runner, account) as lab:
        history = lab.history
        total = budget.total(history.trials)
        ending = _finished(history, total, trust_exhaustion=built_in and not more_trials)
        try:
            if ending is None:
                lab.warm_up()
                with account("startup"):
                    task = make_task(workload, target, cost_model=cost_model, **parts)
                lab.prepare()
                with _watched(lab, total, callbacks, progress) as watchers:
                    loop = Loop(
                        lab,
                        task,
                        strategy or EvolutionarySearch(),
                        seed=seed,
                        total=total,
                        deadline=_deadline(time_limit),
                        callbacks=watchers,
                    )
                    while (ending := loop.round()) is None:
                        pass
            _conclude(lab, ending, time_limit, built_in)
        except KeyboardInterrupt:
            lab.refresh()  # The last record may be on disk and not yet in the history.
            if not history.ranking():
                raise
            _conclude(lab, ending := INTERRUPTED, time_limit, built_in)

    if (best := find_best(workload, target, history)) is None:
        if not history.trials:
            raise NoRecordError(f"nothing of {workload.name} was measured: {ending.message}")
        raise no_record(workload, target, database, history)
    if progress and ending.reason in ("exhausted", "interrupted"):
        print(f"{workload.name}: {ending.message}", file=sys.stderr)
    with account("build"):
        kernel = Kernel(cached_binary(best.source), origin="tuned")
    return TuneResult(
        kernel=kernel,
        schedule=best.schedule,
        record=best.record,
        latency=history.seconds(best.record),
        trials=history.trials,
        new_trials=lab.new_trials,
        failures=sum(record.error is not None for record in history.records.values()),
        reason=ending.reason,
        message=ending.message,
        timings=account.totals(),
    )


def measure(
    schedule: Schedule,
    *,
    database: DatabaseLike = None,
    inputs: Sequence[Any] | None = None,
    check: Check = None,
    builder: Builder | None = None,
    runner: Runner | None = None,
) -> Record:
    """Builds, checks and times one schedule, and returns its record, which may be a failure.

    With a database, it is timed beside the best kernel there, and stored.
    """
    if not isinstance(schedule, Schedule):
        raise TypeError(f"expected a Schedule, not a {type(schedule).__name__}")
    workload, target, store = schedule.workload, schedule.target, open_database(database)
    require_runnable(target)
    with _laboratory(workload, target, store, inputs, check, builder, runner, Account()) as lab:
        lab.warm_up()
        lab.prepare()
        (built,) = lab.build([schedule.trace], skip_known=False)
        return lab.trial(built, patient=True)


@contextlib.contextmanager
def _laboratory(
    workload: Workload,
    target: Target,
    database: Database,
    inputs: Sequence[Any] | None,
    check: Check,
    builder: Builder | None,
    runner: Runner | None,
    account: Account,
) -> Iterator[Laboratory]:
    """A laboratory whose own workers end with it. A builder or runner of the user's lives on."""
    check_part("builder", builder, "build")
    check_part("runner", runner, "check", "time")
    with contextlib.ExitStack() as stack:
        builder = builder or stack.enter_context(LocalBuilder())
        runner = runner or stack.enter_context(LocalRunner())
        reference = functools.partial(Reference, workload, inputs=inputs, check=check)
        yield Laboratory(workload, target, database, builder, runner, reference, account)


@contextlib.contextmanager
def _watched(
    lab: Laboratory, total: int | None, callbacks: Sequence[Callback], progress: bool
) -> Iterator[Sequence[Callback]]:
    """The callbacks, with a progress bar among them if one is wanted."""
    if not progress:
        yield callbacks
        return
    with contextlib.closing(ProgressBar(lab.workload, lab.history.trials, total)) as bar:
        yield [bar, *callbacks]


def _finished(history: History, total: int | None, trust_exhaustion: bool) -> Ending | None:
    """Why there is no need to search, if there is none."""
    if total is not None and history.trials >= total:
        return MET
    verdict = history.verdict
    if trust_exhaustion and verdict and verdict.exhausted and not _outdated(history):
        return Ending("exhausted", verdict.exhausted)
    return None


def _outdated(history: History) -> bool:
    """Whether the rules or the code generator have changed since the last play-off."""
    verdict = history.verdict
    return verdict is not None and verdict.versions.get("generator") != versions()["generator"]


def _deadline(time_limit: float | None) -> float:
    """When the search must stop, to leave time for the play-off and the final build."""
    if time_limit is None:
        return math.inf
    return time_limit - 1.5 * min(PLAY_OFF_SHARE_OF_LIMIT * time_limit, PLAY_OFF_SECONDS[1])


def _conclude(lab: Laboratory, ending: Ending, time_limit: float | None, built_in: bool) -> None:
    """Holds a play-off, unless the last one still says all there is to say."""
    history = lab.history
    lab.refresh()
    outdated = _outdated(history)
    if (history.settled and not outdated) or not (ranking := history.ranking()):
        return
    if outdated and not lab.new_trials:
        warnings.warn(
            f"Tunesmith's rules or code generator have changed since {lab.workload.name} was "
            "tuned, so its best records are timed again; give more_trials to search further",
            stacklevel=3,
        )
    shortest, longest = PLAY_OFF_SECONDS
    seconds = min(max(shortest, PLAY_OFF_CALLS * latency_of(ranking[0])), longest)
    if time_limit is not None:
        seconds = min(seconds, PLAY_OFF_SHARE_OF_LIMIT * time_limit)
    if ending.reason == "interrupted":
        seconds = PLAY_OFF_SECONDS_WHEN_INTERRUPTED
    lab.warm_up()
    lab.play_off(seconds, ending.message if built_in and ending.reason == "exhausted" else None)
