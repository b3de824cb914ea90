"""Gathers, lazy selection and chunking; and that the bounds hold what NumPy computes."""

import operator
import random

import numpy as np
import pytest

from tunesmith import ops, te
from tunesmith.errors import WorkloadError
from tunesmith.ir.workload import Workload
from tunesmith.reference import Reference, evaluate, evaluator


def test_indices_from_data_wrap_or_raise():
    table, index = te.placeholder((7,)), te.placeholder((2,), "int32")
    plain = Workload([table, index, te.compute((2,), lambda i: table[index[i]])])
    guarded = te.compute((2,), lambda i: te.if_then_else(abs(index[i]) < 7, table[index[i]], -1))
    data = np.arange(7, dtype="float32")
    assert evaluate(plain, [data, np.array([-7, -1], "int32")])[0].tolist() == [0, 6]
    for bad in (7, -8):
        inputs = [data, np.array([3, bad], "int32")]
        assert evaluate(Workload([table, index, guarded]), inputs)[0].tolist() == [3, -1]
        with pytest.raises(IndexError):
            evaluate(plain, inputs)


def test_chunks_change_nothing(monkeypatch):
    monkeypatch.setattr(evaluator, "_CHUNK", 4)
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-3, 4, shape).astype("float32") for shape in ((5, 23), (23, 3)))
    np.testing.assert_array_equal(evaluate(ops.matmul(5, 3, 23), [a, b])[0], a @ b)
    x, k = te.placeholder(a.shape), te.reduce_axis((0, 23))
    best = Workload([x, te.compute((5,), lambda i: te.argmin(x[i, k], axis=k))])
    np.testing.assert_array_equal(evaluate(best, [a])[0], a.argmin(1))


UNARY = [
    te.exp,
    te.log,
    te.sqrt,
    te.tanh,
    te.sigmoid,
    te.erf,
    te.floor,
    te.round,
    abs,
    operator.neg,
]
UNARY += [operator.methodcaller("astype", dtype) for dtype in ("int8", "int32", "float32", "bool")]
BINARY = [operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv]
BINARY += [operator.mod, operator.pow, operator.lt, operator.eq]
BINARY += [te.max, te.min, operator.and_, operator.rshift, operator.le, operator.ne]
REDUCERS = [te.sum, te.prod, te.max, te.min, te.argmax, te.argmin]
UNARY += [te.sin, te.cos, te.tan, te.exp2, te.expm1, te.log2, te.log1p, te.ceil, te.trunc, te.sign]
BINARY += [te.atan2]
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, 3.0, 0.1, 10.0, 1e-30, 1e30, 88.7, np.inf, -np.inf, np.nan]


def random_workload(seed, dtype):
    choose = random.Random(seed).choice
    inputs = [te.placeholder((300, 3), dtype) for _ in range(2)]

    def body(i, j):
        values = [x[i, j] for x in inputs]
        while len(values) < 8:
            a, b, c = choose(values[-2:]), choose([*values, 0.1, 3]), choose(values)
            try:
                unary, binary = choose(UNARY)(a), choose(BINARY)(*choose([(a, b), (b, a)]))
            except WorkloadError:
                continue
            values.append(choose([unary, binary, binary, te.if_then_else(c > 0.5, a, b)]))
        return values[2:]

    steps = te.compute((300, 3), body)
    k = te.reduce_axis((0, 3))
    folded = te.compute(
        (300,), lambda i: choose(REDUCERS)(steps[-1][i, k] * steps[0][i, k].astype(dtype), axis=k)
    )
    return Workload([*inputs, *steps, folded])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_bounds_hold_what_numpy_computes(dtype):
    for seed in range(70, 170):
        rng = np.random.default_rng(seed)
        workload = random_workload(seed, dtype)
        plain = rng.normal(0, 3, (2, 300, 3))
        inputs = np.where(rng.random(plain.shape) < 0.5, plain, rng.choice(SPECIAL, plain.shape))
        inputs = list(inputs.astype(dtype))
        assert Reference(workload, inputs).mismatch(0, evaluate(workload, inputs)) is None, seed


def test_a_scans_read_that_is_never_chosen_may_lie_past_the_points_that_are_needed():
    x = te.placeholder((1, 9))

    def step(y, t, j):
        return x[t, j] + te.if_then_else(te.all(t >= 1, j < 8), y[t - 1, j + 1], 0)

    y = te.scan(x.shape, step)
    (found,) = evaluate(Workload([x, te.compute((4,), lambda j: y[0, j])]), [np.ones((1, 9), "f4")])
    assert found.tolist() == [1] * 4
