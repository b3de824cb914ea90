"""Joins the variants of a workload that has sizes into one kernel."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from tunesmith.backend import Variant
from tunesmith.dlight import default_schedule
from tunesmith.dlight.base import default_pass
from tunesmith.errors import ScheduleError
from tunesmith.ir.workload import Workload
from tunesmith.runtime.binary import Source
from tunesmith.runtime.build import emit_source
from tunesmith.schedule import Schedule, Trace
from tunesmith.space.sharing import common_panels, packed_panels, with_panels
from tunesmith.space.sizes import stretched
from tunesmith.target import Target
from tunesmith.tuning.cache import Cache
from tunesmith.tuning.rebuild import apply
from tunesmith.tuning.sizes import beyond

_defaults = Cache[Trace](128)


def default_variant(workload: Workload, target: Target) -> Schedule:
    trace = _defaults.make((workload.key, target), lambda: default_schedule(workload, target).trace)
    return apply(trace, workload, target)


def general_schedule(workload: Workload, largest: Variant) -> Schedule:
    """The schedule for the calls that no variant fits."""
    target, sizes = largest.schedule.target, beyond(workload, largest.sizes)

    def candidates() -> Iterator[Schedule]:
        if sizes == largest.sizes:
            yield largest.schedule
        yield default_variant(sample := workload.up_to(sizes), target)
        yield from default_pass(target).schedules(sample, target, tunable=True)

    return stretched(candidates(), workload)


def joined_source(workload: Workload, variants: Sequence[Variant], tuned: Sequence[bool]) -> Source:
    """One kernel for every size, of variants in rising order."""
    *smaller, largest = variants = _sharing(variants, tuned)
    if largest.schedule.workload == workload:
        general, variants = (
            apply(largest.schedule.trace, workload, largest.schedule.target),
            smaller,
        )
    else:
        general = general_schedule(workload, largest)
        general = with_panels(general, packed_panels(largest.schedule)) or general
    return emit_source(general, variants)


def _sharing(variants: Sequence[Variant], tuned: Sequence[bool]) -> list[Variant]:
    """Variants that pack constants alike, along the axes that the largest does.

    One that cannot takes the largest's schedule, unless it was measured and so is worth its copy.
    """
    leader = variants[-1].schedule
    panels, found = common_panels([variant.schedule for variant in variants]), []
    for (schedule, sizes), measured in zip(variants, tuned):
        shared = with_panels(schedule, panels)
        if not shared and not measured:
            with contextlib.suppress(ScheduleError):
                shared = with_panels(apply(leader.trace, schedule.workload, leader.target), panels)
        found.append(Variant(shared or schedule, sizes))
    return found
