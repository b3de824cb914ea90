"""Draws workloads with masks, ragged ranges, scatters, scans, unsigned types and more."""

from unittest import mock

from fuzz.workloads import LARGEST_INPUT, Graph

from tunesmith import te
from tunesmith.te import iteration


def draw_language(rng):
    return Language(rng).workload()


class Language(Graph):
    def workload(self):
        rng = self.rng
        new = [
            self.inner_reduction,
            self.masked,
            self.bits,
            *[self.ragged, self.scatter, self.scan, self.iterate] * 3,
            *[self.solver, self.relaxation, self.last_steps, self.chain] * 2,
        ]
        old = [self.pointwise, self.pointwise, self.stencil, self.reindex, self.reduce]
        kinds = [rng.choice(new), *rng.choices(new + old, k=rng.randint(0, 2))]
        x = self.input(self.shape(rng.choice([1, 2, 2, 2, 3])))
        for kind in rng.sample(kinds, len(kinds)):
            x = kind(x) if x.shape else self.reindex(x)
        return self.finished()

    def reducer(self):
        """A function of a term and of a reducer's options, whose result is finite."""
        return self.rng.choice(
            [
                lambda v, **options: te.sum(self.wide(v), **options),
                lambda v, **options: te.sum(self.wide(v), **options),
                lambda v, **options: te.max(te.max(v, **options), 0),
                lambda v, **options: te.min(te.argmin(v, **options), 99),
                lambda v, **options: sum(te.sum((self.wide(v), (v > 0) * 1), **options)),
            ]
        )

    def along(self, x):
        """One of a tensor's axes: its number, its extent, and a read with another index there."""
        dim = self.rng.randrange(len(x.shape))
        return dim, x.shape[dim], lambda i, k: self.read(x, [*i[:dim], k, *i[dim + 1 :]])

    def inner_reduction(self, x):
        rng, fold = self.rng, self.reducer()
        dim, n, read = self.along(x)
        k, guarded = te.reduce_axis((0, rng.randint(1, n))), rng.random() < 0.5

        def body(*i):
            if not guarded:
                return self.read(x, i) - fold(read(i, k) - te.min(read(i, k), axis=k), axis=k)
            shifted = fold(read(i, i[dim] + k), axis=k)
            return te.if_then_else(i[dim] + k.var.extent <= n, shifted, self.read(x, i))

        return self.stage(x.shape, body, 1 << 31)

    def masked(self, x):
        rng, fold = self.rng, self.reducer()
        dim, n, read = self.along(x)
        k = te.reduce_axis((0, n))
        where = rng.choice(
            [
                lambda i: k <= i[dim],
                lambda i: te.all(k > i[0] - 3, 2 * k < i[-1] + n),
                lambda i: read(i, k) > 1,
                lambda i: te.all(k >= i[dim], read(i, k) != 2),
                lambda i: self.read(x, i) > 0,
                lambda i: (k + i[0]) % 3 > 0,
            ]
        )
        return self.stage(x.shape, lambda *i: fold(read(i, k), axis=k, where=where(i)), 1 << 31)

    def table(self, shape):
        """A read of a new input of small integers of either sign."""
        table = self.input(tuple(shape), self.rng.choice(["int32", "int64", "int8"]))
        self.used.add(table.name)
        return lambda *i: table[i].astype("int32")

    def ragged(self, x):
        rng, fold = self.rng, self.reducer()
        dim, n, read = self.along(x)
        (rows,), picks = self.shape(1, 20), rng.random() < 0.3
        ends, columns = self.table([rows + 1]), picks and self.table([n])
        if rng.random() < 0.3:  # from a stage, which a schedule may place or inline
            given = ends
            made = self.stage([rows + 1], lambda r: given(r) * 5 + 1, 21)
            self.used.add(made.name)
            ends = made.__getitem__

        def end(r):
            return (ends(r) * 7 + r) % (n + 1)

        span = rng.choice(
            [
                lambda r: (end(r), end(r + 1)),
                lambda r: (end(r), end(r + 1)),
                lambda r: (te.min(end(r), end(r + 1)), te.max(end(r), end(r + 1))),
                lambda r: (0, end(r)),
                lambda r: (end(r), n),
                lambda r: (r % n, te.min(r % n + 3, n)),
                lambda r: (r // 2, te.min(r + 1, n)),
                lambda r: (0, r * r % n),
            ]
        )
        masked, nested = rng.random() < 0.25, rng.random() < 0.2

        def body(*i):
            axes = [te.reduce_axis(span(i[dim]))]
            if nested:
                axes.append(te.reduce_axis((end(axes[0] % rows), axes[0]), "m"))
            k = axes[-1]
            term = read(i, k) * (read(i, columns(k) % n) if picks else 2) + read(i, axes[0])
            where = read(i, k) != 1 if masked else None
            return (te.max if nested else fold)(term, axis=axes, where=where)

        return self.stage([*x.shape[:dim], rows, *x.shape[dim + 1 :]], body, 1 << 31)

    def scatter(self, x):
        rng, rank = self.rng, len(x.shape)
        sent = sorted(rng.sample(range(rank), rng.randint(1, rank)))
        kept = [dim for dim in range(rank) if dim not in sent]
        cells, deciding = self.shape(rng.choice([1, 1, 2]), 24), rng.choice([sent, range(rank)])
        table, at = self.table(x.shape[dim] for dim in deciding), rng.randint(0, len(kept))
        choose = rng.choice(
            [
                lambda v, i, n: v if n > LARGEST_INPUT else v % n,
                lambda v, i, n: (v * 3 + i[sent[0]]) % n,
                lambda v, i, n: te.if_then_else(v > 0, i[sent[0]] * i[sent[-1]] % n, -1),
            ]
        )
        reducer = rng.choice([te.sum, te.sum, te.sum, te.max, te.argmin])
        pair = reducer is te.sum and rng.random() < 0.25

        shift = rng.choice([0, 0, 1])

        def send(*i):
            (first, *rest), straight = (i[dim] for dim in deciding), [i[dim] for dim in kept]
            v = table(first - shift, *rest)
            v = te.if_then_else(first >= shift, v, 0) if shift else v
            chosen = [choose(v * sign, i, n) for sign, n in zip((1, -1), cells)]
            value = self.wide(self.read(x, i))
            return (*straight[:at], *chosen, *straight[at:]), (value, 1) if pair else value

        straight = [x.shape[dim] for dim in kept]
        shape, name = (*straight[:at], *cells, *straight[at:]), f"T{len(self.computed)}"
        return self.keep(te.scatter(shape, x.shape, send, reducer, name=name), 1 << 31)

    def scan(self, x):
        """Its values are taken modulo 7, which keeps them small and hides no wrong read."""
        rng, rank = self.rng, len(x.shape)
        order = rng.sample(range(rank), rng.randint(1, min(rank, 2)))
        signs = [rng.choice([1, 1, -1]) for _ in x.shape]
        lags = []
        for depth, dim in enumerate(order):
            # Inside the axis that a read goes back along, it may go either way.
            lag = [rng.choice([0, 0, 0, 1, -1]) * (d not in order[:depth]) for d in range(rank)]
            lags.append([rng.randint(1, 2) if d == dim else n for d, n in enumerate(lag)])
        folds, pair = [self.reducer() for _ in range(rng.choice([0, 0, 1, 2]))], rng.random() < 0.2
        first, n = order[0], x.shape[order[0]]

        def step(own, *i):
            own = own if pair else (own,)
            total = self.wide(self.read(x, i))
            for weight, lag in enumerate(lags, start=2):
                at = [a - d * sign for a, d, sign in zip(i, lag, signs)]
                inside = te.all(*(test for a, m in zip(at, x.shape) for test in (a >= 0, a < m)))
                total += te.if_then_else(inside, own[weight % len(own)][at], 1) * weight
            for reach, fold in zip((n, 2), folds):
                ends = te.max(i[first] - reach, 0), i[first]
                k = te.reduce_axis(ends if signs[first] > 0 else (i[first] + 1, n))
                total += fold(own[0][*i[:first], k, *i[first + 1 :]], axis=k)
            values = [((total + shift).astype("int32") % 7).astype(self.dtype) for shift in (0, 3)]
            return values if pair else values[0]

        dtype = (self.dtype,) * 2 if pair else self.dtype
        return self.keep(te.scan(x.shape, step, dtype, f"T{len(self.computed)}"), 6)

    def small(self, value):
        return (value.astype("int32") % 7).astype(self.dtype)

    def square(self, x):
        """A side, and a read of a tensor at two indices below it."""
        side = self.rng.randint(3, 9 if self.room < 600 else 23)
        return side, lambda *i: self.read(x, [i[d % 2] % n for d, n in enumerate(x.shape)])

    def solver(self, x):
        """A scan over a square whose sums go along its earlier rows and columns."""
        rng, fold, (n, read) = self.rng, self.reducer(), self.square(x)
        span, left, right = rng.choice(
            [
                (lambda i, j: (0, te.min(i, j)), lambda i, j, k: (i, k), lambda i, j, k: (k, j)),
                (
                    lambda i, j: (0, te.min(i + 1, j)),
                    lambda i, j, k: (i, k),
                    lambda i, j, k: (k, k),
                ),
                (lambda i, j: (0, j), lambda i, j, k: (i, k), lambda i, j, k: (0, k)),
                (lambda i, j: (i, j), lambda i, j, k: (i, k), lambda i, j, k: (k + 1, j)),
                (lambda i, j: (0, i), lambda i, j, k: (k, j), lambda i, j, k: (i - 1 - k, j)),
            ]
        )
        backwards, beside = rng.random() < 0.3, rng.random() < 0.5

        def point(Y, *at):
            def own(i, j):
                return self.wide(Y[(n - 1 - i, n - 1 - j) if backwards else (i, j)])

            i, j = (n - 1 - each for each in at) if backwards else at
            k = te.reduce_axis(span(i, j))
            total = fold(own(*left(i, j, k)) * own(*right(i, j, k)) + read(k, j), axis=k)
            return self.small(total + te.if_then_else(j > 0, own(i, j - 1), 2) * beside)

        return self.keep(te.scan((n, n), point, self.dtype, f"T{len(self.computed)}"), 6)

    def relaxation(self, x):
        """A scan over a square that reads a few neighbours, in the rows above and in its own."""
        rng, (n, read) = self.rng, self.square(x)
        lags = [(0, rng.randint(1, 2)), *((rng.randint(1, 2), rng.randint(-2, 2)) for _ in "ab")]
        signs = rng.choices([1, 1, -1], k=2)

        def point(Y, *i):
            total = self.wide(read(*i))
            for weight, lag in enumerate(lags, start=2):
                at = [a - d * sign for a, d, sign in zip(i, lag, signs)]
                inside = te.all(*(test for a in at for test in (a >= 0, a < n)))
                total += te.if_then_else(inside, self.wide(Y[at]), 1) * weight
            return self.small(total)

        return self.keep(te.scan((n, n), point, self.dtype, f"T{len(self.computed)}"), 6)

    def last_steps(self, x):
        """One end of a scan, whose other steps need not be kept."""
        y = self.rng.choice([self.scan, self.scan, self.relaxation])(x)
        (dim, n, read), count = self.along(y), self.rng.randint(1, 3)
        count, first = min(count, n), self.rng.choice([0, 1, 1]) * max(n - count, 0)
        shape = (*y.shape[:dim], count, *y.shape[dim + 1 :])
        return self.stage(shape, lambda *i: read(i, i[dim] + first), 6)

    def chain(self, x):
        """Stencils one after the other, whose rows can roll through small rings."""
        rng, n = self.rng, x.shape[0]
        x = self.stage((n + 9, 40), lambda i, j, x=x: self.small(self.square(x)[1](i, j)), 6)
        for _ in range(rng.randint(2, 4)):
            rows, step = rng.sample(range(-2, 3), 2), rng.choice([1, 1, 1, 2])

            def point(i, j, x=x, rows=rows, step=step):
                places = [step * i + row for row in rows]
                inside = te.all(*(test for a in places for test in (a >= 0, a < x.shape[0])))
                a, b = (self.wide(self.read(x, [place, j])) for place in places)
                return self.small(te.if_then_else(inside, a + 2 * b, i))

            x = self.stage((-(-x.shape[0] // step), 40), point, 6)
        return x

    def iterate(self, x):
        """A loop of a few rounds. Its values are taken modulo 7, as a scan's are."""
        rng, fold, small = self.rng, self.reducer(), self.small
        dim, n, _ = self.along(x)
        steps, table, name = rng.randint(2, 9), self.table([9]), f"T{len(self.computed)}"

        def at(T, i, k):
            return self.wide(T[*i[:dim], k, *i[dim + 1 :]])

        def stage(function):
            return te.compute(x.shape, lambda *i: small(function(i)), name)

        def earlier(t, T, i):
            k = te.reduce_axis((0, te.min(t, n)))
            return fold(at(T, i, k), axis=k) + at(T, i, i[dim])

        def running(t, T):
            def point(Y, *i):
                before = te.if_then_else(i[dim] > 0, at(Y, i, i[dim] - 1), t)
                return small(before + at(T, i, i[dim]))

            return te.scan(x.shape, point, self.dtype, name)

        def mirrored(t, T, i):
            inside = te.all(i[dim] < t, t - i[dim] <= n)
            return te.if_then_else(inside, at(T, i, t - i[dim] - 1), 3) + at(T, i, i[dim])

        def around(t, T, i):
            return te.if_then_else(i[dim] > 0, at(T, i, i[dim] - 1), 1) + at(T, i, (i[dim] + 1) % n)

        def partly(t, T, i):
            return te.if_then_else(
                te.all(i[dim] >= t, i[0] < 2 * t), small(at(T, i, i[dim]) + t), T[i]
            )

        def twice(t, T):
            return te.iterate(3, T, lambda u, U: stage(lambda i: around(u, U, i) + t * u))

        points = [
            earlier,
            mirrored,
            around,
            around,
            lambda t, T, i: te.if_then_else(i[dim] < t, self.wide(T[i]), self.wide(T[i]) + t),
            lambda t, T, i: te.if_then_else(i[0] == t, table(t), self.wide(T[i])),
            lambda t, T, i: at(T, i, t % n) + 2 * at(T, i, i[dim]),
            lambda t, T, i: self.wide(T[i]) + self.wide(self.read(x, i)) + table(t),
        ]
        kinds = [lambda t, T, f=f: stage(lambda i: f(t, T, i)) for f in points]
        kinds.append(lambda t, T: te.compute(x.shape, lambda *i: partly(t, T, i), name))
        chain = rng.choices([*kinds, running, twice], k=rng.randint(1, 2))
        keeps = rng.choice([None, None, "old", "new", "start", "sum"])

        def step(t, first, *second):
            new = (
                stage(lambda i: self.wide(first[i]) + self.wide(second[0][i])) if second else first
            )
            for kind in chain:
                new = kind(t, new)
            total = second and stage(lambda i: self.wide(second[0][i]) + self.wide(new[i]))
            others = {"old": first, "new": new, "start": start, "sum": total}
            return (new, others[keeps]) if second else new

        start = stage(lambda i: self.wide(self.read(x, i)) + table(0))
        with mock.patch.multiple(iteration, MAX_WRITTEN_STEPS=1, ROUND_STAGES=rng.choice([1, 4])):
            state = te.iterate(steps, (start, start) if keeps else (start,), step)
        return self.keep(rng.choice(state), 6)

    def bits(self, x):
        dtype = self.rng.choice(["uint16", "uint32", "uint64"])
        mixed = self.stage(
            x.shape, lambda *i: self.read(x, i).astype("int32").astype(dtype) * 40503, 1 << 64
        )
        self.used.add(mixed.name)
        function = self.rng.choice(
            [te.popcount, lambda v: v // 7 % 9, lambda v: te.sign(v >> 15), lambda v: (v > 999) * 3]
        )
        return self.stage(x.shape, lambda *i: function(mixed[i]).astype(self.dtype), 64)
