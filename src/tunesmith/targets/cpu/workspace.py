"""Plans the workspace, so that buffers whose lives do not overlap share their memory."""

from __future__ import annotations

from dataclasses import dataclass, field

from tunesmith.ir.expr import Buffer
from tunesmith.ir.sizes import greatest, volume
from tunesmith.lower.nodes import Allocate, Body, For, If, Statement, buffers_used
from tunesmith.lower.placing import placed, rounded_up
from tunesmith.target import CACHE_LINE


@dataclass(slots=True)
class Plan:
    """Where each allocation starts, and each statement's room for the allocations inside it.

    An offset counts from the room of the enclosing statement. A parallel loop has such a room for
    each thread, one after the other.
    """

    threads: int
    offsets: dict[Statement, int] = field(default_factory=dict)
    rooms: dict[Statement, int] = field(default_factory=dict)
    calls: dict[Statement, int] = field(default_factory=dict)  # nests that are planned apart

    def add(self, body: Body) -> int:
        """Plan a body, and return the bytes that it needs."""
        lives = _lives(body)
        for position, statement in enumerate(body):
            if statement in self.calls:
                lives[statement] = position, position
            elif isinstance(statement, For | If):
                branches = statement.body, statement.otherwise if isinstance(statement, If) else ()
                if room := greatest(map(self.add, branches)):
                    self.rooms[statement], lives[statement] = room, (position, position)

        offsets, needed = placed(dict(sorted(lives.items(), key=lambda item: item[1])), self._size)
        self.offsets |= offsets
        return needed

    def _size(self, statement: Statement) -> int:
        if isinstance(statement, Allocate):
            return rounded_up(statement.nbytes, CACHE_LINE)
        if statement in self.calls:
            return self.calls[statement]
        shared = isinstance(statement, For) and statement.kind == "parallel"
        return volume((self.rooms[statement], self.threads if shared else 1))


def _lives(body: Body) -> dict[Statement, tuple[int, int]]:
    """For each allocation in the workspace, the first and the last statement that use it."""
    present: dict[Buffer, Allocate] = {}
    lives: dict[Statement, tuple[int, int]] = {}
    for position, statement in enumerate(body):
        if not isinstance(statement, Allocate):
            for buffer in filter(
                present.__contains__, buffers_used((statement,)) if present else ()
            ):
                lives[present[buffer]] = lives.get(present[buffer], (position,))[0], position
        elif statement.scope != "local":
            present[statement.buffer] = statement
    return lives
