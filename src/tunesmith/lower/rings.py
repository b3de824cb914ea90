"""Fills a chain of rings a few rows at a time, so that each holds only what the next one reads.

A loop's first iteration needs a whole window of each rolling block, and those widen up the chain.
Filled one block after the other, each ring would have to be as large as its window.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tunesmith.ir.access import accesses
from tunesmith.ir.expr import Var
from tunesmith.ir.index import Index, as_index, bounds, extreme, variables
from tunesmith.lower.memory import ring_size
from tunesmith.lower.nodes import For
from tunesmith.lower.sweeps import Sweeps
from tunesmith.schedule.legality import ring_of
from tunesmith.schedule.region import Span, axis_spans, index_span
from tunesmith.schedule.state import State

Guards = dict[int, list[Index]]  # for some blocks, what takes the place of a ring's own guard


class _Ring(NamedTuple):
    axis: int
    size: int  # of the window
    step: int
    end: Index  # of the window

    def newest(self, lag: Index) -> Span:
        """The rows that it computes so many iterations before the present one."""
        return Span(self.end - (lag + 1) * self.step, self.step)


def with_small_rings(state: State) -> tuple[State, Sweeps, Guards]:
    """A state in which loops take some iterations ahead of their first, where that saves memory."""
    sweeps, guards = Sweeps(), Guards()
    loops = dict.fromkeys(block.rolling for block in state.blocks.values())
    for loop in (loop for loop in loops if loop is not None and not state.target.gpu):
        if not (rings := _even_rings(state, loop)):
            continue
        early = max(-(-ring.size // ring.step) for ring in rings.values()) - 1
        turn = Var("turn", early + 1)
        lag = early - as_index(turn)
        sizes = {number: _rows_read(state, loop, number, rings, lag) for number in rings}
        if not all(sizes.values()) or all(sizes[n] >= ring_size(rings[n].size) for n in rings):
            continue
        state = state.copy()
        for number in state.under(loop):
            block, own = state.blocks[number], [lag * -1]
            if ring := rings.get(number):
                row = state.bindings(block)[block.stage.axes[ring.axis]] - ring.newest(lag).start
                own = [row, ring.step - 1 - row]
                for buffer in block.stage.outputs:
                    state.edit_storage(buffer, ring=(ring.axis, sizes[number]))
            guards[number] = [*guards.get(number, ()), *own]
        sweeps[state.loops[loop].digits] = partial(_with_turns, turn=turn)
    return state, sweeps, guards


def _even_rings(state: State, loop: int) -> dict[int, _Ring] | None:
    """The blocks that roll along a loop, if they move evenly and all their producers there do."""
    inside, rings = state.under(loop), dict[int, _Ring]()
    if any(state.loops[outer].reduce for outer in state.path_to(loop)):
        return None
    for number in (number for number in inside if state.blocks[number].rolling == loop):
        window, digit, start = ring_of(state, number)
        uneven = any(digit in variables(atom) for atom in start.terms if atom is not digit)
        if uneven or any(n in inside and n not in rings for n in state.producers(number)):
            return None
        rings[number] = _Ring(window.axis, window.size, start.terms[digit], start + window.size)
    return rings


def _rows_read(state: State, loop: int, number: int, rings: Mapping[int, _Ring], lag: Index) -> int:
    """The size of a block's ring, or 0 if a reader might get ahead of it."""
    block, ring = state.blocks[number], rings[number]
    rows = ring.step
    for consumer in state.consumers(number):
        reader, end = state.blocks[consumer], ring.end
        spans = axis_spans(state, reader, reader.depth_of(loop))
        if theirs := rings.get(consumer):
            spans = spans | {reader.stage.axes[theirs.axis]: theirs.newest(lag)}
            end -= lag * ring.step
        for access in (
            each for each in accesses(reader.stage) if each.buffer in block.stage.outputs
        ):
            read = index_span(access.indices[ring.axis], spans)
            least, most = bounds(end - read.start)
            if least < read.size:
                return 0
            rows = max(rows, most)
    return ring_size(min(rows, ring.size))


def _with_turns(loop: For, turn: Var) -> For:
    """The first iteration takes all the turns, and each other one just the last."""
    first = extreme("min", sum(map(as_index, loop.variables), as_index(0)), as_index(1))
    limits = first * (turn.extent - 1), as_index(turn.extent)
    return replace(loop, body=(For((turn,), "serial", loop.body, limits=limits),))
