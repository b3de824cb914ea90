"""How many trials a fourth matmul needs after three others, and from cold."""

import shutil
import tempfile
from pathlib import Path
from statistics import median

import tunesmith as ts
from benchmarks import pages
from benchmarks.search.runs import SEEDS, speeds, tuner
from benchmarks.suite import Case
from tunesmith.search import EvolutionarySearch
from tunesmith.tuning.rebuild import apply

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
    # A trial's own timing is too rough for a bar of 5%, so each run's leaders are timed again.
    kernels = {(key, "winner"): run.result.kernel for key, run in runs.items()}
    for key, run in runs.items():
        for trial, record in run.leaders().items():
            kernels[key, trial] = ts.build(apply(record.trace, FOURTH.workload, FOURTH.target))
    speed = speeds(FOURTH, kernels)
    # The very fastest of ten winners is partly luck, so "its best" is the median winner.
    bar, rows = GOAL * median(speed[key, "winner"] for key in runs), []

    def trials_needed(key) -> int:
        return min((n for n in runs[key].leaders() if speed[key, n] >= bar), default=TRIALS + 1)

    for side in ("From cold", "After three shapes"):
        needed = [trials_needed((side, seed)) for seed in SEEDS]
        shown = [n if n <= TRIALS else f"over {TRIALS}" for n in (*needed, median(needed))]
        rows.append((side, ", ".join(map(str, shown[:-1])), shown[-1]))
    return pages.table((f"`{FOURTH.call}`", f"Trials to {GOAL}x, by seed", "Median"), rows)
