"""The rule that cuts a long workload into parts, and finds one schedule for all equal parts."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, groupby, pairwise

from tunesmith.backend import backend_of
from tunesmith.dlight.base import ApplyDefaultSchedule, ScheduleRule
from tunesmith.errors import ScheduleError
from tunesmith.ir.expr import Buffer
from tunesmith.ir.repeats import runs_at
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
        if sum(map(_weight, whole.blocks)) <= MAX_WHOLE and not workload.repeats:
            return None
        others = self.rules or [r for r in backend.default_rules() if not isinstance(r, Pipeline)]
        found = []
        for first, *rest in _all_parts(workload, whole.blocks):
            part = workload.part(first.start, first.stop)
            schedule = ApplyDefaultSchedule(*others)(part, target)
            order = [workload.stages.index(stage) - first.start for stage in part.stages]
            places = [[span[n] for n in order] for span in (first, *rest)]
            runs = len(places) * runs_at(first.start, workload.repeats)
            found.append((backend.cycles(schedule) * runs, schedule.trace, places))
        # The limits on the root block are for all parts, so the costliest sets them.
        found.sort(key=lambda each: -each[0])
        for _, trace, places in found:
            plain = _without_limits(trace)
            for positions in places:
                steps = plain if whole.root.annotations else trace.without_postproc()
                # A primitive may choose otherwise among the whole's blocks. That part stays plain.
                with contextlib.suppress(ScheduleError):
                    _moved(steps, positions).apply_to_schedule(whole)
        return DesignSpace(workload, target, [], backend.postprocs()).finish(whole)


def _weight(block: BlockView) -> int:
    return CONTRACTION_STAGES if is_contraction(block) else 1


def _all_parts(workload: Workload, blocks: Sequence[BlockView]) -> Iterator[list[range]]:
    """The positions of each part, with equal parts together. None spans the end of a repeat."""
    positions = (n for n, stage in enumerate(workload.stages) if not stage.mark)
    placed = dict(zip(positions, blocks))
    last_read = {buffer: n for n, block in placed.items() for buffer in block.reads}
    for _, run in groupby(enumerate(placed), lambda pair: pair[1] - pair[0]):
        start, *rest = (position for _, position in run)
        own = [placed[position] for position in (start, *rest)]
        within = {buffer: min(n - start, len(own)) for buffer, n in last_read.items()}
        whole = sum(map(_weight, own)) <= MAX_WHOLE
        for alike in [[range(len(own))]] if whole else _parts(own, within):
            yield [range(start + part.start, start + part.stop) for part in alike]


def _parts(blocks: Sequence[BlockView], last_read: Mapping[Buffer, int]) -> list[list[range]]:
    """The parts of a run of stages. Of several ways to cut it, the least varied."""
    ways = []
    for longest in range(MAX_PART, MAX_PART * 2 // 3, -1):
        alike = defaultdict[Hashable, list[range]](list)
        for start, end in pairwise([0, *_cuts(blocks, last_read, longest), len(blocks)]):
            alike[_outline(blocks[start:end], end, last_read)].append(range(start, end))
        ways.append(list(alike.values()))
    return min(ways, key=len)


def _outline(blocks: Sequence[BlockView], end: int, last_read: Mapping[Buffer, int]) -> Hashable:
    """All that rules go by. Parts that differ only in names and constants have the same."""
    numbers: dict[Buffer, int] = {}

    def spelt(buffer: Buffer) -> Hashable:
        return numbers.setdefault(buffer, len(numbers)), buffer.shape, buffer.dtype, buffer.constant

    return tuple(
        (
            tuple((spelt(read.buffer), repr(read.slopes)) for read in block.accesses),
            tuple(
                (spelt(out), block.is_output or last_read.get(out, 0) >= end)
                for out in block.writes
            ),
            (block.reduce_shape, block.live_share),
            frozenset(block.operations.items()),
        )
        for block in blocks
    )


def _cuts(
    blocks: Sequence[BlockView], last_read: Mapping[Buffer, int], longest: int
) -> Iterator[int]:
    """The position of each part's first stage, but for the first part."""
    changes = [0] * (len(blocks) + 2)
    for position, block in enumerate(blocks):
        for buffer in filter(last_read.__contains__, block.writes):
            changes[position + 1] += buffer.nbytes
            changes[last_read[buffer] + 1] -= buffer.nbytes
    live, before = list(accumulate(changes)), [0, *accumulate(map(_weight, blocks))]
    start = 0
    while before[-1] - before[start] > longest:
        ends = range(min(start + longest, len(blocks) - 1), start, -1)
        fitting = (end for end in ends if MIN_PART <= before[end] - before[start] <= longest)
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
