"""Primitives that hand loops to an intrinsic, and that give narrow operands a form to suit."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from tunesmith.errors import ScheduleError
from tunesmith.intrinsics.declaration import MAX_POINTS
from tunesmith.intrinsics.registry import available, known
from tunesmith.rewrite.dots import dot_stages
from tunesmith.rewrite.fields import field_stages
from tunesmith.rewrite.winograd import winograd_stages
from tunesmith.schedule.base import BlockArg, Integer, primitive
from tunesmith.schedule.nest import set_kind
from tunesmith.schedule.primitives.restating import Restating
from tunesmith.schedule.refusal import Refusal
from tunesmith.schedule.tiles import TENSORIZED
from tunesmith.schedule.trace import Handle

NARROW = ("int8", "uint8", "int16", "uint16", "bfloat16")


class Tensorizing(Restating):
    @primitive
    def tensorize(self, loop: Handle, name: str) -> None:
        """Hand the loops from `loop` inwards to an intrinsic, if they compute just what it does.

        Operands may have any strides. A tile that a guard cuts runs as plain loops.

        Before:                                 After `tensorize(j, "avx2.pmaddwd")`:
            for j, k in grid(8, 2):                 for j in tensorized(8):
                C[j] += int32(A[k]) * B[j, k]           for k in tensorized(2):
                                                            C[j] += int32(A[k]) * B[j, k]
        """
        state, first = self._state, self._loop(loop)
        names = [each.name for each in available(self.target)]
        if name not in names:
            exists = isinstance(name, str) and name in known()
            raise Refusal(
                f"{self.target} lacks {name}" if exists else f"no intrinsic is named {name!r:.80}",
                f"it has {', '.join(names) or 'none'}",
            )
        number = state.under(first)[-1]
        block = state.blocks[number]
        if block.init_of is not None or block.stage.scan or number in state.atomic:
            raise Refusal("an initialisation, a scan or an atomic update takes no intrinsic")
        for each in block.loops[block.loops.index(first) :]:
            if (found := state.loops[each]).kind != "serial":
                raise Refusal(f"loop {found.name} is {found.kind}", "leave these loops serial")
            set_kind(state, each, TENSORIZED)
        state.intrinsics = {**state.intrinsics, number: known()[name]}

    @primitive
    def as_dots(
        self, block: BlockArg, axis: Integer, lanes: Integer, depth: Integer, dtypes: Sequence[str]
    ) -> list[Handle]:
        """State a sum of products over two operands of these types, for dot-product instructions.

        The second operand is the one that moves along `axis`. That axis comes last, padded to
        whole `lanes`, and the last reduce axis is padded to whole `depth`s. An operand that its
        type cannot hold gets a zero point, which sums of the other operand make up for. Returns
        the operands, those sums, and last the product. The old handle becomes what finishes it.

        Before:                             After `as_dots(C, 0, 4, 4, ["uint8", "int8"])`:
            for j, k in grid(6, 7):             L[k] = uint8(A[k] + 128) if k < 7 else 0
                C[j] += (int32(A[k])            R[k, j] = B[k, j] if k < 7 and j < 6 else 0
                         * int32(B[k, j]))      S[j] += int32(R[k, j])
                                                P[j] += int32(L[k]) * int32(R[k, j])
                                                C[j] = P[j] - 128 * S[j]
        """
        state, number = self._state, self._untouched(block, reduction=True)
        found = state.blocks[number]
        if (along := self._integer(axis, "axis", 0)) >= len(found.digits):
            raise Refusal(f"it has {len(found.digits)} spatial axes, so none is number {along}")
        sizes = self._integer(lanes, "lanes", 1), self._integer(depth, "depth", 1)
        if prod(sizes) > MAX_POINTS:
            raise Refusal(f"lanes times depth may be at most {MAX_POINTS}")
        if len(self._list(dtypes, "dtypes")) != 2 or any(each not in NARROW for each in dtypes):
            raise Refusal(f"dtypes must be two of {', '.join(NARROW)}, not {dtypes!r:.60}")
        name = state.unused_name(f"{found.name}_dots")
        try:
            stages = dot_stages(found.stage, name, along, *sizes, (dtypes[0], dtypes[1]))
        except ScheduleError as error:
            raise Refusal(str(error)) from None
        return self._restate(number, stages)

    @primitive
    def as_winograd(self, block: BlockArg) -> list[Handle]:
        """State a convolution of narrow integers with 4 products for every 6, along up to two axes.

        It takes windows of three taps that slide by one, and stays exact. Returns the data, its
        transform, that of the weights, and their products. The old handle becomes the outputs.

        Before:                                 After `as_winograd(C)`:
            for x, j, r, c in grid(8, 4, 3, 2):     D[x, c] = int16(A[x, c])
                C[x, j] += A[x + r, c] * W[r, c, j] V[t, p, c] = D[2 * t, c] - D[2 * t + 2, c], ...
                                                    U[p, c, j] = 2 * W[0, c, j], ...
                                                    M[t, p, j] += V[t, p, c] * U[p, c, j]
                                                    C[x, j] = (M[x // 2, 1, j] + ...) >> 1
        """
        state, number = self._state, self._untouched(block, reduction=True)
        found = state.blocks[number]
        try:
            stages = winograd_stages(found.stage, state.unused_name(f"{found.name}_winograd"))
        except ScheduleError as error:
            raise Refusal(str(error), "use as_dots alone") from None
        return self._restate(number, stages)

    @primitive
    def repack_bits(self, block: BlockArg, bits: Integer, staged: bool = False) -> list[Handle]:
        """Keep a reduction's weights of at most so many bits in words of 32, in the terms' order.

        A weight is any integer of so small a range that comes from one array. The reduce axes are
        joined. Returns the blocks of the words, and with `staged` those of the unpacked weights.

        Before:                                 After `repack_bits(C, 4)`:
            for j, k in grid(8, 64):                V[j, w] = W[4 * w, j] // 16 | ... << 28
                b = W[k // 2, j]                    for j, k in grid(8, 64):
                q = b % 16 if k % 2 else b // 16        q = V[j, k // 8] >> k % 8 * 4 & 15
                C[j] += x[k] * float32(q)               C[j] += x[k] * float32(q)
        """
        state, number = self._state, self._untouched(block, reduction=True)
        found = state.blocks[number]
        if (most := self._integer(bits, "bits", 1)) > 16:
            raise Refusal(f"bits must be at most 16, not {most}")
        name = state.unused_name(f"{found.name}_bits")
        try:
            stages = field_stages(found.stage, name, most, bool(staged))
        except ScheduleError as error:
            raise Refusal(str(error), "inline the blocks that unpack them") from None
        return self._restate(number, stages)
