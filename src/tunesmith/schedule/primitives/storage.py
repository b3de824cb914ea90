"""Primitives that say how an intermediate buffer is stored."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tunesmith.ir.access import buffers_read
from tunesmith.ir.expr import Buffer
from tunesmith.schedule.base import BlockArg, Integer, ScheduleBase, primitive
from tunesmith.schedule.legality import check_kinds, ring_of
from tunesmith.schedule.primitives.caches import BufferArg
from tunesmith.schedule.primitives.index_map import as_data, layout_of
from tunesmith.schedule.refusal import Refusal

MAX_ALIGNMENT = 4096


class StoragePrimitives(ScheduleBase):
    def _intermediate(self, buffer: Buffer) -> Buffer:
        arrays = self.workload.inputs + self.workload.outputs
        if buffer in arrays or buffer in self.workload.stored:
            whose = "caller's array" if buffer in arrays else "state of te.iterate"
            raise Refusal(
                f"{buffer.name!r} is the {whose}",
                "stage it with cache_read or cache_write, and change the copy",
            )
        return buffer

    def _written(self, block: BlockArg, parameter: str) -> Buffer:
        stage = self._state.blocks[self._stage_block(block, any_kind=True)].stage
        return self._buffer(parameter, stage.outputs, "writes")

    @primitive
    def set_scope(self, block: BlockArg, buffer_index: BufferArg, storage_scope: str) -> None:
        """Choose where a buffer that the block writes is kept. Give it by position, name or object.

        `global` is dense, in the workspace. `shared` is in the workspace too, with rows padded to
        whole cache lines and away from multiples of 4 KB. `local` is in registers or on the stack.
        On a GPU, `shared` is the memory of a block of threads, and `local` is one thread's.

        Before:                               After `set_scope(B, 0, "shared")`:
            B = alloc((8, 1024), 'global')        B = alloc((8, 1024), 'shared', strides=(1040, 1))
        """
        buffer, scope = self._written(block, "buffer_index"), self._scope(storage_scope)
        if scope != self._state.storage_of(buffer).scope:
            self._state.edit_storage(self._intermediate(buffer), scope=scope)
            check_kinds(self._state, [self._stage_block(block, any_kind=True)])

    @primitive
    def storage_align(
        self,
        block: BlockArg,
        buffer_index: BufferArg,
        axis: Integer,
        factor: Integer,
        offset: Integer,
    ) -> None:
        """Pad the stride of one stored axis, in elements, up to `offset` modulo `factor`.

        Before:                             After `storage_align(B, 0, 0, 32, 8)`:
            B = alloc((8, 64), 'global')        B = alloc((8, 64), 'global', strides=(72, 1))
        """
        buffer = self._intermediate(self._written(block, "buffer_index"))
        storage = self._state.storage_of(buffer)
        rank = len(storage.layout.indices if storage.layout else buffer.shape)
        dim, step = self._integer(axis, "axis"), self._integer(factor, "factor", 1)
        if not -rank <= dim < rank:
            raise Refusal(f"{buffer.name!r} has no axis {dim}", f"it is stored with {rank} axes")
        if step > MAX_ALIGNMENT:
            raise Refusal(f"factor must be at most {MAX_ALIGNMENT}, not {step}")
        alignment = (dim % rank, step, self._integer(offset, "offset") % step)
        kept = tuple(other for other in storage.alignments if other[0] != alignment[0])
        self._state.edit_storage(buffer, alignments=(*kept, alignment))

    @primitive
    def transform_layout(
        self, block: BlockArg, buffer: BufferArg, index_map: Callable[..., Any] | Sequence[Any]
    ) -> None:
        """Store an intermediate buffer in another order, for all the blocks that use it.

        `buffer` is a name, an object, or a pair such as `("write", 0)` or `("read", 1)`. The map
        may use `+`, `-`, and `*`, `//` and `%` with constants, and must be one to one; gaps are
        padding. It applies to places within the stored region, and replaces any earlier layout.

        Before:                         After `transform_layout(B, "B", lambda i, j: (j, i))`:
            for i, j in grid(4, 8):         for i, j in grid(4, 8):
                B[i, j] = A[i, j]               B[j, i] = A[i, j]
        """
        stage = self._state.blocks[self._stage_block(block, any_kind=True)].stage
        sides = {"write": stage.outputs, "read": buffers_read(stage)}
        match buffer:
            case ["write" | "read" as side, position]:
                self._recorded["buffer"] = position
                found = self._buffer("buffer", sides[side], f"{side}s")
            case _:
                found = self._buffer("buffer", (*stage.outputs, *sides["read"]), "uses")
                side = "write" if found in stage.outputs else "read"
        data = as_data(index_map, len(found.shape))
        self._recorded.update(buffer=[side, sides[side].index(found)], index_map=data)
        layout = layout_of(data, self._intermediate(found).shape)
        self._state.edit_storage(found, layout=layout, alignments=())

    @primitive
    def rolling_buffer(self, block: BlockArg, write_buffer_index: BufferArg) -> None:
        """Keep a placed block's overlapping windows in a ring, and compute only what is new.

        The window slides along the innermost loop of extent above 1 at the block's place.

        Before:                             After `rolling_buffer(B, 0)`:
            for i in range(8):                  B = alloc((2,), 'global')
                B = alloc((2,), 'global')       for i in range(8):
                for x in range(2):                  for x in range(2):
                    B[x] = A[i + x] * 2                 if i == 0 or x == 1:
                C[i] = B[0] + B[1]                          B[(i + x) % 2] = A[i + x] * 2
                                                    C[i] = B[i % 2] + B[(i + 1) % 2]
        """
        state, number = self._state, self._stage_block(block)
        self._written(block, "write_buffer_index")
        found = state.blocks[number]
        for buffer in found.stage.outputs:
            self._intermediate(buffer)
        if state.init_block(number) is not None:
            raise Refusal(
                "its initialisation is a block of its own", "leave out decompose_reduction"
            )
        outer = [
            n for n in found.loops[: found.depth_of(found.placed_at)] if state.loops[n].extent > 1
        ]
        if not outer:
            raise Refusal("it shares no loop with its consumers", "place it with compute_at first")
        state.edit(number, rolling=outer[-1])
        ring_of(state, number)
        check_kinds(state, [number])
