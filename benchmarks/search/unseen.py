"""What the trained model and the search are worth, on generated workloads that it has not seen.

Each side's records are kept in a database of its own, so the same command resumes.
"""

import argparse
import itertools
import multiprocessing
import random
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np

import tunesmith as ts
from benchmarks import arrays, pages, timing
from tunesmith.measure import LocalBuilder, LocalRunner
from tunesmith.reference import Reference
from tunesmith.report.progress import Predictions
from tunesmith.search import RandomReplay, XGBModel
from tunesmith.search.features import featurize
from tunesmith.training import generated
from tunesmith.tuning.rebuild import apply

SEED = 1000  # The model was fitted on workloads of lower ones.
ROUNDS = 9
SIDES = {
    "256": {"trials": 256},
    "16": {"trials": 16},
    "128 untrained": {"trials": 128, "cost_model": XGBModel(trained=False)},
    "64": {"trials": 64},
    "64, seed 1": {"trials": 64, "seed": 1},
    "64, seed 2": {"trials": 64, "seed": 2},
    "256 random": {"trials": 256, "strategy": RandomReplay()},
}
RATIOS = [("none", "256"), ("5 s", "256"), ("16", "128 untrained"), ("64", "256 random")]


def five_seconds(data: dict, database: Path) -> None:
    ts.tune(ts.Workload.from_json(data), time_limit=5, database=database, progress=False)


def kernels_of(workload, folder: Path, sides, **workers) -> dict:
    kernels = {"none": ts.compile(workload, database=None)}
    for side in sides:
        database = folder / workload.name / side
        if side != "5 s":
            ts.tune(workload, database=database, progress=False, **SIDES[side], **workers)
        elif not database.exists():  # In a new process, so that all start-up counts.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                process.submit(five_seconds, workload.as_json(), database).result()
        kernels[side] = ts.compile(workload, database=database, require="tuned")
    return kernels


def race(workload, kernels: dict) -> dict:
    """Each kernel's seconds in each round. A round has its own placing of the arrays."""
    reference, rng, seconds = Reference(workload), random.Random(0), {name: [] for name in kernels}
    for _ in range(ROUNDS):
        *inputs, out = (
            arrays.empty(buffer.shape, buffer.dtype, rng.randrange(0, arrays.PAGE, 64))
            for buffer in workload.inputs + workload.outputs
        )
        for array, values in zip(inputs, reference.cases[0]):
            array[...] = values
        for name in rng.sample(list(kernels), len(kernels)):
            seconds[name].append(timing.burst(partial(kernels[name], *inputs, out=out)))
    for name, kernel in kernels.items():
        assert not (fault := reference.mismatch(0, [kernel(*inputs)])), f"{name}: {fault}"
    return {name: np.array(row) for name, row in seconds.items()}


def correlations(workload, database: Path) -> list[float]:
    """Spearman's among a search's programs, before any trial: the formula's and the model's."""
    records = [r for r in ts.JSONDatabase(database).records(workload) if r.latency]
    programs = [featurize(apply(r.trace, workload, ts.Target.host())) for r in records]
    guesses = (XGBModel(trained=trained).predict(programs) for trained in (False, True))
    return [Predictions([r.latency for r in records], each).correlation or 0 for each in guesses]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.search.unseen", description=__doc__)
    parser.add_argument("--workloads", type=int, default=20, metavar="N")
    parser.add_argument("--sides", nargs="+", choices=[*SIDES, "5 s"], default=[*SIDES, "5 s"])
    parser.add_argument("--folder", type=Path, default=Path("benchmarks/scratch/unseen"))
    options, rows = parser.parse_args(), []
    pairs = [pair for pair in RATIOS if {*pair} <= {"none", *options.sides}]
    seeds = [side for side in options.sides if side.startswith("64")]
    titles = (f"{ours} vs {theirs}" for ours, theirs in pairs)
    print(pages.table(("Workload", *titles, "Slowest seed", "Formula", "Model"), []), flush=True)
    with LocalBuilder() as builder, LocalRunner() as runner:
        for workload in itertools.islice(generated(SEED), options.workloads):
            kernels = kernels_of(
                workload, options.folder, options.sides, builder=builder, runner=runner
            )
            seconds = race(workload, kernels)
            row = [np.median(seconds[theirs] / seconds[ours]) for ours, theirs in pairs]
            row += [
                min((np.median(seconds[a] / seconds[b]) for a in seeds for b in seeds), default=1)
            ]
            row += correlations(workload, options.folder / workload.name / options.sides[0])
            rows.append(row)
            print(f"| {workload.name} | {' | '.join(f'{x:.2f}' for x in row)} |", flush=True)
    columns = list(zip(*rows))
    means = [*map(geometric_mean, columns[:-2]), *map(median, columns[-2:])]
    print(f"| Mean | {' | '.join(f'{x:.2f}' for x in means)} |")


if __name__ == "__main__":
    main()
