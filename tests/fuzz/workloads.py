"""Draws workloads of small integer values, so that every order of a sum gives one answer."""

from math import prod

import ml_dtypes  # noqa: F401 (it gives NumPy the name bfloat16)
import numpy as np

import tunesmith as ts
from tunesmith import ops, te
from tunesmith.ir.dtypes import computed_in

EXTENTS = (1, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9, 12, 13, 16, 17, 24, 33, 37, 70)
DTYPES = ("float32",) * 6 + ("float64", "int32", "int32", "int64", "int16", "int8", "uint8")
LARGEST_INPUT = 4
# No operand is larger, so a sum of a thousand products is still exact in float32.
LARGEST_OPERAND = 100


def draw_workload(rng):
    return _ready_operator(rng) if rng.random() < 0.12 else Graph(rng).workload()


def _ready_operator(rng):
    """One of the operators that only add and multiply, and so are exact."""
    a, b, c = (rng.randint(1, 4) for _ in range(3))
    m, n, k = (rng.choice(EXTENTS) for _ in range(3))
    window = {"stride": rng.randint(1, 2), "padding": rng.randint(0, 1)}
    return rng.choice(
        [
            lambda: ops.matmul(m, n, k, dtype=rng.choice(DTYPES)),
            lambda: ops.transpose_batch_matmul(a, b + 3, c, k),
            lambda: ops.quantized_gemv(m, k, group=4 * a),
            lambda: ops.conv1d(1, m + 4, a * b, a * c, 3, groups=a, dilation=2, **window),
            lambda: ops.conv2d_bn_relu(1, a + 2, b + 3, c, n, 3, **window),
            lambda: ops.depthwise_conv2d(1, a + 2, b + 3, n, 3, **window),
            lambda: ops.conv2d_transpose(1, a + 1, b + 1, c, 5, 3, **window),
            lambda: ops.resize(a, b, m, c, n, method="nearest"),
        ]
    )()


def draw_inputs(workload, seed):
    """Arrays with no zeros, which would hide a lost term. Some seeds add NaN and infinity."""
    rng = np.random.default_rng(seed)

    def draw(buffer):
        signs = rng.choice([1] if buffer.dtype == "uint8" else [-1, 1], buffer.shape)
        array = np.array(rng.integers(1, LARGEST_INPUT + 1, buffer.shape) * signs, buffer.dtype)
        if seed % 5 == 4 and "float" in buffer.dtype and array.size > 8:
            array.flat[rng.integers(array.size, size=3)] = np.nan, np.nan, -np.inf
        return array

    return [draw(buffer) for buffer in workload.inputs]


def assert_equal(actual, wanted):
    """NumPy's own test knows no NaN of bfloat16."""
    assert actual.dtype == wanted.dtype
    dtype = computed_in(wanted.dtype.name)
    np.testing.assert_array_equal(actual.astype(dtype), wanted.astype(dtype), strict=True)


class Graph:
    def __init__(self, rng):
        self.rng = rng
        self.dtype = rng.choice(DTYPES)
        self.room = rng.choice([40, 150, 150, 600, 2500])  # elements of a tensor, roughly
        self.inputs, self.computed, self.used = [], [], set()
        self.shown = set()  # the names of outputs that are read too
        self.largest = {}  # a bound on each tensor's values, by name

    def workload(self):
        rng = self.rng
        kinds = [self.pointwise, self.stencil, self.reindex, self.reduce, self.contract] * 2
        x = self.input(self.shape(rng.choice([2, 2, 2, 2, 1, 1, 3, 3, 0])))
        for _ in range(rng.randint(1, 4)):
            kind = rng.choice([*kinds, self.convolve, self.gather, self.scale_and_shift])
            x = kind(x) if x.shape else self.reindex(x)
            if x.shape and kind in (self.contract, self.convolve) and rng.random() < 0.6:
                x = self.pointwise(x)
            if rng.random() < 0.15:
                x = rng.choice(self.computed)
        return self.finished()

    def finished(self):
        inner = self.used - self.shown
        outputs = [t for t in self.computed if t.name not in inner or self.rng.random() < 0.07]
        return ts.Workload([t for t in self.inputs if t.name in self.used] + outputs, name="fuzz")

    def shape(self, rank, room=None):
        extents, room = [], room or self.room
        for _ in range(rank):
            extents.append(self.rng.choice([n for n in EXTENTS if n * prod(extents) <= room]))
        return tuple(extents[::-1])

    def input(self, shape, dtype=None):
        self.inputs.append(te.placeholder(shape, dtype or self.dtype, name=f"X{len(self.inputs)}"))
        self.largest[self.inputs[-1].name] = LARGEST_INPUT
        return self.inputs[-1]

    def stage(self, shape, function, largest):
        return self.keep(te.compute(tuple(shape), function, name=f"T{len(self.computed)}"), largest)

    def keep(self, made, largest):
        for tensor in made if isinstance(made, tuple) else [made]:
            self.computed.append(tensor)
            self.largest[tensor.name] = largest
        return self.computed[-1]

    def size(self, x):
        return min(self.largest[x.name], LARGEST_OPERAND)

    def read(self, x, indices):
        self.used.add(x.name)
        value = x[tuple(indices)]
        if self.largest[x.name] > LARGEST_OPERAND:
            value = value.astype("int32") % 97
        return value.astype(self.dtype)

    def wide(self, value):
        return value.astype("int32") if self.dtype in ("int8", "uint8", "int16") else value

    def bordered(self, x, indices, border):
        """A read whose indices may fall outside."""
        pairs = list(zip(indices, x.shape))
        if border == "clamp":
            return self.read(x, [te.min(te.max(i, 0), n - 1) for i, n in pairs])
        if border == "wrap":
            return self.read(x, [i % n for i, n in pairs])
        if border == "pad" and pairs:
            inside = te.all(*(test for i, n in pairs for test in (i >= 0, i < n)))
            return te.if_then_else(inside, self.read(x, indices), te.const(1, self.dtype))
        return self.read(x, indices)

    def pointwise(self, x):
        """Joins a tensor with an earlier one, which makes a diamond, or with a broadcast input."""
        rng, rank = self.rng, len(x.shape)
        shape = x.buffer.shape
        peers = [t for t in self.computed if all(n in shape for n in t.buffer.shape)]
        if peers and rng.random() < 0.5:
            y = rng.choice(peers)
            dims = range(rank) if y.buffer.shape == shape else [*map(shape.index, y.buffer.shape)]
        else:
            dims = rng.sample(range(rank), rng.randint(0, rank))
            y = self.input(tuple(x.shape[dim] for dim in dims))
        join = rng.choice(
            [
                lambda a, b, i: a + b,
                lambda a, b, i: a * b + 1,
                lambda a, b, i: a * b,
                lambda a, b, i: te.max(a * b, b) - a * b,
                lambda a, b, i: te.max(a, b) + a,
                lambda a, b, i: te.if_then_else(a > b, a, b + 2),
                lambda a, b, i: te.if_then_else(sum(i) % 3 == 0, a, b),
                lambda a, b, i: te.if_then_else(te.any(i[0] < 2, i[-1] > i[0]), a, b),
                lambda a, b, i: a + b + ((i[0] * 3 + i[-1]) % 5).astype(self.dtype),
                lambda a, b, i: te.if_then_else(te.any(i[-1] == 0, i[-1] == x.shape[-1] - 1), a, b),
                lambda a, b, i: a > b,
                lambda a, b, i: (a - b).astype("float64"),
                lambda a, b, i: a.astype("float32") * 2 / te.if_then_else(b > 1, 2.0, -1.0),
            ]
        )

        def body(*i):
            return join(self.read(x, i), self.read(y, [i[dim] for dim in dims]), i)

        return self.stage(x.shape, body, (self.size(x) + 2) * (self.size(y) + 2))

    def scale_and_shift(self, x):
        """A product and a sum in two stages, which inlining must not fuse."""
        scaled = self.stage(x.shape, lambda *i: self.read(x, i) * 3, 3 * self.size(x))
        shifted = lambda *i: self.read(scaled, i) - self.read(x, i)  # noqa: E731
        return self.stage(x.shape, shifted, self.size(scaled) + self.size(x))

    def stencil(self, x):
        rng = self.rng
        border = rng.choice(["valid", "valid", "valid", "pad", "clamp", "wrap"])
        reach = [min(rng.randint(0, 3), n - 1) for n in x.shape]
        strides = [rng.choice([1, 1, 1, 1, 2, 3]) for _ in x.shape]
        taps = [[0] * len(reach), reach, [rng.randint(0, r) for r in reach]]
        shift = 0 if border == "valid" else rng.randint(1, 2)
        shape = [(n - 1 - r + 2 * shift) // s + 1 for n, r, s in zip(x.shape, reach, strides)]

        def body(*i):
            at = ([a * s + d - shift for a, s, d in zip(i, strides, tap)] for tap in taps)
            a, b, c = (self.bordered(x, indices, border) for indices in at)
            return a + b * 3 - c

        return self.stage(shape, body, 5 * self.size(x))

    def reindex(self, x):
        """A transpose or a broadcast, with each axis perhaps reversed, stretched or shifted."""
        rng, rank = self.rng, len(x.shape)
        if rank > 1 and rng.random() < 0.2:
            *rest, m, n = x.shape
            flat = lambda *i: self.read(x, [*i[:-1], i[-1] // n, i[-1] % n])  # noqa: E731
            return self.stage((*rest, m * n), flat, self.size(x))

        def axis(n):
            c = rng.randint(2, 4)
            changed = [
                (n, lambda i: n - 1 - i),
                (n * 2, lambda i: i // 2),
                (n + c, lambda i: i % n),
                (n + c, lambda i: i * n // (n + c)),
                (n, lambda i: (i + c) % n),
                (n, lambda i: i // c * c),
                (n, lambda i: i * i % n),
                (n + c, lambda i: te.min(i, n - 1)),
                (n, lambda i: te.max(i - c, 0)),
                (n, lambda i: ((i + 0.5) * 0.5).astype("int64")),
                (n - n // 3, lambda i: i + n // 3),
                (n - n // 3, lambda i: i),
            ]
            return rng.choice(changed) if rng.random() < 0.5 else (n, lambda i: i)

        axes = [axis(n) for n in x.shape]
        extents = [n for n, _ in axes] + [rng.choice([1, 3, 4])] * (rng.random() < 0.4 - rank / 8)
        order = rng.sample(range(len(extents)), len(extents))

        def body(*i):
            return self.read(x, [f(i[order.index(dim)]) for dim, (_, f) in enumerate(axes)]) + 1

        return self.stage([extents[dim] for dim in order], body, self.size(x) + 1)

    def gather(self, x):
        dim = self.rng.randrange(len(x.shape))
        table, n = self.input(self.shape(1, 20), "int32"), x.shape[dim]
        self.used.add(table.name)

        def body(*i):
            index = table[i[dim]] if n > LARGEST_INPUT else table[i[dim]] % n
            return self.read(x, [*i[:dim], index, *i[dim + 1 :]])

        return self.stage([*x.shape[:dim], *table.shape, *x.shape[dim + 1 :]], body, self.size(x))

    def reduce(self, x):
        rng, rank = self.rng, len(x.shape)
        dims = rng.sample(range(rank), rng.choice([1, rng.randint(1, rank)]))
        starts = {dim: rng.choice([0, 0, 0, x.shape[dim] // 3]) for dim in dims}
        axes = {dim: te.reduce_axis((starts[dim], x.shape[dim]), name=f"r{dim}") for dim in dims}
        k, kept = list(axes.values()), [dim for dim in range(rank) if dim not in dims]
        both = te.comm_reducer(lambda a, b: (a[0] + b[0], a[1] ^ b[1]), lambda *_: (0, 0))
        fold = rng.choice(
            [
                lambda v: te.sum(self.wide(v), axis=k),
                lambda v: te.sum(self.wide(v), axis=k),
                lambda v: te.max(v - 5, axis=k),
                lambda v: te.min(v + 5, axis=k),
                lambda v: te.prod(v.astype("int32") | 1, axis=k),
                lambda v: te.argmax(v, axis=k),
                lambda v: te.argmin(v, axis=k),
                lambda v: both((self.wide(v), v.astype("int16")), axis=k),
            ]
        )

        def body(*i):
            indices = axes | dict(zip(kept, i))
            return fold(self.read(x, [indices[dim] for dim in range(rank)]))

        return self.stage([x.shape[dim] for dim in kept], body, 1 << 31)

    def contract(self, x):
        *rest, depth = x.shape
        (n,) = self.shape(1, 2 * self.room // prod(rest) + 1)
        step = self.rng.choice([1, -1])
        w, k = self.input((depth, n)[::step]), te.reduce_axis((0, depth), name="k")

        def body(*i):
            a, b = self.read(x, [*i[:-1], k]), self.read(w, (k, i[-1])[::step])
            return te.sum(self.wide(a) * self.wide(b), axis=k)

        return self.stage([*rest, n], body, self.size(x) * LARGEST_INPUT * depth)

    def convolve(self, x):
        rng = self.rng
        window = [min(rng.randint(1, 3), n) for n in x.shape[:2]]
        stride, pad = rng.choice([1, 1, 2]), rng.randint(0, 1)
        w = self.input(tuple(window))
        k = [te.reduce_axis((0, n), name=f"k{dim}") for dim, n in enumerate(window)]
        shape = [(n + 2 * pad - r) // stride + 1 for n, r in zip(x.shape, window)]

        def body(*i):
            indices = [a * stride + r - pad for a, r in zip(i, k)] + list(i[len(k) :])
            a = self.bordered(x, indices, "pad" if pad else "valid")
            return te.sum(self.wide(a) * self.wide(self.read(w, k)), axis=k)

        return self.stage([*shape, *x.shape[2:]], body, self.size(x) * LARGEST_INPUT * 9)
