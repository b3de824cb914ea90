"""Placeholders, stages and reductions."""

import functools
import itertools
import math

import numpy as np
import pytest

from tunesmith import te
from tunesmith.errors import WorkloadError
from tunesmith.ir.expr import Const, Param, walk
from tunesmith.ir.operators import apply
from tunesmith.ir.workload import Workload
from tunesmith.reference import evaluate
from tunesmith.te.reducers import arg_reducer

A = te.placeholder((4, 6), name="A")
K = te.reduce_axis((0, 6), "k")
DATA = np.random.default_rng(0).integers(-3, 4, (4, 6)).astype("float32")


def rows(reducer, data, **options):
    x = te.placeholder(data.shape, data.dtype)
    k = te.reduce_axis((0, data.shape[1]))
    y = te.compute(data.shape[:1], lambda i: reducer(x[i, k], axis=k, **options))
    return evaluate(Workload([x, y]), [data])[0]


@pytest.mark.parametrize("name", ["sum", "prod", "max", "min", "argmax", "argmin"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
def test_reducers(name, dtype):
    found = rows(getattr(te, name), DATA.astype(dtype))
    assert found.dtype == ("int64" if name.startswith("arg") else dtype)
    np.testing.assert_array_equal(found, getattr(np, name)(DATA, axis=1))


def test_narrow_sums_need_a_type():
    data = np.full((1, 6), 100, "int8")
    assert rows(te.sum, data, dtype="int32").tolist() == [600]
    assert rows(te.sum, data, dtype="int8").tolist() == [600 - 512]
    assert rows(te.max, data > 0).tolist() == [True]
    with pytest.raises(WorkloadError, match="dtype="):
        rows(te.sum, data)


def test_nan_and_infinity_in_extremes():
    data = np.array([[np.nan, 1], [2, np.nan], [-np.inf, -np.inf]], "float32")
    np.testing.assert_array_equal(rows(te.max, data), [np.nan, np.nan, -np.inf])
    assert rows(te.argmax, data).tolist() == [0, 1, 0]


@pytest.mark.parametrize("name", ["max", "min"])
@pytest.mark.parametrize(
    ("dtype", "pool"),
    [("float32", (-np.inf, 0, np.inf, np.nan)), ("int8", (-128, 0, 127)), ("bool", (0, 1))],
)
def test_arg_reducers_are_right_in_any_order(name, dtype, pool):
    reducer = arg_reducer(name, dtype)
    data = np.array(list(itertools.product(pool, repeat=3)), dtype)

    def join(left, right):
        values = {}
        for node in walk(reducer.combine):
            if isinstance(node, Param):
                values[node] = [*left, *right][node.position]
            else:
                values[node] = apply(node.name, [values[arg] for arg in node.args], node.dtype)
        return [values[root] for root in reducer.combine]

    identity = [np.asarray(item.value, item.dtype) for item in reducer.identity]
    terms = [[np.int64(n), data[:, n]] for n in range(3)]
    for a, b, c, d in itertools.permutations([identity, *terms]):
        for index, _ in (functools.reduce(join, (a, b, c, d)), join(join(a, b), join(c, d))):
            np.testing.assert_array_equal(index, getattr(np, "arg" + name)(data, axis=1))


def test_offset_and_unit_ranges_and_rank_zero():
    i, k, one = te.reduce_axis((1, 4)), te.reduce_axis((2, 6)), te.reduce_axis((-1, 0))
    total = te.compute((), lambda: te.sum(A[i, k] * one, axis=[i, k, one]))
    column = te.compute((4,), lambda n: te.argmax(A[n, k], axis=k))
    flat = te.compute((), lambda: te.argmin(A[i, k], axis=(i, k)))
    alpha = te.scalar(name="alpha")
    scaled = te.compute((), lambda: alpha * total + total[()])
    found = evaluate(Workload([A, alpha, total, column, flat, scaled]), [DATA, 2.0])
    assert found[0] == -DATA[1:, 2:].sum()
    assert found[1].tolist() == (DATA[:, 2:].argmax(1) + 2).tolist()
    assert found[2] == DATA[1:, 2:].argmin()
    assert found[3] == 3 * found[0]


def test_a_tuple_reducer_makes_one_stage():
    def combine(a, b):
        peak = te.max(a[0], b[0])
        return peak, sum(te.if_then_else(m == peak, s, s * te.exp(m - peak)) for m, s in (a, b))

    online = te.comm_reducer(combine, lambda *dtypes: (-math.inf, 0))
    peak, total = te.compute((4,), lambda i: online((A[i, K], 1.0), axis=K), "stats")
    workload = Workload([A, peak, total])
    assert [stage.outputs for stage in workload.stages] == [(peak.buffer, total.buffer)]
    assert (peak.name, total.name) == ("stats.v0", "stats.v1")
    found = evaluate(workload, [DATA])
    np.testing.assert_allclose(found[0] + np.log(found[1]), np.log(np.exp(DATA).sum(1)), rtol=1e-6)


def test_a_tuple_of_other_things_makes_several_stages():
    first, total = te.compute((4,), lambda i: (A[i, 0], te.sum(A[i, K], axis=K)))
    workload = Workload([A, first, total])
    assert len(workload.stages) == 2
    np.testing.assert_array_equal(evaluate(workload, [DATA]), [DATA[:, 0], DATA.sum(1)])


def test_a_reducer_of_ones_own():
    xor = te.comm_reducer(lambda a, b: a ^ b, lambda dtype: te.const(0, dtype))
    data = DATA.astype("int16")
    np.testing.assert_array_equal(rows(xor, data), np.bitwise_xor.reduce(data, 1))


@pytest.mark.parametrize(
    ("combine", "identity", "message"),
    [
        (lambda a, b: a - b, 0, "not commutative"),
        (lambda a, b: (a + b) / 2, 0, "not associative"),
        (lambda a, b: a + b, 1, "wrong identity"),
        (te.max, 0, "wrong identity"),
        (
            lambda a, b: te.max(a, b) + te.log(1 + te.exp(-abs(a - b))),
            -math.inf,
            "identity, identity",
        ),
        (lambda a, b: a + b + A[0, 0], 0, "only its operands"),
        (lambda a, b: a + b, A[0, 0], "must be a constant"),
        (lambda a, b: (a + b).astype("float64"), 0, "reducer's result"),
        (lambda a, b: (a, b), 0, "gives 2"),
    ],
)
def test_bad_reducers_are_refused(combine, identity, message):
    with pytest.raises(WorkloadError, match=message):
        rows(te.comm_reducer(combine, lambda dtype: identity), DATA)


def test_axes_take_the_parameters_names_and_belong_to_one_stage():
    b = te.compute((4, 2, 3), lambda row, *rest, scale=2: te.sum(A[row, K] * scale, axis=K))
    c = te.compute((4,), lambda i, column=1: te.max(A[i, K] + b[i, column, 0], axis=K))
    first, second = Workload([A, c]).stages
    assert [axis.name for axis in first.axes] == ["row", "i1", "i2"]
    assert first.reduce_axes[0] is not second.reduce_axes[0]
    assert first.reducer.identity == (Const(0.0, "float32"),)
    assert c in [te.scalar(), b, c]


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda: te.placeholder((4, 0)), "at least 1"),
        (lambda: te.placeholder((4.0,)), "tuple of integers"),
        (lambda: te.placeholder((2,) * 17), "limit is 16"),
        (lambda: te.placeholder((2**30, 2**30)), "elements"),
        (lambda: te.placeholder((4,), "A"), "unsupported type"),
        (lambda: te.placeholder((4,), name="a\nb"), "printable"),
        (lambda: te.reduce_axis((3, 3)), "empty"),
        (lambda: te.reduce_axis(3), "two integers"),
        (lambda: te.compute((4, 6), lambda i: A[i, i]), "must take 2 indices"),
        (lambda: te.compute((4,), A), "needs a function"),
        (lambda: te.compute((4,), lambda i: None), "returns nothing"),
        (lambda: te.compute((4,), lambda i: A[i]), "takes 2 indices"),
        (lambda: te.compute((4,), lambda i: A + 1), "takes 2 indices"),
        (lambda: te.compute((4,), lambda i: A[i, :]), "not a slice"),
        (lambda: te.compute((4,), lambda i: A[i / 2, 0]), "must be an integer"),
        (lambda: te.compute((4,), lambda i: A[i > 2, 0]), "must be an integer"),
        (lambda: te.compute((4,), lambda i: A[i, K]), "uses the axis k"),
        (
            lambda: te.compute((4,), lambda i: te.sum(A[K, 0], axis=te.reduce_axis((0, 2))) + 1),
            "axis k",
        ),
        (lambda: te.compute((4,), lambda i: math.sin(A[i, 0])), r"write te\.sin\(x\)"),
        (lambda: te.compute((4,), lambda i: [1, 2, 3, 4][i]), "not a Python integer"),
        (lambda: te.compute((4,), lambda i: np.exp(A[i, 0])), r"np\.exp takes .* write te\.exp"),
        (lambda: te.compute((4,), lambda i: np.maximum(0, A[i, 0])), r"write te\.max"),
        (lambda: te.compute((4,), lambda i: np.where(i > 1, 0, 1)), r"write te\.if_then_else"),
        (lambda: te.compute((4,), lambda i: np.cbrt(A[i, 0])), "the functions of te"),
        (lambda: te.compute((4,), lambda i: A[i, 0] * 1j), "imaginary parts"),
        (lambda: te.placeholder((4,), "complex64"), "imaginary parts"),
        (lambda: te.compute((4,), lambda i: te.mean(A[i, K], axis=K, dtype="int32")), "a float"),
        (lambda: te.compute((4,), lambda i: te.max(A[i, 0], 1, where=i > 0)), "two values"),
        (lambda: te.compute((4,), lambda i: te.const(1, "uint64") + (i - 1)), "may be negative"),
        (lambda: te.compute((4,), lambda i: te.sum(A[i, 0], axis=i)), "te.reduce_axis"),
        (lambda: te.compute((4,), lambda i: te.sum(A[i, K], axis=[K, K])), "twice"),
        (lambda: te.compute((4,), lambda i: te.max(A[i, 0])), "two values"),
        (lambda: te.compute((4,), lambda i: sum(A[i, 0] for _ in range(5000))), "nested"),
        (lambda: list(A), "one tensor"),
    ],
)
def test_mistakes(define, message):
    with pytest.raises(WorkloadError, match=message):
        define()


def test_tensors_differ_where_they_are_not_equal():
    A, B = te.placeholder(4), te.placeholder(4)
    assert [A == B, A != B, [A][0] != A] == [False, True, False]
