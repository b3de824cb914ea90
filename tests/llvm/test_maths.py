"""The vector functions stay within their error bounds, special values included."""

import numpy as np
import pytest
from native import TARGETS, elementwise, evaluate, on_each_runnable_target

from tunesmith.ir.operators import apply
from tunesmith.target import Target

ULPS = {"exp": 2.5, "log": 2, "tanh": 3, "sigmoid": 3, "erf": 2}

_SIZES = [0, 1e-45, 1e-40, 2**-126, 1e-20, 0.5, 1, 2, 2.5, 3, 4, 9, 87.4, 88.72283, 88.72284, 103.9]
_SIZES += [104, 1e4, 2**24 - 1, 2**24, 3.4028235e38, np.inf, np.nan]
SPECIAL = np.float32([sign * size for size in _SIZES for sign in (1.0, -1.0)])


def samples():
    rng = np.random.default_rng(0)
    any_bits = np.arange(0, 2**32, 65521).astype("uint32").view("float32")
    ranges = [rng.uniform(-size, size, 30_000).astype("float32") for size in (1.5, 5, 105)]
    return np.concatenate([SPECIAL, any_bits, *ranges])


def worst_ulps(result, name, operands):
    """The largest error against float64. Zeros, infinities and NaNs must be exact."""
    with np.errstate(all="ignore"):
        exact = apply(name, [x.astype("float64") for x in operands], "float64")
        rounded = exact.astype("float32")
    special = ~np.isfinite(rounded) | (exact == 0)
    np.testing.assert_array_equal(result[special], rounded[special])
    assert (np.signbit(result) == np.signbit(exact))[~np.isnan(exact)].all()
    exact = exact[~special]
    ulp = np.maximum(np.ldexp(1.0, np.frexp(exact)[1] - 24), 2.0**-149)
    return np.max(np.abs(result[~special] - exact) / ulp)


@on_each_runnable_target
@pytest.mark.parametrize("name", ULPS)
def test_error_bound(name, target):
    x = samples()
    [result] = evaluate([(name, [0], "float32")], [x], 16, target)
    assert worst_ulps(result, name, [x]) <= ULPS[name]


def test_values_that_users_count_on_are_exact():
    x = np.float32([0, np.inf, -np.inf, 1])
    cases = [(name, [0], "float32") for name in ULPS]
    exp, log, tanh, sigmoid, erf = evaluate(cases, [x], 4, Target.host())
    assert exp[:3].tolist() == [1, np.inf, 0]
    assert log[3] == 0
    assert tanh[:3].tolist() == erf[:3].tolist() == [0, 1, -1]
    assert sigmoid[:3].tolist() == [0.5, 1, 0]


@on_each_runnable_target
def test_power(target):
    rng = np.random.default_rng(0)
    wide = np.exp2(rng.uniform(-149, 127, 20_000)).astype("float32")
    bases = np.concatenate([wide, rng.uniform(0.5, 2, 20_000).astype("float32")])
    exponents = (rng.uniform(-155, 135, len(bases)) / np.log2(bases)).astype("float32")
    pairs = [grid.ravel() for grid in np.meshgrid(SPECIAL, SPECIAL)]
    operands = [np.concatenate(parts) for parts in zip(pairs, (bases, exponents))]
    [result] = evaluate([("power", [0, 1], "float32")], operands, 8, target)
    assert worst_ulps(result, "power", operands) <= 0.51


@pytest.mark.parametrize("exponent", np.float32([0.5, 2, 3, -1, 2.2]))
def test_power_with_a_literal_exponent(exponent):
    x = SPECIAL[-np.inf != SPECIAL]  # NumPy's own loops differ on its square root
    [result] = evaluate([("power", [0, exponent], "float32")], [x], 8, Target.host())
    np.testing.assert_allclose(result, apply("power", [x, exponent], "float32"), rtol=3e-7)


@on_each_runnable_target
def test_lane_count_does_not_change_a_bit(target):
    x = samples()
    cases = [*[(name, [0], "float32") for name in ULPS], ("power", [0, 1], "float32")]
    scalar, *vectors = (evaluate(cases, [x, x[::-1]], lanes, target) for lanes in (1, 13, 32))
    for vector in vectors:
        for one, many in zip(scalar, vector):
            same = (one.view("int32") == many.view("int32")) | (np.isnan(one) & np.isnan(many))
            assert same.all()


@pytest.mark.parametrize("lanes", [1, 3])
def test_float64(lanes):
    x = np.concatenate([SPECIAL, np.random.default_rng(0).uniform(-30, 30, 500)])
    arrays = [x, x[::-1]]
    cases = [*[(name, [0], "float64") for name in ULPS], ("power", [0, 1], "float64")]
    for (name, operands, _), result in zip(cases, evaluate(cases, arrays, lanes, Target.host())):
        expected = apply(name, [arrays[position] for position in operands], "float64")
        np.testing.assert_allclose(result, expected, rtol=1e-14, err_msg=name)


@pytest.mark.parametrize("isa", TARGETS)
def test_float32_calls_no_library(isa):
    cases = [*[(name, [0], "float32") for name in ULPS], ("power", [0, 1], "float32")]
    text = elementwise(cases, [np.zeros(64, "float32")] * 2, 32, TARGETS[isa]).assembly
    assert "\tcall" not in text
    assert "\tbl\t" not in text
    assert ("vscalefps" in text) == (isa == "avx512")
