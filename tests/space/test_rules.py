"""What the built-in rules offer, and how users steer them."""

import math
import random

import numpy as np
import pytest
from fuzz.harness import check
from scheduling import TARGET, blocks, chain, kinds, loops, matmul

import tunesmith as ts
from tunesmith import ops, te
from tunesmith.dlight import default_schedule
from tunesmith.search import make_task
from tunesmith.space import AutoInline, NamedRule, default_rules, generate
from tunesmith.targets.cpu.formula.estimate import estimate


def primitives(schedule):
    return {step.kind for step in schedule.trace.instructions}


def samples(workload, count):
    task, rng = make_task(workload, TARGET), random.Random(0)
    found = [schedule for _ in range(count) if (schedule := task.sample(rng))]
    assert len(found) > count // 2
    return found


def contraction(m, n, depth, term, reducer, constant=False):
    a = te.placeholder((m, depth), name="P")
    b = te.placeholder((depth, n), name="Q", constant=constant)
    k = te.reduce_axis((0, depth), name="r")
    c = te.compute((m, n), lambda i, j: reducer(term(a[i, k], b[k, j]), axis=k), name="out")
    return ts.Workload([a, b, c])


class Halve:
    def apply(self, schedule, block):
        schedule.split(schedule.get_loops(block)[0], [2, None])
        return [schedule]


def test_a_matmul_is_offered_with_and_without_packing():
    spaces = generate(ops.matmul(96, 96, 96), TARGET)
    assert {"pack" in primitives(space) for space in spaces} == {True, False}
    assert all("accumulate_at" in primitives(space) for space in spaces)


def test_few_outputs_of_a_long_sum_are_offered_to_the_threads():
    assert any("rfactor" in primitives(s) for s in generate(ops.matmul(4, 4, 65536), TARGET))


def test_tables_are_offered_for_a_resize_but_not_for_a_matmul():
    def offered(workload):
        return {"cache_index" in primitives(space) for space in generate(workload, TARGET)}

    assert offered(ops.resize(2, 30, 30, 47, 47)) == {True, False}
    assert offered(ops.matmul(32, 32, 32)) == {False}


def test_names_and_the_order_of_factors_change_nothing():
    theirs = contraction(96, 80, 72, lambda a, b: b * a, te.sum)
    ours = ops.matmul(96, 80, 72)
    cycles = [estimate(default_schedule(w, TARGET)).cycles for w in (theirs, ours)]
    assert cycles[0] == pytest.approx(cycles[1])


def test_a_contraction_need_not_be_a_sum_of_products():
    schedule = default_schedule(contraction(70, 90, 50, lambda a, b: a + b, te.min), TARGET)
    assert estimate(schedule).blocks[0].accumulators >= 8
    check(schedule)


def test_the_packing_of_a_constant_costs_nothing():
    workload = contraction(32, 1024, 1024, lambda a, b: a * b, te.sum, constant=True)
    schedule = default_schedule(workload, TARGET)
    assert len(blocks(schedule)) == 2
    assert len(estimate(schedule).blocks) == 1


@pytest.mark.parametrize(("along", "least", "most"), [(0, 1, 1.3), (1, 2, math.inf)])
def test_arithmetic_that_the_inner_loop_does_not_change_is_nearly_free(along, least, most):
    def cycles(function):
        x, s = te.placeholder((64, 64)), te.placeholder((64,))
        y = te.compute((64, 64), lambda i, j: x[i, j] * function(s[(i, j)[along]]))
        return estimate(ts.Schedule(ts.Workload([x, s, y]), target=TARGET)).cycles

    assert least <= cycles(te.exp) / cycles(lambda value: value) < most


def with_tile(workload, sizes):
    """The estimate on AVX2 with this register tile, and all else as suggested."""
    space = generate(workload, ts.Target(cpu="haswell", threads=1))[-1]
    schedule = ts.Schedule(workload, target=space.target)
    space.trace.with_decision(min(space.trace.decisions), sizes).apply_to_schedule(schedule)
    return estimate(schedule)


@pytest.mark.parametrize(("rows", "width"), [(6, 16), (15, 8)])
def test_one_spilled_accumulator_costs_far_more_than_its_share(rows, width):
    workload = ops.matmul(2 * rows * (rows + 1), width, 64)
    fitting, spilling = (with_tile(workload, [n, width]) for n in (rows, rows + 1))
    assert (fitting.blocks[0].spills, spilling.blocks[0].spills) == (0, 1)
    assert 1.3 < spilling.costs[0].compute / fitting.costs[0].compute < 2


@pytest.mark.parametrize(("tile", "spills"), [([1, 4, 16], 0), ([1, 6, 16], 8), ([6, 1, 16], 0)])
def test_a_sliding_window_takes_registers_for_what_it_uses_again(tile, spills):
    assert with_tile(ops.depthwise_conv2d(1, 26, 26, 32, 3), tile).blocks[0].spills == spills


def test_the_formula_counts_a_vast_vector_without_listing_it():
    x = te.placeholder((1 << 30,))
    y = te.compute(x.shape, lambda i: x[i] + 1, name="Y")
    schedule = ts.Schedule(ts.Workload([x, y]), target=ts.Target(cpu="haswell"))
    schedule.vectorize(*schedule.get_loops("Y"))
    guess = estimate(schedule)
    assert (guess.blocks[0].vectors, guess.costs[0].loads_per_op) == (1 << 27, 1)


def test_a_block_can_opt_out_of_all_rules():
    start = matmul(64, 64, 64)
    start.annotate("C", "schedule_rule", "None")
    (space,) = generate(start)
    finished = make_task(start.workload, TARGET).finish(space)
    assert kinds(finished) == {"serial"}


def test_a_block_can_ask_for_a_users_rule():
    start = matmul(64, 64, 64, relu=True)
    start.annotate("C", "schedule_rule", "halve")
    with pytest.raises(ts.ConfigError, match="asks for the rule 'halve'"):
        generate(start)
    for space in generate(start, rules=[NamedRule("halve", Halve()), *default_rules()]):
        assert [space.get(loop).extent for loop in space.get_loops("C")] == [2, 32, 64, 64]
        check(space)


def test_a_block_can_opt_out_of_inlining():
    start = chain(8)
    assert list(blocks(generate(start, rules=[AutoInline()])[0])) == ["C"]
    start.annotate("B", "meta_schedule.inline_rule", "disable")
    assert list(blocks(generate(start, rules=[AutoInline()])[0])) == ["B", "C"]


@pytest.mark.parametrize("rule", [object(), type("Lazy", (), {"apply": lambda *_: None})()])
def test_a_faulty_rule_is_named(rule):
    with pytest.raises(ts.ConfigError, match=r"apply\(schedule, block\)|list of schedules"):
        generate(chain(8), rules=[rule])


def test_softmax_of_extremes_has_no_nan_under_any_schedule():
    x = np.zeros((5, 37), "float32")
    x[:, 3], x[:, 20], x[:, 36] = 1e4, -1e4, -math.inf
    for schedule in samples(ops.softmax(5, 37), 8):
        np.testing.assert_array_equal(ts.build(schedule)(x), x == 1e4)


@pytest.mark.parametrize(
    "workload",
    [
        ops.matmul(37, 53, 29),
        ops.conv2d(1, 9, 11, 8, 24, 3, stride=2, padding=1, groups=2),
        ops.conv2d_transpose(1, 3, 4, 5, 18, 4, stride=2, padding=1),
        ops.depthwise_conv2d(1, 9, 9, 20, 3, padding=1),
        ops.max_pool2d(1, 9, 9, 20, 3, stride=2, padding=1),
        ops.transpose_batch_matmul(1, 19, 2, 17),
        ops.quantized_gemv(9, 96),
        ops.resize(2, 9, 20, 18, 40),
    ],
    ids=lambda workload: workload.name,
)
def test_samples_of_the_operators_spaces_are_right(workload):
    for schedule in samples(workload, 4):
        check(schedule)


def test_a_large_row_pipeline_prefetches_the_next_rows_in_its_costliest_pass():
    rows = 4 * TARGET.caches[1] // 4096
    sch = ts.dlight.default_schedule(ops.softmax(rows, 1024), TARGET)
    ahead = {name for name in blocks(sch) for loop in loops(sch, name) if loop.annotations}
    assert ahead == {"exp"}
    kernel, x = ts.build(sch), np.random.default_rng(0).random((rows, 1024), "f4")
    assert "llvm.prefetch" in kernel.llvm_ir
    np.testing.assert_allclose(kernel(x), np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)


@pytest.mark.parametrize("workload", [ops.softmax(16, 256), ops.gemv(4096, 4096)], ids=str)
def test_nothing_prefetches_what_is_cached_or_read_once(workload):
    assert "prefetch" not in str(ts.dlight.default_schedule(workload, TARGET).trace)
