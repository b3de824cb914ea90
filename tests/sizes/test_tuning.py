"""Tuning over sizes, with real workers."""

import json

import numpy as np
import pytest

import tunesmith as ts
from tunesmith import ops, te
from tunesmith.cli import main
from tunesmith.database import Failure, MemoryDatabase
from tunesmith.measure import LocalBuilder, LocalRunner
from tunesmith.space.sizes import typical_sizes

n = te.var("n")
WORKLOAD = ops.matmul(n, 24, 16)
SIZES = [{"n": 32}, {"n": 1}, {"n": 32}]


@pytest.fixture(scope="module")
def quick():
    with pytest.MonkeyPatch.context() as patch, LocalBuilder() as builder, LocalRunner() as runner:
        patch.setattr("tunesmith.tuning.tuner.PLAY_OFF_SECONDS", (0.05, 0.05))
        yield {"builder": builder, "runner": runner, "progress": False}


def assert_right(kernel):
    b = np.arange(16 * 24, dtype="float32").reshape(16, 24)
    for length in (0, 1, 2, 31, 32, 33, 500):
        a = np.ones((length, 16), "float32")
        np.testing.assert_array_equal(kernel(a, b), a @ b)


def test_tune_resume_replay_and_compile(quick, tmp_path):
    result = ts.tune(WORKLOAD, sizes=SIZES, trials=10, database=tmp_path, **quick)
    assert [sizes for sizes, _ in result.by_size] == [{"n": 1}, {"n": 32}]
    assert result.trials == result.new_trials == 10 and "n=32" in result._repr_html_()
    assert_right(result.kernel)
    assert ts.tune(WORKLOAD, sizes=SIZES, trials=10, database=tmp_path, **quick).new_trials == 0

    # The database tells the sizes, and names do not matter.
    renamed = ops.matmul(te.var("rows"), 24, 16)
    served = ts.compile(WORKLOAD, database=tmp_path, require="tuned")
    assert served.origin == "tuned" and served.llvm_ir == result.kernel.llvm_ir
    assert "rows" in repr(ts.compile(renamed, database=tmp_path, require="tuned"))
    assert_right(ts.build(ts.replay(renamed, database=tmp_path)))
    assert ts.compile(WORKLOAD, sizes=[{"n": 64}], database=tmp_path).origin != "tuned"
    with pytest.raises(ts.NoRecordError):
        ts.compile(WORKLOAD, sizes=[{"n": 64}], database=tmp_path, require="tuned")


def test_a_winner_that_is_wrong_at_another_size_is_thrown_out(quick):
    class Picky:
        """Fails the first kernel that it sees at a size that is not timed."""

        def __init__(self):
            self.time, self.rejected, self.lengths = quick["runner"].time, None, set()

        def check(self, binary, reference, limit):
            self.lengths.add(binary.values[0])
            if binary.values != (32,) and self.rejected in (None, binary.program):
                self.rejected = binary.program
                return Failure("wrong", "planted")
            return quick["runner"].check(binary, reference, limit)

    runner, database = Picky(), MemoryDatabase()
    options = quick | {"runner": runner, "database": database}
    result = ts.tune(WORKLOAD, sizes=[{"n": 32}], trials=4, **options)
    assert runner.rejected not in (None, result.record.program)
    assert {31, 33} < runner.lengths and min(runner.lengths) < 8
    assert database.best(WORKLOAD.up_to({"n": 32})).id == result.record.id


def test_inputs_tell_the_size_to_tune_at(quick):
    inputs = [np.ones((9, 16), "float32"), np.ones((16, 24), "float32")]
    result = ts.tune(WORKLOAD, inputs=inputs, trials=2, database=None, **quick)
    assert [sizes for sizes, _ in result.by_size] == [{"n": 9}]
    with pytest.raises(ts.ConfigError, match="which sizes= does not list"):
        ts.tune(WORKLOAD, inputs=inputs, sizes=SIZES, database=None, **quick)


def test_many_workloads_take_the_sizes_that_they_have(quick):
    workloads = [WORKLOAD, ops.gelu(te.var("m"), 8), ops.gelu(4, 8)]
    results = ts.tune_many(workloads, sizes=[{"n": 3, "m": 5}], trials=3, database=None, **quick)
    assert [[sizes for sizes, _ in r.by_size] for r in results] == [[{"n": 3}], [{"m": 5}], []]


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ({"n": 4}, "must be a list of dicts"),
        ([], "must be a list of dicts"),
        ([{"m": 4}], r"a value for each of \['n'\]"),
        ([{"n": 0}], "must be an integer from 1 to"),
        ([{"n": 2.0}], "must be an integer from 1 to"),
        ([{"n": n} for n in range(1, 40)], "the limit is 32"),
    ],
)
def test_bad_sizes_are_named(sizes, message):
    for call in (ts.tune, ts.compile, ts.replay):
        with pytest.raises(ts.ConfigError, match=message):
            call(WORKLOAD, sizes=sizes, database=None)


def test_fixed_shapes_take_no_sizes_and_a_schedule_needs_some_to_be_measured():
    with pytest.raises(ts.ConfigError, match="has fixed shapes"):
        ts.compile(ops.gelu(4, 4), sizes=[{"n": 4}], database=None)
    with pytest.raises(ts.ConfigError, match="up_to"):
        ts.measure(ts.Schedule(WORKLOAD))


def test_typical_sizes_follow_the_tensors_and_the_bounds():
    def lengths(workload):
        return [sizes["n"] for sizes in typical_sizes(workload)]

    assert lengths(ops.matmul(n, 768, 768)) == [1, 16, 128, 1024]
    assert lengths(ops.gelu(te.var("n", min=4, max=100), 8)) == [4, 12, 100]


def test_the_commands_take_sizes(quick, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("tunesmith.cli.peer.ROUNDS", 1)
    what = ["matmul", "m=M", "n=24", "k=16", "--database", str(tmp_path), "--json"]
    assert main(["tune", *what, "--size", "M=1,8", "--trials", "4", "--no-progress"]) == 0
    assert main(["replay", *what]) == 0
    rows = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [row["workload"].split("(")[1][:13] for row in rows] == [
        "float32[1, 16",
        "float32[8, 16",
    ] * 2
    assert main(["export", *what, "--require", "tuned", "-o", str(tmp_path)]) == 0
    assert_right(ts.load(tmp_path / "matmul.tsk"))
    for wrong in ("M=1,x", "N=4", "M"):
        assert main(["tune", *what, "--size", wrong]) != 0


def test_rules_need_bounds_to_plan_for():
    workload = ts.ops.matmul(8, te.var("n"), 8)
    with pytest.raises(ts.ConfigError, match="up_to"):
        ts.space.generate(workload)
    assert ts.space.generate(workload.up_to({"n": 16}))


class Spy:
    """Notes the lengths that are checked, and can fail those that are not timed."""

    def __init__(self, runner, strict=False):
        self.time, self.runner, self.strict, self.lengths = runner.time, runner, strict, set()

    def check(self, binary, reference, limit):
        self.lengths.update(binary.values)
        if self.strict and binary.values not in [(), (32,)]:
            return Failure("wrong", "planted")
        return self.runner.check(binary, reference, limit)


def test_the_winner_of_a_run_that_was_killed_is_checked_at_other_sizes(quick):
    def kill(status):
        if status.trials == 2:
            raise SystemExit

    options = quick | {"runner": Spy(quick["runner"]), "database": MemoryDatabase(), "trials": 2}
    with pytest.raises(SystemExit):
        ts.tune(WORKLOAD, sizes=[{"n": 32}], callbacks=[kill], **options)
    assert ts.tune(WORKLOAD, sizes=[{"n": 32}], **options).new_trials == 0
    assert {31, 33} < options["runner"].lengths


def test_a_workload_that_is_wrong_at_other_sizes_spoils_no_other(quick):
    options = quick | {"runner": Spy(quick["runner"], strict=True), "database": None, "trials": 2}
    with pytest.warns(UserWarning, match="no kernel of matmul is right at the sizes"):
        sized, fixed = ts.tune_many([WORKLOAD, ops.gelu(4, 8)], sizes=[{"n": 32}], **options)
    assert sized is None and fixed.trials == 1


def test_sizes_that_were_tuned_for_another_target_are_not_served(quick, tmp_path):
    one, two = ts.Target(threads=1), ts.Target(threads=2)
    options = quick | {"database": tmp_path, "trials": 1}
    ours = ts.tune(WORKLOAD, sizes=[{"n": 8}], target=one, **options)
    ts.tune(WORKLOAD, sizes=[{"n": 64}], target=two, **options)
    served = ts.compile(WORKLOAD, database=tmp_path, target=one, require="tuned")
    assert served.llvm_ir == ours.kernel.llvm_ir
