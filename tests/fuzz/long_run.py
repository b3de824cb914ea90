"""Fuzzes many schedules in processes that may crash, and reports what was tried and what failed.

The report says how often each primitive was accepted, and how many schedules were drawn in each
way, built, and run on each CPU. `long_run.py 1 --seed S` repeats the case with seed S.
"""

import argparse
import faulthandler
import functools
import multiprocessing
import random
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from fuzz.dots import fuzz_dots
from fuzz.harness import CPUS, MODES, fuzz_once

import tunesmith as ts
from tunesmith.schedule.trace import PRIMITIVES

HANG_SECONDS = 30


def work(seeds, mode, cpus, only, pipe):
    faulthandler.enable()
    for seed in seeds:
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        counts, failure = Counter(), None
        try:
            if only == "dots":
                fuzz_dots(random.Random(seed), counts, pipe.send)
            else:
                fuzz_once(random.Random(seed), mode, counts, cpus, pipe.send, only)
        except Exception:
            failure = traceback.format_exc(limit=-4)
        pipe.send((counts, failure))


def supervise(seeds, mode, cpus, only, stop_early):
    """The counts over some seeds, from a worker that is started again whenever it dies."""
    context, total, pipe = multiprocessing.get_context("spawn"), Counter(), None
    for position, seed in enumerate(seeds):
        if pipe is None:
            pipe, theirs = context.Pipe(duplex=False)
            args = (seeds[position:], mode, cpus, only, theirs)
            worker = context.Process(target=work, args=args, daemon=True)
            worker.start()
            theirs.close()
        trace = ""
        try:
            while isinstance(message := pipe.recv(), str):
                trace = message
            counts, failure = message
        except EOFError:
            worker.join()
            pipe, counts, failure = None, Counter(), f"exit code {worker.exitcode}\n{trace}"
        total += counts
        total["passed", failure is None] += 1
        if failure:
            print(f"=== seed {seed} failed\n{failure}", flush=True)
            if stop_early:
                break
    return total


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--seed", type=int, default=0, help="the first case's")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--mode", choices=["mixed", *MODES], default="mixed")
    parser.add_argument("--exitfirst", action="store_true", help="end a job at its first failure")
    parser.add_argument("--cpu", action="append", help="by default, each x86 level that runs here")
    for kind, meaning in (
        ("restated", "with restating primitives"),
        ("language", "of `language.py`"),
        ("sized", "with sizes"),
        ("dots", "with `tensorize`, for any CPU"),
        ("halves", "of float16 and bfloat16"),
    ):
        parser.add_argument(
            f"--{kind}", dest="only", action="store_const", const=kind, help=f"only {meaning}"
        )
    options = parser.parse_args()
    cpus = options.cpu or [cpu for cpu in CPUS if ts.Target(cpu=cpu).runs_here]
    seeds, start = range(options.seed, options.seed + options.count), time.monotonic()
    shares = [seeds[job :: options.jobs] for job in range(options.jobs)]
    with ThreadPoolExecutor(options.jobs) as pool:
        job = functools.partial(
            supervise,
            mode=options.mode,
            cpus=cpus,
            only=options.only,
            stop_early=options.exitfirst,
        )
        total = sum(pool.map(job, shares), Counter())
    print(f"{'':28}{'yes':>8}{'no':>8}{'share':>8}")
    for name in sorted({name for name, _ in total}, key=lambda n: (n not in PRIMITIVES, n)):
        yes, no = total[name, True], total[name, False]
        print(f"{name:28}{yes:8}{no:8}{yes / (yes + no):8.0%}")
    cases = total["passed", True] + total["passed", False]
    print(f"{cases} cases in {time.monotonic() - start:.0f} s")
    return int(total["passed", False] > 0)


if __name__ == "__main__":
    sys.exit(main())
