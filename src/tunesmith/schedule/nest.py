"""Edits of the loop tree, which primitives and lowering share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod

from tunesmith.ir.expr import Var
from tunesmith.ir.index import as_index
from tunesmith.ir.sizes import capped, is_sized, volume
from tunesmith.schedule.refusal import Refusal
from tunesmith.schedule.state import Block, Fused, Kind, Split, State


def replace_loops(state: State, old: Sequence[int], new: Sequence[int]) -> None:
    """Put a chain of loops in the place of another that has the same blocks inside."""
    for number in state.under(old[0]):
        block = state.blocks[number]
        start = block.loops.index(old[0])
        loops = (*block.loops[:start], *new, *block.loops[start + len(old) :])
        changes: dict[str, object] = {"loops": loops}
        # What lay at the bottom of the chain still does. Inside it, nothing else shares the loops.
        moved = dict.fromkeys(old, block.loops[start - 1] if start else None) | {old[-1]: new[-1]}
        if block.placed_at is not None and block.placed_at in moved:
            changes["placed_at"] = moved[block.placed_at]
        for role in ("accumulator", "rolling"):
            if (loop := getattr(block, role)) in moved and loop not in new:
                if loop != old[-1]:
                    raise Refusal(
                        f"loop {state.loops[loop].name} holds the storage of {block.name!r}",
                        "fuse loops before accumulate_at and rolling_buffer",
                    )
                changes[role] = new[-1]
        state.edit(number, **changes)


def split_loop(state: State, number: int, factors: Sequence[int]) -> list[int]:
    """Replace a loop by a nest with these extents, whose product is at least the loop's."""
    loop = state.loops[number]
    digits = [digit for digit in loop.digits if digit.extent > 1]
    groups: list[tuple[Var, ...]]
    if not digits:
        groups = [(Var(f"{loop.name}_{n}", 1),) for n in range(len(factors))]
    else:
        extents = [digit.extent for digit in digits]
        if len(digits) > 1 and (is_sized(*extents[1:]) or not _aligned(extents, factors)):
            whole = Var(loop.name, loop.extent)
            for digit in digits:
                state.derive(digit, Fused(whole, tuple(digits)))
            digits = [whole]
        groups = _divide(state, digits, factors)
    pieces = [state.add_loop(group, loop.role) for group in groups]
    replace_loops(state, [number], pieces)
    return pieces


def _aligned(extents: list[int], factors: Sequence[int]) -> bool:
    """Whether the factors, innermost first, cut no digit but the outermost unevenly."""
    edges = [prod(extents[n:]) for n in range(1, len(extents))]
    cuts = [prod(factors[n:]) for n in range(len(factors))]
    return all(cut % edge == 0 or edge % cut == 0 for cut in cuts for edge in edges)


def _divide(state: State, digits: list[Var], factors: Sequence[int]) -> list[tuple[Var, ...]]:
    """Share out digits among the factors from the inside, cutting those that straddle."""
    groups: list[list[Var]] = [[] for _ in factors]
    left, level = list(map(int, factors)), len(factors) - 1
    for digit in reversed(digits):
        sizes: list[tuple[int, int]] = []
        rest = int(digit.extent)
        while level >= 0 and (rest > 1 or digit is digits[0]):
            size = left[level] if digit is digits[0] else min(rest, left[level])
            if size > 1 or not groups[level]:
                sizes.insert(0, (level, size))
            rest, left[level] = rest // size, left[level] // size
            level -= left[level] == 1
        pieces = [digit]
        if len(sizes) > 1 or sizes[0][1] != int(digit.extent):
            extents = _up_to(digit.extent, [size for _, size in sizes])
            pieces = [Var(f"{digit.name}_{at}", n) for (at, _), n in zip(sizes, extents)]
            state.derive(digit, Split(tuple(pieces)))
        for (at, _), piece in zip(sizes, pieces):
            groups[at].insert(0, piece)
    return [tuple(group) for group in groups]


def _up_to(whole: int, pieces: list[int]) -> list[int]:
    """The extents of a digit's pieces. If it stops at a size, so does the first that runs."""
    if not is_sized(whole):
        return pieces
    first = next(n for n, piece in enumerate(pieces) if piece > 1)
    step = prod(pieces[first + 1 :])
    count = capped(pieces[first], (as_index(whole) + (step - 1)) // step)
    return [*pieces[:first], count, *pieces[first + 1 :]]


def chain_of(state: State, numbers: Sequence[int]) -> tuple[int, ...]:
    """The loops from the outermost of `numbers` to the innermost, which must not branch."""
    if len(set(numbers)) < len(numbers):
        raise Refusal("a loop is given twice", "give each one once")
    inside = state.under(numbers[0])
    block = state.blocks[inside[0]]
    if any(state.under(number) != inside for number in numbers[1:]):
        raise Refusal(
            "the loops do not form a chain around the same blocks",
            "change loops before placing blocks between them",
        )
    depths = [block.loops.index(number) for number in numbers]
    return block.loops[min(depths) : max(depths) + 1]


def reorder_loops(state: State, numbers: Sequence[int]) -> None:
    """Give these loops this order, among the places that they have."""
    chain, wanted = chain_of(state, numbers), iter(numbers)
    replace_loops(state, chain, [next(wanted) if loop in numbers else loop for loop in chain])


def set_kind(state: State, number: int, kind: Kind) -> None:
    state.loops[number] = state.loops[number]._replace(kind=kind)


def clone_digits(state: State, block: Block, depth: int) -> Callable[[int], tuple[Var, list[Var]]]:
    """A way to visit the points that `block` visits in one iteration of its first `depth` loops.

    For an axis it gives a new digit, which shares the outer leaves, and that digit's new leaves.
    """
    outer = set(state.leaves(block.loops[:depth]))

    def places(digit: Var) -> set[bool]:
        """Whether the leaves that matter under a digit are outer ones."""
        how = state.derived.get(digit)
        if how is None:
            return {digit in outer} if digit.extent > 1 else set()
        return set().union(*map(places, how.pieces if isinstance(how, Split) else (how.whole,)))

    def clone(digit: Var, leaves: list[Var]) -> Var:
        found = places(digit)
        if found == {True}:
            return digit
        twin = Var(digit.name, digit.extent)
        if True not in found:
            leaves.append(twin)
            return twin
        how = state.derived[digit]
        if not isinstance(how, Split):
            raise Refusal(
                f"a fused loop of {block.name!r} is cut there, so its region is no box",
                "choose a loop outside or inside all the pieces of that split",
            )
        inner = next(n for n in range(len(how.pieces), -1, -1) if True in places(how.pieces[n - 1]))
        pieces = [clone(piece, leaves) for piece in how.pieces[:inner]]
        if rest := how.pieces[inner:]:
            pieces.append(Var(rest[0].name, volume(piece.extent for piece in rest)))
            leaves.append(pieces[-1])
        state.derive(twin, Split(tuple(pieces)))
        return twin

    def follow(axis: int) -> tuple[Var, list[Var]]:
        leaves: list[Var] = []
        return clone(block.digits[axis], leaves), leaves

    return follow


def axis_loops(state: State, groups: Sequence[Sequence[Var]], keep_unit: bool = True) -> list[int]:
    """A new loop for each axis, over that axis's leaves."""
    wide = [[leaf for leaf in group if leaf.extent > 1] for group in groups]
    return [
        state.add_loop(tuple(group or [Var("unit", 1)])) for group in wide if group or keep_unit
    ]


def block_over_same_points(state: State, leader: Block, depth: int, plain: Block) -> Block:
    """`plain`, whose spatial axes match the leader's, made to visit the leader's points."""
    axes = list(map(clone_digits(state, leader, depth), range(len(leader.digits))))
    digits = tuple(digit for digit, _ in axes)
    own = (*axis_loops(state, [leaves for _, leaves in axes]), *plain.loops[len(plain.digits) :])
    placed_at = leader.loops[depth - 1] if depth else None
    loops = leader.loops[:depth] + own
    return plain._replace(loops=loops, bases=leader.bases, digits=digits, placed_at=placed_at)
