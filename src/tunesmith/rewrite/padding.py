"""Lengthens the axes of a product with zeros, which do not change what it comes to."""

from __future__ import annotations

import functools
from dataclasses import replace

from tunesmith.ir.expr import Buffer, Expr, Load, Op, Var, rewriter
from tunesmith.ir.index import as_index
from tunesmith.ir.operators import UNROUNDED, constant
from tunesmith.ir.simplify import TRUE, both, nonnegative, simplify, substitution
from tunesmith.ir.stage import Stage
from tunesmith.rewrite.factors import summing


def factor_loads(stage: Stage) -> list[Load] | None:
    """The factors of a plain sum of products, if they are reads at plain axes of every term."""
    value = stage.values[0]
    if stage.reducer != summing(value.dtype):
        return None
    if not (isinstance(value, Op) and value.name in ("mul", UNROUNDED)):
        return None
    bare = [x.args[0] if isinstance(x, Op) and x.name == "cast" else x for x in value.args]
    axes: dict[Expr, int] = {as_index(axis): axis.extent for axis in stage.axes + stage.reduce_axes}
    terms = {as_index(axis) for axis in stage.reduce_axes if axis.extent > 1}
    loads = [
        x
        for x in bare
        if isinstance(x, Load) and tuple(map(axes.get, x.indices)) == x.buffer.shape
        if terms.issubset(x.indices)
    ]
    return loads if len({load.buffer for load in loads}) == 2 else None


@functools.lru_cache(maxsize=1 << 8)
def padded(
    stage: Stage, operands: tuple[Stage, ...], readers: tuple[Stage, ...], extents: tuple[int, ...]
) -> list[Stage]:
    """A sum of products over longer axes, its operands with zeros there, and its readers."""
    old = stage.axes + stage.reduce_axes
    axes = {as_index(axis): Var(axis.name, n) for axis, n in zip(old, extents) if axis.extent > 1}
    indices = {load.buffer: load.indices for load in factor_loads(stage) or ()}
    indices[stage.outputs[0]] = tuple(map(as_index, stage.axes))

    def longer(index: Expr) -> Var:
        return axes.get(as_index(index)) or Var("unit", 1)

    buffers = {
        b: replace(b, shape=tuple(longer(i).extent for i in at)) for b, at in indices.items()
    }

    def redirect(node: Expr) -> Expr:
        moved = isinstance(node, Load) and Load(buffers.get(node.buffer, node.buffer), node.indices)
        return moved or node

    grown = substitution({axis: as_index(longer(axis)) for axis in old})
    rank, new = len(stage.axes), tuple(map(longer, old))
    values = tuple(grown(rewriter(redirect)(value)) for value in stage.values)
    result = (buffers[stage.outputs[0]],)
    return [
        replace(stage, axes=new[:rank], reduce_axes=new[rank:], outputs=result, values=values),
        *(_with_zeros(each, buffers[each.outputs[0]]) for each in operands),
        *(replace(each, values=tuple(map(rewriter(redirect), each.values))) for each in readers),
    ]


def _with_zeros(stage: Stage, buffer: Buffer) -> Stage:
    # Bounds that follow from the shorter axes hold only under the condition.
    axes = tuple(Var(axis.name, n) for axis, n in zip(stage.axes, buffer.shape))
    value = substitution(dict(zip(stage.axes, map(as_index, axes))))(stage.values[0])
    inside = TRUE
    for old, axis in zip(stage.axes, axes):
        inside = both(inside, nonnegative(as_index(old.extent) - 1 - as_index(axis)))
    value = simplify(Op("select", (inside, value, constant(0, buffer.dtype)), buffer.dtype))
    return replace(stage, axes=axes, outputs=(buffer,), values=(value,))
