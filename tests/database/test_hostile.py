"""Whatever is in a record, a workload or a config, only Tunesmith's own errors come out."""

import contextlib
import copy
import json
import random
import warnings
from pathlib import Path

import pytest
from fuzz.harness import check
from tuning.simulation import TARGET, WORKLOAD, split_by

import tunesmith as ts
from tunesmith import ops
from tunesmith.cli import main
from tunesmith.cli.config import load
from tunesmith.database import format

CONVOLUTION = ops.conv2d_bn_relu(1, 5, 5, 2, 3, 3, padding=1)
ODD_VALUES = [None, True, -1, 0, 1, 7, 2**31, 2**70, 0.5, 1e308, "", "%b0", '\n"', [], {}, [[]]]
ODD_WORDS = ["-1", "0", "1e99", "nan", "true", '"x"', "[1, 2]", "[]", "{}", "1979-05-27", "9" * 30]


def damaged(data, rng):
    """A copy of JSON data with one value replaced, dropped, or copied from elsewhere."""
    data, slots = copy.deepcopy(data), []
    pending = [data]
    for node in pending:
        for key in list(node) if isinstance(node, dict) else range(len(node)):
            slots.append((node, key))
            pending += [node[key]] * isinstance(node[key], dict | list)
    (node, key), (other, its_key) = rng.choice(slots), rng.choice(slots)
    if rng.random() < 0.2:
        del node[key]
    else:
        node[key] = copy.deepcopy(rng.choice([other[its_key], rng.choice(ODD_VALUES)]))
    return data


def redecided(row):
    """Copies of a trial with one decision's last number changed. Chance seldom hits one of them."""
    for position, (_, decision) in enumerate(row["trace"]["decisions"]):
        for number in (0, 2, 7):
            changed = copy.deepcopy(row)
            new = [*decision[:-1], number] if isinstance(decision, list) else number
            changed["trace"]["decisions"][position][1] = new
            yield changed


def write(root, workload, *rows):
    folder = root / workload.key / TARGET.key
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "edited.jsonl").write_text("\n".join(map(json.dumps, rows)))


def line(workload, entry):
    return json.loads(format.encode(workload, TARGET, entry))


def record(schedule, latency):
    entry = ts.Record(trace=schedule.trace, program=str(latency), latency=latency)
    return line(schedule.workload, entry)


def test_a_damaged_record_is_skipped_or_still_right(tmp_path):
    rng, served = random.Random(0), set()
    best = record(ts.dlight.default_schedule(CONVOLUTION, TARGET), 1.0)
    rest = line(CONVOLUTION, None), record(ts.Schedule(CONVOLUTION, target=TARGET), 2.0)
    for row in [*(damaged(best, rng) for _ in range(150)), *redecided(best)]:
        write(tmp_path, CONVOLUTION, *rest, row)
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(ts.DatabaseError):
            schedule = ts.replay(CONVOLUTION, database=tmp_path, target=TARGET)
            if str(schedule) not in served:
                served.add(str(schedule))
                check(schedule)
    assert len(served) > 2  # the record, its fallback, and some that the damage has changed


def test_the_commands_survive_any_damaged_line(tmp_path):
    rng, statuses = random.Random(0), set()
    best = record(split_by(4), 1.0)
    verdict = ts.database.Verdict(placings=(ts.database.Placing(best["id"], 1.0),), trials=1)
    rows = [line(WORKLOAD, None), best, line(WORKLOAD, verdict)]
    for number in range(90):
        root, bad = tmp_path / str(number), number % len(rows)
        write(root, WORKLOAD, *rows[:bad], damaged(rows[bad], rng), *rows[bad + 1 :])
        for command in ("list", "check", "prune"):
            statuses.add(main(["db", command, "--database", str(root)]))
    assert statuses == {0, 1}


@pytest.mark.parametrize("workload", [CONVOLUTION, ops.softmax(3, 4)], ids=["conv", "softmax"])
def test_a_damaged_workload_is_refused_or_still_builds(workload):
    rng, refused = random.Random(0), 0
    for _ in range(300):
        try:
            schedule = ts.Schedule(ts.Workload.from_json(damaged(workload.as_json(), rng)))
        except ts.WorkloadError:
            refused += 1
        else:
            assert str(schedule)
    assert 150 < refused < 300


def test_a_damaged_config_is_refused_or_still_loads(tmp_path):
    rng, path, refused = random.Random(0), tmp_path / "job.toml", 0
    tables = (Path(__file__).parents[2] / "configs/resnet18.toml").read_text().split("\n\n")
    rows = "\n".join([*tables[:4], "[target]\nthreads = 2\n[search]\nround_size = 4"]).splitlines()
    for _ in range(300):
        place = rng.choice([n for n, row in enumerate(rows) if " = " in row])
        edited = f"{rows[place].split()[0]} = {rng.choice(ODD_WORDS)}"
        path.write_text("\n".join([*rows[:place], edited, *rows[place + 1 :]]))
        try:
            load(str(path))
        except ts.ConfigError:
            refused += 1
    assert 150 < refused < 300


@pytest.mark.parametrize("factors", [[None, 1 << 40], [1 << 30, None]])
def test_a_record_that_would_take_all_memory_gives_way_to_the_next(tmp_path, factors):
    hostile = ts.Schedule(WORKLOAD, target=TARGET)
    hostile.unroll(hostile.split(hostile.get_loops("B")[0], [None, 4])[1])
    hostile.cache_write("B", 0, "global")
    row = record(hostile, 1.0)
    (split,) = (step for step in row["trace"]["instructions"] if step[0] == "split")
    split[1]["factors"] = factors
    write(tmp_path, WORKLOAD, row, record(split_by(5), 2.0))
    with warnings.catch_warnings(action="ignore"):
        check(ts.replay(WORKLOAD, database=tmp_path, target=TARGET))


def test_a_line_past_the_limit_costs_that_line_alone(tmp_path):
    huge = record(split_by(4), 1.0) | {"note": "x" * format.MAX_BYTES}
    write(tmp_path, WORKLOAD, huge, record(split_by(5), 2.0))
    with pytest.warns(UserWarning, match="line 1: it is past the limit of 4 MiB"):
        assert ts.replay(WORKLOAD, database=tmp_path, target=TARGET).trace == split_by(5).trace
