"""The GPU's rules and default schedules."""

import numpy as np
import pytest
from gpu_ir import SM_80
from gpu_scheduling import assert_close, assert_exact, launches, normal_inputs, samples

import tunesmith as ts
from tunesmith import ops, te
from tunesmith.dlight import default_schedule
from tunesmith.dlight import gpu as rules
from tunesmith.runtime.build import emit_source
from tunesmith.targets.cuda.target import of_architecture

on_gpu = pytest.mark.gpu
# What fills this device is small enough to emulate.
SMALL = of_architecture("sm_80", "small", 2)


def transpose(m, n):
    A = te.placeholder((m, n), name="A")
    return ts.Workload([A, te.compute((n, m), lambda i, j: A[j, i])])


def total(shape, axis):
    A, k = te.placeholder(shape, name="A"), te.reduce_axis((0, shape[axis]))
    term = lambda i: A[(i, k) if axis else (k, i)]  # noqa: E731
    return ts.Workload([A, te.compute((shape[1 - axis],), lambda i: te.sum(term(i), axis=k))])


def add(*shape):
    A, B = te.placeholder(shape, name="A"), te.placeholder(shape, name="B")
    return ts.Workload([A, B, te.compute(shape, lambda *i: A[i] + B[i])])


def distances(m, n, depth):
    A, B = te.placeholder((m, depth), name="A"), te.placeholder((n, depth), name="B")
    k = te.reduce_axis((0, depth))
    return ts.Workload(
        [A, B, te.compute((m, n), lambda i, j: te.max(abs(A[i, k] - B[j, k]), axis=k))]
    )


KINDS = {
    "Matmul": [ops.matmul(32, 32, 32), ops.conv2d(1, 8, 8, 8, 32, 3), distances(32, 32, 32)],
    "GEMV": [ops.gemv(16, 256), ops.quantized_gemv(16, 256)],
    "Reduction": [total((16, 256), 1), ops.norm(2, 16, 16)],
    "GeneralReduction": [ops.softmax(8, 64), ops.layer_norm(8, 64)],
    "Transpose": [transpose(64, 64)],
    "Fallback": [add(64, 3), ops.harris(20, 20)],
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_workload_has_its_rule(kind):
    for workload in KINDS[kind]:
        willing = (name for name in KINDS if getattr(rules, name)().apply(workload, SMALL, False))
        assert next(willing) == kind
        own = getattr(rules, kind)().apply(workload, SMALL, False)[0]
        assert str(own) == str(default_schedule(workload, SMALL))
        if kind != "Fallback":
            plain = rules.Fallback().apply(workload, SMALL, False)[0]
            assert "shared" in str(own) or "shfl" in emit_source(own).llvm_ir
            assert "shared" not in str(plain) and "shfl" not in emit_source(plain).llvm_ir
        assert getattr(rules, kind)().apply(workload, ts.Target(), False) is None


def test_a_small_limit_on_threads_holds():
    rules = [ts.space.AutoBind(max_threads_per_block=32)]
    (space,) = ts.space.generate(add(4096), ts.Target.cuda(arch="sm_80"), rules)
    assert [x.extent for x in space.blocks[0].loops if x.kind == "threadIdx.x"] == [32]


def test_a_rule_for_gpus_says_so_on_a_cpu():
    with pytest.raises(ts.ConfigError, match="this rule is for a GPU"):
        ts.space.generate(add(8), ts.Target(), [ts.space.AutoBind()])


@pytest.mark.parametrize(
    "workload",
    [
        add(129, 127),
        transpose(128, 96),
        transpose(64, 64),
        total((64, 512), 1),
        total((512, 64), 0),
        ops.softmax(32, 512),
        ops.softmax(512, 16),
    ],
    ids=["add", "transpose", "small transpose", "rows", "columns", "softmax", "short softmax"],
)
def test_a_default_that_streams_asks_for_each_sector_about_once(workload):
    run = ts.cuda.emulate(emit_source(default_schedule(workload, SMALL)), *normal_inputs(workload))
    least = sum(buffer.nbytes for buffer in workload.inputs + workload.outputs) / 32
    assert least <= run.sectors <= 1.02 * least
    assert run.bank_conflicts == 0


@pytest.mark.parametrize(
    "workload",
    [ops.matmul(128, 256, 64), ops.transpose_batch_matmul(1, 128, 2, 32)],
    ids=["matmul", "scores"],
)
def test_a_default_matmul_coalesces_and_has_no_bank_conflicts(workload):
    schedule = default_schedule(workload, SMALL)
    run = ts.cuda.emulate(emit_source(schedule), *normal_inputs(workload))
    (launch,), (result,) = launches(schedule), workload.outputs
    tiles = [block.region().shape for block in schedule.blocks if block.name.endswith(("0", "1"))]
    steps = schedule.blocks[-2].reduce_shape[0] // tiles[0][-1]
    fetched = launch.grid[0] * steps * sum(np.prod(tile) for tile in tiles) * 4
    assert (run.sectors, run.bank_conflicts) == ((fetched + result.nbytes) / 32, 0)


def test_a_default_gemv_reads_whole_sectors_of_its_matrix():
    workload = ops.gemv(64, 1024)
    run = ts.cuda.emulate(emit_source(default_schedule(workload, SMALL)), *normal_inputs(workload))
    assert run.sectors <= 2 * 64 * 1024 * 4 / 32 + 64 and run.bank_conflicts == 0


@pytest.mark.parametrize(
    "workload",
    [
        ops.dense(2048, 2048, 512, residual=True, activation="gelu"),
        ops.conv2d_bn_relu(8, 56, 56, 64, 64, 3, padding=1),
        ops.conv2d(8, 56, 56, 64, 128, 3, padding=1, groups=4),
        ops.layer_norm(4096, 768),
        ops.harris(1080, 1920),
    ],
    ids=["dense", "conv2d_bn_relu", "groups", "layer_norm", "harris"],
)
def test_stages_around_the_main_one_join_its_launch(workload):
    source = emit_source(default_schedule(workload, SM_80))
    assert (len(source.plan["compute"]), source.workspace_bytes) == (1, 0)


@pytest.mark.parametrize(
    "workload", [ops.matmul(32, 32, 16384), total((2, 1 << 20), 1), total((1 << 16, 32), 0)]
)
def test_a_long_reduction_of_few_outputs_is_split_across_blocks(workload):
    parts, _ = launches(default_schedule(workload, SM_80))
    assert parts.grid[0] >= SM_80.gpu.multiprocessors // 2


EXACT = {
    "conv2d": ops.conv2d_bn_relu(2, 7, 6, 8, 12, 3, padding=1),
    "groups": ops.conv1d(1, 20, 8, 16, 3, groups=2, stride=2),
    "split-k": ops.matmul(9, 12, 300, dtype="int8"),
    "distances": distances(20, 33, 17),
    "transpose": transpose(45, 70),
    "long": total((2, 40_001), 1),
}


@on_gpu
@pytest.mark.parametrize("name", EXACT)
def test_candidates_are_right(gpu, name):
    for schedule in (default_schedule(EXACT[name], gpu), *samples(EXACT[name], gpu, 3)):
        assert_exact(schedule)


@on_gpu
@pytest.mark.parametrize("workload", [ops.softmax(7, 300), ops.layer_norm(5, 96)], ids=str)
def test_fused_rows_are_right(gpu, workload):
    for schedule in (default_schedule(workload, gpu), *samples(workload, gpu, 3)):
        assert len(launches(schedule)) == 1
        assert_close(schedule)


@on_gpu
def test_a_long_pipeline_is_scheduled_in_parts(gpu):
    x = A = te.placeholder((40, 40), "int32", name="A")
    for _ in range(24):
        x = te.compute(x.shape, lambda i, j, x=x: (x[i, j] + x[(i + 1) % 40, 39 - j]) % 7)
    schedule = default_schedule(ts.Workload([A, x]), gpu)
    assert 1 < len(launches(schedule)) < 24 and all(
        each.block[0] > 1 for each in launches(schedule)
    )
    assert_exact(schedule)
