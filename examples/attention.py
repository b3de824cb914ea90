"""Attention weights: scaled scores, a mask and a softmax, in one kernel."""

import numpy as np
from _compare import compare_with_libraries

import tunesmith as ts
from tunesmith import te

HEADS, LENGTH, DIM = 8, 256, 64
SCALE = DIM**-0.5


def attention():
    Q, K = (te.placeholder((HEADS, LENGTH, DIM), name=name) for name in "QK")
    mask = te.placeholder((LENGTH, LENGTH), "bool", name="mask")
    d, r = te.reduce_axis((0, DIM), name="d"), te.reduce_axis((0, LENGTH), name="r")
    shape = (HEADS, LENGTH, LENGTH)
    dots = te.compute(shape, lambda h, i, j: te.sum(Q[h, i, d] * K[h, j, d], axis=d), "dots")
    scores = te.compute(
        shape, lambda h, i, j: te.if_then_else(mask[i, j], dots[h, i, j] * SCALE, -1e30), "scores"
    )
    peak = te.compute(shape[:2], lambda h, i: te.max(scores[h, i, r], axis=r), "peak")
    exp = te.compute(shape, lambda h, i, j: te.exp(scores[h, i, j] - peak[h, i]), "exp")
    total = te.compute(shape[:2], lambda h, i: te.sum(exp[h, i, r], axis=r), "total")
    weights = te.compute(shape, lambda h, i, j: exp[h, i, j] / total[h, i], "weights")
    return ts.Workload([Q, K, mask, weights], name="attention")


def plain(library, q, k, mask):
    scores = library.where(mask, q @ k.mT * SCALE, -1e30)
    if library is not np:
        return scores.softmax(2)
    exp = np.exp(scores - scores.max(axis=2, keepdims=True))
    return exp / exp.sum(axis=2, keepdims=True)


if __name__ == "__main__":
    q, k = np.random.default_rng(0).standard_normal((2, HEADS, LENGTH, DIM), "float32")
    kernel = ts.tune(attention(), trials=24).kernel
    compare_with_libraries(kernel, plain, q, k, np.tri(LENGTH, dtype=bool))
