"""Draws workloads of float16 and bfloat16, whose stages round their results."""

from fuzz.language import Language
from fuzz.workloads import EXTENTS, Graph

from tunesmith import ops

HALVES = ("float16", "bfloat16")


def draw_halves(rng):
    dtype = rng.choice(HALVES)
    if rng.random() < 0.15:
        return _ready_operator(rng, dtype)
    graph = rng.choice([Graph, Graph, Language])(rng)
    graph.dtype = dtype
    return graph.workload()


def _ready_operator(rng, dtype):
    a, b, c = (rng.randint(1, 4) for _ in range(3))
    m, n, k = (rng.choice(EXTENTS) for _ in range(3))
    window = {"stride": rng.randint(1, 2), "padding": rng.randint(0, 1), "dtype": dtype}
    return rng.choice(
        [
            lambda: ops.matmul(m, n, k, dtype=dtype),
            lambda: ops.dense(m, n, k, residual=True, activation="relu", dtype=dtype),
            lambda: ops.gemv(m, 4 * k, dtype=dtype),
            lambda: ops.einsum("ki,jk->ij", (k, m), (n, k), dtype=[dtype, rng.choice(HALVES)]),
            lambda: ops.quantized_gemv(m, k, group=4 * a, dtype=dtype),
            lambda: ops.conv2d_bn_relu(1, a + 2, b + 3, c, n, 3, **window),
            lambda: ops.max_pool2d(1, a + 2, b + 3, n, 3, **window),
        ]
    )()
