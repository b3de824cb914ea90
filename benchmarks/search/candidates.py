"""What it costs to replay and featurise one candidate."""

import random
from functools import partial
from statistics import median
from timeit import timeit

from benchmarks import pages
from benchmarks.suite import CASES
from tunesmith.search import make_task
from tunesmith.search.features import featurize

SAMPLES = 300


def score(task, trace) -> None:
    featurize(task.realize(trace))


def measure(arguments) -> str:
    rows = []
    for case in map(CASES.get, ("C2D", "GMM", "SFM", "HARRIS")):
        task, rng = make_task(case.workload, case.target), random.Random(0)
        traces = [s.trace for s in filter(None, (task.sample(rng) for _ in range(SAMPLES)))]
        # As in a round of the search, `timeit` pauses the garbage collector.
        seconds = [timeit(partial(score, task, trace), number=1) for trace in traces]
        rows.append((case.name, f"{median(seconds) * 1e3:.2f}"))
    return pages.table(("Workload", "Milliseconds a candidate"), rows)
