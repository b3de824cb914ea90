"""Primitives that state a computation in another way, before its loops are shaped."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from tunesmith.ir.index import has_check
from tunesmith.ir.sizes import is_sized
from tunesmith.ir.stage import Stage
from tunesmith.rewrite.common import with_common_stage
from tunesmith.rewrite.grouping import grouped
from tunesmith.rewrite.narrowing import narrowed
from tunesmith.rewrite.siblings import merged
from tunesmith.rewrite.triangles import mirrored, where_used
from tunesmith.rewrite.unrolling import written_out
from tunesmith.schedule.base import BlockArg, ScheduleBase, primitive
from tunesmith.schedule.refusal import Refusal
from tunesmith.schedule.state import State
from tunesmith.schedule.trace import Handle

MAX_WRITTEN_TERMS = 128
_FIRST = "call this before any primitive that changes its loops"


class Restating(ScheduleBase):
    def _untouched(self, block: BlockArg, reduction: bool = False) -> int:
        """A block that has the loops of its axes and no others, all to itself."""
        number = self._stage_block(block)
        if reduction and not self._state.blocks[number].stage.reducer:
            raise Refusal("it is not a reduction", "choose a block that has reduce loops")
        return self._untouched_number(number)

    def _untouched_number(self, number: int) -> int:
        state = self._state
        found, stage = state.blocks[number], state.blocks[number].stage
        loops = [state.loops[loop] for loop in found.loops]
        digits = [(digit,) for digit in found.digits + found.reduce_digits]
        if (
            [loop.digits for loop in loops] != digits
            or any(loop.kind != "serial" or loop.annotations for loop in loops)
            or (found.placed_at, found.accumulator, state.init_block(number)) != (None, None, None)
            or (loops and len(state.under(found.loops[0])) > 1)
            or stage.where
        ):
            raise Refusal(f"the loops of {found.name!r} have been changed", _FIRST)
        return number

    def _untouched_blocks(self, blocks: Sequence[BlockArg]) -> list[int]:
        """Several of those, in the order of the program."""
        handles = [
            self._lookup(b) if isinstance(b, str) else b for b in self._list(blocks, "blocks")
        ]
        self._recorded["blocks"] = handles
        numbers = set(map(self._untouched, handles))
        return [number for number in self._state.blocks if number in numbers]

    def _restate(self, number: int, stages: Sequence[Stage]) -> list[Handle]:
        """Give a block the last of some stages, and put new blocks for the others before it."""
        state, old = self._state, self._state.blocks[number]
        block = state.plain_block(old.name, stages[-1])
        state.blocks[number] = block._replace(annotations=old.annotations)
        added = [state.new_number() for _ in stages[:-1]]
        for new, stage in zip(added, stages):
            state.insert(new, state.plain_block(stage.name, stage), number, 0, after=False)
        return [self._handle("block", new) for new in added]

    @primitive
    def unroll_reduction(self, block: BlockArg) -> None:
        """Write a short reduction out. It can then be inlined and placed as any stencil can.

        Before:                             After `unroll_reduction(B)`:
            for i, k in grid(8, 3):             for i in range(8):
                B[i] += A[i + k]                    B[i] = 0 + A[i] + A[i + 1] + A[i + 2]
        """
        number = self._untouched(block, reduction=True)
        stage = self._state.blocks[number].stage
        if is_sized(*(axis.extent for axis in stage.reduce_axes)):
            raise Refusal("it needs a fixed number of terms", "split its loop, and unroll a piece")
        short = prod(axis.extent for axis in stage.reduce_axes) <= MAX_WRITTEN_TERMS
        if not short or not (new := written_out(stage)):
            raise Refusal(
                "it would grow too large", f"the limit is {MAX_WRITTEN_TERMS} small terms"
            )
        self._restate(number, [new])

    @primitive
    def merge_blocks(self, blocks: Sequence[BlockArg]) -> Handle:
        """Compute blocks with the same axes in one, which loads and computes what they share once.

        Returns that block, which is the first of them. The others are gone.

        Before:                             After `merge_blocks([B, C])`:
            for i, k in grid(4, 8):             for i, k in grid(4, 8):
                B[i] += A[i, k]                     B[i], C[i] = B[i] + A[i, k], max(C[i], A[i, k])
            for i, k in grid(4, 8):
                C[i] = max(C[i], A[i, k])
        """
        state, numbers = self._state, self._untouched_blocks(blocks)
        stages = [state.blocks[number].stage for number in numbers]
        shapes = {(s.outputs[0].shape, tuple(a.extent for a in s.reduce_axes)) for s in stages}
        if len(numbers) < 2 or len(shapes) > 1:
            raise Refusal("it must be given two or more blocks with the same extents")
        later = _dependents(state, numbers)
        if not (stage := merged(*stages)):
            raise Refusal("the block would grow too large", "merge fewer")
        self._restate(numbers[0], [stage])
        order = list(state.blocks)
        before = [
            n for n in order[: order.index(numbers[-1])] if n not in later and n not in numbers
        ]
        order = [*before, numbers[0], *later, *order[order.index(numbers[-1]) + 1 :]]
        state.blocks = {number: state.blocks[number] for number in order}
        return self._handle("block", numbers[0])

    @primitive
    def cache_common(self, blocks: Sequence[BlockArg]) -> Handle:
        """Give a block of its own to the largest costly expression that these blocks repeat.

        It may recur in several of them, under any axes, or along axes that it does not use.
        Cheap arithmetic on one operand of a contraction counts too.
        Returns the new block, which is no larger than the workload's largest tensor.

        Before:                             After `cache_common([S, Y])`:
            for k in range(8):                  for k in range(8):
                S[()] += exp(A[k])                  common[k] = exp(A[k])
            for i in range(8):                  for k in range(8):
                Y[i] = exp(A[i]) / S[()]            S[()] += common[k]
                                                for i in range(8):
                                                    Y[i] = common[i] / S[()]
        """
        state, numbers, workload = self._state, self._untouched_blocks(blocks), self.workload
        old = tuple(state.blocks[number].stage for number in numbers)
        tensors = (*workload.inputs, *(stage.outputs[0] for stage in workload.stages))
        largest = max(prod(tensor.shape) for tensor in tensors)
        if not (found := with_common_stage(old, largest, state.unused_name("common"))):
            raise Refusal("they repeat no costly expression", "choose other blocks")
        (first, stage), *others = (
            (number, new) for number, new, was in zip(numbers, found[1], old) if new is not was
        )
        for number, new in others:
            state.edit(number, stage=new)
        return self._restate(first, [found[0], stage])[0]

    @primitive
    def skip_unused(self, block: BlockArg) -> None:
        """Leave out the tiles of a reduction whose results every reader discards by its axes.

        Before:                                     After `skip_unused(B)`:
            for i, j, k in grid(8, 8, 4):               for i, j, k in grid(8, 8, 4):
                B[i, j] += A[i, k] * A[j, k]                if j <= i:
            for i, j in grid(8, 8):                             B[i, j] += A[i, k] * A[j, k]
                C[i, j] = B[i, j] if j <= i else 0      ...
        """
        state, number = self._state, self._untouched(block, reduction=True)
        stage, readers = state.blocks[number].stage, state.consumers(number)
        found = where_used(stage, *(state.blocks[reader].stage for reader in readers))
        if not found or state.is_output(number) or any(map(has_check, stage.values)):
            raise Refusal("all its results may be used", "inline the block that has the condition")
        state.edit(number, stage=found)

    @primitive
    def mirror(self, block: BlockArg) -> Handle:
        """Compute one triangle of a reduction that is symmetric in two axes, and copy the other.

        The block that is returned computes the triangle. The old handle becomes the copy.

        Before:                                 After `mirror(B)`:
            for i, j, k in grid(8, 8, 4):           for i, j, k in grid(8, 8, 4):
                B[i, j] += A[i, k] * A[j, k]            if j <= i:
                                                            H[i, j] += A[i, k] * A[j, k]
                                                    for i, j in grid(8, 8):
                                                        B[i, j] = H[i, j] if j <= i else H[j, i]
        """
        state, number = self._state, self._untouched(block, reduction=True)
        found = state.blocks[number]
        if not (stages := mirrored(found.stage, state.unused_name(f"{found.name}_half"))):
            raise Refusal("its terms are not symmetric in any two axes", "choose another block")
        return self._restate(number, stages)[0]

    @primitive
    def narrow_indices(self, block: BlockArg) -> Handle:
        """Track the positions of `argmax` or the like in 16 or 32 bits, rather than 64.

        The block that is returned reduces. The old handle becomes the block that widens its result.

        Before:                             After `narrow_indices(B)`:
            for i, k in grid(4, 8):             for i, k in grid(4, 8):
                B[i] = argmax(B[i], k, A[i, k])     N[i] = argmax(N[i], int32(k), A[i, k])
                                                for i in range(4):
                                                    B[i] = int64(N[i])
        """
        state, number = self._state, self._untouched(block, reduction=True)
        found = state.blocks[number]
        if not (stages := narrowed(found.stage, state.unused_name(f"{found.name}_narrow"))):
            raise Refusal("it tracks no position that would be narrower", "choose another block")
        return self._restate(number, stages)[0]

    @primitive
    def group_axes(self, block: BlockArg) -> list[Handle]:
        """Join the axes of a reduction that the same arrays use, by way of copies of those arrays.

        Returns the copies of the operands, and last the new reduction. The old handle becomes the
        copy of its result.

        Before:                                     After `group_axes(C)`:
            for a, b, c, k in grid(2, 3, 4, 5):         A_copy[m, k] = A[m // 3, k, m % 3]
                C[a, c, b] += A[a, k, b] * B[k, c]      B_copy[k, c] = B[k, c]
                                                        T[m, c] += A_copy[m, k] * B_copy[k, c]
                                                        C[a, c, b] = T[a * 3 + b, c]
        """
        state, number = self._state, self._untouched(block, reduction=True)
        found = state.blocks[number]
        if not (stages := grouped(found.stage, state.unused_name(f"{found.name}_grouped"))):
            raise Refusal("no two of its axes can be joined", "each must be a whole index")
        return self._restate(number, stages)


def _dependents(state: State, numbers: list[int]) -> list[int]:
    """The blocks between some others that must come after all of them, with their whole nests."""
    order = list(state.blocks)
    found: list[int] = []
    for number in order[order.index(numbers[0]) + 1 : order.index(numbers[-1]) + 1]:
        if any(producer in numbers or producer in found for producer in state.producers(number)):
            block = state.blocks[number]
            if number in numbers:
                raise Refusal(f"{block.name!r} needs the result of another of them", "leave it out")
            if state.init_block(number) is not None or (
                block.loops and len(state.under(block.loops[0])) > 1
            ):
                raise Refusal(f"{block.name!r} would have to move, and shares its loops", _FIRST)
            found.append(number)
    return found
