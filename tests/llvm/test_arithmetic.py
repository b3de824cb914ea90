"""Every operation gives NumPy's result, on every pair of awkward values."""

import re

import numpy as np
import pytest
from native import TARGETS, elementwise, evaluate, on_each_runnable_target

from tunesmith.ir.dtypes import DTYPES, HALVES, is_float
from tunesmith.ir.operators import COMPARISONS, OPERATORS, apply
from tunesmith.target import Target

COMPUTED = [dtype for dtype in DTYPES if dtype not in HALVES]
INTEGERS = [dtype for dtype in DTYPES if "int" in dtype]
NUMERIC = ["add", "sub", "mul", "floordiv", "mod", "min", "max", "neg", "abs"]
BITWISE = ["and", "or", "xor", "not"]


def awkward(dtype):
    if dtype == "bool":
        return np.array([False, True])
    rng = np.random.default_rng(0)
    if is_float(dtype):
        info = np.finfo(dtype)
        sizes = [0, 0.1, 0.5, 1, 1.5, 2.5, 3, 127, 127.5, 128, 129, 255.5, 256, 32767.5, 32769]
        sizes += [2**31 - 128, 2**31 - 1, 2**31, 2**31 + 1, 2**63 - 2**39, 2**63, 1e30]
        sizes += [65535.5, 2**32 - 256, 2**32 - 0.5, 2**32, 2**64 - 2**40, 2**64]
        sizes += [info.smallest_subnormal, info.max, np.inf, np.nan, *rng.uniform(0, 9, 6)]
        return np.array([sign * size for size in sizes for sign in (1.0, -1.0)], dtype)
    info = np.iinfo(dtype)
    small = np.array([*range(-9, 10), 15, 16, 31, 32, 33, 63, 64, 65]).astype(dtype)
    limits = np.array([info.min, info.min + 1, info.max - 1, info.max], dtype)
    return np.concatenate([small, limits, rng.integers(info.min, info.max, 12, dtype)])


def every_case(dtype):
    """The exact operations, on operands 0 and 1 and the condition 2."""
    if is_float(dtype):
        names = [*NUMERIC, "div", "floor", "ceil", "trunc", "round", "sqrt"]
    else:
        names = BITWISE if dtype == "bool" else [*NUMERIC, *BITWISE, "shl", "shr", "popcount"]
    return [
        *[(name, [0, 1][: OPERATORS[name].arity], dtype) for name in names],
        *[(name, [0, 1], "bool") for name in sorted(COMPARISONS)],
        *[("cast", [0], other) for other in DTYPES],
        ("select", [2, 0, 1], dtype),
    ]


def every_pair(dtype):
    a, b = (grid.ravel() for grid in np.meshgrid(awkward(dtype), awkward(dtype)))
    return [a, b, np.arange(len(a)) % 3 == 0]


def check(cases, arrays, lanes, target):
    for case, result in zip(cases, evaluate(cases, arrays, lanes, target)):
        name, operands, dtype = case
        expected = apply(name, [arrays[x] if type(x) is int else x for x in operands], dtype)
        if dtype == "bfloat16":  # whose NaN NumPy's test does not know
            result, expected = result.astype("float32"), expected.astype("float32")
        np.testing.assert_array_equal(result, expected, err_msg=str(case), strict=True)
        # Which of two zeros is the greater differs between NumPy's own loops.
        if is_float(dtype) and name not in ("min", "max"):
            zero = expected == 0
            assert (np.signbit(result[zero]) == np.signbit(expected[zero])).all(), case


@on_each_runnable_target
@pytest.mark.parametrize("lanes", [1, 5, 16])
@pytest.mark.parametrize("dtype", COMPUTED)
def test_operations_match_numpy(dtype, lanes, target):
    check(every_case(dtype), every_pair(dtype), lanes, target)


@pytest.mark.parametrize(("dtype", "lanes"), [("float32", 2), ("int32", 13), ("uint8", 64)])
def test_other_lane_counts(dtype, lanes):
    check(every_case(dtype), every_pair(dtype), lanes, Target.host())


@pytest.mark.parametrize("lanes", [1, 4])
@pytest.mark.parametrize("dtype", INTEGERS)
def test_literal_divisors_and_shifts(dtype, lanes):
    numbers = np.array([0, 1, 2, 3, 7, 64, 127, -1, -4]).astype(dtype)
    numbers = np.append(numbers, np.array(np.iinfo(dtype).max, dtype))
    names = ["floordiv", "mod", "shl", "shr"]
    cases = [(name, [0, number], dtype) for name in names for number in numbers]
    check(cases, [awkward(dtype)], lanes, Target.host())


@on_each_runnable_target
@pytest.mark.parametrize("lanes", [1, 8])
def test_nan_passes_through_an_extreme_with_a_literal(lanes, target):
    cases = [
        (name, operands, "float32")
        for name in ("min", "max")
        for number in np.float32([0, 6, -np.inf, np.nan])
        for operands in ([0, number], [number, 0])
    ]
    check(cases, [awkward("float32")], lanes, target)


@on_each_runnable_target
def test_fma_rounds_once_where_the_instruction_exists(target):
    x, c = np.float32([1 + 2**-12]), np.float32([-1 - 2**-11])
    [result] = evaluate([("fma", [0, 0, 1], "float32")], [x, c], 4, target)
    assert result[0] == (2**-24 if target.isa.fma else 0)


def assembly(case, target):
    lanes = target.vector_bytes // 4
    return elementwise([case], [np.zeros(1024, "float32")], lanes, target).assembly


@pytest.mark.parametrize("isa", TARGETS)
def test_relu_is_one_instruction(isa):
    text = assembly(("max", [0, np.float32(0)], "float32"), TARGETS[isa])
    assert len(re.findall(r"maxps|fmax", text)) == 1
    assert not re.search(r"cmp\w*ps|blend|fcm", text)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32"])
@pytest.mark.parametrize("isa", ["sse4", "avx2", "avx512"])
def test_saturating_casts_stay_vectorised(isa, dtype):
    text = assembly(("cast", [0], dtype), TARGETS[isa])
    assert "cvttps2dq" in text
    assert "cvttss2si" not in text


@pytest.mark.parametrize("isa", ["avx512", "neon"])
@pytest.mark.parametrize("dtype", COMPUTED)
def test_operations_compile_for_other_cpus(dtype, isa):
    kernel = elementwise(every_case(dtype), every_pair(dtype), 5, TARGETS[isa])
    assert kernel.binary.object_code
