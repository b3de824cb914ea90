"""The stages in which a user prepares one operand of a reduction."""

from __future__ import annotations

from collections.abc import Callable

from tunesmith.schedule import BlockView
from tunesmith.space.patterns import is_open

# A longer chain, or a stage with more reads, does work of its own that inlining would multiply.
MAX_DEPTH = MAX_READS = 4


def private_sources(
    block: BlockView, wanted: Callable[[BlockView], bool] = lambda _: True, depth: int = MAX_DEPTH
) -> list[BlockView]:
    """The small elementwise stages that lead only to a block, nearest first."""
    found = []
    for each in block.producers if depth else ():
        plain = is_open(each) and not (each.is_reduction or each.is_scan or each.is_output)
        if plain and len(each.consumers) == 1 and len(each.accesses) <= MAX_READS and wanted(each):
            found += [each, *private_sources(each, wanted, depth - 1)]
    return found
