"""float16 and bfloat16 in expressions. Their values are float32 nodes, until they are stored."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tunesmith.ir.dtypes import HALVES
from tunesmith.ir.expr import Const, Expr, Number, Op, walk
from tunesmith.ir.operators import constant


def promoted(kinds: Sequence[str | Number]) -> str:
    """NumPy's common type, in which bfloat16 ranks as float16 and the two give float32."""
    halves = HALVES.intersection(kinds)
    stand_in = "float16" if len(halves) == 1 else "float32"
    dtype = np.result_type(*(stand_in if kind in halves else kind for kind in kinds)).name
    return min(halves) if dtype == "float16" else dtype


def widened(node: Expr) -> Expr:
    """The float32 of a float16 or a bfloat16."""
    if isinstance(node, Const):
        return Const(node.value, "float32")
    return Op("cast", (node,), "float32")


def narrowed(root: Expr, dtype: str) -> Expr:
    """A node rounded to float16 or bfloat16. What only moves such values needs no conversion."""
    done: dict[Expr, Expr] = {}
    for node in walk([root], stop=lambda node: not (type(node) is Op and node.name == "select")):
        match node:
            case Const(value):
                done[node] = constant(value, dtype)
            case Op("cast", (source,), "float32") if source.dtype == dtype:
                done[node] = source
            case Op("select", (test, yes, no), "float32") if yes in done and no in done:
                done[node] = Op("select", (test, done[yes], done[no]), dtype)
    return done.get(root) or Op("cast", (root,), dtype)
