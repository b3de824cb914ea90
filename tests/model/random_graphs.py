"""Draws graphs of views, reductions and layers, whose indices the graph's passes must get right.

python tests/model/random_graphs.py COUNT [FIRST_SEED]
"""

import math
import random
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from onnx_models import Builder, assert_agrees, unscheduled

import tunesmith as ts

# An extent is drawn as it is at these sizes. Their primes tell which extents hold them.
SIZES = {"n": 7, "m": 11}
CALLS = SIZES, {"n": 1, "m": 2}, {"n": 3, "m": 1}


def is_fixed(*extents):
    return all(extent % prime for extent in extents for prime in SIZES.values())


def reshape(b, rng, x, shape):
    if len(shape) > 1 and rng.random() < 0.5:
        axis = rng.randrange(len(shape) - 1)
        ends = b.Shape(x, end=axis), [-1], b.Shape(x, start=axis + 2)
        merged = [*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :]]
        return b.Reshape(x, b.Concat(*ends, axis=0)), merged
    axis = rng.randrange(len(shape))
    part = rng.choice([n for n in (1, 2, 3, 4) if shape[axis] % n == 0])
    order = rng.choice([1, -1])
    ends = b.Shape(x, end=axis), [-1, part][::order], b.Shape(x, start=axis + 1)
    split = [shape[axis] // part, part][::order]
    return b.Reshape(x, b.Concat(*ends, axis=0)), [*shape[:axis], *split, *shape[axis + 1 :]]


def transpose(b, rng, x, shape):
    order = rng.sample(range(len(shape)), len(shape))
    return b.Transpose(x, perm=order), [shape[n] for n in order]


def cut(b, rng, x, shape):
    axis = rng.randrange(len(shape))
    if not is_fixed(shape[axis]) or rng.random() < 0.3:
        return b.Slice(x, [-1], [-(2**62)], [axis], [-1]), shape
    start, step = rng.randrange(shape[axis]), rng.choice([1, 1, 2])
    count = len(range(start, shape[axis], step))
    if not is_fixed(count):
        return x, shape
    return b.Slice(x, [start], [2**62], [axis], [step]), [*shape[:axis], count, *shape[axis + 1 :]]


def join(b, rng, x, shape):
    axis = rng.randrange(len(shape))
    doubled = [n * (1 + (place == axis)) for place, n in enumerate(shape)]
    if rng.random() < 0.3:
        return b.Tile(x, [new // old for new, old in zip(doubled, shape)]), doubled
    return b.Concat(x, b.Neg(x), axis=axis), doubled


def pad(b, rng, x, shape):
    axis, low, high = rng.randrange(len(shape)), rng.randrange(2), rng.randrange(2)
    if not is_fixed(shape[axis], shape[axis] + low + high) or shape[axis] < 2:
        return x, shape
    y = b.Pad(x, [low, high], 0.5, [axis], mode=rng.choice(["constant", "edge", "reflect"]))
    return y, [n + (low + high) * (place == axis) for place, n in enumerate(shape)]


def activate(b, rng, x, shape):
    own = [n if is_fixed(n) and rng.random() < 0.5 else 1 for n in shape]
    return rng.choice([b.Tanh, b.Relu, b.Abs])(b.Add(x, b.random(*own))), shape


def centre(b, rng, x, shape):
    axes = rng.sample(range(len(shape)), rng.randint(1, min(2, len(shape))))
    return b.Sub(x, rng.choice([b.ReduceMean, b.ReduceMax])(x, axes)), shape


def softmax(b, rng, x, shape):
    return b.Softmax(x, axis=rng.randrange(len(shape))), shape


def gather(b, rng, x, shape):
    axis = rng.randrange(len(shape))
    return b.Gather(x, [-1, 0, -1], axis=axis), [*shape[:axis], 3, *shape[axis + 1 :]]


def dense(b, rng, x, shape):
    if not is_fixed(shape[-1]):
        return x, shape
    return b.MatMul(x, b.random(shape[-1], n := rng.choice([1, 4, 6, 8]))), [*shape[:-1], n]


def gram(b, rng, x, shape):
    if len(shape) < 2:
        return x, shape
    order = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
    return b.Tanh(b.MatMul(x, b.Transpose(x, perm=order))), [*shape[:-1], shape[-2]]


def slide(b, rng, x, shape):
    if len(shape) not in (3, 4) or not is_fixed(shape[1]):
        return x, shape
    rank, groups = len(shape) - 2, rng.choice([n for n in (1, 2, shape[1]) if shape[1] % n == 0])
    window, kind = {"pads": [1] * 2 * rank, "kernel_shape": [3] * rank}, rng.randrange(4)
    if kind == 0:
        return rng.choice([b.MaxPool, b.AveragePool])(x, **window), shape
    if kind == 1:
        w, twice = b.random(shape[1], 2, *[4] * rank), [2] * rank
        y = b.ConvTranspose(x, w, group=groups, strides=twice, pads=[1] * 2 * rank)
        return y, [shape[0], 2 * groups, *(2 * n for n in shape[2:])]
    filters = groups * rng.choice([1, 4])
    w = b.random(filters, shape[1] // groups, *[3] * rank)
    return b.Conv(x, w, b.random(filters), group=groups, **window), [shape[0], filters, *shape[2:]]


STEPS = [
    *[reshape, transpose] * 3,
    cut,
    join,
    pad,
    activate,
    centre,
    softmax,
    gather,
    dense,
    gram,
    slide,
]


def draw(seed):
    """A model, and the sizes to call it at."""
    rng, b = random.Random(seed), Builder()
    sized = seed % 2
    dims = [rng.choice([1, 2, 3, 4, 6, 8, *["n", "m"] * sized]) for _ in range(rng.randint(2, 4))]
    values = [(b.input("x", dims), [SIZES.get(dim, dim) for dim in dims])]
    for _ in range(rng.randint(3, 10)):
        x, shape = rng.choice(STEPS)(b, rng, *values[-1])
        if math.prod(shape) < 20_000 and len(shape) <= 6:
            twins = [name for name, other in values if other == shape and is_fixed(*shape)]
            values.append(
                (b.Add(x, rng.choice(twins)) if twins and rng.random() < 0.3 else x, shape)
            )
    outputs = {b.Identity(name) for name, _ in (values[-1], rng.choice(values))}
    return b.model(*sorted(outputs)), CALLS if sized else ()


def check(seed, compile=unscheduled):
    proto, calls = draw(seed)
    assert_agrees(proto, *calls, compile=compile, tolerance=2e-4)


if __name__ == "__main__":
    count, first = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0
    failed = 0
    for seed in range(first, first + count):
        try:
            check(seed, unscheduled if seed % 10 > 1 else lambda m: ts.compile(m, database=None))
        except Exception as error:
            failed += 1
            print(seed, type(error).__name__, " ".join(str(error).split())[:300], flush=True)
    sys.exit(failed > 0)
