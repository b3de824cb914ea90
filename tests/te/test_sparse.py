"""Ragged ranges and scatters, compiled for each target and compared with NumPy."""

import random
import re
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from fuzz import harness
from gpu_fuzz import harness as gpu_harness
from gpu_ir import SM_80
from gpu_scheduling import launches
from language import call, on_both, run

import tunesmith as ts
from tunesmith import te
from tunesmith.lower.nodes import For, statements
from tunesmith.reference import Reference, evaluate
from tunesmith.schedule.schedule import state_of
from tunesmith.targets.cpu.lowering import lower

rng = np.random.default_rng(0)


def whole(*shape):
    return rng.integers(-9, 10, shape).astype("float32")


def offsets(rows, total):
    return np.sort(np.r_[0, rng.integers(0, total, rows - 1), total]).astype("int32")


def csr(rows, columns, count):
    P, C = te.placeholder(rows + 1, "int32", "P"), te.placeholder(count, "int32", "C")
    V, X = te.placeholder(count, name="V"), te.placeholder(columns, name="X")

    def row(i):
        k = te.reduce_axis((P[i], P[i + 1]))
        return te.sum(V[k] * X[C[k]], axis=k)

    return [P, C, V, X, te.compute(rows, row)]


def histogram(cells, count, dtype="int32"):
    B = te.placeholder(count, dtype)
    return [B, te.scatter(cells, count, lambda n: (B[n], 1), dtype="int32")]


def by_segments(function, values, p):
    return np.array([function(values[a:b]) for a, b in zip(p, p[1:])])  # noqa: RUF007


@on_both
def test_a_sparse_product_costs_only_its_terms(target):
    """Each row against each term would be 10^10 steps, in the kernel or in the checker."""
    rows, count = 30_000, 400_000
    p, c = offsets(rows, count), rng.integers(0, 500, count, "int32")
    v, x = whole(count), whole(500)
    found = run(target, csr(rows, 500, count), p, c, v, x)
    np.testing.assert_array_equal(found, np.diff(np.r_[0, np.cumsum(v * x[c], dtype=float)][p]))


@pytest.mark.parametrize("factors", [[64], [5, 4]], ids=["wider than a register", "two loops"])
def test_a_rows_range_limits_its_loops_however_its_lanes_are_cut(factors):
    schedule = ts.Schedule(ts.Workload(csr(50, 20, 3000)))
    _, terms = schedule.get_loops(schedule.get_output_blocks()[0])
    schedule.vectorize(schedule.split(terms, [None, *factors])[-1])
    loops = [each for each in statements(lower(state_of(schedule)).body) if isinstance(each, For)]
    assert {bool(loop.limits) for loop in loops if loop.reduce and loop.kind == "serial"} == {True}
    p, c, v, x = offsets(50, 3000), rng.integers(0, 20, 3000, "int32"), whole(3000), whole(20)
    np.testing.assert_array_equal(ts.build(schedule)(p, c, v, x), by_segments(sum, v * x[c], p))


@on_both
@pytest.mark.parametrize("features", [(), (70,)])
@pytest.mark.parametrize("count", [40, 9000])
def test_reductions_of_segments(count, features, target):
    P, X = te.placeholder(21, "int64"), te.placeholder((count, *features))
    p, x = offsets(20, count).astype("int64"), whole(count, *features)
    p[5] = p[4]

    def folds(i, *f):
        k = te.reduce_axis((P[i], P[i + 1]))
        return [fold(X[k, *f], axis=k) for fold in (te.sum, te.max, te.mean, te.argmax)]

    total, most, mean, place = run(target, [P, X, *te.compute((20, *features), folds)], p, x)
    np.testing.assert_array_equal(total, by_segments(lambda s: s.sum(0), x, p))
    np.testing.assert_array_equal(most, by_segments(lambda s: s.max(0, initial=-np.inf), x, p))
    for row in np.flatnonzero(np.diff(p)):
        np.testing.assert_allclose(mean[row], x[p[row] : p[row + 1]].mean(0), rtol=1e-6)
        np.testing.assert_array_equal(place[row], p[row] + x[p[row] : p[row + 1]].argmax(0))
    assert np.isnan(mean[4]).all()


@on_both
@pytest.mark.parametrize("spelling", ["ragged", "scatter", "where"])
def test_a_long_sum_keeps_its_digits(spelling, target):
    count = 2_500_000
    B, X, k = te.placeholder(count, "int32"), te.placeholder(count), te.reduce_axis((0, count))
    Y = {
        "ragged": te.compute(
            2, lambda i: te.sum(X[r := te.reduce_axis((B[i], B[0] + count))], axis=r)
        ),
        "scatter": te.scatter(2, count, lambda n: (B[n], X[n])),
        "where": te.compute(2, lambda i: te.sum(X[k], axis=k, where=B[k] == i)),
    }[spelling]
    workload, x = ts.Workload([B, X, Y]), rng.random(count, "float32") + 90
    for schedule in (ts.dlight.default_schedule(workload, target), ts.Schedule(workload)):
        found = call(schedule, np.zeros(count, "int32"), x)
        assert found.dtype == "float32"
        assert found[0] == pytest.approx(x.sum(dtype="float64"), rel=1e-4)


@on_both
@pytest.mark.parametrize(
    ("span", "extent"),
    [
        (lambda i: (0, i + 1), 12),
        (lambda i: (i + 1, 12), 11),
        (lambda i: (i, i + 4), 4),
        (lambda i: (i, i + 1 + i % 3), 3),
        (lambda i: (i // 2, i * i // 8), 15),
    ],
)
def test_ranges_of_axes(span, extent, target):
    X, x = te.placeholder(15), whole(15)
    Y = te.compute(12, lambda i: te.sum(X[k := te.reduce_axis(span(i))] * k, axis=k))
    assert ts.Schedule(ts.Workload([X, Y])).blocks[0].reduce_shape == (extent,)
    wanted = [sum(x[k] * k for k in range(*span(i))) for i in range(12)]
    np.testing.assert_array_equal(run(target, [X, Y], x), wanted)


@on_both
def test_a_range_may_depend_on_another(target):
    P, Q, X = te.placeholder(5, "int32"), te.placeholder(11, "int32"), te.placeholder(50)
    p, q, x = offsets(4, 10), offsets(10, 50), whole(50)

    def total(i):
        j = te.reduce_axis((P[i], P[i + 1]), "j")
        k = te.reduce_axis((Q[j], Q[j + 1]))
        return te.sum(X[k], axis=[j, k]), te.sum(te.sum(X[k], axis=k) * 1, axis=j)

    for found in run(target, [P, Q, X, *te.compute(4, total)], p, q, x):
        np.testing.assert_array_equal(found, by_segments(np.sum, x, q[p]))


def test_a_window_that_starts_where_data_says_has_its_own_length():
    S, X = te.placeholder(3, "int32"), te.placeholder(1000)
    Y = te.compute(3, lambda i: te.sum(X[k := te.reduce_axis((S[i], S[i] + 5))], axis=k))
    assert ts.Schedule(ts.Workload([S, X, Y])).blocks[0].reduce_shape == (5,)
    s, x = np.int32([0, 995, 40]), whole(1000)
    np.testing.assert_array_equal(run(None, [S, X, Y], s, x), [x[a : a + 5].sum() for a in s])


@on_both
@pytest.mark.parametrize("bad", [-1, 301, 2**31 - 1, -(2**31)])
@pytest.mark.parametrize("place", [0, 10])
def test_an_end_outside_the_array_raises(place, bad, target):
    workload, p = ts.Workload(csr(10, 5, 300)), offsets(10, 300)
    p[place] = bad
    arrays = [p, np.zeros(300, "int32"), whole(300), whole(5)]
    with pytest.raises(IndexError):
        call(ts.dlight.default_schedule(workload, target), *arrays)
    with pytest.raises(IndexError):
        evaluate(workload, arrays)


@on_both
def test_what_lies_outside_every_range_is_never_used(target):
    c, v = np.int32([99] * 50 + [1] * 100 + [-99] * 50), np.ones(200, "float32")
    v[c != 1] = np.nan
    found = run(target, csr(3, 2, 200), np.int32([50, 150, 60, 61]), c, v, np.float32([0, 2]))
    assert found.tolist() == [200, 0, 2]


@on_both
@pytest.mark.parametrize(("cells", "count"), [(1, 1), (7, 5), (256, 300_000), (200_000, 100_000)])
def test_a_histogram_costs_only_its_terms(cells, count, target):
    b = rng.integers(-cells, cells, count, "int32")
    found = run(target, histogram(cells, count), b)
    np.testing.assert_array_equal(found, np.bincount(b % cells, minlength=cells))


@on_both
@pytest.mark.parametrize("bad", [10, -11, 2**40])
def test_a_cell_outside_the_array_raises(bad, target):
    workload, b = ts.Workload(histogram(10, 70_000, "int64")), np.zeros(70_000, "int64")
    b[-2] = bad
    with pytest.raises(IndexError):
        call(ts.dlight.default_schedule(workload, target), b)
    with pytest.raises(IndexError):
        evaluate(workload, [b])


@pytest.mark.parametrize("target", [ts.Target(threads=2), SM_80], ids=["cpu", "gpu"])
@pytest.mark.parametrize("tensors", [csr(6, 5, 30), histogram(7, 30)], ids=["ragged", "scatter"])
def test_a_bad_index_raises_under_random_schedules(tensors, target):
    workload = ts.Workload(tensors)
    for seed in range(12):
        arrays = [np.zeros(buffer.shape, buffer.dtype) for buffer in workload.inputs]
        arrays[0][seed % 7] = (31, -8)[seed % 2]
        walk = gpu_harness.by_primitives if target.gpu else harness.by_primitives
        with pytest.raises(IndexError):
            call(walk(random.Random(seed), workload, target, Counter()), *arrays)


def test_a_scatter_may_count_in_bytes():
    B = te.placeholder(300, "int32")
    H = te.scatter(2, 300, lambda n: (B[n], 1), dtype="uint8")
    assert run(None, [B, H], np.zeros(300, "int32")).tolist() == [300 % 256, 0]


@on_both
@pytest.mark.parametrize("cells", [5, 4000])
@pytest.mark.parametrize(
    ("reducer", "ufunc", "identity"),
    [(te.sum, np.add, 0), (te.max, np.maximum, -np.inf), (te.min, np.minimum, np.inf)],
)
def test_scattered_rows(reducer, ufunc, identity, cells, target):
    B, X = te.placeholder(3000, "int32"), te.placeholder((3000, 20))
    Y = te.scatter((cells, 20), X.shape, lambda n, f: ((B[n], f), X[n, f]), reducer)
    assert ts.Schedule(ts.Workload([B, X, Y])).blocks[0].reduce_shape == (3000,)
    b, x = rng.integers(0, cells, 3000, "int32"), whole(3000, 20)
    x[7, 3] = np.nan
    with np.errstate(invalid="ignore"):
        ufunc.at(wanted := np.full((cells, 20), identity, "float32"), b, x)
    np.testing.assert_array_equal(run(target, [B, X, Y], b, x), wanted)


@on_both
def test_a_batch_of_joint_histograms_of_tuples(target):
    X = te.placeholder((3, 9000, 2))

    def send(b, n):
        u, v = ((X[b, n, axis] * 5).astype("int32") for axis in (0, 1))
        return (b, u, v), (X[b, n, 0], 1)

    x = rng.random(X.shape, "float32") * np.float32(0.999)
    x[:, :4, 0] = 0.2, 0.4, 0.6, 0.8  # which round on their way to a cell
    totals, counts = run(target, [X, *te.scatter((3, 5, 5), (3, 9000), send)], x)
    cells = np.arange(3)[:, None], *(x * 5).astype(int).transpose(2, 0, 1)
    for found, values in ((totals, x[..., 0]), (counts, 1)):
        np.add.at(wanted := np.zeros((3, 5, 5)), cells, values)
        np.testing.assert_allclose(found, wanted, rtol=1e-4)


@pytest.mark.parametrize("tensors", [csr(20_000, 100, 200_000), histogram(5000, 200_000)])
def test_the_checker_draws_inputs_that_fit_and_sees_one_lost_term(tensors):
    workload = ts.Workload(tensors)
    assert workload.flops <= 400_000
    reference, kernel = Reference(workload), ts.compile(workload)
    for number, inputs in enumerate(reference.cases):
        output = kernel(*inputs)
        assert reference.mismatch(number, [output]) is None
        output[1] += 1
        assert reference.mismatch(number, [output])


P, X = te.placeholder(5, "int32", "P"), te.placeholder(8, name="X")


def summed(span, term=lambda k: X[k]):
    return te.compute(4, lambda i: te.sum(term(k := te.reduce_axis(span(i))), axis=k))


def listed_backwards():
    j = te.reduce_axis((0, 4), "j")
    return te.sum(X[k := te.reduce_axis((0, j))], axis=[k, j])


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda: summed(lambda i: (0, X[i])), "two integers"),
        (lambda: summed(lambda i: (P[i], P[i + 1]), lambda k: X[k // 2]), "how far"),
        (lambda: ts.Workload([X, summed(lambda i: (i, 4 * i))]), "out of bounds"),
        (listed_backwards, "list that first"),
        (lambda: te.scatter(3, 5, lambda n: P[n]), r"must return \(index, value\)"),
        (lambda: te.scatter((3, 3), 5, lambda n: (P[n], 1)), "must be 2 integers"),
        (lambda: te.scatter(3, 5, lambda n: (X[n], 1)), "astype"),
        (lambda: te.scatter(3, 5, lambda n: (P[n], X[n]), te.mean), "for a mean"),
        (lambda: te.scatter(3, (5, 2), lambda n: (P[n], 1)), "must take 2 indices"),
    ],
)
def test_mistakes(define, message):
    with pytest.raises(ts.WorkloadError, match=message):
        define()


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "uint32", "int64", "uint64"])
@pytest.mark.parametrize("reducer", [te.sum, te.max, te.min])
def test_a_gpu_scatters_into_many_cells_with_a_thread_for_each_term(reducer, dtype):
    B, V = te.placeholder(4000, "int32"), te.placeholder(4000, dtype)
    workload = ts.Workload([B, V, te.scatter(3000, 4000, lambda n: (B[n], V[n]), reducer)])
    schedule = ts.dlight.default_schedule(workload, SM_80)
    last = launches(schedule)[-1]
    assert np.prod(last.grid + last.block) >= 4000
    assert re.search(r"\b(atom|red)\.", ts.build(schedule).assembly)
    arrays = [rng.integers(0, 3000, 4000, "int32"), rng.integers(-9, 9, 4000).astype(dtype)]
    np.testing.assert_array_equal(call(schedule, *arrays), *evaluate(workload, arrays))


@pytest.mark.parametrize(
    ("reducer", "dtype"), [(te.sum, "float32"), (te.max, "float64"), (te.min, "uint32")]
)
def test_a_cpus_search_may_choose_atomic_updates(reducer, dtype):
    Labels, Values = te.placeholder(60_000, "int32"), te.placeholder(60_000, dtype)
    Y = te.scatter(50_000, 60_000, lambda n: (Labels[n], Values[n]), reducer)
    workload, target = ts.Workload([Labels, Values, Y]), ts.Target(threads=2)
    assert "atomic" not in str(ts.dlight.default_schedule(workload, target))
    (schedule,) = (space for space in ts.space.generate(workload, target) if "atomic" in str(space))
    kernel = ts.build(schedule)
    arrays = [rng.integers(-9, 9, 60_000, "int32"), rng.integers(0, 99, 60_000).astype(dtype)]
    np.testing.assert_array_equal(kernel(*arrays), *evaluate(workload, arrays))
    arrays[0][-1] = 50_000
    with pytest.raises(IndexError):
        kernel(*arrays)


@pytest.mark.parametrize(("target", "reducer"), [(None, te.prod), (SM_80, te.prod)])
def test_what_has_no_atomic_instruction_is_refused(target, reducer):
    Y = te.scatter(3, 5, lambda n: (P[n], X[n]), reducer, name="Y")
    with pytest.raises(ts.ScheduleError, match="rfactor gives private copies"):
        ts.Schedule(ts.Workload([P, X, Y]), target=target).update_atomically("Y")


def test_a_scatter_into_any_number_of_cells_costs_only_its_points():
    Labels, Like = (te.placeholder(te.var(name), "int32") for name in "nm")
    counts = te.scatter(Like.shape, Labels.shape, lambda k: (Labels[k], 1), dtype="int32")
    kernel = ts.compile(ts.Workload([Labels, Like, counts]))
    for points, cells in ((0, 0), (0, 3), (9, 1), (1_000_000, 1_000_000)):
        labels = np.random.default_rng(0).integers(0, max(cells, 1), points, "int32")
        found = kernel(labels, np.empty(cells, "int32"))
        np.testing.assert_array_equal(found, np.bincount(labels, minlength=cells))
    with pytest.raises(IndexError):
        kernel(np.int32([0, 3]), np.empty(3, "int32"))


def test_a_csr_product_of_any_size():
    rows, count, width = map(te.var, ("rows", "count", "width"))
    P, C = te.placeholder(rows + 1, "int32"), te.placeholder(count, "int32")
    V, W = te.placeholder(count), te.placeholder(width)

    def row(i):
        k = te.reduce_axis((P[i], P[i + 1]))
        return te.sum(V[k] * W[C[k]], axis=k)

    kernel = ts.compile(ts.Workload([P, C, V, W, te.compute(rows, row)]))
    draw = np.random.default_rng(0).integers
    for m, n in ((0, 0), (3, 0), (1, 9), (300_000, 1_000_000)):
        p, c = np.sort(draw(0, n + 1, m + 1, "int32")), draw(0, 7, n, "int32")
        v, w = draw(-3, 4, n).astype("float32"), draw(-3, 4, 7).astype("float32")
        np.testing.assert_array_equal(kernel(p, c, v, w), np.diff(np.r_[0, (v * w[c]).cumsum()][p]))
    with pytest.raises(IndexError):
        kernel(np.int32([0, 2]), c[:1], v[:1], w)


@on_both
def test_a_ragged_range_may_read_behind_its_axis(target):
    P, X = te.placeholder(5, "int32"), te.placeholder(100)

    def variation(i):
        k = te.reduce_axis((P[i] + 1, P[i + 1]))
        return te.sum(abs(X[k] - X[k - 1]), axis=k)

    tensors, p, x = [P, X, te.compute(4, variation)], np.int32([0, 0, 40, 100, 100]), whole(100)
    wanted = [abs(np.diff(x[a:b])).sum() for a, b in pairwise(p)]
    np.testing.assert_array_equal(run(target, tensors, p, x), wanted)
    with pytest.raises(IndexError):
        run(target, tensors, np.int32([-1, 5, 5, 5, 5]), x)


@pytest.mark.parametrize("guarded", [False, True])
def test_a_ragged_range_may_compare_neighbours(guarded):
    P, X = te.placeholder(3, "int32"), te.placeholder(te.var("n") if guarded else 5)

    def rises(i):
        k = te.reduce_axis((P[i] if guarded else P[i] + 1, P[i + 1]))
        rise = X[k] > X[k - 1]
        return te.sum(
            ((k > P[i]) & rise).astype("int32") if guarded else te.if_then_else(rise, 1, 0), axis=k
        )

    kernel = ts.compile(ts.Workload([P, X, te.compute(2, rises)]), database=None)
    assert kernel(np.int32([0, 2, 5]), np.float32([1, 2, 3, 4, 5])).tolist() == [1, 2]
