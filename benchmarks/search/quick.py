"""Fifteen seconds from an empty database in a new process, against kernels of 256 trials."""

import contextlib
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor

import tunesmith as ts
from benchmarks import pages
from benchmarks.contest import side_by_side
from benchmarks.peers.process import Peer
from benchmarks.results import show
from benchmarks.suite import CASES, names

SECONDS = 15


class CountingModel(ts.search.XGBModel):
    def __init__(self) -> None:
        super().__init__()
        self.scored = set()

    def predict(self, programs):
        self.scored.update(hash(program.features) for program in programs)
        return super().predict(programs)


def tune(name: str) -> tuple[ts.Kernel, int, int, dict]:
    model = CountingModel()
    with tempfile.TemporaryDirectory() as database:
        options = {"database": database, "cost_model": model, "progress": False}
        result = ts.tune(CASES[name].workload, time_limit=SECONDS, **options)
    return result.kernel, result.trials, len(model.scored), dict(result.timings)


def measure(arguments) -> str:
    rows, spawn = [], multiprocessing.get_context("spawn")
    with contextlib.closing(Peer("tvm", arguments.tvm_python, ts.Target.host().threads)) as tvm:
        for case in (CASES[name] for name in names("suite") if name != "C3D"):
            long = ts.compile(case.workload, database=arguments.database, require="tuned")
            with ProcessPoolExecutor(1, spawn) as process:
                kernel, trials, scored, timings = process.submit(tune, case.name).result()
            row = side_by_side(case, {"ours": kernel, "long": long}, [tvm])
            total = sum(timings.values())
            ratios = (show(row.speedup(rival)) for rival in ("tvm", "long"))
            rounds = total - timings["startup"] - timings["play_off"]
            pace = (f"{trials / seconds:.1f}" for seconds in (total, rounds))
            search = (f"{scored / trials:.0f}", f"{timings['search'] / total:.0%}")
            rows.append((case.name, *ratios, f"{total:.1f}", trials, *pace, *search))
    header = ("Workload", "vs TVM", "vs our 256", "Seconds", "Trials", "A second", "In the rounds")
    return pages.table((*header, "Scored for each", "Search's share"), rows)
