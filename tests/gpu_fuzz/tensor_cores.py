"""Draws contractions of narrow types, and schedules by hand that give them to tensor cores."""

from itertools import islice

from gpu_fuzz.steps import GpuWalk

import tunesmith as ts
from tunesmith import ops, te
from tunesmith.ir.dtypes import is_float

SIZES = (7, 8, 16, 16, 17, 24, 32, 32, 32, 40, 48, 48, 50, 64, 64, 72, 96, 130)
TYPES = [("float16",) * 2, ("bfloat16",) * 2] * 2 + [("float16", "int8"), ("uint8", "bfloat16")]
TYPES += [(a, b) for a in ("int8", "uint8") for b in ("int8", "uint8")]


def draw_contraction(rng):
    types = rng.choice(TYPES)
    m, n, k = (rng.choice(SIZES) for _ in range(3))
    if rng.random() < 0.1:
        m, n, k = min(m, 24), min(n, 24), rng.choice([520, 768, 1001])
    if rng.random() < 0.6:
        return _spelt(rng, types, m, n, k)
    a, b, c = rng.randint(1, 3), rng.randint(3, 7), rng.choice([3, 4, 8, 16])
    window = {"stride": rng.randint(1, 2), "padding": rng.randint(0, 1), "dtype": types[0]}
    layer = ops.conv2d_bias if is_float(types[0]) else ops.conv2d
    return rng.choice(
        [
            lambda: ops.batch_matmul(a, m, n, k, dtype=types[0]),
            lambda: ops.transpose_batch_matmul(1, m, a, min(k, 72), dtype=types[0]),
            lambda: layer(a, b, 6, c, n, 3, **window),
            lambda: ops.conv1d(a, m + 4, a * c, a * 8, 3, groups=a, dilation=2, **window),
            lambda: ops.conv2d_transpose(1, b, 4, c, n, 2, dtype=types[0]),
        ]
    )()


def _spelt(rng, types, m, n, k):
    """A matmul with its operands either way round, perhaps computed, and perhaps an epilogue."""
    total = "float32" if any(map(is_float, types)) else "int32"
    steps, r = [rng.choice([1, -1]) for _ in range(4)], te.reduce_axis((0, k), "k")
    a, b = (te.placeholder(s[::step], t) for s, step, t in zip([(m, k), (k, n)], steps, types))
    inputs, rows = [a, b], te.placeholder((m,), "int32")
    change = rng.choice(["none"] * 4 + ["max", "gather", "mask", "reverse"])
    inputs += [rows] * (change == "gather")

    def term(i, j):
        i = {"gather": rows[i] % m, "reverse": m - 1 - i}.get(change, i)
        x, y = a[(i, r)[:: steps[0]]], b[(r, j)[:: steps[1]]]
        x = te.max(x, 0).astype(a.dtype) if change == "max" else x
        y = te.if_then_else(r <= j, y, 0) if change == "mask" else y
        x, y = (x.astype(total), y.astype(total))[:: steps[2]]
        return te.sum(x * y, axis=r)

    out = product = te.compute((m, n)[:: steps[3]], lambda *i: term(*i[:: steps[3]]), "P")
    if rng.random() < 0.6:
        inputs.append(bias := te.placeholder(product.shape[1:], total))
        out = te.compute(product.shape, lambda i, j: (product[i, j] + bias[j]).astype(types[0]))
    return ts.Workload([*inputs, out, *[product] * (out is not product and rng.random() < 0.2)])


class TileWalk(GpuWalk):
    """Tensorizes a reduction in any layout, padded or not, and then stages its operands anyhow."""

    def run(self):
        self._try([self.tensorize])
        others = [self.ahead] * 3 + [self.stage, self.cooperate, self.follow, self.store, self.mark]
        self._try(self.rng.choices(others, k=self.rng.randint(0, 4)))
        self._between_launches()

    def tensorize(self):
        rng, sch = self.rng, self.sch
        for view in sch.blocks:
            if not view.is_reduction and not view.is_output and rng.random() < 0.5:
                self.attempt("compute_inline", sch.get_block(view))
        *operands, block = self.do("as_matmul", self.reduction())
        found = (t for t in ts.intrinsics.available(sch.target) if self._suits(block, operands, t))
        intrinsic = self.pick(list(islice(found, 1)))
        depth = intrinsic.computes.inputs[0].shape[-1]
        if rng.random() < 0.6:
            self.attempt("pad_einsum", block, [1, *(rng.choice([1, 16, 32, 32]) for _ in "mn"), 32])
        batch, m, n, k = sch.get_loops(block)
        zipped, size = [rng.random() < 0.3 for _ in "mn"], lambda: rng.choice([1, 1, 2, 3])
        m0, z, m1, *row = self.do("split", m, [None, size(), size(), *(2, 8)[:: 1 - 2 * zipped[0]]])
        n0, y, *column = self.do(
            "split", n, [None, size(), *((4, 2, 2) if zipped[1] else (2, 4, 2))]
        )
        (r, g), (k0, k1, k2) = row[:: 1 - 2 * zipped[0]], self.do("split", k, [None, size(), depth])
        s, t, c = (column[2], *column[:2]) if zipped[1] else column
        virtual = rng.random() < 0.2
        middle = (m1, g, t, k0, k1) if virtual else (g, t, k0, k1, m1)
        self.do("reorder", batch, m0, n0, z, y, *middle, r, s, c, k2)
        self.do("bind", self.do("fuse", batch, m0, n0), "blockIdx.x")
        x = self.do("fuse", g, t)
        for loop, axis in ((z, "threadIdx.z"), (y, "threadIdx.y"), (x, "threadIdx.x")):
            self.do("bind", loop, axis)
        self.do("bind", m1, "vthread.x") if virtual else self.do("unroll", m1)
        if rng.random() < 0.85:
            self.do("accumulate_at", block, x)
        self.do("tensorize", r, intrinsic.name)
        for operand in operands:
            if rng.random() < 0.8:
                self._try([lambda operand=operand: self._fetch(operand, rng.choice([k0, k0, k1]))])

    def _suits(self, block, operands, intrinsic):
        if intrinsic.computes.outputs[0].dtype != self.sch.get(block).writes[0].dtype:
            return False
        before = self.sch.copy()
        operands = sorted(operands, key=lambda each: "right" in self.sch.get(each).name)
        try:
            for operand, buffer in zip(operands, intrinsic.computes.inputs, strict=True):
                before.set_dtype(operand, buffer.dtype)
        except (ts.ScheduleError, ValueError):
            return False
        for operand, buffer in zip(operands, intrinsic.computes.inputs):
            self.do("set_dtype", operand, buffer.dtype)
        return True

    def _fetch(self, operand, loop):
        rng = self.rng
        self.do("set_scope", operand, 0, "shared")
        self.do("compute_at", operand, loop, True)
        if rng.random() < 0.4:
            self.do("transform_layout", operand, ("write", 0), lambda b, i, j: (b, j, i))
        if rng.random() < 0.4:
            self.do("storage_align", operand, 0, 1, 32, rng.choice([16, 16, 4]))
        fused = self.do("fuse", *self.sch.get_loops(operand, True))
        *_, x, lanes = self.do(
            "split", fused, [None, rng.choice([32, 32, 64]), 1 << rng.randrange(5)]
        )
        self.do("bind", x, "threadIdx.x")
        self.do("vectorize", lanes)
