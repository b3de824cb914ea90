"""Tells whether two workloads are one computation, and how near their sizes are."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from math import log2, prod

from tunesmith.ir.expr import Buffer, Const, Expr, Load, Op, Param, Var, walk
from tunesmith.ir.stage import Stage
from tunesmith.ir.workload import Workload

_COMMUTATIVE = frozenset({"add", "mul", "min", "max", "and", "or", "xor", "eq", "ne"})

# Arithmetic on axes without its numbers: each term's pattern, and whether it is added.
Terms = frozenset[tuple[int, bool]]


def similarity(workload: Workload, other: Workload) -> float:
    """From 0 for another computation, up to 1 for the same one with the same extents."""
    if _pattern(workload) != _pattern(other):
        return 0.0
    gaps = [
        abs(log2(a.extent / b.extent))
        for one, two in zip(workload.stages, other.stages)
        for a, b in zip(one.axes + one.reduce_axes, two.axes + two.reduce_axes)
    ]
    return 1 / (1 + sum(gaps) / max(len(gaps), 1))


def unlikeness(workload: Workload, other: Workload) -> float:
    """How far apart any two workloads are, in what decides which schedules are good."""
    return sum(abs(log2(a / b)) for a, b in zip(_build(workload), _build(other)))


def _build(workload: Workload) -> tuple[float, ...]:
    arrays, stages = workload.inputs + workload.outputs, workload.stages
    elements = sum(prod(buffer.shape) for buffer in arrays)
    return (
        elements**0.5,
        sum(buffer.nbytes for buffer in arrays) / elements,
        1 + workload.flops / elements,
        len(stages),
        1 + sum(len(stage.reduce_axes) for stage in stages),
        1 + max(len(stage.axes) for stage in stages),
    )


@functools.lru_cache(maxsize=32)
def _pattern(workload: Workload) -> Hashable:
    """A workload's operations, types, reducers and accesses, without its names and numbers.

    Sizes also enter as constants: a mean's divisor, a border, a stride. So no constant counts.
    The stages are those that were written, since simplifying them depends on their sizes.
    """
    buffers: dict[Buffer, int] = {}  # numbered as they are met
    stages = tuple(_stage_pattern(stage, buffers) for stage in workload.stages)
    return stages, frozenset(buffers[output] for output in workload.outputs)


def _stage_pattern(stage: Stage, buffers: dict[Buffer, int]) -> Hashable:
    axes = {axis: position for position, axis in enumerate(stage.axes + stage.reduce_axes)}
    roots = (*stage.values, *(stage.reducer.combine if stage.reducer else ()))
    patterns: dict[Expr, int] = {}  # hashes, so that a shared operand is not compared twice
    sums: dict[Expr, Terms] = {}  # of the integers that depend on no data
    borders: set[Expr] = set()  # conditions that only keep such integers within a range
    for node in walk(roots):
        operands = [patterns[operand] for operand in node.operands]
        match node:
            case Var():
                pattern = hash(("axis", axes[node]))
            case Param(position, dtype):
                pattern = hash(("param", position, dtype))
            case Load(buffer):
                pattern = hash((buffers.setdefault(buffer, len(buffers)), buffer.dtype, *operands))
            case Op("select", (condition, _, Const())) if condition in borders:
                pattern = operands[1]  # Whether an edge needs filling depends on the sizes.
            case Op(name, _, dtype):
                pattern = hash((name, dtype, *(sorted if name in _COMMUTATIVE else list)(operands)))
            case _:
                pattern = hash(("constant", node.dtype))
        is_index = node.dtype == "int64" and not isinstance(node, Load | Param)
        if is_index and all(operand in sums for operand in node.operands):
            sums[node] = _terms(node, pattern, [sums[operand] for operand in node.operands])
            pattern = hash(sums[node])
        if _is_border(node, sums, borders):
            borders.add(node)
        patterns[node] = pattern
    outputs = tuple((buffers.setdefault(item, len(buffers)), item.dtype) for item in stage.outputs)
    return len(stage.axes), len(axes), outputs, tuple(patterns[root] for root in roots)


def _is_border(node: Expr, sums: dict[Expr, Terms], borders: set[Expr]) -> bool:
    """Whether a condition bounds sums of axes by numbers, as `i + k < n` does and `j < i` not."""
    match node:
        case Op("and", (a, b)):
            return a in borders and b in borders
        case Op("lt" | "le", (a, b)) if a in sums and b in sums:
            return len({added for _, added in sums[a] | _negated(sums[b])}) <= 1
    return False


def _negated(terms: Terms) -> Terms:
    return frozenset((term, not added) for term, added in terms)


def _terms(node: Expr, pattern: int, operands: Sequence[Terms]) -> Terms:
    """An offset of 0 or a stride of 1 is often not written, so neither leaves a trace."""
    match node:
        case Const():
            return frozenset()
        case Op("add"):
            return operands[0] | operands[1]
        case Op("sub"):
            return operands[0] | _negated(operands[1])
        case Op("neg"):
            return _negated(operands[0])
        case Op("mul", (Const(factor), _) | (_, Const(factor))):
            terms = operands[0] | operands[1]
            return terms if factor >= 0 else _negated(terms)
    return frozenset({(pattern, True)})
