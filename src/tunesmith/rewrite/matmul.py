"""States any contraction as a batch of matmuls, whose operands are stages of their own."""

from __future__ import annotations

import functools
from collections import defaultdict
from itertools import combinations
from math import prod

from tunesmith.ir.access import accesses, divisors
from tunesmith.ir.bounds import is_inside
from tunesmith.ir.expr import Buffer, Expr, Load, Op, Var, rebuilt, walk
from tunesmith.ir.index import Index, as_index, has_check, reads_memory, variables
from tunesmith.ir.operators import UNROUNDED
from tunesmith.ir.simplify import simplify, substitution
from tunesmith.ir.sizes import digit_of, is_sized, number, volume
from tunesmith.ir.stage import Stage

Group = list[Var]


@functools.lru_cache(maxsize=1 << 8)
def matmul_stages(stage: Stage, name: str) -> list[Stage] | None:
    """The operands, their product and the stage that reshapes that; or None for no contraction.

    The product's axes are a batch, rows and columns, and it has one reduce axis. An operand has
    the batch, the rows and the terms, or else the batch, the terms and the columns.
    """
    digits, joined, parted = _digits(stage)
    values = tuple(map(substitution(joined), stage.values))
    if not (groups := _groups(Stage(name, stage.axes, (), values, stage.reduce_axes), digits)):
        return None
    groups.append(list(stage.reduce_axes))
    b, m, n, k = axes = [Var(a, volume(d.extent for d in g)) for a, g in zip("bmnk", groups)]
    ungroup = substitution(
        {
            digit: digit_of(as_index(axis), [d.extent for d in group], position)
            for axis, group in zip(axes, groups)
            for position, digit in enumerate(group)
        }
    )
    operands: list[Stage] = []

    @functools.cache
    def split(node: Expr) -> Expr:
        rows, columns = (not variables(node).isdisjoint(group) for group in groups[1:3])
        if not reads_memory(node):
            return ungroup(node)
        if (rows and columns) or (isinstance(node, Op) and node.name == UNROUNDED):
            return simplify(rebuilt(node, split))
        own = (b, k, n) if columns else (b, m, k)
        label = f"{name}_{'right' if columns else 'left'}{len(operands)}"
        buffer = Buffer(label, tuple(axis.extent for axis in own), node.dtype)
        operands.append(Stage(label, own, (buffer,), (ungroup(node),)))
        return simplify(Load(buffer, tuple(map(as_index, own))))

    if _is_lazy(values, *groups[1:3]):
        return None
    terms = tuple(map(split, values))
    shape = (b.extent, m.extent, n.extent)
    results = tuple(Buffer(f"{out.name}_matmul", shape, out.dtype) for out in stage.outputs)
    place = tuple(number([parted[d] for d in g], [d.extent for d in g]) for g in groups[:3])
    return [
        *operands,
        Stage(name, (b, m, n), results, terms, (k,), stage.reducer),
        Stage(stage.name, stage.axes, stage.outputs, tuple(Load(r, place) for r in results)),
    ]


def _digits(stage: Stage) -> tuple[Group, dict[Var, Index], dict[Var, Index]]:
    """The spatial axes, with those cut in two that count groups; and each in the others' terms."""
    joined: dict[Var, Index] = {}
    parted: dict[Var, Index] = {}
    for axis in (axis for axis in stage.axes if axis.extent > 1):
        sizes = (n for n in divisors(stage).get(axis, ()) if axis.extent % n == 0)
        if 1 < (size := max(sizes, default=1)) < axis.extent and not is_sized(axis.extent):
            high, low = Var(axis.name, axis.extent // size), Var(axis.name, size)
            joined[axis] = as_index(high) * size + as_index(low)
            parted |= {high: as_index(axis) // size, low: as_index(axis) % size}
        else:
            parted[axis] = as_index(axis)
    return list(parted), joined, parted


def _groups(stage: Stage, digits: Group) -> list[Group] | None:
    """The batch, the rows and the columns, of which no read uses both of the last two."""
    reads = [frozenset().union(*map(variables, read.indices)) for read in accesses(stage)]
    alike = defaultdict[frozenset[int], Group](list)
    for digit in digits:
        alike[frozenset(n for n, used in enumerate(reads) if digit in used)].append(digit)
    pairs = [(alike[a], alike[b]) for a, b in combinations(alike, 2) if a and b and not a & b]
    if not pairs:
        return None
    pair = max(pairs, key=lambda pair: min(prod(d.extent for d in group) for group in pair))
    rows, columns = sorted(pair, key=lambda group: digits.index(group[-1]))
    return [[digit for digit in digits if digit not in rows + columns], rows, columns]


def _is_lazy(values: tuple[Expr, ...], rows: Group, columns: Group) -> bool:
    """Whether a choice that stays in the product keeps an operand from a bad read."""
    choices = [
        node
        for node in walk(values)
        if isinstance(node, Op) and node.name == "select"
        if not variables(node).isdisjoint(rows) and not variables(node).isdisjoint(columns)
    ]
    loads = (node for node in walk(choices) if isinstance(node, Load))
    return any(has_check(load) or not is_inside(load) for load in loads)
