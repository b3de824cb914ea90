"""Programs that are stored with the trained model, to show when its traits have changed."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from tunesmith.errors import ScheduleError
from tunesmith.ir.workload import Workload
from tunesmith.schedule import Trace
from tunesmith.target import Target
from tunesmith.targets.cpu.formula.pricing import Prices
from tunesmith.targets.cpu.formula.tally import bill, tally
from tunesmith.targets.cpu.formula.traits import traits
from tunesmith.training.samples import Group
from tunesmith.tuning.rebuild import apply

# A CPU whose caches are the usual ones, even where it is the host.
TARGET = Target("haswell", threads=2)


def probes(groups: Sequence[Group], prices: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The best program of one workload of each family, with the traits of its blocks."""
    families = {group.workload.name.rsplit("_", 2)[0]: group for group in groups}
    found = []
    for _, group in sorted(families.items()):
        for sample in group.samples:
            program = {"workload": group.workload.as_json(), "trace": sample.trace.as_json()}
            with contextlib.suppress(ScheduleError):  # It needs an instruction that TARGET lacks.
                found.append(program | {"traits": traits_of(program, prices)})
                break
    return found


def traits_of(probe: Mapping[str, Any], prices: Mapping[str, Any]) -> list[list[float]]:
    """What they are by today's code."""
    workload, trace = Workload.from_json(probe["workload"]), Trace.from_json(probe["trace"])
    counted = tally(apply(trace, workload, TARGET))
    rows = traits(counted, bill(counted, Prices(**prices)))
    return [[float(f"{value:.4g}") for value in row.values()] for row in rows]
