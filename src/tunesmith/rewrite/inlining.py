"""Puts one stage's expression into another's."""

from __future__ import annotations

import functools
from dataclasses import replace

from tunesmith.ir.expr import Expr, Load, Op, rewriter, walk
from tunesmith.ir.index import ZERO, as_index
from tunesmith.ir.simplify import simplify, substitution
from tunesmith.ir.stage import Stage

# Inlining a chain of stencils grows an expression exponentially. These keep it within what
# Python's stack and LLVM take in their stride.
MAX_NODES = 20_000
MAX_DEPTH = 220


def _after_check(value: Expr, index: Expr) -> Expr:
    """`value`, made to depend on the run-time check of an index, which it might ignore."""
    for atom in as_index(index).terms:
        if isinstance(atom, Op) and atom.name == "checked":
            value = Op("select", (Op("eq", (atom, ZERO), "bool"), value, value), value.dtype)
    return value


@functools.lru_cache(maxsize=1 << 10)
def inlined(consumer: Stage, producer: Stage) -> Stage | None:
    """`consumer`, computing what it read from `producer`; or None if that would be too large."""

    def expand(node: Expr) -> Expr:
        if isinstance(node, Load) and node.buffer in producer.outputs:
            value = producer.values[producer.outputs.index(node.buffer)]
            value = substitution(dict(zip(producer.axes, map(as_index, node.indices))))(value)
            return functools.reduce(_after_check, node.indices, value)
        return simplify(node)

    return within_limits(replace(consumer, values=tuple(map(rewriter(expand), consumer.values))))


def within_limits(stage: Stage) -> Stage | None:
    """A rewritten stage, unless it has grown too large."""
    depths: dict[Expr, int] = {}
    for node in walk(stage.values):
        depths[node] = 1 + max(map(depths.__getitem__, node.operands), default=0)
    return None if len(depths) > MAX_NODES or max(depths.values()) > MAX_DEPTH else stage
