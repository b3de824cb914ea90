"""Primitives that give a contraction, or a softmax with its sums, the form that tiling needs."""

from __future__ import annotations

from tunesmith.ir.dtypes import is_float
from tunesmith.rewrite.matmul import matmul_stages
from tunesmith.rewrite.softmax import folds_by, in_one_pass
from tunesmith.schedule.base import BlockArg, Integer, primitive
from tunesmith.schedule.primitives.restating import Restating
from tunesmith.schedule.refusal import Refusal
from tunesmith.schedule.state import State
from tunesmith.schedule.trace import Handle


class Contractions(Restating):
    @primitive
    def as_matmul(self, block: BlockArg) -> list[Handle]:
        """State a contraction over four axes: a batch, rows, columns and terms.

        Returns a block for each operand, and last their product. The old handle becomes the block
        that reshapes it. With the operands placed under its loops, a convolution is an implicit
        matmul.

        Before:                                 After `as_matmul(C)`:
            for x, c, r, d in grid(8, 4, 3, 2):     L[0, m, k] = A[m + k // 2, k % 2]
                C[x, c] += A[x + r, d] * W[r, d, c] R[0, k, n] = W[k // 2, k % 2, n]
                                                    T[0, m, n] += L[0, m, k] * R[0, k, n]
                                                    C[x, c] = T[0, x, c]
        """
        state, number = self._state, self._untouched(block, reduction=True)
        found = state.blocks[number]
        if not (stages := matmul_stages(found.stage, state.unused_name(f"{found.name}_matmul"))):
            raise Refusal("it is no contraction", "two of its reads must each lack a spatial axis")
        return self._restate(number, stages)

    @primitive
    def online_softmax(self, block: BlockArg, tile: Integer) -> list[Handle]:
        """Compute a row maximum, and the sums weighted by `exp(score - maximum)`, tile by tile.

        `block` is the maximum, and the blocks between it and the sums must have been inlined.
        Returns the tiles' maxima, their weights, their sums (a block for each), and the merge of
        the tiles. With the others placed under the merge's reduce loop, one pass gives them all.

        Before:                                 After `online_softmax(M, 64)`:
            M[i] = max(S[i, j])                     m[i, t] = max(S[i, t * 64 + u])
            Y[i, d] += exp(S[i, j] - M[i])          w[i, j] = exp(S[i, j] - m[i, j // 64])
                       * V[j, d]                    y[i, d, t] += w[i, t * 64 + u] * V[...]
                                                    M, Y = merge(m[i, t], y[i, d, t])
        """
        state, number = self._state, self._untouched(block, reduction=True)
        top, size = state.blocks[number].stage, self._integer(tile, "tile", 1)
        sums = [n for n in state.consumers(number) if folds_by(state.blocks[n].stage, "add")]
        readers = dict.fromkeys(n for each in sums for n in state.consumers(each) if n not in sums)
        found = None
        if sums and folds_by(top, "max") and is_float(top.outputs[0].dtype):
            for each in (*sums, *readers):
                if state.blocks[each].stage.scan:
                    raise Refusal("a scan reads its sums", "leave the softmax as it is")
                self._untouched_number(each)
            stages = (tuple(state.blocks[n].stage for n in each) for each in (sums, readers))
            found = in_one_pass(top, *stages, min(size, top.reduce_axes[0].extent))
        if not found:
            raise Refusal(
                "it is not the maximum of a softmax",
                "its readers must be sums of exp(score - maximum) times other factors",
            )
        for each in (number, *sums, *readers):
            if stage := found.restated.get(state.blocks[each].stage):
                self._restate(each, [stage])
        added = self._restate(number, [*found.added, state.blocks[number].stage])
        for each in (*reversed(sums), number):
            if not state.consumers(each) and not state.is_output(each):
                del state.blocks[each]
        _sort(state)
        return added


def _sort(state: State) -> None:
    """Put each nest after those that it reads, and otherwise keep their order."""
    done: dict[int, None] = {}
    while waiting := [number for number in state.blocks if number not in done]:
        nests = (
            state.under(state.blocks[n].loops[0]) if state.blocks[n].loops else [n] for n in waiting
        )
        ready = (
            nest
            for nest in nests
            if all(p in done or p in nest for number in nest for p in state.producers(number))
        )
        if not (nest := next(ready, None)):
            raise Refusal(
                "the sums need the maximum by another way too", "inline what lies between"
            )
        done |= dict.fromkeys(nest)
    state.blocks = {number: state.blocks[number] for number in done}
