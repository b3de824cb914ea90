"""XGBoost against a random model, the full search beside them, and how far seeds differ."""

from statistics import geometric_mean, median

import numpy as np
from matplotlib.figure import Figure

from benchmarks import pages
from benchmarks.search.runs import SEEDS, Run, speeds, tuner
from benchmarks.suite import CASES, Case
from tunesmith.report.progress import Predictions
from tunesmith.search import EvolutionarySearch, RandomModel, XGBModel
from tunesmith.search.features import featurize
from tunesmith.tuning.rebuild import apply

WORKLOADS = ("GRP", "DEP", "GMM", "SFM", "LN", "C2D-2")
UNSEEDED = EvolutionarySearch(seeding=False)
SIDES = {
    "XGBoost, 64": lambda seed: {"trials": 64, "strategy": UNSEEDED},
    "Random, 192": lambda seed: {
        "trials": 192,
        # A random choice among many children is as good as one child, and takes far longer.
        "strategy": EvolutionarySearch(seeding=False, candidates_per_trial=2),
        "cost_model": RandomModel(seed),
    },
    "Full search, 64": lambda seed: {"trials": 64},
}
GUIDED, BLIND, FULL = SIDES
SEEDS_OF = {GUIDED: SEEDS, BLIND: SEEDS, FULL: SEEDS[:3]}


def correlation(case: Case, taught: Run, tested: Run) -> float:
    """Spearman's, for a model that is trained on one run, on the other's remaining programs."""

    def programs(records):
        return [featurize(apply(record.trace, case.workload, case.target)) for record in records]

    model, seen = XGBModel(), {record.program for record in taught.records}
    model.fit(programs(taught.records), [record.latency for record in taught.records])
    unseen = [record for record in tested.records if record.latency and record.program not in seen]
    return Predictions([r.latency for r in unseen], model.predict(programs(unseen))).correlation


def measure(arguments) -> str:
    rows, figure = [], Figure(figsize=(11, 5.5), layout="constrained")
    overall = {side: [] for side in SIDES}
    with tuner() as tune:
        for case, axes in zip(map(CASES.get, WORKLOADS), figure.subplots(2, 3, sharey=True).flat):
            runs = {
                (side, seed): tune(case, seed=seed, **options(seed))
                for side, options in SIDES.items()
                for seed in SEEDS_OF[side]
            }
            speed = speeds(case, {key: run.result.kernel for key, run in runs.items()})
            for side, seeds in SEEDS_OF.items():
                overall[side].append(geometric_mean(speed[side, seed] for seed in seeds))
                _plot(axes, side, [runs[side, seed].curve(speed[side, seed]) for seed in seeds])
            axes.set(title=case.name, xlabel="Trials", ylim=(0.4, 1.02))
            rank = median(correlation(case, runs[GUIDED, n], runs[BLIND, n]) for n in SEEDS)
            ends = [speed[FULL, seed] for seed in SEEDS_OF[FULL]]
            means = (f"{overall[side][-1]:.2f}" for side in SIDES)
            rows.append((case.name, *means, f"{rank:.2f}", f"{max(ends) / min(ends) - 1:.0%}"))
    rows.append(("Mean", *(f"{geometric_mean(overall[side]):.2f}" for side in SIDES), "", ""))
    figure.supylabel("Share of the best speed")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(picture := arguments.output.with_suffix(".png"), dpi=110)
    header = ("Workload", *SIDES, "Rank correlation", "Spread of three seeds")
    return f"{pages.table(header, rows)}\n\n![The best speed against trials]({picture.name})"


def _plot(axes, label: str, curves: list[list[float]]) -> None:
    """The mean of the seeds. A run that exhausted its space stays where it ended."""
    length = max(map(len, curves))
    padded = [np.pad(curve, (0, length - len(curve)), "edge") for curve in curves]
    axes.plot(range(1, length + 1), np.mean(padded, axis=0), label=label)
