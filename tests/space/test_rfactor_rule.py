"""When Add-RFactor fires, and the spaces that it gives."""

import pytest
from fuzz.harness import check
from scheduling import TARGET, blocks, matmul, rows

import tunesmith as ts
from tunesmith import te
from tunesmith.space import AddRFactor, generate

SPAN = te.comm_reducer(
    lambda a, b: (te.min(a[0], b[0]), te.max(a[1], b[1])), lambda *dtypes: (1 << 30, -1 << 30)
)
EITHER_BIT = te.comm_reducer(lambda a, b: a | b, lambda dtype: 0)


def partials(space):
    """The shapes that the factored block writes."""
    (view,) = (view for name, view in blocks(space).items() if name.endswith("_rf"))
    return [buffer.shape for buffer in view.writes]


def decided(space, decision):
    trace, again = space.trace, ts.Schedule(space.workload, target=space.target)
    trace.with_decision(min(trace.decisions), decision).apply_to_schedule(again)
    return again


def test_a_long_matmul_has_three_spaces():
    start = matmul(4, 4, 512, target=ts.Target(threads=32))
    outer, inner, untouched = generate(start, rules=[AddRFactor()])
    assert partials(decided(outer, [4, 128])) == [(4, 4, 4)]
    assert partials(decided(inner, [4, 128])) == [(4, 4, 128)]
    assert str(untouched) == str(start)


def test_argmax_factors_its_index_and_its_value():
    outer, inner, _ = generate(rows(te.argmax, 128, 128), rules=[AddRFactor()])
    assert partials(decided(outer, [8, 16])) == [(128, 8)] * 2
    assert partials(decided(inner, [8, 16])) == [(128, 16)] * 2


@pytest.mark.parametrize(
    ("sizes", "count"), [((128, 128, 128), 1), ((4, 8, 512), 3), ((8, 8, 512), 1), ((4, 8, 32), 1)]
)
def test_with_reuse_it_fires_only_for_few_outputs_of_many_terms(sizes, count):
    assert len(generate(matmul(*sizes), rules=[AddRFactor()])) == count


def test_without_reuse_it_fires_for_any_two_terms():
    assert len(generate(rows(te.sum, 4096, 2), rules=[AddRFactor()])) == 3
    assert len(generate(rows(te.sum, 4096, 1), rules=[AddRFactor()])) == 1


def test_each_reduction_multiplies_the_spaces():
    assert len(generate(ts.ops.norm(1, 256, 256), TARGET, [AddRFactor()])) == 3
    assert len(generate(ts.ops.softmax(256, 256), TARGET, [AddRFactor()])) == 9


def test_the_inner_piece_stays_under_its_cap():
    _, inner, _ = generate(rows(te.sum, 2, 4096), rules=[AddRFactor(max_innermost_factor=8)])
    for seed in range(10):
        drawn = ts.Schedule(inner.workload, seed=seed)
        ts.Trace(inner.trace.instructions).apply_to_schedule(drawn)
        assert partials(drawn)[0][-1] <= 8


@pytest.mark.parametrize(
    "reducer",
    [
        *(te.sum, te.prod, te.min, te.max, te.argmax, te.argmin, EITHER_BIT),
        lambda x, axis: SPAN((x, x), axis=axis),
    ],
)
def test_every_reducer_is_right_in_every_space(reducer):
    spaces = generate(rows(reducer, 3, 24, "int32"), rules=[AddRFactor()])
    assert len(spaces) == 3
    for space in spaces:
        check(space)


def test_a_templates_vector_loop_is_left_alone():
    start = rows(te.sum, 1, 4096)
    start.vectorize(
        start.split(start.get_loops(start.get_block(start.blocks[0]))[-1], [None, 16])[1]
    )
    assert [str(space) for space in generate(start, rules=[AddRFactor()])] == [str(start)]
