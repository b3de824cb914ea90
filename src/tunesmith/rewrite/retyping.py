"""Changes the type in which an operand is held, and not what it comes to."""

from __future__ import annotations

import functools
from dataclasses import replace

from tunesmith.ir.dtypes import DTYPES, HALVES, is_float
from tunesmith.ir.expr import Const, Expr, Load, Op, Param, rebuilt
from tunesmith.ir.index import bounds
from tunesmith.ir.operators import constant
from tunesmith.ir.simplify import simplify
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
