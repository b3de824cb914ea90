"""The rule that cuts a long workload into parts, and finds one schedule for all equal parts."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

from tunesmith.backend import backend_of
from tunesmith.dlight.base import ApplyDefaultSchedule, ScheduleRule
from tunesmith.errors import ScheduleError
from tunesmith.ir.workload import Workload
from tunesmith.schedule import BlockView, Schedule, Trace
from tunesmith.space.generation import DesignSpace
from tunesmith.space.patterns import is_contraction
from tunesmith.target import Target

# In stages, where a contraction counts as several. Deeper parts fuse more, and repeat more work
# at the edges of their tiles.
MAX_WHOLE = 20
MIN_PART, MAX_PART = 6, 14
CONTRACTION_STAGES = 3


class Pipeline(ScheduleRule):
    """Long workloads: cut where the least data is live, with each part left to the other rules.

    Equal parts share their decisions, so the time to find a schedule grows with the stages alone.
    """

    def __init__(self, *rules: ScheduleRule) -> None:
        self.rules = rules

    def apply(self, workload: Workload, target: Target, tunable: bool) -> Schedule | None:
        whole, backend = Schedule(workload, target=target, seed=0), backend_of(target)
        blocks = whole.blocks
        if sum(map(_weight, blocks)) <= MAX_WHOLE:
            return None
        others = self.rules or [r for r in backend.default_rules() if not isinstance(r, Pipeline)]
        positions = {stage: n for n, stage in enumerate(workload.stages)}
        parts = workload.parts(list(_cuts(blocks)))
        found = {part: ApplyDefaultSchedule(*others)(part, target) for part in dict.fromkeys(parts)}
        cycles = {part: backend.cycles(each) * parts.count(part) for part, each in found.items()}
        # The limits on the root block are for all parts, so the costliest sets them.
        costliest = parts[parts.index(max(cycles, key=cycles.__getitem__))]
        traces = {part: _without_limits(each.trace) for part, each in found.items()}
        for part in parts:
            trace = found[part].trace.without_postproc() if part is costliest else traces[part]
            # A primitive may choose otherwise among the whole's blocks. The part then stays plain.
            with contextlib.suppress(ScheduleError):
                _moved(trace, [positions[stage] for stage in part.stages]).apply_to_schedule(whole)
        return DesignSpace(workload, target, [], backend.postprocs()).finish(whole)


def _weight(block: BlockView) -> int:
    return CONTRACTION_STAGES if is_contraction(block) else 1


def _cuts(blocks: Sequence[BlockView]) -> Iterator[int]:
    """The position of each part's first stage, but for the first part."""
    last_read = {buffer: n for n, block in enumerate(blocks) for buffer in block.reads}
    changes = [0] * (len(blocks) + 1)
    for position, block in enumerate(blocks):
        for buffer in filter(last_read.__contains__, block.writes):
            changes[position + 1] += buffer.nbytes
            changes[last_read[buffer] + 1] -= buffer.nbytes
    live, before = list(accumulate(changes)), [0, *accumulate(map(_weight, blocks))]
    start = 0
    while before[-1] - before[start] > MAX_PART:
        ends = range(min(start + MAX_PART, len(blocks) - 1), start, -1)
        fitting = (end for end in ends if MIN_PART <= before[end] - before[start] <= MAX_PART)
        yield (start := min(fitting, key=live.__getitem__))


def _without_limits(trace: Trace) -> Trace:
    steps = trace.without_postproc().instructions
    roots = {s.outputs[0] for s in steps if s.kind == "get_block" and s.args["name"] < 0}
    kept = [n for n, step in enumerate(steps) if step.args.get("block_or_loop") not in roots]
    decisions = {new: trace.decisions[n] for new, n in enumerate(kept) if n in trace.decisions}
    return Trace(tuple(steps[n] for n in kept), decisions).simplified()


def _moved(trace: Trace, positions: Sequence[int]) -> Trace:
    """A part's trace, for a workload in which its stages have these positions."""
    steps = (
        replace(step, args={"name": positions[step.args["name"]]})
        if step.kind == "get_block" and step.args["name"] >= 0
        else step
        for step in trace.instructions
    )
    return Trace(tuple(steps), trace.decisions)
