"""Turns traces of one workload into stored records."""

from __future__ import annotations

import functools
import hashlib
import importlib.metadata
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass

from tunesmith.database import Database, Entry, Failure, History, Placing, Record, Verdict
from tunesmith.database.entries import Versions
from tunesmith.database.history import latency_of
from tunesmith.errors import ConfigError
from tunesmith.forking import cached_property
from tunesmith.ir.workload import Workload
from tunesmith.measure import timing
from tunesmith.measure.builder import Builder, Lending, Starting
from tunesmith.measure.runner import Concurrent, Runner, is_cold
from tunesmith.measure.timing import Stopwatch, Timing
from tunesmith.reference import Reference
from tunesmith.runtime.binary import Binary, Source
from tunesmith.schedule import Trace
from tunesmith.search import VERSION
from tunesmith.target import Target
from tunesmith.tuning.rebuild import apply, bounded_source
from tunesmith.tuning.time_log import TimeLog
from tunesmith.tuning.yardstick import Checked, Yardstick, earlier_yardsticks

# Of so many of the best records the kernels are kept, and no more play off.
MAX_FINALISTS = 12


@functools.cache
def versions() -> Versions:
    """What makes records here. `generator` changes with the rules and the code generator."""
    packages = {name: importlib.metadata.version(name) for name in ("tunesmith", "llvmlite")}
    return {**packages, "generator": VERSION}


def timed_cold(record: Record) -> bool:
    return record.versions.get("caches") == "cold"


@dataclass(frozen=True, slots=True)
class Built:
    """A candidate that is ready to run, or has failed already."""

    trace: Trace
    program: str
    binary: Binary | Failure


class Measurer:
    """Measures the programs of one workload and target, and keeps their history up to date."""

    def __init__(
        self,
        workload: Workload,
        target: Target,
        database: Database,
        builder: Builder,
        runner: Runner,
        make_reference: Callable[[], Reference],
        time_log: TimeLog,
    ) -> None:
        self.workload, self.target = workload, target
        self.history = History()
        self.new_trials, self.has_stored = 0, False
        self.time_log = time_log
        self._database, self._builder, self._runner = database, builder, runner
        self.cold = is_cold(runner)
        self.versions = {**versions(), "caches": "cold"} if self.cold else versions()
        self._make_reference = make_reference
        self.yardstick: Yardstick | None = None
        self._contenders: dict[str, Checked] = {}  # Spares the play-off building them again.
        self.refresh()

    @cached_property
    def stopwatch(self) -> Stopwatch:
        with self.time_log("startup"):
            return Stopwatch(self._runner, self._make_reference())

    def refresh(self) -> list[Record]:
        """Reads the database, and returns the records that other writers have added."""
        with self.time_log("database"):
            new = self.history.update(self._database.entries(self.workload, self.target))
        if any(timed_cold(record) != self.cold for record in new):
            theirs, ours = ("warm", "cold") if self.cold else ("cold", "warm")
            raise ConfigError(
                f"{self._database!r} holds timings of {self.workload.name} with {theirs} caches, "
                f"which cannot be ranked against {ours} ones: give cold={not self.cold}, or "
                "another database"
            )
        return new

    def warm_up(self) -> None:
        """Starts local workers, so that they do their imports while this process works."""
        with self.time_log("startup"):
            for part in (self._builder, self._runner):
                if isinstance(part, Starting):
                    part.start()

    def prepare(self) -> None:
        """Computes the reference, and takes up the yardstick of the best stored kernel."""
        with self.time_log("startup"):
            stopwatch, history = self.stopwatch, self.history
            proofs = (self.check_again([record])[0] for record in history.ranking()[:MAX_FINALISTS])
            if best := next((p for p in proofs if isinstance(p, Checked)), None):
                earlier = self.check_again(earlier_yardsticks(best.record, history.records))
                line = [p for p in earlier if isinstance(p, Checked)] or [best]
                self.yardstick = Yardstick(line[0], line[-1]).challenged(best, stopwatch)

    def build(self, traces: Sequence[Trace], *, skip_known: bool) -> list[Built]:
        """Lowers and compiles traces, but for those whose program was tried, if so asked."""
        lower = functools.partial(_lower, self.workload, self.target)
        spread = self._builder.map if isinstance(self._builder, Lending) else map
        lowered: list[tuple[Trace, str, Source | Failure]] = []
        seen = set(self.history.programs)
        with self.time_log("build"):
            for trace, source in zip(traces, spread(lower, traces)):
                program = _hash(trace) if isinstance(source, Failure) else source.program
                if not (skip_known and program in seen):
                    seen.add(program)
                    lowered.append((trace, program, source))
            binaries = iter(self._builder.build([s for *_, s in lowered if isinstance(s, Source)]))
        return [
            Built(
                trace, program, source if isinstance(source, Failure) else _largest(next(binaries))
            )
            for trace, program, source in lowered
        ]

    def trial(self, built: Built, *, patient: bool = False) -> Record:
        """Checks and times a candidate, and stores its record. Patience lets a slow one finish."""
        return self._record(built, self.yardstick, self._time(built, self.yardstick, patient))

    def trials(self, batch: Iterable[Built]) -> Iterator[Record]:
        """Measures candidates as they are drawn, as many at once as the runner has slots."""
        slots = self._runner.slots if isinstance(self._runner, Concurrent) else 1
        running: dict[Future[Timing | Failure], tuple[Built, Yardstick]] = {}

        def finished() -> Iterator[Record]:
            with self.time_log("timing"):
                done = wait(running, return_when=FIRST_COMPLETED).done
            for future in done:
                yield self._record(*running.pop(future), future.result())

        with ThreadPoolExecutor(slots) as pool:
            for built in batch:
                if slots == 1 or (yardstick := self.yardstick) is None:
                    yield self.trial(built)
                    continue
                running[pool.submit(self._time, built, yardstick)] = built, yardstick
                if len(running) == slots:
                    yield from finished()
            while running:
                yield from finished()

    def _record(
        self, built: Built, yardstick: Yardstick | None, result: Timing | Failure
    ) -> Record:
        binary = built.binary
        trace = Trace.from_json(built.trace.as_json())  # In this form it takes little memory.
        new = functools.partial(Record, trace=trace, program=built.program, versions=self.versions)
        if isinstance(result, Failure):
            record = new(error=result)
        elif yardstick is None:
            record = new(latency=result.typical, seconds=result.seconds)
        else:
            record = new(
                latency=result.ratio * latency_of(yardstick.kernel.record),
                seconds=result.seconds,
                yardstick=yardstick.kernel.record.id,
                yardstick_seconds=result.yardstick_seconds,
            )
        self.store(record)
        self.new_trials += 1
        if isinstance(result, Timing) and not isinstance(binary, Failure):
            self._contenders[record.id] = checked = Checked(record, binary, result.typical)
            if yardstick is None:
                self.yardstick = Yardstick(checked, checked)
            elif yardstick is self.yardstick and result.leads_clearly:
                with self.time_log("timing"):
                    self.yardstick = yardstick.challenged(checked, self.stopwatch)
            if len(self._contenders) > MAX_FINALISTS:
                slowest = max((p.record for p in self._contenders.values()), key=latency_of)
                del self._contenders[slowest.id]
        return record

    def check_again(self, records: list[Record]) -> list[Checked | Failure]:
        """Builds and checks those of the records that this run has not."""
        proofs: dict[str, Checked | Failure] = dict(self._contenders)
        missing = [record for record in records if record.id not in proofs]
        for record, built in zip(missing, self.build([r.trace for r in missing], skip_known=False)):
            if isinstance(built.binary, Failure):
                proofs[record.id] = built.binary
                continue
            seconds = self.stopwatch.check(built.binary, timing.patience(self.workload.flops))
            if isinstance(seconds, Failure):
                proofs[record.id] = seconds
            else:
                # A first call is cold, so for a quick kernel the stored time says more.
                seconds = seconds if seconds > timing.HICCUP_SECONDS else latency_of(record)
                proofs[record.id] = Checked(record, built.binary, seconds)
        return [proofs[record.id] for record in records]

    def _time(
        self, built: Built, yardstick: Yardstick | None, patient: bool = False
    ) -> Timing | Failure:
        stopwatch, binary = self.stopwatch, built.binary
        beside = yardstick.kernel if yardstick else None
        if isinstance(binary, Failure):
            return binary
        if patient or beside is None:
            limit = timing.patience(self.workload.flops)
        else:
            limit = timing.limit_beside(beside.seconds)
        with self.time_log("check"):
            seconds = stopwatch.check(binary, limit)
        if isinstance(seconds, Failure):
            return seconds
        if beside and not patient and timing.hopeless(seconds, beside.seconds):
            return Timing((float(seconds),), (beside.seconds,))
        with self.time_log("timing"):
            return stopwatch.time(binary, beside.binary if beside else None, limit)

    def judge(self, placings: Sequence[Placing], exhausted: str | None) -> None:
        """Stores a verdict in place of those that stand. What they found wrong stays out."""
        history = self.history
        named = {placing.record for placing in placings}
        wrong = {p.record: p for p in history.wrong if p.record not in named}
        verdict = Verdict(
            placings=(*placings, *wrong.values()),
            trials=history.trials,
            supersedes=tuple(verdict.id for verdict in history.standing),
            exhausted=exhausted,
            versions=self.versions,
        )
        self.store(verdict)

    def store(self, entry: Entry) -> None:
        with self.time_log("database"):
            self._database.append(self.workload, self.target, entry)
        self.history.update([entry])
        self.has_stored = True


def _largest(binary: Binary | Failure) -> Binary | Failure:
    """A kernel that has sizes is timed at the greatest."""
    if isinstance(binary, Failure) or not binary.sizes:
        return binary
    return binary.at({size.name: size.high for size in binary.sizes})


def _lower(workload: Workload, target: Target, trace: Trace) -> Source | Failure:
    try:
        return bounded_source(apply(trace, workload, target))
    except Exception as error:  # Even a bug that one odd candidate finds must not end the run.
        return Failure("lower", f"{type(error).__name__}: {error}")


def _hash(trace: Trace) -> str:
    """Stands in for the program of a trace that has none."""
    text = json.dumps(trace.as_json(), sort_keys=True)
    return "trace-" + hashlib.sha256(text.encode()).hexdigest()[:24]
