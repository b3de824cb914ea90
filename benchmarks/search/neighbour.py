"""Tunes while a busy process comes and goes, and times the winners beside those of quiet runs."""

import subprocess
import sys

from benchmarks import pages
from benchmarks.results import show
from benchmarks.search.runs import speeds, tuner
from benchmarks.suite import CASES

TRIALS = 64
BUSY = """
import random, time
while True:
    end = time.monotonic() + random.uniform(0.1, 1)
    while time.monotonic() < end:
        bytes(1 << 22).count(1)
    time.sleep(random.uniform(0.1, 1))
"""


def measure(arguments) -> str:
    rows = []
    with tuner() as tune:
        for case in map(CASES.get, ("C2D", "DEP", "GMM", "SFM")):
            runs = {"quiet": tune(case, trials=TRIALS)}
            with subprocess.Popen([sys.executable, "-c", BUSY]) as neighbour:
                try:
                    runs["busy"] = tune(case, trials=TRIALS)
                finally:
                    neighbour.kill()
            speed = speeds(case, {key: run.result.kernel for key, run in runs.items()})
            failures = runs["busy"].result.failures
            rows.append((case.name, show(speed["busy"] / speed["quiet"]), failures))
    return pages.table(("Workload", "Against the quiet run's winner", "Failed trials"), rows)
