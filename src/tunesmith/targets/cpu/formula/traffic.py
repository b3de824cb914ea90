"""How many bytes a loop nest draws through each cache."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Mapping, Sequence
from math import gcd
from typing import NamedTuple

from tunesmith.ir.expr import Var
from tunesmith.target import CACHE_LINE, PAGE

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

    @property
    def cost(self) -> float:
        """Of fetching it, in bytes."""
        return self.size + RUN_START * self.runs


def footprints(streams: Sequence[Stream], digits: Sequence[Var]) -> list[Footprint]:
    """The streams' joint footprint under the first 0, 1, 2... of a nest's digits."""
    extents = tuple([digit.extent for digit in digits])
    return _joint(extents, *[(s.item, tuple(map(s.strides.get, digits))) for s in streams])


@functools.lru_cache(maxsize=1 << 10)  # A child has most of its parent's nests.
def _joint(
    extents: tuple[int, ...], *streams: tuple[int, tuple[float | None, ...]]
) -> list[Footprint]:
    levels = zip(*(_levels(extents, *stream) for stream in streams))
    return [Footprint(*map(sum, zip(*level))) for level in levels]


def _levels(extents: Sequence[int], item: int, strides: Sequence[float | None]) -> list[Footprint]:
    steps: list[tuple[float, int]] = []
    levels = [_footprint(item, steps)]
    for stride, extent in zip(reversed(strides), reversed(extents)):
        if stride:
            bisect.insort(steps, (abs(stride), extent))
        levels.append(_footprint(item, steps) if stride else levels[-1])
    return levels[::-1]


def _footprint(item: int, steps: Sequence[tuple[float, int]]) -> Footprint:
    """The lines that a stream touches over some loops, given as rising strides and extents."""
    run, runs, spacing, reach = 1.0, 1.0, 0.0, 0.0
    for stride, extent in steps:
        if not spacing and stride <= max(run, CACHE_LINE / item):
            run += stride * (extent - 1)
        else:
            # Loops that overlap, as a convolution's do, touch fewer runs than their product.
            spacing, reach = spacing or stride, reach + stride * (extent - 1)
            runs = min(runs * extent, reach / spacing + 1)
    size = -(-run * item // CACHE_LINE) * CACHE_LINE
    room = max(size, gcd(int(spacing) * item, PAGE) * (runs > 8))
    return Footprint(size * runs, room * runs, runs)


def overflow(room: float, capacity: float) -> float:
    """The share of some data that a cache loses between two uses. It grows with no cliff."""
    return 1 - min(USABLE * capacity / room, 1) ** 2


def traffic(digits: Sequence[Var], levels: Sequence[Footprint], capacity: float) -> float:
    """The bytes that miss a cache, given what it holds from one iteration of a loop to the next."""
    trips = 1
    total = once = levels[0].cost
    for digit, level in zip(digits, levels[1:]):
        if not (lost := overflow(level.room, capacity)):
            break
        # Each line misses once for the whole loop if all stays, and in each iteration if none does.
        trips *= digit.extent
        always = trips * level.cost
        total, once = total + lost * (always - once), always
    return total
