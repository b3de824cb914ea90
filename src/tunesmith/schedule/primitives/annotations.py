"""Primitives that attach notes to loops and blocks, for lowering and for rules."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from tunesmith.schedule.base import BlockArg, ScheduleBase, primitive
from tunesmith.schedule.refusal import Refusal
from tunesmith.schedule.state import ROOT
from tunesmith.schedule.trace import Handle, map_values, storable

# On a loop, for lowering.
AUTO_UNROLL = "pragma_auto_unroll_max_step"
PREFETCH = "prefetch"
DOUBLE_BUFFER = "double_buffer"
ASYNC_STAGES = "async_stages"
# On a block, for rules.
SCHEDULE_RULE = "schedule_rule"
INLINE_RULE = "meta_schedule.inline_rule"
TILING = "meta_schedule.tiling_structure"
NOT_TENSORIZED = "not_tensorized"  # for people: why no intrinsic took it
# On the root block, for postprocessors.
PARALLEL = "meta_schedule.parallel"
VECTORIZE = "meta_schedule.vectorize"
UNROLL = "meta_schedule.unroll_explicit"
PREFETCH_TILES = "meta_schedule.prefetch_tiles"

_COUNTS = (
    AUTO_UNROLL,
    PREFETCH,
    DOUBLE_BUFFER,
    ASYNC_STAGES,
    PARALLEL,
    VECTORIZE,
    UNROLL,
    PREFETCH_TILES,
)

Notes = Mapping[str, Any]


class AnnotationPrimitives(ScheduleBase):
    def _edit_notes(self, edit: Callable[[Notes], Notes]) -> None:
        state, subject = self._state, self._named("block_or_loop")
        if not isinstance(self._recorded["ann_key"], str):
            raise Refusal(f"a key must be a string, not {self._recorded['ann_key']!r:.60}")
        if isinstance(subject, Handle) and subject.kind == "loop":
            loop = state.loops[self._loop(subject)]
            state.loops[self._loop(subject)] = loop._replace(annotations=edit(loop.annotations))
        elif (number := self._block(subject, root=True)) == ROOT:
            state.annotations = edit(state.annotations)
        else:
            state.edit(number, annotations=edit(state.blocks[number].annotations))

    @primitive
    def annotate(self, block_or_loop: BlockArg, ann_key: str, ann_val: Any) -> None:
        """Set a key on a loop or a block, replacing any value that it has.

        A value is a string, a number, a boolean, a sampled integer, or lists and dicts of those.
        The trace keeps a sample's handle, so another decision gives another value.

        Before:                     After `annotate(i, "prefetch", 8)`:
            for i in range(64):         for i in range(64):  # {'prefetch': 8}
                B[i] = A[i]                 B[i] = A[i]
        """

        def evaluate(item: Any) -> Any:
            sampled = isinstance(item, Handle)
            return self._subject(item, "value", "a sampled integer") if sampled else storable(item)

        value = map_values(ann_val, evaluate)
        if ann_key in _COUNTS:
            value = self._integer(value, f"the value of {ann_key!r}", 0)
        self._edit_notes(lambda notes: {**notes, ann_key: value})

    @primitive
    def unannotate(self, block_or_loop: BlockArg, ann_key: str) -> None:
        """Remove a key from a loop or a block.

        Before:                                         After `unannotate(i, "prefetch")`:
            for i in range(64):  # {'prefetch': 8}          for i in range(64):
                B[i] = A[i]                                     B[i] = A[i]
        """

        def remove(notes: Notes) -> Notes:
            if ann_key not in notes:
                raise Refusal(f"{ann_key!r} is not set", f"the keys that are set are {list(notes)}")
            return {key: value for key, value in notes.items() if key != ann_key}

        self._edit_notes(remove)
