"""The `db` commands, git, and folders that cannot be written."""

import errno
import json
import os
import shutil
import subprocess

import pytest
from tuning.simulation import TARGET, WORKLOAD, Machine, simulate, split_by

from tunesmith.cli import main
from tunesmith.database import JSONDatabase
from tunesmith.errors import DatabaseError
from tunesmith.tuning import replay

MACHINE = Machine({factor: 1e-3 / factor for factor in range(2, 40)})


@pytest.fixture
def db(tmp_path, monkeypatch, capsys):
    """Runs a `db` command on `a`, which holds 12 trials."""
    monkeypatch.chdir(tmp_path)
    simulate(range(2, 14), "a", MACHINE, trials=12)

    def run(*words, database="a"):
        status = main(["db", *words, "--database", database, "--json"])
        out, err = capsys.readouterr()
        return status, json.loads(out) if out else err

    return run


def history(path):
    return JSONDatabase(path).history(WORKLOAD, target=TARGET)


def files(path):
    return {file: file.read_bytes() for file in JSONDatabase(path).path.rglob("*.jsonl")}


def append(path, text):
    (file,) = files(path)
    with open(file, "ab") as stream:
        stream.write(text)
    return file


def git(folder, *words):
    identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    subprocess.run(["git", "-C", folder, *identity, *words], check=True, capture_output=True)


def test_list(db):
    _, row = db("list")
    assert (row["trials"], row["target"], row["key"]) == (12, TARGET.key, WORKLOAD.key)
    assert row["latency"] == pytest.approx(1e-3 / 13)


def test_prune_keeps_the_best_and_the_count(db):
    before = history("a")
    assert db("prune", "--keep", "3") == (0, {"kept": 3, "dropped": 9, "torn": 0})
    after = history("a")
    assert (after.ranking(), after.trials, after.settled) == (before.ranking()[:3], 12, True)
    assert db("check", "--all") == (0, {"records": 3, "problems": []})


def test_prune_beside_a_running_tuner_loses_no_trial(db):
    def prune(status):
        assert db("prune", "--keep", "2")[0] == 0

    result = simulate(range(2, 20), "a", MACHINE, trials=18, callbacks=[prune])
    assert (result.new_trials, history("a").trials) == (6, 18)
    assert result.trace == split_by(19).trace


def test_merge_is_a_union_and_repeats_nothing(db):
    simulate(range(12, 18), "b", MACHINE, trials=6)
    assert [db("merge", "b")[1], db("merge", "b")[1]] == [{"added": 6}, {"added": 0}]
    assert (len(history("a").records), history("a").trials) == (18, 16)
    assert simulate([], "a", MACHINE, trials=16).trace == split_by(17).trace


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_clones_that_both_tune_and_prune_merge_in_git(db):
    git("a", "init")
    git("a", "add", ".")
    git("a", "commit", "-m", "records")
    git(".", "clone", "a", "b")
    for clone, factors in (("a", range(20, 24)), ("b", range(30, 34))):
        simulate(factors, clone, MACHINE, trials=16)
        db("prune", database=clone)
        git(clone, "add", ".")
        git(clone, "commit", "-m", "more")
    git("a", "pull", "--no-rebase", "--no-edit", "../b")
    assert (history("a").trials, db("check")[0]) == (20, 0)


def test_check_names_a_torn_line_and_prune_sets_it_aside(db):
    file = append("a", b'{"format": 1, "ki')
    status, found = db("check")
    assert (status, len(found["problems"])) == (1, 1)
    assert f"{file}, line 15" in found["problems"][0]
    assert db("prune")[1]["torn"] == 1
    (aside,) = file.parent.glob("*.damaged")
    assert aside.read_bytes().endswith(b'"ki')
    assert db("check")[0] == 0


@pytest.mark.parametrize("words", [["prune"], ["merge", "b"]])
def test_a_newer_format_is_never_rewritten(db, words):
    simulate([20], "b", MACHINE)
    append("a", b'{"format": 2}\n')
    before = files("a")
    status, message = db(*words)
    assert (status, files("a")) == (1, before)
    assert "format 2" in message


def test_a_full_disk_is_a_clear_error_and_leaves_the_records_whole(db, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = files("a")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(DatabaseError, match="No space left"):
        simulate([20], "a", MACHINE, more_trials=1)
    assert "No space left" in db("prune")[1]
    assert files("a") == before


@pytest.mark.skipif(os.geteuid() == 0, reason="root writes anywhere")
def test_a_read_only_folder_replays_and_refuses_to_tune(db):
    subprocess.run(["chmod", "-R", "a-w", "a"], check=True)
    assert replay(WORKLOAD, database="a", target=TARGET).trace == split_by(13).trace
    with pytest.raises(DatabaseError, match="Permission denied"):
        simulate([20], "a", MACHINE, more_trials=1)


@pytest.mark.parametrize(
    ("words", "database", "message"),
    [
        (["list"], "absent", "there is no database"),
        (["prune", "--keep", "0"], "a", "at least 1"),
        (["merge", "."], "a", "holds no records"),
        (["prun"], "a", "did you mean 'prune'?"),
    ],
)
def test_a_mistake_is_named(db, words, database, message):
    status, text = db(*words, database=database)
    assert status == 1
    assert message in text
