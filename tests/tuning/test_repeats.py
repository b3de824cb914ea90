"""A repeat of `compile` does no work, sees new records at once, and is safe after a fork."""

import os
import shutil
import signal
import threading
import uuid
from collections import Counter

import pytest
from tuning.simulation import TARGET, WORKLOAD, doubling, split_by

import tunesmith as ts
from tunesmith import ops, te
from tunesmith.database import Database, JSONDatabase, MemoryDatabase, Record, format
from tunesmith.dlight import default_schedule
from tunesmith.runtime.build import emit_source
from tunesmith.tuning import related, serving

SOURCE, WANTED = ops.matmul(120, 128, 96), (238, 128, 96)
PAIR = ts.Target(threads=2)
DERIVING = (
    "default_schedule",
    "replay_record",
    "adapt",
    "emit_source",
    "bounded_source",
    "compile_source",
)


class Listed(Database):
    """A user's own, with only the three methods that are required."""

    def __init__(self):
        self.rows = []

    def append(self, workload, target, entry):
        self.rows.append((workload, target, entry))

    def entries(self, workload, target):
        return [row[2] for row in self.rows if row[:2] == (workload, target)]

    def holdings(self):
        return {ts.database.Holding(w.key, t.key, "mine") for w, t, _ in self.rows}


@pytest.fixture(params=["path", "json", "memory"])
def database(request, tmp_path):
    kinds = {"path": tmp_path, "json": JSONDatabase(tmp_path), "memory": MemoryDatabase()}
    return kinds[request.param]


@pytest.fixture
def work(monkeypatch):
    """Counts the calls that parse, rank, replay, lower or build."""
    calls = Counter()

    def count(owner, name):
        def counted(*args, real=getattr(owner, name), **keywords):  # noqa: B008
            calls[name] += 1
            return real(*args, **keywords)

        monkeypatch.setattr(owner, name, counted)

    for name in DERIVING:
        count(serving, name)
    count(format, "parse"), count(ts.database.History, "update"), count(related, "similarity")
    return calls


def store(database, schedule, latency=1.0):
    record = Record(trace=schedule.trace, program=uuid.uuid4().hex, latency=latency)
    serving.open_database(database).append(schedule.workload, schedule.target, record)


def served(database):
    return ts.compile(doubling(), database=database, target=TARGET).llvm_ir


def origin(database):
    return ts.compile(ops.matmul(*WANTED), database=database, target=PAIR).origin


@pytest.mark.parametrize("kind", ["tuned", "transferred", "default"])
def test_a_repeat_with_an_equal_workload_does_no_work(database, work, kind):
    held = {"tuned": ops.matmul(*WANTED), "transferred": SOURCE, "default": WORKLOAD}[kind]
    store(database, default_schedule(held, PAIR))
    assert origin(database) == kind
    assert work
    work.clear()
    assert origin(database) == kind
    assert not work


def test_a_repeat_with_no_database_does_no_work(work):
    origin(None)
    work.clear()
    assert origin(None) == "default"
    assert not work


def check_follows_records(database):
    assert served(database) == emit_source(default_schedule(WORKLOAD, TARGET)).llvm_ir
    for factor in (3, 5, 7):
        store(database, split_by(factor), 1 / factor)
        assert served(database) == emit_source(split_by(factor)).llvm_ir


def test_a_better_record_is_served_at_once(database):
    check_follows_records(database)


def test_a_users_database_is_asked_each_time_but_nothing_is_derived_twice(work):
    check_follows_records(database := Listed())
    work.clear()
    served(database)
    assert work.keys() == {"update"}


def test_a_record_that_changes_nothing_costs_no_replay(database, work):
    store(database, split_by(3))
    first = served(database)
    store(database, split_by(5), 2.0)
    work.clear()
    assert served(database) == first
    assert work.keys().isdisjoint(DERIVING)


def test_a_new_related_workload_or_record_is_seen_at_once(database):
    assert origin(database) == "default"
    store(database, ts.Schedule(SOURCE, target=PAIR))
    assert origin(database) == "default"
    store(database, default_schedule(SOURCE, PAIR), 0.1)
    assert origin(database) == "transferred"


def test_records_that_are_copied_in_or_deleted_are_seen_at_once(tmp_path):
    store(tmp_path / "other", default_schedule(SOURCE, PAIR))
    for place in (tmp_path / "db", tmp_path / "db" / "reference"):
        (place / SOURCE.key / PAIR.key).mkdir(parents=True)  # A copy makes the folders first.
        assert origin(tmp_path / "db") == "default"
        shutil.copytree(tmp_path / "other", place, dirs_exist_ok=True)
        assert origin(tmp_path / "db") == "transferred"
        shutil.rmtree(place / SOURCE.key)
        assert origin(tmp_path / "db") == "default"


def test_a_databases_first_record_displaces_its_reference(tmp_path):
    for place, factor in ((tmp_path / "reference", 3), (tmp_path, 5)):
        store(place, split_by(factor))
        assert served(tmp_path) == emit_source(split_by(factor)).llvm_ir


def test_a_remembered_default_is_not_taken_for_a_record():
    served(None)
    with pytest.raises(ts.NoRecordError):
        ts.compile(WORKLOAD, database=None, target=TARGET, require="tuned")


def test_an_equal_workload_keeps_its_own_names():
    served(None)
    x = te.placeholder((1000,), name="pixels")
    renamed = ts.Workload([x, te.compute((1000,), lambda i: x[i] * 2)])
    assert renamed == WORKLOAD
    assert "pixels" in repr(ts.compile(renamed, database=None, target=TARGET))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize(
    ("owner", "name"),
    [(serving, "compile_source"), (serving, "default_schedule"), (format, "skim"), (os, "pread")],
    ids=["building", "deriving", "reading", "appending"],
)
def test_a_child_works_while_the_parent_is_in_the_middle_of(tmp_path, monkeypatch, owner, name):
    database, inside, release = JSONDatabase(tmp_path), threading.Event(), threading.Event()
    real = getattr(owner, name)
    store(database, split_by(3))
    for cache in (serving._derived, serving._binaries):
        monkeypatch.setattr(cache, "_values", {})

    def use():
        store(database, split_by(5), 0.5)
        ts.compile(doubling(77), database=None)
        return served(database)

    def stall(*args):
        if threading.current_thread() is thread:
            inside.set()
            release.wait()
        return real(*args)

    monkeypatch.setattr(serving._choices, "_values", {})
    monkeypatch.setattr(owner, name, stall)
    (thread := threading.Thread(target=use)).start()
    try:
        assert inside.wait(60)
        if not (child := os.fork()):
            signal.alarm(60)
            try:
                os._exit(use() != emit_source(split_by(5)).llvm_ir)
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0
    finally:
        release.set()
        thread.join()
    assert len(database.records(WORKLOAD, target=TARGET)) == 3
    assert len(list(tmp_path.rglob("*.jsonl"))) == 2
