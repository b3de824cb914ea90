"""Parts a scan that reduces into a reduction and the block that uses its totals."""

from __future__ import annotations

from dataclasses import replace
from math import prod

from tunesmith.ir.expr import Expr, Load, Param, rewriter
from tunesmith.ir.index import as_index
from tunesmith.ir.scans import inner_reduction, stepped
from tunesmith.ir.simplify import substitution
from tunesmith.schedule.region import first_reduce_depth
from tunesmith.schedule.state import State

# Up to so many totals at a time are local.
MAX_LOCAL_TOTALS = 256


def with_reductions_apart(state: State) -> State:
    """A state to lower, in which the two blocks share the loops outside the reduction."""
    for number, block in list(state.blocks.items()):
        if not (inner := inner_reduction(stage := block.stage)):
            continue
        state, depth = state.copy(), first_reduce_depth(state, block)
        tile = [loop for loop in block.loops[depth:] if not state.loops[loop].reduce]
        # The reduction's axes count steps, so they run forwards even where the scan's do not.
        steps = stepped(stage, {axis: as_index(axis) for axis in stage.axes})
        totals = [Load(total, tuple(steps.values())) for total in inner.outputs]

        def total_of(node: Expr, totals: list[Load] = totals) -> Expr:
            return totals[node.position] if isinstance(node, Param) else node

        results = tuple(map(rewriter(total_of), stage.values[: len(stage.outputs)]))
        reduction = replace(inner, values=tuple(map(substitution(steps), inner.values)))
        state.insert(state.new_number(), block._replace(stage=reduction), number, 0, after=False)
        scan = stage.scan and replace(stage.scan, reducer=None)
        state.edit(
            number,
            stage=replace(stage, values=results, reduce_axes=(), scan=scan),
            loops=(*block.loops[:depth], *tile),
            reduce_digits=(),
        )
        local = prod(state.loops[loop].extent for loop in tile) <= MAX_LOCAL_TOTALS
        for total in inner.outputs if local else ():
            state.edit_storage(total, scope="local")
    return state
