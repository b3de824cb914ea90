"""What it costs to replay and featurise one candidate."""

import random
import time
from statistics import median

from benchmarks import pages
from benchmarks.suite import CASES
from tunesmith.search import make_task
from tunesmith.search.features import featurize

SAMPLES = 300


def measure(arguments) -> str:
    rows = []
    for case in map(CASES.get, ("C2D", "GMM", "SFM", "HARRIS")):
        task, rng, seconds = make_task(case.workload, case.target), random.Random(0), []
        schedules = filter(None, (task.sample(rng) for _ in range(SAMPLES)))
        for trace in [schedule.trace for schedule in schedules]:
            start = time.perf_counter()
            featurize(task.realize(trace))
            seconds.append(time.perf_counter() - start)
        rows.append((case.name, f"{median(seconds) * 1e3:.2f}"))
    return pages.table(("Workload", "Milliseconds a candidate"), rows)
