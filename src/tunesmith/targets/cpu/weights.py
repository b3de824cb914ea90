"""Asks for the next panel of a large constant while a kernel works on the present one.

Between two calls of a model's layer, the other layers push its weights out of the caches. The first
rows to meet a panel would then wait for memory, and the later ones would leave memory idle. So each
step of the loop over rows fetches its share of the next panel.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from tunesmith.ir.dtypes import DTYPES
from tunesmith.ir.expr import Buffer, Load, Var, walk
from tunesmith.ir.index import ZERO, Index, as_index, reads_memory, variables
from tunesmith.ir.simplify import substitution
from tunesmith.ir.sizes import is_sized
from tunesmith.llvm.expressions import Expressions
from tunesmith.lower.nodes import For, statements, stores
from tunesmith.target import CACHE_LINE
from tunesmith.targets.cpu.prefetch import ask_for

# A constant of this size is taken to come from memory at each call, as a layer's weights do.
STREAMED_BYTES = 128 << 10


def prefetch_weights(
    emitter: Expressions, loops: Sequence[For], constants: Collection[Buffer]
) -> None:
    """Within the last of some nested loops, if that is the innermost one of a reduction."""
    inner = [each for each in statements(loops[-1].body) if isinstance(each, For)]
    if not loops[-1].reduce or any(each.kind in ("serial", "parallel") for each in inner):
        return
    lanes = {variable: ZERO for each in inner for variable in each.variables}
    around = [variable for loop in loops for variable in loop.variables if variable.extent > 1]
    starts: dict[tuple[Buffer, Index], set[int]] = {}
    for node in walk(value for store in stores(loops[-1].body) for value in store.values):
        if (
            isinstance(node, Load)
            and node.buffer in constants
            and node.buffer.nbytes >= STREAMED_BYTES
        ):
            index = as_index(substitution(lanes)(node.indices[0]))
            if loops[-1].variables[-1] in variables(index) and not reads_memory(index):
                starts.setdefault((node.buffer, Index(index.terms)), set()).add(index.const)
    for (buffer, index), offsets in starts.items():
        per_line = CACHE_LINE // DTYPES[buffer.dtype].size
        for first, count in _runs({offset // per_line for offset in offsets}):
            for line in _share(index + first * per_line, count, per_line, around):
                ask_for(emitter, Load(buffer, (line,)), locality=2)


def _runs(lines: Collection[int]) -> Iterator[tuple[int, int]]:
    """The first of each run of neighbours, and how many it has."""
    for first in sorted(line for line in lines if line - 1 not in lines):
        yield first, next(n for n in range(1, len(lines) + 1) if first + n not in lines)


def _share(start: Index, count: int, per_line: int, around: Sequence[Var]) -> list[Index]:
    """This step's lines of the next panel, given a run of so many that it reads of this one."""
    moving = [variable in variables(start) for variable in around]
    last = max((n for n, moves in enumerate(moving) if not moves), default=0)
    panel = max((n for n in range(last) if moving[n]), default=None)
    if panel is None:
        return []
    following = as_index(substitution({around[panel]: as_index(around[panel]) + 1})(start))
    turn, turns = ZERO, 1
    for row in around[panel + 1 : last + 1]:
        turn = turn * int(row.extent) + as_index(row)
        turns *= -(-row.extent // 2) if is_sized(row.extent) else row.extent  # It may stop early.
    each = -(-count // turns)
    return [following + (turn * each + n) % count * per_line for n in range(each)]
