"""Draws workloads with masks, unsigned types and reductions inside expressions."""

from fuzz.workloads import Graph

from tunesmith import te


def draw_language(rng):
    return Language(rng).workload()


class Language(Graph):
    def workload(self):
        rng = self.rng
        new = [self.inner_reduction, self.masked, self.bits]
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
