"""Times `ts.compile`, at first and when repeated, and `db prune`, beside many records.

Run as `python -m benchmarks.database.serving`. Each row comes from a new process.
"""

import argparse
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.database.common import fabricate

COMPILE = """
import statistics, sys, time
import tunesmith as ts
database, rows, seconds = sys.argv[1] or None, int(sys.argv[2]), []
for _ in range(4):
    workload = ts.ops.matmul(rows, 256, 256)
    start = time.perf_counter()
    kernel = ts.compile(workload, database=database, target=ts.Target(threads=1))
    seconds.append(time.perf_counter() - start)
first, again = seconds[0], statistics.median(seconds[1:])
print(f"{kernel.origin}, {first:.2f} s at first and {1e3 * again:.2f} ms again")
"""

PRUNE = """
import resource, sys, time
from tunesmith.cli import main
start = time.perf_counter()
main(["db", "prune", "--database", sys.argv[1]])
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(f"in {time.perf_counter() - start:.2f} s, with a peak of {peak >> 10} MiB")
"""


def show(label: str, program: str, *words: object) -> None:
    output = subprocess.check_output([sys.executable, "-c", program, *map(str, words)], text=True)
    print(f"{label}: {' '.join(output.split())}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=10_000, help="of the one workload")
    parser.add_argument("--workloads", type=int, default=1000, help="of the other database")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        deep, wide = Path(folder, "deep"), Path(folder, "wide")
        fabricate(deep, 1, options.records, random.Random(0))
        fabricate(wide, options.workloads, 8, random.Random(0))
        show("no database", COMPILE, "", 256)
        show(f"{options.records:,} records of the workload", COMPILE, deep, 256)
        show(f"{options.records:,} records of another shape", COMPILE, deep, 240)
        show(f"records of {options.workloads:,} other shapes", COMPILE, wide, 240)
        show("prune", PRUNE, deep)


if __name__ == "__main__":
    main()
