"""Steps that several of the GPU's rules take."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Sequence
from math import prod

from tunesmith.errors import ConfigError, ScheduleError
from tunesmith.ir.dtypes import DTYPES
from tunesmith.schedule import BlockView, Handle, Schedule
from tunesmith.schedule.views import AccessView
from tunesmith.space.patterns import is_alone, is_open
from tunesmith.space.steps import attempt, powers
from tunesmith.target import Gpu

X, Y = "threadIdx.x", "threadIdx.y"
# One block does about so many points in the time that another launch would take.
BLOCK_POINTS = 1 << 14


def gpu_of(schedule: Schedule) -> Gpu:
    if not schedule.target.gpu:
        raise ConfigError(f"this rule is for a GPU, and the target is {schedule.target}")
    return schedule.target.gpu


def is_free(block: BlockView) -> bool:
    """Whether a block still has the loops of its axes, and no rule has taken it."""
    if block.is_root or block.depth or not is_alone(block) or block.has_accumulator:
        return False
    spatial, rest = block.loops[: len(block.shape)], block.loops[len(block.shape) :]
    return (
        all(loop.kind == "serial" for loop in block.loops)
        and [loop.extent for loop in spatial if not loop.is_reduction]
        == list(map(int, block.shape))
        and all(loop.is_reduction for loop in rest)
    )


def choose(schedule: Schedule, options: Sequence[int], suggested: float) -> Handle:
    """Sample one of some rising options. The suggestion is the last that is not too large."""
    decision = max([0, *(n for n, option in enumerate(options) if option <= suggested)])
    return schedule.sample_categorical(options, [1.0] * len(options), decision)


def widths(extent: int, read: AccessView, target_bytes: int) -> list[int]:
    """The lanes of the vectors that fit along a run of `extent` elements."""
    most = target_bytes // DTYPES[read.buffer.dtype].size
    return [lanes for lanes in powers(1, most) if extent % lanes == 0]


def largest_read(block: BlockView) -> AccessView:
    """The read of the largest buffer, or else the write."""
    return max(block.accesses, key=lambda read: read.buffer.nbytes, default=block.write)


def fused(schedule: Schedule, block: Handle, loops: Sequence[Handle]) -> Handle:
    """One loop for some adjacent ones, or for none a new one around the block's others."""
    if loops:
        return schedule.fuse(*loops)
    return schedule.add_unit_loop([*schedule.get_loops(block, True), block][0])


def fetch(
    schedule: Schedule,
    loops: Sequence[Handle],
    rows: Handle | int,
    lanes: Handle | int,
    vector: Handle | int,
) -> None:
    """Share a copy's loops among all the threads of a block, a vector at a time."""
    steps, y, x, inner = schedule.split(schedule.fuse(*loops), [None, rows, lanes, vector])
    schedule.unroll(steps)
    schedule.bind(y, Y)
    schedule.bind(x, X)
    schedule.vectorize(inner)


def follow(schedule: Schedule, block: Handle, loop: Handle, unrolled: bool = True) -> Handle:
    """Move an elementwise block under its producer's loop, as part of its readers if it can be."""
    while not (view := schedule.get(block)).is_output and len(view.consumers) == 1:
        (reader,) = view.consumers
        if reader.is_reduction or not is_free(reader) or not is_open(reader):
            break

        def join(each: Schedule, reader: BlockView = reader, block: Handle = block) -> None:
            each.compute_inline(block)
            each.reverse_compute_at(each.get_block(reader), loop)

        if prod(reader.shape) != prod(view.shape) or not attempt(schedule, join):
            break
        schedule.compute_inline(block)
        block = schedule.get_block(reader)
    schedule.reverse_compute_at(block, loop, True)
    for each in schedule.get_loops(block, True) if unrolled else ():
        schedule.unroll(each)
    return block


def gatherable(
    schedule: Schedule, loop: Handle, trips: int, fits: Callable[[BlockView, int], bool]
) -> list[BlockView]:
    """The producers that can lie under a loop of so many trips in all, with no work repeated.

    `fits` is asked of each, with the points that it would compute at once. They are moved there.
    """
    found, pending = [], [each for block in schedule.get(loop).blocks for each in block.producers]
    while pending:
        view = schedule.find(pending.pop(0))
        if not view or not is_free(view) or not is_open(view) or view.has_own_storage:
            continue
        with contextlib.suppress(ScheduleError), schedule.atomic():
            schedule.compute_at(block := schedule.get_block(view), loop, True)
            size = prod(schedule.get(block).region().shape)
            if size * trips > prod(view.shape) or not fits(view, size):
                raise ScheduleError("it would not pay")
            found.append(view)
            pending += view.producers
    return found


def set_scopes(schedule: Schedule, block: Handle, scope: str) -> None:
    for position in range(len(schedule.get(block).writes)):
        schedule.set_scope(block, position, scope)


def parted(schedule: Schedule, loops: Iterable[Handle]) -> tuple[list[Handle], list[Handle]]:
    """The spatial loops and the reduce loops among some."""
    sides: tuple[list[Handle], list[Handle]] = [], []
    for loop in loops:
        sides[schedule.get(loop).is_reduction].append(loop)
    return sides
