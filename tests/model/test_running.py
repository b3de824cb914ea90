"""Calling, storing, tuning and exporting a compiled model, and the commands that do those."""

import json
import pickle
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import onnx
import pytest
from gpu_arrays import CuPy
from native import needs
from onnx_models import Builder, assert_close, encoder, expected, inputs_of, perceptron

import tunesmith as ts
from tunesmith.cli import main
from tunesmith.targets.cpu.c_export.model import model_header, model_object
from tunesmith.targets.cuda import session

SIZES = {"batch": 2, "length": 8}


@pytest.fixture(scope="module")
def compiled():
    return ts.compile(ts.from_onnx(encoder()), database=None, sizes=[SIZES])


def test_threads_may_call_at_once_with_any_sizes(compiled):
    calls = [inputs_of(encoder(), n, batch=1 + n % 3, length=1 + 3 * n) for n in range(12)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda inputs: compiled(**inputs), calls * 10))
    wanted = [expected(encoder(), inputs) for inputs in calls]
    for ours, theirs in zip(found, wanted * 10):
        assert_close(ours, theirs)


ONES = np.ones((2, 8), "int64")


@pytest.mark.parametrize(
    ("args", "named", "error", "words"),
    [
        ([ONES], {"masks": ONES}, TypeError, "no input 'masks'; it takes ids, mask"),
        ([ONES], {}, TypeError, "'mask' is missing"),
        ([ONES], {"ids": ONES}, TypeError, "'ids' is given twice"),
        ([ONES] * 3, {}, TypeError, "given 3 inputs"),
        ([ONES, ONES.astype("int32")], {}, TypeError, "'mask' must be int64, not int32"),
        ([ONES, [[1]]], {}, TypeError, "'mask' must be a NumPy array"),
        ([ONES, ONES[:, :5]], {}, ValueError, "'mask' has shape .* 'ids' makes length 8"),
        ([ONES, ONES[0]], {}, ValueError, "'mask' must have shape"),
        ([np.ones((1, 41), "int64")] * 2, {}, ValueError, "length is 41, but .* 0 to 40"),
        ([ONES * 5, ONES], {}, IndexError, "out of range, in gather"),
    ],
)
def test_a_wrong_call_gets_one_clear_error(compiled, args, named, error, words):
    with pytest.raises(error, match=words):
        compiled(*args, **named)
    assert np.isfinite(compiled(ONES, mask=ONES)).all()


def test_sizes_that_a_reshape_cannot_take_are_refused_at_the_call():
    b = Builder()
    model = ts.from_onnx(b.model(b.Neg(b.Reshape(b.input("x", ["n"]), [-1, 3]))))
    compiled = ts.compile(model, database=None, sizes=[{"n": 6}])
    assert compiled(np.ones(9, "float32")).shape == (3, 3)
    with pytest.raises(ValueError, match=r"the model needs .* \{'n': 7\}"):
        compiled(np.ones(7, "float32"))
    for sizes in ([{"n": 7}], [{"m": 6}], [{}], [{"n": -3}], {"n": 6}):
        with pytest.raises(ts.ConfigError):
            ts.compile(model, database=None, sizes=sizes)


def test_a_profile_has_each_kernels_share(compiled):
    profile = compiled.profile(ids=ONES, mask=ONES)
    assert sum(kernel.calls for kernel in profile) == len(compiled.program.steps)
    assert sum(kernel.share for kernel in profile) == pytest.approx(1)
    assert "gather_add(" in str(profile)


def test_weights_are_held_once_and_activations_share_the_arena():
    b = Builder()
    x, w = b.input("x", [32, 64]), b.random(64, 64)
    for _ in range(9):
        x = b.Tanh(b.MatMul(x, w))
    program = ts.compile(ts.from_onnx(b.model(x)), database=None).program
    assert program.weights.nbytes < 1.5 * 64 * 64 * 4
    assert len(program.steps) == 9 and len(program.slots) <= 3


def test_an_embedding_that_a_layer_shares_is_held_once():
    b = Builder()
    table = b.random(300, 64)
    proto = b.model(b.MatMul(b.Gather(table, b.input("ids", [9], "int64")), b.Transpose(table)))
    compiled = ts.compile(ts.from_onnx(proto), database=None)
    assert compiled.program.weights.nbytes == 300 * 64 * 4
    assert_close(compiled(**inputs_of(proto)), expected(proto, inputs_of(proto)))


def test_an_export_runs_without_onnx(compiled, tmp_path):
    compiled.export(tmp_path / "net.tsk")
    script = (
        "import sys; sys.modules['onnx'] = None; import numpy as np, tunesmith as ts\n"
        "np.save('y.npy', ts.load('net.tsk')(*[np.ones((3, 5), 'int64')] * 2))"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    wanted = compiled(*[np.ones((3, 5), "int64")] * 2)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), wanted)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(compiled))(ONES, ONES), compiled(ONES, ONES)
    )


def test_a_damaged_export_is_refused(compiled, tmp_path):
    compiled.export(path := tmp_path / "net.tsk")
    data = path.read_bytes()
    for damaged in (data[:-1], data[:40], data[:-1] + b"\1", data.replace(b"steps", b"stops")):
        path.write_bytes(damaged)
        with pytest.raises(ts.TunesmithError, match="damaged or cut short"):
            ts.load(path)
    path.write_bytes(data.replace(b"model 1", b"model 2", 1))
    with pytest.raises(ts.TunesmithError, match="it has format 2"):
        ts.load(path)


@needs("cc")
def test_c_runs_a_model(compiled, tmp_path):
    (tmp_path / "net.o").write_bytes(model_object(compiled.program, "net"))
    (tmp_path / "net.h").write_text(model_header(compiled.program, "net"))
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include <stdlib.h>
        #include "net.h"
        int main(void) {
            int64_t ids[6] = {0, 1, 2, 3, 4, 0}, mask[6] = {1, 1, 1, 1, 1, 0};
            float y[6 * 16];
            void *workspace = malloc(ts_net_WORKSPACE_BYTES(2, 3));
            if (ts_net(ids, mask, y, 2, 3, workspace) || ts_net(ids, mask, y, 2, 3, NULL)) return 1;
            fwrite(y, sizeof y, 1, stdout);
            if (ts_net(ids, mask, y, 1, 41, NULL) != TUNESMITH_BAD_SIZE) return 2;
            if (ts_net_WORKSPACE_BYTES(-1, 3) != -1) return 3;
            if (ts_net_WORKSPACE_BYTES(INT64_MAX, 3) != -1) return 4;
            ids[0] = 5;
            return ts_net(ids, mask, y, 2, 3, workspace) != TUNESMITH_INDEX_ERROR;
        }
    """)
    command = ["cc", "-std=c99", "-Wall", "-Werror", "main.c", "net.o", "-pthread", "-lm"]
    subprocess.run(command, cwd=tmp_path, check=True)
    printed = subprocess.run(["./a.out"], cwd=tmp_path, check=True, capture_output=True).stdout
    wanted = compiled(np.array([[0, 1, 2], [3, 4, 0]]), np.array([[1, 1, 1], [1, 1, 0]]))
    assert printed == wanted.tobytes()


def test_the_commands_tune_resume_replay_report_and_export(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(perceptron(), "net.onnx")

    def run(*words):
        assert main([*words, "net.onnx", *["--json"] * (words[0] != "report")]) == 0
        return capsys.readouterr().out

    first = json.loads(run("tune", "--trials", "2", "--no-progress"))
    assert (first["trials"], [kernel["calls"] for kernel in first["kernels"]]) == (2, [2])
    result = ts.tune(ts.from_onnx(perceptron()), trials=2, progress=False)
    assert (result.new_trials, result.kernel.origin) == (0, "tuned")
    (schedule,) = ts.replay(model := ts.from_onnx("net.onnx")).values()
    assert schedule.trace == result.results[schedule.workload].schedule.trace
    with pytest.raises(ts.NoRecordError):
        ts.replay(model, database=None)

    monkeypatch.setattr("tunesmith.cli.peer.ROUNDS", 1)
    replayed = json.loads(run("replay"))
    assert replayed["onnx_runtime"]["difference"] < 1e-5
    assert [kernel["origin"] for kernel in replayed["kernels"]] == ["tuned"]
    run("report")
    assert "100.0%" in (page := (tmp_path / "report.html").read_text()) and "Best trace" in page
    files = json.loads(run("export", "-o", "out", "--require", "tuned"))["files"]
    assert files == ["out/net.tsk", "out/net.o", "out/net.h"]
    inputs = inputs_of(perceptron())
    assert_close(ts.load(files[0])(**inputs), expected(perceptron(), inputs))


@pytest.mark.gpu
def test_a_gpu_runs_a_model_at_any_sizes(gpu, tmp_path, monkeypatch):
    proto = perceptron("n")
    compiled = ts.compile(ts.from_onnx(proto), database=None, target="cuda", sizes=[{"n": 4}])
    compiled.export(tmp_path / "net.tsk")
    loaded = ts.load(tmp_path / "net.tsk")
    for seed, rows in enumerate([4, 4, 1, 70, 4]):
        inputs = inputs_of(proto, seed, n=rows)
        assert_close(loaded(**inputs), expected(proto, inputs))
    assert [kernel.calls for kernel in loaded.profile(**inputs)] == [2]
    library = CuPy(monkeypatch)
    assert_close(library.get(loaded(library.put(inputs["x"]))), expected(proto, inputs))


def test_build_says_what_takes_a_model():
    with pytest.raises(TypeError, match="not Model; compile takes a whole model"):
        ts.build(ts.from_onnx(perceptron()))


@needs("cc", "qemu-x86_64")
@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs a compiler for x86-64")
@pytest.mark.parametrize(("extensions", "status"), [([], 10), (["avxvnni"], 3)])
def test_a_models_object_asks_the_cpu_for_its_kernels_extensions(extensions, status, tmp_path):
    target = ts.Target("nehalem", threads=1)
    program = ts.compile(ts.from_onnx(perceptron()), database=None, target=target).program
    *others, last = program.parts
    last = last._replace(binary=replace(last.binary, target=target.using(extensions)))
    program = replace(program, parts=(*others, last))
    (tmp_path / "net.o").write_bytes(model_object(program, "net"))
    (tmp_path / "net.h").write_text(model_header(program, "net"))
    (tmp_path / "main.c").write_text(
        '#include "net.h"\nfloat x[4096], y[4096];\n'
        "int main(void) { return 10 * ts_net_supported() + ts_net(x, y, NULL); }"
    )
    subprocess.run(["cc", "main.c", "net.o", "-pthread", "-lm"], cwd=tmp_path, check=True)
    command = ["qemu-x86_64", "-cpu", "Nehalem", tmp_path / "a.out"]
    assert subprocess.run(command).returncode == status


@pytest.mark.gpu
def test_another_threads_call_stays_out_of_a_models_graph(gpu, monkeypatch):
    kernel, x = ts.compile(ts.ops.matmul(8, 8, 8), target="cuda"), np.eye(8, dtype="float32")
    enqueue, found = session._Inference._enqueue, []

    def interrupted(*arguments):
        with ThreadPoolExecutor(1) as pool:
            found.append(pool.submit(kernel, x, 2 * x).result())
        enqueue(*arguments)

    monkeypatch.setattr(session._Inference, "_enqueue", interrupted)
    proto, inputs = perceptron(), inputs_of(perceptron())
    compiled = ts.compile(ts.from_onnx(proto), database=None, target="cuda")
    assert_close(compiled(**inputs), expected(proto, inputs))
    np.testing.assert_array_equal(found, [2 * x])
