"""Functions and unsigned types, compiled for each target and compared with NumPy."""

import operator

import numpy as np
import pytest
from language import on_both, run

import tunesmith as ts
from tunesmith import te
from tunesmith.reference import Reference

FLOATS = [0, -0.0, 0.3, -0.5, 2.5, -7.75, 1e5, -3e9, 1e30, np.inf, -np.inf, np.nan]
UNSIGNED = ["uint16", "uint32", "uint64"]


def each(target, functions, *arrays):
    inputs = [te.placeholder(array.shape, array.dtype) for array in arrays]
    outputs = te.compute(arrays[0].shape, lambda i: [f(*[x[i] for x in inputs]) for f in functions])
    return run(target, [*inputs, *outputs], *arrays)


@on_both
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_float_functions(dtype, target):
    names = "sin cos tan exp2 expm1 log2 log1p ceil trunc sign isnan isinf".split()  # noqa: SIM905
    x = np.array(FLOATS, dtype)
    functions = [*(getattr(te, name) for name in names), lambda y: te.atan2(y, -2)]
    with np.errstate(all="ignore"):
        wanted = [*(getattr(np, name)(x) for name in names), np.arctan2(x, -2)]
    for found, expected in zip(each(target, functions, x), wanted, strict=True):
        np.testing.assert_allclose(found, expected, rtol=4 * np.finfo(dtype).eps, strict=True)


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint8", "uint64"])
def test_functions_of_integers(dtype):
    x = np.array([0, 1, 6, -1, -128]).astype(dtype)
    functions = [te.sign, te.ceil, te.trunc, te.isnan, te.isinf, te.popcount]
    counts = np.array([(int(n) % 256**x.itemsize).bit_count() for n in x], dtype)
    wanted = [np.sign(x), x, x, np.isnan(x), np.isinf(x), counts]
    for found, expected in zip(each(None, functions, x), wanted, strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


@on_both
@pytest.mark.parametrize("dtype", UNSIGNED)
def test_unsigned_arithmetic(dtype, target):
    top = int(np.iinfo(dtype).max)
    x = np.array([0, 1, 7, top // 2, top // 2 + 1, top - 1, top], dtype)
    functions = [
        lambda a, b: (a * (top - 2) + b) ^ (a >> 3),
        lambda a, b: a // (b | 1) + a % 10,
        lambda a, b: a < b,
        lambda a, b: a == top,
        lambda a, b: a > -1,
        lambda a, b: (a.astype("float64") / 4).astype(dtype),
    ]
    for found, function in zip(each(target, functions, x, x[::-1].copy()), functions):
        np.testing.assert_array_equal(found, function(x, x[::-1]), strict=True)


def test_uint64_and_signed_integers_compare_exactly():
    ends = [0, 1, 2**53, 2**53 + 1, 2**63 - 1]
    a = np.repeat(np.array([*ends, 2**63, 2**64 - 1], "uint64"), 7)
    b = np.tile(np.array([*ends, -1, -(2**63)], "int64"), 7)
    functions = [operator.lt, operator.ge, operator.eq, operator.ne, lambda a, b: b < a]
    for found, function in zip(each(None, functions, a, b), functions):
        np.testing.assert_array_equal(found, function(a, b))


@pytest.mark.parametrize("dtype", UNSIGNED)
def test_unsigned_scalars_indices_and_reductions(dtype):
    top = int(np.iinfo(dtype).max)
    X, s, k = te.placeholder((5,), dtype), te.scalar(dtype), te.reduce_axis((0, 5))
    Y = te.compute((), lambda: te.min(X[X[k]] + s, axis=k))
    kernel, x = ts.compile(ts.Workload([X, s, Y])), np.array([4, 4, 3, 1, 2], dtype)
    assert kernel(x, top - 4) == top - 3
    with pytest.raises(ValueError, match="must fit"):
        kernel(x, -1)
    with pytest.raises(IndexError):
        kernel(x + 1, 0)


def test_an_axis_that_may_be_negative_widens_a_uint32():
    X = te.placeholder((3,), "uint32")
    Y = te.compute((3,), lambda i: te.max(X[i], i - 1))
    assert run(None, [X, Y], np.full(3, 2**32 - 1, "uint32")).tolist() == [2**32 - 1] * 3


@pytest.mark.parametrize("name", ["sin", "cos", "tan", "atan2"])
def test_the_checker_follows_a_rounded_angle_over_peaks_and_poles(name):
    X = te.placeholder((4000,))
    function = (lambda a: te.atan2(a * 1e-3 - 30, -1)) if name == "atan2" else getattr(te, name)
    workload = ts.Workload([X, te.compute(X.shape, lambda i: function(X[i] * 0.1 * 10))])
    x = np.float32(np.pi / 2 * np.arange(17_000, 21_000))
    x[::2] = 30_000 + np.arange(-1000, 1000) / 512
    reference, result = Reference(workload, [x]), ts.compile(workload)(x)
    assert reference.mismatch(0, [result]) is None
    assert reference.mismatch(0, [result + np.float32(0.05)])
