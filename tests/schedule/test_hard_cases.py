"""Small schedules of the kinds that have made other compilers give wrong answers.

`check` compares with the reference on poisoned memory with guard zones, runs the checking
interpreter where that is quick, and replays the trace.
"""

import itertools

import numpy as np
import pytest
from fuzz.harness import check
from scheduling import blocks, chain, loops, matmul, refused, replayed, rows, schedule_of

import tunesmith as ts
from tunesmith import te


def ones(*shape, dtype="float32"):
    return np.ones(shape, dtype)


# Splits, orders and kinds of loop


def test_a_write_cache_after_an_inexact_split_writes_nothing_behind():
    sch = schedule_of(te.compute((28,), lambda i: te.const(1, "int32"), name="X"))
    outer, _ = sch.split(*sch.get_loops("X"), [None, 16])
    copy = sch.cache_write("X", 0, "local")
    check(sch)
    sch.reverse_compute_at(copy, outer)
    check(sch)
    assert ts.build(sch)().tolist() == [1] * 28


def test_an_inexact_split_of_a_block_placed_in_an_inexact_split():
    sch = chain(48)
    outer, _ = sch.split(*sch.get_loops("C"), [None, 32])
    sch.compute_at("B", outer)
    sch.split(sch.get_loops("B")[-1], [None, 10])
    check(sch)


@pytest.mark.parametrize("factors", [[-2, -64], [0, None], [None, None], [4, 4], [], [1.5, None]])
def test_bad_factors(factors):
    sch = chain(128)
    (loop,) = sch.get_loops("B")
    with refused(sch, "split on block 'B'"):
        sch.split(loop, factors)


def test_a_unit_piece_of_a_reduce_loop_still_reduces():
    sch = rows(te.min, 1, 2)
    _, k = sch.get_loops("B")
    sch.split(k, sch.sample_perfect_tile(k, 2, decision=[1, 2]))
    (position,) = sch.trace.decisions
    for decision in [1, 2], [2, 1]:
        other = replayed(sch.trace.with_decision(position, decision), sch)
        pieces = loops(other, "B")[1:]
        assert [(p.extent, p.is_reduction) for p in pieces] == [(n, True) for n in decision]
        check(other)


def test_a_reduce_loop_is_never_parallel_and_no_loop_is_ordered_twice():
    sch = matmul(8, 8, 8)
    i, _, k = sch.get_loops("C")
    with refused(sch, "race"):
        sch.parallel(k)
    with refused(sch, "twice"):
        sch.reorder(k, i, i)
    for piece in sch.split(k, [2, 1, 4]):
        with refused(sch, "race"):
            sch.parallel(piece)


@pytest.mark.parametrize("primitive", ["parallel", "vectorize"])
def test_marking_a_loop_outside_a_guard(primitive):
    sch = chain(128, 128)
    i, j = sch.get_loops("B")
    outer, _ = sch.split(j, [13, 10])
    getattr(sch, primitive)(outer if primitive == "parallel" else i)
    check(sch)


# Placing and inlining


def test_a_placed_producer_stops_at_the_edge_that_a_condition_guards():
    A = te.placeholder((16,), name="A")
    B = te.compute((16,), lambda i: A[i], name="B")
    C = te.compute((16,), lambda j: te.if_then_else(j < 15, te.max(B[j], B[j + 1]), B[j]), "C")
    sch = schedule_of(A, C)
    sch.compute_at("B", *sch.get_loops("C"))
    check(sch)
    assert ts.build(sch)(np.arange(16, dtype="float32")).tolist() == [*range(1, 16), 15]


@pytest.mark.parametrize("size", [5, 224])
@pytest.mark.parametrize("place", range(4))
def test_a_copy_at_each_loop_of_a_padded_pool(place, size):
    def pad(y, x):
        inside = te.all(y >= 1, y <= size, x >= 1, x <= size)
        return te.if_then_else(inside, copy[y - 1, x - 1], 0.0)

    A = te.placeholder((size, size), name="A")
    copy = te.compute(A.shape, lambda y, x: A[y, x], name="copy")
    padded = te.compute((size + 2, size + 2), pad, name="padded")
    a, b = te.reduce_axis((0, 3), name="a"), te.reduce_axis((0, 3), name="b")
    pool = te.compute(A.shape, lambda y, x: te.max(padded[y + a, x + b], axis=[a, b]), name="pool")
    sch = schedule_of(A, pool)
    sch.compute_inline("padded")
    sch.compute_at("copy", sch.get_loops("pool")[place])
    check(sch)


def fork():
    A = te.placeholder((8,), name="A")
    B = te.compute((8,), lambda i: A[i] * 2, name="B")
    C, D = te.compute((8,), lambda i: B[i] + 1, "C"), te.compute((8,), lambda i: B[i] + 2, "D")
    return schedule_of(A, C, D)


@pytest.mark.parametrize(("host", "other"), ["CD", "DC"])
def test_a_producer_stays_outside_one_of_its_two_consumers(host, other):
    sch = fork()
    (loop,) = sch.get_loops(host)
    with refused(sch, f"consumer '{other}' lies outside"):
        sch.compute_at("B", loop)


def test_a_consumer_cannot_move_ahead_of_its_other_producer():
    A = te.placeholder((8,), name="A")
    B, C = te.compute((8,), lambda i: A[i] * 2, "B"), te.compute((8,), lambda i: A[i] + 1, "C")
    sch = schedule_of(A, te.compute((8,), lambda i: B[i] + C[i], name="D"))
    (early,), (late,) = (sch.get_loops(name) for name in list(blocks(sch))[:2])
    with refused(sch, "before its producer"):
        sch.reverse_compute_at("D", early)
    sch.reverse_compute_at("D", late)
    check(sch)


def test_a_consumer_follows_tiles_past_a_literal_index():
    A = te.placeholder((1, 128, 128), name="A")
    B = te.compute(A.shape, lambda n, i, j: A[0, i, j] * 2, name="B")
    sch = schedule_of(A, te.compute(A.shape, lambda n, i, j: B[0, i, j] + 1, name="C"))
    (i0, i1), (j0, j1) = (sch.split(loop, [None, 16]) for loop in sch.get_loops("B")[1:])
    sch.reorder(i0, j0, i1, j1)
    sch.reverse_compute_at("C", j0)
    assert [loop.extent for loop in loops(sch, "C")][-2:] == [16, 16]
    check(sch)


def test_an_output_is_never_inlined_away():
    sch = chain(8, outputs="BC")
    with refused(sch, "output"):
        sch.compute_inline("B")
    with refused(sch, "needed elsewhere"):
        sch.reverse_compute_inline("C")


def test_a_smaller_consumer_is_not_folded_into_its_producer():
    A = te.placeholder((128, 128), name="A")
    B = te.compute(A.shape, lambda i, j: A[i, j] * 2, name="B")
    sch = schedule_of(A, te.compute((127, 127), lambda i, j: B[i, j] + 1, name="C"))
    with refused(sch, "exactly once"):
        sch.reverse_compute_inline("C")


@pytest.mark.parametrize("epilogue", [lambda x, bias: te.max(x, 0), lambda x, bias: x + bias])
def test_an_epilogue_is_not_folded_into_a_sum(epilogue):
    A, k = te.placeholder((4, 8), name="A"), te.reduce_axis((0, 8), name="k")
    B = te.compute((4,), lambda i: te.sum(A[i, k], axis=k), name="B")
    sch = schedule_of(A, te.compute((4,), lambda i: epilogue(B[i], A[i, 0]), name="C"))
    with refused(sch, "every step"):
        sch.reverse_compute_inline("C")


# Reductions


@pytest.mark.parametrize("piece", [0, 1])
@pytest.mark.parametrize("factors", [[13, 10], [20, 10]])
def test_partials_whose_terms_are_all_guarded_off_hold_the_identity(factors, piece):
    for reducer, value, answer in (te.sum, 1, 128), (te.max, -3, -3):
        sch = rows(reducer, 128, 128)
        sch.rfactor(sch.split(sch.get_loops("B")[1], factors)[piece], 1)
        check(sch)
        assert (ts.build(sch)(ones(128, 128) * value) == answer).all()


def test_rfactor_of_a_fused_loop_beside_a_unit_loop():
    A, a, b = te.placeholder((1, 512, 7, 7)), te.reduce_axis((0, 7)), te.reduce_axis((0, 7))
    sch = schedule_of(A, te.compute((1, 512), lambda n, c: te.sum(A[n, c, a, b], axis=[a, b]), "B"))
    outer, _ = sch.split(sch.fuse(*sch.get_loops("B")[2:]), [49, 1])
    sch.rfactor(outer, 2)
    check(sch)
    assert (ts.build(sch)(ones(1, 512, 7, 7)) == 49).all()


def test_an_initialisation_stays_outside_the_reduce_loops():
    sch = matmul(4, 4, 4)
    i, j, k = sch.get_loops("C")
    sch.reorder(i, k, j)
    with refused(sch, "the legal loops are i, k$"):
        sch.decompose_reduction("C", j)


@pytest.mark.parametrize("factors", [[20], [None, 20], [20, None], [4, 5]])
@pytest.mark.parametrize("around", ["loop", "block"])
def test_splitting_a_unit_loop_repeats_no_term(around, factors):
    A, k = te.placeholder((10,), "int32"), te.reduce_axis((0, 10))
    sch = schedule_of(A, te.compute((), lambda: te.sum(A[k], axis=k), name="B"))
    sch.split(sch.add_unit_loop("B" if around == "block" else sch.get_loops("B")[0]), factors)
    check(sch)
    assert ts.build(sch)(ones(10, dtype="int32")) == 10


@pytest.mark.parametrize("reducer", ["argmax", "argmin"])
def test_ties_go_to_the_first_index_under_every_rfactor(reducer):
    a = np.random.default_rng(0).integers(0, 3, (64, 12)).astype("float32")
    a[0], a[1, [5, 8]] = 1, np.nan
    for factor, piece, axis in itertools.product([3, 5], [0, 1], [0, 1]):
        sch = rows(getattr(te, reducer), 64, 12)
        sch.rfactor(sch.split(sch.get_loops("B")[1], [None, factor])[piece], axis)
        np.testing.assert_array_equal(ts.build(sch)(a), getattr(np, reducer)(a, axis=1))


# Caches, scopes and indices


def test_a_read_cache_serves_only_the_blocks_that_ask_for_it():
    sch = fork()
    first, second = list(blocks(sch))[1:]
    sch.cache_read(second, 0, "global")
    assert [blocks(sch)[name].reads[0].name for name in (first, second)] == ["B", "B_global"]
    check(sch)


@pytest.mark.parametrize("vectorize", [False, True])
def test_an_index_from_a_cache_is_still_checked(vectorize):
    A, index = te.placeholder((7, 512), name="A"), te.placeholder((1,), "int32", name="I")
    sch = schedule_of(A, index, te.compute((1, 512), lambda n, j: A[index[0], j], name="C"))
    sch.cache_read("C", "I", "local")
    if vectorize:
        sch.vectorize(sch.split(sch.get_loops("C")[1], [None, 16])[1])
    kernel, a = ts.build(sch), np.arange(7 * 512, dtype="float32").reshape(7, 512)
    for row in 0, 6, -7:
        np.testing.assert_array_equal(kernel(a, np.array([row], "int32")), a[[row]])
    for row in 7, -8, 2**31 - 1, -(2**31):  # an access at either of the last two would crash
        with pytest.raises(IndexError):
            kernel(a, np.array([row], "int32"))


@pytest.mark.parametrize("step", ["none", "vectorize", "unroll", "cache_index"])
def test_division_floors_below_zero(step):
    A = te.placeholder((3,), "int64", name="A")
    B = te.compute((11,), lambda i: (i - 5) // 3 * 100 + (i - 5) % 3 * 10 + A[(i - 5) % 3], "B")
    sch = schedule_of(A, B)
    _, inner = sch.split(*sch.get_loops("B"), [None, 4])
    if step == "cache_index":
        sch.cache_index("B", "global")
    elif step != "none":
        getattr(sch, step)(inner)
    wanted = [(i - 5) // 3 * 100 + (i - 5) % 3 * 11 for i in range(11)]
    assert ts.build(sch)(np.arange(3)).tolist() == wanted


@pytest.mark.parametrize("place", [None, 0])
def test_a_huge_local_buffer_never_reaches_the_stack(place):
    sch = chain(2, 1 << 24)
    i, _ = sch.get_loops("C")
    if place is not None:
        sch.compute_at("B", i)
    sch.parallel(i)
    sch.set_scope("B", 0, "local")
    with pytest.raises(ts.ScheduleError, match="local buffers may take"):
        ts.build(sch)


def test_a_read_past_the_end_is_refused_at_definition():
    A = te.placeholder((16,), name="A")
    with pytest.raises(ts.WorkloadError, match="A"):
        ts.Workload([A, te.compute((16,), lambda i: A[i + 1], name="B")])
