"""`cache_index`: which expressions get tables, and that no table changes a bit of the result."""

import numpy as np
import pytest
from fuzz.harness import check
from scheduling import blocks, chain, refused, replayed, schedule_of

import tunesmith as ts
from tunesmith import te

IMAGE = np.random.default_rng(0).normal(size=(1, 3, 40, 40)).astype("float32")


def skewed():
    A = te.placeholder(IMAGE.shape, name="A")
    B = te.compute((1, 3, 80, 80), lambda n, c, i, j: A[n, c, i // 4 + j // 4, j // 2], name="B")
    return schedule_of(A, B)


def bilinear():
    """Each coordinate's floor has 4 uses, and so has the weight along a row."""

    def source(i):
        place = (i + 0.5) * 0.5 - 0.5
        low = te.floor(place).astype("int32")
        return [te.max(te.min(at, 39), 0) for at in (low, low + 1)], place - low.astype("float32")

    def pixel(n, c, i, j):
        (ys, down), ((left, right), across) = source(i), source(j)
        top, bottom = (A[n, c, y, left] * (1 - across) + A[n, c, y, right] * across for y in ys)
        return top * (1 - down) + bottom * down

    A = te.placeholder(IMAGE.shape, name="A")
    return schedule_of(A, te.compute((1, 3, 80, 80), pixel, name="B"))


def described(sch, tables):
    return [(buffer.shape, buffer.dtype) for table in tables for buffer in sch.get(table).writes]


def assert_bit_identical(sch):
    wanted = ts.build(sch.workload)(IMAGE)
    assert ts.build(replayed(sch.trace, sch))(IMAGE).tobytes() == wanted.tobytes()


def test_the_largest_expressions_become_producers_of_the_block():
    sch = skewed()
    tables = sch.cache_index("B", "global")
    assert described(sch, tables) == [((80, 80), "int32"), ((80,), "int32")]
    assert list(blocks(sch)) == ["index_0", "index_1", "B"]
    assert {sch.get(block).name for block in sch.get_producers("B")} == {"index_0", "index_1"}
    assert "//" not in str(sch).splitlines()[-1]
    assert_bit_identical(sch)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("placed", [False, True])
def test_tables_stay_right_before_and_after_a_split(order, placed):
    sch = skewed()
    *_, i, j = sch.get_loops("B")
    steps = [
        lambda: [sch.split(i, [None, 7]), sch.split(j, [None, 16])],
        lambda: sch.cache_index("B", "shared"),
    ]
    ((rows, _), (_, lanes)), tables = [step() for step in steps[::order]][::order]
    for table in tables * placed:
        sch.compute_at(table, rows)
    sch.vectorize(lanes)
    assert_bit_identical(sch)


def test_a_threshold_passes_rare_expressions_on_to_their_parts():
    sch = bilinear()
    tables = described(sch, sch.cache_index("B", "global", cse_thresh=4))
    assert tables == [((80,), "float32"), ((80,), "int32"), ((80,), "int32")]
    assert_bit_identical(sch)


def test_thresholds_0_and_1_agree():
    zero, one = bilinear(), bilinear()
    zero.cache_index("B", "global", 0), one.cache_index("B", "global", 1)
    assert str(zero) == str(one)
    assert_bit_identical(zero)


@pytest.mark.parametrize(("make", "threshold"), [(lambda: chain(4, 4), 0), (skewed, 2)])
def test_with_nothing_to_tabulate_nothing_changes(make, threshold):
    sch = make()
    before = str(sch)
    assert sch.cache_index("B", "global", threshold) == []
    assert str(sch) == str(replayed(sch.trace, sch)) == before


@pytest.mark.parametrize("method", ["nearest", "bilinear"])
def test_resize(method):
    sch = ts.Schedule(ts.ops.resize(3, 40, 40, 67, 91, method=method))
    assert sch.cache_index(*sch.get_output_blocks(), "local")
    np.testing.assert_array_equal(ts.build(sch)(IMAGE[0]), ts.build(sch.workload)(IMAGE[0]))


def test_a_reduction_may_have_tables_over_its_reduce_axes():
    A, k = te.placeholder((5, 7)), te.reduce_axis((2, 9), name="k")
    sch = schedule_of(A, te.compute((5,), lambda i: te.sum(A[i, k * 3 % 7], axis=k), name="B"))
    assert described(sch, sch.cache_index("B", "global")) == [((7,), "int32")]
    check(sch)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("B", "global", -1), "at least 0"),
        (("B", "texture"), "the scopes are"),
        (("root", "global"), "the blocks are 'B'"),
        (("X", "global"), "the blocks are 'B'"),
    ],
)
def test_refusals(arguments, message):
    sch = skewed()
    with refused(sch, f"^cache_index.*{message}"):
        sch.cache_index(*arguments)
