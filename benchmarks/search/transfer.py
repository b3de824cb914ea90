"""How many trials a fourth matmul needs after three others, and from cold."""

import shutil
import tempfile
from pathlib import Path
from statistics import median

from benchmarks import pages
from benchmarks.search.runs import SEEDS, speeds, tuner
from benchmarks.suite import Case
from tunesmith.search import EvolutionarySearch

TRIALS = 64
GOAL = 0.95
*EARLIER, FOURTH = (
    Case("matmul", "matmul", sizes)
    for sizes in [(256, 256, 256), (512, 384, 128), (192, 512, 512), (384, 320, 448)]
)


def measure(arguments) -> str:
    options, runs = {"trials": TRIALS, "strategy": EvolutionarySearch(seeding=False)}, {}
    with tuner() as tune, tempfile.TemporaryDirectory() as folder:
        for case in EARLIER:
            tune(case, Path(folder, "earlier"), **options)
        for seed in SEEDS:
            copy = shutil.copytree(Path(folder, "earlier"), Path(folder, str(seed)))
            runs["From cold", seed] = tune(FOURTH, seed=seed, **options)
            runs["After three shapes", seed] = tune(FOURTH, copy, seed=seed, **options)
    speed = speeds(FOURTH, runs)
    # The very fastest of ten winners is partly luck, so "its best" is the median winner.
    best, rows = median(speed.values()), []
    for side in ("From cold", "After three shapes"):
        curves = [runs[side, seed].curve(speed[side, seed]) for seed in SEEDS]
        needed = [sum(point < GOAL * best for point in curve) + 1 for curve in curves]
        shown = [n if n <= TRIALS else f"over {TRIALS}" for n in (*needed, median(needed))]
        rows.append((side, ", ".join(map(str, shown[:-1])), shown[-1]))
    return pages.table((f"`{FOURTH.call}`", f"Trials to {GOAL}x, by seed", "Median"), rows)
