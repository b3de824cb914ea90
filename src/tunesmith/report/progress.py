"""How a search went, worked out from its records."""

from __future__ import annotations

import contextlib
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from tunesmith.database import Record
from tunesmith.errors import ScheduleError
from tunesmith.ir.workload import Workload
from tunesmith.search.features import featurize
from tunesmith.search.models import MIN_SAMPLES, XGBModel
from tunesmith.target import Target
from tunesmith.tuning.rebuild import apply

# A longer gap between records is a pause between runs, unless the gaps are usually near it.
PAUSE_SECONDS = 30.0
PAUSE_GAPS = 10
# Replaying a record and training the model take time, so a long search is thinned out.
MAX_PREDICTED = 400
TRAININGS = 8


@dataclass(frozen=True, slots=True)
class Predictions:
    """Programs' seconds as measured, and as the cost model guessed from the trials before them."""

    measured: list[float]
    predicted: list[float]

    @property
    def correlation(self) -> float | None:
        """Spearman's, which is 1 if the model has the order right."""
        try:
            return statistics.correlation(_ranks(self.measured), _ranks(self.predicted))
        except statistics.StatisticsError:
            return None


def elapsed(records: Sequence[Record]) -> list[float]:
    """The seconds of tuning between the first record and each one, without the pauses."""
    gaps = [later.time - earlier.time for earlier, later in pairwise(records)]
    usual = statistics.median_low(gaps or [0.0])
    longest = max(PAUSE_SECONDS, PAUSE_GAPS * usual)
    return list(accumulate((gap if gap <= longest else usual for gap in gaps), initial=0.0))


def predictions(workload: Workload, target: Target, records: Sequence[Record]) -> Predictions:
    """Trains the built-in model again as the search went on, since records hold no predictions."""
    programs, latencies = [], []
    for record in records[:: -(-len(records) // MAX_PREDICTED) or 1]:
        with contextlib.suppress(ScheduleError):
            programs.append(featurize(apply(record.trace, workload, target)))
            latencies.append(record.latency)
    found, model = Predictions([], []), XGBModel()
    step = max(MIN_SAMPLES, len(programs) // TRAININGS)
    for start in range(MIN_SAMPLES // 3, len(programs), step):
        model.fit(programs[:start], latencies[:start])
        for guess, latency in zip(model.predict(programs[start : start + step]), latencies[start:]):
            if latency:
                found.measured.append(latency)
                found.predicted.append(guess)
    return found


def _ranks(values: list[float]) -> list[float]:
    """Equal values share the mean of their ranks."""
    ordered = np.sort(values)
    return list((ordered.searchsorted(values) + ordered.searchsorted(values, "right")) / 2)
