"""Conversions to and from float16 and bfloat16 give NumPy's bits, on every level of CPU."""

import platform
import re
import subprocess

import numpy as np
import pytest
from native import TARGETS, evaluate, needs, on_each_runnable_target

import tunesmith as ts
from tunesmith import te
from tunesmith.ir.dtypes import HALVES
from tunesmith.targets.cpu.c_export.interface import header
from tunesmith.targets.cpu.c_export.object_file import object_file

on_each_half = pytest.mark.parametrize("half", sorted(HALVES))

MAIN = r"""
#include <stdio.h>
#include "casts.h"
enum { N = %d };
float x[N], back[N]; double y[N], wide[N]; uint16_t from_x[N], from_y[N];
#define PUT(a) fwrite(a, sizeof a, 1, stdout)
int main(void) {
    if (!fread(x, sizeof x, 1, stdin) || !fread(y, sizeof y, 1, stdin)) return 1;
    if (ts_casts(x, y, from_x, from_y, back, wide, NULL)) return 2;
    PUT(from_x), PUT(from_y), PUT(back), PUT(wide);
    return 0;
}
"""


def cast(array, dtype):
    with np.errstate(all="ignore"):
        return array.astype(dtype)


def every(half):
    return np.arange(1 << 16, dtype="uint16").view(half)


def hard_values(half, dtype):
    """Each value of a type, each tie between two of them, and the nearest numbers to those."""
    values = np.unique(cast(every(half), "float64"))
    finite = values[np.isfinite(values)]
    top = finite[-1] + (finite[-1] - finite[-2]) / 2
    ties = np.concatenate([(finite[1:] + finite[:-1]) / 2, [top, -top, 1e300, 1e-300, -0.0]])
    if "int" in dtype:
        limits = np.iinfo(dtype)
        ties = ties[(ties > limits.min) & (ties < limits.max) & (abs(ties) > 2)].astype(dtype)
        return np.concatenate([ties, ties + 1, ties - 1, np.array([limits.min, limits.max], dtype)])
    points = cast(np.concatenate([values, ties]), dtype)
    return np.concatenate([points, *(np.nextafter(points, end) for end in (-np.inf, np.inf))])


def assert_same_bits(found, expected):
    nan = np.isnan(cast(expected, "float64"))
    assert found.dtype == expected.dtype and np.array_equal(np.isnan(cast(found, "float64")), nan)
    bits = f"u{found.itemsize}"
    np.testing.assert_array_equal(found.view(bits)[~nan], expected.view(bits)[~nan])


@on_each_half
@on_each_runnable_target
@pytest.mark.parametrize("lanes", [1, 3, 8])
def test_every_value_and_every_tie(half, target, lanes):
    for dtype in ("float32", "float64", "int32", "uint32", "int64", "uint64"):
        x = hard_values(half, dtype)
        (found,) = evaluate([("cast", [0], half)], [x], lanes, target)
        assert_same_bits(found, cast(x, half))
    others = ["float32", "float64", *(HALVES - {half})]
    results = evaluate([("cast", [0], dtype) for dtype in others], [every(half)], lanes, target)
    for found, dtype in zip(results, others):
        assert_same_bits(found, cast(cast(every(half), "float32"), dtype))


@on_each_runnable_target
def test_a_carry_reaches_the_exponent(target):
    x = np.array([0.4999, 2047.6, 65519, 65520], "float32")
    (found,) = evaluate([("cast", [0], "float16")], [x], 4, target)
    assert found.tolist() == [0.5, 2048, 65504, np.inf]


def casts(half, length, target):
    x, y = te.placeholder((length,), "float32"), te.placeholder((length,), "float64")
    a, b = (te.compute((length,), lambda i, t=t: t[i].astype(half)) for t in (x, y))
    back = te.compute((length,), lambda i: a[i].astype("float32"))
    wide = te.compute((length,), lambda i: b[i].astype("float64"))
    return ts.compile(ts.Workload([x, y, a, b, back, wide]), target=target, database=None)


@on_each_half
@pytest.mark.parametrize("level", TARGETS)
def test_conversions_are_vectors_and_call_no_helper(half, level):
    assert not re.search(r"__(trunc|extend|gnu)", casts(half, 77, TARGETS[level]).assembly)
    x = te.placeholder((256,), half)
    workload = ts.Workload([x, te.compute(x.shape, lambda i: x[i] * 3)])
    assembly = ts.compile(workload, target=TARGETS[level], database=None).assembly
    assert re.search(r"mulps|fmul\s+v", assembly)
    assert not re.search(r"p(extr|insr)w|mulss|\.h\[", assembly)


@on_each_half
@pytest.mark.skipif(platform.machine() != "x86_64", reason="its compilers are those of x86-64")
@pytest.mark.parametrize(
    ("level", "compiler", "qemu"),
    [
        pytest.param("sse4", "cc", [], marks=needs("cc")),
        pytest.param(
            "neon",
            "aarch64-linux-gnu-gcc",
            ["qemu-aarch64", "-cpu", "cortex-a53"],
            marks=needs("aarch64-linux-gnu-gcc", "qemu-aarch64"),
        ),
    ],
)
def test_from_c(half, level, compiler, qemu, tmp_path):
    x, y = hard_values(half, "float32"), hard_values(half, "float64")
    binary = casts(half, len(x), TARGETS[level]).binary
    (tmp_path / "casts.o").write_bytes(object_file(binary, "casts"))
    (tmp_path / "casts.h").write_text(header(binary, "casts"))
    (tmp_path / "main.c").write_text(MAIN % len(x))
    command = [compiler, "-Werror", "-static", "main.c", "casts.o", "-pthread", "-lm", "-o", "main"]
    subprocess.run(command, cwd=tmp_path, check=True)
    data = subprocess.check_output([*qemu, "./main"], cwd=tmp_path, input=x.tobytes() + y.tobytes())
    a, b = cast(x, half), cast(y, half)
    for expected in (a, b, cast(a, "float32"), cast(b, "float64")):
        assert_same_bits(np.frombuffer(data[: expected.nbytes], expected.dtype), expected)
        data = data[expected.nbytes :]
