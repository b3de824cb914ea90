"""Fuzzes many GPU schedules in the emulator, and reports what was tried and what failed.

`long_run.py 1 --seed S` repeats the case with seed S.
"""

import argparse
import faulthandler
import random
import sys
import traceback
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from gpu_fuzz.harness import KINDS, MODES, fuzz_once

from tunesmith.schedule.trace import PRIMITIVES


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--seed", type=int, default=0, help="the first case's")
    parser.add_argument("--mode", choices=["mixed", "attention", *MODES], default="mixed")
    parser.add_argument("--only", choices=[*KINDS, "sized"], help="workloads of one kind")
    options, total = parser.parse_args(), Counter()
    faulthandler.enable()
    for done, seed in enumerate(range(options.seed, options.seed + options.count), start=1):
        try:
            fuzz_once(random.Random(seed), options.mode, total, options.only)
        except Exception:
            print(f"=== seed {seed} failed\n{traceback.format_exc(limit=-4)}", flush=True)
            total["passed", False] += 1
        else:
            total["passed", True] += 1
        if done % 500 == 0:
            print(f"{done} cases, {total['passed', False]} failed", file=sys.stderr, flush=True)
    print(f"{'':28}{'yes':>8}{'no':>8}{'share':>8}")
    for name in sorted({name for name, _ in total}, key=lambda n: (n not in PRIMITIVES, n)):
        yes, no = total[name, True], total[name, False]
        print(f"{name:28}{yes:8}{no:8}{yes / (yes + no):8.0%}")
    return int(total["passed", False] > 0)


if __name__ == "__main__":
    sys.exit(main())
