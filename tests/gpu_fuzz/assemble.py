"""Has `ptxas` compile the suite's defaults and sampled candidates, and counts what spills."""

import argparse
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
sys.path.insert(0, str(Path(__file__).parents[2]))

from gpu_scheduling import assemble, samples

import tunesmith as ts
from benchmarks.suite import CASES, names


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("arch", help="such as sm_80")
    parser.add_argument("--candidates", type=int, default=10, help="for each workload")
    options, spills = parser.parse_args(), 0
    target = ts.Target.cuda(arch=options.arch)
    print(f"{'':8}{'compile, s':>12}{'spilt bytes':>14}{'candidates':>12}{'that spill':>12}")
    with tempfile.TemporaryDirectory() as folder:
        for name in names("suite"):
            workload, start = CASES[name].workload, time.process_time()
            ts.compile(workload, target=target, database=None)
            seconds = time.process_time() - start
            default = assemble(ts.dlight.default_schedule(workload, target), Path(folder))
            drawn = samples(workload, target, options.candidates)
            spilling = sum(assemble(each, Path(folder)).spilt_bytes > 0 for each in drawn)
            print(
                f"{name:8}{seconds:12.2f}{default.spilt_bytes:14}{len(drawn):12}{spilling:12}",
                flush=True,
            )
            spills += default.spilt_bytes
    return int(spills > 0)


if __name__ == "__main__":
    sys.exit(main())
