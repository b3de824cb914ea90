"""What the other blocks of a schedule mean for one block's data."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from tunesmith.ir.access import buffers_read
from tunesmith.ir.expr import Buffer
from tunesmith.lower.memory import Memory
from tunesmith.schedule.state import Block, common_depth


class Surroundings(NamedTuple):
    memories: Mapping[Buffer, Memory]  # of all intermediates
    # For a buffer in a ring, or one that an earlier block of the nest has just touched: under how
    # many loops.
    at_hand: Mapping[Buffer, int]
    nest_scratch: int  # the bytes of the intermediates that are placed in the block's nest


def stored_bytes(block: Block, memories: Mapping[Buffer, Memory]) -> int:
    """Of a block's intermediates."""
    return sum(memories[out].buffer.nbytes for out in block.stage.outputs if out in memories)


def surroundings(
    blocks: Mapping[int, Block], memories: Mapping[Buffer, Memory]
) -> dict[int, Surroundings]:
    """Those of each block."""
    scratch = Counter[tuple[int, ...]]()
    for block in blocks.values():
        if block.placed_at is not None:
            scratch[block.loops[:1]] += stored_bytes(block, memories)
    latest: dict[Buffer, Block] = {}
    found = {}
    for number, block in blocks.items():
        read, written = buffers_read(block.stage), block.stage.outputs
        at_hand = {
            buffer: common_depth(latest[buffer], block) for buffer in read if buffer in latest
        }
        at_hand |= dict.fromkeys(written, block.depth_of(block.rolling))
        found[number] = Surroundings(memories, at_hand, scratch[block.loops[:1]])
        latest |= dict.fromkeys((*read, *written), block)
    return found
