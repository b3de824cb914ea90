"""The code of a GPU's kernels: its numbers, its addresses and its reports."""

import re

import numpy as np
import pytest
from gpu_ir import SM_80
from gpu_scheduling import X, assert_exact, launches

import tunesmith as ts
from tunesmith import te
from tunesmith.runtime.build import emit_source
from tunesmith.targets.cuda.launches import Plan

on_gpu = pytest.mark.gpu

FLOATS = [te.exp, te.log, te.tanh, te.sigmoid, te.erf, te.sqrt, te.floor, te.round, abs]
PAIRS = [
    *(lambda a, b: a % b, lambda a, b: a // b, te.max, te.min),
    *(lambda a, b: a * b + a, lambda a, b: a < b, lambda a, b: a.astype("int16")),
]


def default(*tensors, target=SM_80):
    return ts.dlight.default_schedule(ts.Workload(tensors), target)


def hard_values(dtype):
    rng = np.random.default_rng(0)
    if dtype[0] != "f":
        info = np.iinfo(dtype)
        return np.array(
            [
                info.min,
                info.max,
                0,
                1,
                *rng.integers(info.min, info.max, 8),
                *rng.integers(-9, 9, 12),
            ]
        ).astype(dtype)
    info = np.finfo(dtype)
    edges = [0, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal * 3, 1, 0.1, 1e10, 2.5]
    return np.array([*edges, *-np.array(edges), *rng.normal(size=12) * 5], dtype)


@on_gpu
@pytest.mark.skipif(not ts.Target().isa.fma, reason="this CPU rounds products that a GPU fuses")
@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "int32", "int64"])
def test_operations_give_the_cpus_numbers(gpu, dtype):
    values = hard_values(dtype)
    A = te.placeholder(values.shape, dtype, name="A")
    functions = PAIRS + (
        [lambda a, b, f=f: f(a) for f in FLOATS] + [lambda a, b: a / b, te.power]
        if dtype[0] == "f"
        else [lambda a, b: a << b, lambda a, b: a >> b, lambda a, b: a.astype("float32")]
    )
    outputs = te.compute(A.shape * 2, lambda i, j: tuple(f(A[i], A[j]) for f in functions))
    workload = ts.Workload([A, *outputs])
    found = ts.build(ts.dlight.default_schedule(workload, gpu))(values)
    for actual, wanted in zip(found, ts.build(workload)(values), strict=True):
        np.testing.assert_array_equal(actual, wanted, strict=True)


def test_ptx_rounds_as_the_ir_does():
    """The emulator runs the IR, so it would not notice a shortcut taken on the way to PTX."""
    A = te.placeholder((8,), name="A")
    P = te.compute((8,), lambda i: A[i] * A[7 - i], name="P")
    B = te.compute((8,), lambda i: te.sqrt(P[i] + 1) / A[i] % 3)
    ptx = ts.build(default(A, B)).assembly
    assert {"mul.rn.f32", "add.rn.f32", "sqrt.rn.f32", "div.rn.f32"} <= set(ptx.split())
    assert not re.search(r"\bfma|approx|\.ftz|div\.full|cvt\.rzi|\bcall\b", ptx)


@on_gpu
def test_a_long_sum_keeps_its_digits(gpu):
    A, k = te.placeholder((1 << 17,), name="A"), te.reduce_axis((0, 1 << 17))
    sch = ts.Schedule(
        ts.Workload([A, te.compute((), lambda: te.sum(A[k], axis=k), "S")]), target=gpu
    )
    sch.bind(sch.split(sch.get_loops("S")[0], [None, 2])[1], X)
    total = ts.build(sch)(np.full(A.shape, 0.1, "float32"))
    np.testing.assert_allclose(total, A.shape[0] * 0.1, rtol=2e-5)


def offset_types(schedule):
    return set(re.findall(r"getelementptr i8, .*, (i\d+) %", emit_source(schedule).llvm_ir))


@pytest.mark.parametrize(("rows", "types"), [(1 << 15, {"i32"}), ((1 << 15) + 1, {"i64"})])
def test_offsets_are_wide_only_where_an_array_needs_that(rows, types):
    A = te.placeholder((rows, 1 << 16), "int8", name="A")
    assert offset_types(default(A, te.compute(A.shape, lambda i, j: A[i, j] + 1))) == types


@on_gpu
def test_indices_past_32_bits_do_not_wrap(gpu):
    A = te.placeholder((97,), "int32", name="A")
    B = te.compute((300,), lambda i: A[(i * 123_456_789 + 5) % 97] + (i * 2**33 // 7 % 1000))
    assert_exact(default(A, B, target=gpu))


@pytest.mark.parametrize(
    ("shape", "bytes_"), [((512, 1024), 16), ((512, 1022), 8), ((512, 1021), 4)]
)
def test_vectors_are_as_wide_as_alignment_allows(shape, bytes_):
    A = te.placeholder(shape, name="A")
    sch = ts.Schedule(
        ts.Workload([A, te.compute(shape, lambda i, j: A[i, j] * 2, "B")]), target=SM_80
    )
    _, threads, lanes = sch.split(sch.get_loops("B")[1], [None, 32, 4])
    sch.bind(threads, X)
    sch.vectorize(lanes)
    assert Plan.from_json(emit_source(sch).plan).alignments == (bytes_, bytes_)


@on_gpu
def test_a_bad_index_is_reported_unless_a_condition_hides_it(gpu):
    A, T = te.placeholder((5,), name="A"), te.placeholder((70,), "int32", name="T")
    B = te.compute(T.shape, lambda i: te.if_then_else(T[i] < 99, A[T[i]], 0))
    kernel, a = ts.build(default(A, T, B, target=gpu)), np.arange(5, dtype="float32")
    table = np.full(70, -1, "int32")
    table[3] = 99
    assert kernel(a, table).sum() == 69 * 4
    table[66] = 5
    with pytest.raises(IndexError):
        kernel(a, table)


@on_gpu
def test_work_on_constants_has_launches_of_its_own(gpu):
    A, W = te.placeholder((8, 40), name="A"), te.placeholder((40,), name="W", constant=True)
    k = te.reduce_axis((0, 40))
    S = te.compute((), lambda: te.sum(W[k], axis=k), name="S")
    sch = ts.Schedule(
        ts.Workload([A, W, te.compute(A.shape, lambda i, j: A[i, j] * S[()])]), target=gpu
    )
    plan = Plan.from_json(emit_source(sch).plan)
    assert (len(plan.pack), len(plan.compute)) == (1, 1)
    assert_exact(sch)


def test_scratch_is_reused_along_a_chain():
    x = A = te.placeholder((1000,), name="A")
    for _ in range(6):
        x = te.compute(x.shape, lambda i, x=x: x[999 - i] + 1)
    sch = ts.Schedule(ts.Workload([A, x]), target=SM_80)
    assert len(launches(sch)) == 6 and emit_source(sch).workspace_bytes == 2 * 4096


def test_no_name_of_a_user_enters_the_code():
    A = te.placeholder((64, 64), name='" @evil')
    B = te.compute(A.shape, lambda i, j: A[j, i], name="evil {")
    kernel = ts.build(default(A, B))
    assert "evil" not in kernel.assembly + emit_source(default(A, B)).llvm_ir
