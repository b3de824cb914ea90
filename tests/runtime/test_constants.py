"""Work on constant inputs is done once by `bind`, and in every call without it."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tunesmith as ts
from tunesmith import te
from tunesmith.runtime.arrays import aligned_empty
from tunesmith.targets.cpu.native.loader import load

M, N, K = 5, 21, 12


def linear(constant=True):
    x = te.placeholder((M, K), name="x")
    w = te.placeholder((N, K), name="w", constant=constant)
    b = te.placeholder((N,), name="b", constant=constant)
    k = te.reduce_axis((0, K), "k")
    dot = te.compute((M, N), lambda i, j: te.sum(x[i, k] * w[j, k], axis=k), "dot")
    return ts.Workload([x, w, b, te.compute((M, N), lambda i, j: dot[i, j] + b[j], "y")])


def packed(workload, under=None, kind=None):
    schedule = ts.Schedule(workload, target=ts.Target(threads=2))
    i, j, k = schedule.get_loops("dot")
    outer, inner = schedule.split(j, [None, 8])
    schedule.reorder(outer, i, k, inner)
    schedule.pack("dot", "w", outer if under else None)
    schedule.vectorize(inner)
    if kind:
        getattr(schedule, kind)(outer)
    return ts.build(schedule)


@pytest.fixture(scope="module")
def kernel():
    return packed(linear(), kind="parallel")


@pytest.fixture
def arrays():
    random = np.random.default_rng(0)
    return [random.integers(-9, 9, shape).astype("float32") for shape in [(M, K), (N, K), N]]


@pytest.mark.parametrize("steps", [[], ["w"], ["b"], ["wb"], ["b", "w"], ["w", "b"]])
def test_any_constants_may_be_bound_in_any_order(kernel, arrays, steps, tmp_path):
    x, w, b = arrays
    expected, free = x @ w.T + b, dict(zip("xwb", arrays))
    for names in steps:
        given = {name: free.pop(name) for name in names}
        kernel = kernel.bind(given)
        for array in given.values():
            array.fill(np.nan)
    kernel.export(tmp_path / "kernel")
    for copy in (kernel, pickle.loads(pickle.dumps(kernel)), ts.load(tmp_path / "kernel")):
        np.testing.assert_array_equal(copy(*free.values()), expected)
        np.testing.assert_array_equal(copy(*map(np.asfortranarray, free.values())), expected)


def test_a_bound_kernel_neither_packs_nor_keeps_the_weights(kernel, arrays):
    x, w, b = arrays
    assert (kernel.binary.packing.sources, kernel.binary.packing.replaced) == ((1,), (1,))
    bound = kernel.bind({1: w, 2: b})
    assert kernel.workspace_bytes - bound.workspace_bytes >= w.nbytes
    assert w.tobytes() not in pickle.dumps(bound)
    assert repr(bound).startswith("<Kernel (x: float32[5, 12]) -> ")
    with ThreadPoolExecutor(3) as threads:
        for scale, y in enumerate(threads.map(lambda scale: bound(x * scale), range(30))):
            np.testing.assert_array_equal(y, x * scale @ w.T + b)


def test_the_timed_part_reads_only_what_was_packed(kernel, arrays):
    x, w, b = arrays
    y, expected, loaded = np.empty((M, N), "float32"), x @ w.T + b, load(kernel.binary)
    workspace, memory = (aligned_empty((kernel.workspace_bytes,), "uint8") for _ in range(2))
    addresses = [array.ctypes.data for array in (x, w, b, y)]
    assert loaded.pack(addresses, workspace.ctypes.data, memory.ctypes.data) == 0
    w.fill(np.nan)
    workspace.fill(0xFF)
    assert loaded.run(addresses, workspace.ctypes.data, 3, memory.ctypes.data) == 0
    np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize("kind", [None, "unroll", "parallel"])
def test_packing_inside_a_loop_stays_in_the_call(arrays, kind):
    x, w, b = arrays
    kernel = packed(linear(), under=True, kind=kind)
    assert kernel.binary.packing is None
    np.testing.assert_array_equal(kernel.bind({"w": w})(x, b), x @ w.T + b)


def test_other_inputs_are_never_packed_ahead(arrays):
    kernel = packed(linear(constant=False))
    assert kernel.binary.packing is None
    with pytest.raises(ValueError, match=r"input 1 \(w\) cannot be bound.*constant=True"):
        kernel.bind({"w": arrays[1]})


def test_whole_stages_of_constants_are_computed_once():
    x, w = te.placeholder((4, 6), name="x"), te.placeholder((9, 6), name="w", constant=True)
    rows = te.placeholder((4,), "int32", "rows", constant=True)
    k = te.reduce_axis((0, 6))
    picked = te.compute((4, 6), lambda i, j: w[rows[i], j])
    sums = te.compute((4,), lambda i: te.sum(picked[i, k], axis=k))
    y = te.compute((4, 6), lambda i, j: x[i, j] * sums[i] + w[0, j])
    also = te.compute((4,), lambda i: sums[i] + 1)
    kernel = ts.build(ts.Workload([x, w, rows, y, also]))
    assert (kernel.binary.packed_bytes, kernel.binary.packing.replaced) == (64, (2,))

    x, w = (
        np.arange(24, dtype="float32").reshape(4, 6),
        np.arange(54, dtype="float32").reshape(9, 6),
    )
    rows = np.array([8, -2, 0, 3], "int32")
    sums = w[rows].sum(1)
    for y, also in (kernel(x, w, rows), kernel.bind({"rows": rows}).bind({"w": w})(x)):
        np.testing.assert_array_equal(y, x * sums[:, None] + w[0])
        np.testing.assert_array_equal(also, sums + 1)
    with pytest.raises(IndexError):
        kernel.bind({"w": w, "rows": rows + 1})
    with pytest.raises(IndexError):
        kernel(x, w, rows + 1)


def test_a_ring_under_an_unrolled_loop_is_not_filled_ahead():
    x, w = te.placeholder((7,), name="x"), te.placeholder((8,), name="w", constant=True)
    twice = te.compute((8,), lambda i: w[i] * 2, "twice")
    y = te.compute((7,), lambda i: x[i] * twice[i] + twice[i + 1], "y")
    schedule = ts.Schedule(ts.Workload([x, w, y]))
    (i,) = schedule.get_loops("y")
    schedule.compute_at("twice", i)
    schedule.rolling_buffer("twice", 0)
    schedule.unroll(i)
    x, w = np.arange(7, dtype="float32"), np.arange(8, dtype="float32") ** 2
    np.testing.assert_array_equal(ts.build(schedule).bind({1: w})(x), 2 * (x * w[:-1] + w[1:]))


@pytest.mark.parametrize(
    ("constants", "error", "message"),
    [
        (lambda w: [w], TypeError, "takes a dict"),
        (lambda w: {"W": w}, ValueError, r"no input 'W'; it has 0 \(x\), 1 \(w\), 2 \(b\)"),
        (lambda w: {3: w}, ValueError, "no input 3"),
        (lambda w: {1: w, "w": w}, ValueError, "given twice"),
        (lambda w: {"w": w.T}, ValueError, "must have shape"),
        (lambda w: {"w": w.astype("float64")}, TypeError, "must be float32"),
    ],
)
def test_mistakes_are_explained(kernel, arrays, constants, error, message):
    with pytest.raises(error, match=message):
        kernel.bind(constants(arrays[1]))
