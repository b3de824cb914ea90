"""Runs the GPU's tests, and then times the suite beside PyTorch and torch.compile.

Results are written after every step. Run it again to go on with what is missing or has failed.
"""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import tunesmith as ts
from benchmarks import results
from benchmarks.gpu.cases import CASES, QUICK
from benchmarks.gpu.table import table

ROOT = Path(__file__).parents[2]

# Seconds after which the tests and each case count as hung.
LIMITS = {"tests": 1800, "case": 3600}
QUICK_LIMITS = {"tests": 300, "case": 150}
QUICK_TUNING_SECONDS = 15

_HAS_PYTORCH = "import torch; assert torch.cuda.is_available(), 'this PyTorch cannot use the GPU'"


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    add = parser.add_argument
    add("cases", metavar="CASE", nargs="*", help=f"of {', '.join(CASES)} (default: all)")
    add("--quick", action="store_true", help=f"about five minutes, with only {', '.join(QUICK)}")
    add("--trials", type=int, default=256, help="for each case (default: 256)")
    add("--no-tests", dest="tests", action="store_false", help="only time")
    add("-o", "--output", metavar="DIR", type=Path, help="(default: benchmarks/scratch/TARGET)")
    options = parser.parse_args(argv)
    if unknown := [name for name in options.cases if name not in CASES]:
        parser.error(f"unknown case {unknown[0]}")
    try:
        target = ts.Target.cuda()
    except ts.TunesmithError as error:
        parser.exit(1, f"{parser.prog}: {error}\n")
    name = target.key + "-quick" * options.quick
    folder = (options.output or ROOT / "benchmarks" / "scratch" / name).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    session = Session(folder, QUICK_LIMITS if options.quick else LIMITS)
    budget = {"trials": options.trials, "database": str(folder / "database")}
    if options.quick:
        budget["time_limit"] = QUICK_TUNING_SECONDS
    print(f"{target.key}: writing to {folder}", flush=True)
    passed = not options.tests or session.test()
    if failure := session.run("pytorch", ["-c", _HAS_PYTORCH], LIMITS["tests"]):
        parser.exit(1, f"{parser.prog}: timing needs PyTorch with CUDA ({failure})\n")
    sound = [session.time(n, budget) for n in options.cases or (QUICK if options.quick else CASES)]
    print(session.publish())
    return int(not (passed and all(sound)))


class Session:
    """Runs each part in a process of its own, which a fault on the GPU would spoil."""

    def __init__(self, folder, limits):
        self._folder, self._limits, self._path = folder, limits, folder / "results.json"

    def test(self):
        """Whether the tests pass."""
        if not results.load(self._path).get("tests", {}).get("passed"):
            command = ["-m", "pytest", "-q", "-m", "gpu", "tests/targets/cuda"]
            failure = self.run("tests", command, self._limits["tests"])
            summary = failure or self._last_line("tests")
            self._update("tests", {"passed": not failure, "summary": summary})
            print(f"tests: {summary}", flush=True)
        return results.load(self._path)["tests"]["passed"]

    def time(self, name, budget):
        """Whether all of a case's contenders have been timed."""
        old = results.load(self._path).get(name)
        if old and not old["faults"] and old.get("asked") == budget["trials"]:
            return True
        self._update(name, {"seconds": {}, "faults": {}})
        settings = json.dumps({"name": name, "path": str(self._path), "budget": budget})
        failure = self.run(name, ["-m", "benchmarks.gpu.contest", settings], self._limits["case"])
        entry = results.load(self._path)[name] | {"asked": budget["trials"]}
        if failure:
            entry["faults"]["its process"] = failure
        self._update(name, entry)
        print(f"{name}: {'; '.join(entry['faults'].values()) or 'done'}", flush=True)
        return not entry["faults"]

    def run(self, name, arguments, limit):
        """Runs Python with its output in a log. Returns why it failed, if it did."""
        with open(self._folder / f"{name}.log", "w") as log:
            command = [sys.executable, *arguments]
            child = subprocess.Popen(command, cwd=ROOT, stdout=log, stderr=log, process_group=0)
            try:
                status = child.wait(limit)
            except subprocess.TimeoutExpired:
                return f"stopped after {limit} s"
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
                child.wait()
        return f"exit status {status}: {self._last_line(name)}" if status else None

    def publish(self):
        text = table(results.load(self._path))
        (self._folder / "results.md").write_text(text)
        return text

    def _update(self, name, entry):
        results.save(self._path, results.load(self._path) | {name: entry})
        self.publish()

    def _last_line(self, name):
        lines = (self._folder / f"{name}.log").read_text(errors="replace").strip().splitlines()
        return lines[-1][:300] if lines else ""


if __name__ == "__main__":
    sys.exit(main())
