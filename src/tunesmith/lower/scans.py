"""Turns each scan into plain blocks: reductions, and the block that uses their totals."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import prod

from tunesmith.ir.expr import Expr, Load, Param, Var, rewriter, walk
from tunesmith.ir.folding import folded
from tunesmith.ir.index import Index, as_index, reads_memory, separated, variables
from tunesmith.ir.scans import inner_reduction, moves, stepped
from tunesmith.ir.simplify import FALSE, TRUE, nonnegative, substitution
from tunesmith.ir.stage import Stage
from tunesmith.lower.sweeps import Sweeps, by_diagonals, skewed
from tunesmith.schedule.ordering import Sweep, live_steps, sweep_of
from tunesmith.schedule.region import first_reduce_depth
from tunesmith.schedule.state import Block, State, common_depth, fresh

# Up to so many totals at a time are local.
MAX_LOCAL_TOTALS = 256


def with_plain_scans(state: State) -> tuple[State, Sweeps]:
    """A state to lower, whose scans keep only their live steps, and the loops yet to be changed."""
    plain, sweeps = state.copy() if state.workload.scans else state, Sweeps()
    for number in state.workload.scans:
        block = state.blocks[number]
        sweep = sweep_of(state, block)
        for buffer in set(block.stage.outputs) - state.workload.stored:
            plain.edit_storage(buffer, ring=live_steps(state, number, buffer))
        if sweep.diagonal is not None:
            sweeps[state.loops[block.loops[sweep.diagonal]].digits] = by_diagonals
        if sweep.skew:
            sweeps[state.loops[block.loops[-2]].digits] = partial(skewed, skew=sweep.skew)
        if inner := inner_reduction(block.stage):
            _part(plain, number, inner, sweep)
    return plain, sweeps


def _part(state: State, number: int, inner: Stage, sweep: Sweep) -> None:
    """Put a scan's reductions before it: one for all of a tile, and some for each of its points."""
    block = state.blocks[number]
    stage, depth = (
        block.stage,
        first_reduce_depth(state, block) if sweep.tile is None else sweep.tile,
    )
    assert stage.scan and inner.reducer
    # A reduction's axes count steps, so they run forwards even where the scan's do not.
    steps = stepped(stage, {axis: as_index(axis) for axis in stage.axes})
    far = [] if sweep.tile is None else _earlier_tiles(state, block, inner, depth)
    settled, forwards = max(sweep.settled, depth), substitution(steps)
    turns, rest = (
        [loop for loop in loops if not state.loops[loop].reduce]
        for loops in (block.loops[depth:settled], block.loops[settled:])
    )
    outer = (*block.loops[:depth], *(state.add_loop(state.loops[n].digits) for n in turns))

    def copies(loops: Sequence[int]) -> Iterator[int]:
        """Loops that no two blocks share, though they run alike."""
        for loop in loops:
            state.loops[new := state.new_number()] = state.loops[loop]
            yield new

    def totals(part: Block, where: Sequence[Index], tile: Sequence[int]) -> list[Expr]:
        outputs = tuple(replace(total) for total in inner.outputs)
        values, tests = tuple(map(forwards, inner.values)), map(forwards, map(nonnegative, where))
        own = replace(inner, outputs=outputs, values=values, where=tuple(tests))
        shared = common_depth(part, state.blocks[number])
        state.insert(state.new_number(), part._replace(stage=own), number, shared, after=False)
        if prod(state.loops[loop].extent for loop in tile) <= MAX_LOCAL_TOTALS:
            for total in outputs:
                state.edit_storage(total, scope="local")
        return [Load(total, tuple(steps.values())) for total in outputs]

    state.edit(number, loops=(*outer, *rest), reduce_digits=())
    whole = block._replace(loops=(*block.loops[:depth], *copies(block.loops[depth:])))
    whole = _with_registers(state, whole) if far else whole
    found: Sequence[Expr] = totals(whole, far, turns + rest)
    for position, test in enumerate(far):
        digits = fresh(stage.reduce_axes)
        terms = (state.add_loop((digit,), "reduce") for digit in digits)
        near = block._replace(loops=(*outer, *terms, *copies(rest)), reduce_digits=digits)
        found = folded(inner.reducer, found, totals(near, [*far[:position], -1 - test], rest))

    use = rewriter(lambda node: found[node.position] if isinstance(node, Param) else node)
    results, scan = tuple(map(use, stage.values[: len(stage.outputs)])), stage.scan
    state.edit(
        number,
        stage=replace(stage, values=results, reduce_axes=(), scan=replace(scan, reducer=None)),
    )


def _with_registers(state: State, block: Block) -> Block:
    """A reduction with an accumulator, since a tile's points will index its totals in a loop."""
    depth = first_reduce_depth(state, block)
    tile = (state.loops[loop] for loop in block.loops[depth:] if not state.loops[loop].reduce)
    if prod(loop.extent for loop in tile) > MAX_LOCAL_TOTALS:
        return block
    unit = state.add_loop((Var("unit", 1),))
    return block._replace(
        loops=(*block.loops[:depth], unit, *block.loops[depth:]), accumulator=unit
    )


def _earlier_tiles(state: State, block: Block, inner: Stage, depth: int) -> list[Index]:
    """What is all `>= 0` only for terms whose reads of the scan lie outside the present tile.

    Any side of the tile would be right for a read. The one that its terms approach is the best.
    """
    stage, bindings, tile = block.stage, state.bindings(block), state.leaves(block.loops[depth:])
    assert stage.scan
    directions, found = dict(stage.scan.order), dict[Index, None]()
    for load in walk(inner.values):
        if not isinstance(load, Load) or load.buffer not in stage.outputs:
            continue
        gaps = []
        for n, (axis, at) in enumerate(zip(stage.axes, map(as_index, load.indices))):
            fixed, low, high = separated(bindings[axis], set(tile))
            gap = fixed + low - 1 - at if directions.get(n, 1) > 0 else at - 1 - (fixed + high)
            gaps += [gap] * (moves(stage.scan.reads, n) and not reads_memory(at))
        tests = {gap: nonnegative(gap.substitute(bindings)) for gap in gaps}
        if TRUE not in tests.values():
            gaps = [gap for gap in gaps if tests[gap] is not FALSE] or [as_index(-1)]
            found[min(gaps, key=lambda gap: variables(gap).isdisjoint(stage.reduce_axes))] = None
    return list(found)
