"""What scans and atomic updates need: nests of their own, and for a scan its order."""

from __future__ import annotations

from tunesmith.ir.expr import Var
from tunesmith.ir.index import variables
from tunesmith.ir.scans import allows, moves, unmet
from tunesmith.ir.stage import Stage
from tunesmith.schedule.refusal import Refusal
from tunesmith.schedule.region import first_reduce_depth
from tunesmith.schedule.repeats import check_repeats
from tunesmith.schedule.state import BLOCK_AXES, BOUND, VIRTUAL_AXES, Block, State


def check_own_nests(state: State) -> None:
    """Check the blocks that must keep nests of their own, and the order of each scan's loops."""
    check_repeats(state)
    for atomic in map(state.blocks.__getitem__, state.atomic):
        if not _is_alone(state, atomic):
            raise Refusal(
                f"{atomic.name!r} is updated atomically, so it keeps a nest of its own",
                "inline its producers, or leave them at the root",
            )
    for number in state.workload.scans:
        block, stage = state.blocks.get(number), state.workload.normalized[number]
        if not block or not _is_intact(state, block, stage):
            raise Refusal(
                f"{stage.name!r} is a scan, so it keeps a nest of its own",
                "inline its producers, or leave them at the root",
            )
        _check_order(state, block)


def _is_intact(state: State, block: Block, stage: Stage) -> bool:
    same = block.stage.scan is stage.scan and block.stage.outputs == stage.outputs
    return same and _is_alone(state, block)


def _is_alone(state: State, block: Block) -> bool:
    return not block.loops or len(state.under(block.loops[0])) == 1


def _check_order(state: State, block: Block) -> None:
    scan, bindings = block.stage.scan, state.bindings(block)
    assert scan
    indices, directions = [bindings[axis] for axis in block.stage.axes], dict(scan.order)
    left, ahead = list(scan.reads), [set(variables(index)) for index in indices]

    def refusal(reason: str) -> Refusal:
        names = ", ".join(block.stage.axes[axis].name for axis in directions)
        advice = f"keep the loops of {names} serial, in that order, and outside any reduce loop"
        return Refusal(f"{block.name!r} reads its earlier points, so loop {reason}", advice)

    loops = [state.loops[number] for number in block.loops]
    for loop in loops[: first_reduce_depth(state, block)] if scan.reducer else ():
        if loop.kind == "vectorized":
            raise Refusal(
                f"the lanes of loop {loop.name} would share the totals of {block.name!r}",
                "put the vector loop inside the reduce loops",
            )
    for loop in loops:
        digits = [digit for digit in loop.digits if digit.extent > 1]
        if loop.reduce and (left or loop.kind in BOUND):
            raise refusal(f"{loop.name} cannot reduce over them there")
        # A GPU's blocks cannot wait for each other between the steps of an outer loop.
        reads = scan.reads if loop.kind in BLOCK_AXES + VIRTUAL_AXES else left
        used = {n for n, index in enumerate(indices) if not variables(index).isdisjoint(digits)}
        if loop.kind not in ("serial", "unrolled") and any(moves(reads, axis) for axis in used):
            raise refusal(f"{loop.name} cannot be {loop.kind}")
        for digit in digits:
            for axis in (axis for axis in used if digit in ahead[axis]):
                ahead[axis].remove(digit)
                if not moves(left, axis):
                    continue
                terms, direction = indices[axis].terms, directions.get(axis, 1)
                plain = all(type(atom) is Var for atom in terms)
                rising = plain and all(
                    abs(terms[later]) < abs(terms[digit]) for later in ahead[axis]
                )
                if not rising or not allows(left, axis, direction):
                    raise refusal(f"{loop.name} would come to some of them too late")
                left = left if ahead[axis] else unmet(left, axis, direction)
