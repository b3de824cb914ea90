import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tunesmith import ops
from tunesmith.cli import main, peer
from tunesmith.cli.config import load
from tunesmith.database import JSONDatabase
from tunesmith.reference import Reference
from tunesmith.target import Target
from tunesmith.targets.cpu.native.loader import set_num_threads
from tunesmith.tuning import replay

MATMUL = '[[workload]]\nop = "matmul"\nm = 8\nn = 16\nk = 4\n'
SCRIPT = """
from tunesmith import ops

def rows(n=8):
    return ops.softmax(4, n)

def nothing():
    pass

def broken():
    return 1 / 0

if __name__ == "__main__":
    raise SystemExit("the guard was ignored")
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("tunesmith.tuning.tuner.PLAY_OFF_SECONDS", (0.05, 0.05))
    monkeypatch.setattr(peer, "ROUNDS", 1)
    Path("mine.py").write_text(SCRIPT)
    yield
    set_num_threads(None)


@pytest.fixture
def run(capsys):
    return lambda line: (main(line.split()), *capsys.readouterr())


def test_tune_resume_and_replay(run):
    Path("job.toml").write_text(f'trials = 99\ndatabase = "db"\n[target]\nthreads = 1\n{MATMUL}')
    status, out, err = run("tune job.toml --trials 3")
    assert status == 0
    assert out.startswith("matmul(float32[8, 4], float32[4, 16]) -> float32[8, 16]\n")
    assert "3 (3 new, 0 failed)" in out
    assert "x NumPy's" in out
    assert "3/3" in err

    best = JSONDatabase("db").best(ops.matmul(8, 16, 4), target=Target(threads=1))
    _, out, _ = run("tune matmul m=8 --threads 1 n=16 k=4 --trials 3 --database db --json")
    result = json.loads(out)
    assert (result["trials"], result["new_trials"], result["record"]) == (3, 0, best.id)
    assert set(result["numpy"]) == {"kernel_seconds", "numpy_seconds", "speedup"}

    status, out, err = run("replay job.toml --show trace")
    schedule = replay(ops.matmul(8, 16, 4), database="db", target=Target(threads=1))
    assert (status, out.strip()) == (0, str(schedule.trace).strip())
    assert "found right" in err
    _, out, _ = run("replay job.toml --show llvm --json")
    assert "@kernel" in json.loads(out)["llvm"]


def test_the_workloads_of_a_config_share_one_budget(run):
    other = MATMUL.replace("m = 8", "m = 9")
    Path("job.toml").write_text(f'scheduler = "round_robin"\n{MATMUL}weight = 3\n{other}')
    status, out, _ = run("tune job.toml --trials 4 --json")
    assert (status, [json.loads(line)["trials"] for line in out.splitlines()]) == (0, [2, 2])
    assert "weighted total" in run("tune job.toml --trials 4")[1]


@pytest.mark.parametrize(("name", "gflops"), [("resnet18", 3.63), ("bert_base", 22.4)])
def test_a_models_layers_add_up_to_its_arithmetic(name, gflops):
    config = load(str(Path(__file__).parents[2] / "configs" / f"{name}.toml"))
    total = sum(job.weight * job.workload.flops for job in config.jobs)
    assert total == pytest.approx(gflops * 1e9, rel=0.01)


def test_the_three_forms_name_workloads():
    assert load("mine.py:rows", ["n=5"]).jobs[0].workload == ops.softmax(4, 5)
    words = "batch=1 height=8 width=8 in_channels=2 out_channels=2 kernel=3,1 dtype=float64"
    expected = ops.conv2d(1, 8, 8, 2, 2, (3, 1), dtype="float64")
    assert load("conv2d", words.split()).jobs[0].workload == expected
    config = load(str(Path(__file__).parents[2] / "configs" / "matmul.toml"))
    assert (config.jobs[0].workload, config.options) == (ops.matmul(*[1024] * 3), {"trials": 128})


def test_a_config_from_windows_reads_as_a_clean_one():
    text = f"\ufeffseed = 3\n\n{MATMUL}weight = 2\n{MATMUL}".replace("\n", "\r\n")
    Path("job.toml").write_bytes(text.rstrip().encode())
    config = load("job.toml")
    assert ([job.weight for job in config.jobs], config.options) == ([2, 1], {"seed": 3})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "a command must come first"),
        ("tun matmul", "did you mean 'tune'?"),
        ("tune", "WHAT"),
        ("tune matmull m=1", "did you mean 'matmul'?"),
        ("tune matmul m=1", "matmul needs a value for n, k"),
        ("tune matmul m=1 n=1 k=1 dtyp=int8", "did you mean 'dtype'?"),
        ("tune matmul m=0 n=1 k=1", "m must be an integer of at least 1"),
        ("tune matmul m=1 n=1 k=1 dtype=float8", "float8"),
        ("tune matmul 512", "expected NAME=VALUE"),
        ("tune matmul m=1 n=1 k=1 --trials many", "--trials"),
        ("tune matmul m=1 n=1 k=1 --trials 1 --more-trials 1", "not both"),
        ("tune matmul m=1 n=1 k=1 --threads 0", "threads must be"),
        ("tune matmul m=1 n=1 k=1 --database mine.py", "Not a directory"),
        ("tune absent.toml", "cannot read absent.toml"),
        ("tune absent.py:f", "there is no file absent.py"),
        ("tune mine.py", "mine.py:NAME"),
        ("tune mine.py:row", "did you mean 'rows'?"),
        ("tune mine.py:nothing", "must return a Workload"),
        ("tune mine.py:broken", "mine.py, line 11: ZeroDivisionError"),
        ("replay matmul m=1 n=1 k=1", "it is empty"),
    ],
)
def test_a_mistake_is_one_line(run, line, message):
    status, out, err = run(line)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err
    assert not Path("tuning_db").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("trials = ", "not valid TOML"),
        ("trials = 4", "no [[workload]]"),
        (f'scheduler = "gradients"\n{MATMUL}', "did you mean 'gradient'?"),
        (f"trails = 4\n{MATMUL}", "did you mean 'trials'?"),
        (f'trials = "4"\n{MATMUL}', "trials must be an integer"),
        (f"{MATMUL}trials = 4", "trials belongs at the top"),
        (f"{MATMUL}weight = 0", "weight must be a positive number"),
        (f"{MATMUL}[target]\nthread = 2", "did you mean 'threads'?"),
        (f"{MATMUL}[search]\nnonsense = 2", "unknown [search] argument 'nonsense'"),
        (f"check = {{ rtoll = 1 }}\n{MATMUL}", "rtol and atol"),
        ('[workload]\nop = "matmul"', "written [[workload]]"),
        ("[[workload]]\nm = 4", "needs an operator"),
    ],
)
def test_a_bad_config_is_one_line(run, text, message):
    Path("job.toml").write_text(text)
    status, out, err = run("tune job.toml")
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err


@pytest.mark.parametrize(
    ("op", "sizes", "options"),
    [
        ("matmul", (3, 4, 5), {}),
        ("matmul", (3, 4, 50), {"dtype": "int8"}),
        ("batch_matmul", (2, 3, 4, 5), {}),
        ("gemv", (3, 4), {}),
        ("transpose_batch_matmul", (2, 3, 4, 5), {}),
        ("norm", (2, 3, 4), {}),
        ("softmax", (3, 4), {}),
        ("layer_norm", (3, 4), {"epsilon": 0.5}),
    ],
)
def test_numpy_is_timed_on_the_same_computation(op, sizes, options):
    workload = getattr(ops, op)(*sizes, **options)
    reference = Reference(workload, check={"rtol": 1e-4, "atol": 1e-5})
    out = np.empty(workload.outputs[0].shape, workload.outputs[0].dtype)
    peer.NUMPY[op](*reference.cases[0], out, options)
    assert reference.mismatch(0, [out]) is None


def test_the_module_runs_as_the_command():
    output = subprocess.check_output([sys.executable, "-m", "tunesmith", "--help"], text=True)
    assert "tune" in output
    assert "replay" in output
