"""Expressions have NumPy's types and values, except where the manual says otherwise."""

import itertools
import math
import operator

import numpy as np
import pytest

from tunesmith import te
from tunesmith.errors import WorkloadError
from tunesmith.ir.dtypes import DTYPES
from tunesmith.ir.workload import Workload
from tunesmith.reference import evaluate

BINARY = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift"]
BINARY += ["and_", "or_", "xor", "lt", "le", "gt", "ge", "eq", "ne"]


def run(function, *arrays, length=6):
    """`function` of the elements of `arrays`, or of the axis if there are none."""
    inputs = [te.placeholder(array.shape, array.dtype) for array in arrays]
    length = len(arrays[0]) if arrays else length
    y = te.compute((length,), lambda i: function(*([x[i] for x in inputs] or [i])))
    return evaluate(Workload([*inputs, y]), list(arrays))[0]


def assert_same(found, expected):
    assert found.dtype == expected.dtype
    if found.dtype.kind == "f":
        np.testing.assert_allclose(found, expected, rtol=1e-6)
    else:
        np.testing.assert_array_equal(found, expected)


def assert_like_numpy(function, *arrays, numpy=None):
    try:
        with np.errstate(all="ignore"):
            expected = (numpy or function)(*arrays)
    except (TypeError, OverflowError, ValueError):
        with pytest.raises(WorkloadError):
            run(function, *arrays)
    else:
        assert_same(run(function, *arrays), expected)


def values(dtype, items=(-7, 0, 1, 100, -128, 3)):
    return np.array(items).astype(dtype)


@pytest.mark.parametrize("name", BINARY)
def test_operators_on_every_pair_of_types(name):
    for left, right in itertools.product(DTYPES, repeat=2):
        arrays = values(left), values(right, (2, 0, 5, 70, 1, 3))
        assert_like_numpy(getattr(operator, name), *arrays)


@pytest.mark.parametrize("name", BINARY)
def test_python_numbers_are_weak_and_numpy_scalars_are_not(name):
    function = getattr(operator, name)
    for dtype, number in itertools.product(DTYPES, (True, 3, 2.5, np.float64(2), np.int16(3))):
        array = values(dtype, (2, 0, 5, 7))
        if name != "pow" or dtype != "bool":  # NumPy's shortcuts for bool ** n vary by version
            assert_like_numpy(lambda x, n=number: function(x, n), array)
        assert_like_numpy(lambda x, n=number: function(n, x), array)


@pytest.mark.parametrize("dtype", DTYPES)
def test_unary_operators_and_selection(dtype):
    x, y = values(dtype), values("int16", (3, 2, 1, 0, -1, -2))
    for function in (operator.neg, operator.invert, operator.abs):
        assert_like_numpy(function, x)
    assert_like_numpy(te.max, x, y, numpy=np.maximum)
    assert_like_numpy(te.min, x, x[::-1].copy(), numpy=np.minimum)
    assert_like_numpy(
        lambda a: te.clip(a, 1, 5), x, numpy=lambda a: np.minimum(np.maximum(a, 1), 5)
    )
    assert_like_numpy(
        lambda a, b: te.if_then_else(b, a, 1), x, y, numpy=lambda a, b: np.where(b, a, 1)
    )


@pytest.mark.parametrize(
    ("function", "reference"),
    [
        (te.exp, math.exp),
        (te.log, math.log),
        (te.sqrt, math.sqrt),
        (te.tanh, math.tanh),
        (te.erf, math.erf),
        (te.rsqrt, lambda x: x**-0.5),
        (te.sigmoid, lambda x: 1 / (1 + math.exp(-x))),
    ],
)
def test_float_functions_are_never_narrower_than_float32(function, reference):
    for dtype, result in (("int8", "f4"), ("int16", "f4"), ("int32", "f8"), ("float32", "f4")):
        expected = np.array([reference(x) for x in (1, 2, 9)], result)
        assert_same(run(function, values(dtype, (1, 2, 9))), expected)


def test_rounding():
    x = np.array([-1.5, -0.5, 0.5, 1.5, 2.5, 2.7], "float32")
    assert_same(run(te.round, x), np.round(x))
    assert_same(run(te.floor, x), np.floor(x))
    assert_same(run(te.floor, values("int16")), values("int16"))


def test_axes_are_weak():
    i = np.arange(6)
    assert_same(run(lambda i: (i + 0.5) * 2), (2 * i + 1).astype("float32"))
    assert_same(run(lambda i: i / 4), (i / 4).astype("float32"))
    assert_same(run(te.sqrt), np.sqrt(i.astype("float32")))
    assert_same(run(lambda i: (i < 3) * 0.5), np.array([0.5] * 3 + [0] * 3, "float32"))
    assert_same(run(lambda i: (i - 5) // 3 * 10 + (i - 5) % 3), (i - 5) // 3 * 10 + (i - 5) % 3)
    assert_same(run(lambda i: 2**i + i**2), 2**i + i**2)
    assert_same(run(lambda i: i + te.const(1, "int8")), (i + 1).astype("int32"))
    assert_same(run(lambda i: i.astype("int64") + te.const(1, "int8")), i + 1)
    assert_same(
        run(lambda i: te.if_then_else(i < 1, 1, 0) * te.const(2.0)), values("f4", [2] + [0] * 5)
    )


def test_comparisons_with_weak_integers_are_exact():
    assert run(lambda x: x < 1000, values("int8")).all()
    assert run(lambda i: te.const(5, "int8") == i, length=300).sum() == 1


def test_casts_from_floats_saturate():
    x = np.array([-1e9, -3.9, 3.9, 1e9, np.nan, np.inf], "float32")
    assert run(lambda v: v.astype("int8"), x).tolist() == [-128, -3, 3, 127, 0, 127]
    assert run(lambda v: v.astype(bool), values("float32")).tolist() == [1, 0, 1, 1, 1, 1]


def test_a_negative_exponent_from_data_truncates():
    found = run(te.power, values("int32", (2, 1, -1, -1, 0)), values("int32", (-1, -5, -3, -2, -1)))
    assert found.tolist() == [0, 1, -1, 1, 0]


def test_all_and_any():
    assert run(lambda i: te.all(i > 0, i % 2, i < 5)).tolist() == [0, 1, 0, 1, 0, 0]
    assert run(lambda i: te.any(i == 0, i >= 4, False)).tolist() == [1, 0, 0, 0, 1, 1]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x > 0 else 0, "te.all"),
        (lambda x: 0 < x < 3, "te.if_then_else"),
        (lambda x: x + 1000, "out of range for int8"),
        (lambda x: x + "1", "not a str"),
        (lambda x: x**-1, "negative powers"),
        (lambda x: x.astype("longdouble"), "unsupported type"),
        (lambda x: x * 0.5 << 1, "not defined on float64"),
        (lambda x: te.const(x), "takes a number"),
    ],
)
def test_mistakes(function, message):
    with pytest.raises(WorkloadError, match=message):
        run(function, values("int8"))
