"""Time steps, written out and as loops, compared with plain loops."""

import json
from unittest import mock

import numpy as np
import pytest
from gpu_ir import SM_80
from language import call, on_both, run

import tunesmith as ts
from tunesmith import te
from tunesmith.reference import Reference, checker
from tunesmith.runtime.build import emit_source
from tunesmith.te import iteration

rng = np.random.default_rng(0)
X, P = te.placeholder(8, name="X"), te.placeholder(8, "int16")


def whole(*shape, dtype="int32"):
    return rng.integers(-9, 10, shape).astype(dtype)


def shifted(t, U):
    return te.compute(U.shape, lambda i: U[(i + 1) % U.shape[0]] + 1, name="shifted")


@on_both
@pytest.mark.parametrize("count", [1, 16, 17, 29, 30])
def test_iterating_a_tuple_with_several_stages_a_step(count, target):
    U, V, F = te.placeholder(40, "int32"), te.placeholder(40, "int32"), te.placeholder(30, "int32")

    def step(t, U, V):
        V = te.compute(40, lambda i: V[i] + U[(i + 1) % 40] - U[i] + F[t])
        return te.compute(40, lambda i: U[i] - V[(i - 1) % 40]), V

    u, v, f = (whole(n, dtype="int32") for n in (40, 40, 30))
    found = run(target, [U, V, F, *te.iterate(count, (U, V), step)], u, v, f)
    for t in range(count):
        v = v + np.roll(u, -1) - u + f[t]
        u = u - np.roll(v, 1)
    np.testing.assert_array_equal(found, (u, v))


def test_the_program_does_not_grow_with_the_steps():
    few, many = (ts.Workload([X, te.iterate(n, X, shifted)]) for n in (120, 120_000))
    assert len(few.stages) == len(many.stages)
    assert many.flops == 1000 * few.flops == 8 * 120_000
    a, b = (emit_source(ts.dlight.default_schedule(w)).llvm_ir.count("\n") for w in (few, many))
    assert a == b
    x = whole(8, dtype="float32")
    np.testing.assert_array_equal(ts.compile(many)(x), x + 120_000)


@on_both
def test_t_bounds_a_sum_and_chooses_a_row(target):
    D = te.placeholder((19, 19), "int32")

    def step(t, D, total):
        k = te.reduce_axis((0, t))
        paths = te.compute(D.shape, lambda i, j: te.min(D[i, j], D[i, t] + D[t, j]))
        return paths, te.compute((), lambda: total + te.sum(D[t, t - 1 - k], axis=k))

    d, total = rng.integers(1, 99, D.shape, "int32"), 0
    zero = te.compute((), lambda: te.const(0, "int32"))
    found = run(target, [D, *te.iterate(19, (D, zero), step)], d)
    for t in range(19):
        d, total = np.minimum(d, d[:, [t]] + d[t]), total + d[t, :t].sum()
    np.testing.assert_array_equal(found[0], d)
    assert found[1] == total


@on_both
def test_a_state_that_passes_tensors_on(target):
    U, V = te.placeholder(5, "int32"), te.placeholder(5, "int32")

    def leapfrog(t, old, new, same):
        return new, te.compute(5, lambda i: (old[i] + new[4 - i] + same[i]) % 11), same

    u, v = old, new = whole(5), whole(5)
    found = run(target, [U, V, *te.iterate(21, (U, V, U), leapfrog)], u, v)
    for _ in range(21):
        old, new = new, (old + new[::-1] + u) % 11
    np.testing.assert_array_equal(found, (old, new, u))


@on_both
def test_loops_inside_and_after_each_other(target):
    U = te.placeholder(7, "int32")

    def outer(s, V):
        return te.iterate(
            17, V, lambda t, W: te.compute(7, lambda i: (W[6 - i] + V[i] + s * t) % 13)
        )

    v = u = whole(7)
    found = run(target, [U, te.iterate(25, te.iterate(18, U, outer), shifted)], u)
    for s in range(18):
        w = v
        for t in range(17):
            w = (w[::-1] + v + s * t) % 13
        v = w
    np.testing.assert_array_equal(found, np.roll(v, -25) + 25)


def test_what_no_step_changes_is_worked_out_once_and_when_weights_are_bound():
    W, k = te.placeholder((8, 8), constant=True, name="W"), te.reduce_axis((0, 8))

    def step(t, U):
        bias = te.compute(8, lambda i: te.sum(W[i, k], axis=k), name="bias")
        return te.compute(8, lambda i: te.max(U[k], axis=k) + bias[i])

    workload = ts.Workload([W, X, te.iterate(40, X, step)])
    assert workload.flops == 8 * 8 + 40 * (8 + 8)
    w, x = whole(8, 8, dtype="float32"), whole(8, dtype="float32")
    found = ts.build(ts.Schedule(workload)).bind({"W": w})(x)
    np.testing.assert_array_equal(found, x.max() + 39 * w.sum(1).max() + w.sum(1))


def test_a_nest_cannot_lie_both_in_the_steps_and_after_them():
    def step(t, U):
        return te.compute(8, lambda i: U[i] + X[i] + U[t % 8] * 0, name="step")

    later = te.iterate(20, X, step)
    after = te.compute(8, lambda i: later[i] + X[i], name="after")
    schedule = ts.Schedule(ts.Workload([X, after]))
    with pytest.raises(ts.ScheduleError, match="would not be ready"):
        schedule.compute_with("after", schedule.get_loops("step")[0])
    with pytest.raises(ts.ScheduleError, match="is the state of"):
        schedule.set_scope("step", 0, "local")
    x = whole(8, dtype="float32")
    np.testing.assert_array_equal(call(schedule, x), 22 * x)


def test_the_checker_follows_a_sample_back_through_the_rounds(monkeypatch):
    monkeypatch.setattr(checker, "BUDGET", 20_000)
    U = te.placeholder(2000, "int32")
    workload = ts.Workload([U, te.iterate(36, U, shifted)])
    reference = Reference(workload)
    output = np.roll(reference.cases[0][0], -36) + 36
    assert reference.mismatch(0, [output]) is None
    assert reference.mismatch(0, [np.roll(output, 1)])


def test_a_workload_stored_with_its_steps_written_out_keeps_its_key():
    with mock.patch.object(iteration, "MAX_WRITTEN_STEPS", 20):
        data = json.dumps(ts.Workload([X, te.iterate(20, X, shifted)]).as_json())
    workload, x = ts.Workload.from_json(json.loads(data)), whole(8, dtype="float32")
    assert workload.key == "3588d4335687632a4e2e2abdad3f7407"
    np.testing.assert_array_equal(ts.compile(workload)(x), np.roll(x, -20) + 20)


def escaping(inner):
    seen = []
    result = te.iterate(20, X, lambda t, U: seen.append(U) or shifted(t, U))
    return ts.Workload([X, shifted(0, seen[-1]), *[result] * inner])


def stateful(gains):
    return te.iterate(20, X, lambda t, U: te.compute(8, lambda i: U[i] * next(gains)))


def nested(depth, steps=17):
    def step(t, U):
        return nested(depth - 1, steps)(t, shifted(t, U))

    return lambda t, U: te.iterate(steps, U, step) if depth else U


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda: te.iterate(-1, X, lambda t, A: A), "from 0 to 1048576"),
        (lambda: te.iterate(2, X, lambda t, A: P), r"a step gives int16\[8\]"),
        (lambda: te.iterate(2, X, lambda t, A: A[0]), "must be a tensor"),
        (lambda: stateful(iter(range(99))), "the same stages each time"),
        (lambda: stateful(te.scalar() for _ in range(99)), "the same stages each time"),
        (lambda: escaping(False), "used outside it"),
        (lambda: escaping(True), "used outside it"),
        (lambda: ts.Workload([X, nested(4)(0, X)]), "3 deep"),
        (lambda: ts.Workload([X, nested(2, 10_000)(0, X)]), "steps in all"),
        (
            lambda: ts.Workload([X, te.iterate(20, X, lambda t, A: te.compute(8, lambda i: A[t]))]),
            "out of bounds",
        ),
    ],
)
def test_mistakes(define, message):
    with pytest.raises(ts.WorkloadError, match=message):
        define()


def test_a_gpu_refuses_too_many_launches():
    with pytest.raises(ts.ScheduleError, match="launches"):
        ts.compile(ts.Workload([X, te.iterate(1_000_000, X, shifted)]), target=SM_80)


@pytest.mark.parametrize(
    ("position", "mark"),
    [
        (0, ["count", 1]),
        (0, ["count", 2**40]),
        (1, ["leave", 0]),
        (-1, ["enter", 0]),
        (-1, ["leave", 0]),
    ],
)
def test_stored_marks_are_checked(position, mark):
    data = ts.Workload([X, te.iterate(24, X, shifted)]).as_json()
    data["stages"][position]["mark"] = mark
    with pytest.raises(ts.WorkloadError, match=r"malformed|steps in all|stage of its own"):
        ts.Workload.from_json(data)


@on_both
def test_what_only_t_decides_is_worked_out_in_each_round(target):
    U = te.placeholder(5, "int32")

    def step(t, V):
        place = te.compute((), lambda: t * t % 5, name="place")
        return te.compute(5, lambda i: V[i] + U[place])

    u, workload = whole(5), ts.Workload([U, te.iterate(20, U, step)])
    found = call(ts.Schedule(workload, target=target), u)
    np.testing.assert_array_equal(found, u + u[np.arange(20) ** 2 % 5].sum())


def test_a_state_that_changes_a_row_a_step_is_updated_where_it_lies():
    A = te.placeholder((40, 300), "int32")

    def step(t, B):
        row = te.compute(300, lambda j: te.sum(B[k := te.reduce_axis((0, t)), j], axis=k) % 7)
        return te.compute(B.shape, lambda i, j: te.if_then_else(i == t, row[j], B[i, j]))

    kernel, a = ts.build(ts.Schedule(ts.Workload([A, te.iterate(40, A, step)]))), whole(40, 300)
    found, wanted = kernel(a), a.copy()
    for t in range(40):
        wanted[t] = wanted[:t].sum(0) % 7
    np.testing.assert_array_equal(found, wanted)
    assert kernel.workspace_bytes < a.nbytes / 4


def test_steps_that_share_a_tile_keep_four_rows_each():
    A = te.placeholder((64, 256), "int32")

    def step(t, B):
        def point(i, j):
            return te.if_then_else(te.all(i > 0, i < 63), B[i - 1, j] - B[i + 1, 255 - j], B[i, j])

        return te.compute(B.shape, point, name="step")

    schedule = ts.Schedule(ts.Workload([A, te.iterate(6, A, step)]), target=ts.Target(threads=1))
    _, rows = schedule.split(schedule.get_loops(schedule.get_block(5))[0], [None, 20])
    for position in reversed(range(5)):
        schedule.compute_at(schedule.get_block(position), rows)
    for position in range(5):
        schedule.rolling_buffer(schedule.get_block(position), 0)
    kernel, a = ts.build(schedule), whole(64, 256)
    found = kernel(a)
    for _ in range(6):
        a[1:-1] = a[:-2] - a[2:, ::-1]
    np.testing.assert_array_equal(found, a)
    assert kernel.workspace_bytes == 5 * 4 * a[0].nbytes


def test_a_size():
    U = te.placeholder(te.var("n"), "int32")
    with mock.patch.object(iteration, "ROUND_STAGES", 2):
        kernel = ts.compile(ts.Workload([U, te.iterate(25, U, shifted)]))
    for u in map(whole, (0, 1, 7, 1000)):
        np.testing.assert_array_equal(kernel(u), np.roll(u, -25) + 25)
