"""Attention in one launch, and the primitives that restate a softmax and a contraction."""

import math

import numpy as np
import pytest
from gpu_ir import SM_80
from gpu_scheduling import assert_close, assert_exact, normal_inputs, samples

import tunesmith as ts
from tunesmith import ops, te
from tunesmith.dlight import default_schedule
from tunesmith.runtime.build import emit_source

on_gpu = pytest.mark.gpu


def masked(queries, keys, dim, score=lambda s: s, weight=te.exp):
    """As it is often written: a scaled and masked score, and weights that are divided first."""
    Q, K, V = (te.placeholder((n, dim), name=a) for a, n in zip("QKV", (queries, keys, keys)))
    B = te.placeholder((queries, keys), name="B")
    c, j = te.reduce_axis((0, dim), "c"), te.reduce_axis((0, keys), "j")
    P = te.compute(B.shape, lambda i, j: te.sum(Q[i, c] * K[j, c], axis=c), "P")
    S = te.compute(B.shape, lambda i, j: (P[i, j] + B[i, j]) * (1 / math.sqrt(dim)), "S")
    M = te.compute((queries,), lambda i: te.max(score(S[i, j]), axis=j), "M")
    E = te.compute(B.shape, lambda i, j: weight(S[i, j] - M[i]), "E")
    Z = te.compute((queries,), lambda i: te.sum(E[i, j], axis=j), "Z")
    W = te.compute(B.shape, lambda i, j: E[i, j] / Z[i], "W")
    Y = te.compute(Q.shape, lambda i, d: te.sum(W[i, j] * V[j, d], axis=j), "Y")
    return ts.Workload([Q, K, V, B, Y])


def fused(workload, target):
    schedule = default_schedule(workload, target)
    source = emit_source(schedule)
    assert (len(source.plan["compute"]), source.workspace_bytes) == (1, 0)
    return schedule


@pytest.mark.parametrize("arch", ["sm_75", "sm_90"])
@pytest.mark.parametrize(("dim", "causal"), [(64, False), (128, True)])
def test_no_scores_reach_global_memory(arch, dim, causal):
    fused(ops.attention(2, 8, 4096, 4096, dim, causal=causal), ts.Target.cuda(arch=arch))


@on_gpu
@pytest.mark.parametrize(("dim", "causal"), [(40, False), (64, True), (128, False)])
def test_every_feature_counts(gpu, dim, causal):
    workload = ops.attention(1, 2, 9, 70, dim, causal=causal)
    q, k, v = normal_inputs(workload)
    q[..., : dim // 2] = 0
    assert_close(fused(workload, gpu), [q, k, v])


@on_gpu
def test_candidates_are_right_and_ignore_what_the_mask_hides(gpu):
    workload = ops.attention(1, 1, 37, 50, 12, causal=True)
    q, k, v = normal_inputs(workload)
    k[:, :, 37:], v[:, :, 20] = np.nan, np.nan
    for schedule in samples(workload, gpu, 3):
        found = assert_close(schedule, [q, k, v])
        assert np.isfinite(found[:, :, :20]).all() and np.isnan(found[:, :, 20:]).all()


@on_gpu
def test_masked_keys(gpu):
    workload = masked(4, 96, 16)
    q, k, v, bias = normal_inputs(workload)
    bias[0], bias[1, :64] = -np.inf, -np.inf
    for schedule in (fused(workload, gpu), *samples(workload, gpu, 2)):
        found = assert_close(schedule, [q, k, v, bias])
        assert np.isnan(found[0]).all() and np.isfinite(found[1:]).all()


@on_gpu
def test_huge_scores_leave_weights_that_sum_to_one(gpu):
    workload = masked(4, 200, 128)
    q, k, v, bias = normal_inputs(workload)
    q[0] *= 1e10
    bias[1], v[:] = -1e30, 1
    np.testing.assert_allclose(ts.build(fused(workload, gpu))(q, k, v, bias), 1, rtol=1e-5)


def test_tiles_past_the_diagonal_are_not_fetched():
    def sectors(causal):
        workload = ops.attention(1, 1, 256, 512, 8, causal=causal)
        return ts.cuda.emulate(
            emit_source(fused(workload, SM_80)), *normal_inputs(workload)
        ).sectors

    assert sectors(True) < sectors(False) / 2


def with_inlined(workload, *names):
    sch = ts.Schedule(workload)
    for name in names:
        sch.compute_inline(name)
    return sch


@pytest.mark.parametrize("tile", [1, 7, 64])
def test_online_softmax_is_right_on_a_cpu_too(tile):
    sch = with_inlined(masked(3, 20, 5), "W", "E")
    added = sch.online_softmax("M", tile)
    assert [sch.get(block).shape[-1] for block in added[:2]] == [-(-20 // tile), 20]
    assert_close(sch)
    sch = with_inlined(ops.softmax(3, 20), "exp")
    sch.online_softmax("max", tile)
    assert_close(sch)


@pytest.mark.parametrize(
    "change", [{"score": abs}, {"weight": te.sigmoid}, {"weight": lambda x: te.exp(x * -2)}]
)
def test_what_only_resembles_a_softmax_is_refused_and_still_runs(change):
    workload = masked(8, 20, 8, **change)
    with pytest.raises(ts.ScheduleError, match="not the maximum of a softmax"):
        with_inlined(workload, "W", "E").online_softmax("M", 8)
    inputs = normal_inputs(workload)
    found = ts.cuda.emulate(emit_source(default_schedule(workload, SM_80)), *inputs).outputs
    np.testing.assert_allclose(found, ts.build(workload)(*inputs), rtol=1e-4, atol=1e-5)


def test_as_matmul_makes_groups_a_batch():
    sch = ts.Schedule(ops.conv2d(2, 5, 6, 4, 6, 3, groups=2))
    (block,) = (view for view in sch.blocks if view.is_reduction)
    left, right, product = map(sch.get, sch.as_matmul(sch.get_block(block)))
    assert (left.shape, right.shape, product.shape) == ((2, 24, 18), (2, 18, 3), (2, 24, 3))
    assert_exact(sch)


def test_as_matmul_needs_two_reads_that_each_lack_an_axis():
    with pytest.raises(ts.ScheduleError, match="it is no contraction"):
        ts.Schedule(ops.gemv(8, 8)).as_matmul("y")
