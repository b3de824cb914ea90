"""An exported kernel is one file, which either loads and runs or says why not."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from native import TARGETS

import tunesmith as ts
from tunesmith import te
from tunesmith.runtime import archive

GOLDEN = Path(__file__).parents[1] / "golden" / "kernel_format_1.tsk"
ODD_NAME = 'x"\\ \N{GREEK SMALL LETTER PI}'
X, W = np.arange(12, dtype="float32").reshape(3, 4), np.arange(4, dtype="float32")
BIAS = np.array([7, 8, 9], "int16")


def sample(target=None):
    """What the golden file holds: the pool, a scalar, and constants both packed and kept."""
    x, alpha = te.placeholder((3, 4), name=ODD_NAME), te.scalar(name="alpha")
    w = te.placeholder((4,), name="w", constant=True)
    bias = te.placeholder((3,), "int16", "bias", constant=True)
    squares = te.compute((4,), lambda j: w[j] * w[j], "squares")
    y = te.compute((3, 4), lambda i, j: alpha * x[i, j] * squares[j] + bias[i], "y")
    schedule = ts.Schedule(ts.Workload([x, w, alpha, bias, y]), target=target)
    schedule.parallel(schedule.get_loops("y")[0])
    return ts.build(schedule)


def check(kernel):
    np.testing.assert_array_equal(kernel(X, 2.0), 2 * X * W * W + BIAS[:, None])


@pytest.fixture(scope="module")
def kernel():
    return sample().bind({"w": W, "bias": BIAS})


@pytest.fixture
def path(kernel, tmp_path):
    kernel.export(tmp_path / "new" / "kernel.tsk")
    return tmp_path / "new" / "kernel.tsk"


def test_a_round_trip(kernel, path):
    loaded = ts.load(path)
    check(loaded)
    assert (repr(loaded), loaded.llvm_ir) == (repr(kernel), kernel.llvm_ir)
    assert ODD_NAME in repr(loaded)


def test_loading_needs_no_xgboost_and_no_database(path):
    code = (
        "import sys; sys.modules['xgboost'] = None; import numpy, tunesmith;"
        "print(tunesmith.load('kernel.tsk')(numpy.ones((3, 4), 'float32'), 1)[2, 3])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=path.parent) == b"18.0\n"
    assert os.listdir(path.parent) == ["kernel.tsk"]


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="its target")
def test_the_golden_file_still_runs_and_is_written_the_same(tmp_path):
    kernel = ts.load(GOLDEN)
    check(kernel)
    kernel.export(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == GOLDEN.read_bytes()


def test_any_damage_is_noticed(path):
    data = path.read_bytes()
    places = [*range(120), *range(120, len(data), 97), len(data) - 1]
    damaged = [data[:n] + bytes([data[n] ^ 4]) + data[n + 1 :] for n in places]
    for content in [*damaged, *(data[:n] for n in places), data + b"\0"]:
        path.write_bytes(content)
        with pytest.raises(ts.TunesmithError, match=r"kernel.tsk: it (is not|is damaged|has form)"):
            ts.load(path)


def test_a_later_format_is_named(path):
    path.write_bytes(path.read_bytes().replace(b"kernel 1\n", b"kernel 3\n", 1))
    with pytest.raises(ts.TunesmithError, match=r"has format 3, and .* reads formats 1 and 2"):
        ts.load(path)


def test_a_kernel_for_another_cpu_is_written_but_not_loaded(path):
    foreign = next(target for target in TARGETS.values() if not target.runs_here)
    sample(foreign).export(path)
    with pytest.raises(ts.TunesmithError, match=f"built for {foreign.cpu} .* cannot run on this"):
        ts.load(path)


def test_a_kernel_for_another_system_is_not_loaded(kernel, path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(archive, "triple", lambda isa: f"{isa.arch}-unknown-freebsd14.1")
        kernel.export(path)
    with pytest.raises(ts.TunesmithError, match=r"built for \w+-unknown-freebsd14"):
        ts.load(path)


def test_a_cpu_with_no_name_here_goes_by_its_features():
    target = ts.Target.from_json(ts.Target.host().as_json() | {"cpu": "next-year"})
    assert (target.cpu, target.isa) == ("next-year", ts.Target.host().isa)
    for wrong in ({"cpu": 'a"b'}, {"features": "avx1024"}, {"threads": 0}):
        with pytest.raises(ts.ConfigError):
            ts.Target.from_json(target.as_json() | wrong)


def test_files_that_cannot_be_had(kernel, path, monkeypatch):
    with pytest.raises(ts.TunesmithError, match=r"cannot load .*missing: No such file"):
        ts.load(path.with_name("missing"))
    with pytest.raises(ts.TunesmithError, match=r"cannot write .*new: Is a directory"):
        kernel.export(path.parent)

    def fill_the_disk(file, data):
        file.touch()
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("tunesmith.runtime.files._write", fill_the_disk)
    with pytest.raises(ts.TunesmithError, match="No space left"):
        kernel.export(path)
    check(ts.load(path))
    assert os.listdir(path.parent) == ["kernel.tsk"]
