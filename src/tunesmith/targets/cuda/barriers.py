"""Places a barrier wherever one thread's access must wait for another's.

It runs once shared memory is laid out, since buffers that take turns with some bytes conflict too.
Equal indices prove nothing, as they may not name the thread. Only a store's own place is known to
belong to the thread that runs it.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

from tunesmith.ir.expr import Buffer, Load, walk
from tunesmith.lower.nodes import (
    Allocate,
    Barrier,
    Body,
    For,
    If,
    Statement,
    Store,
    statements,
    stores,
)
from tunesmith.targets.cuda.double_buffers import AheadStore


class _Use(NamedTuple):
    buffer: Buffer
    own: Load | None = None  # the place that it writes, unless it only reads
    ahead: bool = False


class _Ends(NamedTuple):
    """The uses that no barrier parts from what runs before a statement, and from what follows."""

    head: frozenset[_Use] = frozenset()
    tail: frozenset[_Use] = frozenset()


def with_barriers(launch: For, shared: Mapping[Buffer, int]) -> For:
    """A launch with its barriers, given the offsets of its shared buffers."""
    allocations = (each for each in statements(launch.body) if isinstance(each, Allocate))
    written = {place.buffer for store in stores(launch.body) for place in store.places}
    contested = written - {each.buffer for each in allocations if each.scope == "local"}
    return replace(launch, body=_Placer(contested, shared).body(launch.body)[0])


@dataclass(frozen=True, slots=True)
class _Placer:
    contested: set[Buffer]
    shared: Mapping[Buffer, int]

    def body(self, body: Body) -> tuple[Body, _Ends]:
        done: list[Statement] = []
        (head, pending), parted = _Ends(), False
        for statement in body:
            statement, ends = self._statement(statement)
            if self._conflict(pending, ends.head):
                done.append(Barrier())
            if isinstance(statement, Barrier) or self._conflict(pending, ends.head):
                pending, parted = frozenset(), True
            # A barrier further in clears nothing here, since guards may skip its whole loop.
            head, pending = head if parted else head | ends.head, pending | ends.tail
            done.append(statement)
        return tuple(done), _Ends(head, pending)

    def _statement(self, statement: Statement) -> tuple[Statement, _Ends]:
        match statement:
            case Store(places, values):
                loads = (n for n in walk(values) if isinstance(n, Load) and n not in places)
                ahead = isinstance(statement, AheadStore)
                uses = [
                    *(_Use(p.buffer, p, ahead) for p in places),
                    *(_Use(n.buffer) for n in loads),
                ]
                contested = frozenset(use for use in uses if use.buffer in self.contested)
                return statement, _Ends(contested, contested)
            case If(condition, body, otherwise):
                (body, yes), (otherwise, no) = self.body(body), self.body(otherwise)
                return If(condition, body, otherwise), _Ends(yes.head | no.head, yes.tail | no.tail)
            case For():
                body, ends = self.body(statement.body)
                if self._conflict(ends.tail, ends.head):
                    body, ends = (Barrier(), *body), ends._replace(head=frozenset())
                return replace(statement, body=body), ends
        return statement, _Ends()

    def _conflict(self, earlier: frozenset[_Use], later: frozenset[_Use]) -> bool:
        return any(self._race(a, b) for a, b in product(earlier, later) if a.own or b.own)

    def _race(self, a: _Use, b: _Use) -> bool:
        if a.buffer is b.buffer:
            return a.own is not b.own and not a.ahead and not b.ahead
        if a.buffer not in self.shared or b.buffer not in self.shared:
            return False
        return -b.buffer.nbytes < self.shared[b.buffer] - self.shared[a.buffer] < a.buffer.nbytes
