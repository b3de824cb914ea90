"""Times the second suite beside NumPy and Numba. It needs the packages numba and scipy."""

import argparse
import importlib.util
import math
import sys
from statistics import geometric_mean

import threadpoolctl

import tunesmith as ts
from benchmarks import pages, timing
from benchmarks.field import PARTS
from benchmarks.field.race import PEERS, RaceError, Result, race
from benchmarks.results import show

ROUNDS = 9


def main(argv: list[str] | None = None) -> int:
    arguments = parse(argv)
    threads = share_threads()
    build = "Tuning, s" if arguments.seconds else "Compile, s"
    header = ("Kernel", "Ours, ms", *PEERS, "vs the faster", build, "Scratch, MB")
    print(pages.table(header, []), flush=True)
    ratios, failed = {}, []
    for define in arguments.kernels:
        name = define.__name__
        try:
            result = race(define, arguments.seconds, arguments.rounds)
        except (RaceError, ts.TunesmithError) as error:
            print(f"{name} failed: {error}", file=sys.stderr)
            failed.append(name)
        else:
            ratios[name] = result.ratio
            print(f"| {' | '.join([name, *cells(result)])} |", flush=True)
    if ratios:
        lowest = min(ratios, key=ratios.get)
        mean = show(geometric_mean(ratios.values()))
        print(f"\nOn {threads} threads: geometric mean {mean} over {len(ratios)}", end="")
        print(f", lowest {show(ratios[lowest])} ({lowest})")
    if failed:
        print(f"Failed, and left out: {', '.join(failed)}")
    if timing.machine_is_busy():
        print("Other programs are at work on this machine, so the times are not to be trusted.")
    return int(bool(failed))


def cells(result: Result) -> list[str]:
    times = [f"{result.time(name) * 1e3:.2f}" for name in ("ours", *PEERS)]
    costs = f"{result.build_seconds:.2f}", f"{result.scratch_bytes / 1e6:.1f}"
    return [*times, show(result.ratio), *costs]


def share_threads() -> int:
    """Give Numba and both copies of the BLAS as many threads as our kernels take."""
    import numba
    import scipy.linalg  # noqa: F401 (loads the BLAS that Numba calls)

    threads = ts.Target.host().threads
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    threadpoolctl.threadpool_limits(threads, "blas")
    return threads


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.field", description=__doc__)
    add = parser.add_argument
    add("--part", choices=PARTS, default="open")
    add("--only", nargs="+", metavar="NAME", help="some kernels of that part")
    add("--seconds", type=float, default=0, metavar="S", help="of tuning; by default, no trials")
    add("--rounds", type=int, default=ROUNDS, metavar="N")
    arguments = parser.parse_args(argv)

    kernels = {define.__name__: define for define in PARTS[arguments.part]}
    if unknown := [name for name in arguments.only or () if name not in kernels]:
        parser.error(f"the {arguments.part} part has no {unknown[0]}; it has {', '.join(kernels)}")
    if not 0 <= arguments.seconds < math.inf or arguments.rounds < 1:
        parser.error("seconds must be a number of at least 0, and there must be a round")
    if missing := [name for name in ("numba", "scipy") if not importlib.util.find_spec(name)]:
        parser.error(f"the peers need: pip install {' '.join(missing)}")
    arguments.kernels = [kernels[name] for name in arguments.only or kernels]
    return arguments


if __name__ == "__main__":
    sys.exit(main())
