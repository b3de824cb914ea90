"""Lays buffers out in one memory, so that those whose lives do not overlap share their bytes."""

from __future__ import annotations

from itertools import count

from tunesmith.ir.expr import Buffer
from tunesmith.ir.sizes import bytes_of, greatest, total
from tunesmith.lower.nodes import Allocate, Body, For, If, buffers_used
from tunesmith.lower.placing import placed, rounded_up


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
    in_turn = dict(sorted(lives.items(), key=lambda item: item[1][0]))
    return placed(in_turn, lambda buffer: rounded_up(bytes_of(buffer), alignment))[0]


def size_of(offsets: dict[Buffer, int]) -> int:
    """The bytes that a layout takes."""
    return greatest([0, *(total((offset, bytes_of(buffer))) for buffer, offset in offsets.items())])
