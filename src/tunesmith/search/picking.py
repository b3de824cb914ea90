"""Chooses the programs to measure among those that the model has scored."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tunesmith.search.features import Program

# Programs with their predicted seconds, the most promising first.
Pool = Sequence[tuple[float, Program]]

# Programs whose features differ by less than this in all are near twins. So many of those are
# passed over before one is taken anyway.
TWIN_GAP = 1.0
MAX_PASSED = 32

# Exploring leaves out the programs that the model puts this far behind its favourite.
PLAUSIBLE_RATIO = 2.5


def favourites(pool: Pool, chosen: Sequence[Program], count: int) -> list[Program]:
    """The model's best that are not yet chosen, passing over near twins of those that are."""
    rest, taken = [program for _, program in pool if program not in chosen], list(chosen)

    def is_twin(program: Program) -> bool:
        gaps = (sum(abs(a - b) for a, b in zip(program.features, c.features)) for c in taken)
        return any(gap < TWIN_GAP for gap in gaps)

    for _ in range(min(count, len(rest))):
        distinct = (n for n, program in enumerate(rest[:MAX_PASSED]) if not is_twin(program))
        taken.append(rest.pop(next(distinct, 0)))
    return taken[len(chosen) :]


def strangest(pool: Pool, known: Sequence[Program], count: int) -> list[Program]:
    """The plausible programs that lie furthest from the known ones, and from each other."""
    taken = set(known)
    plausible = [p for guess, p in pool if guess <= PLAUSIBLE_RATIO * pool[0][0] and p not in taken]
    if not plausible or count < 1:
        return []
    points = np.array([program.features for program in plausible])

    def gaps_to(program: Program) -> NDArray[np.float64]:
        return np.asarray(np.abs(points - program.features).sum(axis=1))

    gaps, found = np.full(len(points), np.inf), []
    for program in known:
        gaps = np.minimum(gaps, gaps_to(program))
    for _ in range(min(count, len(plausible))):
        found.append(plausible[gaps.argmax()])
        gaps = np.minimum(gaps, gaps_to(found[-1]))
    return found
