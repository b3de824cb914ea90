"""Cuts a long workload into parts, and joins and separates their traces."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, groupby, pairwise
from typing import Any, NamedTuple

from tunesmith.backend import backend_of
from tunesmith.errors import ScheduleError
from tunesmith.ir.expr import Buffer
from tunesmith.ir.repeats import runs_at
from tunesmith.ir.workload import Workload
from tunesmith.schedule import BlockView, Schedule, Trace
from tunesmith.schedule.trace import map_values
from tunesmith.space.generation import DesignSpace
from tunesmith.space.patterns import is_contraction
from tunesmith.target import Target

# In stages, where a contraction counts as several. Deeper parts fuse more, and repeat more work
# at the edges of their tiles.
MAX_WHOLE = 20
MIN_PART, MAX_PART = 6, 14
CONTRACTION_STAGES = 3


class Part(NamedTuple):
    """Some stages in a row, and any that are like them. One trace serves them all."""

    workload: Workload
    places: list[list[int]]  # for each time that it occurs, its stages' positions in the whole
    runs: int  # in a call


def is_long(whole: Schedule) -> bool:
    return sum(map(_weight, whole.blocks)) > MAX_WHOLE


def parts_of(whole: Schedule) -> Iterator[Part]:
    """Those of a plain nest, cut where the least data is live."""
    workload = whole.workload
    for first, *rest in _all_parts(workload, whole.blocks):
        part = workload.part(first.start, first.stop)
        order = [workload.stages.index(stage) - first.start for stage in part.stages]
        places = [[span[n] for n in order] for span in (first, *rest)]
        yield Part(part, places, len(places) * runs_at(first.start, workload.repeats))


def scheduled_parts(
    whole: Schedule, default: Callable[[Workload, Target], Schedule]
) -> list[tuple[Part, Schedule]]:
    """Each part with its default schedule, the costliest first."""
    cycles = backend_of(whole.target).cycles
    found = [(part, default(part.workload, whole.target)) for part in parts_of(whole)]
    return sorted(found, key=lambda pair: -pair[0].runs * cycles(pair[1]))


def joined(plain: Schedule, traces: Sequence[tuple[Part, Trace]]) -> Schedule | None:
    """A plain nest with its parts' traces, finished. The first sets the root block's limits."""
    whole = plain.copy()
    for part, trace in traces:
        unlimited = _of_blocks(trace, lambda position: position >= 0)
        for positions in part.places:
            steps = unlimited if whole.root.annotations else trace.without_postproc()
            # A primitive may choose otherwise among the whole's blocks. That part stays plain.
            with contextlib.suppress(ScheduleError):
                _moved(steps, dict(enumerate(positions))).apply_to_schedule(whole)
    postprocs = backend_of(whole.target).postprocs()
    return DesignSpace(whole.workload, whole.target, [], postprocs).finish(whole)


def own_steps(trace: Trace, part: Part) -> Trace:
    """What a trace of the whole does to a part's first place and to the root, as the part's."""
    own = {position: n for n, position in enumerate(part.places[0])}
    return _moved(_of_blocks(trace, lambda position: position < 0 or position in own), own)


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


def _of_blocks(trace: Trace, wanted: Callable[[int], bool]) -> Trace:
    """A trace without the steps that involve blocks at other positions."""
    foreign: set[Any] = set()
    kept: list[int] = []
    for n, step in enumerate(trace.without_postproc().instructions):
        used: set[Any] = set()
        map_values(step.args, used.add)
        if used & foreign or (step.kind == "get_block" and not wanted(step.args["name"])):
            foreign.update(step.outputs)
        else:
            kept.append(n)
    decisions = {new: trace.decisions[n] for new, n in enumerate(kept) if n in trace.decisions}
    return Trace(tuple(trace.instructions[n] for n in kept), decisions).simplified()


def _moved(trace: Trace, positions: Mapping[int, int]) -> Trace:
    """A trace for a workload in which its stages have other positions."""
    steps = (
        replace(step, args={"name": positions[step.args["name"]]})
        if step.kind == "get_block" and step.args["name"] >= 0
        else step
        for step in trace.instructions
    )
    return Trace(tuple(steps), trace.decisions)
