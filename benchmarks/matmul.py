"""Tunes two matmuls with 128 trials from an empty database, and times them beside NumPy."""

import contextlib
import sys

import tunesmith as ts
from benchmarks import pages
from benchmarks.contest import side_by_side
from benchmarks.peers.process import Peer
from benchmarks.results import microseconds, show
from benchmarks.suite import CASES

TRIALS = 128


def main() -> None:
    rows = []
    with contextlib.closing(Peer("numpy", sys.executable, ts.Target.host().threads)) as numpy:
        for case in (CASES["MM1024"], CASES["MM509"]):
            kernel = ts.tune(case.workload, trials=TRIALS, database=None).kernel
            row = side_by_side(case, {"ours": kernel}, [numpy])
            times = (microseconds(row.time(name)) for name in ("ours", "numpy"))
            rows.append((case.name, *times, show(row.speedup("numpy"))))
    header = ("Workload", f"{TRIALS} trials", "NumPy", "vs NumPy")
    pages.publish(pages.PAGE, "matmul", pages.table(header, rows))


if __name__ == "__main__":
    main()
