"""How many bytes a loop nest draws through each cache."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import gcd
from typing import NamedTuple

from tunesmith.ir.expr import Var
from tunesmith.lower.memory import CACHE_LINE

PAGE = 4096
# The share of a cache that a loop can fill before it starts to lose what it would use again.
USABLE = 0.8
# Starting a run of lines costs as much as this many more bytes, until the prefetcher follows it.
RUN_START = 64


class Stream(NamedTuple):
    """Accesses to one buffer that move together."""

    strides: Mapping[Var, float]  # in elements, for each loop digit
    item: int
    copies: int


class Footprint(NamedTuple):
    size: float
    room: float  # what it takes up in a cache, whose sets it may use unevenly
    runs: float


def footprint(stream: Stream, steps: Sequence[tuple[float, int]]) -> Footprint:
    """The lines that a stream touches over some loops, given as rising strides and extents."""
    run, runs, spacing, reach = 1.0, 1.0, 0.0, 0.0
    for stride, extent in steps:
        if not spacing and stride <= max(run, CACHE_LINE / stream.item):
            run += stride * (extent - 1)
        else:
            # Loops that overlap, as a convolution's do, touch fewer runs than their product.
            spacing, reach = spacing or stride, reach + stride * (extent - 1)
            runs = min(runs * extent, reach / spacing + 1)
    size = -(-run * stream.item // CACHE_LINE) * CACHE_LINE
    return Footprint(
        size * runs, max(size, gcd(int(spacing) * stream.item, PAGE) * (runs > 8)) * runs, runs
    )


def footprints(streams: Sequence[Stream], digits: Sequence[Var]) -> list[list[Footprint]]:
    """Each stream's footprint under the first 0, 1, 2... of a nest's digits."""
    steps: list[list[tuple[float, int]]] = [[] for _ in streams]
    levels = [[footprint(stream, ()) for stream in streams]]
    for digit in reversed(digits):
        level = levels[-1].copy()
        for n, stream in enumerate(streams):
            if stride := stream.strides.get(digit):
                steps[n] = sorted([*steps[n], (abs(stride), digit.extent)])
                level[n] = footprint(stream, steps[n])
        levels.append(level)
    return levels[::-1]


def traffic(digits: Sequence[Var], levels: list[list[Footprint]], capacity: float) -> float:
    """The bytes that miss a cache, given what it holds from one iteration of a loop to the next."""
    total, trips = 0.0, 1
    rooms = [sum(each.room for each in level) for level in levels]
    fits = next((n for n, room in enumerate(rooms) if room <= USABLE * capacity), len(digits))
    # What one iteration of a loop touches stays for the next, so each line misses once a loop.
    level = max(fits - 1, 0)
    for digit in digits[:level]:
        trips *= digit.extent
    for each in levels[level]:
        total += trips * (each.size + RUN_START * each.runs)
    return total
