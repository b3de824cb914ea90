"""The rule that schedules a long workload part by part."""

from __future__ import annotations

from tunesmith.backend import backend_of
from tunesmith.dlight.base import ApplyDefaultSchedule, ScheduleRule
from tunesmith.dlight.parts import is_long, joined, scheduled_parts
from tunesmith.ir.workload import Workload
from tunesmith.schedule import Schedule
from tunesmith.target import Target


class Pipeline(ScheduleRule):
    """Long workloads: cut where the least data is live, with each part left to the other rules.

    Equal parts share their decisions, so the time to find a schedule grows with the stages alone.
    """

    def __init__(self, *rules: ScheduleRule) -> None:
        self.rules = rules

    def apply(self, workload: Workload, target: Target, tunable: bool) -> Schedule | None:
        whole, built_in = (
            Schedule(workload, target=target, seed=0),
            backend_of(target).default_rules(),
        )
        if not is_long(whole) and not workload.repeats:
            return None
        others = self.rules or [rule for rule in built_in if not isinstance(rule, Pipeline)]
        parts = scheduled_parts(whole, ApplyDefaultSchedule(*others))
        return joined(whole, [(part, schedule.trace) for part, schedule in parts])
