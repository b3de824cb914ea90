"""Times a part's kernels beside NumPy and Numba. It needs the packages numba and scipy."""

import argparse
import importlib.util
import math
import sys
from pathlib import Path

import threadpoolctl

import tunesmith as ts
from benchmarks import pages, results, timing
from benchmarks.field import PARTS
from benchmarks.field.race import PEERS, RaceError, race, wait_for_idle_threads
from benchmarks.results import Row, mean_and_lowest, microseconds, show

ROUNDS = 9
OURS = {"ours": "Tuned", "default": "No trials"}


def main(argv: list[str] | None = None) -> int:
    arguments = parse(argv)
    share_threads()
    path = results.default_path(arguments.part)
    entries, failed = results.load(path) if arguments.publish else {}, False
    setting = {"stamp": pages.stamp(), "budget": arguments.budget, "rounds": arguments.rounds}
    for name, define in arguments.kernels.items():
        if entries.get(name, {}).get("setting") != setting:
            try:
                entries[name] = {"seconds": measure(define, arguments), "setting": setting}
            except (RaceError, ts.TunesmithError) as error:
                print(f"{name} failed: {error}", file=sys.stderr)
                failed = True
                continue
            if arguments.publish:
                results.save(path, entries)
        print(*cells(Row(name, entries[name])), sep=" | ", flush=True)
    if busy := timing.machine_is_busy():
        print("Other programs are at work on this machine, so the times are not to be trusted.")
    text = table([Row(name, entries[name]) for name in arguments.kernels if name in entries])
    if arguments.publish and not (failed or busy):
        pages.publish(arguments.part, text)
    else:
        print(text)
    return int(failed)


def measure(define, arguments: argparse.Namespace) -> dict:
    problem = define()
    kernels = {"default": ts.compile(problem.workload, database=None)}
    if arguments.budget:
        options = arguments.budget | problem.tuning_options()
        database = arguments.database and arguments.database / define.__name__
        wait_for_idle_threads()
        kernels["ours"] = ts.tune(problem.workload, database=database, **options).kernel
    return results.rounded(race(define, kernels, arguments.rounds))


def cells(row: Row) -> list[str]:
    times = (microseconds(row.time(name)) for name in (*OURS, *PEERS))
    return [row.name, *times, *(show(row.speedup(*PEERS, of=name)) for name in OURS)]


def table(rows: list[Row]) -> str:
    """It leaves out the columns that were not measured."""
    ratios = ({row.name: row.speedup(*PEERS, of=name) for row in rows} for name in OURS)
    summary = zip(("Geometric mean", "Lowest"), zip(*map(mean_and_lowest, ratios)))
    lines = [*map(cells, rows), *((title, *[""] * 4, *each) for title, each in summary)]
    header = ("Kernel", *OURS.values(), *PEERS, "vs the faster", "No trials vs the faster")
    header, *lines = zip(*(c for c in zip(header, *lines) if not {*c[1:]} <= {"", "-"}))
    return pages.table(header, lines)


def share_threads() -> None:
    """Give Numba and both copies of the BLAS as many threads as our kernels take."""
    import numba
    import scipy.linalg  # noqa: F401 (loads the BLAS that Numba calls)

    threads = ts.Target.host().threads
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    threadpoolctl.threadpool_limits(threads, "blas")


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.field", description=__doc__)
    add = parser.add_argument
    add("--part", choices=PARTS, default="second")
    add("--only", nargs="+", metavar="NAME", help="some kernels of that part")
    add("--seconds", type=float, default=0, metavar="S", help="of tuning; by default, no trials")
    add("--trials", type=int, default=0, metavar="N", help="of tuning")
    add("--database", type=Path, metavar="DIR", help="keeps a database for each kernel")
    add("--rounds", type=int, default=ROUNDS, metavar="N")
    add("--publish", action="store_true", help="save the timings, resume, and write the manual")
    arguments = parser.parse_args(argv)

    kernels = {define.__name__: define for define in PARTS[arguments.part]}
    if unknown := [name for name in arguments.only or () if name not in kernels]:
        parser.error(f"the {arguments.part} part has no {unknown[0]}; it has {', '.join(kernels)}")
    if not 0 <= arguments.seconds < math.inf or arguments.trials < 0 or arguments.rounds < 1:
        parser.error("seconds and trials must be at least 0, and there must be a round")
    if arguments.publish and arguments.only:
        parser.error("a part must be published whole")
    if missing := [name for name in ("numba", "scipy") if not importlib.util.find_spec(name)]:
        parser.error(f"the peers need: pip install {' '.join(missing)}")
    arguments.kernels = {name: kernels[name] for name in arguments.only or kernels}
    budget = {"time_limit": arguments.seconds, "trials": arguments.trials}
    arguments.budget = {name: amount for name, amount in budget.items() if amount}
    return arguments


if __name__ == "__main__":
    sys.exit(main())
