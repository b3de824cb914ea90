"""Checks a run's winners at sizes that were not timed, above all at the edges of their tiles."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache

from tunesmith.backend import Variant
from tunesmith.database import Failure, Placing
from tunesmith.errors import ConfigError, TunesmithError, WorkloadError
from tunesmith.ir.sizes import Values
from tunesmith.ir.workload import Workload
from tunesmith.measure import timing
from tunesmith.measure.runner import Runner
from tunesmith.reference import Check, Reference
from tunesmith.runtime.build import emit_source
from tunesmith.schedule import Schedule
from tunesmith.tuning.best import find_best
from tunesmith.tuning.loop import Loop
from tunesmith.tuning.measurer import Measurer
from tunesmith.tuning.serving import cached_binary
from tunesmith.tuning.variants import general_schedule

# Each size that is checked takes a reference of its own, which costs as much as a few trials.
MAX_EDGES = 4


def check_other_sizes(
    workload: Workload, loops: Sequence[tuple[Values, Loop]], runner: Runner, check: Check
) -> TunesmithError | None:
    """Throws out each variant's best record until one is right, and says so if none is.

    The largest is also stretched.
    """

    @cache
    def reference(values: tuple[int, ...]) -> Reference:
        sizes = {size.name: value for size, value in zip(workload.sizes, values)}
        return Reference(workload.at(sizes), check=check)

    def failure(schedule: Schedule, sizes: Values, past: bool) -> Failure | None:
        binary = cached_binary(emit_source(schedule))
        for at in _edges(workload, schedule, sizes, past):
            # Some sizes leave a tensor empty, or need inputs that only the user can make.
            with contextlib.suppress(ConfigError, WorkloadError):
                limit = timing.patience(workload.at(at).flops)
                found = runner.check(binary.at(at), reference(tuple(at.values())), limit)
                if isinstance(found, Failure):
                    return replace(found, message=f"at the sizes {at}: {found.message}")
        return None

    faults: list[Failure] = []
    for sizes, loop in loops:
        if loop.measurer.has_stored:
            with loop.measurer.time_log("check"):
                fault = _settle(workload, sizes, loop.measurer, sizes is loops[-1][0], failure)
            faults += [fault] if fault else []
    if not faults:
        return None
    return TunesmithError(f"no kernel of {workload.name} is right {faults[0].message}")


def _settle(
    workload: Workload,
    sizes: Values,
    measurer: Measurer,
    is_largest: bool,
    failure: Callable[[Schedule, Values, bool], Failure | None],
) -> Failure | None:
    found, history = None, measurer.history
    variant = workload.up_to(sizes)  # The measurer's may have other names.
    while best := find_best(variant, measurer.target, history):
        found = failure(best.schedule, sizes, False)
        if not found and is_largest and variant != workload:
            found = failure(general_schedule(workload, Variant(best.schedule, sizes)), sizes, True)
        verdict, name = history.verdict, best.record.id
        others = [p for p in verdict.placings if p.record != name] if verdict else []
        exhausted = verdict.exhausted if verdict else None
        if found:
            measurer.judge([*others, Placing(name, error=found)], exhausted)
            continue
        if verdict and not history.placed(verdict):  # It has outlasted all the finalists.
            measurer.judge([Placing(name, history.seconds(best.record)), *others], exhausted)
        break
    return found


def _edges(workload: Workload, schedule: Schedule, sizes: Values, past: bool) -> Iterator[Values]:
    """Sizes that just pass a schedule's tiles or fall short, and some next to `sizes`."""
    free = {size.name for size in schedule.workload.sizes}
    tiles = sorted({1, *(step for block in schedule.blocks for step in block.sized_steps)})
    lengths = [n for tile in tiles for n in (tile + 1, tile - 1) if 0 < n < max(sizes.values())]
    lengths = list(dict.fromkeys(lengths))
    chosen = lengths[:: -(-len(lengths) // MAX_EDGES) or 1]
    wanted = [{name: min(length, most) for name, most in sizes.items()} for length in chosen]
    wanted.append({name: most + 1 if past else most - 1 for name, most in sizes.items()})
    found = (
        tuple(
            max(min(each[s.name], s.high), s.low, 1) if s.name in free else sizes[s.name]
            for s in workload.sizes
        )
        for each in wanted
    )
    for values in dict.fromkeys(found):
        if past or values != tuple(sizes.values()):
            yield dict(zip(sizes, values))
