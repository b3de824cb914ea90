"""Five ways in which a user might spell 4-bit weights. All read the same bytes."""

import tunesmith as ts
from tunesmith import te

GROUP = 32


def _layer(m, n, k, product, dtype="uint8", per_element=2):
    x = te.placeholder((m, k), name="X")
    w = te.placeholder((n, k // per_element), dtype, "W", constant=True)
    scales = te.placeholder((n, k // GROUP), name="scales", constant=True)
    return ts.Workload([x, w, scales, product(x, w, scales)])


def _dequantizing(level, **layout):
    def spell(m, n, k):
        def product(x, w, scales):
            r = te.reduce_axis((0, k))

            def term(i, j):
                return x[i, r] * ((level(w, j, r).astype("float32") - 8) * scales[j, r // GROUP])

            return te.compute((m, n), lambda i, j: te.sum(term(i, j), axis=r))

        return _layer(m, n, k, product, **layout)

    return spell


def own_stage(m, n, k):
    def product(x, w, scales):
        def weight(j, r):
            byte = w[j, r // 2].astype("int32")
            level = te.if_then_else(r % 2 == 1, byte // 16, byte % 16) - 8
            return level.astype("float32") * scales[j, r // GROUP]

        weights, r = te.compute((n, k), weight), te.reduce_axis((0, k))
        return te.compute((m, n), lambda i, j: te.sum(x[i, r] * weights[j, r], axis=r))

    return _layer(m, n, k, product)


def pairs(m, n, k):
    def product(x, w, scales):
        r = te.reduce_axis((0, k // 2))

        def term(i, j):
            low, high = ((part.astype("float32") - 8) for part in (w[j, r] & 15, w[j, r] >> 4))
            return (x[i, 2 * r] * low + x[i, 2 * r + 1] * high) * scales[j, r // (GROUP // 2)]

        return te.compute((m, n), lambda i, j: te.sum(term(i, j), axis=r))

    return _layer(m, n, k, product)


SPELLINGS = {
    "Shift": _dequantizing(lambda w, j, r: w[j, r // 2] >> (r % 2 * 4).astype("uint8") & 15),
    "Choice": _dequantizing(
        lambda w, j, r: te.if_then_else(r % 2 == 0, w[j, r // 2] & 15, w[j, r // 2] >> 4)
    ),
    "Words": _dequantizing(
        lambda w, j, r: w[j, r // 8] >> (r % 8 * 4).astype("int32") & 15,
        dtype="int32",
        per_element=8,
    ),
    "Own stage": own_stage,
    "Pairs": pairs,
}
