"""What the trained model and the search are worth, on workloads that nothing was fitted on.

Those are generated ones and the new kernels, by turns. Each side's records are kept in a database
of its own, so the same command resumes.
"""

import argparse
import itertools
import multiprocessing
import shutil
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

import tunesmith as ts
from benchmarks import arrays, pages, results, timing
from benchmarks.field import PARTS
from benchmarks.results import Row, mean_and_lowest
from tunesmith.measure import LocalBuilder, LocalRunner
from tunesmith.reference import Reference
from tunesmith.report.progress import Predictions
from tunesmith.search import RandomReplay, XGBModel
from tunesmith.search.features import featurize
from tunesmith.training import generated
from tunesmith.tuning.rebuild import apply

FOLDER = Path(__file__).parents[1] / "scratch" / "unseen"
SEED, GENERATED = 1000, 20  # The model was fitted on workloads of lower seeds.
ROUNDS = 9
SHORT_SECONDS = 2e-3  # Kernels under this count for the pace.
SIDES = {
    "64": {"trials": 64},
    "256": {"trials": 256},
    "5 s": {"time_limit": 5},
    "16": {"trials": 16, "seed": 1},
    "64, seed 1": {"trials": 64, "seed": 1},
    "64, seed 2": {"trials": 64, "seed": 2},
    "128 untrained": {"trials": 128, "cost_model": XGBModel(trained=False)},
    "256 random": {"trials": 256, "strategy": RandomReplay()},
}
RESUMES = {"256": "64", "64, seed 1": "16"}
SEEDS = ("64", "64, seed 1", "64, seed 2")
RATIOS = {
    "No trials, against 256": ("none", "256"),
    "Five seconds in a new process, against 256 trials": ("5 s", "256"),
    "64 trials, against 256": ("64", "256"),
    "16 trials, against 128 without the trained model": ("16", "128 untrained"),
    "64 trials, against 256 random ones": ("64", "256 random"),
}
NEW = {define.__name__: define for define in PARTS["new"]}


def workloads() -> dict[str, ts.Workload]:
    drawn = [(each.name, each) for each in itertools.islice(generated(SEED), GENERATED)]
    written = [(name, define().workload) for name, define in NEW.items()]
    return dict(filter(None, itertools.chain(*itertools.zip_longest(written, drawn))))


def given(name: str) -> dict:
    return NEW[name]().tuning_options() if name in NEW else {}


def tune(name: str, data: dict, side: str, **workers) -> None:
    options = {"database": FOLDER / side / name, "progress": False} | SIDES[side] | given(name)
    ts.tune(ts.Workload.from_json(data), **options, **workers)


def tuned(name: str, workload: ts.Workload, side: str, **workers) -> ts.Kernel:
    """A side's kernel. The seconds that its search took lie beside its records."""
    database = FOLDER / side / name
    if not (ledger := database.with_suffix(".seconds")).exists():
        shutil.rmtree(database, ignore_errors=True)
        if side in RESUMES:
            tuned(name, workload, RESUMES[side], **workers)
            shutil.copytree(FOLDER / RESUMES[side] / name, database)
        start = time.perf_counter()
        if "time_limit" in SIDES[side]:  # All start-up counts.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                process.submit(tune, name, workload.as_json(), side).result()
        else:
            tune(name, workload.as_json(), side, **workers)
        ledger.write_text(str(time.perf_counter() - start))
    return ts.compile(workload, database=database, require="tuned")


def race(name: str, workload: ts.Workload, kernels: dict) -> dict:
    """Each kernel's seconds in each round, with its constants bound."""
    reference = Reference(workload, **given(name))
    pairs = list(zip(workload.inputs, reference.cases[0]))
    if constants := {buffer.name: values for buffer, values in pairs if buffer.constant}:
        kernels = {side: kernel.bind(constants) for side, kernel in kernels.items()}

    def enter(placing: int) -> dict:
        inputs = [arrays.aligned(values) for buffer, values in pairs if not buffer.constant]
        outputs = tuple(arrays.empty(buffer.shape, buffer.dtype) for buffer in workload.outputs)
        out = outputs if len(outputs) > 1 else outputs[0]
        calls = {side: partial(kernel, *inputs, out=out) for side, kernel in kernels.items()}
        for side, call in calls.items():
            for output in outputs:
                output.view("uint8").fill(0xFF)
            call()
            assert not (fault := reference.mismatch(0, outputs)), f"{name}, {side}: {fault}"
        return {side: partial(timing.burst, call) for side, call in calls.items()}

    return results.rounded(timing.over_placings(enter, ROUNDS))


def account(name: str, workload: ts.Workload) -> dict:
    """The pace of the longest search, and how its programs were ranked before any trial."""
    records = ts.JSONDatabase(FOLDER / "256" / name).records(workload)
    spent = sum(float((FOLDER / side / f"{name}.seconds").read_text()) for side in ("64", "256"))
    timed = [record for record in records if record.latency]
    programs = [featurize(apply(record.trace, workload, ts.Target.host())) for record in timed]
    formula, model = (
        Predictions([r.latency for r in timed], XGBModel(trained=x).predict(programs)).correlation
        for x in (False, True)
    )
    return {
        "trials": len(records),
        "pace": len(records) / spent,
        "formula": formula,
        "model": model,
    }


def table(entries: dict) -> str:
    rows = [Row(name, entry) for name, entry in entries.items()]
    ratios = {
        title: {row.name: row.speedup(theirs, of=ours) for row in rows}
        for title, (ours, theirs) in RATIOS.items()
    }
    ratios["The slowest of three seeds of 64 trials, against the fastest"] = {
        row.name: min(row.speedup(*SEEDS, of=seed) for seed in SEEDS)
        for row in rows
        if all(map(row.time, SEEDS))
    }
    counts = {title: sum(map(bool, found.values())) for title, found in ratios.items()}
    lines = [(title, n, *mean_and_lowest(ratios[title])) for title, n in counts.items() if n]
    short = [row for row in rows if row.time("256") < SHORT_SECONDS]
    for title, key, among in [
        ("Rank correlation before any trial: the trained model", "model", rows),
        ("The same, of the formula alone", "formula", rows),
        ("Trials a second, for kernels under 2 ms", "pace", short),
    ]:
        if found := {row.name: row.data[key] for row in among if row.data[key] is not None}:
            lowest = min(found, key=found.get)
            cells = f"**{median(found.values()):.2f}**", f"{found[lowest]:.2f} ({lowest})"
            lines.append((title, len(found), *cells))
    return pages.table(("", "Workloads", "Typical", "Lowest"), lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.search.unseen", description=__doc__)
    parser.add_argument("--workloads", type=int, metavar="N", help="only the first so many")
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=list(SIDES), help="and 256")
    options, path = parser.parse_args(), results.default_path("search")
    entries, sides = results.load(path), dict.fromkeys(["64", "256", *options.sides])
    with LocalBuilder() as builder, LocalRunner() as runner:
        for name, workload in list(workloads().items())[: options.workloads]:
            entry = entries.get(name, {})
            if entry.get("stamp") == pages.stamp() and {*sides} <= {*entry["seconds"]}:
                continue
            kernels = {"none": ts.compile(workload, database=None)}
            kernels |= {s: tuned(name, workload, s, builder=builder, runner=runner) for s in sides}
            entry = {"stamp": pages.stamp(), "seconds": race(name, workload, kernels)}
            entries[name] = entry | account(name, workload)
            results.save(path, entries)
            row = Row(name, entries[name])
            speeds = (f"{side} {row.speedup('256', of=side):.2f}" for side in kernels)
            print(name, f"{row.data['pace']:.1f} trials a second", *speeds, sep=" | ", flush=True)
    pages.publish("search", table(entries))


if __name__ == "__main__":
    main()
