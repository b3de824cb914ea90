"""Primitives that make a product's operands suit an instruction."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from tunesmith.ir.dtypes import DTYPES
from tunesmith.ir.sizes import tiles, volume
from tunesmith.rewrite.padding import factor_loads, padded
from tunesmith.rewrite.retyping import retyped
from tunesmith.schedule.base import BlockArg, Integer, primitive
from tunesmith.schedule.legality import check_kinds
from tunesmith.schedule.primitives.restating import Restating
from tunesmith.schedule.refusal import Refusal

MAX_MULTIPLE = 1 << 16


class Operands(Restating):
    @primitive
    def set_dtype(self, block: BlockArg, dtype: str) -> None:
        """Keep an elementwise block's result in another type, which must hold all its values.

        A wider one saves its readers a conversion, and a narrower one saves memory.

        Before:                             After `set_dtype(B, "float32")`:
            B[i] = A_float16[i]                 B[i] = float32(A_float16[i])
            C[i, j] = float32(B[i]) * j         C[i, j] = B[i] * j
        """
        state, number = self._state, self._stage_block(block)
        stage, readers = state.blocks[number].stage, state.consumers(number)
        if not isinstance(dtype, str) or dtype not in DTYPES:
            raise Refusal(f"{dtype!r:.60} is not a type", f"the types are {', '.join(DTYPES)}")
        if stage.reducer or stage.scan or len(stage.outputs) > 1 or state.is_output(number):
            raise Refusal(
                "it is an output, a reduction, a scan or a tuple",
                "copy it with cache_read, and change the copy",
            )
        if any(state.blocks[reader].stage.scan for reader in readers):
            raise Refusal("a scan reads it", "change the type in the workload with astype")
        stages = retyped(stage, tuple(state.blocks[reader].stage for reader in readers), dtype)
        if not stages:
            raise Refusal(
                f"{dtype} may not hold each of its values", "round them in the workload with astype"
            )
        for each, new in zip((number, *readers), stages):
            state.edit(each, stage=new)
        if stage.outputs[0] in state.storage:
            state.storage[stages[0].outputs[0]] = state.storage.pop(stage.outputs[0])
        check_kinds(state, [number])

    @primitive
    def pad_einsum(self, block: BlockArg, padding: Sequence[Integer | Sequence[Integer]]) -> None:
        """Lengthen each axis of a sum of products to a multiple, so that tiles divide it.

        Each multiple is an integer, or a list of its factors. Axes of extent 1 stay so. The
        operands must be blocks of their own, as after `as_matmul`, and get zeros at their ends.

        Before:                             After `pad_einsum(T, [1, 8])`:
            for i, k in grid(4, 6):             for i, k in grid(4, 8):
                L[i, k] = A[i, k]                   L[i, k] = A[i, k] if k < 6 else 0
                R[k] = B[k]                         R[k] = B[k] if k < 6 else 0
                T[i] += L[i, k] * R[k]              T[i] += L[i, k] * R[k]
        """
        state, number = self._state, self._untouched(block, reduction=True)
        stage = state.blocks[number].stage
        axes = stage.axes + stage.reduce_axes
        if len(self._list(padding, "padding")) != len(axes):
            raise Refusal(f"padding must have {len(axes)} multiples, one for each axis")
        lists = (each if isinstance(each, list | tuple) else [each] for each in padding)
        multiples = [prod(self._integer(n, "a multiple", 1) for n in each) for each in lists]
        if max(multiples) > MAX_MULTIPLE:
            raise Refusal(f"a multiple must be at most {MAX_MULTIPLE}, not {max(multiples)}")
        extents = tuple(
            volume((tiles(axis.extent, n), n)) if axis.extent > 1 else 1
            for axis, n in zip(axes, multiples)
        )

        operands, readers = state.producers(number), state.consumers(number)
        whole = [state.blocks[each].stage for each in operands]
        if (
            not factor_loads(stage)
            or stage.needed
            or len(operands) != 2
            or any(each.reducer or each.scan or len(each.outputs) > 1 for each in whole)
            or any(state.consumers(each) != [number] for each in operands)
            or any(map(state.is_output, (number, *operands)))
            or any(state.blocks[each].stage.scan for each in readers)
        ):
            raise Refusal(
                "it is no sum of the products of two blocks that only it reads",
                "as_matmul makes it one",
            )
        for each in operands:
            self._untouched_number(each)
        if any(
            state.blocks[each].stage.outputs[0] in state.storage for each in (number, *operands)
        ):
            raise Refusal("its buffers have a scope or a layout", "pad it before setting those")
        stages = padded(stage, tuple(whole), tuple(state.blocks[n].stage for n in readers), extents)
        for each, new in zip((number, *operands, *readers), stages):
            if each in readers:
                state.edit(each, stage=new)
            else:
                self._restate(each, [new])
