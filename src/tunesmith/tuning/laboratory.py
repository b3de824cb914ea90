"""Turns traces of one workload into stored records, and finalists into a stored verdict."""

from __future__ import annotations

import functools
import hashlib
import importlib.metadata
import json
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass

from tunesmith.database import Database, Entry, Failure, History, Placing, Record, Verdict
from tunesmith.database.entries import Versions
from tunesmith.database.history import distinct, latency_of
from tunesmith.errors import ConfigError
from tunesmith.forking import cached_property
from tunesmith.ir.workload import Workload
from tunesmith.measure import timing
from tunesmith.measure.builder import Builder, LocalBuilder
from tunesmith.measure.reference import Reference
from tunesmith.measure.runner import LocalRunner, Runner
from tunesmith.measure.timing import Stopwatch, Timing
from tunesmith.runtime.binary import Binary
from tunesmith.runtime.build import Source
from tunesmith.schedule import Trace
from tunesmith.search import VERSION
from tunesmith.target import Target
from tunesmith.tuning.account import Account
from tunesmith.tuning.rebuild import apply, bounded_source
from tunesmith.tuning.yardstick import Proven, Yardstick, forebears

# Who plays off: a trial's short timing can be this far out, and each finalist needs about so many
# rounds to be placed.
MAX_FINALISTS = 12
FINALIST_RATIO = 1.35
ROUNDS_PER_FINALIST = 12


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


class Laboratory:
    """Measures the programs of one workload and target, and keeps their history up to date."""

    def __init__(
        self,
        workload: Workload,
        target: Target,
        database: Database,
        builder: Builder,
        runner: Runner,
        make_reference: Callable[[], Reference],
        account: Account,
    ) -> None:
        self.workload, self.target = workload, target
        self.history = History()
        self.new_trials = 0
        self.account = account
        self._database, self._builder, self._runner = database, builder, runner
        self.cold = bool(getattr(runner, "cold", False))
        self._versions = {**versions(), "caches": "cold"} if self.cold else versions()
        self._make_reference = make_reference
        self._yardstick: Yardstick | None = None
        self._contenders: dict[str, Proven] = {}  # Spares the play-off building them again.
        self.refresh()

    @cached_property
    def _stopwatch(self) -> Stopwatch:
        with self.account("startup"):
            return Stopwatch(self._runner, self._make_reference())

    def refresh(self) -> list[Record]:
        """Reads the database, and returns the records that other writers have added."""
        with self.account("database"):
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
        with self.account("startup"):
            for part in (self._builder, self._runner):
                if isinstance(part, LocalBuilder | LocalRunner):
                    part.start()

    def prepare(self) -> None:
        """Computes the reference, and takes up the yardstick of the best stored kernel."""
        with self.account("startup"):
            stopwatch, history = self._stopwatch, self.history
            proofs = (self._prove([record])[0] for record in history.ranking()[:MAX_FINALISTS])
            if best := next((p for p in proofs if isinstance(p, Proven)), None):
                earlier = self._prove(forebears(best.record, history.records))
                line = [p for p in earlier if isinstance(p, Proven)] or [best]
                self._yardstick = Yardstick(line[0], line[-1]).challenged(best, stopwatch)

    def build(self, traces: Sequence[Trace], *, skip_known: bool) -> list[Built]:
        """Lowers and compiles traces, but for those whose program was tried, if so asked."""
        lower = functools.partial(_lower, self.workload, self.target)
        spread = self._builder.map if isinstance(self._builder, LocalBuilder) else map
        lowered: list[tuple[Trace, str, Source | Failure]] = []
        seen = set(self.history.programs)
        with self.account("build"):
            for trace, source in zip(traces, spread(lower, traces)):
                program = _hash(trace) if isinstance(source, Failure) else source.program
                if not (skip_known and program in seen):
                    seen.add(program)
                    lowered.append((trace, program, source))
            binaries = iter(self._builder.build([s for *_, s in lowered if isinstance(s, Source)]))
        return [
            Built(trace, program, source if isinstance(source, Failure) else next(binaries))
            for trace, program, source in lowered
        ]

    def trial(self, built: Built, *, patient: bool = False) -> Record:
        """Checks and times a candidate, and stores its record. Patience lets a slow one finish."""
        return self._record(built, self._yardstick, self._time(built, self._yardstick, patient))

    def trials(self, batch: Iterable[Built]) -> Iterator[Record]:
        """Measures candidates as they are drawn, as many at once as the runner has slots."""
        slots = getattr(self._runner, "slots", 1)
        running: dict[Future[Timing | Failure], tuple[Built, Yardstick]] = {}

        def finished() -> Iterator[Record]:
            with self.account("timing"):
                done = wait(running, return_when=FIRST_COMPLETED).done
            for future in done:
                yield self._record(*running.pop(future), future.result())

        with ThreadPoolExecutor(slots) as pool:
            for built in batch:
                if slots == 1 or (yardstick := self._yardstick) is None:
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
        new = functools.partial(Record, trace=trace, program=built.program, versions=self._versions)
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
        self._store(record)
        self.new_trials += 1
        if isinstance(result, Timing) and not isinstance(binary, Failure):
            self._contenders[record.id] = proven = Proven(record, binary, result.typical)
            if yardstick is None:
                self._yardstick = Yardstick(proven, proven)
            elif yardstick is self._yardstick and result.leads_clearly:
                with self.account("timing"):
                    self._yardstick = yardstick.challenged(proven, self._stopwatch)
            if len(self._contenders) > MAX_FINALISTS:
                slowest = max((p.record for p in self._contenders.values()), key=latency_of)
                del self._contenders[slowest.id]
        return record

    def play_off(self, seconds: float, exhausted: str | None) -> None:
        """Times the finalists against each other for about `seconds`, and stores the verdict."""
        with self.account("play_off"):
            field: list[Proven] = []
            thrown_out: list[Placing] = []
            waiting = self._finalists(seconds)
            while waiting and not field:
                for record, proof in zip(waiting, self._prove(waiting)):
                    if isinstance(proof, Failure):
                        thrown_out.append(Placing(record.id, error=proof))
                    else:
                        field.append(proof)
                gone = {placing.record for placing in thrown_out}
                waiting = [r for r in self.history.ranking() if r.id not in gone][:MAX_FINALISTS]
            if not field and not thrown_out:
                return
            # A few very lucky timings can leave no other record close, so the anchor gets a chance.
            if self._yardstick and not self.history.standing and len(field) < MAX_FINALISTS:
                anchor = self._yardstick.anchor
                if anchor.record.id not in gone | {proof.record.id for proof in field}:
                    field.append(anchor)
            binaries, estimates = [p.binary for p in field], [p.seconds for p in field]
            order = self._stopwatch.play_off(binaries, estimates, seconds) if field else []
        if isinstance(order, Failure):
            warnings.warn(f"the play-off failed ({order}); the next run holds it", stacklevel=2)
            return
        self._store(
            Verdict(
                placings=(*(Placing(field[n].record.id, time) for n, time in order), *thrown_out),
                trials=self.history.trials,
                supersedes=tuple(verdict.id for verdict in self.history.standing),
                exhausted=exhausted,
                versions=self._versions,
            )
        )

    def _finalists(self, seconds: float) -> list[Record]:
        """The holders first, then as many close challengers as there is time for."""
        history = self.history
        if not (ranking := history.ranking()):
            return []
        holders = [record for v in history.standing for record in history.placed(v)[:1]]
        best = latency_of(ranking[0])
        judged = verdict.time if (verdict := history.verdict) else 0.0
        # Older records have had their chance, so their lucky timings must not crowd out new ones.
        close = [record for record in ranking if latency_of(record) <= FINALIST_RATIO * best]
        close.sort(key=lambda record: record.time <= judged)
        room = int(seconds / (ROUNDS_PER_FINALIST * timing.sample_cost(best)))
        return distinct(holders + close)[: max(len(holders) + 2, min(room, MAX_FINALISTS))]

    def _prove(self, records: list[Record]) -> list[Proven | Failure]:
        """Builds and checks those of the records that this run has not."""
        proofs: dict[str, Proven | Failure] = dict(self._contenders)
        missing = [record for record in records if record.id not in proofs]
        for record, built in zip(missing, self.build([r.trace for r in missing], skip_known=False)):
            if isinstance(built.binary, Failure):
                proofs[record.id] = built.binary
                continue
            seconds = self._stopwatch.check(built.binary, timing.patience(self.workload.flops))
            if isinstance(seconds, Failure):
                proofs[record.id] = seconds
            else:
                # A first call is cold, so for a quick kernel the stored time says more.
                seconds = seconds if seconds > timing.HICCUP_SECONDS else latency_of(record)
                proofs[record.id] = Proven(record, built.binary, seconds)
        return [proofs[record.id] for record in records]

    def _time(
        self, built: Built, yardstick: Yardstick | None, patient: bool = False
    ) -> Timing | Failure:
        stopwatch, binary = self._stopwatch, built.binary
        beside = yardstick.kernel if yardstick else None
        if isinstance(binary, Failure):
            return binary
        if patient or beside is None:
            limit = timing.patience(self.workload.flops)
        else:
            limit = timing.limit_beside(beside.seconds)
        with self.account("check"):
            seconds = stopwatch.check(binary, limit)
        if isinstance(seconds, Failure):
            return seconds
        if beside and not patient and timing.hopeless(seconds, beside.seconds):
            return Timing((float(seconds),), (beside.seconds,))
        with self.account("timing"):
            return stopwatch.time(binary, beside.binary if beside else None, limit)

    def _store(self, entry: Entry) -> None:
        with self.account("database"):
            self._database.append(self.workload, self.target, entry)
        self.history.update([entry])


def _lower(workload: Workload, target: Target, trace: Trace) -> Source | Failure:
    try:
        return bounded_source(apply(trace, workload, target))
    except Exception as error:  # Even a bug that one odd candidate finds must not end the run.
        return Failure("lower", f"{type(error).__name__}: {error}")


def _hash(trace: Trace) -> str:
    """Stands in for the program of a trace that has none."""
    text = json.dumps(trace.as_json(), sort_keys=True)
    return "trace-" + hashlib.sha256(text.encode()).hexdigest()[:24]
