"""Reduces across threads: by shuffles within each warp, and then through shared memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import gcd, prod

from tunesmith.ir.expr import Buffer, Expr, Load, Op, Var
from tunesmith.ir.folding import folded
from tunesmith.ir.index import Index, as_index, combination
from tunesmith.ir.simplify import TRUE, nonnegative
from tunesmith.lower.nodes import (
    Allocate,
    AllReduce,
    Barrier,
    Body,
    For,
    Statement,
    Store,
    rewritten,
    statements,
)
from tunesmith.targets.cuda.threads import threads_of

WARP = 32
# `shuffle(x, bit)` is the `x` of the thread of the same warp whose number differs in that bit.
SHUFFLE = "shuffle"
# `result(sums, n)` is one of what a thread gets from the instruction of a tile.
RESULT = "result"
# Longer loops stay loops, which takes a tile out of the registers.
MAX_UNROLLED = 32


def with_shuffles(launch: For) -> For:
    """A launch with its `AllReduce` statements spelt out."""

    def change(statement: Statement) -> Body:
        if isinstance(statement, AllReduce):
            return _all_reduce(statement, threads_of(launch))
        return (statement,)

    return replace(launch, body=rewritten(launch.body, change))


def is_collective(body: Body) -> bool:
    """Whether a body holds a statement that threads must reach together."""
    return any(
        isinstance(each, Barrier) or (isinstance(each, Store) and _takes_a_warp(each.values[0]))
        for each in statements(body)
    )


def _takes_a_warp(node: Expr) -> bool:
    return isinstance(node, Op) and node.name in (SHUFFLE, RESULT)


def _all_reduce(fold: AllReduce, threads: Sequence[Var]) -> Body:
    element = Var("element", fold.buffers[0].shape[0])
    totals = _at(fold.buffers, as_index(element))
    theirs = _at([Buffer(f"{b.name}_other", (1,), b.dtype) for b in fold.buffers], as_index(0))
    steps: list[Statement] = []
    # Threads that fold different things, parts that are left to fold, and who holds one of those.
    groups: list[tuple[Index, int]] = []
    parts: list[tuple[Index, int]] = []
    leads: list[Index] = []
    stride = 1
    for axis in threads:
        number = as_index(axis)
        if axis.name in fold.axes:
            width = gcd(axis.extent, max(WARP // stride, 1)) if stride.bit_count() == 1 else 1
            for bit in range(width.bit_length() - 1):
                values = tuple(Op(SHUFFLE, (x, as_index(stride << bit)), x.dtype) for x in totals)
                steps += Store(theirs, values), Store(totals, folded(fold.reducer, totals, theirs))
            parts.append((number // width, axis.extent // width))
            leads.append(number % width * -1)
        else:
            groups.append((number, axis.extent))
        stride *= axis.extent
    body = (
        _over(element, (*(_allocate(x.buffer, "local") for x in theirs), *steps)) if steps else ()
    )
    if (count := prod(extent for _, extent in parts)) == 1:
        return body

    # Neighbouring groups take neighbouring words, and a group's threads all read the same one.
    group, others = _number(groups), prod(extent for _, extent in groups)
    size = element.extent * count * others
    shared = [Buffer(f"{b.name}_warps", (size,), b.dtype) for b in fold.buffers]

    def slots(part: Index) -> tuple[Load, ...]:
        return _at(shared, (as_index(element) * count + part) * others + group)

    later = Var("part", count - 1)
    guards = tuple(lead for lead in leads if nonnegative(lead) is not TRUE)
    take = Store(totals, folded(fold.reducer, totals, slots(as_index(later) + 1)))
    return (
        *(_allocate(buffer, "shared") for buffer in shared),
        *body,
        *_over(element, (Store(slots(_number(parts)), totals, guards),)),
        *_over(element, (Store(totals, slots(as_index(0))), *_over(later, (take,)))),
    )


def _number(digits: Sequence[tuple[Index, int]]) -> Index:
    """The number that some digits spell, given with their extents, the fastest first."""
    extents = [extent for _, extent in digits]
    return combination((digit, prod(extents[:n])) for n, (digit, _) in enumerate(digits))


def _at(buffers: Sequence[Buffer], index: Index) -> tuple[Load, ...]:
    return tuple(Load(buffer, (index,)) for buffer in buffers)


def _allocate(buffer: Buffer, scope: str) -> Allocate:
    return Allocate(buffer, scope, (1,))


def _over(variable: Var, body: Body) -> Body:
    kind = "unrolled" if variable.extent <= MAX_UNROLLED else "serial"
    return (For((variable,), kind, body),) if variable.extent > 1 else body
