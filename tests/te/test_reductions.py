"""Reductions inside expressions, of tuples and with `where=`, compiled and compared with NumPy."""

import numpy as np
import pytest
from language import on_both, run

import tunesmith as ts
from tunesmith import te

rng = np.random.default_rng(0)
X, M = te.placeholder((7, 20), name="X"), te.placeholder((7, 20), "bool", name="M")
x, m = rng.integers(-9, 9, X.shape).astype("float32"), rng.random(M.shape) < 0.5
m[3] = False
k, r = te.reduce_axis((0, 20)), te.reduce_axis((0, 7), "r")


@on_both
def test_a_normalisation_in_one_compute(target):
    def normal(i, j):
        mean = te.mean(X[i, k], axis=k)
        return (X[i, j] - mean) / te.sqrt(te.mean((X[i, k] - mean) ** 2, axis=k))

    Y = te.compute(X.shape, normal, name="Y")
    names = [stage.name for stage in ts.Workload([X, Y]).stages]
    assert len(set(names)) == len(names) == 3
    wanted = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
    np.testing.assert_allclose(run(target, [X, Y], x), wanted, atol=1e-6)


@on_both
def test_a_reduction_of_a_reduction(target):
    Y = te.compute((), lambda: te.max(te.sum(X[r, k], axis=k), axis=r))
    assert run(target, [X, Y], x) == x.sum(1).max()


def test_a_reduction_spans_only_the_axes_that_it_uses():
    inside = te.compute(X.shape, lambda i, j: X[i, j] / te.sum(X[r, j], axis=r))
    S = te.compute((20,), lambda j: te.sum(X[r, j], axis=r))
    apart = te.compute(X.shape, lambda i, j: X[i, j] / S[j])
    assert ts.Workload([X, inside]).key == ts.Workload([X, apart]).key


def test_two_tensors_share_a_reduction():
    top = te.max(X[r, k], axis=[r, k])
    outputs = [te.compute((7,), lambda i, j=j: X[i, j] - top) for j in (0, 1)]
    assert len(ts.Workload([X, *outputs]).stages) == 3


@on_both
def test_an_arm_that_is_not_chosen_reduces_nothing(target):
    def before(i, j):
        total = te.max(te.sum(X[i - 1, k], axis=k) + X[r, 0], axis=r)
        return te.if_then_else(j < i, te.if_then_else(total > 0, total, 2 * total), -1)

    totals = np.roll(x.sum(1), 1)[:, None] + x[:, 0].max()
    wanted = np.where(np.tri(7, k=-1), np.where(totals > 0, totals, 2 * totals), -1)
    np.testing.assert_array_equal(run(target, [X, te.compute((7, 7), before)], x), wanted)
    with pytest.raises(ts.WorkloadError, match="out of bounds"):
        ts.Workload([X, te.compute((7,), lambda i: 1 + te.sum(X[i - 1, k], axis=k))])


@on_both
def test_a_guard_may_use_the_axis_that_is_reduced_inside(target):
    I = te.placeholder((20,), "int32")  # noqa: E741
    picks = np.array([2, 99] * 10, "int32")
    J = te.placeholder((), "int32")

    def total():
        row = te.sum(X[J, k], axis=k)
        return te.sum(te.if_then_else(I[k] == J, row, 1), axis=k)

    tensors = [X, I, J, te.compute((), total)]
    assert run(target, tensors, x, picks, np.int32(2)) == 10 * x[2].sum() + 10
    assert run(target, tensors, x, picks, np.int32(50)) == 20
    with pytest.raises(IndexError):
        run(target, tensors, x, picks, np.int32(99))


@on_both
def test_where_leaves_terms_out_of_every_reducer(target):
    bits = te.comm_reducer(lambda a, b: a | b, lambda dtype: 0)

    def folds(i):
        term, options = X[i, k], {"axis": k, "where": M[i, k]}
        return (
            *(fold(term, **options) for fold in (te.sum, te.max, te.min, te.argmin, te.mean)),
            te.prod(te.sign(term), **options),
            bits(term.astype("int32"), **options),
        )

    total, most, least, place, mean, sign, union = run(target, [X, M, *te.compute(7, folds)], x, m)
    some = m.any(1)
    np.testing.assert_array_equal(total, x.sum(1, where=m))
    np.testing.assert_array_equal(most, x.max(1, where=m, initial=-np.inf))
    np.testing.assert_array_equal(least, x.min(1, where=m, initial=np.inf))
    np.testing.assert_array_equal(place[some], np.where(m, x, 99).argmin(1)[some])
    np.testing.assert_allclose(mean[some], x[some].mean(1, where=m[some]), rtol=1e-6)
    np.testing.assert_array_equal(sign, np.sign(x).prod(1, where=m))
    np.testing.assert_array_equal(union, np.bitwise_or.reduce(x.astype("int32") * m, 1))
    assert np.isnan(mean[3])
    assert place[3] == np.iinfo("int64").max


@on_both
def test_terms_that_are_left_out_are_not_read(target):
    Y = te.compute(X.shape, lambda i, j: te.sum(X[i, j + k], axis=k, where=j + k < 20))
    np.testing.assert_array_equal(run(target, [X, Y], x), x[:, ::-1].cumsum(1)[:, ::-1])


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_where_on_axes_bounds_the_loops(dtype):
    A = te.placeholder((64,), dtype)
    j = te.reduce_axis((0, 64))
    Y = te.compute((64,), lambda i: te.sum(A[j], axis=j, where=j <= i))
    assert ts.Schedule(ts.Workload([A, Y])).blocks[0].live_share == pytest.approx(0.5, abs=0.1)


@on_both
def test_a_tuple_sum_is_one_stage(target):
    sums = te.compute((7,), lambda i: te.sum((X[i, k], k * M[i, k]), axis=k))
    assert len(ts.Workload([X, M, *sums]).stages) == 1
    total, places = run(target, [X, M, *sums], x, m)
    np.testing.assert_array_equal(total, x.sum(1), strict=True)
    np.testing.assert_array_equal(places, m @ np.arange(20))


def test_means_have_numpys_types():
    B = te.placeholder((20,), "uint8")
    b = np.arange(236, 256, dtype="uint8")
    both = te.compute((), lambda: te.mean((B[k], X[0, k]), axis=k))
    for found, wanted in zip(run(None, [B, X, *both], b, x), (b.mean(), x[0].mean())):
        np.testing.assert_array_equal(found, wanted, strict=True)


def test_a_sum_of_weak_floats_takes_the_type_that_it_meets():
    D = te.placeholder((), "float64")
    Y = te.compute((), lambda: D * te.sum(1 / (k + 1), axis=k, where=k != 2))
    wanted = sum(1 / (n + 1) for n in range(20) if n != 2)
    assert run(None, [D, Y], np.float64(1)) == pytest.approx(wanted, rel=1e-14)
