import codecs
import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
from tuning.simulation import TARGET, WORKLOAD, doubling, split_by

from tunesmith import ops
from tunesmith.database import (
    Failure,
    History,
    JSONDatabase,
    MemoryDatabase,
    Placing,
    Pruned,
    Record,
    Verdict,
)
from tunesmith.errors import DatabaseError
from tunesmith.ir.workload import Workload
from tunesmith.runtime.build import build
from tunesmith.target import Target
from tunesmith.tuning import replay

GOLDEN = Path(__file__).parents[1] / "golden" / "database"
TRACE = split_by(4).trace


def record(name, latency, time=1.0, **fields):
    fields = {"program": name, "error": None if latency else Failure("crash", "it died")} | fields
    return Record(id=name, trace=TRACE, latency=latency, time=time, **fields)


def verdict(name, *order, time=2.0, trials=3, **fields):
    placings = tuple(Placing(item, 0.5) if isinstance(item, str) else item for item in order)
    return Verdict(id=name, placings=placings, trials=trials, time=time, **fields)


def ids(records):
    return [record.id for record in records]


def fill(database, *entries):
    for entry in entries:
        database.append(WORKLOAD, TARGET, entry)


def read(path):
    return ids(JSONDatabase(path).records(WORKLOAD, target=TARGET))


ABC = record("a", 3.0), record("b", 1.0), record("c", 2.0)


@pytest.fixture(params=["json", "memory"])
def database(request, tmp_path):
    return JSONDatabase(tmp_path / "db") if request.param == "json" else MemoryDatabase()


@pytest.fixture
def file(tmp_path):
    """A file whose lines are the workload and the records a, b and c."""
    fill(JSONDatabase(tmp_path), *ABC)
    (path,) = (tmp_path / WORKLOAD.key / TARGET.key).iterdir()
    return path


def test_entries_come_back_as_they_went_in(database):
    entries = (
        record("a", 0.25, seconds=(0.1, 0.2), yardstick="z", yardstick_seconds=(0.3, 0.4)),
        record("b", None, error=Failure("wrong", 'é "\n'), versions={"generator": 1}),
        verdict("v", "a", Placing("b", error=Failure("x", "y")), supersedes=("u",), exhausted="!"),
        Pruned(programs=("p", "q")),
    )
    fill(database, *entries)
    assert database.entries(WORKLOAD, TARGET) == entries


def test_look_ups_rank_leave_out_failures_and_respect_the_target(database):
    fill(database, *ABC, record("d", None))
    assert ids(database.records(WORKLOAD, target=TARGET)) == ["a", "b", "c", "d"]
    assert ids(database.top_k(WORKLOAD, 9, target=TARGET)) == ["b", "c", "a"]
    assert database.best(WORKLOAD, target=TARGET).id == "b"
    assert database.best(WORKLOAD, target=Target(threads=3)) is None
    assert database.best(doubling(7), target=TARGET) is None
    (holding,) = database.holdings()
    assert holding.summary == "double(float32[1000]) -> float32[1000]"


def test_a_trial_is_a_distinct_program_and_outlives_its_record():
    entries = [*ABC, *ABC, record("again", 0.5, program="a"), Pruned(programs=("c", "gone"))]
    history = History(entries)
    assert history.trials == 4
    assert ids(history.ranking()) == ["again", "b", "c"]


def test_the_verdict_beats_the_luckiest_sample():
    history = History([*ABC, verdict("v", "c", "a")])
    assert ids(history.ranking()) == ["c", "a", "b"]
    assert history.settled
    scale = (0.5 / 2 + 0.5 / 3) / 2  # what the play-off made of its finalists' latencies
    assert [history.seconds(r) for r in history.ranking()] == [0.5, 0.5, 1.0 * scale]


@pytest.mark.parametrize(("latency", "best"), [(1.9, "c"), (1.5, "late")])
def test_a_record_after_the_verdict_leads_only_if_clearly_faster(latency, best):
    history = History([*ABC, verdict("v", "c"), record("late", latency, time=3.0)])
    assert history.ranking()[0].id == best
    assert not history.settled


def test_a_record_that_was_thrown_out_is_not_served():
    history = History([*ABC, verdict("v", "c", Placing("b", error=Failure("wrong", "a race")))])
    assert ids(history.ranking()) == ["c", "a"]


def test_of_rival_verdicts_the_newest_serves_until_one_supersedes_both():
    rivals = [*ABC, verdict("v", "a", time=5.0), verdict("w", "c", time=4.0)]
    for entries in (rivals, rivals[::-1]):
        assert (History(entries).ranking()[0].id, History(entries).settled) == ("a", False)
    history = History([*rivals, verdict("slow clock", "c", time=3.0, supersedes=("v", "w"))])
    assert (history.ranking()[0].id, history.settled) == ("c", True)


def test_only_writing_creates_the_folder(tmp_path):
    assert read(tmp_path / "db") == []
    assert not list(JSONDatabase(tmp_path / "db").holdings())
    assert not (tmp_path / "db").exists()


def test_a_file_holds_its_workload_whole(file):
    first = json.loads(file.read_text().splitlines()[0])
    assert Workload.from_json(first["definition"]) == WORKLOAD


def test_a_reader_follows_other_writers_and_counts_copies_once(tmp_path, file):
    reader = JSONDatabase(tmp_path)
    assert len(reader.records(WORKLOAD, target=TARGET)) == 3
    shutil.copy(file, file.with_name("copy.jsonl"))
    fill(JSONDatabase(tmp_path), record("d", 4.0))
    assert ids(reader.records(WORKLOAD, target=TARGET)) == ["a", "b", "c", "d"]
    file.unlink()
    assert ids(reader.records(WORKLOAD, target=TARGET)) == ["a", "b", "c"]


def test_a_database_does_not_read_the_one_inside_it(tmp_path):
    fill(JSONDatabase(tmp_path / "reference"), *ABC)
    assert read(tmp_path) == []
    assert not list(JSONDatabase(tmp_path).holdings())


def test_a_torn_line_costs_that_record_alone(tmp_path, file):
    file.write_bytes(file.read_bytes()[:-20])
    database = JSONDatabase(tmp_path)
    with pytest.warns(UserWarning, match=f"{file.name}, line 4"):
        assert ids(database.records(WORKLOAD, target=TARGET)) == ["a", "b"]
    with warnings.catch_warnings(action="error"):
        database.records(WORKLOAD, target=TARGET)
    fill(database, record("d", 4.0))
    with pytest.warns(UserWarning, match="line 4"):
        assert read(tmp_path) == ["a", "b", "d"]


@pytest.mark.parametrize(
    "change",
    [
        {"latency": 0},
        {"latency": float("nan")},
        {"latency": 10**400},
        {"latency": "1"},
        {"latency": None},
        {"trace": [["explode"]]},
        {"id": []},
        {"format": "1"},
        {"workload": "other"},
        {"target": {}},
        {"seconds": 3},
    ],
    ids=lambda change: next(iter(change)),
)
def test_an_invalid_record_costs_that_record_alone(tmp_path, file, change):
    lines = file.read_text().splitlines()
    lines[2] = json.dumps(json.loads(lines[2]) | change)
    file.write_text("\n".join(lines))
    with pytest.warns(UserWarning, match="line 3"):
        assert read(tmp_path) == ["a", "c"]


@pytest.mark.filterwarnings("error")
def test_windows_files_and_later_additions_read_as_the_clean_file_does(tmp_path, file):
    lines = [line.replace(b"{", b'{"later":1,', 1) for line in file.read_bytes().splitlines()]
    lines.insert(2, b'{"format":1,"kind":"later"}')
    file.write_bytes(codecs.BOM_UTF8 + b"\r\n\r\n".join(lines))
    assert read(tmp_path) == ["a", "b", "c"]


def test_a_newer_format_is_refused_by_name_every_time(tmp_path, file):
    file.with_name("new.jsonl").write_text('{"format": 2}\n')
    database = JSONDatabase(tmp_path)
    for _ in range(2):
        with pytest.raises(DatabaseError, match=r"new\.jsonl, line 1: it is in format 2"):
            database.records(WORKLOAD, target=TARGET)


def test_a_path_that_is_a_file_is_one_clear_error(file):
    with pytest.raises(DatabaseError, match=r"cannot write to the database .*Not a directory"):
        fill(JSONDatabase(file), *ABC)
    with pytest.raises(DatabaseError, match="cannot read the database"):
        read(file)


@pytest.mark.filterwarnings("error")
def test_the_golden_database_opens_and_replays():
    """Every release must pass this on the files as they are: never regenerate them."""
    workload, target = ops.matmul(24, 40, 16), Target(cpu="x86-64-v2", threads=2)
    history = JSONDatabase(GOLDEN).history(workload, target=target)
    assert (history.trials, len(history.records), history.settled) == (7, 5, True)
    assert [r.error.kind for r in history.records.values() if r.error] == ["timeout"]
    assert history.ranking()[0].id == "1b2c02745e1e40a090c0ecf5d335f4b9"
    schedule = replay(workload, database=GOLDEN, target=target)
    assert schedule.trace == history.ranking()[0].trace
    if target.runs_here:
        a, b = np.ones((24, 16), "float32"), np.arange(640, dtype="float32").reshape(16, 40)
        np.testing.assert_array_equal(build(schedule)(a, b), a @ b)


def test_a_writer_and_its_database_hold_each_record_once(tmp_path):
    database, history = JSONDatabase(tmp_path), History()
    for name in "ab":
        database.append(WORKLOAD, TARGET, written := record(name, 1.0, versions={"generator": 1}))
        history.update([written])
    a, b = stored = database.entries(WORKLOAD, TARGET)
    assert history.update(stored) == []
    assert history.records["a"] is a and history.records["b"] is b
    assert a.versions is b.versions
