"""Tunes each workload, times it beside its peers, and writes the report."""

import argparse
import contextlib
import os
import shutil
import sys
from pathlib import Path

import tunesmith as ts
from benchmarks import pages, report, results, timing
from benchmarks.contest import Contest
from benchmarks.kernels import default_kernel, tuned_kernel
from benchmarks.peers.process import Peer, PeerError
from benchmarks.results import HALIDE, LIBRARIES, Row, microseconds, show
from benchmarks.suite import CASES, QUICK, Case, names

SCRATCH = Path(__file__).with_name("scratch")


def main(argv: list[str] | None = None) -> int:
    arguments = parse(argv)
    entries = results.load(arguments.results) if arguments.results else {}
    cases = [CASES[name] for name in arguments.only]
    with contextlib.ExitStack() as stack:
        peers = start_peers(arguments, stack)
        shared = setting(arguments, peers)
        for case in cases:
            trials = arguments.extra_trials if case.group == "extra" else arguments.trials
            wanted = shared | {"trials": trials}
            if arguments.fresh or not stands(entries.get(case.name), wanted):
                entries[case.name] = measure(case, trials, peers, arguments) | {"setting": wanted}
                if arguments.results:
                    results.save(arguments.results, entries)
            print(summary(Row(case.name, entries[case.name])), flush=True)
    if arguments.output and entries:
        report.write(entries, arguments.output)
        print(f"wrote {arguments.output}", file=sys.stderr)
    return int(any(entries[case.name]["faults"] for case in cases))


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.run", description=__doc__)
    add = parser.add_argument
    add("--quick", action="store_true", help=f"only {', '.join(QUICK)}, with 64 trials")
    add("--only", nargs="+", metavar="NAME", help="workloads, or the groups suite and extra")
    add("--trials", type=int, metavar="N", help="256 by default; 0 times what the database holds")
    add("--extra-trials", type=int, metavar="N", help="for shapes outside the suite; 64 by default")
    add("--rounds", type=int, default=timing.ROUNDS, metavar="N")
    add("--fresh", action="store_true", help="time again what the results already hold")
    add("--database", type=Path, default=SCRATCH / "tuning_db", metavar="DIR")
    add("--results", type=Path, metavar="FILE", help="the JSON file to resume from and save to")
    add("--output", type=Path, metavar="PAGE", help="the Markdown page to write the report into")
    for peers in ("tvm", "libraries"):
        add(f"--{peers}-python", type=_interpreter, default=sys.executable, metavar="PATH")
    arguments = parser.parse_args(argv)

    chosen = arguments.only or (QUICK if arguments.quick else CASES)
    arguments.only = [name for item in chosen for name in names(item) or [item]]
    if unknown := [name for name in arguments.only if name not in CASES]:
        parser.error(f"no workload is called {unknown[0]}; choose from {', '.join(CASES)}")
    if arguments.trials is None:
        arguments.trials = 64 if arguments.quick else 256
    if arguments.extra_trials is None:
        arguments.extra_trials = min(64, arguments.trials)
    if min(arguments.trials, arguments.extra_trials) < 0 or arguments.rounds < 1:
        parser.error("trials cannot be negative, and there must be a round")
    # Only a full-budget run writes to the published files without being told to.
    if not arguments.trials:
        arguments.fresh = True
    elif arguments.quick:
        arguments.results = arguments.results or SCRATCH / "quick.json"
        arguments.output = arguments.output or SCRATCH / "quick.md"
    else:
        arguments.results = arguments.results or results.default_path("suite")
        arguments.output = arguments.output or pages.PAGE
    return arguments


def _interpreter(text: str) -> str:
    if not (path := shutil.which(text)):
        raise argparse.ArgumentTypeError(f"{text} is not a program")
    return os.path.abspath(path)


def start_peers(arguments: argparse.Namespace, stack: contextlib.ExitStack) -> list[Peer]:
    """The peers that are installed. They live until the stack closes."""
    peers = []
    for name in ("tvm", *LIBRARIES, "halide"):
        python = arguments.tvm_python if name == "tvm" else arguments.libraries_python
        try:
            peers.append(Peer(name, python, ts.Target.host().threads))
        except PeerError as error:
            print(f"without {name}: {error}", file=sys.stderr)
        else:
            stack.callback(peers[-1].close)
    return peers


def setting(arguments: argparse.Namespace, peers: list[Peer]) -> dict:
    """What a saved result must share with this run in order to stand."""
    return {
        "stamp": pages.stamp(),
        "rounds": arguments.rounds,
        "peers": {peer.name: peer.version for peer in peers},
    }


def stands(entry: dict | None, wanted: dict) -> bool:
    """Whether a saved result spares us timing its case again."""
    return (
        entry is not None and entry["setting"] == wanted and not (entry["faults"] or entry["busy"])
    )


def measure(case: Case, trials: int, peers: list[Peer], arguments: argparse.Namespace) -> dict:
    """Tune and time one case."""
    default, compile_seconds = default_kernel(case)  # first, before tuning leaves it in a cache
    kernel, tuning = tuned_kernel(case, arguments.database, trials)
    contest = Contest(case, {"ours": kernel, "default": default}, peers)
    return contest.run(arguments.rounds) | {
        "origin": kernel.origin,
        "tuning": tuning,
        "compile_seconds": compile_seconds,
        "scratch_bytes": kernel.workspace_bytes,
    }


def summary(row: Row) -> str:
    """One line with each time in microseconds, and our speed as a multiple of that contender's."""
    data = row.data
    parts = [f"{row.name:<11} {microseconds(row.time('ours')):>6} us ({data['origin']})"]
    parts += [
        f"{name} {microseconds(row.time(name))} {show(row.speedup(name))}"
        for name in ("default", "tvm", *LIBRARIES, *HALIDE)
        if row.time(name)
    ]
    rate = f"{1e-9 / row.time('flop' if row.bound == 'FMA' else 'byte'):.0f}"
    parts += [
        f"{show(row.of_limit, '{:.0%}')} of {rate} {'GFLOP/s' if row.bound == 'FMA' else 'GB/s'}",
        f"compile {data['compile_seconds']:.2f} s",
        f"scratch {data['scratch_bytes'] / 1e3:.0f} kB",
        *(f"FAULT in {name}: {fault}" for name, fault in data["faults"].items()),
        *["BUSY MACHINE"] * data["busy"],
    ]
    return " | ".join(parts)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit("interrupted; the same command resumes")
