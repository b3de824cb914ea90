"""Primitives that fold one stage's expression into another's."""

from __future__ import annotations

from tunesmith.ir.access import accesses
from tunesmith.ir.expr import Var
from tunesmith.ir.index import ZERO, as_index
from tunesmith.ir.stage import Stage
from tunesmith.rewrite.inlining import inlined
from tunesmith.schedule.base import BlockArg, ScheduleBase, primitive
from tunesmith.schedule.legality import check_block, check_kinds
from tunesmith.schedule.refusal import Refusal
from tunesmith.schedule.state import State


class Inlining(ScheduleBase):
    @primitive
    def compute_inline(self, block: BlockArg) -> None:
        """Put a block's expression wherever its result is read, and remove the block.

        Before:                     After `compute_inline(B)`:
            for i in range(8):          for i in range(8):
                B[i] = A[i] * 2             C[i] = A[i] * 2 + 1
            for i in range(8):
                C[i] = B[i] + 1
        """
        inline(self._state, self._stage_block(block))

    @primitive
    def reverse_compute_inline(self, block: BlockArg) -> None:
        """Fold an elementwise block into its only producer, which keeps its loops and its handle.

        Before:                         After `reverse_compute_inline(C)`:
            for i in vectorized(8):         for i in vectorized(8):
                B[i] = A[i] * 2                 C[i] = A[i] * 2 + 1
            for i in range(8):
                C[i] = B[i] + 1
        """
        state, number = self._state, self._stage_block(block)
        consumer, sources = state.blocks[number], state.producers(number)
        if consumer.stage.reducer:
            raise Refusal("it is a reduction", "compute_inline its producer instead")
        if len(sources) != 1:
            raise Refusal(
                f"it has {len(sources)} producers, and needs exactly one",
                "use compute_inline on its producers, or reverse_compute_at",
            )
        producer = state.blocks[sources[0]]
        if producer.stage.scan:
            raise Refusal(
                f"its producer {producer.name!r} is a scan, which reads its own results",
                "leave it at the root, or inline it into its consumers",
            )
        if producer.stage.reducer:
            raise Refusal(
                f"its producer {producer.name!r} is a reduction, and it would apply at every step",
                "use accumulate_at and reverse_compute_at",
            )
        if state.is_output(sources[0]) or state.consumers(sources[0]) != [number]:
            raise Refusal(
                f"the result of {producer.name!r} is needed elsewhere too", "use reverse_compute_at"
            )
        dims = _matching_dims(consumer.stage, producer.stage)
        state.edit(
            sources[0],
            stage=_inlined(consumer.stage, producer.stage),
            bases=tuple(ZERO if dim is None else producer.bases[dim] for dim in dims),
            digits=tuple(Var("unit", 1) if dim is None else producer.digits[dim] for dim in dims),
        )
        del state.blocks[number]
        check_block(state, sources[0])
        check_kinds(state, sources)


def _inlined(consumer: Stage, producer: Stage) -> Stage:
    if not (stage := inlined(consumer, producer)):
        raise Refusal(f"the expression of {consumer.name!r} would grow too large", "use compute_at")
    return stage


def _matching_dims(consumer: Stage, producer: Stage) -> list[int | None]:
    """For each axis of the consumer, the producer's axis that it reads one to one."""
    reads = {access.indices for access in accesses(consumer) if access.buffer in producer.outputs}
    indices = reads.pop()
    found = {index: dim for dim, index in enumerate(indices) if producer.axes[dim].extent > 1}
    wanted = {as_index(axis): axis.extent for axis in consumer.axes if axis.extent > 1}
    extents = {index: producer.axes[dim].extent for index, dim in found.items()}
    if reads or extents != wanted or len(found) != sum(axis.extent > 1 for axis in producer.axes):
        raise Refusal(
            f"it does not read each element of {producer.name!r} exactly once",
            "compute_inline the producer instead",
        )
    return [found.get(as_index(axis)) for axis in consumer.axes]


def inline(state: State, number: int) -> None:
    """The rewrite behind `compute_inline`."""
    stage, consumers = state.blocks[number].stage, state.consumers(number)
    if stage.reducer:
        raise Refusal("a reduction cannot be inlined", "use compute_at")
    if state.is_output(number):
        raise Refusal(
            "it is an output, so it has to be stored",
            "use reverse_compute_inline or reverse_compute_at",
        )
    producers = state.producers(number)
    for consumer in consumers:
        state.edit(consumer, stage=_inlined(state.blocks[consumer].stage, stage))
    del state.blocks[number]
    for consumer in consumers:
        check_block(state, consumer)
    for producer in producers:
        check_block(state, producer)
    check_kinds(state, producers)
