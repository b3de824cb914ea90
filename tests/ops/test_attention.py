"""Attention, on the default schedule and on the plain nest."""

import math

import numpy as np
import pytest

import tunesmith as ts
from tunesmith import ops, te


def attend(q, k, v, mask=0):
    with np.errstate(invalid="ignore"):
        scores = q.astype("float64") @ k.swapaxes(-1, -2) / math.sqrt(q.shape[-1]) + mask
        weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


def draw(workload):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(buffer.shape, buffer.dtype) for buffer in workload.inputs]


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("queries", "keys", "dim"), [(100, 100, 40), (7, 130, 64), (61, 20, 128)])
def test_every_feature_counts(queries, keys, dim, causal):
    workload = ops.attention(2, 3, queries, keys, dim, causal=causal)
    q, k, v = draw(workload)
    q[..., : dim // 2] = 0
    mask = np.where(np.tri(queries, keys) + (not causal), 0, -np.inf)
    found = ts.compile(workload, database=None)(q, k, v)
    np.testing.assert_allclose(found, attend(q, k, v, mask), atol=1e-5)


def test_later_keys_have_no_effect_even_if_they_are_not_numbers():
    workload = ops.attention(1, 2, 100, 100, 16, causal=True)
    kernel, (q, k, v) = ts.compile(workload, database=None), draw(workload)
    before = kernel(q, k, v)
    k[:, :, 50:], v[:, :, 50:] = np.nan, np.inf
    np.testing.assert_array_equal(kernel(q, k, v)[:, :, :50], before[:, :, :50])


def test_huge_scores_leave_weights_that_sum_to_one():
    workload = ops.attention(1, 1, 50, 96, 128)
    q, k, v = draw(workload)
    found = ts.compile(workload, database=None)(q * 1e5, k * 1e5, np.ones_like(v))
    np.testing.assert_allclose(found, 1, rtol=1e-6)


@pytest.mark.parametrize("hidden", [-np.inf, -1e30])
def test_a_row_that_is_masked_whole_is_as_in_numpy_fused_or_not(hidden):
    Q, K, V, M = (te.placeholder(shape) for shape in ((400, 128), (96, 128), (96, 128), (400, 96)))
    c, k = te.reduce_axis((0, 128)), te.reduce_axis((0, 96))
    S = te.compute(M.shape, lambda i, j: te.sum(Q[i, c] * K[j, c], axis=c))
    T = te.compute(M.shape, lambda i, j: (S[i, j] + M[i, j]) * (1 / math.sqrt(128)))
    top = te.compute((400,), lambda i: te.max(T[i, k], axis=k))
    E = te.compute(M.shape, lambda i, j: te.exp(T[i, j] - top[i]))
    total = te.compute((400,), lambda i: te.sum(E[i, k], axis=k))
    P = te.compute(M.shape, lambda i, j: E[i, j] / total[i])
    workload = ts.Workload(
        [Q, K, V, M, te.compute(Q.shape, lambda i, d: te.sum(P[i, k] * V[k, d], axis=k))]
    )
    *arrays, mask = draw(workload)
    mask[:] = 0
    mask[0], mask[1, :64] = hidden, hidden
    right = attend(*arrays, mask.astype("float64"))
    assert np.isnan(right[0]).all() == (hidden == -np.inf)
    fused = [
        s
        for s in ts.space.generate(workload)
        if any(b.depth and b.reduce_shape == (128,) for b in s.blocks)
    ]
    for schedule in (ts.Schedule(workload), fused[0]):
        np.testing.assert_allclose(ts.build(schedule)(*arrays, mask), right, atol=1e-5)
