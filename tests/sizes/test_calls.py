"""Calling, binding, exporting and serving kernels that have sizes."""

import pickle
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from native import needs

import tunesmith as ts
from tunesmith import ops, te
from tunesmith.backend import Variant
from tunesmith.space.sharing import Panels, common_panels
from tunesmith.targets.cpu.c_export.interface import header
from tunesmith.targets.cpu.c_export.object_file import object_file
from tunesmith.targets.cpu.fixed_sizes import fixed_programs
from tunesmith.targets.cuda.launches import plan_of
from tunesmith.tuning import serving

RNG = np.random.default_rng(0)
m, n = te.var("m"), te.var("n", max=5000)
SIZES = [{"n": 1}, {"n": 4}, {"n": 40}]
MAIN = r"""
#include <stdio.h>
#include <stdlib.h>
#include "layer.h"
int main(void) {
    static float x[100 * 32], w[48 * 32], y[100 * 48];
    void *packed = malloc(ts_layer_PACKED_BYTES);
    int i, n;
    for (i = 0; i < 100 * 32; i++) x[i] = i / 32;
    for (i = 0; i < 48 * 32; i++) w[i] = 1;
    if (ts_layer_pack(w, packed, NULL)) return 1;
    for (n = 1; n < 100; n = 3 * n + 1) {
        void *workspace = malloc(ts_layer_WORKSPACE_BYTES(n));
        if (ts_layer(x, w, y, n, workspace)) return 2;
        printf("%g %g ", y[n * 48 - 1], y[n * 48]);
        if (ts_layer_packed(x, y, packed, n, NULL)) return 3;
    }
    printf("%d %d", ts_layer(x, w, y, -1, NULL) == TUNESMITH_BAD_SIZE,
           (int)ts_layer_WORKSPACE_BYTES(5001));
    return 0;
}
"""


def draw(*shape):
    return RNG.integers(-4, 5, shape).astype("float32")


def layer(rows=n):
    X, W = te.placeholder((rows, 32), name="X"), te.placeholder((48, 32), name="W", constant=True)
    k = te.reduce_axis((0, 32))
    return ts.Workload(
        [X, W, te.compute((rows, 48), lambda i, j: te.sum(X[i, k] * W[j, k], axis=k))]
    )


@pytest.fixture(scope="module")
def kernel():
    return ts.compile(layer(), sizes=SIZES, database=None)


@pytest.fixture(scope="module")
def matmul():
    return ts.build(ops.matmul(m, 3, n))


def test_each_variant_and_the_general_one_are_right(kernel):
    w = draw(48, 32)
    bound = kernel.bind({"W": w})
    for length in (0, 1, 2, 4, 5, 39, 40, 41, 1000):
        x, out = draw(length, 32), np.empty((length, 48), "float32")
        for found in (kernel(x, w), bound(x), bound(x, out=out), bound(np.asfortranarray(x))):
            np.testing.assert_array_equal(found, x @ w.T, strict=True)


def test_variants_hold_their_weights_once(kernel):
    assert kernel.binary.packed_bytes == 48 * 32 * 4
    assert kernel.binary.packing.replaced == (1,)


@pytest.mark.parametrize(("widths", "common"), [((16, 24), 8), ((48, 8, 24), 24), ((16, 48), 48)])
def test_no_variants_tile_straddles_the_panels_that_they_share(widths, common):
    def packed(width):
        schedule = ts.Schedule(layer(4), target=ts.Target("haswell"))
        copy = schedule.cache_read(schedule.get_output_blocks()[0], 1, "global")
        schedule.transform_layout(copy, ("write", 0), Panels(0, width))
        return schedule

    assert common_panels(list(map(packed, widths))) == {1: Panels(0, common)}


def test_sizes_that_disagree_or_pass_their_bounds_are_named_with_both_values(matmul):
    with pytest.raises(
        ValueError, match=r"\(B\).* n is 5, but it must be 4: input 0 \(A\) makes n 4"
    ):
        matmul(draw(2, 4), draw(5, 3))
    with pytest.raises(ValueError, match="so n is 5001, but it must be from 0 to 5000"):
        matmul(draw(1, 5001), draw(5001, 3))
    with pytest.raises(ValueError, match=r"must have shape \(2, 3\), not \(3, 3\)"):
        matmul(draw(2, 4), draw(4, 3), out=draw(3, 3))
    with pytest.raises(ValueError, match=r"must have shape \(m, n\), not \(4,\)"):
        matmul(draw(4), draw(4, 3))
    with pytest.raises(TypeError, match="must be a NumPy array"):
        matmul([[1.0]], draw(1, 3))
    with pytest.raises(TypeError, match="takes 2 inputs"):
        matmul(draw(1, 1))


def test_shapes_that_no_array_can_have_are_refused():
    A = te.placeholder((m,), name="A")
    shorter = ts.build(ts.Workload([A, te.compute((m - 2,), lambda i: A[i + 2], "B")]))
    assert shorter(draw(2)).size == 0
    with pytest.raises(ValueError, match="B has a negative extent"):
        shorter(draw(1))
    cube = ts.build(ts.Workload([A, te.compute((m,) * 4, lambda *i: A[i[0]], "C")]))
    with pytest.raises(ValueError, match="C has too many elements"):
        cube(draw(1 << 16))


def test_a_size_may_be_told_by_a_sum_or_by_out():
    A, B = te.placeholder((m,)), te.placeholder((m + 2 * n,))
    tail = ts.build(ts.Workload([A, B, te.compute((n,), lambda i: B[m + 2 * i])]))
    np.testing.assert_array_equal(tail(draw(3), b := draw(11)), b[3::2])
    with pytest.raises(ValueError, match="must be 9"):
        tail(draw(3), draw(10))
    count = ts.build(ts.Workload([te.compute((n,), lambda i: i)]))
    for length in (3, 5):
        np.testing.assert_array_equal(count(out=np.empty(length, "int64")), np.arange(length))
    with pytest.raises(ValueError, match="no shape of this call tells n"):
        count()


def test_threads_may_call_at_different_sizes():
    kernel = ts.build(ops.softmax(300, m))

    def run(length):
        x = np.random.default_rng(length).random((300, length), "float32")
        return np.allclose(kernel(x), np.exp(x) / np.exp(x).sum(1, keepdims=True))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(run, RNG.integers(1, 700, 100).tolist()))


def test_an_exported_kernel_keeps_its_sizes(kernel, tmp_path):
    w = draw(48, 32)
    kernel.bind({"W": w}).export(tmp_path / "k.tsk")
    for again in (ts.load(tmp_path / "k.tsk"), pickle.loads(pickle.dumps(kernel.bind({"W": w})))):
        assert "X: float32[n, 32]" in repr(again)
        for length in (1, 7, 90):
            np.testing.assert_array_equal(again(x := draw(length, 32)), x @ w.T)


@needs("cc")
def test_c_passes_the_sizes(kernel, tmp_path):
    (tmp_path / "layer.o").write_bytes(object_file(kernel.binary, "layer"))
    (tmp_path / "layer.h").write_text(header(kernel.binary, "layer"))
    (tmp_path / "main.c").write_text(MAIN)
    options = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-pthread"]
    subprocess.run(["cc", *options, "main.c", "layer.o", "-lm"], cwd=tmp_path, check=True)
    printed = subprocess.run(["./a.out"], cwd=tmp_path, check=True, capture_output=True, text=True)
    assert printed.stdout == "0 0 96 0 384 0 1248 0 1 -1"


def test_a_sizes_name_stays_text():
    kernel = ts.build(layer(te.var('*/ #error "\\')))
    assert "#error" not in header(kernel.binary, "k") + kernel.llvm_ir


def test_einsum_stops_compiling_for_each_length(monkeypatch):
    built, build = [], serving.compile_source
    monkeypatch.setattr(serving, "compile_source", lambda source: built.append(1) or build(source))
    w = draw(11, 13)
    for length in (*range(2, 30), 1, 300):
        x = draw(length, 11)
        np.testing.assert_array_equal(ts.einsum("ab,bc->ac", x, w, database=None), x @ w)
    assert len(built) == 3


@pytest.mark.gpu
def test_a_gpu_serves_any_size(gpu):
    w = draw(48, 32)
    kernel = ts.compile(layer(), target=gpu, sizes=SIZES[::2], database=None)
    for length in (0, 1, 7, 40, 70):
        x = draw(length, 32)
        for found in (
            kernel(x, w),
            kernel.bind({"W": w})(x),
            ts.cuda.emulate(kernel, x, w).outputs,
        ):
            np.testing.assert_array_equal(found, x @ w.T, strict=True)
    with pytest.raises(ValueError, match="must be from 0 to 5000"):
        kernel(draw(5001, 32), w)


@pytest.mark.parametrize(
    "define",
    [
        lambda x: ops.matmul(x, x, x),
        lambda x: ops.softmax(x, x),
        lambda x: ops.attention(1, 2, x, x, 16),
        lambda x: ops.conv2d(x, 4, 4, 4, 8, 3, padding=1),
    ],
)
def test_a_gpus_default_is_stretched_to_fill_the_grid(define):
    target = ts.Target.cuda(arch="sm_80")
    kernel = ts.compile(define(m), target=target, sizes=[{"m": 16}], database=None)
    for length in (5, 16, 70):
        inputs = [draw(*buffer.shape) / 4 for buffer in define(length).inputs]
        found = ts.cuda.emulate(kernel, *inputs).outputs
        np.testing.assert_allclose(found, ts.build(define(length))(*inputs), rtol=1e-4, atol=1e-5)
    launches = plan_of(kernel.binary.at({"m": 5000})).compute
    assert all(launch.grid[0] > 8 and np.prod(launch.block) >= 32 for launch in launches)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64", "bool"])
@pytest.mark.parametrize("lanes", [3, 8, 32])
def test_a_rows_last_vector_writes_its_own_lanes_alone(dtype, lanes):
    X = te.placeholder((2, n), dtype)
    schedule = ts.Schedule(ts.Workload([X, te.compute(X.shape, lambda i, j: X[i, j], name="Y")]))
    schedule.vectorize(schedule.split(schedule.get_loops("Y")[1], [None, lanes])[1])
    kernel = ts.build(schedule)
    for length in range(2 * lanes + 2):
        x, memory = RNG.integers(1, 9, (2, length)).astype(dtype), np.zeros(200, dtype)
        kernel(x, out=memory[: x.size].reshape(x.shape))
        assert memory.tolist() == [*x.flat, *[0] * (200 - x.size)]


def test_a_few_short_rows_get_a_program_for_each_length_and_a_few_images_do_not():
    def lengths(workload):
        schedule = ts.dlight.default_schedule(workload.up_to({"n": 4}))
        return [sizes["n"] for _, sizes in fixed_programs(Variant(schedule, {"n": 4}))]

    assert lengths(ops.softmax(40, n)) == [1, 2, 3, 4]
    assert lengths(ops.conv2d(n, 12, 12, 8, 16, 3)) == []
    kernel = ts.compile(ops.softmax(40, n), sizes=SIZES, database=None)
    for length in range(7):
        powers = np.exp(x := draw(40, length))
        np.testing.assert_allclose(kernel(x), powers / powers.sum(1, keepdims=True), rtol=1e-5)


def test_a_hash_of_a_size_wraps_as_numpys_does():
    n, factor = te.var("n"), 4_000_000_000_000_037
    X = te.placeholder((n,), "int64")
    Y = te.compute((n,), lambda i: X[i] + (i + n) * factor % 1000)
    found = ts.compile(ts.Workload([X, Y]), database=None)(np.zeros(2000, "int64"))
    np.testing.assert_array_equal(found, np.arange(2000, 4000) * factor % 1000)
