"""Rules that schedule a whole workload with no measuring, and the pass that picks among them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tunesmith.backend import backend_of
from tunesmith.errors import ConfigError
from tunesmith.ir.workload import Workload
from tunesmith.schedule import Schedule
from tunesmith.space.sizes import is_bounded, stretched, typical_sizes
from tunesmith.target import Target, TargetLike, as_target

Result = Schedule | Sequence[Schedule] | None


class ScheduleRule:
    """Gives default schedules to the workloads that it knows."""

    def apply(self, workload: Workload, target: Target, tunable: bool) -> Result:
        """One schedule or several, the default first, or None to decline.

        `tunable` is true when the schedules are to start a search.
        """
        raise NotImplementedError(f"{type(self).__name__} must define apply")

    @staticmethod
    def from_callable(
        name: str,
    ) -> Callable[[Callable[[Workload, Target, bool], Result]], ScheduleRule]:
        """A decorator that makes a rule, of a class called `name`, from an `apply` function."""

        def decorate(function: Callable[[Workload, Target, bool], Result]) -> ScheduleRule:
            members = {"apply": staticmethod(function), "__doc__": function.__doc__}
            rule: ScheduleRule = type(name, (ScheduleRule,), members)()
            return rule

        return decorate

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class ApplyDefaultSchedule:
    """Schedules a workload by the first of some rules that does not decline."""

    def __init__(self, *rules: ScheduleRule) -> None:
        for rule in rules:
            if not isinstance(rule, ScheduleRule):
                raise ConfigError(f"expected an instance of ScheduleRule, not {rule!r}")
        self.rules = rules

    def __call__(self, workload: Workload | Schedule, target: TargetLike = None) -> Schedule:
        """The default schedule: the plain nest if every rule declines, and a schedule as it is."""
        if isinstance(workload, Schedule):
            return workload
        return self.schedules(workload, as_target(target), tunable=False)[0]

    def schedules(self, workload: Workload, target: Target, tunable: bool) -> list[Schedule]:
        """All that the first willing rule offers.

        Sizes with no useful bound get the schedule of typical ones, stretched.
        """
        if not is_bounded(workload):
            sample = workload.up_to(typical_sizes(workload)[-1])
            return [stretched(self.schedules(sample, target, tunable), workload)]
        for rule in self.rules:
            result = rule.apply(workload, target, tunable)
            if result is None:
                continue
            found = list(result) if isinstance(result, Sequence) else [result]
            if not found or not all(
                isinstance(s, Schedule) and s.workload == workload for s in found
            ):
                raise ConfigError(f"{rule!r} must return None, or schedules of the workload given")
            return found
        return [Schedule(workload, target=target)]


def default_pass(target: TargetLike) -> ApplyDefaultSchedule:
    """A target's built-in rules, in their order."""
    return ApplyDefaultSchedule(*backend_of(target).default_rules())


def default_schedule(workload: Workload, target: TargetLike = None) -> Schedule:
    """The schedule that `compile` serves when there is no record."""
    return default_pass(target)(workload, target)
