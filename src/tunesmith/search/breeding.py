"""Makes programs that are close to good ones, and that have not been made before."""

from __future__ import annotations

import math
import random
from collections.abc import Iterable, Mapping, Sequence

from tunesmith.schedule import Trace
from tunesmith.schedule.replay import fingerprint
from tunesmith.search.features import Program
from tunesmith.search.scoring import score
from tunesmith.search.task import Task
from tunesmith.space.neighbours import changes

# The share of children whose decisions are all drawn afresh.
STRANGERS = 0.08
# A mutation that gives a known trace is followed by another, up to so many in all.
MAX_MUTATIONS = 8
# Where fewer children than this share are new, the space is nearly all known, and breeding slows.
RICH = 0.4
MIN_CHILDREN = 8
# That share is reckoned over about so many of the latest children.
MEMORY = 64
# At so many known traces or programs, all are forgotten, and so get a chance with a newer model.
MAX_KNOWN = 1 << 14


class Breeder:
    def __init__(self, task: Task, rng: random.Random) -> None:
        self._task, self._rng = task, rng
        self.bred = 0  # distinct programs so far
        self._yield = 0.8  # the share of children that are new
        self._known: set[int] = set()  # fingerprints of traces, and hashes of features
        self._neighbours: dict[Program, list[Program]] = {}  # of the latest program only

    def remember(self, programs: Iterable[Program]) -> None:
        """Take note of programs that are not to be bred again."""
        if len(self._known) > MAX_KNOWN:
            self._known.clear()
        self._known.update(hash(program.features) for program in programs)

    def children(self, families: Mapping[tuple[Program, ...], int], count: int) -> list[Program]:
        """`count` new programs or a few more, while the space has many.

        Each family has a weight, and its best parents come first.
        """
        found: list[Program] = []
        while (missing := count - len(found)) > 0:
            rich = self._yield >= RICH
            tries = math.ceil(missing / self._yield if rich else missing * self._yield)
            tries = max(tries, MIN_CHILDREN)
            drawn = self._rng.choices(list(families), list(families.values()), k=tries)
            traces = (t for t in map(self._child, drawn) if self._is_untried(t))
            programs = score(self._task, [(trace, self._rng.getrandbits(32)) for trace in traces])
            fresh = [p for p in programs if p and self._learn(hash(p.features))]
            found += fresh
            self._yield = (MEMORY * self._yield + len(fresh)) / (MEMORY + tries)
            if self._yield < RICH:
                break
        self.bred += len(found)
        return found

    def neighbours(self, program: Program) -> list[Program]:
        """Those that differ in one decision, by a step, whether new or not."""
        if program in self._neighbours:
            return self._neighbours[program]
        trace = program.trace.without_postproc()
        jobs = [(trace.with_decision(*change), 0) for change in changes(trace)]
        programs = list(filter(None, score(self._task, jobs)))
        self.bred += sum(self._learn(hash(program.features)) for program in programs)
        self._neighbours = {program: programs}
        return programs

    def _child(self, parents: Sequence[Program]) -> Trace:
        """A parent after one mutation or a few, or now and then a stranger."""
        task, rng = self._task, self._rng
        if not parents or not task.mutators or rng.random() < STRANGERS:
            return Trace(rng.choice(task.traces).instructions)
        trace = parents[int(len(parents) * rng.random() ** 2)].trace
        wanted = rng.choice((1, 1, 2, 2, 3))
        mutators = rng.choices(list(task.mutators), list(task.mutators.values()), k=MAX_MUTATIONS)
        for mutator in mutators:
            if changed := mutator.apply(trace, rng):
                trace, wanted = changed, wanted - 1
                if wanted <= 0 and fingerprint(trace) not in self._known:
                    break
        return trace

    def _is_untried(self, trace: Trace) -> bool:
        return not trace.decisions or self._learn(fingerprint(trace))

    def _learn(self, key: int) -> bool:
        """Whether a key is new. It is known from now on."""
        new = key not in self._known
        self._known.add(key)
        return new
