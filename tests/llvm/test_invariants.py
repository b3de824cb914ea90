"""Work that leaves a loop gives the same bits, and stays in where the loop would change it."""

import numpy as np
import pytest
from native import on_each_runnable_target

import tunesmith as ts
from tunesmith import te


def rows_over_divisors(rows, width, target):
    X, D = te.placeholder((rows, width), name="X"), te.placeholder((rows,), name="D")
    Y = te.compute(X.shape, lambda i, j: X[i, j] / D[i], name="Y")
    sch = ts.Schedule(ts.Workload([X, D, Y]), target=target)
    sch.vectorize(sch.split(sch.get_loops("Y")[1], [None, 16])[1])
    return ts.build(sch)


def assert_divides_exactly(x, d, target):
    found = rows_over_divisors(*x.shape, target)(x, d)
    with np.errstate(all="ignore"):
        expected = x / d[:, None]
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.isnan(found), ~numbers)
    np.testing.assert_array_equal(found.view("u4")[numbers], expected.view("u4")[numbers])


@on_each_runnable_target
def test_division_by_a_steady_divisor_is_exact_at_every_scale(target):
    rng = np.random.default_rng(0)

    def floats(exponents, shape):
        bits = rng.integers(0, 1 << 32, shape, "u4") & 0x807FFFFF
        return (bits | exponents.astype("u4") << 23).view("f4")

    # The lanes of a vector share an exponent, so that no lane sends the others to the slow path.
    exponents = np.arange(256)
    x = floats(exponents.repeat(16), (512, 4096))
    assert_divides_exactly(x, floats(exponents.repeat(2), 512), target)


@on_each_runnable_target
def test_division_by_a_steady_divisor_is_exact_for_awkward_values(target):
    info = np.finfo("f4")
    sizes = [0, 1, 3, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal, 2 - 2.0**-23]
    values = np.array([sign * size for size in sizes for sign in (1.0, -1.0)], "f4")
    assert_divides_exactly(np.tile(values.repeat(16), (len(values), 1)), values, target)


@on_each_runnable_target
def test_the_hardest_divisor_is_exact_for_every_significand(target):
    x = (np.arange(1 << 23, dtype="u4") | 127 << 23).view("f4")
    assert_divides_exactly(x[None], np.array([2 - 2.0**-23], "f4"), target)


def test_the_reciprocal_is_taken_once_for_a_row():
    text = rows_over_divisors(4, 64, ts.Target(cpu="skylake-avx512")).llvm_ir
    outer, inner = (n for n in range(len(text)) if text.startswith("phi i64", n))
    assert outer < text.index("fdiv float") < inner


@on_each_runnable_target
@pytest.mark.parametrize("depth", [0, 1])
def test_a_divisor_that_a_loop_writes_is_read_inside_it(target, depth):
    X, D = te.placeholder((3, 5, 64), name="X"), te.placeholder((3, 5), name="D")
    S = te.compute(D.shape, lambda i, j: D[i, j] + 1, name="S")
    Y = te.compute(X.shape, lambda i, j, k: X[i, j, k] / te.sqrt(S[i, j]), name="Y")
    sch = ts.Schedule(ts.Workload([X, D, Y]), target=target)
    loops = sch.get_loops("Y")
    sch.vectorize(sch.split(loops[2], [None, 16])[1])
    sch.compute_at("S", loops[depth])  # At depth 1 its one element has the same place throughout.
    x, d = (np.random.default_rng(0).random(b.shape, "f4") for b in (X, D))
    np.testing.assert_array_equal(ts.build(sch)(x, d), x / np.sqrt(d + 1)[..., None])


def test_the_outer_loops_share_of_an_address_is_frozen_ahead_of_the_inner_loop():
    text = rows_over_divisors(4, 256, ts.Target(cpu="haswell")).llvm_ir
    outer, inner = (n for n in range(len(text)) if text.startswith("phi i64", n))
    assert text.count("freeze i64") == 1
    assert outer < text.index("freeze i64") < inner


def test_stores_to_a_register_tile_do_not_repeat_the_loads_of_other_memory():
    A, B = te.placeholder((4, 100), name="A"), te.placeholder((100, 8), name="B")
    k = te.reduce_axis((0, 100))
    P = te.compute(B.shape, lambda r, j: B[r, j] * 2, name="P")
    C = te.compute((4, 8), lambda i, j: te.sum(A[i, k] * P[k, j], axis=k), name="C")
    sch = ts.Schedule(ts.Workload([A, B, C]))
    i, j, r = sch.get_loops("C")
    tile, rows = sch.split(i, [1, 4])
    sch.reorder(tile, r, j, rows)
    sch.unroll(rows)
    sch.unroll(j)
    sch.accumulate_at("C", tile)
    kernel = ts.build(sch)
    # B once, the 4 and 8 operands of a step, and each sum to update it and to write it out.
    assert kernel.llvm_ir.count("load float") == 1 + 4 + 8 + 2 * 32
    a, b = (np.random.default_rng(0).random(x.shape, "f4") for x in (A, B))
    np.testing.assert_allclose(kernel(a, b), a @ (b * 2), rtol=1e-5)
