"""Chooses programs by the model's guess, with credit for how little is known of their like."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from tunesmith.search.features import Program

# Programs with their predicted seconds.
Pool = Sequence[tuple[float, Program]]

# The error of a guess, in the logarithm of the time, is taken as a Gaussian process. It has this
# spread, and its correlation falls to 1/e between programs whose features differ by REACH in all.
# One feature counts for MAX_GAP at most, and a measurement is off by NOISE.
SPREAD = 0.25
REACH = 25.0
MAX_GAP = 2.0
NOISE = 0.04


def pick(pool: Pool, known: Sequence[Program], optimism: Sequence[float]) -> list[Program]:
    """One program for each `optimism`: the fastest, were each so many deviations under its guess.

    The deviations are those that remain once the known programs and earlier picks are measured, so
    near twins of those get no credit.
    """
    taken = set(known)
    pool = [pair for pair in pool if pair[1] not in taken]
    if not pool or not optimism:
        return []
    guesses, programs = zip(*pool)
    hopes = np.log(np.maximum(guesses, np.finfo(float).tiny))
    points = np.array([program.features for program in (*programs, *known)], "float32")
    variances = np.full(len(points), SPREAD**2)
    explained: NDArray[np.float64] = np.empty((len(known) + len(optimism), len(points)))

    def measure(step: int, n: int) -> None:
        gaps = np.minimum(np.abs(points - points[n]), MAX_GAP).sum(axis=1)
        shared = SPREAD**2 * np.exp(-gaps / REACH)
        shared -= np.einsum("k,kp->p", explained[:step, n], explained[:step])
        explained[step] = shared / np.sqrt(variances[n] + NOISE**2)
        np.maximum(variances - explained[step] ** 2, 0, out=variances)

    for step in range(len(known)):
        measure(step, len(pool) + step)
    picks = []
    for step, deviations in enumerate(optimism[: len(pool)], len(known)):
        n = int(np.argmin(hopes - deviations * np.sqrt(variances[: len(pool)])))
        picks.append(programs[n])
        hopes[n] = np.inf
        measure(step, n)
    return picks


def unexplored(pool: Pool, measured: Iterable[Program]) -> Pool:
    """The programs with a new value for the least explored decision, or all if there are none.

    That decision has the most new values in the pool for each that was tried. Optimism alone can
    spend a run on the decisions that the formula finds cheap, and never change a register tile.
    """
    tried: defaultdict[int, set[str]] = defaultdict(set)
    for program in measured:
        for position, value in decisions(program):
            tried[position].add(value)
    values: defaultdict[int, set[str]] = defaultdict(set)
    offers: defaultdict[int, list[tuple[float, Program]]] = defaultdict(list)
    for guess, program in pool:
        for position, value in decisions(program):
            if value not in tried[position]:
                values[position].add(value)
                offers[position].append((guess, program))
    if not offers:
        return pool
    return offers[max(offers, key=lambda n: len(values[n]) / (1 + len(tried[n])))]


def decisions(program: Program) -> list[tuple[int, str]]:
    """Each with its sampler's position, in a form that can be counted."""
    return [(position, str(value)) for position, value in program.trace.decisions.items()]
