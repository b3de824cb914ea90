"""The primitives that state a computation in another way: what they give, and what they refuse."""

import numpy as np
import pytest
from fuzz.harness import check
from scheduling import blocks, extents, matmul, refused, rows, schedule_of

import tunesmith as ts
from tunesmith import ops, te


def gram(keep=None, join=lambda a, b: a * b):
    """`S` joins each pair of rows, and `C` keeps some of it."""
    A, k = te.placeholder((12, 5), name="A"), te.reduce_axis((0, 5), name="k")
    S = te.compute((12, 12), lambda i, j: te.sum(join(A[i, k], A[j, k]), axis=k), name="S")
    if keep is None:
        return schedule_of(A, S)
    return schedule_of(A, te.compute(S.shape, lambda i, j: keep(S, i, j), name="C"))


def statistics(second=lambda A, S, i, k: te.max(A[i, k], axis=k)):
    A, k = te.placeholder((4, 9), name="A"), te.reduce_axis((0, 9), name="k")
    S = te.compute((4,), lambda i: te.sum(A[i, k], axis=k), name="S")
    return schedule_of(A, S, te.compute((4,), lambda i: second(A, S, i, k), name="M"))


def test_a_reduction_that_is_written_out_can_be_inlined():
    A, k = te.placeholder((9, 3), name="A"), te.reduce_axis((0, 3), name="k")
    S = te.compute((9,), lambda i: te.sum(A[i, k] * A[i, k], axis=k), name="S")
    sch = schedule_of(A, te.compute((9,), lambda i: S[i] + 1, name="C"))
    sch.unroll_reduction("S")
    sch.compute_inline("S")
    assert extents(sch, "C") == [9]
    check(sch)


def test_a_sum_of_negative_zeros_is_the_same_written_out():
    sch, zeros = rows(te.sum, 2, 3), np.full((2, 3), -0.0, "float32")
    plain = ts.build(sch)(zeros)
    sch.unroll_reduction("B")
    assert ts.build(sch)(zeros).tobytes() == plain.tobytes()


def test_a_long_reduction_or_a_changed_one_is_not_written_out():
    with refused(sch := rows(te.sum, 2, 129), "the limit is 128"):
        sch.unroll_reduction("B")
    sch = rows(te.sum, 8, 3)
    sch.split(sch.get_loops("B")[0], [2, 4])
    with refused(sch, "call this before any primitive that changes its loops"):
        sch.unroll_reduction("B")


def test_merged_siblings_read_their_input_once():
    sch = statistics()
    sch.merge_blocks(["S", "M"])
    (view,) = sch.blocks
    assert (len(view.accesses), len(view.writes)) == (1, 2)
    check(sch)


def test_a_block_is_not_merged_with_one_that_it_needs():
    sch = statistics(lambda A, S, i, k: te.max(A[i, k] - S[i], axis=k))
    with refused(sch, "needs the result of another of them"):
        sch.merge_blocks(["S", "M"])


def test_a_common_expression_is_worked_out_once_under_any_axes():
    A, k = te.placeholder((4, 9), name="A"), te.reduce_axis((0, 9), name="k")
    S = te.compute((4,), lambda i: te.sum(te.floor(te.sqrt(A[i, k] ** 2 + 1)), axis=k), name="S")
    Y = te.compute((9, 4), lambda j, i: te.floor(te.sqrt(A[i, j] ** 2 + 1)) + S[i], name="Y")
    sch = schedule_of(A, Y)
    sch.cache_common(["S", "Y"])
    assert str(sch).count("sqrt") == 1
    check(sch)
    with refused(sch, "repeat no costly expression"):
        sch.cache_common(["S", "Y"])


def test_an_expression_that_a_condition_guards_gets_no_block():
    A, k = te.placeholder((9,), name="A"), te.reduce_axis((0, 9), name="k")
    term = te.if_then_else(k > 0, te.sqrt(A[k - 1]), 0)
    sch = schedule_of(A, te.compute((40,), lambda i: te.sum(term * i, axis=k), name="S"))
    with refused(sch, "repeat no costly expression"):
        sch.cache_common(["S"])


def test_unused_results_are_skipped():
    sch = gram(lambda S, i, j: te.if_then_else(j <= i, S[i, j], 1))
    sch.skip_unused("S")
    assert sch.get("S").live_share == pytest.approx(13 / 24, abs=0.05)
    check(sch)


@pytest.mark.parametrize(
    "keep",
    [
        lambda S, i, j: te.if_then_else(j <= i, S[i, j], S[i, j] + 1),
        lambda S, i, j: te.if_then_else(j <= i, S[i, j], 1) + S[0, j],
        lambda S, i, j: te.if_then_else(S[i, j] > 0, S[i, j], 1),
    ],
)
def test_results_that_may_be_used_are_not_skipped(keep):
    with refused(sch := gram(keep), "may be used"):
        sch.skip_unused("S")


@pytest.mark.parametrize("join", [lambda a, b: a * b, lambda a, b: (a - b) * (a - b)])
def test_a_symmetric_result_is_mirrored(join):
    sch = gram(join=join)
    assert sch.get(sch.mirror("S")).live_share < 0.6
    check(sch)


def test_an_antisymmetric_result_is_not_mirrored():
    with refused(sch := gram(join=lambda a, b: a - b), "not symmetric"):
        sch.mirror("S")


def test_a_block_that_reads_both_triangles_does_not_follow_the_diagonal():
    A = te.placeholder((6, 6), name="A")
    B = te.compute(A.shape, lambda i, j: A[i, j] * 2, name="B")
    C = te.compute(A.shape, lambda i, j: B[i, j] + B[j, i], name="C")
    sch = schedule_of(A, te.compute(A.shape, lambda i, j: C[i, j] + 1, name="D"))
    outer, _ = sch.split(sch.get_loops("B")[0], [2, 3])
    with refused(sch, "has not computed"):
        sch.reverse_compute_at("C", outer)


def test_grouped_axes_leave_a_matmul():
    sch = ts.Schedule(ops.einsum("akbl,lckd->dacb", (2, 3, 4, 2), (2, 5, 3, 2)))
    product = sch.get(sch.group_axes(sch.get_block(0))[-1])
    assert (sorted(product.shape), product.reduce_shape) == ([8, 10], (6,))
    check(sch)
    with refused(sch := matmul(4, 4, 4), "no two of its axes"):
        sch.group_axes("C")


def test_two_reductions_share_a_pass_over_an_array():
    A, i, j = te.placeholder((8, 5), name="A"), te.reduce_axis((0, 8)), te.reduce_axis((0, 5))
    t = te.compute((8,), lambda i: te.sum(A[i, j], axis=j), name="t")
    sch = schedule_of(A, t, te.compute((5,), lambda j: te.sum(A[i, j] * t[i], axis=i), name="y"))
    columns, terms = sch.get_loops("y")
    with refused(sch, "do not step through an array"):
        sch.compute_with("t", columns)
    sch.reorder(terms, columns)
    sch.compute_with("t", terms)
    assert blocks(sch)["t"].loops[0] == blocks(sch)["y"].loops[0]
    check(sch)


def test_each_access_of_a_buffer_is_packed_on_its_own():
    sch = gram()
    i, j, k = sch.get_loops("S")
    sch.reorder(i, k, j)
    sch.pack("S", "A", None, access=1)
    assert [buffer.name for buffer in sch.get("S").reads] == ["A", "A_packed"]
    check(sch)
    with refused(sch, "access must be from 0 to 0"):
        sch.pack("S", "A", None, access=1)


def test_the_readers_of_an_output_can_read_its_cache():
    A = te.placeholder((7,), name="A")
    B = te.compute((7,), lambda i: A[i] * 2, name="B")
    sch = schedule_of(A, B, te.compute((7,), lambda i: B[i] + B[6 - i], name="C"))
    copy = sch.cache_write("B", 0, "global", ["C"])
    assert not sch.get(copy).consumers
    sch.merge_blocks([copy, "C"])
    check(sch)


@pytest.mark.parametrize(
    ("dtype", "terms", "narrow"),
    [("int8", 70, "int16"), ("int16", 40_000, "int32"), ("float32", 70, "int32")],
)
def test_positions_take_the_bits_of_their_values_if_they_fit(dtype, terms, narrow):
    sch = rows(te.argmin, 3, terms, dtype)
    assert sch.get(sch.narrow_indices("B")).writes[0].dtype == narrow
    x = np.full((3, terms), 127, dtype)
    x[1, -1] = x[2, 5] = x[2, 9] = 0
    assert ts.build(sch)(x).tolist() == [0, terms - 1, 5]


def test_a_sum_of_positions_is_not_narrowed():
    both = te.comm_reducer(lambda a, b: (a[0] + b[0], a[1] + b[1]), lambda *_: (0, 0))
    sch = rows(lambda x, axis: both((axis + 1, x), axis=axis), 2, 300, "int16")
    block = sch.get_block(0)
    with refused(sch, "tracks no position"):
        sch.narrow_indices(block)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_distances_of_integers_that_wrap(dtype):
    X, k = te.placeholder((64, 32), dtype), te.reduce_axis((0, 32))
    D = te.compute((64, 64), lambda i, j: te.sum(abs(X[i, k] - X[j, k]), axis=k, dtype="int32"))
    x = np.random.default_rng(0).integers(0, 256, X.shape).astype(dtype)
    found = ts.compile(ts.Workload([X, D]), database=None)(x)
    np.testing.assert_array_equal(found, abs(x[:, None] - x).sum(-1))


def test_a_narrowed_position_that_nothing_beats_is_the_identity():
    def combine(a, b):
        wins = (b[1] > a[1]) | ((b[1] == a[1]) & (b[0] < a[0]))
        return te.if_then_else(wins, b[0], a[0]), te.if_then_else(wins, b[1], a[1])

    argmax = te.comm_reducer(combine, lambda *_: (-1, -np.inf))
    X, k = te.placeholder((2, 100)), te.reduce_axis((0, 100))
    sch = ts.Schedule(ts.Workload([X, *te.compute(2, lambda i: argmax((k, X[i, k]), axis=k), "B")]))
    sch.narrow_indices("B")
    x = np.full(X.shape, -np.inf, "float32")
    x[1, 7] = 0
    assert ts.build(sch)(x)[0].tolist() == [-1, 7]


def test_blocks_that_online_softmax_has_seen_can_be_found_in_its_trace():
    sch = ts.Schedule(ts.ops.softmax(3, 20))
    sch.compute_inline("exp")
    sch.online_softmax("max", 7)
    sch.split(sch.get_loops(sch.get_block(sch.blocks[-1]))[-1], [None, 4])
    ts.Trace.from_json(sch.trace.as_json()).apply_to_schedule(again := ts.Schedule(sch.workload))
    assert str(again) == str(sch)


def test_an_axis_of_any_length_may_be_moved():
    A = te.placeholder((9_000_000, 3))
    B = te.compute(A.shape, lambda i, j: A[i, j] * 2, "B")
    sch = ts.Schedule(ts.Workload([A, te.compute(A.shape, lambda i, j: B[i, j] + 1)]))
    sch.transform_layout("B", "B", lambda i, j: (j, i))
    assert "B[j, i]" in str(sch)


def test_a_sentinel_outlasts_unrolling():
    least = te.comm_reducer(lambda a, b: te.min(a, b), lambda _: 1e9)
    A, k = te.placeholder((4, 3)), te.reduce_axis((0, 3))
    sch = ts.Schedule(ts.Workload([A, te.compute(4, lambda i: least(A[i, k], axis=k), "B")]))
    sch.unroll_reduction("B")
    assert ts.build(sch)(np.full(A.shape, np.inf, "float32")).tolist() == [1e9] * 4


def test_online_softmax_with_a_column_for_the_log_of_the_total():
    S, V, k = te.placeholder((8, 32)), te.placeholder((32, 16)), te.reduce_axis((0, 32))
    M = te.compute(8, lambda i: te.max(S[i, k], axis=k), "M")
    Z = te.compute(8, lambda i: te.sum(te.exp(S[i, k] - M[i]), axis=k))
    Y = te.compute((8, 16), lambda i, d: te.sum(te.exp(S[i, k] - M[i]) * V[k, d], axis=k))
    Out = te.compute((8, 17), lambda i, d: te.if_then_else(d < 16, Y[i, d], M[i] + te.log(Z[i])))
    sch = ts.Schedule(ts.Workload([S, V, Out]))
    sch.online_softmax("M", 16)
    s, v = (np.random.default_rng(0).standard_normal(x.shape, "float32") for x in (S, V))
    np.testing.assert_allclose(ts.build(sch)(s, v)[:, 16], np.log(np.exp(s).sum(1)), rtol=1e-5)
