"""Targets, and what users are told when the driver or the device is not what they need."""

import gc
import os
import pickle
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
import stand_in
from gpu_arrays import CuPy
from gpu_ir import SM_80, by_hand

import tunesmith as ts
from tunesmith.cli import main
from tunesmith.report.assembly import hot_loop
from tunesmith.target import as_target
from tunesmith.targets.cuda.context import context_of

X = np.arange(64, dtype="float32")
COPY = "%v = load float, X[%t]\nstore float %v, Y[%t]"
PRELUDE = f"""
import os, sys, numpy as np, tunesmith as ts
from gpu_ir import by_hand
X = np.arange(64, dtype="float32")
def copy(arch="sm_75", body={COPY!r}):
    return ts.Kernel(by_hand(body, target=ts.Target.cuda(arch=arch)))
def tell(call):
    try:
        print(call(), flush=True)
    except ts.TunesmithError as error:
        print(type(error).__name__, error, flush=True)
"""
TUNE = "from tunesmith.cli import main; sys.stderr = sys.stdout; main({!r}.split())"

without_a_device = pytest.mark.skipif("stand_in.has_device()")


def said(script, tmp_path, **variables):
    """The lines that a new process prints."""
    paths = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
    ended = subprocess.run(
        [sys.executable, "-c", PRELUDE + textwrap.dedent(script)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)} | variables,
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert ended.returncode == 0, ended.stderr
    return ended.stdout.splitlines()


def test_an_architecture_is_a_target():
    assert as_target("cuda:sm_80") == SM_80 == pickle.loads(pickle.dumps(SM_80))
    assert ts.Target.from_json(SM_80.as_json()) == SM_80 != ts.Target.cuda(arch="sm_90")
    assert (SM_80.key, repr(SM_80)) == ("cuda-sm_80-108sm", "Target.cuda(arch='sm_80')")
    assert ts.Target.cuda(arch="sm_75").gpu.shared_bytes_per_block == 64 << 10
    assert ts.Target.host().gpu is None


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ts.Target.cuda(arch="sm_70"), "unknown GPU architecture 'sm_70'; choose from"),
        (lambda: ts.Target.cuda("sm_80"), "for an architecture, give arch='sm_80'"),
        (lambda: ts.Target.cuda(-1), "device must be a number from 0"),
        (lambda: ts.Target.cuda(True), "device must be a number from 0"),
        (lambda: ts.Target.cuda(0, arch="sm_80"), "not both"),
        (lambda: as_target("cuda:"), "target must be"),
        (lambda: as_target("gpu"), "target must be"),
        (lambda: ts.Target.from_json(SM_80.as_json() | {"gpu": "../x"}), "is not a target"),
    ],
)
def test_bad_targets(make, message):
    with pytest.raises(ts.ConfigError, match=message):
        make()


def test_targets_on_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("job.toml").write_text('target = "cuda:sm_90"\n[[workload]]\nop = "gelu"\nm = 4\nn = 4')
    assert main(["export", "job.toml", "-o", "."]) == 0
    assert ".target sm_90" in ts.load("gelu.tsk").assembly
    assert main(["export", "job.toml", "-o", ".", "--target", "cpu", "--threads", "1"]) == 0
    assert ts.load("gelu.tsk").target == ts.Target(threads=1)
    assert main(["export", "job.toml", "-o", ".", "--threads", "1"]) == 1
    assert "only a CPU takes threads, and the target is cuda:sm_90" in capsys.readouterr().err


def test_only_a_device_needs_the_bindings(tmp_path):
    script = """
        ts.build(ts.ops.gelu(2, 2))(np.ones((2, 2), "float32"))
        copy().export("copy.tsk")
        print(ts.cuda.emulate(ts.load("copy.tsk"), X).outputs[5], "cuda" in sys.modules)
        sys.modules["cuda"] = None
        tell(lambda: copy()(X))
    """
    emulated, called = said(script, tmp_path)
    assert emulated == "5.0 False"
    assert called.startswith("DeviceError running on a GPU needs the package cuda-bindings: pip")


@without_a_device
def test_no_driver_is_one_line(tmp_path):
    pytest.importorskip("cuda.bindings.driver")
    (line,) = said(TUNE.format("tune gelu m=4 n=4 --target cuda"), tmp_path)
    assert line.startswith("tunesmith: error: ") and "NVIDIA driver" in line


def test_no_device_is_one_line(tmp_path):
    variables = stand_in.environment() | {"CUDA_VISIBLE_DEVICES": ""}
    (line,) = said(TUNE.format("tune gelu m=4 n=4 --target cuda"), tmp_path, **variables)
    assert line.startswith("tunesmith: error: the NVIDIA driver finds no GPU")


def test_too_little_memory_is_one_line_and_no_record(tmp_path):
    script = TUNE.format("tune gelu m=512 n=512 --target cuda --no-progress")
    variables = stand_in.environment(memory=3 << 20) | {"CUDA_VISIBLE_DEVICES": "0"}
    (line,) = said(script, tmp_path, **variables)
    assert line.startswith("tunesmith: error: GPU 0 has too little memory: 2 MiB more are needed")
    assert not ts.JSONDatabase(tmp_path / "tuning_db").holdings()


def test_devices_and_drivers_of_other_ages(tmp_path):
    script = """
        for number in range(4):
            tell(lambda: ts.Target.cuda(number).key)
        tell(lambda: copy("sm_80")(X)[5])
        tell(lambda: copy("sm_120")(X))
        tell(lambda: ts.Kernel(by_hand("", target=ts.Target.cuda(1)))(X))
        from tunesmith.backend import backend_of
        target = ts.Target.cuda()
        with (device := backend_of(target).device(target, cold=False)).context:
            tell(lambda: device.seconds(list))
    """
    settings = {"capabilities": (86, 130, 70), "lacks": ("cuEventElapsedTime",)}
    variables = stand_in.environment(**settings) | {"CUDA_VISIBLE_DEVICES": "0,1,2"}
    expected = [
        "stand-in-86-sm_86-4sm",
        "stand-in-130-sm_121-4sm",
        "Stand-in 70 is sm_70, and Tunesmith needs sm_75 or later",
        "there is no GPU 3: this machine has 3",
        "5.0",
        "built for sm_120, and cannot run on Stand-in 86, which is sm_86",
        "driver is too old for this architecture (CUDA_ERROR_UNSUPPORTED_PTX_VERSION in "
        "cuModuleLoadDataEx): ptxas fatal : the stand-in cannot use this",
        "driver is too old for this cuda-bindings",
    ]
    for part, line in zip(expected, said(script, tmp_path, **variables), strict=True):
        assert part in line


def test_a_fork_and_a_fault(tmp_path):
    script = """
        def in_child():
            if not (child := os.fork()):
                tell(lambda: kernel(X)[5])
                os._exit(0)
            os.waitpid(child, 0)

        kernel = copy()
        in_child()
        tell(lambda: kernel(X)[6])
        in_child()
        tell(lambda: copy(body="store float 0.0, Y[99]")(X))
        tell(lambda: kernel(X))
    """
    before, parent, after, *faults = said(script, tmp_path, **stand_in.environment())
    assert (before, parent) == ("5.0", "6.0")
    assert "forked after it had started" in after
    assert ["an illegal access; this process cannot use" in line for line in faults] == [True] * 2


@without_a_device
def test_a_tensors_call_copies_nothing_waits_for_nothing_and_leaks_nothing(gpu, monkeypatch):
    from stand_in import hardware, state

    cupy, device = CuPy(monkeypatch), hardware.DEVICES[0]
    gc.collect()
    before = [state.living(kind) for kind in (hardware.Code, state.Event)]
    kernel = ts.Kernel(by_hand(COPY, target=gpu))
    with cupy.other_stream() as stream:
        x, copied, clock = cupy.put(X), device.copied, device.clock
        y = kernel(x)
        assert device.launches[-1] == (state.objects[stream.ptr], [x.data.ptr, y.data.ptr])
        assert (device.copied, device.clock, state.thread.contexts) == (copied, clock, [])
        assert (cupy.get(y) == X).all()
    free = device.free
    assert (kernel(X) == X).all()
    del kernel
    assert [state.living(kind) for kind in (hardware.Code, state.Event)] == before
    assert device.free == free


@without_a_device
def test_a_second_device(gpu, monkeypatch):
    from stand_in import hardware, libraries

    count = len(hardware.DEVICES[1].launches)
    assert (ts.Kernel(by_hand(COPY, target=as_target("cuda:1")))(X) == X).all()
    assert len(hardware.DEVICES[1].launches) == count + 1
    there = libraries.CuPyArray(libraries.allocate((64,), "float32", device=1), device=1)
    with pytest.raises(ValueError, match=r"out= \(Y\) is on GPU 1, and the call's first tensor"):
        ts.Kernel(by_hand(COPY, target=gpu))(CuPy(monkeypatch).put(X), out=there)


@without_a_device
def test_a_refused_call_leaves_no_copy_under_way(gpu):
    from stand_in import state

    with pytest.raises(ValueError, match="must have shape"):
        ts.Kernel(by_hand(COPY, target=gpu))(X, out=X[1:].copy())
    assert not state.objects[context_of(0).stream]._pending


def test_the_hot_loop_of_ptx():
    loop = hot_loop(ts.build(ts.ops.matmul(64, 64, 256), SM_80).assembly)
    assert "fma.rn.f32" in loop and "bra" in loop.splitlines()[-1] and "ld.param" not in loop
