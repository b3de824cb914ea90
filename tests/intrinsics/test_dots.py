"""The rules find dot products however they are spelt, on every CPU, and stay exact."""

import itertools
import random
import subprocess
from collections import Counter

import numpy as np
import pytest
from fuzz.dots import check, draw_inputs, fuzz_dots
from native import needs

import tunesmith as ts
from tunesmith import ops, te
from tunesmith.dlight import default_schedule
from tunesmith.extensions import host_features
from tunesmith.llvm.compiler import compile_assembly
from tunesmith.reference import evaluate
from tunesmith.runtime import archive
from tunesmith.runtime.build import compile_source, emit_source
from tunesmith.runtime.constants import Bound
from tunesmith.targets.cpu.c_export.interface import header
from tunesmith.targets.cpu.c_export.object_file import object_file

SIGNS = list(itertools.product(["uint8", "int8"], repeat=2))


def suggested(workload, cpu="haswell"):
    """The rules' first suggestion, which is quicker to find than a default."""
    task = ts.search.make_task(workload, ts.Target(cpu, threads=1))
    return task.realize(task.traces[0])


def assembly(schedule):
    return compile_assembly(emit_source(schedule).llvm_ir, schedule.target)


def convolution(data, weights):
    return ops.quantized_conv2d(
        1, 4, 5, 8, 16, 3, padding=1, dtype=data, weight_dtype=weights, out_dtype="int32"
    )


def product(term, dtypes=("uint8", "int8"), rows=16, dtype="int32"):
    A, B = te.placeholder((rows, 24), dtypes[0], "A"), te.placeholder((24, 32), dtypes[1], "B")
    k = te.reduce_axis((0, 24), "k")
    C = te.compute((rows, 32), lambda i, j: te.sum(term(A[i, k], B[k, j]), axis=k, dtype=dtype))
    return ts.Workload([A, B, C])


def wide(x):
    return x.astype("int32")


@pytest.mark.parametrize("signs", SIGNS)
@pytest.mark.parametrize(("cpu", "name"), [("cascadelake", "vpdpbusd"), ("neoverse-n1", "dot\t")])
def test_a_padded_convolution_is_exact_for_all_signs(cpu, name, signs):
    schedule = suggested(convolution(*signs), cpu)
    assert name in assembly(schedule)
    check(schedule, seed=2)


@pytest.mark.parametrize(
    ("cpu", "dtype", "instruction"),
    [
        ("nehalem", "int8", "pmaddwd"),
        ("skylake-avx512", "uint8", "vpmaddwd\t%zmm"),
        ("alderlake", "int8", "{vex}\tvpdpbusd"),
        ("alderlake", "int16", "{vex}\tvpdpwssd"),
        ("znver4", "int16", "vpdpwssd"),
        ("znver4", "bfloat16", "vdpbf16ps"),
        ("apple-m1", "int8", "sdot"),
        ("apple-m1", "uint8", "udot"),
        ("cortex-a72", "int8", "smlal"),
    ],
)
def test_each_cpu_gets_its_instruction(cpu, dtype, instruction):
    schedule = suggested(ops.matmul(9, 16, 22, dtype=dtype), cpu)
    assert instruction in assembly(schedule)
    check(schedule, seed=2)


@pytest.mark.parametrize(
    "workload",
    [
        ops.quantized_dense(16, 32, 24),
        ops.einsum("ik,jk->ij", (16, 24), (32, 24), dtype=["uint8", "int8"]),
        product(lambda a, b: wide(b) * wide(a)),
        product(lambda a, b: a * b),
        ops.gemv(7, 70, dtype="int8"),
        product(lambda a, b: (a.astype("int64") - 3) * b, dtype="int64"),
    ],
    ids=["ready", "einsum", "swapped", "int16", "gemv", "int64"],
)
def test_the_default_of_every_spelling_is_tensorized(workload):
    schedule = default_schedule(workload, ts.Target("haswell", threads=2))
    assert "avx2.pmaddwd" in str(schedule.trace)
    if workload.name != "quantized_dense":  # `tests/ops` has that.
        check(schedule, seed=2)


@pytest.mark.parametrize(
    ("workload", "reason"),
    [
        (product(lambda a, b: wide(a) * b, ("int8", "int32")), "which int16 cannot span"),
        (product(lambda a, b: abs(wide(a) * b)), "its terms are no products"),
        (product(lambda a, b: wide(a) * b, rows=2), "make the weights constant"),
        (product(lambda a, b: wide(a) * b, ("int16",) * 2, dtype="int64"), "may not fit int32"),
        (ops.depthwise_conv2d(1, 9, 9, 16, 5, dtype="int8"), "not_tensorized"),
    ],
)
def test_the_reason_is_given_where_no_instruction_fits(workload, reason):
    schedule = suggested(workload)
    assert reason in str(schedule)
    assert "tensorize(" not in str(schedule.trace)


@pytest.mark.parametrize("signs", SIGNS)
def test_winograd_is_exact_over_the_full_range(signs):
    workload = ops.quantized_conv2d(
        1, 5, 6, 6, 10, 3, padding=1, dtype=signs[0], weight_dtype=signs[1], out_dtype="int32"
    )
    task = ts.search.make_task(workload, ts.Target("haswell", threads=1))
    check(task.realize(next(t for t in task.traces if "as_winograd" in str(t))), seed=2)


def test_winograd_is_refused_where_it_could_overflow():
    def convolve(channels, dtype):
        return ts.Schedule(ops.conv2d(1, 4, 4, channels, 8, 3, dtype=dtype))

    largest = convolve(917, "uint8")
    largest.as_winograd("Y")
    inputs = (np.full(buffer.shape, 255, "uint8") for buffer in largest.workload.inputs)
    assert (ts.build(largest)(*inputs) == 9 * 917 * 255**2).all()
    for channels, dtype, reason in ((918, "uint8", "fit int32"), (2, "int16", "fit int16")):
        with pytest.raises(ts.ScheduleError, match=reason):
            convolve(channels, dtype).as_winograd("Y")


def test_only_a_kernel_that_uses_an_extension_needs_it():
    cpu = "cascadelake" if "avx512vnni" not in host_features() else "neoverse-n1"
    plain, dots = (
        compile_source(emit_source(suggested(ops.matmul(8, 16, 8, dtype=dtype), cpu)))
        for dtype in ("float32", "int8")
    )
    target = ts.Target(cpu, threads=1)
    assert plain.target.as_json() == target.as_json()
    assert "target-features" not in plain.llvm_ir
    loaded, *_ = archive.decode(archive.encode(dots, None, Bound({}, None)))
    assert loaded.target.key == target.key
    with pytest.raises(ts.TunesmithError, match=r"avx512vnni\)|dotprod\)"):
        ts.Kernel(loaded)(*np.zeros((2, 8, 8), "int8"))
    assert not ts.Target().using(["no-such-feature"]).runs_here


@needs("aarch64-linux-gnu-gcc", "qemu-aarch64")
@pytest.mark.parametrize(
    ("target", "signs"), [*(("neoverse-n1", each) for each in SIGNS), ("cortex-a72", SIGNS[1])]
)
def test_arms_instructions_under_qemu(target, signs, tmp_path):
    workload = convolution(*signs)
    binary = compile_source(emit_source(suggested(workload, target)))
    inputs = draw_inputs(workload, seed=2)
    arrays = "".join(
        f"{array.dtype}_t a{n}[] = {{{', '.join(map(str, array.ravel()))}}};\n"
        for n, array in enumerate(inputs)
    )
    (tmp_path / "a.h").write_text(header(binary, "a"))
    (tmp_path / "a.o").write_bytes(object_file(binary, "a"))
    (tmp_path / "main.c").write_text(f"""#include <stdio.h>
        #include "a.h"
        {arrays} int32_t y[{workload.outputs[0].nbytes // 4}];
        int main(void) {{
            int status = ts_a(a0, a1, *a2, a3, a4, y, NULL);
            fwrite(y, sizeof y, 1, stdout);
            if (ts_a_supported() == (status == TUNESMITH_UNSUPPORTED_CPU)) return 99;
            return status == TUNESMITH_UNSUPPORTED_CPU ? 100 : status;
        }}""")
    subprocess.run(["aarch64-linux-gnu-gcc", "-static", "main.c", "a.o"], cwd=tmp_path, check=True)
    new, old = (
        subprocess.run(["qemu-aarch64", "-cpu", cpu, tmp_path / "a.out"], capture_output=True)
        for cpu in ("neoverse-n1", "cortex-a72")
    )
    assert (new.returncode, old.returncode) == (0, 100 if target == "neoverse-n1" else 0)
    assert new.stdout == evaluate(workload, inputs)[0].tobytes()


def test_a_share_of_the_fuzzing():
    counts = Counter()
    for seed in range(10):
        fuzz_dots(random.Random(seed), counts)
    assert counts["built", True] > 8


def test_the_padding_of_an_odd_count_of_terms_stays_out_of_the_tile():
    schedule = default_schedule(
        ops.matmul(90, 700, 77, dtype="int16"), ts.Target("haswell", threads=2)
    )
    (product,) = (line for line in str(schedule).splitlines() if "+=" in line)
    assert "select" not in product
