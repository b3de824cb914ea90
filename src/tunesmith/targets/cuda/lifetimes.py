"""Lays buffers out in one memory, so that those whose lives do not overlap share their bytes."""

from __future__ import annotations

from itertools import count

from tunesmith.ir.expr import Buffer
from tunesmith.lower.nodes import Allocate, Body, For, If, buffers_used


def lay_out(body: Body, scope: str, alignment: int) -> dict[Buffer, int]:
    """The offset in bytes of each buffer of a scope that a body allocates and uses."""
    lives: dict[Buffer, tuple[int, int]] = {}
    clock = count()

    def visit(body: Body) -> None:
        # A buffer lives through all of each statement that uses it, since loops come round again.
        own = {s.buffer for s in body if isinstance(s, Allocate) and s.scope == scope}
        for statement in body:
            first = next(clock)
            if isinstance(statement, For | If):
                visit(statement.body)
                visit(statement.otherwise if isinstance(statement, If) else ())
            for buffer in filter(own.__contains__, buffers_used((statement,)) if own else ()):
                lives[buffer] = lives.get(buffer, (first,))[0], next(clock)

    visit(body)
    return packed(lives, alignment)


def packed(lives: dict[Buffer, tuple[int, int]], alignment: int) -> dict[Buffer, int]:
    """Offsets for buffers with these first and last times. Each takes the first gap that fits."""
    offsets: dict[Buffer, int] = {}
    for buffer in sorted(lives, key=lambda each: lives[each][0]):
        start = 0
        alive = (other for other in offsets if lives[other][1] >= lives[buffer][0])
        for other in sorted(alive, key=offsets.__getitem__):
            if start + buffer.nbytes <= offsets[other]:
                break
            start = offsets[other] + other.nbytes + -other.nbytes % alignment
        offsets[buffer] = start
    return offsets


def size_of(offsets: dict[Buffer, int]) -> int:
    """The bytes that a layout takes."""
    return max((offset + buffer.nbytes for buffer, offset in offsets.items()), default=0)
