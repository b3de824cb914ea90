"""Times a new process that finds one best record, in a large database and in one ten times larger.

Run as `python -m benchmarks.database.lookup`. The larger one takes some gigabytes of TMPDIR.
"""

import argparse
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.database.common import fabricate

RUNS = 5

FIND = """
import sys, time
import tunesmith as ts
start = time.perf_counter()
workload = ts.ops.matmul(256 + int(sys.argv[2]), 256, 256)
assert ts.JSONDatabase(sys.argv[1]).best(workload, target=ts.Target(threads=1))
print(time.perf_counter() - start)
"""


def find(folder: str, number: int) -> tuple[float, float]:
    """The seconds of the whole process, and those after its imports."""
    start = time.perf_counter()
    output = subprocess.check_output([sys.executable, "-c", FIND, folder, str(number)])
    return time.perf_counter() - start, float(output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", type=int, default=1000)
    parser.add_argument("--records", type=int, default=100, help="of each workload, at first")
    options = parser.parse_args()
    rng, held = random.Random(0), 0
    with tempfile.TemporaryDirectory() as folder:
        # More workloads would cost a look-up nothing, so the growth goes into each one's records.
        for records in (options.records, 10 * options.records):
            fabricate(Path(folder), options.workloads, records - held, rng)
            held = records
            runs = [find(folder, rng.randrange(options.workloads)) for _ in range(RUNS)]
            whole, lookup = map(statistics.median, zip(*runs))
            size = sum(path.stat().st_size for path in Path(folder).rglob("*.jsonl"))
            print(
                f"{records * options.workloads:,} records of {options.workloads:,} workloads, "
                f"{size >> 20} MiB: {whole:.3f} s a process, {lookup:.3f} s after its imports",
                flush=True,
            )


if __name__ == "__main__":
    main()
