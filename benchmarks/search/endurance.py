"""The memory, the pace and the latencies of one run of 3,000 trials. It needs Linux."""

import os
import tempfile
from pathlib import Path

import tunesmith as ts
from benchmarks import pages
from benchmarks.suite import CASES

MARKS = (300, 1000, 2000, 3000)
WINDOW = 160  # trials, which is ten rounds


def megabytes(process: int | str) -> float:
    pages_held = int(Path(f"/proc/{process}/statm").read_text().split()[1])
    return pages_held * os.sysconf("SC_PAGE_SIZE") / 1e6


def workers() -> list[str]:
    lists = Path("/proc/self/task").glob("*/children")
    return [process for children in lists for process in children.read_text().split()]


def measure(arguments) -> str:
    rows, clock = [], []

    def watch(status) -> None:
        clock.append(status.elapsed)
        if status.trials in MARKS:
            memory = (f"{size:.0f}" for size in (megabytes("self"), sum(map(megabytes, workers()))))
            pace = (clock[-1] - clock[-1 - WINDOW]) / WINDOW * 16
            rows.append((status.trials, *memory, f"{pace:.2f}", f"{status.latency * 1e6:.1f}"))

    with tempfile.TemporaryDirectory() as database:
        options = {"database": database, "callbacks": [watch], "progress": False}
        result = ts.tune(CASES["SFM-2"].workload, trials=MARKS[-1], **options)
    header = ("Trial", "Tuner, MB", "Workers, MB", "Seconds for a round of 16", "Lowest latency")
    winner = f"The winner takes {result.latency * 1e6:.1f} in the play-off."
    return f"{pages.table(header, rows)}\n\n{winner}"
