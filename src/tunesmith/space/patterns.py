"""Access patterns that rules of any target go by."""

from __future__ import annotations

from math import prod

from tunesmith.ir.cases import MAX_SHARING
from tunesmith.schedule.primitives.annotations import SCHEDULE_RULE, TILING
from tunesmith.schedule.views import AccessView, BlockView


def has_reuse(block: BlockView) -> bool:
    """Whether a reduction reads some element for several of its outputs."""
    axes = {axis for axis, extent in enumerate(block.shape) if extent > 1}
    return block.is_reduction and any(axes.difference(*read.slopes) for read in block.accesses)


def is_contraction(block: BlockView) -> bool:
    """Whether a reduction reads every element for several of its outputs, as a matmul does."""
    axes = {axis for axis, extent in enumerate(block.shape) if extent > 1}
    return has_reuse(block) and all(axes.difference(*read.slopes) for read in block.accesses)


def reduces_rows(block: BlockView) -> bool:
    """Whether the largest array that a block reads has a last index that only its terms move."""
    read = max(block.accesses, key=lambda read: read.buffer.nbytes, default=None)
    moving = read.slopes[-1] if read and read.slopes else {}
    return bool(moving) and min(moving) >= len(block.shape)


def times_read(block: BlockView) -> float:
    """How often each element that a block computes is read, on average.

    Reads that the cases of a short axis have in common count once. A reduction cannot take over
    many cases, so that each of its reads would work out all of them.
    """
    cases = block.body.points if block.body.points > MAX_SHARING else 1
    reads = (
        reader.points
        * reader.body.reads.get(buffer, 0)
        / reader.body.points
        * (cases if reader.is_reduction else 1)
        for reader in block.consumers
        for buffer in block.writes
    )
    return sum(reads) / block.points


def uses(block: BlockView, read: AccessView) -> int:
    """For how many outputs each element of a read is used."""
    moving = set().union(*read.slopes)
    return prod(extent for axis, extent in enumerate(block.shape) if axis not in moving)


def is_open(block: BlockView) -> bool:
    """Whether the built-in rules may change a block."""
    return SCHEDULE_RULE not in block.annotations


def is_untiled(block: BlockView) -> bool:
    return not block.is_root and TILING not in block.annotations


def is_alone(block: BlockView) -> bool:
    """Whether a block shares no loop with another."""
    return not block.loops or len(block.loops[0].blocks) == 1
