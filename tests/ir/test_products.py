"""A product has one value in all its uses, under every schedule."""

import numpy as np
import pytest
from native import on_each_runnable_target

import tunesmith as ts
from tunesmith import te
from tunesmith.dlight import default_schedule

SCALE = 128**-0.5


def both_kernels(tensors, target):
    workload = ts.Workload(tensors)
    return ts.build(workload, target), ts.build(default_schedule(workload, target))


def as_a_stage(X):
    Z = te.compute(X.shape, lambda i, j: X[i, j] * SCALE)
    return (lambda i, j: Z[i, j],) * 2


def written_twice(X):
    return lambda i, j: X[i, j] * SCALE, lambda i, j: SCALE * X[i, j]


def once_of_each(X):
    return as_a_stage(X)[0], written_twice(X)[1]


def through_a_transpose(X):
    T = te.compute(X.shape[::-1], lambda j, i: -X[i, j])
    return lambda i, j: T[j, i] * -SCALE, written_twice(X)[0]


@on_each_runnable_target
@pytest.mark.parametrize("spelling", [as_a_stage, written_twice, once_of_each, through_a_transpose])
def test_a_scaled_softmax_of_a_masked_row(spelling, target):
    X, k = te.placeholder((8, 64)), te.reduce_axis((0, 64))
    first, second = spelling(X)
    top = te.compute((8,), lambda i: te.max(first(i, k), axis=k))
    E = te.compute(X.shape, lambda i, j: te.exp(second(i, j) - top[i]))
    total = te.compute((8,), lambda i: te.sum(E[i, k], axis=k))
    for kernel in both_kernels([X, te.compute(X.shape, lambda i, j: E[i, j] / total[i])], target):
        for fill in (1e11, -1e20, -1e30, np.finfo("float32").min):
            assert (kernel(np.full(X.shape, fill, "float32")) == 1 / 64).all()


@on_each_runnable_target
def test_equal_products_cancel(target):
    A, B = te.placeholder((40,)), te.placeholder((40,))
    wedge = te.compute((40, 40), lambda i, j: A[i] * B[j] - B[i] * A[j])
    a, b = np.random.default_rng(0).random((2, 40), "float32")
    for kernel in both_kernels([A, B, wedge], target):
        found = kernel(a, b)
        assert (found == -found.T).all()


@pytest.mark.parametrize(
    ("body", "fused", "rounded"),
    [
        (lambda A, W, i: A[i] * A[i + 1] + 1, 1, 0),
        (lambda A, W, i: W[0] * A[i] + W[1] * A[i + 1] + W[2] * A[i + 2], 2, 1),
        (lambda A, W, i: sum(0.1 * A[i + tap] for tap in range(3)), 3, 0),
        (lambda A, W, i: te.sum(A[i + (k := te.reduce_axis((0, 3)))] * W[k], axis=k), 1, 0),
        (lambda A, W, i: te.max(A[i] * W[0], 0) - A[i] * W[0], 0, 1),
    ],
)
def test_what_is_safe_to_fuse_is_fused(body, fused, rounded):
    A, W = te.placeholder((10,)), te.placeholder((3,))
    workload = ts.Workload([A, W, te.compute((8,), lambda i: body(A, W, i))])
    text = ts.build(workload, ts.Target(cpu="haswell")).llvm_ir
    assert (text.count("call float @llvm.fma"), text.count("fmul")) == (fused, rounded)


@on_each_runnable_target
@pytest.mark.parametrize("function", [te.max, te.min, te.power])
@pytest.mark.parametrize("number", [0.0, -0.0, 0.5, 3.0])
@pytest.mark.parametrize("step", [1, -1])
def test_inlining_a_constant_changes_no_bit(function, number, step, target):
    A = te.placeholder((200,))
    C = te.compute(A.shape, lambda i: te.const(number, "float32"), "C")
    Y = te.compute(A.shape, lambda i: function(*(A[i], C[i])[::step]))
    a = np.random.default_rng(0).random(A.shape, "float32")
    a[:2] = 0.0, -0.0
    stored, inlined = (kernel(a) for kernel in both_kernels([A, Y], target))
    assert stored.tobytes() == inlined.tobytes()
