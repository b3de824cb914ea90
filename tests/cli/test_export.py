"""Exported objects link into C programs, here and on AArch64."""

import json
import os
import platform
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from native import needs

import tunesmith as ts
from tunesmith import ops
from tunesmith.cli import main
from tunesmith.reference import evaluate
from tunesmith.target import available_cpus
from tunesmith.targets.cpu.c_export.interface import header
from tunesmith.targets.cpu.c_export.object_file import object_file

STRICT = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]
SCRIPT = """
import tunesmith as ts
from tunesmith import te

def odd():
    x, on = te.placeholder((4,), name="*/ #error ??/"), te.scalar("bool", "int")
    alpha, rows = te.scalar("float64", "\\\\"), te.placeholder((2,), "int8", "int")
    w = te.placeholder((4,), name="w", constant=True)
    k = te.reduce_axis((0, 4))
    total = te.compute((), lambda: te.sum(w[k], axis=k))
    y = te.compute((2,), lambda i: te.if_then_else(on, alpha * x[rows[i]] + total, -1.0))
    return ts.Workload([x, on, alpha, rows, w, y], 'free */ "it"')
"""
ODD = [np.ones(4, "float32"), True, 1.0, np.ones(2, "int8"), np.ones(4, "float32")]
ODD_MAIN = r"""
#include <stdio.h>
#include <stdlib.h>
#include "free_it.h"
int main(void) {
    float x[] = {1, 2, 3, 4}, w[] = {10, 20, 30, 40};
    int8_t rows[] = {2, -1};
    double y[2];
    char *packed = (char *)malloc(ts_free_it_PACKED_BYTES + 1) + 1;
    if (!ts_free_it_supported() || ts_free_it(x, true, 0.5, rows, w, y, NULL)) return 1;
    printf("%g %g ", y[0], y[1]);
    if (ts_free_it_pack(w, packed, NULL)) return 2;
    w[0] = 0;
    if (ts_free_it_packed(x, true, 2, rows, y, packed, NULL)) return 3;
    printf("%g %g ", y[0], y[1]);
    if (ts_free_it_packed(x, false, 2, rows, y, packed, NULL)) return 4;
    printf("%g ", y[0]);
    rows[1] = 4;
    printf("%d", ts_free_it(x, true, 1, rows, w, y, NULL) == TUNESMITH_INDEX_ERROR);
    return 0;
}
"""
# The kernels read their inputs from stdin and write their outputs to stdout, and then the number of
# threads in the process follows.
DRIVER = r"""
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
%(includes)s
static void *input(size_t size) {
    void *array = malloc(size);
    if (fread(array, 1, size, stdin) != size) exit(2);
    return array;
}
int main(int count, char **words) {
    DIR *tasks;
    char threads = -2;
    if (count > 1) tunesmith_set_num_threads(atoi(words[1]));
    %(calls)s
    if ((tasks = opendir("/proc/self/task"))) while (readdir(tasks)) threads++;
    putchar(threads);
    return 0;
}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delenv("TUNESMITH_NUM_THREADS", raising=False)


def link(workloads, *compiler):
    """Builds ./main from the objects and headers that are named by the keys."""
    calls = []
    for number, (name, workload) in enumerate(workloads.items()):
        (out,) = workload.outputs
        reads = "".join(f"void *x{n} = input({b.nbytes}); " for n, b in enumerate(workload.inputs))
        args = "".join(f"x{n}, " for n in range(len(workload.inputs)))
        workspace = f"(char *)malloc(ts_{name}_WORKSPACE_BYTES + 1) + 1" if number % 2 else "NULL"
        calls.append(
            f"{{ {reads}void *y = malloc({out.nbytes});\n"
            f"if (ts_{name}({args}y, {workspace})) return 1;\n"
            f"fwrite(y, 1, {out.nbytes}, stdout); }}"
        )
    includes = "\n".join(f'#include "{name}.h"' for name in workloads)
    Path("main.c").write_text(DRIVER % {"includes": includes, "calls": "\n".join(calls)})
    objects = [f"{name}.o" for name in workloads]
    done = subprocess.run(
        [*compiler, *STRICT, "main.c", *objects, "-pthread", "-lm", "-o", "main"],
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")


def run_and_check(workloads, *command, **environment):
    """Compares the program's results with the reference, and returns how many threads it had."""
    random = np.random.default_rng(0)
    cases = [
        [random.integers(-4, 5, b.shape).astype(b.dtype) for b in workload.inputs]
        for workload in workloads.values()
    ]
    data = b"".join(array.tobytes() for case in cases for array in case)
    output = subprocess.check_output(command, input=data, env=os.environ | environment, timeout=120)
    for workload, case in zip(workloads.values(), cases):
        (expected,), (out,) = evaluate(workload, case), workload.outputs
        result, output = np.frombuffer(output[: out.nbytes], out.dtype), output[out.nbytes :]
        np.testing.assert_allclose(result.reshape(out.shape), expected, rtol=1e-5, atol=1e-7)
    return ord(output)


@needs("cc")
def test_two_kernels_in_one_program_share_a_pool():
    assert main(["export", "matmul", "m=120", "n=130", "k=140", "--threads=4", "-o", "."]) == 0
    assert main(["export", "softmax", "m=300", "n=500", "--threads=4", "-o."]) == 0
    workloads = {"matmul": ops.matmul(120, 130, 140), "softmax": ops.softmax(300, 500)}
    assert all("@task" in ts.load(f"{name}.tsk").llvm_ir for name in workloads)
    link(workloads, "cc")
    threads = [
        run_and_check(workloads, "./main", "3"),
        run_and_check(workloads, "./main", "1", TUNESMITH_NUM_THREADS="4"),
        run_and_check(workloads, "./main", TUNESMITH_NUM_THREADS="4"),
        run_and_check(workloads, "./main", "0", TUNESMITH_NUM_THREADS="many"),
    ]
    if sys.platform == "linux":
        assert threads == [3, 1, 4, min(4, available_cpus())]


@pytest.mark.parametrize(
    "compiler",
    [
        pytest.param(["cc", *STRICT], marks=needs("cc"), id="C"),
        pytest.param(["c++", *STRICT[1:]], marks=needs("c++"), id="C++"),
    ],
)
@pytest.mark.parametrize("packs", [False, True])
def test_scalars_constants_errors_and_odd_names(compiler, packs):
    Path("mine.py").write_text(SCRIPT)
    Path("main.c").write_text(ODD_MAIN)
    if packs:  # The plain loop nest sums the constants in a nest of their own.
        ts.measure(
            ts.Schedule(runpy.run_path("mine.py")["odd"]()), database="tuning_db", inputs=ODD
        )
    assert main(["export", "mine.py:odd", "-o", "."]) == 0
    assert not packs or ts.load("free_it.tsk").binary.packing
    subprocess.run([*compiler, "main.c", "free_it.o", "-pthread", "-lm", "-o", "main"], check=True)
    assert subprocess.check_output(["./main"]) == b"101.5 102 106 108 -1 1"


@needs("aarch64-linux-gnu-gcc", "qemu-aarch64")
def test_aarch64():
    workloads = {
        "matmul": ops.matmul(37, 53, 41),
        "softmax": ops.softmax(9, 133),
        "conv2d": ops.conv2d(1, 19, 17, 24, 36, 3, padding=1),
        "quantized": ops.quantized_gemv(13, 96),
    }
    target = ts.Target("neoverse-n1", threads=3)
    for name, workload in workloads.items():
        kernel = ts.compile(workload, database=None, target=target)
        assert ".4s" in kernel.assembly
        Path(f"{name}.o").write_bytes(object_file(kernel.binary, name))
        Path(f"{name}.h").write_text(header(kernel.binary, name))
    link(workloads, "aarch64-linux-gnu-gcc", "-static")
    qemu = ["qemu-aarch64", "-cpu", "cortex-a53", "./main"]
    assert run_and_check(workloads, *qemu, "3") == run_and_check(workloads, *qemu, "1") + 2


@needs("cc", "qemu-x86_64")
@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs a compiler for x86-64")
def test_a_program_chooses_among_kernels_for_several_cpus():
    for name, cpu in {"wide": "skylake-avx512", "plain": "nehalem"}.items():
        line = f"export matmul m=128 n=128 k=128 --threads 2 --cpu {cpu} --name {name} -o ."
        assert main(line.split()) == 0
    Path("main.c").write_text(
        '#include "wide.h"\n#include "plain.h"\n'
        "float a[128 * 128] = {6}, b[128 * 128] = {7}, c[128 * 128];\n"
        "int main(void) { tunesmith_set_num_threads(2);\n"
        "(ts_wide_supported() ? ts_wide : ts_plain)(a, b, c, NULL); return c[0]; }\n"
    )
    subprocess.run(["cc", "main.c", "wide.o", "plain.o", "-pthread", "-o", "main"], check=True)
    assert subprocess.run(["qemu-x86_64", "-cpu", "Nehalem", "./main"]).returncode == 42


def test_the_best_record_is_exported_and_namesakes_are_told_apart(capsys):
    tuned, other = ops.matmul(8, 16, 4), ops.matmul(2, 3, 4, dtype="int32")
    schedule = ts.Schedule(tuned)
    schedule.unroll(schedule.get_loops("C")[2])
    ts.measure(schedule, database="tuning_db")
    table = '[[workload]]\nop = "matmul"\nm = {}\nn = {}\nk = 4\n'.format
    Path("both.toml").write_text(table(8, 16) + table(2, 3) + 'dtype = "int32"')
    assert main(["export", "both.toml", "-o", "out", "--require", "tuned"]) == 1
    assert "no usable record" in capsys.readouterr().err
    assert not Path("out").exists()
    assert main(["export", "both.toml", "-o", "out", "--json"]) == 0
    first, second = map(json.loads, capsys.readouterr().out.splitlines())
    assert [first["function"], second["function"]] == [
        f"ts_matmul_{workload.key[:8]}" for workload in (tuned, other)
    ]
    assert first["origin"] == "tuned" != second["origin"]
    assert ts.load(first["files"][0]).llvm_ir == ts.build(schedule).llvm_ir


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-o", ".", "--name", "../up"], "--name must be"),
        (["-o", ".", "--cpu", "z80"], "unknown CPU"),
        (["-o", "file/out"], "cannot write file/out/gemv.tsk"),
        ([], "required: -o"),
    ],
)
def test_mistakes(options, message, capsys):
    Path("file").touch()
    assert main(["export", "gemv", "m=2", "k=2", *options]) == 1
    assert message in capsys.readouterr().err
