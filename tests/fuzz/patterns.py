"""Draws workloads with the patterns that the restating primitives and their rules look for."""

import math

from fuzz.workloads import Graph

from tunesmith import te


def draw_patterned(rng):
    return _Patterned(rng).workload()


class _Patterned(Graph):
    def workload(self):
        rng = self.rng
        kinds = [self.triangle, self.gram, self.gram, self.siblings, self.repeated, self.channels]
        kinds += [self.masked_rows, self.high_rank, self.two_passes, self.quotients, self.steps]
        x = self.input(self.shape(2))
        for _ in range(rng.randint(1, 3)):
            x = rng.choice(kinds)(x)
            if rng.random() < 0.3:
                x = rng.choice([self.pointwise, self.stencil])(x)
        return self.finished()

    def term(self, x, *indices):
        """Small enough for any sum of products to be exact."""
        return self.wide(self.read(x, indices))

    def condition(self, i, k):
        n = self.rng.randint(0, 3)
        return self.rng.choice(
            [k <= i, k > i + n, 2 * k < i, te.all(k >= i - n, k <= i), te.any(k < n, k > i), k == i]
        )

    def triangle(self, x):
        (m, n), k = x.shape, te.reduce_axis((0, x.shape[0]), name="k")
        w = self.input((m, m))
        fold, otherwise = self.rng.choice([(te.sum, 0), (te.sum, 0), (te.sum, 1), (te.max, -99)])

        def body(i, j):
            product = self.term(w, i, k) * self.term(x, k, j)
            return fold(te.if_then_else(self.condition(i, k), product, otherwise), axis=k)

        return self.stage((m, n), body, 1 << 31)

    def gram(self, x):
        (m, n), rng = x.shape, self.rng
        k, shift = te.reduce_axis((0, n), name="k"), rng.choice([0, 0, 0, 1])
        join = rng.choice([lambda a, b: a * b, lambda a, b: (a - b) * (a - b), lambda a, b: a - b])

        def body(i, j):
            return te.sum(join(self.term(x, i, k), self.term(x, (j + shift) % m, k)), axis=k)

        y = self.stage((m, m), body, 1 << 31)
        if rng.random() < 0.4:
            return y
        turn = rng.choice([1, 1, -1])

        def kept(i, j):
            return te.if_then_else(self.condition(i, j), self.read(y, (i, j)[::turn]), 3)

        return self.stage((m, m), kept, 100)

    def siblings(self, x):
        k = te.reduce_axis((0, x.shape[1]), name="k")
        folds = self.rng.choices([te.sum, te.sum, te.max, te.argmin], k=self.rng.randint(2, 3))
        parts = [
            self.stage(x.shape[:1], lambda i: fold(self.term(x, i, k) * 2 + n, axis=k), 1 << 31)  # noqa: B023
            for n, fold in enumerate(folds)
        ]
        return self.stage(
            x.shape, lambda i, j: sum(self.term(p, i) for p in parts) + self.term(x, i, j), 400
        )

    def repeated(self, x):
        """A costly expression in a sum, and again beside its result."""
        k = te.reduce_axis((0, x.shape[1]), name="k")

        def root(i, j):
            return te.floor(te.sqrt(te.abs(self.read(x, (i, j)).astype("float32"))))

        total = self.stage(x.shape[:1], lambda i: te.sum(root(i, k), axis=k), 1 << 31)
        return self.stage(x.shape, lambda i, j: root(i, j) + self.read(total, [i]), 200)

    def channels(self, x):
        """To a short last axis whose points differ, through a blur, and back."""
        rng, count = self.rng, self.rng.randint(2, 4)
        k, c = (
            te.reduce_axis((0, rng.randint(2, 3)), name="k"),
            te.reduce_axis((0, count), name="c"),
        )
        shape, border = (*x.shape, count), rng.choice(["clamp", "pad", "wrap"])

        def colour(i, j, c):
            value = self.term(x, i, j)
            return te.if_then_else(c == 0, value, te.if_then_else(j % 2 == 0, value + 1, 2 - value))

        def blur(i, j, c):
            return te.sum(self.wide(self.bordered(y, (i, j + k - 1, c), border)), axis=k)

        y = self.stage(shape, colour, self.size(x) + 2)
        z = self.stage(shape, blur, 3 * self.size(y))
        if rng.random() < 0.3:
            return self.stage(x.shape, lambda i, j: te.sum(self.term(z, i, j, c), axis=c), 1 << 31)
        flat = (x.shape[0], x.shape[1] * count)
        return self.stage(flat, lambda i, j: self.read(z, (i, j // count, j % count)) // 3, 100)

    def masked_rows(self, x):
        """Attention with weights of 0 and 1. Some rows have no score but minus infinity."""
        (m, n), (keys,) = x.shape, self.shape(1, 40)
        key, value = self.input((keys, n)), self.input((keys, n))
        c, k = te.reduce_axis((0, n), name="c"), te.reduce_axis((0, keys), name="k")
        first = self.rng.randint(0, 2)

        def real(tensor, *indices):
            self.used.add(tensor.name)
            return tensor[indices].astype("float32")

        def score(i, j):
            return te.sum(self.read(x, (i, c)).astype("float32") * real(key, j, c), axis=c)

        def masked(i, j):
            return te.if_then_else(j <= i - first, real(s, i, j), -math.inf)

        def weight(i, j):
            return te.min(te.max(masked(i, j) - real(top, i) + 9, 0), 1)

        def mixed(i, d):
            term = real(w, i, k) * real(value, k, d)
            return te.sum(te.if_then_else(k <= i, term, 0) if first % 2 else term, axis=k)

        s = self.stage((m, keys), score, 1 << 31)
        top = self.stage((m,), lambda i: te.max(masked(i, k), axis=k), 1 << 31)
        w = self.stage((m, keys), weight, 1)
        y = self.stage((m, n), mixed, 1 << 31)
        if self.rng.random() < 0.5:
            self.shown.add(y.name)  # with its NaNs
        return y

    def high_rank(self, x):
        rng, (m, n) = self.rng, x.shape
        a, b, c, d = (rng.randint(1, 3) for _ in range(4))
        u, v = self.input((a, n, b, d)), self.input((d, c, n, m))
        k, r = te.reduce_axis((0, n), name="k"), te.reduce_axis((0, d), name="r")

        def body(p, i, q, s):
            return te.sum(self.term(u, p, k, s, r) * self.term(v, r, q, k, i), axis=[k, r])

        y = self.stage((a, m, c, b), body, 1 << 31)
        return self.stage(
            x.shape, lambda i, j: self.term(x, i, j) + self.term(y, j % a, i, j % c, j % b), 200
        )

    def two_passes(self, x):
        (m, n), rng = x.shape, self.rng
        i, j = te.reduce_axis((0, m), name="i"), te.reduce_axis((0, n), name="j")
        rows = self.stage((m,), lambda i: te.sum(self.term(x, i, j), axis=j), 1 << 31)
        weights = rows if rng.random() < 0.6 else self.input((m,))
        columns = self.stage(
            (n,), lambda j: te.sum(self.term(x, i, j) * self.term(weights, i), axis=i), 1 << 31
        )
        return self.stage(x.shape, lambda i, j: self.term(columns, j) - self.term(x, i, j), 200)

    def quotients(self, x):
        """Several by one divisor, which may be 0."""

        def body(i, j):
            value = self.read(x, (i, j)).astype("float64")
            return tuple((value * n + 1) / (value - 2) for n in (1, 2, 3))

        *others, last = te.compute(x.shape, body, name=f"Q{len(self.computed)}")
        self.computed += [*others, last]
        self.largest |= {each.name: 1 << 31 for each in (*others, last)}
        self.used.discard(last.name)
        return x

    def steps(self, x):
        """Equal steps of two fields, each of which may be an output."""
        border, y = self.rng.choice(["clamp", "pad", "wrap"]), self.input(x.shape)

        def step(a, b):
            def body(i, j):
                above, left = (self.bordered(b, at, border) for at in ((i - 1, j), (i, j + 1)))
                return te.max(te.min(self.read(a, (i, j)) + above - left, 9), 0)

            return self.stage(a.shape, body, 9)

        for _ in range(self.rng.randint(1, 4)):
            y = step(y, x)
            x = step(x, y)
        self.shown.add(y.name)
        return x
