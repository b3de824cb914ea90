"""Schedules that once went wrong, each cut down to its cause."""

import math

import numpy as np
import pytest
from fuzz.harness import check

import tunesmith as ts
from tunesmith import te


def schedule_of(*tensors):
    return ts.Schedule(ts.Workload(tensors), target=ts.Target(cpu="nehalem", threads=2))


def test_a_guard_on_the_lane_does_not_bound_an_inner_loop():
    A = te.placeholder((10,), name="A")
    sch = schedule_of(A, te.compute((10,), lambda i: A[i] + 1, name="B"))
    outer, _ = sch.split(*sch.get_loops("B"), [None, 7])
    sch.vectorize(outer)
    check(sch)


@pytest.mark.parametrize("vectorize", [False, True])
def test_inlining_keeps_the_check_of_an_index_that_the_producer_ignores(vectorize):
    A, rows = te.placeholder((4,), name="A"), te.placeholder((2,), "int32", name="rows")
    B = te.compute((3, 4), lambda i, j: A[j] * 2, name="B")
    sch = schedule_of(A, rows, te.compute((4, 2), lambda j, i: B[rows[i], j], name="C"))
    sch.compute_inline("B")
    if vectorize:
        sch.vectorize(sch.get_loops("C")[-1])
    kernel, a = ts.build(sch), np.arange(4, dtype="float32")
    assert kernel(a, np.array([2, -3], "int32")).tolist() == [[0, 0], [2, 2], [4, 4], [6, 6]]
    with pytest.raises(IndexError):
        kernel(a, np.array([0, 3], "int32"))


def test_a_fold_of_lanes_that_are_all_masked_keeps_its_total():
    A, k = te.placeholder((5, 4), name="A"), te.reduce_axis((0, 4), name="k")
    B = te.compute((5,), lambda i: te.max(te.if_then_else(k < i - 1, A[i, k], -math.inf), axis=k))
    sch = ts.Schedule(ts.Workload([A, B]))
    rows, terms = sch.get_loops(sch.get_block(0))
    sch.split(rows, [None, 8])
    sch.vectorize(terms)
    check(sch)


def test_a_shorter_block_does_not_cut_the_loop_that_it_shares():
    A = te.placeholder((16, 4), name="A")
    B = te.compute(A.shape, lambda i, j: A[i, j] + 1, name="B")
    C = te.compute((18, 4), lambda i, j: te.if_then_else(i < 16, A[i, j], 1), name="C")
    sch = schedule_of(A, B, C)
    with pytest.raises(ts.ScheduleError, match="do not step through"):
        sch.compute_with("B", sch.get_loops("C")[0])


@pytest.mark.parametrize("reduce", [te.sum, te.argmin])
def test_a_tile_of_one_cell_is_stored_from_the_one_lane_that_is_on(reduce):
    A = te.placeholder((3, 3), "int32", name="A")
    k = te.reduce_axis((0, 3), name="k")
    sch = schedule_of(A, te.compute((3,), lambda i: reduce(A[i, k], axis=k), name="B"))
    rows, terms = sch.get_loops(sch.get_block(0))
    lanes, rest = sch.split(rows, [4, 5])
    sch.reorder(rest, terms, lanes)
    sch.accumulate_at(sch.get_block(0), rest)
    sch.vectorize(lanes)
    check(sch)
