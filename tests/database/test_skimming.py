"""Look-ups and pruning read only the traces that they need, and give what a full reading gives."""

import json

import pytest
from tuning.simulation import TARGET, WORKLOAD, doubling, split_by

import tunesmith as ts
from tunesmith.cli import main
from tunesmith.database import JSONDatabase, Placing, Record, Verdict, format, maintenance
from tunesmith.database.folder import Folder
from tunesmith.database.reader import read_folder

TRACE = split_by(4).trace


def line(entry):
    return format.encode(WORKLOAD, TARGET, entry).strip()


def trial(name, latency, program=None):
    return line(Record(id=name, program=program or name, trace=TRACE, latency=latency, time=1.0))


def unknown(text):
    """The same line, with a primitive that this release lacks."""
    return text.replace(b'"split"', b'"later"')


def store(root, *texts):
    Folder(root / WORKLOAD.key / TARGET.key).publish([line(None), *texts])


def prune(root, keep):
    assert main(["db", "prune", "--keep", str(keep), "--database", str(root)]) == 0


@pytest.mark.parametrize(
    ("use", "most"),
    [
        (lambda root: ts.compile(WORKLOAD, database=root, target=TARGET), 1),
        (lambda root: ts.compile(doubling(999), database=root, target=TARGET), 2 + 1),
        (lambda root: ts.replay(WORKLOAD, database=root, target=TARGET), 1),
        (lambda root: JSONDatabase(root).top_k(WORKLOAD, 5, target=TARGET), 5),
        (lambda root: prune(root, 8), 8 + 2),
    ],
    ids=["compile", "transfer", "replay", "top_k", "prune"],
)
def test_only_the_best_traces_are_parsed(tmp_path, monkeypatch, use, most):
    store(tmp_path, *(trial(str(n), 1000.0 - n) for n in range(300)))
    parsed, loads = [], json.loads
    monkeypatch.setattr(json, "loads", lambda text: parsed.append(text) or loads(text))
    use(tmp_path)
    assert 0 < sum('"split"' in text for text in parsed) <= most


DAMAGED = {
    "the best": [unknown(trial("x", 0.5))],
    "one further down": [unknown(trial("x", 1.5))],
    "one of two copies": [unknown(trial("x", 0.5)), trial("x", 0.5)],
    "one that hides its program's other record": [unknown(trial("x", 0.5, program="b"))],
    "a play-off's winner": [
        unknown(trial("x", 2.5)),
        line(Verdict(placings=(Placing("x", 1.0), Placing("c", 2.0)), trials=4, time=2.0)),
    ],
    "one with a piece cut out": [trial("x", 0.5).replace(b'["split",', b"")],
}


@pytest.mark.parametrize("texts", DAMAGED.values(), ids=DAMAGED)
def test_a_damaged_trace_that_was_skimmed_changes_no_ranking(tmp_path, texts):
    store(tmp_path, *texts, trial("a", 1.0), trial("b", 2.0), trial("c", 3.0))
    with pytest.warns(UserWarning, match="line 2"):
        expected = JSONDatabase(tmp_path).history(WORKLOAD, target=TARGET).ranking()
    with pytest.warns(UserWarning, match="line 2"):
        assert JSONDatabase(tmp_path).top_k(WORKLOAD, 9, target=TARGET) == expected
    prune(tmp_path, 2)
    kept = maintenance.Contents(read_folder(Folder(tmp_path / WORKLOAD.key / TARGET.key)))
    assert kept.history.ranking() == expected[:2]
    assert any(texts[0] in path.read_bytes() for path in tmp_path.glob("*/*/*"))


def test_a_trace_in_a_newer_format_is_refused_however_slow_its_record(tmp_path):
    newer = trial("x", 9.0).replace(b'"trace":{"format":1', b'"trace":{"format":99')
    store(tmp_path, trial("a", 1.0), newer)
    with pytest.raises(ts.DatabaseError, match="line 3: its trace is in format 99"):
        JSONDatabase(tmp_path).best(WORKLOAD, target=TARGET)


def test_a_first_line_that_is_damaged_and_slow_is_pruned_like_another(tmp_path):
    store(tmp_path, trial("x", 9.0).replace(b'["split",', b""), trial("a", 1.0), trial("b", 2.0))
    prune(tmp_path, 1)
    history = JSONDatabase(tmp_path).history(WORKLOAD, target=TARGET)
    assert ([record.id for record in history.ranking()], history.trials) == (["a"], 3)
