"""Writers, readers and pruners that overtake each other at every step, where locks do nothing."""

import builtins
import errno
import fcntl
import io
import itertools
import os
import shutil
import threading
import time

import pytest
from tuning.simulation import TARGET, WORKLOAD, split_by

from tunesmith.database import JSONDatabase, Record, format, maintenance
from tunesmith.database.folder import ABANDONED_SECONDS, Folder
from tunesmith.database.reader import read_folder

pytestmark = pytest.mark.filterwarnings("error")

TRACE = split_by(4).trace
OLD = {f"old{n}" for n in range(4)}
STEPS = [(builtins, "open"), (io, "open")]
STEPS += [(os, name) for name in ("open", "scandir", "rename", "unlink", "fsync")]


def record(name, latency=1e-3):
    return Record(id=name, program=name, trace=TRACE, latency=latency)


class Race:
    """A database of four records: two in this process's file, and two in another's."""

    def __init__(self, root):
        self.root, self.folder = root, Folder(root / WORKLOAD.key / TARGET.key)
        old = [record(f"old{n}", 1.0 + n) for n in range(4)]
        self.folder.publish(format.encode(WORKLOAD, TARGET, e).strip() for e in (None, *old[:2]))
        for entry in old[2:]:
            JSONDatabase(root).append(WORKLOAD, TARGET, entry)
        self.written = set()
        self.follower = JSONDatabase(root)
        self.follow()

    def append(self):
        name = f"new{len(self.written)}"
        JSONDatabase(self.root).append(WORKLOAD, TARGET, record(name))
        self.written.add(name)

    def prune(self):
        """The new records are the fastest, so it has to keep them and the best old one."""
        maintenance.prune(self.folder, len(self.written) + 2, lambda *_: None)

    def merge(self):
        name, source = f"new{len(self.written)}", self.root / "source"
        JSONDatabase(source).append(WORKLOAD, TARGET, record(name))
        maintenance.merge(Folder(source.joinpath(*self.folder.keys)), self.folder)
        self.written.add(name)

    def append_and_prune(self):
        self.append()
        self.prune()

    def prune_and_append(self):
        self.prune()
        self.append()

    def read(self, database=None):
        expected = set(self.written)
        history = (database or JSONDatabase(self.root)).history(WORKLOAD, target=TARGET)
        assert history.records.keys() >= {"old0", *expected}
        assert history.programs >= OLD | expected

    def follow(self):
        self.read(self.follower)

    def append_and_follow(self):
        self.append()
        self.follow()

    def define(self):
        (holding,) = (database := JSONDatabase(self.root)).holdings()
        assert holding.signature
        assert database.definition(holding) == (WORKLOAD, TARGET)


def overtake(first, second, step):
    """Runs `second` just before or after a call that `first` makes on the file system.

    Returns False if there are not so many steps.
    """
    count, fired = itertools.count(), []

    def tick():
        if not fired and next(count) == step:
            fired.append(True)
            second()

    def stepping(function):
        def call(*args, **keywords):
            tick()
            result = function(*args, **keywords)
            tick()
            return result

        return call

    with pytest.MonkeyPatch.context() as patch:
        for module, name in STEPS:
            patch.setattr(module, name, stepping(getattr(module, name)))
        first()
    return bool(fired)


@pytest.fixture(autouse=True)
def no_locks_and_no_waiting_for_the_disk(monkeypatch):
    for name in ("flock", "lockf"):
        monkeypatch.setattr(fcntl, name, lambda *args: None)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


def races(tmp_path):
    for step in itertools.count():
        yield step, Race(tmp_path / str(step))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("prune", "append"),
        ("prune", "merge"),
        ("prune", "prune"),
        ("prune", "append_and_prune"),
        ("prune", "prune_and_append"),
        ("prune", "read"),
        ("prune", "follow"),
        ("append", "prune"),
        ("merge", "prune"),
        ("read", "prune"),
        ("read", "prune_and_append"),
        ("append_and_follow", "prune"),
        ("define", "prune"),
    ],
)
def test_no_record_is_lost_or_missed_wherever_one_overtakes_another(tmp_path, first, second):
    for step, race in races(tmp_path):
        overtaken = overtake(getattr(race, first), getattr(race, second), step)
        race.read(), race.follow(), race.define()
        if not overtaken:
            break
    assert step > 5


def test_a_write_that_lands_at_any_step_of_a_prune_is_kept(tmp_path):
    """The writer has opened its file before the prune begins, and goes on at that step."""
    for step, race in races(tmp_path):
        opened, resume = threading.Event(), threading.Event()

        def pread(*args, real=os.pread, opened=opened, resume=resume):
            opened.set()
            resume.wait()
            return real(*args)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(os, "pread", pread)
            (writer := threading.Thread(target=race.append)).start()
            opened.wait()

            def finish(resume=resume, writer=writer):
                resume.set()
                writer.join()

            overtaken = overtake(race.prune, finish, step)
            finish()
        assert race.written
        race.read()
        if not overtaken:
            break
    assert step > 5


def test_a_prune_that_is_killed_at_any_step_loses_nothing_and_the_next_finishes(tmp_path):
    for step, race in races(tmp_path):
        left = tmp_path / f"left{step}"
        if not overtake(race.prune, lambda r=race, to=left: shutil.copytree(r.root, to), step):
            break
        race.read(JSONDatabase(left))
        maintenance.prune(folder := Folder(left.joinpath(*race.folder.keys)), 1, lambda *_: None)
        history = maintenance.read(folder).history
        assert (list(history.records), history.programs) == (["old0"], OLD)
    assert step > 5


def test_a_write_to_a_file_that_nfs_calls_stale_is_made_again(tmp_path, monkeypatch):
    race, errors = Race(tmp_path), [OSError(errno.ESTALE, "Stale file handle")]

    def fsync(descriptor):
        if errors:
            raise errors.pop()

    monkeypatch.setattr(os, "fsync", fsync)
    race.append()
    assert not errors
    race.read()


def test_a_line_that_is_being_written_is_not_called_torn(tmp_path, monkeypatch):
    race, text = Race(tmp_path), format.encode(WORKLOAD, TARGET, record("slow"))
    with open(race.folder.path / "slow.jsonl", "wb", buffering=0) as file:
        file.write(text[:100])
        monkeypatch.setattr(time, "sleep", lambda seconds: file.write(text[100:]))
        assert JSONDatabase(tmp_path).best(WORKLOAD, target=TARGET).id == "slow"


def test_threads_append_beside_two_pruners(tmp_path):
    race = Race(tmp_path)

    def write(prefix):
        for n in range(40):
            JSONDatabase(tmp_path).append(WORKLOAD, TARGET, record(f"{prefix}{n}", 1 / (2 + n)))

    def prune():
        for _ in range(20):
            maintenance.prune(race.folder, 2, lambda *_: None)

    threads = [threading.Thread(target=write, args=prefix) for prefix in "ab"]
    threads += [threading.Thread(target=prune) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    history = maintenance.Contents(read_folder(race.folder)).history
    assert history.trials == 84
    assert {best.id for best in history.ranking()[:2]} == {"a39", "b39"}


def test_prune_deletes_an_abandoned_draft_but_not_one_in_use(tmp_path):
    race = Race(tmp_path)
    abandoned, fresh = (race.folder.path / f".draft-{n}" for n in range(2))
    abandoned.touch(), fresh.touch()
    os.utime(abandoned, (0, time.time() - 2 * ABANDONED_SECONDS))
    race.prune()
    assert list(race.folder.path.glob(".*")) == [fresh]
