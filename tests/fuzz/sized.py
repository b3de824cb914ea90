"""Draws workloads that have sizes, and holds their schedules to account at several of them."""

import contextlib
from math import prod
from types import SimpleNamespace

import numpy as np
from fuzz.workloads import LARGEST_INPUT, Graph, assert_equal, draw_inputs

import tunesmith as ts
from tunesmith import te
from tunesmith.backend import Variant
from tunesmith.ir.expr import Buffer
from tunesmith.ir.sizes import value_at
from tunesmith.lower.interpreter import interpret
from tunesmith.lower.nests import build_nest
from tunesmith.reference import evaluate
from tunesmith.schedule.schedule import state_of
from tunesmith.space.sizes import stretch

BOUNDS = (2, 3, 5, 8, 9, 16, 20, 33)
MAX_ELEMENTS = 20_000
# The plain nest is interpreted where a tensor is empty, which the reference evaluator refuses.
MAX_INTERPRETED = 600


class SizedGraph(Graph):
    """Its sizes have no upper bounds."""

    def __init__(self, rng):
        super().__init__(rng)
        self.sizes = [te.var(name, min=rng.choice([0, 0, 0, 1, 3])) for name in "mn"]

    def workload(self):
        rng, kinds = self.rng, [self.pointwise, self.stencil, self.reindex, self.reduce] * 2
        kinds += [self.contract] * 3 + [self.convolve, self.gather, self.running, self.triangle]
        shape = [self.extent() for _ in range(rng.choice([1, 2, 2, 2, 3]))]
        shape[rng.randrange(len(shape))] = self.sizes[0]
        x = self.input(tuple(shape))
        for _ in range(rng.randint(1, 3)):
            kind = rng.choice([*kinds, self.histogram])
            x = kind(x) if x.shape else self.reindex(x)
            if x.shape and kind in (self.contract, self.convolve) and rng.random() < 0.6:
                x = self.pointwise(x)
        return self.finished()

    def extent(self):
        return self.rng.choice([*self.sizes, self.rng.choice([1, 3, 4, 8, 9, 17])])

    def stencil(self, x):
        rng = self.rng
        border = rng.choice(["valid", "valid", "pad", "clamp", "wrap"])
        reach = [min(rng.randint(0, 2), n - 1) for n in x.buffer.shape]
        if border == "valid":
            strides, shift = [rng.choice([1, 1, 2, 3]) for _ in x.shape], 0
            shape = [(n - 1 - r) // s + 1 for n, r, s in zip(x.shape, reach, strides)]
        else:
            strides, shift, shape = [1] * len(reach), 1, x.shape
        taps = [[0] * len(reach), reach, [rng.randint(0, r) for r in reach]]

        def body(*i):
            at = ([a * s + d - shift for a, s, d in zip(i, strides, tap)] for tap in taps)
            a, b, c = (self.bordered(x, indices, border) for indices in at)
            return a + b * 3 - c

        return self.stage(shape, body, 5 * self.size(x))

    def reindex(self, x):
        rng, rank = self.rng, len(x.shape)
        if rank > 1 and rng.random() < 0.3:
            *rest, m, n = x.shape
            flat = lambda *i: self.read(x, [*i[:-1], i[-1] // n, i[-1] % n])  # noqa: E731
            return self.stage((*rest, m * n), flat, self.size(x))

        def axis(n):
            changed = [
                (n, lambda i: n - 1 - i),
                (n * 2, lambda i: i // 2),
                (n, lambda i: (i + 3) % n),
                (n, lambda i: i // 3 * 3),
                (n, lambda i: te.max(i - 2, 0)),
                (n - n // 3, lambda i: i + n // 3),
                (n - n // 3, lambda i: i),
            ]
            return rng.choice(changed) if rng.random() < 0.5 else (n, lambda i: i)

        axes = [axis(n) for n in x.shape]
        extents = [n for n, _ in axes] + [self.extent()] * (rng.random() < 0.5 - rank / 5)
        order = rng.sample(range(len(extents)), len(extents))
        count = (self.sizes[0] % 5).astype(self.dtype)

        def body(*i):
            at = [f(i[order.index(dim)]) for dim, (_, f) in enumerate(axes)]
            return self.read(x, at) + count

        return self.stage([extents[dim] for dim in order], body, self.size(x) + 4)

    def gather(self, x):
        dim = self.rng.randrange(len(x.shape))
        table, n = self.input((self.extent(),), "int32"), x.shape[dim]
        self.used.add(table.name)

        def body(*i):
            value = self.read(x, [*i[:dim], table[i[dim]] % n, *i[dim + 1 :]])
            return te.if_then_else(n > 0, value, te.const(1, self.dtype))

        return self.stage([*x.shape[:dim], *table.shape, *x.shape[dim + 1 :]], body, self.size(x))

    def contract(self, x):
        *rest, depth = x.shape
        n, step = self.extent(), self.rng.choice([1, -1])
        w, k = self.input((depth, n)[::step]), te.reduce_axis((0, depth), name="k")
        if isinstance(n, int) and isinstance(depth, int) and self.rng.random() < 0.6:
            w = self.inputs[-1] = te.placeholder(w.shape, w.dtype, w.name, constant=True)

        def body(*i):
            a, b = self.read(x, [*i[:-1], k]), self.read(w, (k, i[-1])[::step])
            return te.sum(self.wide(a) * self.wide(b), axis=k)

        return self.stage([*rest, n], body, 1 << 31)

    def convolve(self, x):
        window = [self.rng.randint(1, 3) for _ in x.shape[:2]]
        stride, w = self.rng.choice([1, 1, 2]), self.input(tuple(window))
        k = [te.reduce_axis((0, n), name=f"k{dim}") for dim, n in enumerate(window)]
        shape = [(n + 2 - r) // stride + 1 for n, r in zip(x.shape, window)]

        def body(*i):
            indices = [a * stride + r - 1 for a, r in zip(i, k)] + list(i[len(k) :])
            a = self.bordered(x, indices, "pad")
            return te.sum(self.wide(a) * self.wide(self.read(w, k)), axis=k)

        return self.stage([*shape, *x.shape[2:]], body, self.size(x) * LARGEST_INPUT * 9)

    def running(self, x):
        """A scan along one axis, forwards or backwards."""
        dim, step = self.rng.randrange(len(x.shape)), self.rng.choice([1, -1])

        def body(Y, *i):
            before = i[dim] - step
            inside = before >= 0 if step > 0 else before < x.shape[dim]
            earlier = te.if_then_else(inside, Y[(*i[:dim], before, *i[dim + 1 :])], 1)
            return (earlier * 3 + self.read(x, i).astype("int32")) % 61

        return self.keep(te.scan(x.shape, body, "int32", f"T{len(self.computed)}"), 61)

    def triangle(self, x):
        """Sums over ranges that end, or begin, at an axis."""
        dim, upper = self.rng.randrange(len(x.shape)), self.rng.random() < 0.5

        def body(*i):
            k = te.reduce_axis((i[dim], x.shape[dim]) if upper else (0, i[dim] + 1))
            return te.sum(self.wide(self.read(x, [*i[:dim], k, *i[dim + 1 :]])), axis=k)

        return self.stage(x.shape, body, 1 << 31)

    def histogram(self, x):
        cells = self.extent() + 1

        def sent(*i):
            value = self.read(x, i).astype("int32")
            return (value + i[0]) % cells, value % 7

        return self.keep(te.scatter(cells, x.shape, sent, name=f"T{len(self.computed)}"), 1 << 31)


def draw_sized(rng):
    """A workload, and bounds at which it is small."""
    while True:
        workload = SizedGraph(rng).workload()
        bounds = {size.name: max(rng.choice(BOUNDS), size.low + 1) for size in workload.sizes}
        with contextlib.suppress(ts.WorkloadError):
            if _work(workload, bounds) <= MAX_ELEMENTS and workload.at(bounds):
                return workload, bounds


def draw_schedules(rng, scheduled):
    """A schedule and its variants: for some bounds, for none, stretched, or several joined.

    Also the sizes to check it at. `scheduled` gives a workload a schedule, or None.
    """
    workload, bounds = draw_sized(rng)
    kind = rng.choice(["bounded"] * 3 + ["stretched"] * 3 + ["unbounded", "joined"])
    try:
        schedule = scheduled(workload if kind == "unbounded" else workload.up_to(bounds))
    except ts.ConfigError as error:
        assert kind == "unbounded" and "no sizes for rules to plan for" in str(error)
        return kind, None, [], []
    variants = []
    if schedule and kind in ("stretched", "joined"):
        variants = [Variant(schedule, bounds)] * (kind == "joined")
        with contextlib.suppress(ts.WorkloadError):
            least = {size.name: max(size.low, 1) for size in workload.sizes}
            if variants and (small := scheduled(workload.up_to(least))):
                variants.insert(0, Variant(small, least))
        try:
            schedule = stretch(schedule, workload)
        except ts.ScheduleError:
            kind, variants = "not stretched", []

    def draw(size):
        most = bounds[size.name] if size.high == bounds[size.name] else 2 * bounds[size.name] + 1
        return max(rng.choice([0, 1, most, *[rng.randint(0, most)] * 5]), size.low)

    own = schedule.workload.sizes if schedule else ()
    points = [{size.name: draw(size) for size in own} for _ in range(4)]
    return kind, schedule, variants, [p for p in points if _work(workload, p) <= 8 * MAX_ELEMENTS]


def _work(workload, sizes):
    axes = (stage.axes + stage.reduce_axes for stage in workload.stages)
    return (
        max(prod(max(value_at(a.extent, sizes), 1) for a in each) for each in axes) if sizes else 0
    )


def case_at(workload, sizes, seed):
    """Inputs and the outputs that they should give, or None if those sizes have no quick answer."""
    buffers = workload.inputs + workload.outputs
    shapes = [tuple(value_at(n, sizes) for n in buffer.shape) for buffer in buffers]
    if any(extent < 0 for shape in shapes for extent in shape):
        return None
    arrays = [Buffer("", shape, b.dtype) for shape, b in zip(shapes, workload.inputs)]
    inputs = draw_inputs(SimpleNamespace(inputs=arrays), seed)
    with contextlib.suppress(ts.WorkloadError, ts.ConfigError):
        return inputs, evaluate(workload.at(sizes), inputs)
    if _work(workload, sizes) > MAX_INTERPRETED:
        return None
    plain = ts.Schedule(workload, target=ts.Target(cpu="haswell"))
    return inputs, interpret(build_nest(state_of(plain)), inputs, sizes)


def compare(found, expected, sizes):
    for actual, wanted in zip(found, expected, strict=True):
        try:
            assert_equal(np.reshape(actual, wanted.shape), wanted)
        except AssertionError as error:
            error.add_note(f"at {sizes}")
            raise
