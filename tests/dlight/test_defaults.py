import itertools

import numpy as np
import pytest
from scheduling import TARGET, chain, kinds

import tunesmith as ts
from tunesmith import dlight, ops, te
from tunesmith.dlight import ApplyDefaultSchedule, ScheduleRule, default_schedule
from tunesmith.reference import Reference
from tunesmith.space import default_postprocs, descent
from tunesmith.space.generation import DesignSpace
from tunesmith.space.neighbours import changes
from tunesmith.targets.cpu.formula.estimate import estimate, features

WORKLOAD = chain(64).workload
BUILT_IN = dlight.Contraction(), dlight.GEMV(), dlight.Reduction(), dlight.Transpose()


def split(factor, target=TARGET):
    schedule = ts.Schedule(WORKLOAD, target=target)
    schedule.split(schedule.get_loops("B")[0], [None, factor])
    return schedule


def rule(result, calls):
    @ScheduleRule.from_callable("Given")
    def given(workload, target, tunable):
        calls.append((result, target, tunable))
        return result

    return given


def transpose(m, n):
    a = te.placeholder((m, n), name="A")
    return ts.Workload([a, te.compute((n, m), lambda i, j: a[j, i], name="B")], "transpose")


def test_from_callable_makes_an_instance_of_a_named_class():
    made = rule(None, [])
    assert (type(made).__name__, isinstance(made, ScheduleRule)) == ("Given", True)
    with pytest.raises(NotImplementedError):
        ScheduleRule().apply(WORKLOAD, TARGET, False)


def test_the_first_rule_that_does_not_decline_wins_and_a_schedule_is_left_alone():
    calls, second = [], split(2)
    apply = ApplyDefaultSchedule(*(rule(result, calls) for result in (None, second, split(4))))
    assert apply(WORKLOAD, TARGET) is second
    assert apply(second) is second
    assert calls == [(None, TARGET, False), (second, TARGET, False)]


def test_if_all_decline_the_nest_is_plain():
    assert len(ApplyDefaultSchedule(rule(None, []))(WORKLOAD, TARGET).trace) == 0


def test_of_several_schedules_the_first_is_the_default_and_all_start_a_search():
    offered = [split(2), split(4)]
    apply = ApplyDefaultSchedule(rule(offered, []))
    assert apply(WORKLOAD, TARGET) is offered[0]
    assert apply.schedules(WORKLOAD, TARGET, tunable=True) == offered


@pytest.mark.parametrize("result", [[], 3, chain(5)])
def test_a_rule_must_return_schedules_of_the_workload(result):
    with pytest.raises(ts.ConfigError, match="must return None, or schedules"):
        ApplyDefaultSchedule(rule(result, []))(WORKLOAD, TARGET)


@pytest.mark.parametrize(
    ("workload", "taker"),
    [
        (ops.matmul(40, 40, 40), dlight.Contraction),
        (ops.conv2d(1, 8, 8, 4, 16, 3), dlight.Contraction),
        (ops.gemv(64, 256), dlight.GEMV),
        (ops.quantized_gemv(64, 256), dlight.GEMV),
        (ops.layer_norm(8, 100), dlight.Reduction),
        (transpose(70, 90), dlight.Transpose),
        (ops.gelu(8, 100), None),
    ],
    ids=lambda item: getattr(item, "name", ""),
)
def test_each_built_in_rule_takes_its_own_kind(workload, taker):
    takers = [type(each) for each in BUILT_IN if each.apply(workload, TARGET, False)]
    assert takers == [taker] * bool(taker)


def offered(rule, workload):
    """For each schedule that a rule starts from, the primitives and annotations in its trace."""
    starts = rule.apply(workload, ts.Target("haswell", threads=2), True)[1:]
    steps = (schedule.trace.instructions for schedule in starts)
    return [{step.args.get("ann_key", step.kind) for step in each} for each in steps]


def scaled_product(m, n, depth):
    """`A B^T`, with a scale for every third row."""
    a, b, k = te.placeholder((m, depth)), te.placeholder((n, depth)), te.reduce_axis((0, depth))
    s = te.placeholder((m,))
    c = te.compute((m, n), lambda i, j: te.sum(a[i, k] * b[j, k], axis=k))
    return ts.Workload([a, b, s, te.compute((m, n), lambda i, j: c[i, j] * s[i // 3])])


def stretched_transpose():
    a = te.placeholder((96, 64))
    return ts.Workload([a, te.compute((192, 96), lambda i, j: a[j, i // 3] + 1)])


def weighted_rows():
    """The weighted sum of each row, eight times over."""
    x, w, k = te.placeholder((96, 512)), te.placeholder((512,)), te.reduce_axis((0, 512))
    return ts.Workload([x, w, te.compute((96,), lambda i: te.sum(x[i // 8, k] * w[k], axis=k))])


@pytest.mark.parametrize(
    ("rule", "workload", "used", "spared"),
    [
        (dlight.Contraction(), scaled_product(96, 96, 96), "pack", "cache_index"),
        (dlight.GEMV(), weighted_rows(), "rfactor", "accumulate_at"),
        (dlight.Transpose(), stretched_transpose(), "vectorize", "cache_index"),
    ],
    ids=lambda item: type(item).__name__,
)
def test_a_rule_tries_what_suits_its_kind_and_spares_the_rest(rule, workload, used, spared):
    own, general = offered(rule, workload), offered(dlight.Fallback(), workload)
    assert any(used in start for start in own)
    assert not any(spared in start for start in own)
    assert any(spared in start for start in general)


def test_the_reduction_rule_prefetches_from_one_start():
    workload = ops.softmax(2048, 1024)
    (start,) = offered(dlight.Reduction(), workload)
    assert {"prefetch", "compute_at", "rfactor"} <= start
    assert len(offered(dlight.Fallback(), workload)) > 1


@pytest.mark.parametrize(
    "shape", [(1, 10), (1, 128), (14, 185), (32, 256), (64, 512), (128, 1024), (1, 30522)]
)
def test_the_reduction_rule_takes_any_softmax(shape):
    schedule = ApplyDefaultSchedule(dlight.Reduction())(ops.softmax(*shape), TARGET)
    assert "vectorized" in kinds(schedule)
    x = np.random.default_rng(0).standard_normal(shape, "float32")
    expected = np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)
    np.testing.assert_allclose(ts.build(schedule)(x), expected, rtol=1e-4)


@pytest.mark.parametrize(
    "workload",
    [
        ops.conv1d(1, 33, 7, 20, 3, stride=2, padding=1),
        ops.conv3d(1, 4, 6, 6, 3, 17, 3, padding=1),
        ops.conv2d_bias(1, 9, 9, 5, 24, 3, padding=1, residual=True, activation="relu"),
        ops.dense(5, 40, 33, activation="gelu"),
        ops.avg_pool2d(1, 7, 7, 40, 7),
        ops.norm(1, 50, 70),
        ops.resize(2, 20, 30, 33, 71, method="nearest"),
        ops.harris(20, 90),
        ops.matmul(9, 40, 30, dtype="int8"),
        transpose(70, 90),
    ],
    ids=lambda workload: workload.name,
)
def test_every_default_is_vectorised_and_right(workload):
    schedule, reference = default_schedule(workload, TARGET), Reference(workload)
    assert "vectorized" in kinds(schedule)
    assert reference.mismatch(0, [ts.build(schedule)(*reference.cases[0])]) is None


def test_a_pipeline_keeps_only_its_costly_stages_and_rolls_them():
    schedule = ts.dlight.default_schedule(ops.harris(1080, 1920), ts.Target("haswell", threads=2))
    *kept, output = schedule.blocks
    # Of eleven intermediates. A stage's product is rounded, so inlining those saves nothing.
    assert [block.name for block in kept] == ["gy", "gx", "pxy", "rxy", "ryy", "rxx"]
    assert {block.loops[0] for block in kept} == {output.loops[0]}
    assert str(schedule.trace).count("rolling_buffer") == 3


@pytest.mark.parametrize("size, channels, taps", [(56, 96, 3), (60, 135, 5)])
def test_no_single_change_improves_much_on_a_default(size, channels, taps):
    workload = ops.depthwise_conv2d(1, size, size, channels, taps, padding=taps // 2)
    target = ts.Target("znver4", threads=2)
    default = default_schedule(workload, target)
    space = DesignSpace(workload, target, [], default_postprocs(target))
    trace = default.trace.without_postproc()
    near = (space.realize(trace.with_decision(*change)) for change in changes(trace, reach=2))
    best = min(estimate(schedule).cycles for schedule in near if schedule)
    assert best > 0.98 * estimate(default).cycles


def test_the_trained_model_breaks_the_formulas_ties(monkeypatch):
    workload, target = (
        ops.depthwise_conv2d(1, 60, 60, 135, 5, padding=2),
        ts.Target("znver4", threads=2),
    )
    with_model = default_schedule(workload, target)
    monkeypatch.setattr(descent, "TRAINED_GAIN", 0)
    without = default_schedule(workload, target)
    assert features(with_model).cycles < 0.97 * features(without).cycles
    assert estimate(with_model).cycles < 1.02 * estimate(without).cycles


@pytest.mark.parametrize(("size", "channels", "along_channels"), [(96, 48, False), (6, 1536, True)])
def test_threads_share_channels_only_where_their_runs_are_long(size, channels, along_channels):
    workload = ops.depthwise_conv2d(1, size, size, channels, 3, padding=1)
    (first, *_) = ts.space.generate(workload, ts.Target("haswell", threads=2))
    _, _, jobs, *_ = first.trace.decisions.values()
    assert (jobs[-1] > 1) == along_channels


@pytest.mark.parametrize("channels", [2, 3, 4])
def test_a_stage_over_pairs_reads_the_channels_of_its_columns_from_planes(channels):
    A, B = te.placeholder((150, channels), name="A"), te.placeholder((203, channels), name="B")
    C = te.compute((150, 203), lambda i, j: sum(abs(A[i, c] - B[j, c]) for c in range(channels)))
    schedule = default_schedule(ts.Workload([A, B, C]))
    assert f"alloc(({channels}, 203)" in str(schedule)
    a, b = (np.random.default_rng(0).random(x.shape, "float32") for x in (A, B))
    np.testing.assert_allclose(ts.build(schedule)(a, b), abs(a[:, None] - b).sum(2), atol=1e-6)


def test_a_dozen_outputs_with_much_in_common_share_a_pass():
    X = te.placeholder((12, 40, 50), name="X")
    shares = te.compute(
        (40, 50),
        lambda i, j: tuple(X[n, i, j] / sum(X[m, i, j] for m in range(12)) for n in range(12)),
    )
    schedule = default_schedule(ts.Workload([X, *shares]))
    assert sum(block.is_output for block in schedule.blocks) == 1
    x = np.random.default_rng(0).random(X.shape, "float32")
    np.testing.assert_allclose(ts.build(schedule)(x), x / x.sum(0), rtol=1e-5)


@pytest.mark.parametrize("width", [5, 37, 64])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_recurrent_layer_has_lanes_along_the_rows_of_its_weights(width, transposed):
    W, X = te.placeholder((width, width), name="W"), te.placeholder((9, width), name="X")
    k = te.reduce_axis((0, width), name="k")

    def step(H, t, j):
        term = H[t - 1, k] * (W[j, k] if transposed else W[k, j])
        return te.tanh(X[t, j] + te.if_then_else(t > 0, te.sum(term, axis=k), 0))

    schedule = default_schedule(ts.Workload([W, X, te.scan(X.shape, step, "float32")]))
    (lanes,) = (loop for loop in schedule.blocks[0].loops if loop.kind == "vectorized")
    assert lanes.is_reduction == (transposed and width > 16)
    w, x = (np.random.default_rng(0).uniform(-0.2, 0.2, b.shape).astype("float32") for b in (W, X))
    states = itertools.accumulate(x, lambda h, row: np.tanh(row + h @ w), initial=0 * x[0])
    np.testing.assert_allclose(
        ts.build(schedule)(w.T if transposed else w, x), [*states][1:], atol=1e-5
    )


def test_an_intermediate_of_sliding_windows_has_lanes_along_its_outputs():
    X, k = te.placeholder((7, 539), name="X"), te.reduce_axis((0, 40), name="k")
    Y = te.compute((7, 500), lambda i, j: X[i, j] - te.mean(X[i, j + k], axis=k))
    schedule = default_schedule(ts.Workload([X, Y]))
    assert "rfactor" not in kinds(schedule)
    x = np.random.default_rng(0).random(X.shape, "float32")
    means = np.lib.stride_tricks.sliding_window_view(x, 40, 1).mean(2)
    np.testing.assert_allclose(ts.build(schedule)(x), x[:, :500] - means, atol=1e-5)
