"""The invariant of `tensorize`: a block's marked loops compute just what its intrinsic does."""

from __future__ import annotations

import functools
from typing import NamedTuple

from tunesmith.errors import ScheduleError
from tunesmith.intrinsics import Intrinsic
from tunesmith.intrinsics.matching import match
from tunesmith.ir.expr import Var
from tunesmith.ir.folding import bounded_terms
from tunesmith.ir.index import Index
from tunesmith.ir.simplify import substitution
from tunesmith.ir.stage import Stage
from tunesmith.schedule.refusal import Refusal
from tunesmith.schedule.state import THREAD_AXES, Block, State

TENSORIZED = "tensorized"


class Tile(NamedTuple):
    """An intrinsic, and the digit that stands for each of its axes."""

    intrinsic: Intrinsic
    digits: tuple[Var, ...]


def marked_loops(state: State, block: Block) -> list[int]:
    return [loop for loop in block.loops if state.loops[loop].kind == TENSORIZED]


def tile_of(state: State, number: int) -> Tile:
    """The tile of a block that has an intrinsic."""
    block, intrinsic = state.blocks[number], state.intrinsics[number]
    loops = sorted(marked_loops(state, block), key=lambda loop: state.loops[loop].reduce)
    if intrinsic.thread_axes:
        loops[:0] = (loop for loop in block.loops if state.loops[loop].kind == THREAD_AXES[0])
    return Tile(intrinsic, tuple(digit for digit in state.leaves(loops) if digit.extent > 1))


def check_tiles(state: State) -> None:
    """Check each block that has an intrinsic."""
    for number, intrinsic in state.intrinsics.items():
        block = state.blocks.get(number)
        marked = marked_loops(state, block) if block else []
        if not block or not marked or tuple(marked) != block.loops[-len(marked) :]:
            raise Refusal(
                f"the loops of {intrinsic.name} must stay the innermost of their block",
                "tensorize after changing them",
            )
        _check_alone(state, block, marked)
        tile = tile_of(state, number)
        _check_extents(state, tile, marked)
        try:
            _match(tile, block.stage, *state.bindings(block).items())
        except ScheduleError as error:
            raise Refusal(
                f"{block.name!r} is not what {intrinsic.name} computes: {error}",
                "choose other loops, or change the block before tensorize",
            ) from None


@functools.lru_cache(maxsize=16)  # Most primitives leave a tile as it was.
def _match(tile: Tile, stage: Stage, *bindings: tuple[Var, Index]) -> None:
    values = map(substitution(dict(bindings)), bounded_terms(stage)[1])
    match(tile.intrinsic, list(values), stage.reducer, tile.digits)


def _check_alone(state: State, block: Block, marked: list[int]) -> None:
    name = state.loops[marked[0]].name
    if len(state.under(marked[0])) > 1:
        raise Refusal(f"other blocks would lie in tensorized loop {name}", "place them further out")
    if block.accumulator in marked or block.rolling in marked:
        raise Refusal(f"storage would lie in tensorized loop {name}", "keep it further out")
    if any(state.loops[loop].annotations for loop in marked):
        raise Refusal("tensorized loops take no annotations", "annotate a loop further out")
    if vectors := [n for n in block.loops if state.loops[n].kind == "vectorized"]:
        raise Refusal(
            f"tensorized loop {name} would lie in vector loop {state.loops[vectors[0]].name}",
            "unroll that instead",
        )


def _check_extents(state: State, tile: Tile, marked: list[int]) -> None:
    intrinsic = tile.intrinsic
    reducing = state.leaves(loop for loop in marked if state.loops[loop].reduce)
    own = state.leaves(marked)
    stage, count = intrinsic.stage, intrinsic.thread_axes
    for role, axes, digits in (
        (THREAD_AXES[0], stage.axes[:count], [d for d in tile.digits if d not in own]),
        ("spatial", stage.axes[count:], [d for d in own if d not in reducing]),
        ("reduce", stage.reduce_axes, reducing),
    ):
        wanted, found = ([v.extent for v in each if v.extent > 1] for each in (axes, digits))
        if wanted != found:
            raise Refusal(
                f"{intrinsic.name} takes {role} loops of extents {wanted}, and these have {found}",
                "split and reorder the loops to suit",
            )
