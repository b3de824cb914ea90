"""Runs the loop IR a point at a time, and stops at faults that a kernel could get away with."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np

from tunesmith.ir.expr import Buffer, Const, Expr, Load, Op, Param, Size, Var
from tunesmith.ir.index import Index
from tunesmith.ir.operators import Array, apply
from tunesmith.ir.sizes import Values, value_at
from tunesmith.lower.nodes import Allocate, Body, For, If, LoopTree, Store

Place = tuple[int, ...]
# For each parallel or vector loop that is running: which run of it this is, and which iteration.
Thread = tuple[tuple[int, int], ...]


class Fault(Exception):
    """A program broke a rule of the loop IR, which is a bug in whatever made it."""


@dataclass(slots=True)
class _Cell:
    """An element that has been written."""

    value: Any
    writer: Thread
    terms: frozenset[Place] = frozenset()  # those of a reduction that the value holds
    readers: set[Thread] = field(default_factory=set)


def interpret(
    program: LoopTree, inputs: Sequence[Array], sizes: Values | None = None
) -> list[Array]:
    """The outputs of a program, before or after flattening.

    Raises `Fault` for an access out of bounds, a read before a write, a term counted twice, a race
    or an output left unwritten, and `IndexError` if an index read from data is out of range.
    """
    machine = _Machine(sizes or {})
    for buffer, array in zip(program.inputs, inputs, strict=True):
        elements = np.ndenumerate(np.reshape(array, machine.shape(buffer)))
        machine.memory[buffer] = {place: _Cell(value, ()) for place, value in elements}
    machine.memory |= {buffer: {} for buffer in program.outputs}
    machine.run(program.body)
    return [machine.contents(buffer) for buffer in program.outputs]


class _Machine:
    def __init__(self, sizes: Values) -> None:
        self.sizes = sizes
        self.memory: dict[Buffer, dict[Place, _Cell]] = {}
        self.variables: dict[Var, int] = {}
        self.thread: Thread = ()
        self.runs = itertools.count()
        self.known: dict[Expr, Any] = {}  # the values of the statement in hand

    def shape(self, buffer: Buffer) -> Place:
        return tuple([value_at(extent, self.sizes) for extent in buffer.shape])

    def contents(self, buffer: Buffer) -> Array:
        cells = self.memory[buffer]
        if missing := prod(self.shape(buffer)) - len(cells):
            raise Fault(f"{missing} elements of {buffer.name} are never written")
        values = [cells[place].value for place in sorted(cells)]
        return np.array(values, buffer.dtype).reshape(self.shape(buffer))

    def run(self, body: Body) -> None:
        for statement in body:
            self.known = {}
            match statement:
                case Store():
                    if all(self._value(guard) >= 0 for guard in statement.guards):
                        self._store(statement)
                case If(condition, yes, no):
                    self.run(yes if self._value(condition) else no)
                case Allocate(buffer):
                    self.memory[buffer] = {}
                case For():
                    self._loop(statement)
        for statement in body:
            if isinstance(statement, Allocate):
                self.memory.pop(statement.buffer, None)

    def _loop(self, loop: For) -> None:
        ranges = [range(value_at(variable.extent, self.sizes)) for variable in loop.variables]
        if loop.limits:
            ranges = [range(*map(self._value, loop.limits))]
        # The lanes of a reduce loop are folded by a tree, so they may share their destination.
        concurrent = loop.kind == "parallel" or (loop.kind == "vectorized" and not loop.reduce)
        outer, variables, run = self.thread, self.variables, next(self.runs)
        for iteration, values in enumerate(itertools.product(*ranges)):
            self.variables = variables | dict(zip(loop.variables, values))
            self.thread = (*outer, (run, iteration)) if concurrent else outer
            self.run(loop.body)
        self.thread, self.variables = outer, variables

    def _store(self, store: Store) -> None:
        values = [self._value(value) for value in store.values]
        terms: frozenset[Place] = frozenset()
        # Atomic updates take turns, and nothing else uses their places while they run.
        outer, self.thread = self.thread, () if store.atomic else self.thread
        if store.reducer:
            cells = [self._read(place) for place in store.places]
            terms = cells[0].terms
            if term := tuple(map(self._value, store.term)):
                if term in terms:
                    raise Fault(f"term {term} of {store.places[0].buffer.name} is counted twice")
                terms |= {term}
            operands = zip([cell.value for cell in cells] + values, store.places * 2)
            self.known |= {Param(n, place.dtype): x for n, (x, place) in enumerate(operands)}
            values = [self._value(value) for value in store.reducer.combine]
        elif isinstance(source := store.values[0], Load):
            terms = self._read(source).terms  # a partial result on its way to or from a tile
        for load, value in zip(store.places, values):
            cells_of, place = self.memory[load.buffer], self._place(load)
            if old := cells_of.get(place):
                self._check_order(load.buffer, place, [old.writer, *old.readers])
            cells_of[place] = _Cell(value, self.thread, terms)
        self.thread = outer

    def _place(self, load: Load) -> Place:
        place = tuple([int(self._value(index)) for index in load.indices])
        if not all(0 <= index < extent for index, extent in zip(place, self.shape(load.buffer))):
            raise Fault(f"{load.buffer.name}{list(place)} is out of bounds of {load.buffer.shape}")
        return place

    def _read(self, load: Load) -> _Cell:
        place = self._place(load)
        cell = self.memory[load.buffer].get(place)
        if cell is None:
            raise Fault(f"{load.buffer.name}{list(place)} is read before it is written")
        self._check_order(load.buffer, place, [cell.writer])
        cell.readers.add(self.thread)
        return cell

    def _check_order(self, buffer: Buffer, place: Place, earlier: list[Thread]) -> None:
        for thread in earlier:
            if any(a == b and i != j for (a, i), (b, j) in zip(thread, self.thread)):
                raise Fault(f"two iterations race for {buffer.name}{list(place)}")

    def _value(self, node: Expr) -> Any:
        if isinstance(node, Var):
            return self.variables[node]
        if isinstance(node, Index):
            return node.const + sum([int(self._value(a)) * n for a, n in node.terms.items()])
        if node not in self.known:
            self.known[node] = self._compute(node)
        return self.known[node]

    def _compute(self, node: Expr) -> Any:
        match node:
            case Const(value, dtype):
                return np.asarray(value, dtype)
            case Size():
                return np.asarray(value_at(node, self.sizes), "int64")
            case Load():
                return self._read(node).value
            case Op("select", (condition, yes, no)):
                return self._value(yes if self._value(condition) else no)
            case Op("tabled", (lookup, _)):
                return self._value(lookup)
            case Op("checked", args):
                index, extent = (int(self._value(arg)) for arg in args)
                return range(extent)[index]
            case Op(name, args, dtype):
                return apply(name, [self._value(arg) for arg in args], dtype)
        raise Fault(f"{node} is used outside a reducer")
