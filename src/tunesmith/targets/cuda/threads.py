"""Turns each root nest into the program of one thread.

Bound loops disappear. Their digits become parts of the thread's coordinates, and a loop that is
shorter than its axis becomes a guard on the stores inside. So every thread runs every other loop,
and a barrier is safe between any two statements.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import gcd

from tunesmith.ir.expr import Buffer, Expr, Load, Var, rewriter
from tunesmith.ir.index import ZERO, Index, as_index, buffers_in, product, variables
from tunesmith.ir.simplify import TRUE, nonnegative, simplify
from tunesmith.ir.sizes import digit_of, greatest, not_negative, number, volume
from tunesmith.lower.limits import or_else
from tunesmith.lower.nodes import (
    Allocate,
    AllReduce,
    Body,
    For,
    If,
    Statement,
    Store,
    statements,
    stores,
)
from tunesmith.schedule.state import (
    BLOCK_AXES,
    BOUND,
    THREAD_AXES,
    VIRTUAL_AXES,
    Kind,
)

AXES = BLOCK_AXES + THREAD_AXES


def thread_program(nest: For) -> tuple[list[Allocate], For]:
    """A flat nest's buffers in the workspace, and the nest as one parallel loop over `AXES`."""
    loops = [each for each in statements((nest,)) if isinstance(each, For)]
    axes = {
        axis: Var(axis, greatest([_extent(loop) for loop in loops if loop.kind == axis] or [1]))
        for axis in AXES
    }
    tests = [end for loop in loops for end in loop.limits or ()]
    tests += [guard for store in stores((nest,)) for guard in store.guards]
    threads = _Threads(axes, {buffer for test in tests for buffer in buffers_in(test)})
    body = threads.body(nest.body, ())
    return threads.in_workspace, For(tuple(axes.values()), "parallel", body)


def threads_of(launch: For) -> tuple[Var, ...]:
    """A thread's x, y and z within its block."""
    return launch.variables[len(BLOCK_AXES) :]


def _extents(loop: For) -> list[int]:
    """Those of a loop's digits. A grid follows the sizes, but a block keeps all its threads."""
    return [(not_negative if loop.kind in BLOCK_AXES else int)(d.extent) for d in loop.variables]


def _extent(loop: For) -> int:
    return volume(_extents(loop))


def _number(loops: list[For]) -> Index:
    digits = [as_index(digit) for loop in loops for digit in loop.variables]
    return number(digits, [extent for loop in loops for extent in _extents(loop)])


@dataclass(frozen=True, slots=True)
class _Slices:
    """A buffer with a copy for each iteration of some loops, side by side or interleaved."""

    buffer: Buffer
    stride: int
    start: Index
    scope: str


class _Threads:
    def __init__(self, axes: dict[Kind, Var], limits: set[Buffer]) -> None:
        self.axes = axes
        self.limits = limits  # which idle threads need too, since they run every loop
        self.in_workspace: list[Allocate] = []
        self.slices: dict[Buffer, _Slices] = {}
        self.joint: dict[For, set[Buffer]] = {}

    def body(self, body: Body, around: tuple[For, ...]) -> Body:
        return tuple(new for statement in body for new in self._statement(statement, around))

    def _statement(self, statement: Statement, around: tuple[For, ...]) -> Body:
        match statement:
            case For(digits, kind, body) if kind in BOUND:
                self.joint[statement] = set() if kind in BLOCK_AXES else _joint(statement)
                return self.body(body, (*around, statement) if digits else around)
            case For(body=body, limits=limits):
                if limits:
                    start, stop = (as_index(self._limit(end, around)) for end in limits)
                    statement = replace(statement, limits=(start, stop))
                return (replace(statement, body=self.body(body, around)),)
            case If(condition, body, otherwise):
                condition = self._limit(condition, around)
                return (If(condition, self.body(body, around), self.body(otherwise, around)),)
            case Allocate(buffer):
                return self._allocate(statement, self._apart(buffer, around))
            case AllReduce(buffers):
                return (replace(statement, buffers=tuple(self.slices[b].buffer for b in buffers)),)
            case Store(places):
                return (self._store(statement, self._apart(places[0].buffer, around)),)
        return (statement,)

    def _limit(self, node: Expr, around: tuple[For, ...]) -> Expr:
        """What a loop or a branch goes by. Only data's limits make that differ among threads."""
        return self._rewriter({loop.kind: loop for loop in around if loop.kind in AXES})(node)

    def _apart(self, buffer: Buffer, around: tuple[For, ...]) -> list[For]:
        """The bound loops whose iterations do different things to a buffer."""
        return [loop for loop in around if buffer not in self.joint[loop]]

    def _allocate(self, allocation: Allocate, loops: list[For]) -> Body:
        """Room for each block and thread that the buffer's own memory does not keep apart."""

        def bound(kinds: tuple[Kind, ...]) -> list[For]:
            return [loop for loop in loops if loop.kind in kinds]

        old, scope = allocation.buffer, allocation.scope
        threads = THREAD_AXES * (scope != "local")
        outer = bound(BLOCK_AXES * (scope == "global") + VIRTUAL_AXES + threads[1:])
        inner = bound(threads[:1])  # so that a warp touches neighbouring words
        copies, stride = (volume(map(_extent, each)) for each in (outer, inner))
        new = replace(old, shape=(volume((copies, old.shape[0], stride)),))
        start = product(_number(outer), as_index(old.shape[0])) * stride + _number(inner)
        self.slices[old] = _Slices(new, stride, start, scope)
        if scope != "global":
            return (Allocate(new, scope, (1,)),)
        self.in_workspace.append(Allocate(new, scope, (1,)))
        return ()

    def _store(self, store: Store, loops: list[For]) -> Statement:
        real = {loop.kind: loop for loop in loops if loop.kind in AXES}
        kept = (self.slices.get(place.buffer) for place in store.places)
        local = [bool(each and each.scope == "local") for each in kept]
        guards = list(store.guards)
        for kind, axis in self.axes.items():
            # Where no loop shares out the work, each thread fills its own, and the first all else.
            if kind in real or not all(local):
                used = as_index(_extent(real[kind]) if kind in real else 1)
                guards.append(used - 1 - as_index(axis))
        rewrite = self._rewriter(real)
        places = tuple(place for place in map(rewrite, store.places) if isinstance(place, Load))
        tests = (coarse(as_index(rewrite(guard))) for guard in guards)
        done: Statement = Store(
            places,
            tuple(map(rewrite, store.values)),
            tuple(dict.fromkeys(test for test in tests if nonnegative(test) is not TRUE)),
        )
        if isinstance(done, Store) and store.places[0].buffer in self.limits:
            done = Store(places, (or_else(map(nonnegative, done.guards), done.values[0], ZERO),))
        for loop in reversed(loops):
            for digit in reversed(loop.variables) if loop.kind in VIRTUAL_AXES else ():
                done = For((digit,), "unrolled", (done,))
        return done

    def _rewriter(self, loops: dict[Kind, For]) -> Callable[[Expr], Expr]:
        values: dict[Var, Index] = {
            digit: digit_of(as_index(self.axes[kind]), _extents(loop), position)
            for kind, loop in loops.items()
            for position, digit in enumerate(loop.variables)
        }

        def change(node: Expr) -> Expr:
            if isinstance(node, Load) and (kept := self.slices.get(node.buffer)):
                index = as_index(node.indices[0]) * kept.stride + kept.start.substitute(values)
                return Load(kept.buffer, (index,))
            return values.get(node, ZERO) if node in values else simplify(node)

        return rewriter(change)


def _joint(loop: For) -> set[Buffer]:
    """The buffers inside a loop that get the same contents in each of its iterations."""
    inside = list(stores(loop.body))
    written = {place.buffer for store in inside for place in store.places}
    joint = {each.buffer for each in statements(loop.body) if isinstance(each, Allocate)}
    limits: dict[Store, list[Index]] = {store: [] for store in inside}
    for each in statements(loop.body):
        if isinstance(each, For) and each.limits:
            for store in stores(each.body):
                limits[store] += each.limits
    while True:
        before = len(joint)
        for store in inside:
            nodes = (*store.places, *store.values, *store.guards, *limits[store])
            if any(
                not variables(node).isdisjoint(loop.variables)
                or not joint.issuperset(written.intersection(buffers_in(node)))
                for node in nodes
            ):
                joint.difference_update(place.buffer for place in store.places)
        if len(joint) == before:
            return joint


def coarse(guard: Index) -> Index:
    """A guard without the terms that are too small to change its sign, such as a vector's lane."""
    sizes = sorted(map(abs, guard.terms.values()))
    for first in range(len(sizes) - 1, 0, -1):
        quotient = guard // gcd(*sizes[first:])
        if quotient.terms.keys() < guard.terms.keys():
            return quotient
    return guard
