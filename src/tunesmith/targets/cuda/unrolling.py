"""Which loops a GPU writes out. It has no vector arithmetic, so vector loops are among them."""

from __future__ import annotations

from math import prod

from tunesmith.schedule.legality import MAX_UNROLL
from tunesmith.schedule.primitives.annotations import AUTO_UNROLL
from tunesmith.schedule.state import VIRTUAL_AXES, State

# A longer vector loop stays a loop.
MAX_LANES = 16


def unrolled_loops(state: State) -> set[int]:
    """The loops that are marked so, and those whose whole nest fits an annotated budget."""
    found: set[int] = set()
    steps: dict[int, int] = {}  # the statements that a loop would become, with all inside it
    budgets: dict[int, int] = {}
    for block in state.blocks.values():
        loops = [state.loops[number] for number in block.loops]
        extents = [
            loop.extent if loop.kind in ("serial", "unrolled", "vectorized") else 1
            for loop in loops
        ]
        copies, budget = prod(loop.extent for loop in loops if loop.kind in VIRTUAL_AXES), 0
        for depth, (number, loop) in enumerate(zip(block.loops, loops)):
            budget = min(loop.annotations.get(AUTO_UNROLL, budget), MAX_UNROLL)
            if loop.kind == "unrolled" or (loop.kind == "vectorized" and loop.extent <= MAX_LANES):
                found.add(number)
                copies *= loop.extent
            elif loop.kind == "serial" and budget:
                budgets[number] = budget
                steps[number] = steps.get(number, 0) + copies * prod(extents[depth:])
    return found | {number for number in steps if steps[number] <= budgets[number]}
