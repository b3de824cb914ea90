"""A target's built-in design spaces."""

from __future__ import annotations

from collections.abc import Sequence

from tunesmith.backend import backend_of
from tunesmith.errors import ConfigError
from tunesmith.ir.workload import Workload
from tunesmith.schedule import Schedule
from tunesmith.space.generation import Postproc, Rule, apply_rules
from tunesmith.space.sizes import is_bounded
from tunesmith.target import TargetLike, as_target


def default_rules(target: TargetLike = None) -> list[Rule]:
    """The rules that `tune` uses for a target, in their order."""
    return backend_of(target).rules()


def default_postprocs(target: TargetLike = None) -> list[Postproc]:
    """The postprocessors that `tune` uses for a target."""
    return backend_of(target).postprocs()


def generate(
    workload: Workload | Schedule, target: TargetLike = None, rules: Sequence[Rule] | None = None
) -> list[Schedule]:
    """The design spaces of a workload, or of a schedule that has been begun by hand.

    Each is a schedule with the decisions that its rules suggest, before the postprocessors.
    """
    start = (
        workload.copy()
        if isinstance(workload, Schedule)
        else Schedule(workload, target=as_target(target), seed=0)
    )
    if not is_bounded(start.workload):
        raise ConfigError(
            f"{start.workload.name} has no sizes for rules to plan for: use workload.up_to(sizes)"
        )
    return apply_rules(start, default_rules(start.target) if rules is None else rules)
