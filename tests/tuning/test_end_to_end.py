"""Real searches, workers and kernels, on small workloads."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from tuning.simulation import TARGET, WORKLOAD, Labeller, Machine, split_by

from tunesmith import ops, te
from tunesmith.database import JSONDatabase, MemoryDatabase
from tunesmith.errors import TunesmithError
from tunesmith.ir.workload import Workload
from tunesmith.measure import LocalBuilder, LocalRunner
from tunesmith.target import Target
from tunesmith.tuning import measure, tune

MATMUL = ops.matmul(24, 40, 16)

# A script as users write it, with no __main__ guard.
SCRIPT = """
import sys
from tunesmith import ops
from tunesmith.tuning import tune, tuner

tuner.PLAY_OFF_SECONDS = 0.05, 0.05
report = [lambda status: print(status.trials, flush=True)]
workload = ops.matmul(24, 40, 16)
result = tune(workload, trials=int(sys.argv[1]), progress=False, callbacks=report)
print(result.reason, result.kernel.binary.program)
"""


@pytest.fixture(scope="module")
def quick():
    """Options that share warm workers among the tests."""
    with pytest.MonkeyPatch.context() as patch, LocalBuilder() as builder, LocalRunner() as runner:
        patch.setattr("tunesmith.tuning.tuner.PLAY_OFF_SECONDS", (0.05, 0.05))
        yield {"database": None, "builder": builder, "runner": runner, "progress": False}


def start(folder, trials):
    (folder / "script.py").write_text(SCRIPT)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [sys.executable, "script.py", str(trials)]
    return subprocess.Popen(command, cwd=folder, start_new_session=True, **pipes)


def test_a_killed_run_continues_and_another_process_replays_it_without_xgboost(tmp_path):
    with start(tmp_path, 10) as process:
        assert [process.stdout.readline() for _ in range(3)] == ["1\n", "2\n", "3\n"]
        process.kill()
    with start(tmp_path, 10) as process:
        output, errors = process.communicate()
    *_, total, reason, program = output.split()
    assert (total, reason, errors) == ("10", "trials", "")
    records = JSONDatabase(tmp_path / "tuning_db").records(MATMUL)
    assert len(records) == len({record.program for record in records}) == 10
    assert not any(record.error for record in records)

    replaying = """
import sys
from tunesmith import ops
from tunesmith.runtime.build import build
from tunesmith.tuning import replay
print(build(replay(ops.matmul(24, 40, 16))).binary.program, "xgboost" in sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", replaying], cwd=tmp_path, text=True)
    assert output.split() == [program, "False"]


def test_ctrl_c_ends_cleanly_with_a_verdict(tmp_path):
    with start(tmp_path, 1000) as process:
        assert [process.stdout.readline() for _ in range(2)] == ["1\n", "2\n"]
        os.killpg(process.pid, signal.SIGINT)
        output, errors = process.communicate()
    assert (process.returncode, output.split()[-2], errors) == (0, "interrupted", "")
    assert JSONDatabase(tmp_path / "tuning_db").history(MATMUL).settled


def test_a_fill_with_no_inputs_tunes(quick):
    result = tune(Workload([te.compute((5, 7), lambda i, j: 1.5)]), trials=3, **quick)
    assert result.failures == 0
    np.testing.assert_array_equal(result.kernel(), np.full((5, 7), 1.5))


def test_two_stages_with_one_name_tune(quick):
    a, k = te.placeholder((6, 20), "float32", name="A"), te.reduce_axis((0, 20), name="k")
    total = te.compute((6,), lambda i: te.sum(a[i, k], axis=k), name="T")
    shifted = te.compute((6, 20), lambda i, j: a[i, j] - total[i], name="T")
    result = tune(Workload([a, shifted]), trials=3, **quick)
    assert result.failures == 0
    np.testing.assert_array_equal(result.kernel(np.ones((6, 20), "float32")), np.full((6, 20), -19))


def three_splits(schedule):
    (loop,) = schedule.get_loops("B")
    schedule.split(loop, [None, schedule.sample_categorical([4, 8, 10], [0.25, 0.25, 0.5])])


def test_a_template_of_three_programs_ends_after_three(quick):
    result = tune(WORKLOAD, space=three_splits, trials=100, **quick)
    assert (result.trials, result.reason) == (3, "exhausted")


def test_exhaustion_of_the_built_in_space_is_remembered_but_does_not_bind_a_template(monkeypatch):
    a = te.placeholder((1,), "float32", name="A")
    tiny = Workload([a, te.compute((1,), lambda i: a[i] + 1, name="B")])
    options = {"database": MemoryDatabase(), "builder": Labeller(), "runner": Machine({})}
    first = tune(tiny, **options)
    assert first.reason == "exhausted"
    with monkeypatch.context() as patch:
        patch.delattr("tunesmith.tuning.api.make_task")
        assert tune(tiny, **options).message == first.message
    templates = []
    tune(tiny, space=templates.append, **options)
    assert len(templates) == 1


def test_a_postprocessor_that_always_rejects_gives_a_stated_reason(quick):
    def refuse(schedule):
        return False

    with pytest.raises(TunesmithError, match="refuse"):
        tune(WORKLOAD, space=three_splits, postprocs=[refuse], **quick)


def test_inputs_and_check_are_the_users(quick):
    seen = []

    def check(inputs, outputs):
        seen.append((inputs[0][0], outputs[0][0]))
        return True

    tune(WORKLOAD, trials=2, inputs=[np.full(1000, 3, "float32")], check=check, **quick)
    assert seen == [(3, 6), (3, 6)]


def test_measure_stores_beside_the_best_and_a_re_timing_is_no_trial(quick, tmp_path):
    parts = {"builder": quick["builder"], "runner": quick["runner"], "database": tmp_path}
    first, second = measure(split_by(8), **parts), measure(split_by(8), **parts)
    assert (first.error, first.trace, first.yardstick) == (None, split_by(8).trace, None)
    assert second.yardstick == first.id
    history = JSONDatabase(tmp_path).history(WORKLOAD, target=TARGET)
    assert (list(history.records.values()), history.trials) == ([first, second], 1)


def test_a_target_that_cannot_run_here_is_refused_at_once():
    other = next(t for t in map(Target, ("haswell", "apple-m1")) if not t.runs_here)
    with pytest.raises(TunesmithError, match="cannot run on this CPU"):
        tune(WORKLOAD, database=None, target=other)
