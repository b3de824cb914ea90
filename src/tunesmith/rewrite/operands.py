"""Changes how a product's operands are held, and not what it comes to: their types and padding."""

from __future__ import annotations

import functools
from dataclasses import replace

from tunesmith.ir.dtypes import DTYPES, HALVES, is_float
from tunesmith.ir.expr import Buffer, Const, Expr, Load, Op, Param, Var, rebuilt, rewriter
from tunesmith.ir.index import as_index, bounds
from tunesmith.ir.operators import UNROUNDED, constant
from tunesmith.ir.simplify import TRUE, nonnegative, simplify, substitution
from tunesmith.ir.stage import Stage

# Each float holds every whole number up to this.
_WHOLE = {"bfloat16": 2**8, "float16": 2**11, "float32": 2**24, "float64": 2**53}


def exactly(node: Expr, dtype: str) -> Expr | None:
    """An expression in another type, if that is known to hold each of its values."""
    if node.dtype == dtype:
        return node
    match node:
        case Const(value):
            other = constant(value, dtype)
            return other if repr(constant(other.value, node.dtype).value) == repr(value) else None
        case Op("cast", (source,)) if _holds(node.dtype, source):
            return exactly(source, dtype)
        case Op("select", (test, *arms)) if _is_leaf(arms[0]) or _is_leaf(arms[1]):
            yes, no = (exactly(arm, dtype) for arm in arms)
            return Op("select", (test, yes, no), dtype) if yes and no else None
    return Op("cast", (node,), dtype) if _holds(dtype, node) else None


def _is_leaf(node: Expr) -> bool:
    return isinstance(node, Const | Load)


def _holds(dtype: str, node: Expr) -> bool:
    if is_float(node.dtype):
        return is_float(dtype) and DTYPES[dtype].size > DTYPES[node.dtype].size
    low, high = bounds(node)
    if is_float(dtype):
        return max(-low, high) <= _WHOLE[dtype]
    least, most = bounds(Param(0, dtype))
    return least <= low and high <= most


@functools.lru_cache(maxsize=1 << 8)
def retyped(stage: Stage, readers: tuple[Stage, ...], dtype: str) -> list[Stage] | None:
    """An elementwise stage whose result has another type, and then its readers."""
    (old,), value = stage.outputs, exactly(stage.values[0], dtype)
    if value is None:
        return None
    new = replace(old, dtype=dtype)

    @functools.cache
    def redirect(node: Expr) -> Expr:
        source = node.args[0] if isinstance(node, Op) and node.name == "cast" else node
        if not (isinstance(source, Load) and source.buffer is old):
            return simplify(rebuilt(node, redirect))
        load = Load(new, tuple(map(redirect, source.indices)))
        if node.dtype == dtype:
            return load
        if (
            source is not node
            and node.dtype not in HALVES
            and is_float(dtype) == is_float(old.dtype)
        ):
            return Op("cast", (load,), node.dtype)
        back = Op("cast", (load,), old.dtype)
        return back if source is node else Op("cast", (back,), node.dtype)

    others = (replace(each, values=tuple(map(redirect, each.values))) for each in readers)
    return [replace(stage, outputs=(new,), values=(value,)), *others]


def factors_of(stage: Stage) -> list[Load] | None:
    """The factors of a plain sum of products, if they are reads at plain axes of every term."""
    reducer, value = stage.reducer, stage.values[0]
    if not reducer or len(stage.values) > 1 or reducer.identity[0].value:
        return None
    total, term = (Param(position, value.dtype) for position in (0, 1))
    if reducer.combine[0] is not Op("add", (total, term), value.dtype):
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
    indices = {load.buffer: load.indices for load in factors_of(stage) or ()}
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
        inside = simplify(
            Op("and", (inside, nonnegative(as_index(old.extent) - 1 - as_index(axis))), "bool")
        )
    value = simplify(Op("select", (inside, value, constant(0, buffer.dtype)), buffer.dtype))
    return replace(stage, axes=axes, outputs=(buffer,), values=(value,))
