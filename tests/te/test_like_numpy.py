"""Random expressions of mixed types, numbers and axes, compiled and compared with NumPy itself.

The reference evaluator takes its types from `te`, so it cannot tell when those are wrong. The model
here is NumPy's own operations, and the differences that the manual lists.
"""

import operator
import random
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest

import tunesmith as ts
from tunesmith import te

LENGTH = 300  # past the range of a byte
DTYPES = ("bool", "int8", "uint8", "int16", "int32", "int64", "float32", "float64")
DTYPES += ("uint16", "uint32")
INTEGERS = (0, 1, 2, 3, -1, -5, 100, 127, 255, 300, 1000, 70_000, 2**31, -(2**40))
FLOATS = (0.5, 0.1, -2.5, 1 / 3, 1e-3, 1e30, -1e300, 1e-50, np.inf)
ARITHMETIC = [getattr(operator, name) for name in ["add", "sub", "mul", "floordiv", "mod"]]
BITWISE = [operator.and_, operator.or_, operator.xor]
COMPARISONS = [operator.lt, operator.ge, operator.eq]
# It has no fused multiply-add, so every operation rounds as NumPy's does.
TARGET = ts.Target(cpu="nehalem") if ts.Target(cpu="nehalem").runs_here else None


@dataclass
class Term:
    """An expression and its value: an array, a Python number, or a function of a float type."""

    expression: Any
    value: Any
    weak: bool = False

    @property
    def is_weak_float(self):
        return callable(self.value)

    def at(self, dtype):
        """The value for an operation in `dtype`. Python's own numbers are left to NumPy."""
        if self.is_weak_float:
            return self.value(dtype)
        axes = self.weak and isinstance(self.value, np.ndarray)
        return self.value.astype(dtype) if axes else self.value


def kind(term):
    return "f" if term.is_weak_float else np.asarray(term.value).dtype.kind


def joined(function, numpy, a, b):
    """The term of an operation on two others."""
    if not any(isinstance(x.expression, te.value.Symbolic) for x in (a, b)):
        a = Term(te.const(a.expression), a.value, weak=True)
        if isinstance(a.value, float):
            a.value = lambda dtype, number=a.value: np.full(LENGTH, number).astype(dtype)
        else:
            a.value = np.full(LENGTH, a.value)
    expression, typed = function(a.expression, b.expression), [x for x in (a, b) if not x.weak]
    floats = "f" in (kind(a), kind(b)) or numpy is operator.truediv
    if not typed and floats:
        return Term(expression, lambda dtype: numpy(a.at(dtype), b.at(dtype)), weak=True)
    if not typed:
        return Term(expression, numpy(a.value, b.value), weak=True)
    dtype, other = typed[0].value.dtype, b if a is typed[0] else a
    if other.is_weak_float:
        dtype = np.promote_types(dtype, "float32")
    elif other.weak and isinstance(other.value, np.ndarray) and dtype.kind != "f":
        exact = numpy(a.value, b.value)  # NumPy's own, with the axis as int64
        fits = np.abs(other.value).max() < 2**31
        if exact.dtype.kind == "i" and expression.dtype != "int64":
            held = exact.astype(expression.dtype)
            assert (dtype in ("int32", "uint32") and fits) or (held == exact).all(), (
                "a weak integer wraps"
            )
            exact = held
        return Term(expression, exact)
    return Term(expression, numpy(a.at(dtype), b.at(dtype)))


def draw(rng, leaves, depth):
    if not depth or rng.random() < 0.15:
        number = rng.choice(rng.choice([INTEGERS, FLOATS]))
        return rng.choice([Term(number, number, weak=True), leaves[0], rng.choice(leaves[1:])])
    a, b = draw(rng, leaves, depth - 1), draw(rng, leaves, depth - 1)
    choice = rng.random()
    if choice < 0.2:
        test = rng.choice(leaves[1:])
        return joined(
            lambda x, y: te.if_then_else(test.expression > 0, x, y),
            lambda x, y: np.where(test.value > 0, x, y),
            *(a, b),
        )
    if choice < 0.3:
        return joined(*rng.choice([(te.max, np.maximum), (te.min, np.minimum)]), a, b)
    if choice < 0.4 and a.weak:
        if isinstance(a.value, int | float):
            a = Term(a.expression, np.full(LENGTH, a.value), weak=True)
        return Term(te.sqrt(a.expression), lambda dtype: np.sqrt(a.at(dtype)), weak=True)
    options = [*ARITHMETIC, operator.truediv, operator.add, operator.mul]
    options += BITWISE * ("f" not in (kind(a), kind(b))) + COMPARISONS * (not (a.weak and b.weak))
    function = rng.choice(options)
    return joined(function, function, a, b)


def samples(rng, dtype):
    if dtype == "bool":
        return rng.random(LENGTH) < 0.5
    if dtype[0] == "f":
        limits = np.finfo(dtype)
        special = [np.nan, np.inf, -np.inf, limits.max, limits.min, limits.tiny / 8]
        ordinary = rng.normal(size=LENGTH) * 10.0 ** rng.integers(-2, 4, LENGTH)
    else:
        limits = np.iinfo(dtype)
        special = [limits.min, limits.max, 0, 1]
        ordinary = rng.integers(max(limits.min, -500), min(limits.max, 500), LENGTH)
    values = ordinary.astype(dtype)
    values[rng.permutation(LENGTH)[:36]] = np.resize(np.array(special, dtype), 36)
    return values


@pytest.mark.skipif(TARGET is None, reason="needs an x86 CPU")
@pytest.mark.parametrize("seed", range(12))
def test_random_expressions(seed):
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    arrays = [samples(numbers, dtype) for dtype in DTYPES]
    inputs = [te.placeholder((LENGTH,), dtype) for dtype in DTYPES]
    outputs, expected = [], []

    def body(i):
        leaves = [Term(i, np.arange(LENGTH), weak=True)]
        leaves += [Term(x[i], array) for x, array in zip(inputs, arrays)]
        term = draw(rng, leaves, rng.randint(1, 3))
        value = term.value("float32") if term.is_weak_float else term.value
        expected.append(np.float32(value) if type(value) is float else np.asarray(value))
        return term.expression

    while len(outputs) < 60:
        try:
            with np.errstate(all="ignore"):
                outputs.append(te.compute((LENGTH,), body))
        except ts.WorkloadError as error:  # NumPy refuses these too.
            assert "is out of range for" in str(error) or "not defined on bool" in str(error)
    found = ts.build(ts.Workload(inputs + outputs), TARGET)(*arrays)
    for number, (actual, wanted) in enumerate(zip(found, expected, strict=True)):
        wanted = np.broadcast_to(wanted, LENGTH)
        np.testing.assert_array_equal(actual, wanted, f"expression {number}", strict=True)
