"""Another computation is not related, and the same one at other sizes is."""

import itertools

import pytest

import tunesmith as ts
from tunesmith import ops, te
from tunesmith.database import Holding, JSONDatabase, MemoryDatabase, Record
from tunesmith.search.transfer import similarity
from tunesmith.tuning.related import neighbours, related

TARGET = ts.Target(threads=1)


def reduction(term, reducer=te.sum):
    def make(n):
        a, b = te.placeholder((n, n)), te.placeholder((n, n))
        k = te.reduce_axis((0, n))
        c = te.compute((n, n), lambda i, j: reducer(term(a, b, i, j, k), axis=k))
        return ts.Workload([a, b, c])

    return make


def elementwise(value, dtype="float32"):
    def make(n):
        x = te.placeholder((2 * n, 2 * n), dtype)
        return ts.Workload([x, te.compute((n, n), lambda i, j: value(x, i, j, n))])

    return make


def two_stages(second):
    def make(n):
        x = te.placeholder((n,))
        y = te.compute((n,), lambda i: te.exp(x[i]))
        return ts.Workload([x, te.compute((n,), lambda i: y[i] - second(x, y)[n - 1 - i])])

    return make


COMPUTATIONS = {
    "matmul": reduction(lambda a, b, i, j, k: a[i, k] * b[k, j]),
    "transposed": reduction(lambda a, b, i, j, k: a[i, k] * b[j, k]),
    "greatest product": reduction(lambda a, b, i, j, k: a[i, k] * b[k, j], te.max),
    "least product": reduction(lambda a, b, i, j, k: a[i, k] * b[k, j], te.min),
    "min-plus": reduction(lambda a, b, i, j, k: a[i, k] + b[k, j], te.min),
    "least exponential": reduction(lambda a, b, i, j, k: te.exp(a[i, k] * b[k, j]), te.min),
    "summed wide": reduction(lambda a, b, i, j, k: (a[i, k] * b[k, j]).astype("float64")),
    "copy": elementwise(lambda x, i, j, n: x[i, j]),
    "copy of integers": elementwise(lambda x, i, j, n: x[i, j], "int32"),
    "scaled": elementwise(lambda x, i, j, n: x[i, j] * (1 / n)),
    "shifted": elementwise(lambda x, i, j, n: x[i, j] + n),
    "scaled integers": elementwise(lambda x, i, j, n: x[i, j] * n, "int64"),
    "shifted integers": elementwise(lambda x, i, j, n: x[i, j] + n, "int64"),
    "divided": elementwise(lambda x, i, j, n: x[i, j] / n),
    "reciprocal": elementwise(lambda x, i, j, n: n / x[i, j]),
    "rounded narrow": elementwise(lambda x, i, j, n: x[i, j].astype("int8").astype("float32")),
    "rounded wide": elementwise(lambda x, i, j, n: x[i, j].astype("int32").astype("float32")),
    "reversed": elementwise(lambda x, i, j, n: x[i, n - 1 - j]),
    "upsampled": elementwise(lambda x, i, j, n: x[i, j // 4]),
    "repeated": elementwise(lambda x, i, j, n: x[i, j % 4]),
    "skewed": elementwise(lambda x, i, j, n: x[i, i + j]),
    "gathered": elementwise(lambda x, i, j, n: x[i, x[i, j]], "int32"),
    "lower triangle": elementwise(lambda x, i, j, n: te.if_then_else(j <= i, x[i, j], 0.0)),
    "upper triangle": elementwise(lambda x, i, j, n: te.if_then_else(j >= i, x[i, j], 0.0)),
    "less its input": two_stages(lambda x, y: x),
    "less itself": two_stages(lambda x, y: y),
    "softmax": lambda n: ops.softmax(n, 3 * n),
    "layer_norm": lambda n: ops.layer_norm(n, 3 * n),
    "conv2d": lambda n: ops.conv2d(1, n, n, 4, 8, 3, padding=1),
    "conv2d_transpose": lambda n: ops.conv2d_transpose(1, n, n, 4, 8, 3, padding=1),
    "max_pool2d": lambda n: ops.max_pool2d(1, n, n, 4, 2),
    "avg_pool2d": lambda n: ops.avg_pool2d(1, n, n, 4, 2),
    "resize": lambda n: ops.resize(3, n, n, 11, 11),
}


def test_no_two_computations_are_related():
    made = {name: make(8) for name, make in COMPUTATIONS.items()}
    assert [
        (a, b) for a, b in itertools.combinations(made, 2) if similarity(made[a], made[b])
    ] == []


@pytest.mark.parametrize("make", COMPUTATIONS.values(), ids=COMPUTATIONS)
def test_a_computation_is_the_less_alike_the_further_its_sizes_are(make):
    same, near, far = (similarity(make(4), make(n)) for n in (4, 7, 30))
    assert 1 == same > near > far > 0


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (ops.matmul(1, 8, 8), ops.matmul(8, 8, 8)),
        (ops.matmul(8, 8, 8), reduction(lambda a, b, i, j, k: a[i, k] * b[k, j])(8)),
        (COMPUTATIONS["scaled"](8), elementwise(lambda x, i, j, n: 3 * x[i, j])(8)),
        (COMPUTATIONS["conv2d"](8), ops.conv2d(4, 9, 9, 3, 8, 7, stride=2, padding=(3, 0))),
        tuple(ops.conv2d_transpose(1, 8, 8, 4, 8, k, stride=2, padding=1) for k in (3, 4)),
    ],
    ids=["one row", "names", "operand order", "window", "ragged taps"],
)
def test_what_only_sizes_or_spelling_change_is_related(one, other):
    assert similarity(one, other) == similarity(other, one) > 0


class Unsigned(MemoryDatabase):
    """A user's database, whose holdings have three fields and summaries in its own words."""

    def holdings(self):
        return [Holding(held.workload, held.target, "mine") for held in super().holdings()]


@pytest.mark.parametrize("kind", [JSONDatabase, lambda _: MemoryDatabase(), lambda _: Unsigned()])
def test_a_database_offers_the_same_computation_nearest_first(tmp_path, kind):
    database, matmul = kind(tmp_path), COMPUTATIONS["matmul"]
    for workload in (COMPUTATIONS["least exponential"](8), matmul(30), matmul(9), matmul(8)):
        database.append(workload, TARGET, Record(trace=ts.Trace(), program="a", latency=1.0))
    assert [found[0] for found in related(database, matmul(8), TARGET)] == [matmul(9), matmul(30)]


def test_a_databases_other_computations_on_the_target_come_by_their_build():
    database, ours = MemoryDatabase(), ops.matmul(96, 128, 80)
    kin, dense, rows = ops.matmul(90, 120, 70), ops.dense(100, 100, 90), ops.softmax(128, 128)
    record = Record(trace=ts.Trace(), program="a", latency=1.0)
    for workload in (ours, kin, rows, dense):
        database.append(workload, TARGET, record)
    database.append(ops.batch_matmul(1, 96, 128, 80), ts.Target("nehalem", threads=7), record)
    found = neighbours(database, ours, TARGET, related(database, ours, TARGET))
    assert [workload for workload, _, _ in found] == [dense, rows]
