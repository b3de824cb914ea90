"""`rfactor`: the shape of the partial results, every reducer, and what is refused."""

import math

import pytest
from fuzz.harness import check
from scheduling import blocks, extents, matmul, refused, rows, schedule_of

from tunesmith import te

XOR = te.comm_reducer(lambda a, b: a ^ b, lambda dtype: 0)
SPAN = te.comm_reducer(
    lambda a, b: (te.min(a[0], b[0]), te.max(a[1], b[1])), lambda *_: (math.inf, -math.inf)
)
REDUCERS = {
    **{name: getattr(te, name) for name in ("sum", "min", "max", "argmax", "argmin")},
    "prod": lambda x, axis: te.prod(x.astype("int32") | 1, axis=axis),
    "own": lambda x, axis: XOR(x.astype("int32"), axis=axis),
    "tuple": lambda x, axis: SPAN((x, x + 1), axis=axis),
}


@pytest.mark.parametrize("piece", [0, 1])
@pytest.mark.parametrize("name", REDUCERS)
def test_every_reducer_under_an_inexact_split(name, piece):
    sch = rows(REDUCERS[name], 3, 22)
    loop = sch.split(sch.get_loops(sch.get_block(0))[1], [None, 4])[piece]
    sch.rfactor(loop, piece)
    (sch.parallel, sch.vectorize)[piece](loop)
    check(sch, seed=4 * piece)


@pytest.mark.parametrize(
    ("axis", "shape"),
    [(0, (4, 6, 5)), (-3, (4, 6, 5)), (1, (6, 4, 5)), (2, (6, 5, 4)), (-1, (6, 5, 4))],
)
def test_the_new_axis_goes_where_it_is_asked_to(axis, shape):
    sch = matmul(6, 5, 128)
    block = sch.get_block("C")
    *_, last = sch.split(sch.get_loops(block)[2], [4, 8, 4])
    partials = sch.get(sch.rfactor(last, axis))
    assert (partials.name, partials.writes[0].shape) == ("C_rf", shape)
    assert not sch.get(last).is_reduction
    assert sch.get(block).reads == partials.writes
    assert extents(sch, block) == [6, 5, 4]
    check(sch)


def test_one_of_two_reduce_axes_and_then_the_other():
    A, i, j = te.placeholder((16, 256, 256)), te.reduce_axis((0, 256)), te.reduce_axis((0, 256))
    B = te.compute((16,), lambda b: te.sum(A[b, i, j] * A[b, i, j], axis=[i, j]), name="B")
    sch = schedule_of(A, B)
    _, outer, inner = sch.get_loops("B")
    sch.rfactor(inner, 1)
    assert blocks(sch)["B_rf"].writes[0].shape == (16, 256)
    sch.rfactor(sch.split(outer, [None, 100])[0], 0)
    assert blocks(sch)["B_rf_rf"].writes[0].shape == (3, 16, 256)
    check(sch)


def test_refusals():
    sch = matmul(4, 4, 16)
    i, _, k = sch.get_loops("C")
    outer, middle, inner = sch.split(k, [2, 2, 4])
    for axis in 3, -4:
        with refused(sch, "^rfactor on block 'C': .*from -3 to 2"):
            sch.rfactor(inner, axis)
    sch.unroll(inner)
    for loop in i, inner:
        with refused(sch, "not a serial reduce loop; the legal loops are k_0, k_1$"):
            sch.rfactor(loop, 0)
    sch.compute_at(sch.cache_read("C", 0, "local"), outer)
    with refused(sch, "other blocks lie in its reduce loops"):
        sch.rfactor(middle, 0)
