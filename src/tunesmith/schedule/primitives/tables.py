"""The primitive that turns arithmetic on a block's axes into look-ups in tables."""

from __future__ import annotations

from tunesmith.rewrite.tables import tabulated
from tunesmith.schedule.base import BlockArg, Integer, ScheduleBase, primitive
from tunesmith.schedule.state import Storage
from tunesmith.schedule.trace import Handle


class Tables(ScheduleBase):
    @primitive
    def cache_index(
        self, block: BlockArg, storage_scope: str, cse_thresh: Integer = 0
    ) -> list[Handle]:
        """Compute the block's arithmetic on its axes once, into tables. Returns their blocks.

        Each largest expression that reads no memory gets a table if it occurs at least
        `cse_thresh` times; otherwise its parts are judged in turn. The largest comes first.

        Before:                         After `cache_index(B, "global")`:
            for i, j in grid(4, 80):        for j in range(80):
                B[i, j] = A[i, j // 2]          index_0[j] = j // 2
                                            for i, j in grid(4, 80):
                                                B[i, j] = A[i, index_0[j]]
        """
        state, number = self._state, self._stage_block(block)
        scope, threshold = self._scope(storage_scope), self._integer(cse_thresh, "cse_thresh", 0)
        taken = frozenset(other.name for other in state.blocks.values())
        stage, tables = tabulated(state.blocks[number].stage, threshold, taken)
        state.edit(number, stage=stage)
        added = [state.new_number() for _ in tables]
        for new, table in zip(added, tables):
            state.insert(new, state.plain_block(table.name, table), number, 0, after=False)
            state.storage[table.outputs[0]] = Storage(scope)
        return [self._handle("block", new) for new in added]
