"""Does a stage's integer arithmetic in 16 bits, where its ranges show that nothing is lost.

Users widen bytes to int32 to be safe, which would leave a vector half as many lanes.
"""

from __future__ import annotations

import functools
from dataclasses import replace

import numpy as np

from tunesmith.ir.access import accesses, item_size
from tunesmith.ir.dtypes import DTYPES, is_float
from tunesmith.ir.expr import Const, Expr, Load, Op, walk
from tunesmith.ir.index import Index, bounds, reads_memory
from tunesmith.ir.stage import Stage

# These are right modulo 2**16, so only their results need to fit.
_MODULAR = frozenset({"add", "sub", "mul", "neg", "and", "or", "xor", "select"})
_ORDERED = frozenset({"min", "max", "abs", "floordiv", "mod", "shl", "shr", "lt", "le", "eq", "ne"})


@functools.lru_cache(maxsize=1 << 10)
def in_16_bits(stage: Stage) -> Stage:
    """An elementwise stage on narrow integers with nothing wider in it, or else the same stage."""
    buffers = [*stage.outputs, *(access.buffer for access in accesses(stage))]
    reduces = stage.reducer or (stage.scan and stage.scan.reducer)
    if reduces or any(DTYPES[buffer.dtype].size > 2 for buffer in buffers):
        return stage
    done: dict[Expr, Expr] = {}
    for node in walk(stage.values, stop=lambda node: type(node) is Load or not reads_memory(node)):
        if not isinstance(node, Op) or not reads_memory(node):
            done[node] = node
        elif new := _shrunk(node, [done[arg] for arg in node.args]):
            done[node] = new
        else:
            return stage
    shrunk = replace(stage, values=tuple(done[value] for value in stage.values))
    return shrunk if shrunk.values != stage.values and item_size(shrunk) <= 2 else stage


def _shrunk(node: Op, args: list[Expr]) -> Expr | None:
    """An operation on operands that have been shrunk, if it can be too."""
    parts = [node, *node.args]
    if any(is_float(part.dtype) for part in parts):
        return None
    if not (wide := [part for part in parts if DTYPES[part.dtype].size > 2]):
        return Op(node.name, tuple(args), node.dtype)
    if node.name == "cast" and node not in wide:
        return Op("cast", tuple(args), node.dtype)
    ranges = list(map(bounds, [node] if node.name in _MODULAR else wide))
    low, high = min(low for low, _ in ranges), max(high for _, high in ranges)
    dtype = next(
        (t for t in ("int16", "uint16") if np.iinfo(t).min <= low <= high <= np.iinfo(t).max), None
    )
    if not dtype or node.name not in {"cast", *_MODULAR, *_ORDERED}:
        return None
    if node.name == "cast":
        return _as(args[0], dtype)
    operands = (_as(new, dtype) if old in wide else new for old, new in zip(node.args, args))
    return Op(node.name, tuple(operands), dtype if node in wide else node.dtype)


def _as(node: Expr, dtype: str) -> Expr:
    if type(node) is Const or (type(node) is Index and not node.terms):
        number = int(node.value) if type(node) is Const else bounds(node)[0]
        least = int(np.iinfo(dtype).min)
        return Const((number - least) % (1 << 16) + least, dtype)
    return node if node.dtype == dtype else Op("cast", (node,), dtype)
