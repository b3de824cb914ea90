"""What each primitive does to the loop nest. The fuzzer tries them in combination."""

import textwrap

import pytest
from fuzz.harness import check
from scheduling import blocks, chain, extents, matmul, rows, schedule_of, window

import tunesmith as ts
from tunesmith import te
from tunesmith.schedule.trace import POSTPROC, PRIMITIVES


def assert_nest(sch, text):
    assert str(sch) == textwrap.dedent(text).strip()
    check(sch)


def names(sch, handles):
    return [sch.get(handle).name for handle in handles]


@pytest.mark.parametrize("name", PRIMITIVES)
def test_a_docstring_shows_the_nest_before_and_after(name):
    text = getattr(ts.Schedule, name).__doc__
    assert text
    if not PRIMITIVES[name].pure and name != POSTPROC:
        assert "Before:" in text
        assert f"After `{name}(" in text


def test_look_ups():
    sch = matmul(2, 3, 4, relu=True)
    assert names(sch, sch.get_child_blocks("root")) == ["C", "D"]
    assert names(sch, sch.get_output_blocks()) == names(sch, sch.get_consumers("C")) == ["D"]
    assert names(sch, sch.get_producers("D")) == ["C"]
    assert sch.get_producers("C") == sch.get_child_blocks("C") == sch.get_loops("root") == []
    i, j = sch.get_loops("D")
    sch.compute_at("C", i)
    assert names(sch, sch.get_child_blocks(i)) == ["C", "D"]
    assert names(sch, sch.get_child_blocks(j)) == ["D"]
    assert [sch.get(loop).extent for loop in sch.get_loops("C", placed=True)] == [3, 4]
    view = sch.get("C")
    assert [buffer.name for buffer in view.reads + view.writes] == ["A", "B", "C"]
    assert (view.is_reduction, view.is_output) == (True, False)


def test_stages_with_one_name_are_found_by_position():
    A = te.placeholder((4,))
    first = te.compute((4,), lambda i: A[i] + 1, name="T")
    sch = schedule_of(A, te.compute((2,), lambda i: first[i] * 2, name="T"))
    with pytest.raises(ts.ScheduleError, match=r"positions \[0, 1\]"):
        sch.get_block("T")
    assert [extents(sch, sch.get_block(n)) for n in (0, 1)] == [[4], [2]]


def test_split_reorder_and_marks():
    sch = chain(6, 10)
    sch.compute_inline("B")
    i, j = sch.get_loops("C")
    (i0, i1), (j0, j1) = sch.split(i, [None, 2]), sch.split(j, [None, 4])
    sch.reorder(i0, j0, i1, j1)
    sch.parallel(sch.fuse(i0, j0))
    sch.unroll(i1)
    sch.vectorize(j1)
    assert_nest(
        sch,
        """
        for i0_0, i1_0 in parallel(3, 3):
            for i0_1 in unrolled(2):
                for i1_1 in vectorized(4):
                    if i1_0 * 4 + i1_1 < 10:
                        C[i0_0 * 2 + i0_1, i1_0 * 4 + i1_1] = A[i0_0 * 2 + i0_1, i1_0 * 4 + i1_1] * 2.0 + 1.0
        """,  # noqa: E501
    )


def test_a_split_across_fused_loops_divides():
    sch = chain(5, 7)
    sch.vectorize(sch.split(sch.fuse(*sch.get_loops("B")), [None, 4])[1])
    assert extents(sch, "B") == [9, 4]
    check(sch)


def test_a_placed_producer_shrinks_to_its_window():
    sch = window(8, taps=3)
    outer, _ = sch.split(*sch.get_loops("C"), [2, 4])
    sch.compute_at("B", outer)
    assert extents(sch, "B") == [2, 6]
    assert "    B = alloc((6,), 'float32', 'global')" in str(sch)
    check(sch)


@pytest.mark.parametrize(("preserve", "wanted"), [(False, [4, 8]), (True, [4, 1, 8])])
def test_unit_loops_of_a_placed_block_stay_on_request(preserve, wanted):
    for primitive, block, host in ("compute_at", "B", "C"), ("reverse_compute_at", "C", "B"):
        sch = chain(4, 8)
        getattr(sch, primitive)(block, sch.get_loops(host)[0], preserve)
        assert extents(sch, block) == wanted
        check(sch)


def test_a_folded_consumer_takes_over_its_producers_loops():
    sch = chain(8)
    sch.vectorize(*sch.get_loops("B"))
    sch.reverse_compute_inline("C")
    assert_nest(sch, "for i0 in vectorized(8):\n    C[i0] = A[i0] * 2.0 + 1.0")


def test_caches_go_before_and_after_their_block():
    sch = matmul(3, 4, 5)
    sch.cache_read("C", "B", "shared")
    sch.cache_write("C", 0, "local")
    assert list(blocks(sch)) == ["B_shared", "C", "C_local"]
    assert [buffer.name for buffer in sch.get("C").reads] == ["A", "B_shared"]
    check(sch)


def test_pack_stores_whole_tiles_in_the_order_of_reading():
    sch = matmul(3, 20, 5)
    i, j, k = sch.get_loops("C")
    j0, j1 = sch.split(j, [None, 8])
    sch.reorder(j0, i, k, j1)
    sch.pack("C", "B", None)
    assert "B_packed = alloc((3, 5, 8)" in str(sch)
    check(sch)


def test_a_separate_initialisation_has_loops_of_its_own():
    sch = rows(te.sum, 4, 8)
    init = sch.decompose_reduction("B", sch.get_loops("B")[0])
    sch.vectorize(*sch.get_loops(init))
    assert_nest(
        sch,
        """
        for i in vectorized(4):
            B[i] = 0.0
        for i in range(4):
            for k in range(8):
                B[i] += A[i, k]
        """,
    )


def test_an_epilogue_reads_the_accumulator_on_the_last_step_only():
    sch = matmul(5, 6, 12, relu=True)
    i, j, k = sch.get_loops("C")
    k0, k1 = sch.split(k, [None, 5])
    sch.reorder(k0, i, k1, j)
    sch.accumulate_at("C", i)
    sch.reverse_compute_at("D", i)
    assert "if k_0 >= 2:" in str(sch)
    assert "max(C_tile[" in str(sch)
    check(sch)


def test_a_layout_holds_for_writer_and_reader_and_gaps_are_padding():
    sch = chain(3, 10)
    sch.transform_layout("C", ("read", 0), lambda i, j: (j // 4, -i + 2, j % 4))
    assert "B = alloc((3, 3, 4)" in str(sch)
    assert str(sch).count("B[i1 // 4, ") == 2
    check(sch)


def test_an_aligned_stride():
    sch = chain(3, 64)
    sch.storage_align("B", 0, 0, 32, 8)
    assert "strides=(72, 1)" in str(sch)
    check(sch)


def test_padding_counts_towards_the_limit_on_local_buffers():
    sch = chain(4096, 1)
    sch.set_scope("B", 0, "local")
    sch.storage_align("B", 0, 0, 4096, 0)
    with pytest.raises(ts.ScheduleError, match="local buffers may take"):
        ts.build(sch)


def test_a_ring_is_allocated_outside_the_loop_that_slides_it():
    sch = window(20, taps=4)
    sch.compute_at("B", *sch.get_loops("C"))
    sch.rolling_buffer("B", 0)
    assert str(sch).startswith("B = alloc((4,)")
    check(sch)


def test_a_copy_is_independent_and_shares_handles():
    sch = chain(8)
    (loop,) = sch.get_loops("B")
    other = sch.copy()
    other.split(loop, [2, 4])
    sch.split(loop, [4, 2])
    assert (extents(sch, "B"), extents(other, "B")) == ([4, 2], [2, 4])


def test_scalars_rank_0_and_several_outputs():
    A, alpha = te.placeholder((9,)), te.scalar("float32", name="alpha")
    k = te.reduce_axis((2, 9))
    total = te.compute((), lambda: te.sum(A[k] * alpha, axis=k), name="total")
    sch = schedule_of(A, alpha, total, te.compute((9,), lambda i: A[i] - total, name="rest"))
    sch.cache_read("total", "alpha", "local")
    sch.rfactor(sch.split(*sch.get_loops("total"), [None, 4])[1], 0)
    sch.parallel(sch.add_unit_loop(sch.cache_write("total", 0, "local")))
    check(sch)
