"""Builds the loop nest that a schedule's state describes, guards and all."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from math import prod

from tunesmith.ir.access import buffers_read
from tunesmith.ir.expr import Buffer, Expr, Load, Op, Var, rewriter
from tunesmith.ir.folding import bounded_terms, within_sizes
from tunesmith.ir.index import Index, as_index, combination, extreme, separated, sizes_in, variables
from tunesmith.ir.precision import in_float64
from tunesmith.ir.proofs import follows
from tunesmith.ir.simplify import FALSE, inequality, nonnegative, simplify, substitution
from tunesmith.ir.sparse import sparsity
from tunesmith.ir.stage import Reducer
from tunesmith.lower.contents import contents_of
from tunesmith.lower.lanes import with_lanes_folded_once
from tunesmith.lower.memory import Memory, accumulator_memory, block_memory, total_memory
from tunesmith.lower.nodes import AllReduce, Body, For, If, LoopTree, Statement, Store
from tunesmith.lower.repeats import with_repeats
from tunesmith.lower.rings import Guards, with_small_rings
from tunesmith.lower.scans import with_plain_scans
from tunesmith.lower.sums import is_long
from tunesmith.lower.sweeps import Sweeps
from tunesmith.schedule.legality import awaited_loops, ring_of
from tunesmith.schedule.region import first_reduce_depth, joint_loops, storage_depth
from tunesmith.schedule.state import Block, State, common_depth
from tunesmith.schedule.threads import reduce_axes


def build_nest(state: State) -> LoopTree:
    """The program of a state, with its buffers in their stored shapes."""
    state, sweeps = with_plain_scans(state)
    state, slides, turns = with_small_rings(state)
    body = with_repeats(
        state, lambda s: partial(_Builder(s, sweeps | slides, turns).level, depth=0)
    )
    workload = state.workload
    return LoopTree(workload.inputs, workload.outputs, body, state.target, workload.sizes)


class _Builder:
    def __init__(self, state: State, sweeps: Sweeps, turns: Guards) -> None:
        self.state, self.sweeps, self.turns = state, sweeps, turns
        self.stored: dict[Buffer, Memory] = {}
        self.tiles: dict[Buffer, Memory] = {}
        self.totals: dict[Buffer, Memory] = {}  # of accumulators that are stored very often
        self.allocations: dict[tuple[int, int], list[Memory]] = {}  # by block and depth
        has_constants = any(buffer.constant for buffer in state.workload.inputs)
        for number, block in state.blocks.items():
            for buffer in block.stage.outputs if block.init_of is None else ():
                if block.accumulator is not None:
                    self.tiles[buffer] = accumulator_memory(state, block, buffer)
                    self._allocate(number, block.depth_of(block.accumulator), self.tiles[buffer])
                    if is_long(block.stage.reducer, _trips(self._outer_steps(block))):
                        depth = first_reduce_depth(state, block)
                        self.totals[buffer] = total_memory(state, block, buffer, depth)
                        self._allocate(number, depth, self.totals[buffer])
                unstored = self._read_from_tile(number) and not self._outer_steps(block)
                if buffer not in state.workload.stored and not unstored:
                    memory, depth = (
                        block_memory(state, number, buffer),
                        storage_depth(state, number),
                    )
                    if not depth and has_constants:
                        memory = replace(memory, contents=contents_of(state, buffer, memory))
                    self.stored[buffer] = memory
                    self._allocate(number, depth, memory)

    def _allocate(self, number: int, depth: int, memory: Memory) -> None:
        self.allocations.setdefault((number, depth), []).append(memory)

    def _read_from_tile(self, number: int) -> bool:
        """Whether a block's finished results are needed only while they are in its accumulator."""
        state, block = self.state, self.state.blocks[number]
        depths = {common_depth(block, state.blocks[n]) for n in state.consumers(number)}
        kept = block.depth_of(block.accumulator)
        return kept > 0 and depths == {kept} and not state.is_output(number)

    def _outer_steps(self, block: Block) -> list[Var]:
        """The digits of the reduce loops outside a block's accumulator."""
        state = self.state
        outer = block.loops[first_reduce_depth(state, block) : block.depth_of(block.accumulator)]
        leaves = state.leaves(loop for loop in outer if state.loops[loop].reduce)
        return [leaf for leaf in leaves if leaf.extent > 1]

    def _is_long(self, block: Block) -> bool:
        """Whether a block's accumulator starts anew in each step, since its sum is so long."""
        own = block.loops[first_reduce_depth(self.state, block) :]
        loops = (self.state.loops[loop] for loop in own)
        terms = prod(loop.extent for loop in loops if loop.reduce and loop.kind != "vectorized")
        return is_long(block.stage.reducer, terms)

    def level(self, numbers: list[int], depth: int) -> Body:
        """What lies under `depth` loops that some blocks share."""
        blocks = self.state.blocks
        body: list[Statement] = []
        for loop, group in groupby(numbers, lambda n: blocks[n].loops[depth : depth + 1] or n):
            members = list(group)
            for number in members:
                body += self._before(number, depth)
            if isinstance(loop, int):
                body += (self._statement(loop),)
            else:
                body += self._loop(loop[0], self.level(members, depth + 1), members, depth)
            for number in members:
                body += self._after(number, depth)
        memories = (
            m for number in numbers for m in self.allocations.get((number, depth), ())[::-1]
        )
        return (*(memory.allocation for memory in memories), *body)

    def _loop(self, number: int, body: Body, members: list[int], depth: int) -> Body:
        loop, block = self.state.loops[number], self.state.blocks[members[0]]
        nest = For(loop.digits, loop.kind, body, loop.reduce, loop.annotations)
        if sweep := self.sweeps.get(loop.digits):
            return (sweep(nest),)
        # Limits from data reach only loops with nothing between them, so lanes fold outside all.
        inner = depth > 0 and self.state.loops[block.loops[depth - 1]].reduce
        return (nest,) if inner and sparsity(block.stage).ranges else with_lanes_folded_once(nest)

    def _before(self, number: int, depth: int) -> Body:
        """The start of a reduction, if it belongs at this depth."""
        state, block = self.state, self.state.blocks[number]
        reducer = block.stage.reducer
        if not reducer or block.init_of is not None or state.init_block(number) is not None:
            return ()
        if depth != (block.depth_of(block.accumulator) or first_reduce_depth(state, block)):
            return ()
        places = self._places(block, tile=block.accumulator is not None)
        start = self._over_tile(number, depth, places, reducer.identity)
        if not (steps := self._outer_steps(block)) or self._is_long(block):
            return start
        resume = self._over_tile(number, depth, places, self._places(block, tile=False))
        return (If(nonnegative(_total(steps) * -1), start, resume),)

    def _after(self, number: int, depth: int) -> Body:
        """The end of an accumulator, if it belongs at this depth."""
        block = self.state.blocks[number]
        if block.accumulator is None or depth != block.depth_of(block.accumulator):
            return ()
        if block.stage.reducer and (axes := reduce_axes(self.state, block)):
            tiles = tuple(self.tiles[output].buffer for output in block.stage.outputs)
            return (AllReduce(tiles, block.stage.reducer, axes), *self._stored(number, depth))
        return self._stored(number, depth)

    def _stored(self, number: int, depth: int) -> Body:
        block = self.state.blocks[number]
        steps, partial_only = self._outer_steps(block), self._read_from_tile(number)
        if partial_only and not steps:
            return ()
        places, tile = self._places(block, tile=False), self._places(block, tile=True)
        store = self._over_tile(number, depth, places, tile)
        store = (If(nonnegative(-1 - _at_last(steps)), store),) if partial_only else store
        return self._carried(number, depth, steps) + store if self._is_long(block) else store

    def _carried(self, number: int, depth: int, steps: list[Var]) -> Body:
        """What adds the result of the earlier steps to an accumulator that started without it."""
        block = self.state.blocks[number]
        reducer, tile = block.stage.reducer, self._places(block, tile=True)
        over_tile, later = partial(self._over_tile, number, depth), nonnegative(_total(steps) - 1)
        assert reducer
        if block.stage.outputs[0] not in self.totals:
            add = over_tile(tile, self._places(block, tile=False), reducer)
            return (If(later, add),) if steps else ()
        indices = [self.state.bindings(block)[axis] for axis in block.stage.axes]
        totals = tuple(self.totals[output].place(indices) for output in block.stage.outputs)
        wide, narrow = (
            tuple(Op("cast", (x,), y.dtype) for x, y in zip(*pair))
            for pair in ((tile, totals), (totals, tile))
        )
        add = over_tile(totals, wide, in_float64(reducer))
        return (If(later, add, over_tile(totals, wide)), *over_tile(tile, narrow))

    def _over_tile(
        self,
        number: int,
        depth: int,
        places: tuple[Load, ...],
        values: tuple[Expr, ...],
        reducer: Reducer | None = None,
    ) -> Body:
        """A store in copies of a block's spatial loops below `depth`."""
        state, block = self.state, self.state.blocks[number]
        spatial = [loop for loop in block.loops[depth:] if not state.loops[loop].reduce]
        guards = self._guards(number, [*block.loops[:depth], *spatial])
        body: Body = (Store(places, values, guards, reducer, spare=self._spare(block)),)
        for loop in map(state.loops.__getitem__, reversed(spatial)):
            body = (For(loop.digits, loop.kind, body),)
        return body

    def _guards(
        self, number: int, loops: Sequence[int], more: Iterable[Index] = ()
    ) -> tuple[Index, ...]:
        state, block = self.state, self.state.blocks[number]
        joint = joint_loops(state, number)
        guards = [*state.guards(n for n in loops if n not in joint), *state.clamps(block), *more]
        guards += self.turns.get(number, ())
        if block.rolling is not None and not state.storage_of(block.stage.outputs[0]).ring:
            window, digit, start = ring_of(state, number)
            step = as_index(digit)
            seen = start.substitute({digit: step - 1}) + window.size
            first = 1 - extreme("min", step, as_index(1))
            guards.append(
                state.bindings(block)[block.stage.axes[window.axis]] - seen + first * window.size
            )
        conditions = dict.fromkeys(map(nonnegative, guards))
        if FALSE in conditions:
            return (as_index(-1),)
        return _needed(list(filter(None, map(inequality, conditions))))

    def _spare(self, block: Block) -> tuple[Index, ...]:
        """The guards on a block's sizes, if each cell past those is of no use to anything."""
        if not self.state.workload.sizes or block.rolling is not None or block.stage.scan:
            return ()
        clamps = (inequality(nonnegative(clamp)) for clamp in self.state.clamps(block))
        return tuple(clamp for clamp in clamps if clamp and sizes_in(clamp))

    def _places(self, block: Block, tile: bool) -> tuple[Load, ...]:
        """Where a block's point goes: into its accumulator, or else into its buffers."""
        bindings = self.state.bindings(block)
        indices = tuple(bindings[axis] for axis in block.stage.axes)
        writer = block if block.init_of is None else self.state.blocks[block.init_of]
        memories = self.tiles if tile else self.stored
        return tuple(
            memories[out].place(indices) if out in memories else Load(out, indices)
            for out in writer.stage.outputs
        )

    def _statement(self, number: int) -> Store:
        state, block = self.state, self.state.blocks[number]
        stage = block.stage
        places = self._places(block, tile=block.accumulator is not None)
        if block.init_of is not None and stage.reducer:
            return Store(places, stage.reducer.identity, self._guards(number, block.loops))

        memories = {b: self.stored[b] for b in buffers_read(stage) if b in self.stored}
        for producer in map(state.blocks.__getitem__, state.producers(number)):
            if 0 < producer.depth_of(producer.accumulator) == common_depth(producer, block):
                memories |= {out: self.tiles[out] for out in producer.stage.outputs}

        def locate(node: Expr) -> Expr:
            if isinstance(node, Load) and node.buffer in memories:
                return memories[node.buffer].place([as_index(index) for index in node.indices])
            return simplify(node)

        bindings = state.bindings(block)
        bind, stored = substitution(bindings), rewriter(locate)
        bounds, values = bounded_terms(stage)
        conditions = (
            bind(c) for c in (*stage.where, *within_sizes(stage), *map(nonnegative, bounds))
        )
        more = [as_index(-1) if c is FALSE else inequality(c) for c in conditions]
        more += [self._for_any_of_a_tile(block, need.substitute(bindings)) for need in stage.needed]
        more.append(_at_last(state.leaves(awaited_loops(state, number))))
        return Store(
            places,
            tuple(stored(bind(value)) for value in values),
            self._guards(number, block.loops, filter(None, more)),
            stage.reducer,
            tuple(bindings[axis] for axis in stage.reduce_axes),
            number in state.atomic,
            self._spare(block),
        )

    def _for_any_of_a_tile(self, block: Block, need: Index) -> Index:
        """What is `>= 0` if `need` is for some point of the unrolled and vector loops."""
        tile = (n for n in block.loops if self.state.loops[n].kind in ("unrolled", "vectorized"))
        fixed, _, high = separated(need, set(self.state.leaves(tile)))
        return fixed + high


def _needed(guards: list[Index]) -> tuple[Index, ...]:
    """Guards, less those that follow from one on a size and the same loops. Each costs a tail."""
    for guard in list(guards):
        others = [other for other in guards if other is not guard and sizes_in(other)]
        if any(variables(other) == variables(guard) and follows(guard, other) for other in others):
            guards.remove(guard)
    return tuple(guards)


def _total(digits: Iterable[Var]) -> Index:
    return combination((as_index(digit), 1) for digit in digits)


def _trips(digits: Iterable[Var]) -> int:
    return prod(digit.extent for digit in digits)


def _at_last(digits: Sequence[Var]) -> Index:
    """What is `>= 0` only when each digit has its last value."""
    return combination((as_index(d) + 1 - as_index(d.extent), 1) for d in digits)
