"""Scans, compiled for each target and compared with plain loops."""

import itertools

import numpy as np
import pytest
from gpu_ir import SM_80
from language import call, on_both, run

import tunesmith as ts
from tunesmith import te
from tunesmith.reference import Reference

rng = np.random.default_rng(0)


def whole(*shape, dtype="float32"):
    return rng.integers(-9, 10, shape).astype(dtype)


def gated(shape):
    G, X = te.placeholder(shape, name="G"), te.placeholder(shape, name="X")

    def step(H, i, t):
        return te.if_then_else(t > 0, G[i, t] * H[i, t - 1], 0) + X[i, t]

    g, x = rng.choice(np.float32([-1, 1]), shape), whole(*shape)
    h = x.copy()
    for t in range(1, shape[1]):
        h[:, t] += g[:, t] * h[:, t - 1]
    return [G, X, te.scan(shape, step, name="H")], (g, x), h


@on_both
@pytest.mark.parametrize("length", [1, 7, 64, 65, 200])
def test_a_gated_recurrence_under_each_split(length, target):
    tensors, arrays, wanted = gated((11, length))
    np.testing.assert_array_equal(run(target, tensors, *arrays), wanted)
    for factor in (3, 8, 64):
        schedule = ts.Schedule(ts.Workload(tensors), target=target)
        i, t = schedule.get_loops("H")
        outer, inner = schedule.split(t, [None, factor])
        schedule.reorder(outer, i, inner)
        schedule.unroll(inner)
        schedule.bind(i, "threadIdx.x") if target else schedule.vectorize(i)
        np.testing.assert_array_equal(call(schedule, *arrays), wanted)


@on_both
@pytest.mark.parametrize("count", [8, 32])
def test_a_running_sum_of_what_reads_no_array(count, target):
    ones = te.compute(count, lambda i: i < count)
    found = run(target, [te.cumsum(ones, 0, "int64")])
    np.testing.assert_array_equal(found, np.arange(1, count + 1), strict=True)


def test_many_rows_of_one_point_fit_a_grid():
    X, x = te.placeholder((70_000, 1)), whole(70_000, 1)
    Y = te.scan(X.shape, lambda Y, i, t: te.if_then_else(t > 0, Y[i, t - 1], 1) * X[i, t])
    np.testing.assert_array_equal(run(SM_80, [X, Y], x), x)


@on_both
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((5, 40, 19), 0), ((5, 40, 19), 1), ((5, 40, 19), -1), ((70_001,), 0), ((20_000, 2), 0)],
)
def test_cumsum(shape, axis, target):
    X, x = te.placeholder(shape, "int32"), whole(*shape, dtype="int32")
    np.testing.assert_array_equal(run(target, [X, te.cumsum(X, axis)], x), x.cumsum(axis))


def test_a_long_cumsum_is_shared_among_threads():
    X = te.placeholder(1_000_000)
    workload = ts.Workload([X, te.cumsum(X)])
    blocks = ts.dlight.default_schedule(workload, ts.Target(threads=4)).blocks
    large = [block for block in blocks if block.points >= 1_000_000]
    assert large
    assert all(block.loops[0].kind == "parallel" for block in large)


@on_both
def test_a_tuple_that_runs_backwards(target):
    X, x = te.placeholder((30, 9), "int32"), whole(30, 9, dtype="int32")

    def step(own, t, j):
        best, place = (te.if_then_else(t < 29, each[t + 1, j], -99) for each in own)
        return te.max(best, X[t, j]), te.if_then_else(X[t, j] >= best, t, place)

    best, place = run(target, [X, *te.scan(X.shape, step, ("int32", "int64"))], x)
    np.testing.assert_array_equal(best, [x[t:].max(0) for t in range(30)])
    np.testing.assert_array_equal(place, [t + x[t:].argmax(0) for t in range(30)])


@on_both
def test_an_edit_distance(target):
    A, B = te.placeholder(6, "uint8"), te.placeholder(7, "uint8")

    def distance(D, i, j):
        change = D[i - 1, j - 1] + (A[i - 1] != B[j - 1])
        least = te.min(change, te.min(D[i - 1, j], D[i, j - 1]) + 1)
        return te.if_then_else(te.all(i > 0, j > 0), least, i + j)

    words = (np.frombuffer(word, "uint8") for word in (b"kitten", b"sitting"))
    assert run(target, [A, B, te.scan((7, 8), distance, "int32")], *words)[-1, -1] == 3


@on_both
def test_a_knapsack_reads_where_data_says(target):
    W, V = te.placeholder(8, "int32"), te.placeholder(8, "int32")

    def best(B, i, room):
        taken = te.if_then_else(room >= W[i - 1], B[i - 1, room - W[i - 1]] + V[i - 1], 0)
        return te.if_then_else(i > 0, te.max(B[i - 1, room], taken), 0)

    w, v = rng.integers(1, 30, (2, 8), "int32")
    picks = np.array(list(itertools.product((0, 1), repeat=8)))
    found = run(target, [W, V, te.scan((9, 70), best, "int32")], w, v)
    assert found[-1, -1] == (picks @ v)[picks @ w < 70].max()


@on_both
@pytest.mark.parametrize("columns", [(), (21,)])
@pytest.mark.parametrize("lower", [True, False])
def test_triangular_solves(lower, columns, target):
    L, B = te.placeholder((37, 37), "float64"), te.placeholder((37, *columns), "float64")

    def solve(X, i, *j):
        k = te.reduce_axis((0, i) if lower else (i + 1, 37))
        return (B[i, *j] - te.sum(L[i, k] * X[k, *j], axis=k)) / L[i, i]

    matrix, b = rng.normal(size=L.shape) + 30 * np.eye(37), rng.normal(size=B.shape)
    wanted = np.linalg.solve(np.tril(matrix) if lower else np.triu(matrix), b)
    np.testing.assert_allclose(
        run(target, [L, B, te.scan(B.shape, solve, "float64")], matrix, b), wanted
    )


@on_both
def test_a_cholesky_factor(target):
    A = te.placeholder((12, 12), "float64")

    def factor(L, i, j):
        k = te.reduce_axis((0, j))
        rest = A[i, j] - te.sum(L[i, k] * L[j, k], axis=k)
        return te.if_then_else(j < i, rest / L[j, j], te.if_then_else(j == i, te.sqrt(rest), 0))

    root = rng.normal(size=A.shape)
    a = root @ root.T + 12 * np.eye(12)
    found = run(target, [A, te.scan(A.shape, factor, "float64")], a)
    np.testing.assert_allclose(found, np.linalg.cholesky(a))


@on_both
def test_several_reductions_over_the_step_before(target):
    T, t = te.placeholder((6, 6), "int32"), whole(6, 6, dtype="int32")
    j, k = te.reduce_axis((0, 6)), te.reduce_axis((0, 4))

    def step(S, n, i):
        best = te.max(S[n - 1, j] + T[j, i], axis=j) - te.min(S[n - 1, k], axis=k)
        return te.if_then_else(n > 0, best, te.sum(T[i, j], axis=j))

    wanted = [t.sum(1)]
    for _ in range(9):
        wanted.append((wanted[-1][:, None] + t).max(0) - wanted[-1][:4].min())
    np.testing.assert_array_equal(run(target, [T, te.scan((10, 6), step, "int32")], t), wanted)


def factors(n):
    A = te.placeholder((n, n), "float64", name="A")

    def point(F, i, j):
        k = te.reduce_axis((0, te.min(i, j)))
        rest = A[i, j] - te.sum(F[i, k] * F[k, j], axis=k)
        return te.if_then_else(j < i, rest / F[j, j], rest)

    return ts.Workload([A, te.scan(A.shape, point, "float64", name="F")])


def assert_factors(kernel, n):
    a = rng.random((n, n)) + n * np.eye(n)
    found = kernel(a)
    np.testing.assert_allclose((np.tril(found, -1) + np.eye(n)) @ np.triu(found), a)


def test_a_large_factorisation_goes_by_diagonals_of_register_tiles():
    schedule = ts.dlight.default_schedule(factors(301), ts.Target(threads=2))
    kinds = [(loop.kind, loop.is_reduction) for loop in schedule.blocks[0].loops]
    assert kinds[0] == ("parallel", False)
    assert kinds[-3:] == [("serial", True), ("unrolled", False), ("vectorized", False)]
    assert_factors(ts.build(schedule), 301)


def test_a_factorisation_of_any_size():
    kernel = ts.compile(factors(te.var("n")), sizes=[{"n": 200}])
    for n in (0, 1, 5, 37, 230):
        assert_factors(kernel, n)


def relaxation(ahead, shape=(11, 13)):
    """Each point adds the one before it, and one in the row above."""

    def point(Y, i, j):
        above = te.if_then_else(te.all(i > 0, j + ahead < shape[1]), Y[i - 1, j + ahead], 1)
        return (te.if_then_else(j > 0, Y[i, j - 1], i) + 3 * above) % 101

    return ts.Schedule(ts.Workload([te.scan(shape, point, "int32", name="Y")]))


@pytest.mark.parametrize("ahead", [0, 1, 3])
def test_rows_side_by_side_run_skewed(ahead):
    schedule = relaxation(ahead)
    i, j = schedule.get_loops("Y")
    _, rows = schedule.split(i, [None, 4])
    schedule.unroll(rows)
    schedule.reorder(j, rows)
    assert f"range({13 + 3 * (ahead + 1)})" in str(schedule)
    np.testing.assert_array_equal(call(schedule), call(relaxation(ahead)))


def test_only_reads_that_never_go_ahead_allow_diagonals():
    schedule = relaxation(0)
    schedule.parallel(schedule.fuse(*schedule.get_loops("Y")))
    np.testing.assert_array_equal(call(schedule), call(relaxation(0)))
    schedule = relaxation(1)
    with pytest.raises(ts.ScheduleError, match="cannot be parallel"):
        schedule.parallel(schedule.fuse(*schedule.get_loops("Y")))


@on_both
@pytest.mark.parametrize("backwards", [False, True])
def test_steps_that_nobody_reads_later_are_not_kept(backwards, target):
    X, x = te.placeholder((200, 24), "int32"), whole(200, 24, dtype="int32")
    k, way = te.reduce_axis((0, 24)), -1 if backwards else 1

    def step(Y, t, i):
        best = te.max(Y[t - way, k] - k * i, axis=k) - Y[t - 2 * way, 23 - i]
        return te.if_then_else(t < 198 if backwards else t > 1, best % 50, 0) + X[t, i]

    Y = te.scan(X.shape, step, "int32")
    tensors, y = [X, te.compute(24, lambda i: Y[0 if backwards else 199, i])], list(x[::way][:2])
    for row in x[::way][2:]:
        y.append(((y[-1] - np.outer(range(24), range(24))).max(1) - y[-2][::-1]) % 50 + row)
    np.testing.assert_array_equal(run(target, tensors, x), y[-1])
    assert ts.compile(ts.Workload(tensors), target=target).workspace_bytes <= 512


def test_scans_along_rows_run_in_the_loops_of_their_readers():
    X, x = te.placeholder((203, 300), "int32"), whole(203, 300, dtype="int32")
    ahead = te.cumsum(X)
    back = te.scan(
        X.shape, lambda Y, i, t: te.if_then_else(t < 299, Y[i, t + 1], 0) + ahead[i, t], "int32"
    )
    tensors = [X, te.compute(X.shape, lambda i, t: back[i, t] - ahead[i, t])]
    wanted = x.cumsum(1)[:, ::-1].cumsum(1)[:, ::-1] - x.cumsum(1)
    np.testing.assert_array_equal(run(None, tensors, x), wanted)
    kernel = ts.compile(ts.Workload(tensors), target=ts.Target(threads=2))
    assert kernel.workspace_bytes < x.nbytes / 8


def test_a_scan_whose_reads_are_all_simplified_away():
    X, x = te.placeholder((3, te.var("n")), "float16"), whole(3, 16, dtype="float16")
    kernel = ts.compile(ts.Workload([X, te.cumsum(X, 1)]).up_to({"n": 16}))
    np.testing.assert_array_equal(kernel(x), x.cumsum(1))


def test_a_part_of_a_scan_with_a_read_that_no_point_makes():
    Y = te.scan((1, 8), lambda Y, t, i: te.if_then_else(t > 0, Y[t - 1, 7 - i], i), "int32")
    assert run(None, [te.compute(3, lambda i: Y[0, i])]).tolist() == [0, 1, 2]


def test_a_cumsum_of_any_length():
    X = te.placeholder(te.var("n"), "int32")
    kernel = ts.compile(ts.Workload([X, te.cumsum(X)]))
    for length in (0, 1, 250, 251, 70_001):
        x = whole(length, dtype="int32")
        np.testing.assert_array_equal(kernel(x), x.cumsum())


def test_reductions_of_a_scan_over_different_sizes():
    X, W = (te.placeholder(te.var(name), "int32") for name in "mn")
    j, k = (te.reduce_axis((0, each.shape[0])) for each in (X, W))

    def step(Y, t):
        sums = te.sum(X[j] * Y[t - 1], axis=j) + te.sum(W[k] ^ Y[t - 1], axis=k)
        return te.if_then_else(t > 0, sums % 101, 1)

    kernel = ts.compile(ts.Workload([X, W, te.scan(6, step, "int32")]))
    for sizes in ((0, 3), (20, 0), (5, 40)):
        (x, w), y = (whole(n, dtype="int32") for n in sizes), [1]
        for _ in range(5):
            y.append(((x * y[-1]).sum() + (w ^ y[-1]).sum()) % 101)
        np.testing.assert_array_equal(kernel(x, w), y)


def test_a_reduction_in_an_arm_that_the_scan_chooses_comes_before_it():
    Picks, X, k = te.placeholder(3, "int32"), te.placeholder(5), te.reduce_axis((0, 3))

    def step(Y, i):
        before = te.if_then_else(i > 0, Y[i - 1], 0)
        return te.if_then_else(before < 10, before + te.sum(X[Picks[k]], axis=k), -1)

    arrays = np.int32([0, 2, 4]), np.arange(5, dtype="float32")
    assert run(None, [Picks, X, te.scan(4, step)], *arrays).tolist() == [6, 12, -1, 5]


def test_a_scan_of_weights_is_worked_out_when_they_are_bound():
    W, X = te.placeholder(50, constant=True, name="W"), te.placeholder(50)
    total, w, x = te.cumsum(W), whole(50), whole(50)
    kernel = ts.compile(ts.Workload([W, X, te.compute(50, lambda i: total[i] * X[i])]))
    np.testing.assert_array_equal(kernel.bind({"W": w})(x), w.cumsum() * x)


def test_the_checker_sees_a_wrong_step_on_random_inputs():
    workload = ts.Workload(gated((300, 500))[0])
    reference, kernel = Reference(workload), ts.compile(workload)
    for number, inputs in enumerate(reference.cases):
        assert reference.mismatch(number, [kernel(*inputs)]) is None
    output = kernel(*reference.cases[0])
    output[-1, -1] += 0.01
    assert reference.mismatch(0, [output])


def steps(target=None):
    X = te.placeholder((8, 8), name="X")
    W = te.compute((8, 8), lambda t, i: X[t, i] * 2, name="W")
    Y = te.scan(
        (8, 8), lambda Y, t, i: te.if_then_else(t > 0, Y[t - 1, 7 - i], 0) + W[t, i], name="Y"
    )
    Z = te.compute((8, 8), lambda t, i: Y[t, i] + 1, name="Z")
    schedule = ts.Schedule(ts.Workload([X, Z]), target=target)
    return schedule, *schedule.get_loops("Y")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s, t, i: s.parallel(t), "cannot be parallel"),
        (lambda s, t, i: s.vectorize(s.fuse(t, i)), "cannot be vectorized"),
        (lambda s, t, i: s.reorder(i, t), "too late"),
        (lambda s, t, i: s.reorder(*s.split(t, [2, 4])[::-1]), "too late"),
        (lambda s, t, i: s.compute_inline("Y"), "is a scan"),
        (lambda s, t, i: s.cache_write("Y", 0, "global"), "is a scan"),
        (lambda s, t, i: s.compute_at("W", t), "nest of their own"),
        (lambda s, t, i: s.reverse_compute_at("Z", t), "nest of their own"),
        (lambda s, t, i: s.reverse_compute_inline("Z"), "is a scan"),
    ],
)
def test_what_would_break_the_order_is_refused(change, message):
    with pytest.raises(ts.ScheduleError, match=message):
        change(*steps())


def test_lanes_cannot_lie_outside_a_scans_reduction():
    Y = te.scan((4, 8), lambda Y, i, t: 1 + te.sum(Y[i, k := te.reduce_axis((0, t))], axis=k))
    schedule = ts.Schedule(ts.Workload([Y]))
    with pytest.raises(ts.ScheduleError, match="would share the totals"):
        schedule.vectorize(schedule.get_loops("scan")[0])


def test_blocks_cannot_share_a_step():
    schedule, _, i = steps(SM_80)
    with pytest.raises(ts.ScheduleError, match="cannot be blockIdx"):
        schedule.bind(i, "blockIdx.x")


X, P = te.placeholder(8, name="X"), te.placeholder(8, "int16")


def either_side(Y, i):
    return te.if_then_else(te.all(i > 0, i < 7), Y[i - 1] + Y[i + 1], 0)


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda: te.scan(8, lambda Y, i: Y[i] + 1), "not computed yet"),
        (lambda: te.scan(8, either_side), "not computed yet"),
        (lambda: te.scan(8, lambda Y, i: Y[P[i]]), "not computed yet"),
        (lambda: te.scan(8, lambda Y, i: Y[te.max(i - 1, 0)]), "not computed yet"),
        (lambda: ts.Workload([te.scan(8, lambda Y, i: Y[i - 1])]), "out of bounds"),
        (lambda: te.scan(8, lambda i: X[i]), "the tensor and 1 indices"),
        (lambda: te.scan(8, lambda Y, i: X[i], "int32"), "gives float32"),
        (lambda: te.scan(8, lambda Y, i: (X[i], 1)), "1 types, but 2 values"),
        (lambda: te.cumsum(X, 1), "no axis 1"),
        (lambda: te.cumsum(P), "soon overflow"),
    ],
)
def test_mistakes(define, message):
    with pytest.raises(ts.WorkloadError, match=message):
        define()


def test_a_stored_scan_is_checked_for_cycles_too():
    data = ts.Workload([X, te.cumsum(X)]).as_json()
    for node in data["stages"][0]["nodes"]:
        node[2:] = [0] if node[:3] == ["const", "int64", 1] else node[2:]
    with pytest.raises(ts.WorkloadError, match="not computed yet"):
        ts.Workload.from_json(data)


def test_the_plain_nest_has_the_order_that_the_reads_need():
    Y = te.scan((3, 4), lambda Y, i, t: te.if_then_else(t > 0, Y[2 - i, t - 1], i) + 1, "int32")
    found = call(ts.Schedule(ts.Workload([Y])))
    assert found.tolist() == [[1, 4, 3, 6], [2, 3, 4, 5], [3, 2, 5, 4]]


def test_a_vector_that_is_wider_than_a_scans_tile_is_refused_when_it_is_asked_for():
    x = te.placeholder((24,))

    def step(y, i):
        k = te.reduce_axis((0, i))
        return x[i] + te.sum(y[k], axis=k)

    sch = ts.Schedule(ts.Workload([x, te.scan(x.shape, step, name="y")]))
    points, terms = sch.get_loops("y")
    _, tile = sch.split(points, [None, 3])
    sch.reorder(terms, tile)
    _, lanes = sch.split(tile, [None, 16])
    with pytest.raises(ts.ScheduleError, match="too late"):
        sch.vectorize(lanes)


def test_a_scan_of_bytes_keeps_the_width_of_its_sums():
    def step(Y, t, j):
        k = te.reduce_axis((0, t))
        return (te.sum(Y[k, j], axis=k, dtype="int32") % 251).astype("uint8") + X[t, j]

    X = te.placeholder((600, 64), "uint8")
    x = np.random.default_rng(0).integers(0, 256, X.shape, "uint8")
    wanted = np.zeros_like(x)
    for t, row in enumerate(x):
        wanted[t] = (wanted[:t].sum(0) % 251).astype("uint8") + row
    kernel = ts.compile(ts.Workload([X, te.scan(X.shape, step, "uint8")]), database=None)
    np.testing.assert_array_equal(kernel(x), wanted)
