"""A long float32 sum keeps its digits under every kind of schedule."""

import numpy as np
import pytest

import tunesmith as ts
from tunesmith import te
from tunesmith.dlight import default_schedule

ROWS, COLUMNS = 2_500_000, 4


@pytest.fixture(scope="module", params=["spread", "equal"])
def data(request):
    if request.param == "equal":
        return np.full((ROWS, COLUMNS), 0.1, "float32")
    return 90 + np.random.default_rng(0).random((ROWS, COLUMNS), "float32")


def column_means(reducer=te.sum):
    X, k = te.placeholder((ROWS, COLUMNS)), te.reduce_axis((0, ROWS))
    total = te.compute((COLUMNS,), lambda c: reducer(X[k, c], axis=k), "total")
    return ts.Workload([X, te.compute((COLUMNS,), lambda c: total[c] / ROWS, "mean")])


def plain(sch, c, k):
    pass


def terms_outermost(sch, c, k):
    sch.reorder(k, c)
    sch.vectorize(c)


def lanes_around_the_terms(sch, c, k):
    sch.vectorize(c)


def lanes_of_terms(sch, c, k):
    sch.parallel(c)
    sch.vectorize(sch.split(k, [None, 2])[1])


def many_short_loops(sch, c, k):
    *outer, inner = sch.split(k, [None, 7, 30, 50, 6])
    sch.fuse(*outer[1:3])
    sch.unroll(inner)


def factored(sch, c, k):
    sch.rfactor(sch.split(k, [None, 3])[1], 0)


def accumulator(steps):
    def schedule(sch, c, k):
        (c0, c1), (k0, k1) = sch.split(c, [None, 4]), sch.split(k, [steps, None])
        sch.reorder(k0, c0, k1, c1)
        sch.accumulate_at("total", c0)
        sch.vectorize(c1)
        sch.reverse_compute_at("mean", c0)

    schedule.__name__ = f"accumulator_of_{steps}_steps"
    return schedule


WAYS = [plain, terms_outermost, lanes_around_the_terms, lanes_of_terms, many_short_loops, factored]
WAYS += [accumulator(steps) for steps in (1, 2, 1000, ROWS // 2)]


def assert_means(schedule, data):
    np.testing.assert_allclose(ts.build(schedule)(data), data.mean(0, dtype="float64"), rtol=1e-4)


@pytest.mark.parametrize("way", WAYS)
def test_a_schedule_by_hand(way, data):
    sch = ts.Schedule(column_means())
    way(sch, *sch.get_loops("total"))
    assert_means(sch, data)


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_the_default(threads, data):
    assert_means(default_schedule(column_means(), ts.Target(threads=threads)), data)


@pytest.mark.parametrize("way", [plain, accumulator(ROWS // 2)])
def test_a_users_reducer(way, data):
    pair = te.comm_reducer(lambda a, b: (a[0] + b[0], te.max(a[1], b[1])), lambda *_: (0, -np.inf))
    sch = ts.Schedule(column_means(lambda x, axis: pair((x, x), axis=axis)[0]))
    way(sch, *sch.get_loops("total"))
    assert_means(sch, data)


def test_a_sum_of_more_terms_than_two_levels_hold():
    count = 40_000_000
    x, k = te.scalar(), te.reduce_axis((0, count))
    kernel = ts.build(ts.Workload([x, te.compute((), lambda: te.sum(x, axis=k))]))
    assert kernel(0.1) == pytest.approx(0.1 * count, rel=1e-4)
