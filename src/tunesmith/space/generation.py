"""Applies rules to a workload, and turns traces of the resulting spaces into schedules."""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from tunesmith.errors import ConfigError, ScheduleError
from tunesmith.ir.workload import Workload
from tunesmith.schedule import BlockView, Handle, Schedule, Trace
from tunesmith.schedule.primitives.annotations import SCHEDULE_RULE
from tunesmith.schedule.replay import Replayer
from tunesmith.target import Target

# Each choice that a rule offers multiplies the spaces. Past this many, a rule's first stands.
MAX_SPACES = 24


class Rule(Protocol):
    """Makes design spaces. It is offered each block, consumers first, and then the root block."""

    def apply(self, schedule: Schedule, block: Handle) -> Sequence[Schedule]:
        """The spaces that come of `schedule`, which the rule may change or copy."""


class Postproc(Protocol):
    """Finishes each candidate once its decisions are taken."""

    def apply(self, schedule: Schedule) -> bool:
        """Change the schedule, and say whether it is worth measuring."""


@dataclass(frozen=True, slots=True)
class NamedRule:
    """A rule for just those blocks whose `schedule_rule` annotation is `name`."""

    name: str
    rule: Rule

    def apply(self, schedule: Schedule, block: Handle) -> Sequence[Schedule]:
        return self.rule.apply(schedule, block)


def apply_rules(start: Schedule, rules: Sequence[Rule]) -> list[Schedule]:
    """The spaces that rules make of a schedule, each with the decisions that its rules suggest."""
    spaces = [start]
    for rule in rules:
        if not callable(getattr(rule, "apply", None)):
            raise ConfigError(f"a rule needs a method apply(schedule, block), which {rule!r} lacks")
        pending = [(space, [space.root, *space.blocks]) for space in reversed(spaces)]
        spaces = []
        while pending:
            schedule, blocks = pending.pop()
            if not blocks:
                spaces.append(schedule)
                continue
            results = _offer(rule, schedule, blocks[-1], rules)
            room = max(MAX_SPACES - len(spaces) - len(pending), 1)
            pending += [(result, blocks[:-1]) for result in reversed(results[:room])]
    return spaces


def _offer(
    rule: Rule, schedule: Schedule, view: BlockView, rules: Sequence[Rule]
) -> list[Schedule]:
    if not (block := schedule.find(view)):
        return [schedule]
    wanted = None if block.is_root else block.annotations.get(SCHEDULE_RULE)
    names = [other.name for other in rules if isinstance(other, NamedRule)]
    if wanted not in (None, "None", *names):
        raise ConfigError(
            f"block {block.name!r} asks for the rule {wanted!r}, but the named rules are {names}"
        )
    if wanted != (rule.name if isinstance(rule, NamedRule) else None):
        return [schedule]
    results = rule.apply(schedule, schedule.get_block(block))
    if not isinstance(results, Sequence) or not all(isinstance(r, Schedule) for r in results):
        raise ConfigError(f"{rule!r} must return a list of schedules, not {results!r:.60}")
    return list(results)


class DesignSpace:
    """Traces whose decisions are open, and the postprocessors that finish them."""

    def __init__(
        self,
        workload: Workload,
        target: Target,
        traces: Sequence[Trace],
        postprocs: Sequence[Postproc],
    ) -> None:
        self.workload, self.target = workload, target
        self.traces, self.postprocs = traces, postprocs
        self.rejection: object = ""  # why the latest candidate that failed did so
        self._replay = Replayer(workload, target)

    def realize(self, trace: Trace, seed: int = 0) -> Schedule | None:
        """The finished schedule of a trace, or None if it is refused."""
        try:
            schedule = self._replay(trace, seed)
        except ScheduleError as error:
            self.rejection = error
            return None
        return self.finish(schedule)

    def finish(self, schedule: Schedule) -> Schedule | None:
        """The schedule after the postprocessors, unless one of them rejects it."""
        schedule.enter_postproc()
        for postproc in self.postprocs:
            try:
                if not postproc.apply(schedule):
                    self.rejection = f"{type(postproc).__name__} rejected it"
                    return None
            except Exception as error:  # one candidate's trouble should not end the run
                self.rejection = f"{type(postproc).__name__} raised {type(error).__name__}: {error}"
                return None
        return schedule

    def sample(self, rng: random.Random) -> Schedule | None:
        """A candidate with fresh decisions."""
        return self.realize(Trace(rng.choice(self.traces).instructions), rng.getrandbits(32))
