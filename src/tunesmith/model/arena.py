"""Shares the slots of one arena among arrays whose lives do not overlap.

A slot is as large as the largest that it holds, so one plan serves every call's sizes.
"""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from typing import NamedTuple


class Tenant(NamedTuple):
    first: int  # the step that writes it
    last: int  # the last step that reads it
    nbytes: int  # in a typical call


def slots_of(tenants: Sequence[Tenant]) -> list[int]:
    """A slot's number for each tenant. Each takes the smallest free slot that it fits."""
    numbers, sizes = [0] * len(tenants), list[int]()
    free: list[tuple[int, int]] = []  # sizes and numbers, in order
    taken: list[tuple[int, int]] = []  # last steps and numbers, in order
    for place in sorted(range(len(tenants)), key=lambda n: (tenants[n].first, -tenants[n].nbytes)):
        first, last, nbytes = tenants[place]
        ended = bisect.bisect_left(taken, (first, 0))
        for _, number in taken[:ended]:
            bisect.insort(free, (sizes[number], number))
        del taken[:ended]
        if free:
            _, number = free.pop(min(bisect.bisect_left(free, (nbytes, 0)), len(free) - 1))
        else:
            number = len(sizes)
            sizes.append(0)
        numbers[place], sizes[number] = number, max(sizes[number], nbytes)
        bisect.insort(taken, (last, number))
    return numbers
