"""Primitives that find blocks and loops."""

from __future__ import annotations

from collections.abc import Iterable

from tunesmith.schedule.base import BlockArg, ScheduleBase, primitive
from tunesmith.schedule.refusal import Refusal
from tunesmith.schedule.state import ROOT
from tunesmith.schedule.trace import Handle
from tunesmith.schedule.views import BlockView


class Lookups(ScheduleBase):
    """None of these changes the loop nest."""

    def _blocks(self, numbers: Iterable[int]) -> list[Handle]:
        return [self._handle("block", number) for number in numbers]

    @primitive
    def get_block(self, name: str | int | BlockView) -> Handle:
        """The block with a name or a view, or that of the stage at a position in the workload.

        `"root"` is the whole program. A trace holds the position, so it outlives a change of names.
        """
        blocks = self._state.blocks
        if isinstance(name, str):
            found = [number for number, block in blocks.items() if block.name == name]
            found = found or [ROOT] * (name == "root")
        elif isinstance(name, BlockView):
            found = [n for n in [name._number] if n == ROOT or n in blocks]
        else:
            position = self._integer(name, "a block's position")
            stages = range(len(self.workload.normalized))
            found = [n for n in [position] if n == ROOT or (n in stages and n in blocks)]
        if len(found) > 1:
            raise Refusal(
                f"several blocks are named {name!r}", f"give one of the positions {found}"
            )
        if not found:
            raise Refusal(f"there is no block {name!r}", self._block_names())
        (number,) = found
        if handle := self._known(number):
            self._recorded.clear()
            return handle
        self._recorded.update(name=number, note=blocks[number].name if number >= 0 else "root")
        return self._handle("block", number)

    @primitive
    def get_loops(self, block: BlockArg, placed: bool = False) -> list[Handle]:
        """The loops around a block, outermost first.

        With `placed`, only those inside the loop at which the block was placed. Their number does
        not depend on that place, so a trace that samples the place can go on to change them.
        """
        number = self._block(block, root=True)
        if number == ROOT:
            return []
        found = self._state.blocks[number]
        start = found.depth_of(found.placed_at) if placed else 0
        return [self._handle("loop", loop) for loop in found.loops[start:]]

    @primitive
    def get_producers(self, block: BlockArg) -> list[Handle]:
        """The blocks whose results this one reads."""
        return self._blocks(self._state.producers(self._block(block)))

    @primitive
    def get_consumers(self, block: BlockArg) -> list[Handle]:
        """The blocks that read this one's results."""
        return self._blocks(self._state.consumers(self._block(block)))

    @primitive
    def get_child_blocks(self, block_or_loop: BlockArg) -> list[Handle]:
        """The blocks inside a loop or the root block, in order. Other blocks hold none."""
        if isinstance(block_or_loop, Handle) and block_or_loop.kind == "loop":
            return self._blocks(self._state.under(self._loop(block_or_loop)))
        number = self._block(self._named("block_or_loop"), root=True)
        return self._blocks(self._state.blocks if number == ROOT else ())

    @primitive
    def get_output_blocks(self, scope_block: BlockArg = "root") -> list[Handle]:
        """The blocks that write the workload's outputs. The only scope is the root block."""
        if scope_block != "root" and self._block(self._named("scope_block"), root=True) != ROOT:
            raise Refusal("only the root block holds other blocks", 'give "root"')
        state = self._state
        stages = (number for number, block in state.blocks.items() if block.init_of is None)
        return self._blocks(filter(state.is_output, stages))

    @primitive
    def enter_postproc(self) -> None:
        """Mark the end of what the search chose. Postprocessors add the instructions after it."""
