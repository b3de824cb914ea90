"""The vector functions stay within their error bounds, special values included."""

import re

import numpy as np
import pytest
from native import TARGETS, elementwise, evaluate, on_each_runnable_target

from tunesmith import te
from tunesmith.ir.operators import apply
from tunesmith.ir.workload import Workload
from tunesmith.reference import Reference
from tunesmith.target import Target

ULPS = {
    "float32": {"exp": 2.5, "log": 2, "tanh": 3, "sigmoid": 3, "erf": 2, "power": 0.51},
    "float64": {"exp": 1.5, "log": 2, "tanh": 3, "sigmoid": 3, "erf": 2, "power": 1},
}
for bounds in ULPS.values():
    bounds |= {"exp2": 1.5, "expm1": 2.5, "log2": 3, "log1p": 2.5}
    bounds |= {"sin": 2, "cos": 2, "tan": 4, "atan2": 3}
BINARY = ("power", "atan2")
UNARY = [name for name in ULPS["float64"] if name not in BINARY]
# The floats that lie nearest to a multiple of pi/2
NEAREST = {"float32": 16367173 * 2.0**72, "float64": 6381956970095103 * 2.0**797}
WIDER = {"float32": np.float64, "float64": np.longdouble}
# Where exp leaves the normal floats, overflows and reaches 0, and where tanh and erf reach 1
EDGES = {
    "float32": [87.4, 88.72283, 88.72284, 103.9, 104, 4, 9],
    "float64": [708.4, 709.782712893384, 709.7827128933841, 745.13, 745.14, 5.9, 6, 19, 20],
}
in_each_type = pytest.mark.parametrize("dtype", ULPS)


def special(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny / 100, info.tiny, 1e-20, 0.5, 1 - info.epsneg, 1]
    sizes += [
        1 + info.eps,
        2,
        2.5,
        3,
        1e4,
        2 / info.eps - 1,
        2 / info.eps,
        info.max,
        np.inf,
        np.nan,
    ]
    return np.array([sign * size for size in sizes + EDGES[dtype] for sign in (1.0, -1.0)], dtype)


def samples(dtype, count=30_000):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    any_bits = np.frombuffer(rng.bytes(2 * count * info.bits // 8), dtype)
    denormals = np.exp2(rng.uniform(info.minexp - info.nmant, info.minexp, 500))
    near_one = 1 + rng.choice([-1, 1], 500) * np.exp2(rng.uniform(-info.nmant, -1, 500))
    ranges = [rng.uniform(-size, size, count) for size in (1.5, 6, 21, EDGES[dtype][4] + 1)]
    turns = np.concatenate([np.arange(3000), np.exp2(rng.uniform(8, 34, 3000))]).round()
    angles = [NEAREST[dtype], *turns * (np.pi / 2), *np.exp2(rng.uniform(-30, 34, count // 4))]
    others = np.concatenate([denormals, near_one, angles, *ranges]).astype(dtype)
    return np.concatenate([special(dtype), any_bits, others])


def power_samples(dtype, count=20_000):
    """Every pair of special values, and pairs whose results cover the whole range and more."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    lowest, highest = info.minexp - info.nmant, info.maxexp
    wide = np.exp2(rng.uniform(lowest, highest - 1, count))
    near_one = 1 + rng.choice([-1, 1], count) * np.exp2(rng.uniform(-info.nmant, -1, count))
    bases = np.concatenate([wide, near_one, rng.uniform(0.5, 2, count)]).astype(dtype)
    exponents = (rng.uniform(lowest - 6, highest + 7, len(bases)) / np.log2(bases)).astype(dtype)
    negative = -bases[::10], np.rint(exponents[::10])
    pairs = [grid.ravel() for grid in np.meshgrid(special(dtype), special(dtype))]
    return [np.concatenate(parts) for parts in zip(pairs, (bases, exponents), negative)]


def every_case(dtype):
    return [*[(name, [0], dtype) for name in UNARY], *[(name, [0, 1], dtype) for name in BINARY]]


def erf(x):
    """By a series with no cancelling terms, since NumPy has no erf for long doubles."""
    x = np.clip(x, -7, 7)
    square, series = x * x, 1
    for k in range(301, 1, -2):
        series = 1 + series * 2 * square / k
    return x * (series * np.exp(-square) / np.sqrt(np.arctan(x.dtype.type(1))))


def worst_ulps(result, name, operands):
    """The largest error against a wider type. Zeros, infinities and NaNs must be exact."""
    info, wider = np.finfo(result.dtype), WIDER[result.dtype.name]
    if np.finfo(wider).nmant <= info.nmant:
        pytest.skip("this platform has no float wider than float64")
    function = {"erf": erf, "sigmoid": lambda x: 1 / (1 + np.exp(-x))}.get(name)
    with np.errstate(all="ignore"):
        exact = (function or getattr(np, name))(*[x.astype(wider) for x in operands])
        rounded = exact.astype(result.dtype)
    special = ~np.isfinite(rounded) | (exact == 0)
    np.testing.assert_array_equal(result[special], rounded[special])
    assert (np.signbit(result) == np.signbit(exact))[~np.isnan(exact)].all()
    exact = exact[~special]
    ulp = np.ldexp(wider(1), np.frexp(exact)[1] - 1 - info.nmant)
    return np.max(np.abs(result[~special] - exact) / np.maximum(ulp, info.smallest_subnormal))


@on_each_runnable_target
@in_each_type
@pytest.mark.parametrize("name", UNARY)
def test_error_bound(name, dtype, target):
    x = samples(dtype)
    [result] = evaluate([(name, [0], dtype)], [x], 16, target)
    assert worst_ulps(result, name, [x]) <= ULPS[dtype][name]


@on_each_runnable_target
@in_each_type
def test_power(dtype, target):
    operands = power_samples(dtype)
    [result] = evaluate([("power", [0, 1], dtype)], operands, 8, target)
    assert worst_ulps(result, "power", operands) <= ULPS[dtype]["power"]


@on_each_runnable_target
@in_each_type
def test_atan2(dtype, target):
    y, x = power_samples(dtype, 3000)
    near = np.random.default_rng(0).normal(size=(2, 50_000)).astype(dtype)
    operands = [np.concatenate(parts) for parts in zip((y, x), (x, y), near)]
    [result] = evaluate([("atan2", [0, 1], dtype)], operands, 8, target)
    assert worst_ulps(result, "atan2", operands) <= ULPS[dtype]["atan2"]


@on_each_runnable_target
@in_each_type
def test_powers_of_two_and_their_logarithms_are_exact(dtype, target):
    info = np.finfo(dtype)
    exponents = np.arange(info.minexp - info.nmant, info.maxexp)
    arrays = [exponents.astype(dtype), np.ldexp(1.0, exponents).astype(dtype)]
    found = evaluate([("log2", [1], dtype), ("exp2", [0], dtype)], arrays, 4, target)
    np.testing.assert_array_equal(found, arrays)


@on_each_runnable_target
@in_each_type
def test_values_that_users_count_on_are_exact(dtype, target):
    x = np.array([0, np.inf, -np.inf, 1], dtype)
    exp, log, tanh, sigmoid, erf, *_ = evaluate(every_case(dtype), [x, x], 4, target)
    assert exp[:3].tolist() == [1, np.inf, 0]
    assert log[3] == 0
    assert tanh[:3].tolist() == erf[:3].tolist() == [0, 1, -1]
    assert sigmoid[:3].tolist() == [0.5, 1, 0]


@on_each_runnable_target
@in_each_type
def test_a_power_that_is_a_float_is_exact(dtype, target):
    """Users take `floor(10.0 ** k)` and `2.0 ** k` as whole numbers."""
    info = np.finfo(dtype)
    pairs = [(b, k) for b in range(-100, 101) for k in range(54) if abs(b**k) <= 2 << info.nmant]
    pairs += [(2, k) for k in range(info.minexp - info.nmant, info.maxexp)]
    triples = [(b, k, b**k) for b, k in pairs] + [(b * b, 0.5, b) for b in range(1000)]
    triples += [(x, 1, x) for x in np.random.default_rng(0).uniform(-100, 100, 1000)]
    x, y, expected = np.array(triples, dtype).T.copy()
    [result] = evaluate([("power", [0, 1], dtype)], [x, y], 4, target)
    np.testing.assert_array_equal(result, expected)


@in_each_type
@pytest.mark.parametrize("exponent", [0.5, 2, 3, -1, 2.2])
def test_power_with_a_literal_exponent(exponent, dtype):
    x, exponent = special(dtype), np.dtype(dtype).type(exponent)
    x = x[x != -np.inf]  # NumPy's own loops differ on its square root
    [result] = evaluate([("power", [0, exponent], dtype)], [x], 8, Target.host())
    expected = apply("power", [x, exponent], dtype)
    np.testing.assert_allclose(result, expected, rtol=2.5 * np.finfo(dtype).eps)


@on_each_runnable_target
@in_each_type
def test_lane_count_does_not_change_a_bit(dtype, target):
    x = samples(dtype, 5000)
    arrays, bits = [x, x[::-1]], f"i{x.itemsize}"
    scalar, *vectors = (evaluate(every_case(dtype), arrays, lanes, target) for lanes in (1, 13, 32))
    for vector in vectors:
        for one, many in zip(scalar, vector):
            same = (one.view(bits) == many.view(bits)) | (np.isnan(one) & np.isnan(many))
            assert same.all()


@in_each_type
@pytest.mark.parametrize("name", ULPS["float64"])
def test_the_checker_allows_the_whole_bound(name, dtype):
    operands = power_samples(dtype, 300) if name in BINARY else [samples(dtype, 300)]
    inputs = [te.placeholder(x.shape, dtype) for x in operands]
    y = te.compute(inputs[0].shape, lambda i: getattr(te, name)(*[x[i] for x in inputs]))
    reference = Reference(Workload([*inputs, y]), operands)
    [result] = evaluate([(name, list(range(len(inputs))), dtype)], operands, 4, Target.host())
    assert reference.mismatch(0, [result]) is None
    size, info = np.abs(result), np.finfo(dtype)
    ordinary = (size > info.tiny) & (size < info.max / 2)
    for sign in (1, -1):
        moved = result.copy()
        moved[ordinary] += sign * np.floor(ULPS[dtype][name]) * np.spacing(result[ordinary])
        assert reference.mismatch(0, [moved]) is None


@in_each_type
@pytest.mark.parametrize("isa", TARGETS)
def test_no_library_is_called_and_llvm_chooses_no_rounding(isa, dtype):
    kernel = elementwise(every_case(dtype), [np.zeros(16, dtype)] * 2, 16, TARGETS[isa])
    text = kernel.assembly
    assert "\tcall" not in text
    assert "\tbl\t" not in text
    assert ("vscalefp" in text) == (isa == "avx512")
    assert not re.search(r"\b(fmuladd|contract|fast|reassoc|afn|arcp)\b", kernel.llvm_ir)
