"""Spends one budget on the searches of some workloads, and holds their play-offs."""

from __future__ import annotations

import contextlib
import math
import warnings
from collections.abc import Iterator, Sequence
from numbers import Integral

from tunesmith.database import History, Record
from tunesmith.database.history import latency_of
from tunesmith.errors import ConfigError, DatabaseError
from tunesmith.search.schedulers import TaskScheduler
from tunesmith.tuning.arguments import Budget
from tunesmith.tuning.loop import Ending, Loop
from tunesmith.tuning.measurer import versions
from tunesmith.tuning.play_off import play_off
from tunesmith.tuning.progress import Callback, ProgressBar, Status, duration, speed
from tunesmith.tuning.time_log import TimeLog

# A play-off takes as long as this many calls of the best kernel, within these bounds: enough for
# dozens of rounds between the last two. A time limit or Ctrl-C makes it shorter.
PLAY_OFF_CALLS = 200
PLAY_OFF_SECONDS = 1.5, 10.0
PLAY_OFF_SHARE_OF_LIMIT = 0.1
PLAY_OFF_SECONDS_WHEN_INTERRUPTED = 0.3

# What a time limit keeps back for building each winner, and for ending the workers.
CLOSING_SECONDS = 0.5

MET = Ending("trials", "the budget of trials is met")
OUT_OF_TIME = Ending("time_limit", "the time limit is reached")
STOPPED = Ending("callback", "a callback stopped the search")
INTERRUPTED = Ending("interrupted", "interrupted; the same call continues the run")


class Tuner:
    """Runs the loops until each has an ending. What a loop raised is then in `errors`.

    `built_in` says that the design space and the strategy are Tunesmith's own: that those ran dry
    says nothing of a user's, nor the other way round.
    """

    def __init__(
        self,
        loops: Sequence[Loop],
        time_log: TimeLog,
        budget: Budget,
        scheduler: TaskScheduler,
        built_in: bool,
    ) -> None:
        self.errors: dict[Loop, Exception] = {}
        self._loops, self._account, self._budget = loops, time_log, budget
        self._scheduler, self._built_in = scheduler, built_in
        self._total = budget.total(self._trials, len(loops))

    def run(self, callbacks: Sequence[Callback], progress: bool) -> None:
        try:
            if not all(map(self._due, self._loops)):
                self._resume()
            with contextlib.closing(ProgressBar(self._title, self._total, progress)) as bar:
                self._search(callbacks, bar)
            if len(self.errors) == len(self._loops):
                raise self.errors[self._loops[0]]
            self._conclude()
        except KeyboardInterrupt:
            for loop in self._loops:
                loop.measurer.refresh()  # The last record may be on disk and not in the history.
                loop.ending = INTERRUPTED
            if not any(loop.measurer.history.ranking() for loop in self._loops):
                raise
            self._conclude()

    @property
    def _trials(self) -> int:
        return sum(loop.measurer.history.trials for loop in self._loops)

    @property
    def _title(self) -> str:
        count = len(self._loops)
        return self._loops[0].measurer.workload.name if count == 1 else f"{count} workloads"

    def _resume(self) -> None:
        """Ends the searches that earlier runs have exhausted, unless more trials are asked for."""
        for loop in self._loops:
            history = loop.measurer.history
            if self._budget.more_trials:
                loop.curve.flat_for = 0
            elif self._built_in and (verdict := history.verdict) and not _outdated(history):
                loop.ending = Ending("exhausted", verdict.exhausted) if verdict.exhausted else None

    def _search(self, callbacks: Sequence[Callback], bar: ProgressBar) -> None:
        while loop := self._next():
            bar.show(self._trials, self._headline())
            for record in self._round(loop):
                bar.show(self._trials, self._headline())
                status = self._status(loop, record)
                answers = [callback(status) for callback in callbacks]
                if any(answer is True for answer in answers):
                    for other in self._loops:
                        other.ending = other.ending or STOPPED
                    return

    def _next(self) -> Loop | None:
        """The loop that gets the next round. One with no trial goes first."""
        for loop in self._loops:
            loop.catch_up()
        for loop in self._loops:
            loop.ending = loop.ending or self._due(loop)
        going = [loop for loop in self._loops if not loop.ending]
        if len(going) < 2 or self._untried():
            return next(iter(self._untried() or going), None)
        with self._account("search"):
            choice: object = self._scheduler.pick([loop.standing for loop in going])
        if not isinstance(choice, Integral) or not 0 <= int(choice) < len(going):
            raise ConfigError(f"the scheduler must pick from 0 to {len(going) - 1}, not {choice!r}")
        return going[int(choice)]

    def _untried(self) -> list[Loop]:
        return [
            loop for loop in self._loops if not loop.ending and not loop.measurer.history.trials
        ]

    def _round(self, loop: Loop) -> Iterator[Record]:
        """A round that leaves their shares to the untried. An error ends this loop alone."""
        shares, now = max(len(self._untried()), 1), self._account.elapsed
        trials = math.inf if self._total is None else (self._total - self._trials) / shares
        until = now + (self._deadline() - now) / shares
        try:
            yield from loop.round(trials, until, lambda: self._due(loop))
        except DatabaseError:
            raise
        except Exception as error:
            self.errors[loop] = error
            loop.ending = Ending("error", f"{type(error).__name__}: {error}")

    def _due(self, loop: Loop) -> Ending | None:
        """Which budget has run out for a loop. However small it is, each must have a kernel."""
        if self._total != 0 and not loop.measurer.history.trials:
            return None
        if self._total is not None and self._trials >= self._total:
            return MET
        return OUT_OF_TIME if self._account.elapsed >= self._deadline() else None

    def _deadline(self) -> float:
        """When the search must stop, to leave time for the play-offs and the final builds."""
        if (limit := self._budget.time_limit) is None:
            return math.inf
        play_offs = sum(_play_off_seconds(loop.curve.best or 0) for loop in self._loops)
        return self._closing_time() - min(play_offs, PLAY_OFF_SHARE_OF_LIMIT * limit)

    def _closing_time(self) -> float:
        if (limit := self._budget.time_limit) is None:
            return math.inf
        return limit - min(CLOSING_SECONDS * len(self._loops), PLAY_OFF_SHARE_OF_LIMIT * limit)

    def _headline(self) -> str:
        timed = [(loop, latency) for loop in self._loops if (latency := loop.latency)]
        if len(self._loops) == 1:
            pace = speed(timed[0][1], timed[0][0].measurer.workload.flops) if timed else "none"
            best = f"best {pace}"
        elif len(timed) < len(self._loops):
            best = f"{len(timed)} with a kernel"
        else:
            best = f"weighted total {duration(sum(loop.weight * time for loop, time in timed))}"
        return f"{best}, {sum(loop.curve.failures for loop in self._loops)} failed"

    def _status(self, loop: Loop, record: Record) -> Status:
        return Status(
            workload=loop.measurer.workload,
            record=record,
            latency=loop.latency,
            trials=self._trials,
            budget=self._total,
            failures=sum(loop.curve.failures for loop in self._loops),
            elapsed=self._account.elapsed,
        )

    def _conclude(self) -> None:
        """Holds the play-off of each workload whose last one does not say all there is to say."""
        wanted: dict[Loop, float] = {}
        for loop in self._loops:
            loop.measurer.refresh()
            history = loop.measurer.history
            if (not history.settled or _outdated(history)) and (ranking := history.ranking()):
                wanted[loop] = _play_off_seconds(latency_of(ranking[0]))
        for loop in list(wanted):
            # However late it is, a verdict needs a few rounds: `play_off` takes those anyway.
            left = max(self._closing_time() - self._account.elapsed, 1e-3)
            share = min(1.0, left / sum(wanted.values()))
            seconds = share * wanted.pop(loop)
            if loop.ending is INTERRUPTED:
                seconds = PLAY_OFF_SECONDS_WHEN_INTERRUPTED / math.sqrt(len(self._loops))
            try:
                self._play_off(loop, seconds)
            except DatabaseError:
                raise
            except Exception as error:
                if len(self._loops) == 1:
                    raise
                self.errors.setdefault(loop, error)

    def _play_off(self, loop: Loop, seconds: float) -> None:
        measurer, ending = loop.measurer, loop.ending
        if _outdated(measurer.history) and not measurer.new_trials:
            warnings.warn(
                f"Tunesmith's rules or code generator have changed since {measurer.workload.name} "
                "was tuned, so its best records are timed again; more_trials searches further",
                stacklevel=2,
            )
        dry = self._built_in and ending and ending.reason == "exhausted"
        measurer.warm_up()
        play_off(measurer, seconds, ending.message if ending and dry else None)


def _play_off_seconds(latency: float) -> float:
    shortest, longest = PLAY_OFF_SECONDS
    return min(max(shortest, PLAY_OFF_CALLS * latency), longest)


def _outdated(history: History) -> bool:
    """Whether the rules or the code generator have changed since the last play-off."""
    verdict = history.verdict
    return verdict is not None and verdict.versions.get("generator") != versions()["generator"]
