"""Measuring and tuning for a GPU: on a device if there is one, and else on the stand-in."""

import importlib.util
import json
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import stand_in
from gpu_arrays import CuPy
from gpu_ir import by_hand

import tunesmith as ts
from tunesmith import te
from tunesmith.cli import main
from tunesmith.measure.runner import LocalRunner
from tunesmith.reference import Reference

pytestmark = pytest.mark.gpu

X = te.placeholder((64,), name="X")
COPY = ts.Workload([X, te.compute((64,), lambda i: X[i], name="Y")])
SOUND = "%v = load float, X[%t]\nstore float %v, Y[%t]"
FAR_AWAY = (
    "%far = getelementptr float, ptr addrspace(1) %Y, i64 1099511627776\n"
    "store float 0.0, ptr addrspace(1) %far"
)
ENDLESS = "br label %loop\nloop:\nstore volatile float 0.0, Y[%t]\nbr label %loop\nnever:"


@pytest.fixture
def run(gpu, tmp_path, monkeypatch, capsys):
    def run(command):
        assert main(shlex.split(command)) == 0
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    return run


def test_the_command_tunes_resumes_and_replays(run, gpu):
    what = "matmul m=64 n=64 k=64 --target cuda"
    first = json.loads(run(f"tune {what} --trials 4 --json"))
    assert (first["trials"], first["failures"], first["target"]) == (4, 0, gpu.as_json())
    resumed = json.loads(run(f"tune {what} --trials 6 --json"))
    assert (resumed["trials"], resumed["new_trials"], resumed["failures"]) == (6, 2, 0)
    assert "6 (0 new, 0 failed)" in run(f"tune {what} --trials 6")

    workload = ts.ops.matmul(64, 64, 64)
    best = ts.JSONDatabase("tuning_db").best(workload, target="cuda")
    replayed = json.loads(run(f"replay {what} --show trace --json"))
    assert replayed["record"] == resumed["record"] == best.id
    trace = ts.replay(workload, target="cuda").trace
    assert trace.as_json() == best.trace.as_json()
    assert replayed["trace"] == str(trace) and "bind" in replayed["trace"]

    assert gpu.key in run("db list")
    run("db check")
    run("report")
    page = Path("report.html").read_text()
    assert gpu.key in page and "fma.rn.f32" in page and "rated FMA peak" in page
    exported = json.loads(run(f"export {what} -o out --json"))
    assert (exported["origin"], exported["files"]) == ("tuned", ["out/matmul.tsk"])
    ones = np.ones((64, 64), "float32")
    assert (ts.load("out/matmul.tsk")(ones, ones) == 64).all()
    # A CPU takes nothing from a GPU's records.
    assert ts.compile(workload).origin == "default"


def test_many_workloads_with_cold_caches(gpu):
    workloads = [ts.ops.softmax(8, 96), ts.ops.gemv(40, 64)]
    database = ts.MemoryDatabase()
    results = ts.tune_many(
        workloads, target="cuda", trials=4, database=database, cold=True, progress=False
    )
    assert sum(result.trials for result in results) == 4
    assert [(result.failures, result.kernel.target) for result in results] == [(0, gpu)] * 2
    assert {holding.target for holding in database.holdings()} == {gpu.key}


def test_a_bad_candidate_costs_one_record_and_a_new_worker(gpu, monkeypatch):
    class Planting:
        def build(self, sources):
            return [binaries.pop(0) for _ in sources]

    far_away, sound = (by_hand(body, target=gpu) for body in (FAR_AWAY, SOUND))
    one_too_many = replace(
        by_hand(SOUND, 65, block=65, target=gpu), inputs=sound.inputs, outputs=sound.outputs
    )
    binaries = [far_away, sound, one_too_many]
    schedule = ts.dlight.default_schedule(COPY, gpu)
    values = np.arange(64, dtype="float32")
    if not stand_in.has_device() or importlib.util.find_spec("cupy"):
        values = CuPy(monkeypatch).put(values)
    with LocalRunner() as runner:
        parts = {"builder": Planting(), "runner": runner, "inputs": [values]}
        records = [ts.measure(schedule, **parts) for _ in range(3)]
    assert [record.error and record.error.kind for record in records] == ["crash", None, "wrong"]
    assert records[2].error.message == "it wrote outside Y"
    assert "illegal access" in records[0].error.message
    assert 0 < records[1].latency < 1e-3


def test_a_hang_costs_one_candidate(gpu, monkeypatch):
    if not stand_in.has_device():
        monkeypatch.setenv("STAND_IN", stand_in.environment(patience=0)["STAND_IN"])
    reference = Reference(COPY)
    with LocalRunner() as runner:
        assert runner.check(by_hand(ENDLESS, target=gpu), reference, 0.3).kind == "timeout"
        assert runner.check(by_hand(SOUND, target=gpu), reference, 60) > 0


def test_only_a_device_is_timed(gpu):
    with pytest.raises(ts.ConfigError, match=f"records name the device .* is {gpu.key} and not"):
        ts.tune(COPY, target="cuda:sm_75", database=None)
