"""The decisions that lie next to a sampler's present one."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from itertools import permutations
from typing import Any

from tunesmith.schedule.primitives.sampling import Factors, Tiles, divisors
from tunesmith.schedule.trace import Instruction, Trace


def changes(trace: Trace, reach: int = 1) -> list[tuple[int, Any]]:
    """The moves of all of a trace's samplers, by turns, each with its sampler's position."""
    ranked = sorted(
        (rank, position, decision)
        for position, present in trace.decisions.items()
        for rank, decision in enumerate(moves(trace.instructions[position], present, reach))
    )
    return [(position, decision) for _, position, decision in ranked]


def moves(step: Instruction, decision: Any, reach: int = 1) -> list[Any]:
    """Other decisions for a sampler of a schedule's own trace, at most `reach` sizes away."""
    match step.note:
        case Tiles() as tiles:
            return [list(sizes) for sizes in _near_tiles(tiles, tuple(decision), reach)]
        case Factors(_, cap):
            return [factors for factors in _factor_moves(decision, reach) if factors[-1] <= cap]
        case tuple(places):
            return [place for place in places if place != decision]
        case _:
            return [n for n, p in enumerate(step.args["probs"]) if p and n != decision]


@functools.lru_cache(maxsize=1 << 10)
def _near_tiles(tiles: Tiles, sizes: tuple[int, ...], reach: int) -> list[tuple[int, ...]]:
    found = dict.fromkeys(map(tuple, _tile_moves(tiles, list(sizes), reach)))
    return [other for other in found if other != sizes]


def _tile_moves(tiles: Tiles, sizes: list[int], reach: int) -> Iterator[list[int]]:
    for loop, size in enumerate(sizes):
        smaller = [n for n in tiles.sizes(loop) if n < size][-reach:]
        larger = [n for n in tiles.sizes(loop) if n > size][:reach]
        for new in smaller + larger:
            changed = [*sizes[:loop], new, *sizes[loop + 1 :]]
            if tiles.fits(changed):
                yield changed
            # Registers that one side of a tile takes or frees, another side gives or gets.
            for other in range(len(sizes)) if tiles.max_units else ():
                options = ([*changed[:other], n, *changed[other + 1 :]] for n in tiles.sizes(other))
                yield from list(filter(tiles.fits, options))[-2:] if other != loop else ()


def _factor_moves(factors: list[int], reach: int) -> Iterator[list[int]]:
    for source, sink in permutations(range(len(factors)), 2):
        for divisor in divisors(factors[source])[1 : reach + 1]:
            moved = factors.copy()
            moved[source], moved[sink] = moved[source] // divisor, moved[sink] * divisor
            yield moved
