"""What is made of Python numbers and axes loses nothing in the type that it meets."""

import numpy as np
import pytest

import tunesmith as ts
from tunesmith import te

X = np.array([-3.0, 2.0, 7.0, -0.1])
BYTES = np.array([10, 200, 255, 0], "uint8")


def mapped(function, array):
    A = te.placeholder(array.shape, array.dtype)
    return ts.Workload([A, te.compute(array.shape, lambda i: function(A[i], i))])


def run(function, array):
    return ts.build(mapped(function, array))(array)


def assert_same(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_float_is_worked_out_in_the_type_that_it_meets(dtype):
    x, i, real = X.astype(dtype), np.arange(4, dtype=dtype), np.dtype(dtype).type
    chosen = np.where(x > 0, real(1), real(0.1))
    assert_same(run(lambda v, i: te.if_then_else(v > 0, 1.0, 0.1) * v, x), chosen * x)
    assert_same(run(lambda v, i: v / te.sqrt(2.0), x), x / np.sqrt(real(2)))
    assert_same(run(lambda v, i: v + i / 3, x), x + i / 3)
    assert_same(run(lambda v, i: v * te.const(0.1), x), x * 0.1)
    assert_same(run(lambda v, i: (i / 3).astype(dtype), x), i / 3)


def test_a_large_number_stays_finite_in_float64():
    found = run(lambda v, i: v + te.if_then_else(i > 1, -1e300, 0.0), X)
    assert_same(found, X + np.array([0, 0, -1e300, -1e300]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_position_and_its_fraction_agree(dtype):
    A = te.placeholder((800,), dtype)

    def interpolated(i):
        at = i * 0.7
        low = at.astype("int64")
        return A[low] + (A[low + 1] - A[low]) * (at - te.floor(at))

    found = ts.build(ts.Workload([A, te.compute((1000,), interpolated)]))(
        np.arange(800, dtype=dtype)
    )
    assert_same(found, np.arange(1000, dtype=dtype) * 0.7)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_tensor_of_numbers_and_axes_is_weak_too(dtype):
    A, k = te.placeholder((4,), dtype), te.reduce_axis((0, 4))
    weights = te.compute((4,), lambda j: 1 / (j + 3))
    total = te.compute((), lambda: te.max(weights[k], axis=k))
    workload = ts.Workload([A, weights, te.compute((4,), lambda i: A[i] * (weights[i] / total))])
    table, found = ts.compile(workload, database=None)(X.astype(dtype))
    wanted = 1 / np.arange(3, 7, dtype=dtype)
    assert_same(found, X.astype(dtype) * (wanted / wanted.max()))
    assert_same(table, 1 / np.arange(3, 7, dtype="float32"))


def test_a_users_reducer_takes_weak_floats():
    A, k = te.placeholder((4,), "float64"), te.reduce_axis((0, 4))
    least = te.comm_reducer(te.max, lambda _: -te.sqrt(2.0) * 1e300)
    found = ts.build(ts.Workload([A, te.compute((), lambda: least(A[k], axis=k))]))
    assert found(np.full(4, -np.inf)) == -np.sqrt(2) * 1e300


def test_an_integer_never_wraps_in_a_narrow_type():
    wide, i = BYTES.astype("int32"), np.arange(4, dtype="int32")
    found = run(lambda v, i: te.if_then_else(v > 128, 1000, -1) * v, BYTES)
    assert_same(found, np.where(wide > 128, 1000 * wide, -wide))
    found = run(lambda v, i: te.if_then_else(v > 128, 2, 3) * v, BYTES)
    assert_same(found, np.where(wide > 128, 2 * wide, 3 * wide))
    assert_same(run(lambda v, i: v + i, BYTES), wide + i)
    assert_same(run(lambda v, i: v + i * 2**40, wide), wide + np.arange(4) * 2**40)
    assert_same(run(lambda v, i: v * 2**i + (i ^ 1), wide), wide * 2**i + (i ^ 1))
    assert_same(run(lambda v, i: te.if_then_else(v > 128, 1, 0) * v, BYTES), BYTES * (BYTES > 128))


def test_an_index_from_bytes_does_not_wrap():
    A, T = te.placeholder((300,)), te.placeholder((1,), "uint8")
    kernel = ts.build(ts.Workload([A, T, te.compute((10,), lambda j: A[T[0] + j])]))
    found = kernel(np.arange(300, dtype="float32"), np.array([250], "uint8"))
    assert found.tolist() == list(range(250, 260))


def test_python_integers_past_a_types_range():
    assert_same(run(lambda v, i: te.clip(v, -5, 300), BYTES), BYTES)
    assert_same(run(lambda v, i: te.clip(v, -5, 100), BYTES), np.minimum(BYTES, 100))
    assert run(lambda v, i: te.all(v < 10**30, v > -(10**400), v != 2**64), BYTES).all()
    huge = 10**5000
    for mistake in (
        lambda: mapped(lambda v, i: te.clip(v, 300, 400), BYTES),
        lambda: mapped(lambda v, i: v + huge, X),
        lambda: mapped(lambda v, i: v + huge, BYTES),
        lambda: te.const(huge),
        lambda: te.placeholder((-huge,)),
        lambda: te.placeholder((huge, 0.5)),
        lambda: te.placeholder((2,), huge),
        lambda: te.reduce_axis((huge, 0)),
        lambda: te.reduce_axis((0, 1, huge)),
        lambda: ts.ops.matmul(-huge, 1, 1),
    ):
        with pytest.raises(ts.WorkloadError):
            mistake()


@pytest.mark.parametrize(
    ("function", "array", "key"),
    [
        (lambda v, i: v + i / 3 * te.sqrt(2.0), X.astype("f"), "44a22cde84dba1e7abed1bef7c5110ce"),
        (lambda v, i: v ** te.const(2.0), X.astype("f"), "ced04f892968a0513121013fce11efa0"),
        (lambda v, i: v * te.if_then_else(v > 0, 1.0, 0.5), X, "a5bbe442b95d48743ab72da01826e6a8"),
        (
            lambda v, i: v + te.if_then_else(i > 1, 0.0, -np.inf),
            X,
            "4204c888e3bccbe56e236967c3dadc73",
        ),
        (lambda v, i: v * ((i + 0.5) / 4), X, "032e267f77eaaca9016625d007f561aa"),
        (lambda v, i: v * te.const(2.0), X, "a41e7991b51e1b90e7c0c08addea5970"),
        (lambda v, i: v * (i / 3), BYTES, "6ae80ae083cdc00e41d43b2f05968f16"),
        (lambda v, i: te.if_then_else(v > 9, 1, 0) * v, BYTES, "e66b2520e3c45ab03b8a185e366b3c43"),
        (lambda v, i: te.clip(v, 0, 255), BYTES, "6ba9a054e218cde9d553ad7145c53210"),
        (lambda v, i: v + i, BYTES.astype("i"), "1a873d680b13dd8e185b004c5e4cfb05"),
    ],
)
def test_a_workload_that_lost_nothing_keeps_its_released_key(function, array, key):
    assert mapped(function, array).key == key
