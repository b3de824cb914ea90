"""Which reductions lose digits in one accumulator, and how to give them more."""

from __future__ import annotations

from math import prod

from tunesmith.ir.expr import Const, Expr, Op, Param, rewriter, walk
from tunesmith.ir.stage import Reducer, Stage

# So many equal terms in a row lose about 4e-5 of their sum. Fewer would cost matmuls some speed.
LONGEST_CHAIN = 4096


def adds_float32(reducer: Reducer) -> bool:
    """Whether a reducer's totals can come to dwarf its terms in float32."""
    sums = (n for n in walk(reducer.combine) if isinstance(n, Op) and n.name in ("add", "sub"))
    return any(node.dtype == "float32" for node in sums)


def needs_blocks(stage: Stage) -> bool:
    """Whether a stage's terms are too many to go into its results one by one."""
    terms = prod(axis.extent for axis in stage.reduce_axes)
    return terms > LONGEST_CHAIN and stage.reducer is not None and adds_float32(stage.reducer)


def in_float64(reducer: Reducer) -> Reducer:
    """The same reducer, with float64 in place of float32."""

    def widen(node: Expr) -> Expr:
        match node:
            case Const(value, "float32"):
                return Const(value, "float64")
            case Param(position, "float32"):
                return Param(position, "float64")
            case Op(name, args, "float32"):
                return Op(name, args, "float64")
        return node

    identity = tuple(x for x in map(widen, reducer.identity) if isinstance(x, Const))
    return Reducer(identity, tuple(map(rewriter(widen), reducer.combine)))
