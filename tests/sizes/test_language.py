"""Sizes in shapes, ranges and expressions, against NumPy."""

import json
import pickle

import numpy as np
import pytest

import tunesmith as ts
from tunesmith import ops, te
from tunesmith.ir.index import has_check

RNG = np.random.default_rng(0)
m, n = te.var("m"), te.var("n")


def draw(*shape):
    return RNG.integers(-4, 5, shape).astype("float32")


def both(*tensors):
    """The plain nest's kernel, and the default one."""
    workload = ts.Workload(list(tensors))
    return ts.build(workload), ts.compile(workload, database=None)


def test_an_empty_array_is_negated_and_summed():
    A, k = te.placeholder((n, 6)), te.reduce_axis((0, n))
    negated = te.compute((n, 6), lambda i, j: -A[i, j])
    for kernel in both(A, negated, te.compute((6,), lambda j: te.sum(A[k, j], axis=k))):
        for length in (0, 1, 2, 77, 200_000):
            found, total = kernel(a := draw(length, 6))
            np.testing.assert_array_equal(found, -a, strict=True)
            np.testing.assert_array_equal(total, a.sum(0))


def test_argmax_over_two_axes_of_one_size_gives_the_flat_index():
    A, b = te.placeholder((n, n)), te.placeholder((n,))
    i, j = te.reduce_axis((0, n)), te.reduce_axis((0, n))
    for kernel in both(A, b, te.compute((), lambda: te.argmax(A[i, j] + b[j], axis=[i, j]))):
        for length in (1, 7, 130):
            x, y = RNG.random((length, length), "float32"), draw(length)
            assert kernel(x, y) == np.argmax(x + y)


def test_shapes_may_be_sums_products_and_quotients():
    A, B, k = te.placeholder((m, n)), te.placeholder((2 * n + 1,)), te.reduce_axis((0, n))
    outputs = (
        te.compute((m * n,), lambda i: A[i // n, i % n]),
        te.compute((m, n + 2), lambda i, j: te.if_then_else(j < n, A[i, j], B[0])),
        te.compute(((n + 1) // 2,), lambda i: B[4 * i + 2] * n),
        te.compute((m,), lambda i: te.mean(A[i, k], axis=k)),
    )
    workload = ts.Workload([A, B, *outputs])
    assert not any(has_check(value) for stage in workload.normalized for value in stage.values)
    for kernel in both(A, B, *outputs):
        for rows, columns in ((1, 1), (3, 8), (20, 37), (0, 4)):
            a, b = draw(rows, columns), draw(2 * columns + 1)
            flat, padded, every, mean = kernel(a, b)
            np.testing.assert_array_equal(flat, a.ravel())
            np.testing.assert_array_equal(padded, np.pad(a, ((0, 0), (0, 2)), constant_values=b[0]))
            np.testing.assert_array_equal(every, b[2::4] * columns)
            np.testing.assert_allclose(mean, a.sum(1) / columns, rtol=1e-6)


def test_a_padded_convolutions_workspace_follows_the_call():
    batch = te.var("batch", min=1)
    workload = ops.conv2d(batch, 40, 40, 16, 8, 3, padding=1)
    plain = ts.build(workload)
    for kernel in (plain, ts.compile(workload, sizes=[{"batch": 2}], database=None)):
        for length in (1, 2, 9):
            x, w = draw(length, 40, 40, 16), draw(3, 3, 16, 8)
            expected = ts.build(ops.conv2d(length, 40, 40, 16, 8, 3, padding=1))(x, w)
            np.testing.assert_array_equal(kernel(x, w), expected)
    padded = 42 * 42 * 16 * 4
    assert [plain.workspace_bytes({"batch": b}) for b in (1, 9)] == [padded, 9 * padded]


def test_offsets_have_64_bits():
    A = te.placeholder((n, 65536), "uint8")
    workload = ts.Workload([A, te.compute(A.shape, lambda i, j: A[i, j] + 1)])
    text = ts.compile(workload, sizes=[{"n": 8}], database=None).llvm_ir
    steps = [line for line in text.splitlines() if "getelementptr" in line]
    assert steps and all(", i64 " in line for line in steps)
    assert "mul i32" not in text


def test_a_read_that_only_some_sizes_allow_is_checked():
    A, I = te.placeholder((n,)), te.placeholder((m,), "int32")  # noqa: E741
    third, picked = te.compute((), lambda: A[2]), te.compute((m,), lambda i: A[I[i]])
    for kernel in both(A, third):
        assert kernel(np.arange(3, dtype="float32")) == 2
        for length in (0, 2):
            with pytest.raises(IndexError):
                kernel(draw(length))
    for kernel in both(A, I, picked):
        a = draw(5)
        np.testing.assert_array_equal(kernel(a, np.int32([4, -5])), a[[4, 0]])
        assert kernel(draw(0), np.int32([])).size == 0
        for values, index in ((a, 5), (a, -6), (a[:0], 0)):
            with pytest.raises(IndexError):
                kernel(values, np.int32([index]))


@pytest.mark.parametrize(
    "define",
    [
        lambda x: ops.matmul(x, x, x),
        lambda x: ops.dense(x, 24, 8, activation="relu"),
        lambda x: ops.layer_norm(5, x),
        lambda x: ops.softmax(x, x),
        lambda x: ops.attention(1, 2, x, x, 8, causal=True),
        lambda x: ops.max_pool2d(x, 6, 6, 4, 2),
        lambda x: ops.einsum("bij,bjk,k->bi", (x, 3, x), (x, x, 4), (4,)),
    ],
)
def test_ready_operators_take_sizes(define):
    kernel = ts.compile(define(n), sizes=[{"n": 16}], database=None)
    for length in (1, 13, 16, 37):
        inputs = [draw(*buffer.shape) / 4 for buffer in define(length).inputs]
        expected = ts.build(define(length))(*inputs)
        np.testing.assert_allclose(kernel(*inputs), expected, rtol=1e-4, atol=1e-5)


def test_a_workload_at_some_sizes_is_the_one_written_with_numbers():
    sized = ops.conv2d(n, 8, 8, 3, 4, 3, padding=1)
    assert sized.at({"n": 5}) == ops.conv2d(5, 8, 8, 3, 4, 3, padding=1)
    assert sized.up_to({"n": 1}) == sized.at({"n": 1})
    assert sized.up_to({"n": 5}) == ops.conv2d(te.var("x", max=5), 8, 8, 3, 4, 3, padding=1)


def test_a_key_has_the_bounds_and_the_places_of_sizes_but_not_their_names():
    assert ops.matmul(m, n, 4) == ops.matmul(n, m, 4)
    others = [ops.matmul(n, n, 4), ops.matmul(m, te.var("n", min=1), 4), ops.matmul(m, n + 1, 4)]
    assert len({ops.matmul(m, n, 4), *others}) == 4


def test_a_workload_comes_back_from_json_and_from_a_pickle():
    workload = ops.attention(m, 2, n, m * n + n // 2, 8)
    again = ts.Workload.from_json(json.loads(json.dumps(workload.as_json())))
    assert repr(again) == repr(workload) and "m * n" in repr(again)
    assert again == workload == pickle.loads(pickle.dumps(workload))


@pytest.mark.parametrize(
    ("field", "value"),
    [("sizes", [["n", 3, 2]]), ("sizes", [["n", 0]]), ("sizes", []), ("sizes", [[1, 0, 5]])],
)
def test_a_malformed_table_of_sizes_is_refused(field, value):
    with pytest.raises(ts.WorkloadError):
        ts.Workload.from_json(ops.gelu(n, 4).as_json() | {field: value})


def test_shapes_compare_where_every_call_agrees():
    A, B = te.placeholder((n + 1, 3)), te.placeholder((1 + n, 3))
    assert A.shape == B.shape and A.shape[0] != n and A.shape[0] > 0
    with pytest.raises(ts.WorkloadError, match="no truth value"):
        assert m == n


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: te.var("n", min=5, max=2), "needs 0 <= min <= max"),
        (lambda: te.var("n", max=2.5), "bounds of a size are integers"),
        (lambda: te.placeholder((n / 2,)), "integers or sizes"),
        (lambda: te.placeholder((n,), constant=True), "needs a fixed shape"),
        (lambda: ops.matmul(n, te.var("n", max=9), 4), "different bounds are named 'n'"),
        (lambda: ops.attention(1, n, 4, 4, 8), "heads must be an integer"),
        (lambda: range(n), "not a Python integer"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ts.WorkloadError, match=message):
        mistake()


@pytest.mark.parametrize(
    "step",
    [
        lambda sch, loop: sch.unroll(loop),
        lambda sch, loop: sch.split(loop, [4, None]),
        lambda sch, loop: sch.sample_perfect_tile(loop, 2),
    ],
)
def test_a_primitive_that_needs_a_fixed_extent_says_so(step):
    sch = ts.Schedule(ops.matmul(n, 8, 8))
    rows = sch.get_loops("C")[0]
    assert sch.get(rows).is_sized
    with pytest.raises(ts.ScheduleError, match="needs a fixed extent, and that of i is n; split"):
        step(sch, rows)
    sch.unroll(sch.split(rows, [None, 4])[1])
    assert "range((n + 3) // 4)" in str(sch)
    np.testing.assert_array_equal(ts.build(sch)(a := draw(6, 8), b := draw(8, 8)), a @ b)


def test_a_sum_of_any_length_keeps_its_digits():
    A, k = te.placeholder((n,)), te.reduce_axis((0, n))
    for kernel in both(A, te.compute((), lambda: te.sum(A[k], axis=k))):
        assert kernel(np.full(5_000_001, 0.1, "float32")) == pytest.approx(500_000.1, rel=1e-4)
