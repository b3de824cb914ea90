"""What the default schedules make of ordinary kernels, whichever way those are written."""

import numpy as np
import pytest
from fuzz.harness import check

import tunesmith as ts
from tunesmith import ops, te
from tunesmith.dlight import default_schedule
from tunesmith.reference import Reference

TARGET = ts.Target("haswell", threads=2)


def default(*tensors):
    return default_schedule(ts.Workload(tensors), TARGET)


def steps(schedule):
    return [step.kind for step in schedule.trace.instructions]


def lanes(block):
    (loop,) = (loop for loop in block.loops if loop.kind == "vectorized")
    return loop.extent


def is_right(schedule):
    reference, kernel = Reference(schedule.workload), ts.build(schedule)
    results = (kernel(*case) for case in reference.cases)
    outputs = (each if isinstance(each, tuple) else [each] for each in results)
    return all(reference.mismatch(n, each) is None for n, each in enumerate(outputs))


@pytest.mark.parametrize("channels", [2, 3, 4])
@pytest.mark.parametrize(
    "pixel",
    [
        lambda X, y, x, c: X[y, x + 1, c] - X[y, x, c],
        lambda X, y, x, c: X[y, x, c] * X[y, x, 0],
        lambda X, y, x, c: te.if_then_else(c == 0, X[y, x, 1], X[y, te.max(x - 1, 0), c]),
    ],
)
def test_a_short_last_axis_still_fills_the_vectors_and_gathers_nothing(pixel, channels):
    X = te.placeholder((5, 129, channels), name="X")
    schedule = default(X, te.compute((5, 128, channels), lambda *i: pixel(X, *i)))
    assert lanes(schedule.blocks[-1]) >= 8
    assert "gather" not in ts.build(schedule).llvm_ir
    check(schedule)


def test_a_periodic_boundary_gathers_nothing():
    X = te.placeholder((20, 256), name="X")
    schedule = default(
        X, te.compute(X.shape, lambda i, j: X[i, (j + 1) % 256] - X[i - 1 & 15, (j - 2) % 256])
    )
    assert "gather" not in ts.build(schedule).llvm_ir
    check(schedule)


def test_ends_that_are_tested_for_equality_leave_an_interior_with_no_mask():
    X = te.placeholder((4096,), name="X")
    Y = te.compute(
        X.shape, lambda i: te.if_then_else(te.any(i == 0, i == 4095), 7, X[i - 1] + X[i + 1])
    )
    schedule = default(X, Y)
    assert "load <8 x float>" in ts.build(schedule).llvm_ir
    check(schedule)


def test_the_sums_of_channels_run_along_the_pixels():
    X, k = te.placeholder((4000, 3), "int32", name="X"), te.reduce_axis((0, 4000))
    schedule = default(X, te.compute((3,), lambda c: te.sum(X[k, c], axis=k)))
    assert lanes(schedule.blocks[0]) >= 8
    check(schedule)


def test_a_softmax_that_writes_exp_twice_works_it_out_once():
    X, k = te.placeholder((64, 100), name="X"), te.reduce_axis((0, 100))
    total = te.compute((64,), lambda i: te.sum(te.exp(X[i, k]), axis=k))
    schedule = default(X, te.compute(X.shape, lambda i, j: te.exp(X[i, j]) / total[i]))
    assert str(schedule).count("exp(") == 1
    assert is_right(schedule)


def test_sibling_sums_become_one_pass():
    X, k = te.placeholder((64, 100), name="X"), te.reduce_axis((0, 100))
    sums = [te.compute((64,), lambda i: te.sum(X[i, k] ** n, axis=k)) for n in (1, 2)]  # noqa: B023
    schedule = default(X, *sums)
    assert sum(X.buffer in block.reads for block in schedule.blocks) == 1
    check(schedule)


def test_a_scaled_operand_leaves_the_inner_loop_of_a_matmul():
    A, B, k = te.placeholder((64, 48)), te.placeholder((48, 64)), te.reduce_axis((0, 48))
    C = te.compute((64, 64), lambda i, j: te.sum(3 * A[i, k] * B[k, j], axis=k), name="C")
    schedule = default(A, B, C)
    assert sum(schedule.get("C").operations.values()) == 2
    check(schedule)


@pytest.mark.parametrize(("masked", "step"), [(True, "skip_unused"), (False, "mirror")])
def test_a_gram_matrix_takes_half_the_work_and_is_packed(masked, step):
    A, k = te.placeholder((192, 64), name="A"), te.reduce_axis((0, 64))
    S = te.compute((192, 192), lambda i, j: te.sum(A[i, k] * A[j, k], axis=k))
    C = te.compute(S.shape, lambda i, j: te.if_then_else(j <= i, S[i, j], 0))
    schedule = default(A, C if masked else S)
    assert {step, "pack"} <= set(steps(schedule))
    check(schedule)


def test_two_products_with_a_large_matrix_read_it_in_one_nest():
    A, x = te.placeholder((1000, 1100), "float64", name="A"), te.placeholder((1100,), "float64")
    i, j = te.reduce_axis((0, 1000)), te.reduce_axis((0, 1100))
    t = te.compute((1000,), lambda i: te.sum(A[i, j] * x[j], axis=j))
    schedule = default(A, x, te.compute((1100,), lambda j: te.sum(A[i, j] * t[i], axis=i)))
    (nest,) = {block.loops[0] for block in schedule.blocks if A.buffer in block.reads}
    assert nest.kind == "parallel"
    assert is_right(schedule)


def test_the_rules_go_on_from_an_output_that_was_split_by_hand():
    sch = ts.Schedule(ops.harris(20, 90), target=TARGET)
    sch.split(sch.get_loops("Y")[0], [None, 4])
    assert is_right(ts.space.generate(sch)[0])


def test_a_long_map_gets_threads():
    X = te.placeholder((4_000_000,))
    (block,) = default(X, te.compute(X.shape, lambda i: X[i] * 2 + 1)).blocks
    assert block.loops[0].kind == "parallel"


@pytest.mark.parametrize("causal", [False, True])
def test_attention_keeps_no_score_matrix(causal):
    schedule = default_schedule(ops.attention(1, 12, 2048, 2048, 64, causal=causal), TARGET)
    assert ts.build(schedule).workspace_bytes < 16e6
    assert ("skip_unused" in steps(schedule)) == causal


def waves(count, shape=(300, 400)):
    """Steps of two fields that feed each other."""
    u, v = inputs = te.placeholder(shape, name="u"), te.placeholder(shape, name="v")

    def step(a, b):
        return te.compute(shape, lambda i, j: a[i, j] + (b[te.max(i - 1, 0), j] - b[i, j]) / 4)

    for _ in range(count):
        u = step(u, v)
        v = step(v, u)
    return ts.Workload([*inputs, u, v])


def test_a_long_pipeline_takes_no_more_scratch_or_code_than_a_short_one():
    short, long = (ts.build(default_schedule(waves(count), TARGET)) for count in (21, 63))
    assert long.workspace_bytes == short.workspace_bytes < 5 * 300 * 400 * 4
    assert long.llvm_ir.count("define ") == short.llvm_ir.count("define ")


def test_a_long_pipeline_is_fused_in_parts_and_right():
    schedule = default_schedule(waves(13), TARGET)
    assert len({block.loops[0] for block in schedule.blocks}) < 6
    u, v = inputs = np.random.default_rng(0).random((2, 300, 400), "float32")
    for _ in range(13):
        u = u + (np.vstack([v[:1], v[:-1]]) - v) / 4
        v = v + (np.vstack([u[:1], u[:-1]]) - u) / 4
    np.testing.assert_array_equal(ts.build(schedule)(*inputs), (u, v))


def test_a_chain_of_matmuls_has_more_tiles_than_one_stack_frame_takes():
    X = first = te.placeholder((24, 32))
    W, k = te.placeholder((32, 32)), te.reduce_axis((0, 32))
    for _ in range(400):
        X = te.compute(X.shape, lambda i, j: te.sum(X[i, k] * W[k, j], axis=k))  # noqa: B023
    x, shift = (
        np.arange(24 * 32, dtype="float32").reshape(24, 32),
        np.roll(np.eye(32, dtype="float32"), 1, 1),
    )
    np.testing.assert_array_equal(ts.build(default(first, W, X))(x, shift), np.roll(x, 400, 1))


def test_quotients_that_share_a_reciprocal_have_the_bits_of_divisions():
    X, D = te.placeholder((3, 4096), "float64"), te.placeholder((4096,), "float64")
    kernel = ts.build(default(X, D, te.compute(X.shape, lambda c, i: X[c, i] / D[i])))
    assert "fma" in kernel.llvm_ir
    rng = np.random.default_rng(0)
    special = [0.0, -0.0, np.inf, np.nan, 5e-324, 1e308, 2.0**-256, 2.0**256, 1 - 2.0**-53]
    for reach in (1, 255, 1000):
        x, d = (
            rng.uniform(-2, 2, s) * 2.0 ** rng.integers(-reach, reach, s)
            for s in (X.shape, D.shape)
        )
        x[:, :200], d[100:300] = rng.choice(special, (3, 200)), rng.choice(special, 200)
        with np.errstate(all="ignore"):
            found, right = kernel(x, d), x / d
        np.testing.assert_array_equal(found, right)
        assert (np.signbit(found) == np.signbit(right))[~np.isnan(right)].all()


@pytest.mark.parametrize("dtype", ["int16", "int32"])
@pytest.mark.parametrize(
    ("source", "offset"), [("uint8", 0), ("uint8", -9), ("int8", 0), ("int16", 40000)]
)
def test_a_sum_of_narrow_integers_is_divided_rightly_at_both_ends_of_its_range(
    source, offset, dtype
):
    X, k = te.placeholder((3, 200), source), te.reduce_axis((0, 200))
    S = te.compute((3,), lambda i: te.sum(X[i, k], axis=k, dtype=dtype))
    shift = te.const(offset // 2, dtype)
    kernel = ts.build(default(X, te.compute((3,), lambda i: (S[i] + shift) // 25)))
    limits = np.iinfo(source)
    x = np.repeat(np.array([[limits.min], [1], [limits.max]], source), 200, 1)
    np.testing.assert_array_equal(kernel(x), (x.sum(1, dtype=dtype) + offset // 2) // 25)
