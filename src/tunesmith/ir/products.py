"""Decides which products go into their sums unrounded, as fused multiply-adds.

A product that is rounded in one use and not in another has two values, and `x * s - max(x * s)`
can then be far above 0. So a product is fused only if all that might equal it are fused too, in
every stage. Schedules never change this choice: a stage's result is rounded, inlined or not.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from tunesmith.ir.dtypes import is_float
from tunesmith.ir.expr import Buffer, Const, Expr, Load, Op, Param, walk
from tunesmith.ir.index import as_index, reads_memory
from tunesmith.ir.operators import UNROUNDED
from tunesmith.ir.scans import inner_reduction
from tunesmith.ir.sparse import chosen_term
from tunesmith.ir.stage import Stage

_COMMUTATIVE = frozenset({"add", "sub", "mul", "min", "max"})  # up to the sign


def with_fused_products(stages: Sequence[Stage]) -> tuple[Stage, ...]:
    """Stages in normal form, with `UNROUNDED` for each product that is to be fused."""
    nodes = [list(walk(stage.values)) for stage in stages]
    kinds = _kinds(stages, nodes)
    rounded: set[int] = set()
    pairs = []
    for stage, parts in zip(stages, nodes):
        inner = inner_reduction(stage)  # A scan's results come before the terms of its sums.
        results, stage = (stage.values[: len(stage.outputs)], inner) if inner else ((), stage)
        stored = [*results, *_stored(stage)]
        rounded.update(kinds[value] for value in stored if _is_product(value))
        terms = zip(stage.values, stage.reducer.identity if stage.reducer else ())
        chosen = {value for value, zero in terms if chosen_term(value, zero)}
        chosen -= {*stored, *(operand for node in parts for operand in node.operands)}
        for node in (node for node in parts if node not in chosen):
            products = [kinds[operand] for operand in node.operands if _is_product(operand)]
            if not (isinstance(node, Op) and node.name in ("add", "sub")):
                rounded.update(products)
            elif len(products) == 2:
                pairs.append(products)
    # A sum takes only one product unrounded.
    for first, second in sorted(pairs, key=lambda pair: pair[0] != pair[1]):
        if second not in rounded:
            rounded.add(first)

    done: dict[Expr, Expr] = {}
    for node in (node for parts in nodes for node in parts):
        operands = tuple(done[operand] for operand in node.operands)
        if _is_product(node) and kinds[node] not in rounded:
            done[node] = Op(UNROUNDED, operands, node.dtype)
        else:
            done[node] = node if operands == node.operands else node.with_operands(operands)
    return tuple(replace(s, values=tuple(done[value] for value in s.values)) for s in stages)


def _is_product(node: Expr) -> bool:
    """Products of axes are left out, as they must round as they did in the proofs of bounds."""
    return type(node) is Op and node.name == "mul" and is_float(node.dtype) and reads_memory(node)


def _stored(stage: Stage) -> Iterator[Expr]:
    """A stage's values, but for the terms of plain sums."""
    combine = stage.reducer.combine if stage.reducer else ()
    nodes, count = list(walk(combine)), len(combine)
    for position, value in enumerate(stage.values):
        term = Param(count + position, value.dtype)
        users = [node for node in nodes for operand in node.operands if operand is term]
        if len(users) != 1 or term in combine or getattr(users[0], "name", "") != "add":
            yield value


def _kinds(stages: Sequence[Stage], nodes: Sequence[Sequence[Expr]]) -> dict[Expr, int]:
    """A number for each node, the same for those that are spelt alike but for axes and signs.

    An elementwise stage counts as its expression.
    """
    loads = (node for parts in nodes for node in parts if isinstance(node, Load))
    varying = {(x.buffer, d) for x in loads for d, i in enumerate(x.indices) if as_index(i).terms}
    numbers: dict[Hashable, int] = {}
    kinds: dict[Expr, int] = {}
    computed: dict[Buffer, int] = {}

    def kind_of(node: Expr) -> int:
        spelling: Hashable = "axes"
        match node:
            case Const(value):
                spelling = abs(value)
            case Load(buffer) if buffer in computed:
                return computed[buffer]
            case Load(buffer, indices):
                spelling = buffer, *(i for d, i in enumerate(indices) if (buffer, d) not in varying)
            case Op("neg", (operand,)):
                return kinds[operand]
            case Op(name, args, dtype) if reads_memory(node):
                parts = [kinds[arg] for arg in args]
                spelling = name, dtype, *(sorted(parts) if name in _COMMUTATIVE else parts)
        return numbers.setdefault(spelling, len(numbers))

    for stage, parts in zip(stages, nodes):
        for node in parts:
            kinds[node] = kind_of(node)
        if not (stage.reducer or stage.scan or stage.mark):
            computed[stage.outputs[0]] = kinds[stage.values[0]]
    return kinds
