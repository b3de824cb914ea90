"""Tensor cores and asynchronous copies: the defaults, their code, and the faults that can show."""

import random
import re
from collections import Counter
from dataclasses import replace
from importlib.metadata import distributions

import numpy as np
import pytest
from fuzz.workloads import assert_equal, draw_inputs
from gpu_fuzz.harness import fuzz_once
from gpu_ir import BARRIER, SM_80, by_hand
from gpu_scheduling import assemble, machine_loops

import tunesmith as ts
from tunesmith import ops, te
from tunesmith.cuda import EmulationError, emulate
from tunesmith.reference import Reference, evaluate
from tunesmith.runtime.build import emit_source
from tunesmith.targets.cuda.target import of_architecture

SMALL = of_architecture("sm_80", "small", 1)  # It gets large tiles for small workloads.
X = np.arange(256, dtype="float32")


def spelt(left, right, spec="ik,kj"):
    """A user's matmul, with its factors swapped and an epilogue that requantises."""
    sizes, total = {"i": 48, "j": 80, "k": 96}, "int32" if "int" in left else "float32"
    a, b = (
        te.placeholder([sizes[x] for x in axes], dtype)
        for axes, dtype in zip(spec.split(","), (left, right))
    )
    k = te.reduce_axis((0, 96))

    def element(i, j):
        at = {"i": i, "j": j, "k": k}
        x, y = (t[[at[x] for x in axes]].astype(total) for t, axes in zip((a, b), spec.split(",")))
        return te.clip(
            te.sum(y * x, axis=k) // (4096 if total == "int32" else 4), -999, 999
        ).astype("int16")

    return ts.Workload([a, b, te.compute((48, 80), element)])


COPIED = {
    "float16": ops.matmul(128, 128, 96, dtype="float16"),
    "padded": ops.matmul(100, 72, 88, dtype="bfloat16"),
    "int8": ops.matmul(64, 128, 128, dtype="int8"),
    "narrow": ops.matmul(64, 16, 192, dtype="float16"),
    "conv": ops.conv2d_bias(2, 9, 7, 16, 40, 3, padding=1, activation="relu", dtype="float16"),
    "einsum": ops.einsum("bki,bjk->bij", (2, 64, 48), (2, 80, 64), dtype="bfloat16"),
    "uint8 int8": spelt("uint8", "int8", "ik,jk"),
    "int8 uint8": spelt("int8", "uint8", "ki,kj"),
    "uint8 uint8": spelt("uint8", "uint8", "ki,jk"),
}
HELD = {"odd": ops.matmul(65, 67, 69, dtype="float16"), "mixed": spelt("float16", "int8")}


def default(workload, target=SMALL):
    return emit_source(ts.dlight.default_schedule(workload, target))


@pytest.mark.parametrize("name", COPIED | HELD)
def test_a_default_is_one_launch_on_tensor_cores_with_no_bank_conflict(name):
    source = default(workload := (COPIED | HELD)[name])
    assert len(source.plan["compute"]) == 1
    assert "nvvm.mma" in source.llvm_ir and "ldmatrix" in source.llvm_ir
    assert name in HELD or "cp.async.cg" in source.llvm_ir
    inputs = draw_inputs(workload, 0)
    if "int8" in name:  # the whole range
        rng = np.random.default_rng(0)
        inputs = [rng.integers(256, size=x.shape).astype(x.dtype) for x in inputs]
    run = emulate(source, *inputs)
    assert_equal(run.outputs, *evaluate(workload, inputs))
    assert run.bank_conflicts == 0


@pytest.mark.parametrize("name", ["padded", "conv", "int8 uint8"])
def test_a_default_is_right_on_a_device(gpu, name):
    workload = (COPIED | HELD)[name]
    inputs, kernel = draw_inputs(workload, 0), ts.compile(workload, target="cuda", database=None)
    assert_equal(kernel(*inputs), *evaluate(workload, inputs))


def test_a_size_is_padded_in_each_call():
    workload = ops.matmul(te.var("m"), 32, te.var("k"), dtype="float16")
    kernel = ts.compile(workload, target=SM_80, sizes=[{"m": 40, "k": 70}], database=None)
    assert "nvvm.mma" in kernel.llvm_ir and "llvm.fma" not in kernel.llvm_ir
    for m, k in ((1, 0), (17, 70), (90, 133)):
        a, b = (np.resize([1, -2, 3, 0, 2], shape).astype("float16") for shape in ((m, k), (k, 32)))
        assert_equal(emulate(kernel, a, b).outputs, a @ b)


def test_turing_has_float16_and_no_asynchronous_copies():
    target, workload = of_architecture("sm_75", "small", 1), COPIED["float16"]
    assert [each.name for each in ts.intrinsics.available(target)] == ["sm_75.mma.float16"]
    kernel, reference = ts.compile(workload, target=target, database=None), Reference(workload)
    assert "mma.sync.aligned.m16n8k8" in kernel.assembly and "cp.async" not in kernel.assembly
    assert reference.mismatch(0, [emulate(kernel, *reference.cases[0]).outputs]) is None


def test_operands_that_would_be_rounded_stay_off_tensor_cores():
    a, k = te.placeholder((32, 32), "float16"), te.reduce_axis((0, 32))
    for factor, used in ((lambda x: x * 0.1, False), (lambda x: (x * 0.1).astype("float16"), True)):
        c = te.compute((32, 32), lambda i, j, f=factor: te.sum(f(a[i, k]) * a[k, j], axis=k))
        sch = ts.dlight.default_schedule(ts.Workload([a, c]), SMALL)
        assert ("nvvm.mma" in emit_source(sch).llvm_ir) == used
        assert ("types that hold both factors" in str(sch)) != used
    sch = ts.Schedule(ops.matmul(32, 32, 32), target=SM_80)
    with pytest.raises(ts.ScheduleError, match="float16 may not hold each of its values"):
        sch.set_dtype(sch.as_matmul("C")[0], "float16")


def test_padding_adds_nothing_to_infinities():
    a, b = np.full((20, 20), np.inf, "float16"), np.ones((20, 20), "float16")
    assert (emulate(default(ops.matmul(20, 20, 20, dtype="float16")), a, b).outputs == np.inf).all()


@pytest.mark.skipif(not any(distributions(name="nvidia-cuda-nvdisasm")), reason="needs ptxas")
@pytest.mark.parametrize(
    ("workload", "opcode"),
    [
        (ops.matmul(4096, 4096, 4096, dtype="float16"), "HMMA"),
        (ops.matmul(2048, 2048, 8192, dtype="bfloat16"), "HMMA"),
        (ops.conv2d(8, 14, 14, 256, 256, 3, padding=1, dtype="int8"), "IMMA"),
    ],
)
def test_ptxas_spills_nothing(workload, opcode, tmp_path):
    found = assemble(ts.dlight.default_schedule(workload, SM_80), tmp_path)
    loop = min((each for each in machine_loops(found.cubin) if opcode in each), key=len)
    assert found.spilt_bytes == 0 and {"LDSM", "LDGSTS"} <= set(loop)
    assert opcode == "IMMA" or loop.count(opcode) > 0.4 * len(loop)


@pytest.mark.parametrize(
    ("pattern", "change", "message"),
    [
        (r"call void @llvm.nvvm.cp.async.wait.group.*", lambda m: "", "missing wait"),
        (r"(wait.group\(i32 )(\d)", lambda m: f"{m[1]}{int(m[2]) + 1}", "missing wait"),
        (r"call void @llvm.nvvm.cp.async.commit.group.*", lambda m: "", "missing wait"),
        (r"(wait.group.*)\n.*barrier.*", lambda m: m[1], "race|missing wait"),
    ],
)
def test_a_fault_planted_in_a_pipeline_shows(pattern, change, message):
    source = default(workload := COPIED["float16"])
    broken = replace(source, llvm_ir=re.sub(pattern, change, source.llvm_ir))
    with pytest.raises(EmulationError, match=message):
        emulate(broken, *draw_inputs(workload, 0))


COPY = """
%from = getelementptr float, ptr addrspace(1) %X, i32 %t
call void @llvm.nvvm.cp.async.ca.shared.global.4(S[%t], ptr addrspace(1) %from)
call void @llvm.nvvm.cp.async.commit.group()
{}
%u = xor i32 %t, {}
%v = load float, S[%u]
store float %v, Y[%t]
"""
WAIT = "call void @llvm.nvvm.cp.async.wait.group(i32 0)"


def test_a_copy_needs_its_threads_wait_and_then_a_barrier_for_the_others():
    def run(between, bit):
        return emulate(by_hand(COPY.format(between, bit), shared=64), X[:64]).outputs

    assert (run(WAIT, 0) == X[:64]).all()
    assert (run(f"{WAIT}\n{BARRIER}", 1) == X[np.arange(64) ^ 1]).all()
    with pytest.raises(EmulationError, match=r"missing wait: .* reads 4 bytes at byte \d+ of S"):
        run(BARRIER, 0)
    with pytest.raises(EmulationError, match=r"race|missing wait"):
        run(f"{BARRIER}\n{WAIT}", 1)


def test_the_emulator_has_the_manuals_layout_of_mma():
    """Each lane's elements are placed by the formulas that the PTX manual gives for m16n8k32."""
    rng = np.random.default_rng(0)
    a, b = rng.integers(-128, 128, (16, 32), "int8"), rng.integers(0, 256, (32, 8), "uint8")
    lane, i = np.ix_(range(32), range(16))
    g, t = lane // 4, lane % 4
    of_a = a[g + 8 * (i // 4 % 2), 4 * t + i % 4 + 16 * (i >= 8)].view("uint8")
    of_b = b[4 * t + i[:, :8] % 4 + 16 * (i[:, :8] >= 4), g]
    words = np.concatenate([of_a, of_b, of_b], axis=1).view("float32").T.ravel()
    four = "{ i32, i32, i32, i32 }"
    lines = [f"%i{n} = add i32 %t, {32 * n}\n%r{n} = load i32, X[%i{n}]" for n in range(6)]
    given = ", ".join([*(f"i32 %r{n}" for n in range(6)), *["i32 7"] * 4])
    lines.append(f"%c = call {four} @llvm.nvvm.mma.m16n8k32.row.col.s8.u8({given})")
    lines += [f"%c{n} = extractvalue {four} %c, {n}\nstore i32 %c{n}, Y[%i{n}]" for n in range(4)]
    found = emulate(by_hand("\n".join(lines), 256, block=32), words).outputs.view("int32")
    sums = (a.astype("int32") @ b + 7)[g + 8 * (i[:, :4] >= 2), 2 * t + i[:, :4] % 2]
    assert (sums == found[:128].reshape(4, 32).T).all()


UPDATE = 'atomicrmw fadd Y[0], float 1.0 syncscope("device") monotonic'


@pytest.mark.parametrize(
    ("body", "grid", "races"),
    [
        (f"{UPDATE}\n{BARRIER}\n%v = load float, Y[0]", 1, False),
        (f"{UPDATE}\n{UPDATE}", 2, False),
        (f"{UPDATE}\n%v = load float, Y[0]", 1, True),
        (f"%v = load float, Y[0]\n{UPDATE}", 1, True),
        (f"{UPDATE}\n{BARRIER}\n%v = load float, Y[0]", 2, True),
    ],
)
def test_atomic_updates_race_only_with_plain_accesses(body, grid, races):
    kernel = by_hand(body.replace("load", "load volatile"), grid=grid)
    if not races:
        emulate(kernel, X[:64])
        return
    with pytest.raises(EmulationError, match="race"):
        emulate(kernel, X[:64])


def test_random_schedules():
    counts = Counter()
    for seed in range(6):
        fuzz_once(random.Random(seed), "mixed", counts, "tensor_cores")
    assert counts["with mma", True] >= 3
