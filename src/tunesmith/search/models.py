"""Cost models, which guess how long a candidate takes."""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from tunesmith.search.features import Program

# Only until there are measurements to scale the formula by.
NOMINAL_HERTZ = 3e9
# With fewer measurements than this, trees would only learn their noise.
MIN_SAMPLES = 12
# Training keeps the fastest and the latest so many, so that a long run's rounds stay short.
MAX_SAMPLES = 600


class CostModel(Protocol):
    def fit(self, programs: Sequence[Program], latencies: Sequence[float | None]) -> None:
        """Learn from all the measurements so far. A failure has no latency."""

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
    """Boosted trees that learn by what factor the formula is off, most closely for fast programs."""

    def __init__(self, rounds: int = 40, max_depth: int = 4) -> None:
        self._rounds, self._max_depth = rounds, max_depth
        self._booster: Any = None
        self._offset = -float(np.log(NOMINAL_HERTZ))

    def fit(self, programs: Sequence[Program], latencies: Sequence[float | None]) -> None:
        timed = [latency for latency in latencies if latency is not None]
        self._booster = None
        if not timed:
            return
        seconds = np.array([latency or max(timed) * 2 for latency in latencies])
        fastest = np.argsort(seconds)[: MAX_SAMPLES // 2]
        kept = np.union1d(fastest, np.arange(len(seconds))[-MAX_SAMPLES // 2 :])
        seconds, programs = seconds[kept], [programs[n] for n in kept]
        errors = np.log(seconds / [program.cycles for program in programs])
        weights = min(timed) / seconds
        self._offset = float(np.average(errors, weights=weights))
        if len(timed) >= MIN_SAMPLES:
            import xgboost

            data = _matrix(programs, label=errors - self._offset, weight=weights)
            settings = {
                "max_depth": self._max_depth,
                "eta": 0.15,
                "min_child_weight": 0.5,
                "lambda": 0.5,
                "colsample_bynode": 0.5,
                "tree_method": "exact",
                "base_score": 0.0,
                "nthread": 1,
            }
            self._booster = xgboost.train(settings, data, self._rounds)

    def predict(self, programs: Sequence[Program]) -> Sequence[float]:
        errors = self._booster.predict(_matrix(programs)) if self._booster and programs else 0
        cycles = np.array([program.cycles for program in programs])
        return list(map(float, cycles * np.exp(errors + self._offset)))


def _matrix(programs: Sequence[Program], **columns: Any) -> Any:
    import xgboost

    features = np.array([program.features for program in programs], "float32")
    return xgboost.DMatrix(features, nthread=1, **columns)
