"""Tells which buffers that are made of constants hold the same bytes, in different schedules."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence

from tunesmith.ir.access import buffers_read
from tunesmith.ir.expr import Buffer, Expr, Load, Var, rewriter
from tunesmith.ir.index import as_index
from tunesmith.ir.simplify import simplify
from tunesmith.lower.memory import Memory
from tunesmith.schedule.region import Span
from tunesmith.schedule.state import State


def contents_of(state: State, buffer: Buffer, memory: Memory) -> Hashable:
    """Equal for equal values in equal places. None unless constants alone give all of them."""
    values = _values(state, buffer)
    if values is None or not all(map(Span.is_all, memory.region, buffer.shape)):
        return None
    places = memory.stored_indices([as_index(axis) for axis in _axes(buffer.shape)])
    return values, tuple(places), memory.strides


def _values(state: State, buffer: Buffer) -> Buffer | None:
    """A buffer that stands for all those with the same definition."""
    if buffer in state.workload.inputs:
        position = state.workload.inputs.index(buffer)
        return _stand_in(position, buffer.shape, buffer.dtype) if buffer.constant else None
    if (writer := state.writer(buffer)) is None:
        return None
    stage = state.blocks[writer].stage
    if stage.scan or stage.where or stage.needed:
        return None
    sources: dict[Buffer, Buffer] = {}
    for source in buffers_read(stage):
        if (found := _values(state, source)) is None:
            return None
        sources[source] = found
    own = stage.axes + stage.reduce_axes
    extents = tuple(axis.extent for axis in own)
    axes: dict[Expr, Expr] = dict(zip(own, map(as_index, _axes(extents))))

    def plain(node: Expr) -> Expr:
        if isinstance(node, Load):
            return simplify(Load(sources[node.buffer], node.indices))
        return axes.get(node) or simplify(node)

    definition = tuple(map(rewriter(plain), stage.values)), stage.reducer, extents
    return _stand_in((definition, stage.outputs.index(buffer)), buffer.shape, buffer.dtype)


@functools.lru_cache(maxsize=1 << 10)
def _stand_in(definition: Hashable, shape: tuple[int, ...], dtype: str) -> Buffer:
    return Buffer("constant", shape, dtype)


@functools.lru_cache(maxsize=1 << 10)
def _axes(extents: tuple[int, ...]) -> Sequence[Var]:
    return [Var(f"i{position}", extent) for position, extent in enumerate(extents)]
