"""What a warp's accesses to one buffer cost: instructions, sectors and turns of the banks."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from math import gcd
from typing import NamedTuple

import numpy as np

from tunesmith.ir.access import slopes
from tunesmith.ir.expr import Var
from tunesmith.ir.index import Index, is_quasi_affine, variables
from tunesmith.ir.operators import Array
from tunesmith.ir.simplify import tabulate
from tunesmith.targets.cuda.lowering import VECTOR_BYTES

SECTOR_BYTES = 32
LINE_BYTES = 128
BANKS, BANK_BYTES = 32, 4


class Requests(NamedTuple):
    """The accesses of one run of a thread's unrolled tile."""

    elements: int  # distinct ones
    instructions: int
    sectors: int  # of global memory, for each instruction of a warp
    lines: int  # the same in cache lines, each of which takes a cycle
    turns: int  # the cycles that it takes in shared memory
    conflicts: int  # of those, how many more than its bytes need


def requests(
    start: Index,
    consts: Sequence[int],
    item: int,
    tile: Collection[Var],
    lanes: Mapping[Var, Array],
) -> Requests:
    """For accesses at `start` plus each constant. `lanes` has a warp's values of thread digits."""
    moves = slopes(start)
    offsets, copies = set(consts), 1
    for digit in tile:
        if digit in start.terms:
            steps = range(0, start.terms[digit] * digit.extent, start.terms[digit])
            offsets = {offset + step for offset in offsets for step in steps}
        elif digit in moves:
            copies *= max(round(digit.extent * min(abs(moves[digit]), 1)), 1)
    width = gcd(VECTOR_BYTES // item, *(n for atom, n in start.terms.items() if atom not in tile))
    while width > 1 and 2 * _in_vectors(offsets, width) <= len(offsets):
        width //= 2
    count = len(offsets) - _in_vectors(offsets, width) // width * (width - 1)

    spread = Index(
        {
            atom: n
            for atom, n in start.terms.items()
            if is_quasi_affine(atom) and not variables(atom).isdisjoint(lanes)
        }
    )
    places = tabulate(spread, defaultdict(int, lanes)) * item if spread.terms else np.zeros(1, int)
    firsts, nbytes = set(places.tolist()), width * item
    words = {first // BANK_BYTES + n for first in firsts for n in range(-(-nbytes // BANK_BYTES))}
    turns = max(Counter(word % BANKS for word in words).values())
    return Requests(
        len(offsets) * copies,
        count * copies,
        len({first // SECTOR_BYTES for first in firsts}),
        len({first // LINE_BYTES for first in firsts}),
        max(turns, nbytes // 8),  # even a broadcast brings a thread only eight bytes a cycle
        turns - -(-len(words) // BANKS),
    )


def _in_vectors(offsets: set[int], width: int) -> int:
    """How many of some offsets fill aligned vectors."""
    return sum(n for n in Counter(offset // width for offset in offsets).values() if n == width)
