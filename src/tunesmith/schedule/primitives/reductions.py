"""Primitives that say where a reduction starts, and where its partial results are kept."""

from __future__ import annotations

from tunesmith.ir.dtypes import DTYPES
from tunesmith.ir.expr import Op, Param, Var
from tunesmith.ir.index import ZERO, as_index, variables
from tunesmith.ir.precision import needs_blocks
from tunesmith.ir.stage import Stage
from tunesmith.rewrite.factoring import factored_axes, factored_stages
from tunesmith.schedule.base import BlockArg, Integer, ScheduleBase, primitive
from tunesmith.schedule.legality import check_block, check_kinds
from tunesmith.schedule.nest import block_over_same_points
from tunesmith.schedule.primitives.caches import add_follower
from tunesmith.schedule.refusal import Refusal, legal_loops
from tunesmith.schedule.region import first_reduce_depth
from tunesmith.schedule.state import Block, State, fresh, part_of
from tunesmith.schedule.trace import Handle


class Reductions(ScheduleBase):
    def _reduction(self, number: int) -> Block:
        block = self._state.blocks[number]
        if not block.stage.reducer:
            raise Refusal("it is not a reduction", "choose a block that has reduce loops")
        if block.accumulator is not None or self._state.init_block(number) is not None:
            raise Refusal(
                "accumulate_at or decompose_reduction has fixed where it starts",
                "rfactor comes before either, and a block takes only one of them",
            )
        return block

    def _depth_among(self, block: Block, loop: Handle, first: int, last: int) -> int:
        """The position of a loop, which must be one of the block's from `first` to `last`."""
        number = self._loop(loop)
        if number not in block.loops[first : last + 1]:
            legal = legal_loops(self._state.loops[n].name for n in block.loops[first : last + 1])
            raise Refusal(f"it cannot start at loop {self._state.loops[number].name}", legal)
        return block.loops.index(number)

    @primitive
    def decompose_reduction(self, block: BlockArg, loop: Handle) -> Handle:
        """Move the initialisation into a block of its own, just before `loop`, and return that.

        No reduce loop may lie outside `loop`. Without this call, the initialisation comes just
        before the outermost reduce loop.

        Before:                             After `decompose_reduction(B, i)`:
            for i in range(4):                  for i in range(4):
                B[i] = 0                            B[i] = 0
                for k in range(8):              for i, k in grid(4, 8):
                    B[i] += A[i, k]                 B[i] += A[i, k]
        """
        state, number = self._state, self._stage_block(block)
        found = self._reduction(number)
        if found.rolling is not None:
            raise Refusal(
                "it writes to a ring", "call this before rolling_buffer, or leave that out"
            )
        first, last = found.depth_of(found.placed_at), first_reduce_depth(state, found)
        return self._decompose(number, self._depth_among(found, loop, first, last))

    def _decompose(self, number: int, depth: int) -> Handle:
        state, found = self._state, self._state.blocks[number]
        name = state.unused_name(f"{found.name}_init")
        init = block_over_same_points(
            state, found, depth, Block(name, found.stage, (), (), (), init_of=number)
        )
        added = state.new_number()
        state.insert(added, init, number, depth, after=False)
        check_kinds(state, [number])
        return self._handle("block", added)

    @primitive
    def update_atomically(self, block: BlockArg) -> Handle:
        """Have threads fold their terms in by atomic instructions, in no fixed order.

        Reduce loops may then be parallel, or bound to any axis. The initialisation gets a nest of
        its own, whose block is returned.

        Before:                             After `update_atomically(B)`:
            B[()] = 0                           B[()] = 0
            for k in range(8):                  for k in range(8):
                B[()] += A[k]                       atomic B[()] += A[k]
        """
        state, number = self._state, self._stage_block(block)
        found = self._reduction(number)
        if not _has_instruction(found.stage):
            raise Refusal(
                "only sums, extremes and bitwise folds of 32 or 64 bits can be atomic",
                "rfactor gives private copies",
            )
        if needs_blocks(found.stage):
            raise Refusal("so long a sum would lose digits in float32", "sum it in float64")
        if any(state.loops[loop].kind != "serial" for loop in found.loops):
            raise Refusal("its loops are marked already", "call this before binding them")
        state.atomic |= {number}
        return self._decompose(number, 0)

    @primitive
    def accumulate_at(self, block: BlockArg, loop: Handle) -> None:
        """Keep the tile that a reduction updates under `loop` in a local accumulator.

        If the tile's loops are unrolled or vectorised, it stays in registers. It starts from the
        identity on the first step of any reduce loops outside, and from the stored partial result
        on later ones. An elementwise consumer that is moved to the same loop with
        `reverse_compute_at` reads the accumulator, on the last step only.

        Before:                             After `accumulate_at(C, i)`:
            C[...] = 0                          for k_0, i in grid(2, 4):
            for k_0, i in grid(2, 4):               C_tile[0] = 0 if k_0 == 0 else C[i]
                for k_1 in range(8):                for k_1 in range(8):
                    C[i] += A[i, k_0, k_1]              C_tile[0] += A[i, k_0, k_1]
                                                    C[i] = C_tile[0]
        """
        state, number = self._state, self._stage_block(block)
        found = self._reduction(number)
        first = max(found.depth_of(found.placed_at) - 1, 0)
        depth = self._depth_among(found, loop, first, len(found.loops))
        state.edit(number, accumulator=found.loops[depth])
        check_block(state, number)
        check_kinds(state, [number])

    @primitive
    def rfactor(self, loop: Handle, factor_axis: Integer) -> Handle:
        """Make a reduce loop spatial, by giving each of its iterations a partial result.

        The partial results get a new axis at `factor_axis`. The block that is returned computes
        them in the old loops. The old handle becomes the block that folds them.

        Before:                             After `rfactor(k_1, 0)`:
            for k_0, k_1 in grid(8, 4):         for k_0, k_1 in grid(8, 4):
                B[()] += A[k_0 * 4 + k_1]           B_rf[k_1] += A[k_0 * 4 + k_1]
                                                for k_1 in range(4):
                                                    B[()] += B_rf[k_1]
        """
        state, factored = self._state, self._loop(loop)
        found, inside = state.loops[factored], state.under(factored)
        if not found.reduce or found.kind != "serial":
            loops = map(state.loops.__getitem__, state.blocks[inside[0]].loops)
            legal = (each.name for each in loops if each.reduce and each.kind == "serial")
            raise Refusal(f"loop {found.name} is not a serial reduce loop", legal_loops(legal))
        number = inside[0]
        block = state.blocks[number]
        outermost = block.loops[min(first_reduce_depth(state, block), block.loops.index(factored))]
        if len(state.under(outermost)) > 1:
            raise Refusal("other blocks lie in its reduce loops", "rfactor before placing them")
        if self._reduction(number).rolling is not None:
            raise Refusal(
                "it writes to a ring", "call this before rolling_buffer, or leave that out"
            )
        rank, axis = len(block.digits), self._integer(factor_axis, "factor_axis")
        if not -rank - 1 <= axis <= rank:
            raise Refusal(f"factor_axis is {axis}", f"it must be from {-rank - 1} to {rank}")
        axis %= rank + 1

        partials, fold, digit, reduce_digits = _factor(state, block, factored, axis)
        bases = (*block.bases[:axis], ZERO, *block.bases[axis:])
        digits = (*block.digits[:axis], digit, *block.digits[axis:])
        partial = Block(
            partials.name, partials, block.loops, bases, digits, reduce_digits, block.placed_at
        )
        added = add_follower(state, number, partial, fold)
        # The fold takes the old number, so that handles go on meaning the finished result.
        swap = {number: added, added: number}
        state.blocks = {swap.get(n, n): b for n, b in state.blocks.items()}
        state.edit(number, name=block.name, annotations=block.annotations)
        return self._handle("block", added)


def _has_instruction(stage: Stage) -> bool:
    match stage.reducer and stage.reducer.combine:
        case (Op("add" | "min" | "max" | "and" | "or" | "xor", (Param(a), Param(b)), dtype),):
            return a != b and DTYPES[dtype].size >= 4
    return False


def _factor(
    state: State, block: Block, factored: int, position: int
) -> tuple[Stage, Stage, Var, tuple[Var, ...]]:
    """The partial stage, the stage that folds it, and the former's new spatial and reduce digits.

    The block's reduce loops get those new digits, so that the old guards no longer apply to them.
    """
    stage, loop = block.stage, state.loops[factored]
    own = block.loops[first_reduce_depth(state, block) :]
    others = [n for n in own if state.loops[n].reduce and n != factored]
    leaves = state.leaves(others)
    sizes = [(loop.name, loop.extent), *((leaf.name, leaf.extent) for leaf in leaves)]
    axis, *reduce_axes = axes = factored_axes(stage, *sizes)
    renamed = dict(zip(leaves, map(as_index, reduce_axes)))
    renamed |= {digit: part_of(as_index(axis), loop.digits, digit) for digit in loop.digits}
    values = tuple(state.value(digit).substitute(renamed) for digit in block.reduce_digits)
    guards = (g for g in state.guards(block.loops) if not variables(g).isdisjoint(renamed))
    name = state.unused_name(f"{block.name}_rf")
    partials, fold = factored_stages(
        stage, name, axes, position, values, tuple(guard.substitute(renamed) for guard in guards)
    )

    (digit,) = fresh([axis])
    state.loops[factored] = loop._replace(digits=(digit,), role="spatial")
    for other in others:
        state.loops[other] = state.loops[other]._replace(digits=fresh(state.loops[other].digits))
    return partials, fold, digit, tuple(state.leaves(others))
