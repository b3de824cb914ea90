"""Primitives that move a block under a loop of its consumer or its producer."""

from __future__ import annotations

from collections.abc import Callable
from itertools import product
from math import prod

from tunesmith.ir.access import Access, accesses
from tunesmith.ir.expr import Var
from tunesmith.ir.index import ZERO, Index, as_index, combination, variables
from tunesmith.ir.proofs import proves
from tunesmith.ir.scans import axis_order
from tunesmith.ir.sizes import is_sized
from tunesmith.schedule.base import BlockArg, ScheduleBase, primitive
from tunesmith.schedule.legality import check_block, check_kinds
from tunesmith.schedule.nest import axis_loops, clone_digits
from tunesmith.schedule.ordering import check_own_nests
from tunesmith.schedule.primitives.inlining import inline
from tunesmith.schedule.refusal import Refusal, legal_loops
from tunesmith.schedule.region import Span, axis_spans, index_span, read_region
from tunesmith.schedule.reshapes import follow_reshape
from tunesmith.schedule.state import (
    INLINE,
    ROOT,
    Block,
    Split,
    State,
    fresh,
    fresh_terms,
    place_values,
)
from tunesmith.schedule.trace import Handle

Move = Callable[[State, int, int, bool], None]


class Placement(ScheduleBase):
    # The latest sampled place, its block, and the state in which the sampler tried that move.
    _tried: tuple[Handle, int, State] | None = None

    @primitive
    def compute_at(self, block: BlockArg, loop: Handle, preserve_unit_loops: bool = False) -> None:
        """Move a producer under a loop that holds all its consumers, and shrink it to their needs.

        The block gets one new loop for each axis. `loop` may come from `sample_compute_location`.

        Before:                         After `compute_at(B, i)`:
            for i in range(9):              for i in range(8):
                B[i] = A[i] * 2                 for i_1 in range(2):
            for i in range(8):                      B[i_1] = A[i + i_1] * 2
                C[i] = B[i] + B[i + 1]          C[i] = B[0] + B[1]
        """
        place = self._subject(loop, "loop", "a loop")
        number = self._stage_block(block, any_kind=place != INLINE)
        next_step = self._instructions[-1].outputs == (loop,) and preserve_unit_loops
        if next_step and self._tried and self._tried[:2] == (loop, number):
            self._state = self._tried[2].copy()
        elif place == INLINE:
            inline(self._state, number)
        elif place != ROOT:
            self._move(move_to_consumers, number, self._loop(loop), preserve_unit_loops)

    @primitive
    def reverse_compute_at(
        self, block: BlockArg, loop: Handle, preserve_unit_loops: bool = False
    ) -> None:
        """Move a consumer under its producer's loop, where it uses what each iteration finished.

        Before:                         After `reverse_compute_at(C, i)`:
            for i, j in grid(4, 8):         for i in range(4):
                B[i, j] = A[i, j] * 2           for j in range(8):
            for i, j in grid(4, 8):                 B[0, j] = A[i, j] * 2
                C[i, j] = B[i, j] + 1           for j in range(8):
                                                    C[i, j] = B[0, j] + 1
        """
        number = self._stage_block(block)
        self._move(move_to_producer, number, self._loop(loop), preserve_unit_loops)

    @primitive
    def compute_with(self, block: BlockArg, loop: Handle) -> None:
        """Move a block under a loop of another that reads its result, or an array that it reads.

        Each iteration computes the part that goes with what the other block reads there, so both
        share one pass over the array. The block may be an output, and have readers further on.

        Before:                             After `compute_with(B, k)`:
            for i, j in grid(8, 4):             for k in range(8):
                B[i] += A[i, j]                     for j in range(4):
            for k, j in grid(8, 4):                     B[k] += A[k, j]
                C[j] += A[k, j]                     for j in range(4):
                                                        C[j] += A[k, j]
        """
        self._move(move_alongside, self._stage_block(block), self._loop(loop), True)

    def _move(self, move: Move, number: int, loop: int, keep_unit: bool) -> None:
        before = self._state.copy()
        try:
            move(self._state, number, loop, keep_unit)
        except Refusal as refusal:
            self._state = before
            hint = f"{refusal.advice}; " if refusal.advice else ""
            refusal.advice = lambda: hint + _legal_places(before, move, number)
            raise


def moved(state: State, move: Move, number: int, loop: int) -> State | None:
    """The state after a move that keeps unit loops, if that would be accepted."""
    try:
        move(state := state.copy(), number, loop, True)
    except Refusal:
        return None
    return state


def _legal_places(state: State, move: Move, number: int) -> str:
    places = {
        loop: f"get_loops({block.name!r})[{depth}]"
        for block in map(
            state.blocks.__getitem__, state.consumers(number) + state.producers(number)
        )
        for depth, loop in enumerate(block.loops)
    }
    return legal_loops(text for loop, text in places.items() if moved(state, move, number, loop))


def _check_movable(state: State, number: int, loop: int) -> None:
    block = state.blocks[number]
    if loop in block.loops[block.depth_of(block.placed_at) :] or loop == block.placed_at:
        raise Refusal(f"it already lies under loop {state.loops[loop].name}")
    if (block.accumulator, block.rolling, state.init_block(number)) != (None, None, None):
        raise Refusal(
            "it has an accumulator, a ring or a separate init, which would not follow it",
            "place it before adding those",
        )


def _settle(state: State, number: int) -> None:
    check_own_nests(state)
    check_block(state, number)
    check_kinds(state, [number, *state.producers(number)])


def _placed(
    state: State,
    block: Block,
    path: tuple[int, ...],
    axes: list[tuple[Index, Var, list[Var]]],
    keep_unit: bool,
) -> Block:
    """`block` under `path`, with a base, a digit and that digit's new leaves for each axis."""
    reduce_digits = fresh_terms(block.stage)
    own = axis_loops(state, [axes[axis][2] for axis in axis_order(block.stage)], keep_unit)
    own += [state.add_loop((digit,), "reduce") for digit in reduce_digits]
    return block._replace(
        loops=(*path, *own),
        bases=tuple(base for base, _, _ in axes),
        digits=tuple(digit for _, digit, _ in axes),
        reduce_digits=reduce_digits,
        placed_at=path[-1] if path else None,
    )


def place_before(
    state: State, number: int, block: Block, readers: list[int], depth: int, keep_unit: bool = True
) -> None:
    """Have a block compute what its readers need, under the first `depth` loops of the first."""
    region = read_region(state, block, readers, depth)
    digits = [Var(axis.name, span.size) for axis, span in zip(block.stage.axes, region)]
    axes = [(span.start, digit, [digit]) for span, digit in zip(region, digits)]
    placed = _placed(state, block, state.blocks[readers[0]].loops[:depth], axes, keep_unit)
    state.insert(number, placed, readers[0], depth, after=False)
    _settle(state, number)


def move_to_consumers(state: State, number: int, loop: int, keep_unit: bool) -> None:
    """The rewrite behind `compute_at`."""
    _check_movable(state, number, loop)
    if state.is_output(number):
        raise Refusal("it is an output, so all of it is needed", "use reverse_compute_at")
    consumers = state.consumers(number)
    if not consumers:
        raise Refusal("nothing reads it")
    for consumer in map(state.blocks.__getitem__, consumers):
        if loop not in consumer.loops:
            raise Refusal(f"its consumer {consumer.name!r} lies outside the loop")
    depth = state.blocks[consumers[0]].depth_of(loop)
    place_before(state, number, state.blocks[number], consumers, depth, keep_unit)


def move_to_producer(state: State, number: int, loop: int, keep_unit: bool) -> None:
    """The rewrite behind `reverse_compute_at`."""
    _check_movable(state, number, loop)
    block = state.blocks[number]
    inside = [n for n in state.under(loop) if n in state.producers(number)]
    if not inside:
        raise Refusal("none of its producers lies under the loop")
    path = state.path_to(loop)

    # Producers that were there first own the loops, so their points are the ones to follow.
    leaders = sorted((state.blocks[n] for n in inside), key=lambda b: b.depth_of(b.placed_at))
    followed: dict[Var, tuple[Index, Var, list[Var]]] = {}
    for leader in leaders:
        follow = clone_digits(state, leader, len(path))
        for access in accesses(block.stage):
            if access.buffer in leader.stage.outputs and not followed:
                followed = follow_reshape(
                    state, leader, len(path), block.stage.axes, access.indices
                )
            for dim, index in enumerate(access.indices * (access.buffer in leader.stage.outputs)):
                axis = next((a for a in block.stage.axes if index.terms == {a: 1}), None)
                if (
                    axis
                    and axis not in followed
                    and _reaches(leader.stage.axes[dim], axis, index.const)
                ):
                    base, (digit, leaves) = leader.bases[dim], follow(dim)
                    # Two axes that followed the same loop would visit only a diagonal.
                    taken = set().union(*(_pieces_of(state, d) for _, d, _ in followed.values()))
                    if (base.terms or leaves != [digit]) and not taken & _pieces_of(state, digit):
                        followed[axis] = (base - index.const, digit, leaves)
    axes = [
        followed.get(axis) or (ZERO, digit, [digit])
        for axis, digit in zip(block.stage.axes, fresh(block.stage.axes))
    ]
    state.insert(number, _placed(state, block, path, axes, keep_unit), inside[-1], len(path), True)
    _settle(state, number)


def _reaches(leading: Var, axis: Var, offset: int = 0) -> bool:
    """Whether the loops of one axis, which stop at its size, pass every point of another."""
    room = as_index(leading.extent) - as_index(axis.extent) - offset
    return not is_sized(leading.extent) or proves(room)


def _pieces_of(state: State, digit: Var) -> set[Var]:
    """The digits that spell one, split as far as they are."""
    how = state.derived.get(digit)
    if isinstance(how, Split):
        return set().union(*(_pieces_of(state, piece) for piece in how.pieces))
    return {digit} if digit.extent > 1 else set()


def move_alongside(state: State, number: int, loop: int, keep_unit: bool) -> None:
    """The rewrite behind `compute_with`."""
    _check_movable(state, number, loop)
    block, path, inside = state.blocks[number], state.path_to(loop), state.under(loop)
    if number in inside or state.guards(path):
        raise Refusal("the loop holds it already, or an inexact split skips some of its iterations")
    stage, host = block.stage, state.blocks[inside[-1]]
    own = [Access(output, tuple(map(as_index, stage.axes))) for output in stage.outputs]
    spans = axis_spans(state, host, len(path))
    left = {leaf for leaf in state.leaves(path) if leaf.extent > 1}
    followed: dict[Var, tuple[Index, Var, list[Var]]] = {}
    for mine, theirs in product([*own, *accesses(stage)], accesses(host.stage)):
        for index, other in zip(mine.indices, theirs.indices * (mine.buffer is theirs.buffer)):
            axis = next((a for a in stage.axes if index == as_index(a) and a not in followed), None)
            sized = [each for each in variables(other) if is_sized(each.extent)]
            if sized and not (axis and other == as_index(sized[0]) and _reaches(sized[0], axis)):
                continue
            if axis and (pieces := _counting(index_span(other, spans), axis, left)):
                state.derive(digit := Var(axis.name, axis.extent), Split(pieces))
                followed[axis] = ZERO, digit, [pieces[-1]]
                left.difference_update(pieces)
    if left:
        raise Refusal(f"the loops do not step through an array that {host.name!r} shares with it")
    axes = [followed.get(a) or (ZERO, d, [d]) for a, d in zip(stage.axes, fresh(stage.axes))]
    state.insert(number, _placed(state, block, path, axes, keep_unit), inside[0], len(path), False)
    _settle(state, number)


def _counting(span: Span, axis: Var, leaves: set[Var]) -> tuple[Var, ...] | None:
    """Some `leaves` and a new digit, if with that inside a span they count through all an axis."""
    outer = [leaf for leaf in span.start.terms if isinstance(leaf, Var) and leaf in leaves]
    outer.sort(key=lambda leaf: -span.start.terms[leaf])
    pieces = (*outer, Var(axis.name, int(span.size)))
    counts = span.start == combination(zip(map(as_index, outer), place_values(pieces)))
    spare = prod(piece.extent for piece in pieces) - axis.extent
    # With no inner digit, the guard against an overshoot would hold up the host as well.
    return pieces if outer and counts and (spare == 0 or (spare > 0 and span.size > 1)) else None
