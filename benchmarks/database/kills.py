"""Sends SIGKILL to tuning, merging and pruning at random moments, and looks for any loss.

Run as `python -m benchmarks.database.kills`, on Linux.
"""

import argparse
import contextlib
import ctypes
import itertools
import os
import random
import shutil
import signal
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.database.common import TARGET, TINY, fabricate, histories, require, start
from tunesmith.cli.db import DEFAULT_KEEP

PR_SET_CHILD_SUBREAPER = 36
ORPHAN_SECONDS = 10.0
TRIALS = 8
FOLDERS, RECORDS = 10, 12  # of each source that is merged


class Ordeal:
    """Each method kills one command, checks the database, and says if the kill came in time."""

    def __init__(self, folder: Path, rng: random.Random) -> None:
        self.root, self.folder, self.rng = folder / "db", folder, rng
        self.reported = self.orphans = self.halfway = 0

    def tune(self) -> bool:
        before, child = histories(self.root), start("grow", self.root, TRIALS)
        said = [child.stdout.readline() for _ in range(self.rng.randint(0, TRIALS))]
        killed = self._kill(child, self.rng.expovariate(5))
        reported = set("".join([*said, child.stdout.read()]).split())
        after = self._all_kept(before)
        stored = {name for history in after.values() for name in history.records}
        require(reported <= stored, "a record that the tuner had reported is gone")
        self.reported += len(reported)
        return killed

    def merge(self) -> bool:
        source = self._source()
        before, offered = histories(self.root), histories(source)
        killed = self._interrupt("merge", source)
        after, arrived = self._all_kept(before), set()
        for keys, history in offered.items():
            found = {name in after[keys].records for name in history.records if keys in after}
            require(len(found) < 2, "a workload was merged in part")
            arrived.add(True in found)
        self.halfway += len(arrived) == 2
        return killed

    def prune(self) -> bool:
        fabricate(self.root, FOLDERS, RECORDS, self.rng)
        before = histories(self.root)
        killed = self._interrupt("prune")
        after, shrunk = histories(self.root), set()
        for keys, old in before.items():
            new = after[keys]
            require(new.programs == old.programs, "pruning changed the trial count")
            best = [history.ranking()[:DEFAULT_KEEP] for history in (old, new)]
            require(best[0] == best[1], "pruning changed the best records")
            if len(old.records) > RECORDS:
                shrunk.add(len(new.records) < len(old.records))
        self.halfway += len(shrunk) == 2
        return killed

    def _source(self) -> Path:
        source = Path(tempfile.mkdtemp(dir=self.folder))
        fabricate(source, FOLDERS, RECORDS, self.rng)
        return source

    def _interrupt(self, *words: object) -> bool:
        """Kills a `db` command within the time that it takes on a copy of the database."""
        copy = shutil.copytree(self.root, tempfile.mkdtemp(dir=self.folder), dirs_exist_ok=True)
        with start("db", *words, "--database", copy) as rehearsal:
            began = time.monotonic()
            rehearsal.stdout.readline()
            seconds = time.monotonic() - began
        require(rehearsal.returncode == 0, f"db {words[0]} failed")
        child = start("db", *words, "--database", self.root)
        return self._kill(child, self.rng.uniform(0, seconds)) and not child.stdout.read()

    def _kill(self, child: subprocess.Popen[str], delay: float) -> bool:
        time.sleep(delay)
        child.kill()
        require(child.wait() in (0, -signal.SIGKILL), "a command failed by itself")
        deadline = time.monotonic() + ORPHAN_SECONDS
        with contextlib.suppress(ChildProcessError):  # Its workers are now this process's children.
            while time.monotonic() < deadline:
                self.orphans += os.waitpid(-1, os.WNOHANG)[0] != 0
                time.sleep(0.02)
            require(False, "a worker outlived its tuner")
        return child.returncode != 0

    def _all_kept(self, before: dict) -> dict:
        after = histories(self.root)
        for keys, old in before.items():
            require(old.records.items() <= after[keys].records.items(), "an older record is gone")
        return after


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    with tempfile.TemporaryDirectory() as folder:
        ordeal, kills = Ordeal(Path(folder), random.Random(options.seed)), Counter()
        ordeal.root.mkdir()
        steps = itertools.cycle((ordeal.tune, ordeal.merge, ordeal.prune))
        while kills.total() < options.kills:
            step = next(steps)
            kills[step.__name__] += step()

        keys = TINY.key, TARGET.key
        before = histories(ordeal.root)[keys].trials
        require(start("grow", ordeal.root, TRIALS).wait() == 0, "the run did not resume")
        after = histories(ordeal.root)[keys]
        require(after.settled and after.trials == before + TRIALS, "the run did not finish")
        check = start("db", "check", "--all", "--database", ordeal.root)
        print(f"kills: {dict(kills)}; {ordeal.halfway} left some workloads done and others not")
        print(f"{ordeal.reported} records reported and found; {ordeal.orphans} workers all ended")
        print(f"resumed from {before} trials to {after.trials}")
        print("db check:", check.communicate()[0].strip())
        require(check.returncode == 0, "the database is not clean")


if __name__ == "__main__":
    main()
