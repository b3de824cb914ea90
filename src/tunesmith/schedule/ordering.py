"""What scans and atomic updates need: nests of their own, and for a scan its order."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from tunesmith.ir.access import accesses
from tunesmith.ir.expr import Buffer, Var
from tunesmith.ir.index import Index, as_index, bounds, variables
from tunesmith.ir.scans import allows, distances, moves, unmet
from tunesmith.ir.stage import Lag, Stage
from tunesmith.schedule.refusal import Refusal
from tunesmith.schedule.region import first_reduce_depth, first_step_depth
from tunesmith.schedule.repeats import check_repeats
from tunesmith.schedule.state import BLOCK_AXES, BOUND, VIRTUAL_AXES, Block, Loop, State

# A greater skew would leave most rows idle at the ends of the others.
MAX_SKEW = 8
_SCALAR = "serial", "unrolled", "parallel"


def check_own_nests(state: State) -> None:
    """Check the blocks that must keep nests of their own, and the order of each scan's loops."""
    check_repeats(state)
    for atomic in map(state.blocks.__getitem__, state.atomic):
        if not _is_alone(state, atomic):
            raise Refusal(
                f"{atomic.name!r} is updated atomically, so it keeps a nest of its own",
                "inline its producers, or leave them at the root",
            )
        if not state.target.gpu and any(state.loops[n].kind not in _SCALAR for n in atomic.loops):
            raise Refusal(
                f"{atomic.name!r} is updated atomically, so it cannot run in vectors",
                "unroll the loop",
            )
    for number in state.workload.scans:
        block, stage = state.blocks.get(number), state.workload.normalized[number]
        if not block or not _is_intact(state, block, stage):
            raise Refusal(
                f"{stage.name!r} is a scan, so its steps keep a nest of their own",
                "on a CPU it may share the loops outside them, over its independent axes",
            )
        sweep_of(state, block)


def _is_intact(state: State, block: Block, stage: Stage) -> bool:
    same = block.stage.scan is stage.scan and block.stage.outputs == stage.outputs
    if state.target.gpu or not same:
        return same and _is_alone(state, block)
    return _is_alone(state, block, first_step_depth(state, block))


def _is_alone(state: State, block: Block, depth: int = 0) -> bool:
    """Whether no other block lies in a block's loops from a depth in."""
    return all(len(state.under(loop)) == 1 for loop in block.loops[depth : depth + 1])


class Sweep(NamedTuple):
    """What lowering must do, where a scan's loops as they stand would come to a point too early."""

    # The depth of a parallel loop over two axes, which goes by diagonals.
    diagonal: int | None = None
    # The loops from this depth in make a tile. Its terms that read only earlier tiles are taken in
    # those loops. Then its points take their other terms in turn, by the loops before `settled`.
    tile: int | None = None
    settled: int = 0
    # Each row of the last loop runs so many steps of the loop before it behind the row above.
    skew: int = 0


def sweep_of(state: State, block: Block) -> Sweep:
    """How a scan's loops keep its order. Raises `Refusal` if they cannot."""
    scan, bindings = block.stage.scan, state.bindings(block)
    assert scan
    indices, directions = [bindings[axis] for axis in block.stage.axes], dict(scan.order)
    left, ahead = list(scan.reads), [set(variables(index)) for index in indices]
    loops, sweep, cpu = (
        [state.loops[number] for number in block.loops],
        Sweep(),
        not state.target.gpu,
    )

    # Lowering may cut a vector at any lane, and so give it a loop with a step of that many.
    vectors = (loop for loop in loops if loop.kind == "vectorized")
    strides = {digit: max(digit.extent - 1, 1) for loop in vectors for digit in loop.digits}

    def refusal(reason: str) -> Refusal:
        names = ", ".join(block.stage.axes[axis].name for axis in directions)
        advice = f"keep the loops of {names} serial, in that order, and outside any reduce loop"
        return Refusal(f"{block.name!r} reads its earlier points, so loop {reason}", advice)

    def axes_of(loop: Loop) -> list[int]:
        """The axes of each of a loop's digits."""
        digits = (digit for digit in loop.digits if digit.extent > 1)
        return [n for d in digits for n, index in enumerate(indices) if d in variables(index)]

    def is_forward(axis: int) -> bool:
        return moves(left, axis) and allows(left, axis, directions.get(axis, 1))

    for loop in loops[: first_reduce_depth(state, block)] if scan.reducer else ():
        if loop.kind == "vectorized":
            raise Refusal(
                f"the lanes of loop {loop.name} would share the totals of {block.name!r}",
                "put the vector loop inside the reduce loops",
            )
    for depth, loop in enumerate(loops):
        if depth < block.depth_of(block.placed_at) or not _is_alone(state, block, depth):
            continue
        digits, used = [digit for digit in loop.digits if digit.extent > 1], axes_of(loop)
        if cpu and not scan.reducer and depth == len(loops) - 2:
            pair = [(indices[axis], each) for each in loops[-2:] for axis in axes_of(each)]
            if _are_rows(pair) and (skew := _skew(block.stage, left, *used, *axes_of(loops[-1]))):
                return sweep._replace(skew=skew)
        if loop.reduce and (loop.kind in BOUND or (left and not cpu)):
            raise refusal(f"{loop.name} cannot reduce over them there")
        # A GPU's blocks cannot wait for each other between the steps of an outer loop.
        reads = scan.reads if loop.kind in BLOCK_AXES + VIRTUAL_AXES else left
        at_once = loop.kind not in ("serial", "unrolled") and any(moves(reads, n) for n in used)
        two = len(digits) == len(used) == len(set(used)) == 2 and all(map(is_forward, used))
        if at_once and two and loop.kind == "parallel" and sweep.tile is None:
            sweep = sweep._replace(diagonal=depth)
        elif at_once and not (cpu and scan.reducer and len(digits) == 1):
            raise refusal(f"{loop.name} cannot be {loop.kind}")
        elif sweep.tile is None and (at_once or (loop.reduce and left)):
            sweep = sweep._replace(tile=depth)
        sweep = sweep._replace(settled=depth + 1) if left else sweep
        for digit in digits:
            for axis in (axis for axis in used if digit in ahead[axis]):
                ahead[axis].remove(digit)
                if not moves(left, axis):
                    continue
                terms = indices[axis].terms
                rising = _is_plain(indices[axis]) and all(
                    abs(terms[later]) * strides.get(later, 1) < abs(terms[digit])
                    for later in ahead[axis]
                )
                if not rising or not is_forward(axis):
                    raise refusal(f"{loop.name} would come to some of them too late")
                left = left if ahead[axis] else unmet(left, axis, directions.get(axis, 1))
    return sweep


def _is_plain(index: Index) -> bool:
    return all(type(atom) is Var or not variables(atom) for atom in index.terms)


def _are_rows(pair: Sequence[tuple[Index, Loop]]) -> bool:
    """Whether a loop, and an unrolled one inside it, take single steps along an axis each."""
    steps = [index.terms.get(loop.digits[0]) for index, loop in pair if len(loop.digits) == 1]
    if len(pair) != 2 or len(steps) != 2 or not {1, -1}.issuperset(steps):
        return False
    (first, along), (second, rows) = pair
    plain = _is_plain(first) and _is_plain(second)
    kinds = along.kind in ("serial", "unrolled") and rows.kind == "unrolled"
    return plain and kinds and along is not rows and first is not second


def _skew(stage: Stage, left: Sequence[tuple[Lag, ...]], along: int, across: int) -> int:
    """The skew at which rows take a step without waiting for each other, or 0 if there is none."""
    assert stage.scan
    directions = dict(stage.scan.order)
    down, onwards = directions.get(across, 1), directions.get(along, 1)
    if not (moves(left, across) and allows(left, across, down)):
        return 0
    if not allows(unmet(left, across, down), along, onwards):
        return 0
    most_ahead = max(-bounds(lags[along] * onwards)[0] for _, lags in distances(stage))
    return max(most_ahead, 0) + 1 if most_ahead < MAX_SKEW else 0


def live_steps(state: State, number: int, buffer: Buffer) -> tuple[int, int] | None:
    """A scan's outermost axis and a count of steps, if no older one of a buffer is ever read."""
    block = state.blocks[number]
    scan, bindings = block.stage.scan, state.bindings(block)
    if not scan or not scan.order or sweep_of(state, block).skew:
        return None
    (axis, direction), leaves = scan.order[0], state.leaves(block.loops)
    moving = {
        n: variables(bindings[x]) for n, x in enumerate(block.stage.axes) if moves(scan.reads, n)
    }
    own, others = moving.pop(axis), frozenset().union(*moving.values())
    at_once = state.leaves(
        n for n in block.loops if state.loops[n].kind not in ("serial", "unrolled")
    )
    inner = itertools.dropwhile(lambda leaf: leaf not in others, leaves)
    if not own.isdisjoint([*inner, *at_once]):
        return None
    ages = [lags[axis] * direction for read, lags in distances(block.stage) if read is buffer]
    for reader in map(state.blocks.__getitem__, state.consumers(number)):
        places = (read.indices[axis] for read in accesses(reader.stage) if read.buffer is buffer)
        ages += (as_index(buffer.shape[axis]) - 1 - at if direction > 0 else at for at in places)
    steps = 1 << max([0, *(bounds(age)[1] for age in ages)]).bit_length()
    return (axis, steps) if steps < buffer.shape[axis] else None
