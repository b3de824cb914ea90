"""Evolutionary search: mutate the best programs, and measure those that the model likes most."""

from __future__ import annotations

import math
import random
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from tunesmith.database import Record
from tunesmith.dlight import ApplyDefaultSchedule
from tunesmith.errors import ConfigError, ScheduleError
from tunesmith.ir.workload import Workload
from tunesmith.schedule import Schedule, Trace
from tunesmith.search.apart import Apart
from tunesmith.search.breeding import Breeder
from tunesmith.search.features import Program, featurize
from tunesmith.search.picking import Pool, decisions, pick, unexplored
from tunesmith.search.scoring import finished
from tunesmith.search.strategy import PATIENCE, Candidate, Search, exhaustion
from tunesmith.search.task import Task
from tunesmith.search.transfer import carried_over
from tunesmith.target import Target

# Rounds start small, so that the model soon has something to learn from.
FIRST_ROUND = 8
# Scored programs that were not measured wait for the next model, the best so many of them.
MAX_WAITING = 512
# The fastest and the latest so many measured programs are kept, so that a long run stays flat.
MAX_MEASURED = 200
PARENTS = 12
# Past so many instructions, a round scores fewer candidates in about the same time.
LONG_TRACE = 60
# By how many deviations a guess is taken to be too slow: for most trials, and for exploring ones.
GREEDY, EXPLORING = 1.0, 3.0
# Measurements of the fastest so many programs count towards those deviations.
INFORMANTS = 64
# Records of related workloads that warm the model. Each costs a replay at the start.
RELATED_RECORDS, RELATED_WORKLOADS = 150, 5
# A round gains if it takes the best time under this share of what it was.
GAIN = 0.99
# The descent leaves out the neighbours that the model puts this far behind the best.
NEIGHBOUR_RATIO = 1.12


@dataclass(frozen=True, slots=True)
class EvolutionarySearch:
    """The default strategy.

    Each round scores `candidates_per_trial` new programs for each that it measures, over some
    `generations`. A share `eps_greedy` of the trials tries new values of a little-tried decision.
    Whenever a round gains nothing, a `descent` measures the best program's neighbours.

    The search starts from the best related records and the default schedules, or those that
    `defaults` gives. Without `seeding` it leaves the defaults out, and with no related records
    then starts from random samples. A long workload is searched part by part.
    """

    round_size: int = 16
    candidates_per_trial: int = 10
    generations: int = 3
    eps_greedy: float = 0.25
    defaults: ApplyDefaultSchedule | None = None
    descent: bool = True
    seeding: bool = True

    def __post_init__(self) -> None:
        for name in ("round_size", "candidates_per_trial", "generations"):
            if type(value := getattr(self, name)) is not int or value < 1:
                raise ConfigError(f"{name} must be a whole number of 1 or more, not {value!r}")
        if type(self.eps_greedy) not in (int, float) or not 0 <= self.eps_greedy <= 1:
            raise ConfigError(f"eps_greedy must be from 0 to 1, not {self.eps_greedy!r}")
        for name in ("descent", "seeding"):
            if type(value := getattr(self, name)) is not bool:
                raise ConfigError(f"{name} must be true or false, not {value!r}")
        if not isinstance(self.defaults, ApplyDefaultSchedule | None):
            raise ConfigError(f"defaults must be an ApplyDefaultSchedule, not {self.defaults!r}")

    def start(self, task: Task, records: Sequence[Record], rng: random.Random) -> Search:
        apart = task.apart and self.seeding and not self.defaults
        search = Apart(task, self.start, rng) if apart else _Evolution(self, task, rng)
        search.update(records)
        return search


class _Evolution:
    def __init__(self, options: EvolutionarySearch, task: Task, rng: random.Random) -> None:
        self._options, self._task, self._rng = options, task, rng
        self._measured: list[tuple[Program, float | None]] = []
        self._proposed: dict[Trace, Program] = {}  # in the latest round
        self._waiting: list[Program] = []
        self._spent: set[int] = set()  # traces that were proposed or measured
        self._spent_features: set[int] = set()
        self._breeder = Breeder(task, rng)
        self._related = list(_related_samples(task))
        self._best: tuple[float, Program] | None = None
        self._stalled = False
        self._descended: Program | None = None  # whose neighbours are all dealt with
        self._started = False
        self.reason = ""

    def update(self, records: Sequence[Record]) -> None:
        task, before = self._task, self._best
        for record in records:
            known = self._proposed.get(record.trace)
            if program := known or _replayed(record.trace, task.workload, task.target):
                if not self._is_parent(record.latency):
                    # Only mutation needs a trace's notes. Without them it takes far less memory.
                    program = replace(program, trace=record.trace)
                self._measured.append((program, record.latency))
                self._spend(program)
                if record.latency and (not self._best or record.latency < self._best[0]):
                    self._best = record.latency, program
        fastest = sorted(self._measured, key=lambda pair: pair[1] or math.inf)[:MAX_MEASURED]
        kept = {*fastest, *self._measured[-MAX_MEASURED:]}
        self._measured = [pair for pair in self._measured if pair in kept]
        if before and self._best and self._best[0] > GAIN * before[0]:
            self._stalled = self._options.descent
        if samples := self._related + self._measured:
            task.cost_model.fit(*zip(*samples))

    def _is_parent(self, latency: float | None) -> bool:
        """Whether a time is among the best. One that is not never will be."""
        times = (time for _, time in self._measured if time)
        return latency is not None and sum(time <= latency for time in times) < PARENTS

    def _spend(self, program: Program) -> None:
        self._spent.add(hash(program.trace))
        self._spent_features.add(hash(program.features))

    def propose(self, limit: int) -> Sequence[Candidate]:
        options = self._options
        count = min(limit, options.round_size, max(FIRST_ROUND, len(self._measured) // 2))
        greedy = sum(self._rng.random() >= options.eps_greedy for _ in range(count))
        brevity = min(1, LONG_TRACE / max(1, *map(len, self._task.traces)))
        goal = self._breeder.bred + count * math.ceil(options.candidates_per_trial * brevity)
        chosen = self._neighbours(greedy) if self._stalled else []
        self._stalled = bool(chosen)
        if not self._started:
            chosen, self._started = self._starting_points(count), True
        pool = self._evolve(chosen, goal)
        known, measured = self._fastest(INFORMANTS), [program for program, _ in self._measured]
        chosen += pick(pool, known + chosen, [GREEDY] * (greedy - len(chosen)))
        for _ in range(count - len(chosen)):
            chosen += pick(unexplored(pool, measured + chosen), known + chosen, [EXPLORING])
        self._waiting = [program for _, program in pool if program not in chosen][:MAX_WAITING]
        chosen = [finished(self._task, program) for program in chosen] or self._last_resort(count)
        for program in chosen:
            self._spend(program)
        self._proposed = {program.trace: program for program in chosen}
        return [Candidate(program.trace) for program in chosen]

    def _starting_points(self, count: int) -> list[Program]:
        """The first round's best guesses. Those for which it has no room wait."""
        task, defaults = self._task, self._options.defaults or self._task.defaults
        carried = [schedule for schedule, _ in carried_over(task, task.related)]
        schedules = carried
        if self._options.seeding:
            given = defaults.schedules(task.workload, task.target, tunable=True) if defaults else []
            schedules = [*given[:1], *carried[:2], *given[1:], *carried[2:]]
            schedules += filter(None, map(task.realize, task.traces))
        elif not carried:
            drawn = (task.sample(self._rng) for _ in range(0 if self._measured else 4 * count))
            return self._new(map(featurize, filter(None, drawn)))[:count]
        self._waiting = self._new(map(featurize, schedules))
        return self._waiting[: max(count // 2, 1) if self._options.seeding else 1]

    def _neighbours(self, count: int) -> list[Program]:
        """Promising new programs a step from the best, the least tried decisions first."""
        if not self._best or self._best[1] is self._descended:
            return []
        best = self._best[1]
        near = self._new(self._breeder.neighbours(best))
        bar, *guesses = self._task.cost_model.predict([best, *near])
        tried = Counter(each for program, _ in self._measured for each in decisions(program))

        def rank(pair: tuple[float, Program]) -> tuple[int, float]:
            return min(tried[each] for each in decisions(pair[1])), pair[0]

        ranked = sorted(zip(guesses, near), key=rank)
        hopeful = [program for guess, program in ranked if guess < NEIGHBOUR_RATIO * bar]
        if len(hopeful) <= count:
            self._descended = best
        return hopeful[:count]

    def _fastest(self, count: int) -> list[Program]:
        timed = [(latency, program) for program, latency in self._measured if latency]
        return [program for _, program in sorted(timed, key=lambda pair: pair[0])[:count]]

    def _new(self, programs: Iterable[Program]) -> list[Program]:
        """Those that differ from all that were spent, and from each other."""
        fresh: dict[int, Program] = {}
        for program in programs:
            if (key := hash(program.features)) not in self._spent_features:
                fresh.setdefault(key, program)
        return list(fresh.values())

    def _evolve(self, seeds: list[Program], goal: int) -> Pool:
        """Programs that have not been measured, once `goal` are bred in all or no more can be."""
        model, generations = self._task.cost_model, self._options.generations
        pool = self._new([*seeds, *self._waiting])
        self._breeder.remember(pool)
        scored = list(zip(model.predict(pool), pool))
        best = self._fastest(PARENTS)
        for generation in range(generations):
            promising = pick(scored, best, [GREEDY] * PARENTS) if generation or not best else []
            families = {tuple(promising): generation, tuple(best or promising): 1}
            count = (goal - self._breeder.bred) // (generations - generation)
            fresh = self._new(self._breeder.children(families, count))
            scored += zip(model.predict(fresh), fresh)
        return sorted(scored, key=lambda pair: pair[0])

    def _last_resort(self, count: int) -> list[Program]:
        """New traces whose features are not new, since they may differ in uncounted ways."""
        found: dict[Trace, Program] = {}
        valid = False
        for _ in range(PATIENCE):
            if len(found) < count and (schedule := self._task.sample(self._rng)):
                valid = True
                if hash(schedule.trace) not in self._spent:
                    found[schedule.trace] = featurize(schedule)
        self.reason = exhaustion(self._task, valid)
        return list(found.values())


def _replayed(trace: Trace, workload: Workload, target: Target, source: int = 0) -> Program | None:
    schedule = Schedule(workload, target=target)
    try:
        trace.apply_to_schedule(schedule)
    except ScheduleError:
        return None
    return featurize(schedule, source)


def _related_samples(task: Task) -> Iterator[tuple[Program, float | None]]:
    """Some of each other workload's measurements, spread from its fastest to its slowest."""
    sources = [*task.related, *task.neighbours][:RELATED_WORKLOADS]
    for source, (workload, target, records) in enumerate(sources, 1):
        timed = sorted((r for r in records if r.latency), key=lambda record: record.latency or 0)
        for record in timed[:: len(timed) * len(sources) // RELATED_RECORDS + 1]:
            if program := _replayed(record.trace, workload, target, source):
                yield program, record.latency
