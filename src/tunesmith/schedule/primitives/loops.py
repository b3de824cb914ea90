"""Primitives that cut, join, order and mark loops."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from tunesmith.ir.expr import Var
from tunesmith.ir.sizes import is_sized
from tunesmith.schedule.base import BlockArg, Integer, ScheduleBase, primitive
from tunesmith.schedule.legality import check_all, check_kinds, check_nesting
from tunesmith.schedule.nest import chain_of, reorder_loops, replace_loops, set_kind, split_loop
from tunesmith.schedule.refusal import Refusal, needs_fixed_extent
from tunesmith.schedule.state import BOUND, THREAD_AXES, Kind
from tunesmith.schedule.threads import check_threads
from tunesmith.schedule.trace import Handle

MAX_LOOPS = 64  # around one block
MAX_OVERSHOOT = 1 << 16  # iterations that a split may add, beyond doubling the loop
MAX_BOUNDED = 1 << 26  # the highest bound on a size that may stand in for it in a split


class Loops(ScheduleBase):
    def _plain_loop(self, handle: Handle) -> int:
        number = self._loop(handle)
        loop = self._state.loops[number]
        if loop.kind != "serial" or loop.annotations:
            raise Refusal(
                f"loop {loop.name} is {'annotated' if loop.annotations else loop.kind}",
                "split and fuse loops before marking them",
            )
        return number

    def _recheck(self, loop: int, reduces: bool) -> None:
        """Check the rings and the epilogues inside a loop that was edited."""
        blocks = [self._state.blocks[number] for number in self._state.under(loop)]
        if any(len(block.loops) > MAX_LOOPS for block in blocks):
            raise Refusal(
                f"a block may have {MAX_LOOPS} loops around it, and no more", "fuse some of them"
            )
        if len(blocks) > 1 and any(
            block.rolling is not None or (reduces and block.accumulator is not None)
            for block in blocks
        ):
            check_all(self._state)

    @primitive
    def split(self, loop: Handle, factors: Sequence[Integer | None]) -> list[Handle]:
        """Cut a loop into a nest. One factor may be `None`, and is then inferred by rounding up.

        Factors need not divide the extent. A loop of extent 1 gives loops of extent 1.

        Before:                     After `split(i, [None, 16])`:
            for i in range(40):         for i_0 in range(3):
                B[i] = A[i]                 for i_1 in range(16):
                                                if i_0 * 16 + i_1 < 40:
                                                    B[i_0 * 16 + i_1] = A[i_0 * 16 + i_1]
        """
        number = self._plain_loop(loop)
        found = self._state.loops[number]
        given = self._list(factors, "factors")
        sizes = [0 if size is None else self._integer(size, "a factor", 1) for size in given]
        known = prod(filter(None, sizes))
        if sizes.count(0) > 1:
            raise Refusal("only one factor may be None", "give the others as integers")
        if is_sized(found.extent) and found.extent > MAX_BOUNDED and sizes[0]:
            raise needs_fixed_extent(found.name, found.extent)
        sizes = [size or -(-found.extent // known) for size in sizes]
        if not found.extent <= prod(sizes) <= 2 * found.extent + MAX_OVERSHOOT:
            raise Refusal(
                f"the factors multiply to {prod(sizes)}, but loop {found.name} has extent "
                f"{found.extent}",
                "make one factor None to have it inferred",
            )
        pieces = split_loop(self._state, number, sizes)
        self._recheck(pieces[0], found.reduce)
        return [self._handle("loop", piece) for piece in pieces]

    @primitive
    def fuse(self, *loops: Handle) -> Handle:
        """Join adjacent loops, outermost first, that are all spatial or all reduce loops.

        Before:                         After `fuse(i, j)`:
            for i in range(4):              for i, j in grid(4, 8):
                for j in range(8):              B[i, j] = A[i, j]
                    B[i, j] = A[i, j]
        """
        state = self._state
        numbers = tuple(map(self._plain_loop, self._list(loops, "the loops")))
        if chain_of(state, numbers) != numbers:
            raise Refusal("the loops are not adjacent and in order", "reorder them first")
        roles = {state.loops[number].role for number in numbers}
        if len(roles) > 1:
            raise Refusal(
                "a spatial loop cannot be fused with a reduce loop", "rfactor the reduce loop first"
            )
        fused = state.add_loop(tuple(state.leaves(numbers)), roles.pop())
        replace_loops(state, numbers, [fused])
        self._recheck(fused, reduces=False)
        return self._handle("loop", fused)

    @primitive
    def reorder(self, *loops: Handle) -> None:
        """Give loops of one unbranched nest this order. Loops that are not named stay in place.

        Before:                         After `reorder(j, i)`:
            for i in range(4):              for j in range(8):
                for j in range(8):              for i in range(4):
                    B[i, j] = A[i, j]               B[i, j] = A[i, j]
        """
        numbers = [self._loop(loop) for loop in loops]
        if numbers:
            reorder_loops(self._state, numbers)
            inside = self._state.under(numbers[0])
            if len(inside) > 1:
                check_all(self._state)
            check_kinds(self._state, inside)

    @primitive
    def add_unit_loop(self, block_or_loop: BlockArg) -> Handle:
        """Wrap a block or a loop in a new loop of extent 1.

        Before:             After `add_unit_loop(B)`:
            B[()] = A[()]       for unit in range(1):
                                    B[()] = A[()]
        """
        state = self._state
        unit = state.add_loop((Var("unit", 1),))
        if isinstance(block_or_loop, Handle) and block_or_loop.kind == "loop":
            number = self._loop(block_or_loop)
            replace_loops(state, [number], [unit, number])
        else:
            number = self._block(self._named("block_or_loop"))
            state.edit(number, loops=(*state.blocks[number].loops, unit))
        self._recheck(unit, reduces=False)
        check_kinds(state, state.under(unit))
        return self._handle("loop", unit)

    def _mark(self, loop: Handle, kind: Kind) -> None:
        state, number = self._state, self._loop(loop)
        races = state.loops[number].reduce and not state.atomic.issuperset(state.under(number))
        if races and kind in ("parallel", *BOUND) and kind not in THREAD_AXES:
            loops = map(state.loops.__getitem__, state.blocks[state.under(number)[0]].loops)
            spatial = ", ".join(each.name for each in loops if not each.reduce)
            raise Refusal(
                f"loop {state.loops[number].name} reduces, so its iterations would race",
                f"rfactor it first{spatial and f', or choose a spatial loop: {spatial}'}",
            )
        if (old := state.loops[number]).kind in BOUND and old.kind != kind:
            raise Refusal(f"loop {old.name} is bound to {old.kind}", "split it before binding it")
        set_kind(state, number, kind)
        check_nesting(state, state.under(number))
        if kind in BOUND:
            check_threads(state, state.under(number))
        self._recheck(number, reduces=False)

    @primitive
    def parallel(self, loop: Handle) -> None:
        """Share a spatial loop's iterations among the threads. Parallel loops do not nest.

        Before:                     After `parallel(i)`:
            for i in range(64):         for i in parallel(64):
                B[i] = A[i]                 B[i] = A[i]
        """
        if self.target.gpu:
            raise Refusal(f"{self.target} has no pool of threads", "bind the loop to blockIdx.x")
        self._mark(loop, "parallel")

    @primitive
    def bind(self, loop: Handle, thread_axis: str) -> None:
        """Give a loop's iterations to a GPU's blocks, to a block's threads, or to virtual threads.

        The axes are `blockIdx`, `threadIdx` and `vthread`, each with `.x`, `.y` or `.z`. A thread
        does all the virtual ones, a statement at a time. Only `threadIdx` takes a reduce loop.

        Before:                     After `bind(i, "threadIdx.x")`:
            for i in range(64):         for i in threadIdx.x(64):
                B[i] = A[i]                 B[i] = A[i]
        """
        if not self.target.gpu:
            raise Refusal(f"{self.target} has no blocks to bind to", "use parallel")
        if not isinstance(thread_axis, str) or thread_axis not in BOUND:
            raise Refusal(f"{thread_axis!r:.60} is not an axis", f"the axes are {', '.join(BOUND)}")
        self._mark(loop, thread_axis)

    @primitive
    def vectorize(self, loop: Handle) -> None:
        """Run a loop of any extent in vector lanes. A reduce loop must be the innermost.

        Before:                     After `vectorize(i)`:
            for i in range(64):         for i in vectorized(64):
                B[i] = A[i]                 B[i] = A[i]
        """
        self._mark(loop, "vectorized")

    @primitive
    def unroll(self, loop: Handle) -> None:
        """Write a loop's body out once for each iteration.

        Before:                     After `unroll(i)`:
            for i in range(4):          for i in unrolled(4):
                B[i] = A[i]                 B[i] = A[i]
        """
        self._mark(loop, "unrolled")
