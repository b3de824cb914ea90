"""Integer arithmetic that is done in 16 bits gives what NumPy gives in 32 or 64."""

import operator
import random

import numpy as np
import pytest

import tunesmith as ts
from tunesmith import te

NUMBERS = (1, 2, 3, 7, 77, 128, 129, 255, 257, 300, 32767, 32768, 65535, -1, -5, -128, -129)


def draw(rng, depth):
    """A function of two wide values and a library, `te` or NumPy."""
    if not depth:
        return rng.choice([lambda a, b, xp: a, lambda a, b, xp: b])
    f, g, n = draw(rng, depth - 1), draw(rng, rng.randrange(depth)), rng.choice(NUMBERS)
    kind = rng.choice(["pair", "pair", "number", "number", "shift", "named"])
    op = rng.choice([operator.add, operator.sub, operator.mul, operator.and_, operator.xor])
    if kind == "pair":
        return lambda *x: op(f(*x), g(*x))
    if kind == "number":
        op = rng.choice([op, op, operator.floordiv, operator.mod])
        return lambda *x: op(f(*x), n)
    if kind == "shift":
        op, n = rng.choice([operator.lshift, operator.rshift]), rng.choice([1, 4, 7, 8, 15, 16, 20])
        return lambda *x: op(f(*x), n)
    return rng.choice(
        [
            lambda *x: abs(-f(*x)),
            lambda *x: (te.max if x[2] is te else np.maximum)(f(*x), g(*x)),
            lambda *x: (te.if_then_else if x[2] is te else np.where)(f(*x) < n, g(*x), f(*x)),
        ]
    )


@pytest.mark.parametrize("seed", range(4))
def test_every_pair_of_bytes_gives_what_numpy_gives(seed):
    rng, shrunk = random.Random(seed), 0
    for _ in range(40):
        first, second = (rng.choice(["uint8", "int8"]) for _ in range(2))
        wide, result = rng.choice(["int32", "int64"]), rng.choice(["uint8", "int16"])
        function = draw(rng, rng.randint(2, 4))
        A, B = te.placeholder((256,), first), te.placeholder((256,), second)

        def point(i, j):
            return function(A[i].astype(wide), B[j].astype(wide), te).astype(result)  # noqa: B023

        sch = ts.Schedule(ts.Workload([A, B, te.compute((256, 256), point, name="C")]))
        sch.vectorize(sch.split(sch.get_loops("C")[1], [None, 16])[1])
        kernel = ts.build(sch)
        shrunk += f"x i{wide[3:]}>" not in kernel.llvm_ir.replace("<16 x i32> zero", "")
        a, b = (np.arange(256).astype(dtype) for dtype in (first, second))
        right = function(a.astype(wide)[:, None], b.astype(wide), np).astype(result)
        np.testing.assert_array_equal(kernel(a, b), np.broadcast_to(right, (256, 256)))
    assert 10 < shrunk < 40
