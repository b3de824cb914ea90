"""Places things in one memory, so that those whose lives do not overlap share their bytes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeVar

from tunesmith.ir.sizes import greatest, is_sized, tiles, total, volume

T = TypeVar("T")
Life = tuple[int, int]  # the times of the first and the last use


def rounded_up(nbytes: int, alignment: int) -> int:
    return volume((tiles(nbytes, alignment), alignment))


def placed(lives: Mapping[T, Life], size_of: Callable[[T], int]) -> tuple[dict[T, int], int]:
    """Each thing's offset, and the bytes of all. In the order given, each takes the first gap."""
    offsets: dict[T, int] = {}
    live: list[tuple[int, int, int]] = []  # start, end and last use, by start
    needed = 0
    for item, (first, last) in lives.items():
        if is_sized(size := size_of(item)):
            continue
        live, start = [each for each in live if each[2] >= first], 0
        for other, end, _ in live:
            if start + size <= other:
                break
            start = end
        live = sorted([*live, (start, start + size, last)])
        offsets[item], needed = start, max(needed, start + size)
    sized = {item: life for item, life in lives.items() if item not in offsets}
    for members in _slots(sized, size_of):
        offsets |= dict.fromkeys(members, needed)
        needed = total((needed, greatest(map(size_of, members))))
    return offsets, needed


def _slots(lives: Mapping[T, Life], size_of: Callable[[T], int]) -> list[list[T]]:
    """What a call's sizes settle fits no gap, so such things take turns in slots after the rest."""
    slots: list[list[T]] = []
    for item, (first, _) in lives.items():
        free = [slot for slot in slots if lives[slot[-1]][1] < first]
        if free:
            next((s for s in free if size_of(item) in map(size_of, s)), free[0]).append(item)
        else:
            slots.append([item])
    return slots
