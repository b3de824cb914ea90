"""Lowers tensorized loops. They stay scalar loops, which an emitter takes as one whole.

So every pass that asks what a program reads or writes is right for them as it stands.
"""

from __future__ import annotations

from dataclasses import replace
from functools import reduce

from tunesmith.errors import ScheduleError
from tunesmith.intrinsics.matching import match
from tunesmith.ir.expr import Const, Expr, Load, Op, Var, rewriter, walk
from tunesmith.ir.index import bounds, separated, variables
from tunesmith.ir.simplify import both, nonnegative
from tunesmith.lower.nodes import Body, For, If, LoopTree, Statement, Store, rewritten
from tunesmith.schedule.nest import reorder_loops, replace_loops, set_kind
from tunesmith.schedule.state import State
from tunesmith.schedule.tiles import TENSORIZED, Tile, marked_loops, tile_of

TILE = "tile"  # the annotation that holds a tensorized loop's `Tile`


def with_plain_tiles(state: State, lanes: bool) -> State:
    """A copy of a state whose tensorized loops are unrolled, for `build_nest`.

    With `lanes`, the last spatial one is a vector loop. Accumulators start and end in such loops.
    """
    state = state.copy()
    for number in state.intrinsics:
        tile, marked = tile_of(state, number), marked_loops(state, state.blocks[number])
        # With the reduce loops first, a sum starts outside the tile.
        order = sorted(marked, key=lambda loop: not state.loops[loop].reduce)
        reorder_loops(state, order)
        for loop in order:
            set_kind(state, loop, "unrolled")
        wide = [n for n in order if state.loops[n].extent > 1 and not state.loops[n].reduce]
        if lanes and wide:
            *rows, lane = (digit for digit in state.loops[wide[-1]].digits if digit.extent > 1)
            pieces = [state.add_loop((digit,)) for digit in (*rows, lane)]
            replace_loops(state, wide[-1:], pieces)
            for piece in pieces:
                set_kind(state, piece, "vectorized" if piece == pieces[-1] else "unrolled")
            order[0] = pieces[0] if order[0] == wide[-1] else order[0]
        state.loops[order[0]] = state.loops[order[0]]._replace(annotations={TILE: tile})
    return state


def with_intrinsics(program: LoopTree) -> LoopTree:
    """Those loops as one tensorized loop. They stay for the tiles that a guard cuts."""
    return replace(program, body=rewritten(program.body, _tensorized))


def operands(store: Store) -> list[Expr]:
    """What stands for each input of the intrinsic, in the store of a tensorized loop."""
    marks = (n for n in walk(store.values) if isinstance(n, Op) and n.name == "operand")
    return [mark.args[0] for mark in sorted(marks, key=lambda mark: bounds(mark.args[1]))]


def _tensorized(loop: Statement) -> Body:
    if not isinstance(loop, For) or not isinstance(tile := loop.annotations.get(TILE), Tile):
        return (loop,)
    store: Statement = loop
    own = set[Var]()
    while isinstance(store, For) and not store.limits and len(store.body) == 1:
        own.update(store.variables)
        (store,) = store.body
    if not isinstance(store, Store):
        raise ScheduleError(f"data would cut short the loops of {tile.intrinsic.name}")

    inner = set(tile.digits)
    cutting = [guard for guard in store.guards if not inner.isdisjoint(variables(guard))]
    whole = [fixed + low for fixed, low, _ in (separated(guard, inner) for guard in cutting)]
    guards = (*(guard for guard in store.guards if guard not in cutting), *whole)
    update = replace(store, values=(_marked(tile, store),), guards=guards)
    digits = tuple(digit for digit in tile.digits if digit in own)
    done = For(digits, TENSORIZED, (update,), annotations={TILE: tile})
    if not cutting:
        return (done,)
    test = reduce(both, map(nonnegative, whole))
    return (If(test, (done,), (replace(loop, annotations={}),)),)


def _marked(tile: Tile, store: Store) -> Expr:
    """A store's value as the intrinsic spells it, with a mark on each operand."""
    found = match(tile.intrinsic, store.values, store.reducer, tile.digits)
    inputs = tile.intrinsic.computes.inputs

    def mark(node: Expr) -> Expr:
        if not isinstance(node, Load):
            return node
        position = Const(inputs.index(node.buffer), "int32")
        return Op("operand", (found[node.buffer], position), node.dtype)

    return rewriter(mark)(tile.intrinsic.stage.values[0])
