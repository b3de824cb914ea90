"""Special values, huge offsets and partial vectors, through each way of lowering a loop."""

import ctypes
import mmap
import re

import numpy as np
import pytest
from native import on_each_runnable_target
from scheduling import rows, schedule_of

import tunesmith as ts
from tunesmith import te
from tunesmith.dlight import default_schedule

NAN, INF = np.nan, np.inf


def lanes_across_rows(sch, i, k):
    sch.reorder(k, i)
    sch.vectorize(i)


def lanes_along_a_row(sch, i, k):
    sch.vectorize(sch.split(k, [None, 4])[1])


def lanes_of_partials(sch, i, k):
    _, lanes = sch.split(k, [None, 4])
    sch.rfactor(lanes, -1)
    sch.vectorize(lanes)


def accumulator(sch, i, k):
    (i0, i1), (k0, k1) = sch.split(i, [None, 4]), sch.split(k, [None, 2])
    sch.reorder(k0, i0, k1, i1)
    sch.accumulate_at("B", i0)
    sch.vectorize(i1)


def threads_and_unrolling(sch, i, k):
    sch.parallel(i)
    sch.unroll(k)


WAYS = [lanes_across_rows, lanes_along_a_row, lanes_of_partials, accumulator, threads_and_unrolling]


@on_each_runnable_target
@pytest.mark.parametrize("way", [None, *WAYS])
def test_a_maximum_keeps_nan_and_takes_no_zero_from_a_tail(way, target):
    a = np.full((6, 7), -INF, "float32")
    a[0, :2], a[1, :2], a[2, 6], a[3], a[4, 3] = (NAN, 1), (2, NAN), NAN, -5, INF
    sch = rows(te.max, 6, 7, target=target)
    if way:
        way(sch, *sch.get_loops("B"))
    np.testing.assert_array_equal(ts.build(sch)(a), [NAN, NAN, NAN, -5, INF, -INF])


@on_each_runnable_target
@pytest.mark.parametrize("relu", [lambda x: te.max(x, 0), lambda x: te.max(0, x)])
def test_relu_keeps_nan(relu, target):
    A = te.placeholder((19,))
    workload = ts.Workload([A, te.compute((19,), lambda i: relu(A[i]))])
    a = np.resize(np.array([NAN, -1, 2], "float32"), 19)
    for kernel in ts.build(workload, target), ts.build(default_schedule(workload, target)):
        np.testing.assert_array_equal(kernel(a), np.maximum(a, 0))


@on_each_runnable_target
def test_softmax_of_extreme_values(target):
    a = np.random.default_rng(0).normal(size=(3, 37)).astype("float32")
    a[0, :3], a[1, -2:], a[2, :2] = (1e4, -1e4, -INF), (-1e4, -INF), 1e4
    powers = np.exp(a - a.max(1, keepdims=True))
    workload = ts.ops.softmax(3, 37)
    for kernel in ts.build(workload, target), ts.build(default_schedule(workload, target)):
        np.testing.assert_allclose(kernel(a), powers / powers.sum(1, keepdims=True), rtol=1e-5)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("cpu", ["haswell", "skylake-avx512"])
def test_offsets_past_two_to_the_31_are_64_bits_wide(cpu, transposed):
    step, target = -1 if transposed else 1, ts.Target(cpu=cpu)
    A = te.placeholder((1 << 17, 1 << 17), "uint8")
    workload = ts.Workload([A, te.compute(A.shape, lambda i, j: A[(i, j)[::step]] + 1)])
    for kernel in ts.build(workload, target), ts.build(default_schedule(workload, target)):
        offsets = re.findall(r"getelementptr .*, (?:<\d+ x )?(i\d+)>? ", kernel.llvm_ir)
        assert set(offsets) == {"i64"}
        assert not re.search(r"trunc (<\d+ x )?i64", kernel.llvm_ir)


def before_a_closed_page(values):
    """A copy of an array that ends where memory does, so that one access too many is a crash."""
    memory = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), "uint8")
    closed = ctypes.c_void_p(memory.ctypes.data + mmap.PAGESIZE)
    assert ctypes.CDLL(None).mprotect(closed, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    array = memory[mmap.PAGESIZE - values.nbytes : mmap.PAGESIZE].view(values.dtype)
    array[:] = values
    return array


@on_each_runnable_target
@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize(("length", "lanes", "stride"), [(2, 4, 1), (19, 16, 1), (11, 8, 2)])
def test_lanes_out_of_range_touch_no_memory(length, lanes, stride, dtype, target):
    A = te.placeholder((stride * (length - 1) + 1,), dtype)
    padded = lambda i: te.if_then_else(i + 1 < length, A[stride * (i + 1)], 7)  # noqa: E731
    B = te.compute((length,), lambda i: A[stride * i] + padded(i), name="B")
    sch = schedule_of(A, B, target=target)
    sch.vectorize(sch.split(*sch.get_loops("B"), [None, lanes])[1])
    a = before_a_closed_page(np.arange(A.shape[0], dtype=dtype))
    out = before_a_closed_page(np.zeros(length, dtype))
    ts.build(sch)(a, out=out, copy=False)
    np.testing.assert_array_equal(out, a[::stride] + np.append(a[stride::stride], 7))
