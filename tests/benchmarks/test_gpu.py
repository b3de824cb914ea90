"""The GPU's benchmark: its rivals are right, and it goes on after a failure."""

import json
import sys
from pathlib import Path

import pytest
from gpu_arrays import PyTorch

import tunesmith as ts

sys.path.append(str(Path(__file__).parents[2]))  # the harness is not part of the installed package

from benchmarks import arrays, results
from benchmarks.gpu import __main__ as command
from benchmarks.gpu.cases import CASES
from benchmarks.gpu.table import table
from benchmarks.suite import Case

WINDOW = {"stride": 2, "padding": 1}
SMALL = [
    ("conv1d", (2, 9, 3, 4, 3), WINDOW),
    ("conv2d", (1, 9, 8, 4, 6, 3), WINDOW | {"dilation": 2, "groups": 2}),
    ("conv3d", (1, 5, 6, 7, 2, 3, 3), WINDOW),
    ("conv2d_bn_relu", (1, 9, 8, 3, 4, 3), WINDOW),
    ("conv2d_transpose", (1, 3, 4, 5, 6, 4), WINDOW),
    ("depthwise_conv2d", (1, 9, 8, 5, 3), WINDOW),
    ("matmul", (3, 4, 5), {}),
    ("matmul", (3, 4, 50), {"dtype": "float16"}),
    ("batch_matmul", (2, 3, 4, 5), {}),
    ("transpose_batch_matmul", (2, 3, 4, 5), {}),
    ("gemv", (3, 5), {}),
    ("quantized_gemv", (13, 64), {}),
    ("norm", (2, 3, 4), {}),
    ("softmax", (3, 5), {}),
    ("layer_norm", (3, 5), {}),
    ("resize", (2, 3, 4, 6, 8), {}),
    ("harris", (8, 9), {}),
]


def test_pytorch_computes_each_operator():
    torch = pytest.importorskip("torch")
    from benchmarks.gpu import operators

    assert {op for op, *_ in SMALL} == {case.op for case in CASES.values()}
    for small in SMALL:
        case = Case("small", *small)
        inputs = arrays.random_inputs(case.workload.inputs)
        expected = ts.build(case.workload)(*inputs)
        ways = operators.variants(case, list(map(torch.from_numpy, inputs)))
        assert {arrays.mismatch(way(*given).numpy(), expected) for _, way, given in ways} == {None}


def test_a_contest_goes_on_after_a_failure(gpu, monkeypatch):
    PyTorch(monkeypatch)
    from benchmarks.gpu import contest

    def compiler(function, dynamic):
        return lambda *arguments: function(*arguments) + 1

    monkeypatch.setattr(contest, "MOST_CALLS", 2)
    saved = []
    budget = {"trials": 1, "database": None}
    contest.run(
        Case("", "softmax", (4, 40)), lambda e: saved.append(json.dumps(e)), budget, compiler
    )
    entry = json.loads(saved[-1])
    assert len(set(saved)) == 5
    assert set(entry["seconds"]) == {"default", "torch", "copy", "ours"}
    assert list(entry["faults"]) == ["compiled"]
    text = table({"SFM": entry})
    assert "- SFM, compiled: ValueError: it is wrong" in text and "x of 1 | - |" in text


def test_the_command_writes_as_it_goes_and_resumes(gpu, tmp_path, monkeypatch, capsys):
    started, real = [], command.Session.run

    def run(session, name, arguments, limit):
        started.append(name)
        script = {"GMM": "import os; os.abort()", "SFM": "import time; time.sleep(60)"}.get(
            name, ""
        )
        return real(session, name, ["-c", script], 0.2 if name == "SFM" else limit)

    monkeypatch.setattr(command.Session, "run", run)
    for _ in range(2):
        assert command.main(["GMM", "SFM", "LN", "-o", str(tmp_path)]) == 1
    assert started == ["tests", "pytorch", "GMM", "SFM", "LN", "pytorch", "GMM", "SFM"]
    text = (tmp_path / "results.md").read_text()
    assert "GMM, its process: exit status -6" in text and "SFM, its process: stopped" in text
    assert text in capsys.readouterr().out
    assert results.load(tmp_path / "results.json")["tests"]["passed"]
