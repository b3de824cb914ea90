"""Schedules that are written by hand with `bind`: what they compute, and what is refused."""

import numpy as np
import pytest
from gpu_ir import SM_80
from gpu_scheduling import X, Y, assert_exact, barriers, launches, normal_inputs, tiled_matmul
from scheduling import matmul, rows, schedule_of

import tunesmith as ts
from tunesmith import ops, te
from tunesmith.runtime.build import emit_source

on_gpu = pytest.mark.gpu


def copy(*shape, target=SM_80):
    A = te.placeholder(shape, name="A")
    return schedule_of(A, te.compute(shape, lambda *i: A[i] + 1, name="B"), target=target)


def spread(sch, block, *factors, axis=X):
    """Binds the second piece of a block's last loop."""
    pieces = sch.split(sch.get_loops(block)[-1], [None, *factors])
    sch.bind(pieces[1], axis)
    return pieces


def less_their_sum(target, scope):
    A, k = te.placeholder((3, 256), name="A"), te.reduce_axis((0, 256), name="k")
    S = te.compute((3,), lambda i: te.sum(A[i, k], axis=k), name="S")
    sch = schedule_of(A, te.compute(A.shape, lambda i, j: A[i, j] - S[i], name="B"), target=target)
    sch.bind(row := sch.get_loops("B")[0], "blockIdx.x")
    spread(sch, "B", 128)
    sch.compute_at("S", row)
    sch.set_scope("S", 0, scope)
    spread(sch, "S", 128)
    return sch


@on_gpu
@pytest.mark.parametrize("scope", ["local", "shared", "global"])
def test_every_warp_sees_the_whole_sum(gpu, scope):
    sch = less_their_sum(gpu, scope)
    assert [launch.block for launch in launches(sch)] == [(128, 1, 1)]
    assert_exact(sch)


@on_gpu
def test_tiles_of_inputs_and_of_the_output_take_turns_with_the_same_bytes(gpu):
    sch = matmul(32, 32, 24, target=gpu)
    out = sch.cache_write("C", 0, "shared")
    i, j, k = sch.get_loops("C")
    (i0, y), (j0, x), (k0, k1) = sch.split(i, [2, 16]), sch.split(j, [2, 16]), sch.split(k, [3, 8])
    sch.reorder(i0, j0, y, x, k0, k1)
    for loop, axis in ((i0, "blockIdx.y"), (j0, "blockIdx.x"), (y, Y), (x, X)):
        sch.bind(loop, axis)
    sch.accumulate_at("C", x)
    sch.reverse_compute_at(out, j0)
    copies = [sch.cache_read("C", name, "shared") for name in "AB"]
    for block in copies:
        sch.compute_at(block, k0)
    for block in (*copies, out):
        for loop, axis in zip(sch.get_loops(block, True), (X, Y)):
            sch.bind(loop, axis)
    ((launch),) = launches(sch)
    offsets = {buffer.name: buffer.offset for buffer in launch.shared}
    assert offsets["C_shared"] == offsets["A_shared"] and launch.shared_bytes == 16 * 16 * 4
    assert_exact(sch)


@on_gpu
def test_a_barrier_parts_the_write_of_a_shared_scalar_from_its_reads(gpu):
    A = te.placeholder((5, 64), name="A")
    S = te.compute((5,), lambda i: A[i, 7] * 2, name="S")
    sch = schedule_of(A, te.compute(A.shape, lambda i, j: A[i, j] * S[i], name="B"), target=gpu)
    i, j = sch.get_loops("B")
    sch.bind(i, "blockIdx.x")
    sch.bind(j, X)
    sch.set_scope("S", 0, "shared")
    sch.compute_at("S", j)
    assert barriers(sch) == 1 and launches(sch)[0].shared_bytes == 4
    assert_exact(sch)


@on_gpu
def test_more_rows_than_a_grid_has_in_y(gpu):
    sch = copy(65_537, 4, target=gpu)
    with pytest.raises(ts.ScheduleError, match=r"extent 65537, and the device allows 65535"):
        sch.bind(sch.get_loops("B")[0], "blockIdx.y")
    assert_exact(ts.dlight.default_schedule(sch.workload, gpu))


def both(value, axis):
    reducer = te.comm_reducer(lambda a, b: (a[0] + b[0], a[1] ^ b[1]), lambda *_: (0, 0))
    return reducer((value, value.astype("int16")), axis=axis)


@on_gpu
@pytest.mark.parametrize(
    ("reducer", "dtype", "lanes", "together", "axes"),
    [
        (te.sum, "float32", 32, 4, (X, Y)),
        (te.sum, "float64", 96, 2, (X, Y)),
        (te.max, "float32", 8, 5, (X, Y)),  # the last warp is not whole
        (te.min, "int8", 12, 3, (X, Y)),
        (te.argmax, "float32", 64, 1, (X, Y)),
        (te.argmin, "int64", 7, 3, (X, Y)),
        (both, "int32", 16, 4, (Y, X)),
        (te.argmax, "uint8", 4, 32, ("threadIdx.z", X)),
        (te.sum, "int32", 256, 1, (X, Y)),  # more threads than terms
    ],
)
def test_any_reducer_folds_across_any_threads(gpu, reducer, dtype, lanes, together, axes):
    sch = rows(reducer, 37, 150, dtype, target=gpu)
    blocks, row = sch.split(sch.get_loops("B")[0], [None, together])
    sch.bind(blocks, "blockIdx.x")
    sch.bind(row, axes[1])
    spread(sch, "B", lanes, axis=axes[0])
    assert_exact(sch, seed=4)


@pytest.mark.parametrize(("lanes", "shuffles", "shared"), [(32, 5, 0), (8, 3, 0), (128, 5, 16)])
def test_shared_memory_takes_only_what_shuffles_cannot(lanes, shuffles, shared):
    sch = rows(te.sum, 1, 256, target=SM_80)
    spread(sch, "B", lanes)
    assert emit_source(sch).llvm_ir.count("call i32 @llvm.nvvm.shfl") == shuffles
    assert (launches(sch)[0].shared_bytes, barriers(sch)) == (shared, bool(shared))


@on_gpu
@pytest.mark.parametrize("prefetch", [0, 1])
@pytest.mark.parametrize("shape", [(64, 64, 32), (70, 45, 29), (5, 3, 2)])
def test_tiles_need_not_divide(gpu, shape, prefetch):
    assert_exact(tiled_matmul(ops.matmul(*shape), gpu, 32, 32, 8, 8, 4, prefetch))


def test_double_buffering_trades_memory_for_a_barrier():
    plain, ahead = (tiled_matmul(ops.matmul(64, 64, 64), SM_80, 32, 32, 8, 8, 4, n) for n in (0, 1))
    assert (barriers(plain), barriers(ahead)) == (2, 1)
    assert launches(ahead)[0].shared_bytes == 2 * launches(plain)[0].shared_bytes


def test_virtual_threads_share_one_fetch():
    workload = ops.matmul(64, 64, 64)
    inputs = normal_inputs(workload)
    small, large = (tiled_matmul(workload, SM_80, n, n, 8, n // 8, n // 8, 0) for n in (32, 64))
    assert launches(small)[0].block == launches(large)[0].block == (8, 8, 1)
    sectors = [ts.cuda.emulate(emit_source(each), *inputs).sectors for each in (small, large)]
    whole = 64 * 64 * 4 // 32
    assert sectors == [5 * whole, 3 * whole]


def test_padding_removes_bank_conflicts():
    A = te.placeholder((32, 32), name="A")
    sch = schedule_of(A, te.compute(A.shape, lambda i, j: A[j, i], name="B"), target=SM_80)
    tile = sch.cache_read("B", "A", "shared")
    sch.compute_at(tile, sch.add_unit_loop(sch.get_loops("B")[0]))
    for block in ("B", tile):
        sch.bind(sch.get_loops(block)[-1], X)
    inputs = normal_inputs(sch.workload)
    assert ts.cuda.emulate(emit_source(sch), *inputs).bank_conflicts == 32 * 31
    sch.storage_align(tile, 0, 0, 32, 1)
    assert ts.cuda.emulate(emit_source(sch), *inputs).bank_conflicts == 0


@on_gpu
def test_a_workload_with_no_schedule_runs_in_one_thread(gpu):
    kernel = ts.build(ops.softmax(2, 5), gpu)
    np.testing.assert_allclose(kernel(np.zeros((2, 5), "float32")), 0.2)


def refused(match):
    return pytest.raises(ts.ScheduleError, match=match)


def test_what_one_kind_of_target_lacks_is_refused():
    sch = copy(8, target=ts.Target())
    with refused("has no blocks to bind to; use parallel"):
        sch.bind(sch.get_loops("B")[0], X)
    sch = copy(8)
    with refused("no pool of threads; bind the loop"):
        sch.parallel(sch.get_loops("B")[0])
    for axis in ("threadIdx.w", None, ["vthread.x"]):
        with refused("is not an axis; the axes are blockIdx.x"):
            sch.bind(sch.get_loops("B")[0], axis)


def test_the_limits_of_the_device_are_refused_at_the_call():
    sch = copy(65, 32, 2048)
    i, j, k = sch.get_loops("B")
    with refused("extent 2048, and the device allows 1024"):
        sch.bind(k, X)
    with refused("extent 65, and the device allows 64"):
        sch.bind(i, "threadIdx.z")
    sch.bind(j, X)
    with refused("2080 threads, and the device allows 1024"):
        sch.bind(i, Y)
    sch.bind(i, "blockIdx.x")
    with refused("262144 bytes of shared memory"):
        sch.compute_at(sch.cache_read("B", "A", "shared"), i)


def test_races_are_refused_at_the_call():
    sch = matmul(8, 8, 8, target=SM_80)
    i, j, k = sch.get_loops("C")
    for axis in ("blockIdx.x", "vthread.x"):
        with refused("reduces, so its iterations would race"):
            sch.bind(k, axis)
    sch.bind(j, X)
    with refused("would both share out 'C' over threadIdx.x"):
        sch.bind(i, X)
    with refused("is bound to threadIdx.x"):
        sch.unroll(j)
    sch.bind(i, "blockIdx.x")
    with refused("would have to wait for each other"):
        sch.reorder(k, j, i)
    sch.bind(k, Y)
    with refused("would race for its partial results"):
        sch.decompose_reduction("C", j)


def test_threads_cannot_fill_one_local_buffer_together():
    sch = copy(4, 32)
    cache = sch.cache_read("B", "A", "local")
    sch.compute_at(cache, sch.get_loops("B")[0])
    with refused("only a part of its own copy of 'A_local'"):
        sch.bind(sch.get_loops(cache)[-1], X)
    sch.set_scope(cache, 0, "shared")
    sch.bind(sch.get_loops(cache)[-1], X)
    with refused("only a part of its own copy"):
        sch.set_scope(cache, 0, "local")
    with refused("would have to wait for each other"):
        sch.bind(sch.get_loops("B")[-1], "blockIdx.x")


def test_a_short_thread_loop_leaves_its_barriers_to_all_threads():
    sch = copy(3, 20)
    i, j = sch.get_loops("B")
    sch.bind(j, X)
    sch.compute_at(cache := sch.cache_read("B", "A", "shared"), j)
    spread(sch, cache, 64)
    assert launches(sch)[0].block == (64, 1, 1) and barriers(sch) == 2
    (a,) = normal_inputs(sch.workload)
    np.testing.assert_array_equal(ts.cuda.emulate(emit_source(sch), a).outputs, a + 1)
    assert sch.get(i).kind == "serial" and "in threadIdx.x(20)" in str(sch)


def test_shared_memory_cannot_outlive_its_launch():
    sch = copy(8)
    sch.cache_read("B", "A", "shared")
    assert not ts.space.VerifyGPUCode().apply(sch)
    with refused("'A_shared' is shared, but would have to outlive a launch"):
        ts.build(sch)


def test_buffers_that_fit_one_by_one_may_not_fit_together():
    A, B = (te.placeholder((2, 25_000), name=name) for name in "AB")
    sch = schedule_of(A, B, te.compute(A.shape, lambda i, j: A[i, j] + B[i, j], "C"), target=SM_80)
    sch.bind(row := sch.get_loops("C")[0], "blockIdx.x")
    sch.compute_at(sch.cache_read("C", "A", "shared"), row)
    assert ts.space.VerifyGPUCode().apply(sch)
    sch.compute_at(sch.cache_read("C", "B", "shared"), row)
    assert not ts.space.VerifyGPUCode().apply(sch)
    with refused("a launch needs 200000 bytes of shared memory"):
        ts.build(sch)
