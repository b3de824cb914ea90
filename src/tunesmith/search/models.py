"""Cost models, which guess how long a candidate takes."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tunesmith.forking import no_fork
from tunesmith.search.features import Program

Floats = NDArray[np.float64]

# Only until there are measurements to scale the formula by.
NOMINAL_HERTZ = 3e9
# With fewer measurements than this, trees would only learn their noise.
MIN_SAMPLES = 12
# What a measurement of a related workload counts for, beside one of this workload.
RELATED_WEIGHT = 0.4
# The formula's gaps are raised to a power that the measurements set, of at least MIN_POWER. Leaving
# it at 1 has as much say as measurements whose logarithms have this weighted sum of squares.
MIN_POWER = 0.3
PRIOR = 0.3


class CostModel(Protocol):
    def fit(self, programs: Sequence[Program], latencies: Sequence[float | None]) -> None:
        """Learn anew from these measurements. A failure has no latency.

        Only the latencies of programs with the same `source` can be compared.
        """

    def predict(self, programs: Sequence[Program]) -> Sequence[float]:
        """Seconds for each program. Only their order matters to the search."""


class RandomModel:
    """Guesses at random, as a baseline."""

    def __init__(self, seed: int = 0) -> None:
        self._random = random.Random(seed)

    def fit(self, programs: Sequence[Program], latencies: Sequence[float | None]) -> None:
        """It learns nothing."""

    def predict(self, programs: Sequence[Program]) -> Sequence[float]:
        return [1 - self._random.random() for _ in programs]


class XGBModel:
    """Boosted trees that learn how far the trained model is off, most closely for fast programs.

    Without `trained` they start from the formula alone. Without `formula` they start from nothing,
    and learn the times themselves.
    """

    def __init__(
        self, rounds: int = 10, max_depth: int = 3, formula: bool = True, trained: bool = True
    ) -> None:
        self._rounds, self._max_depth = rounds, max_depth
        self._formula, self._trained = formula, trained
        self._booster: Any = None
        self._offset = -float(np.log(NOMINAL_HERTZ))
        self._power = float(formula)

    def _logs(self, programs: Sequence[Program]) -> Floats:
        """Of the cycles for each unit of work, before any measurement."""
        cycles = [p.cycles / (1 if self._trained else p.correction) / p.work for p in programs]
        logs: Floats = np.log(np.array(cycles, float))
        return logs

    def fit(self, programs: Sequence[Program], latencies: Sequence[float | None]) -> None:
        self._booster = None
        samples = list(_samples(programs, latencies))
        if not samples:
            return
        programs, seconds, given = zip(*samples)
        weights, enough = np.array(given), len(samples) >= MIN_SAMPLES
        sources = np.unique([program.source for program in programs], return_inverse=True)[1]

        means = partial(group_means, groups=sources, weights=weights)  # Each has its own scale.
        guessed, found = (
            self._logs(programs),
            np.log(np.divide(seconds, [p.work for p in programs])),
        )
        if self._formula:
            gaps = guessed - means(guessed), found - means(found)
            self._power = _power(*gaps, weights) if enough else 1
        errors = found - self._power * guessed
        self._offset = float(means(errors)[0])
        if enough:
            with no_fork:
                import xgboost

            data = _matrix(programs, label=errors - means(errors), weight=weights)
            settings = {
                "max_depth": self._max_depth,
                "eta": 0.3,
                "min_child_weight": 0.5,
                # Many features agree on a few dozen samples by chance. Averaging trees that each
                # see a few keeps the model from staking all on one of them.
                "num_parallel_tree": 4,
                "colsample_bylevel": 0.25,
                "subsample": 0.7,
                "tree_method": "exact",
                "base_score": 0.0,
                "nthread": 1,
            }
            self._booster = xgboost.train(settings, data, self._rounds)

    def predict(self, programs: Sequence[Program]) -> Sequence[float]:
        errors = self._booster.predict(_matrix(programs)) if self._booster and programs else 0
        times = np.exp(self._power * self._logs(programs) + errors + self._offset)
        return [float(program.work * time) for program, time in zip(programs, times)]


def group_means(values: Floats, groups: NDArray[np.intp], weights: Floats) -> Floats:
    """For each value, the weighted mean of its group. Groups are numbered from 0."""
    sums, totals = (np.bincount(groups, each) for each in (weights * values, weights))
    means: Floats = (sums / totals)[groups]
    return means


def _power(guessed: Floats, found: Floats, weights: Floats) -> float:
    """How much of the guessed gaps the measurements bear out, by least squares in logarithms."""
    spread, shared = (weights @ (guessed * each) for each in (guessed, found))
    return float(np.clip((shared + PRIOR) / (spread + PRIOR), MIN_POWER, 1))


def _samples(
    programs: Sequence[Program], latencies: Sequence[float | None]
) -> Iterator[tuple[Program, float, float]]:
    """The programs to train on, each with its seconds and its weight. A failure counts as slow."""
    for source in sorted({program.source for program in programs}):
        group = [pair for pair in zip(programs, latencies) if pair[0].source == source]
        if timed := sorted(latency for _, latency in group if latency):
            for program, latency in group:
                seconds = latency or 2 * timed[-1]
                weight = (timed[0] / seconds) ** 0.5
                yield program, seconds, weight * (RELATED_WEIGHT if source else 1)


def _matrix(programs: Sequence[Program], **columns: Any) -> Any:
    import xgboost

    features = np.array([(*program.features, program.source) for program in programs], "float32")
    return xgboost.DMatrix(features, nthread=1, **columns)
