"""Draws attention in many spellings. Its values round, so they are compared with a tolerance."""

import math

import numpy as np
from gpu_scheduling import normal_inputs, samples

import tunesmith as ts
from tunesmith import te
from tunesmith.dlight import default_schedule
from tunesmith.reference import evaluate
from tunesmith.runtime.build import emit_source


def draw_attention(rng):
    heads, shared = rng.choice([(1, 1), (3, 1), (4, 2)])
    queries, keys = rng.choice([4, 5, 16, 33, 70]), rng.choice([3, 16, 31, 64, 100, 150])
    dim, features = rng.choice([3, 8, 20, 64]), rng.choice([2, 8, 13, 64, 72])
    dtype = rng.choice(["float32"] * 4 + ["float64"])
    step = rng.choice([1, -1])  # the heads come before the positions, or after them

    def array(name, count, length, depth):
        tensor = te.placeholder((*(count, length)[::step], depth), dtype, name)
        return tensor, lambda h, i, c: tensor[(*(h // (heads // count), i)[::step], c)]

    (Q, q), (K, k) = array("Q", heads, queries, dim), array("K", heads // shared, keys, dim)
    V, v = array("V", heads // shared, keys, features)
    c, j = te.reduce_axis((0, dim), "c"), te.reduce_axis((0, keys), "j")
    square, scale = (heads, queries, keys), 1 / math.sqrt(dim)
    P = te.compute(square, lambda h, i, j: te.sum(q(h, i, c) * k(h, j, c), axis=c), "P")
    test = rng.choice([None, lambda i, j: j <= i, lambda i, j: te.all(j <= i + 2, j > i - 9)])

    def seen(i, j, value, otherwise):
        return te.if_then_else(test(i, j), value, otherwise) if test else value

    if rng.random() < 0.5:
        S = te.compute(square, lambda h, i, j: seen(i, j, P[h, i, j] * scale, -math.inf), "S")
        M = te.compute(square[:2], lambda h, i: te.max(S[h, i, j], axis=j), "M")
        E = te.compute(square, lambda h, i, j: te.exp(S[h, i, j] - M[h, i]), "E")
    else:
        M = te.compute(square[:2], lambda h, i: te.max(seen(i, j, P[h, i, j], -math.inf), axis=j))
        weight = lambda h, i, j: te.exp((P[h, i, j] - M[h, i]) / math.sqrt(dim))  # noqa: E731
        E = te.compute(square, lambda h, i, j: seen(i, j, weight(h, i, j), 0), "E")
    Z = te.compute(square[:2], lambda h, i: te.sum(E[h, i, j], axis=j), "Z")
    if early := rng.random() < 0.5:
        E = te.compute(square, lambda h, i, j, E=E: E[h, i, j] / Z[h, i], "W")
    shape = (heads, queries, features)
    R = te.compute(shape, lambda h, i, d: te.sum(E[h, i, j] * v(h, j, d), axis=j), "R")

    def result(a, b, d):
        h, i = (a, b)[::step]
        return R[h, i, d] if early else R[h, i, d] * (1 / Z[h, i])

    return ts.Workload([Q, K, V, te.compute((*shape[:2][::step], features), result, "Y")])


def check_attention(rng, target):
    """Assert that a schedule of some attention is right. Returns whether it is one launch."""
    workload, seed = draw_attention(rng), rng.randrange(1 << 16)
    sampled = rng.random() < 0.7
    schedule = (
        samples(workload, target, 1, seed)[0] if sampled else default_schedule(workload, target)
    )
    source, inputs = emit_source(schedule), normal_inputs(workload, seed)
    found = ts.cuda.emulate(source, *inputs, seed=seed).outputs
    np.testing.assert_allclose(found, *evaluate(workload, inputs), rtol=1e-4, atol=2e-5)
    return len(source.plan["compute"]) == 1
