"""Our kernels for a case, and what it cost to get them."""

import sys
import time
from pathlib import Path

import tunesmith as ts
from benchmarks import results
from benchmarks.suite import Case


class _Isolated(ts.JSONDatabase):
    """Hides its other workloads, so that each search starts from nothing, as TVM's does."""

    def holdings(self) -> list:
        return []


def default_kernel(case: Case) -> tuple[ts.Kernel, float]:
    """The kernel that takes no trials, and the seconds that compiling it took."""
    workload, start = case.workload, time.perf_counter()
    kernel = ts.compile(workload, database=None, target=case.target)
    return kernel, time.perf_counter() - start


def tuned_kernel(case: Case, database: Path, trials: int) -> tuple[ts.Kernel, dict]:
    """The database's best kernel once it has so many trials, and their number and seconds."""
    workload, target = case.workload, case.target
    # The ledger lies with the records, since a resumed run has only the last part to time.
    path, key = database / "tuning_seconds.json", f"{workload.key} {target.key}"
    ledger = results.load(path)
    spent = ledger.setdefault(key, {"trials": 0, "seconds": 0.0})
    if trials:
        start = time.perf_counter()
        options = {"trials": trials, "target": target, "progress": sys.stderr.isatty()}
        result = ts.tune(workload, database=_Isolated(database), **options)
        if result.new_trials:
            spent["trials"] += result.new_trials
            spent["seconds"] += time.perf_counter() - start
            results.save(path, ledger)
        if result.reason == "interrupted":
            raise KeyboardInterrupt
    held = len(ts.JSONDatabase(database).records(workload, target=target))
    seconds = spent["seconds"] if held and spent["trials"] == held else None
    kernel = ts.compile(workload, database=database, target=target)
    return kernel, {"trials": held, "seconds": seconds}
