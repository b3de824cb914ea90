"""Times operators as a user might spell them in `te` beside those of `ts.ops`, equally tuned."""

from functools import partial

import tunesmith as ts
from benchmarks import arrays, pages, timing
from benchmarks.contest import side_by_side
from benchmarks.results import Row, microseconds, show
from benchmarks.suite import CASES
from tunesmith import te
from tunesmith.measure import LocalBuilder, LocalRunner

TRIALS = 48


def axes(*extents: int) -> list:
    return [te.reduce_axis((0, extent)) for extent in extents]


def padded(x, image: int, row, column, channel):
    inside = te.all(row >= 0, row < x.shape[1], column >= 0, column < x.shape[2])
    return te.if_then_else(inside, x[image, row, column, channel], 0.0)


def convolution(x, w):
    """The padding is inside the sum, and the channels come first"""
    c, r, s = axes(3, 7, 7)

    def pixel(n, i, j, o):
        return te.sum(w[r, s, c, o] * padded(x, n, 2 * i + r - 3, 2 * j + s - 3, c), axis=[c, r, s])

    return te.compute((1, 112, 112, 64), pixel)


def grouped(x, w):
    """Groups are an axis of their own, which a last stage joins with the channels"""
    r, s, c = axes(3, 3, 16)
    wide = te.compute((1, 58, 58, 64), lambda n, i, j, k: padded(x, n, i - 1, j - 1, k))

    def pixel(n, i, j, g, o):
        product = wide[n, 2 * i + r, 2 * j + s, 16 * g + c] * w[r, s, c, 32 * g + o]
        return te.sum(product, axis=[r, s, c])

    y = te.compute((1, 28, 28, 4, 32), pixel)
    return te.compute((1, 28, 28, 128), lambda n, i, j, o: y[n, i, j, o // 32, o % 32])


def scores(q, v):
    """The reduction reads both operands where they lie"""
    (k,) = axes(64)
    return te.compute(
        (1, 12, 128, 128), lambda b, h, i, j: te.sum(v[b, j, h, k] * q[b, i, h, k], axis=k)
    )


def softmax(a):
    """`exp` is written out twice"""
    j, k = axes(256, 256)
    peak = te.compute((256,), lambda i: te.max(a[i, j], axis=j))
    total = te.compute((256,), lambda i: te.sum(te.exp(a[i, k] - peak[i]), axis=k))
    return te.compute(a.shape, lambda i, n: te.exp(a[i, n] - peak[i]) / total[i])


def layer_norm(x, scale, shift):
    """The centred rows are a stage, and it divides by a square root"""
    j, k = axes(768, 768)
    total = te.compute((128,), lambda i: te.sum(x[i, j], axis=j))
    centred = te.compute(x.shape, lambda i, n: x[i, n] - total[i] / 768)
    squares = te.compute((128,), lambda i: te.sum(centred[i, k] * centred[i, k], axis=k))
    return te.compute(
        x.shape, lambda i, n: centred[i, n] / te.sqrt(squares[i] / 768 + 1e-5) * scale[n] + shift[n]
    )


def distances(a, b):
    """Squared distances, with two instructions a term where the matmul has one"""
    (k,) = axes(512)
    return te.compute((512, 512), lambda i, j: te.sum((a[i, k] - b[k, j]) ** 2, axis=k))


def shortest_paths(a, b):
    """The least of sums, with three instructions a term, since `min` keeps NaN"""
    (k,) = axes(512)
    return te.compute((512, 512), lambda i, j: te.min(a[i, k] + b[k, j], axis=k))


SPELLINGS = {"C2D": convolution, "GRP": grouped, "TBG": scores, "SFM": softmax, "LN": layer_norm}
# Contractions with the operands of MM512, and the vector instructions of each term.
CONTRACTIONS = {distances: 2, shortest_paths: 3}


def workload_of(spelling, like: ts.Workload) -> ts.Workload:
    inputs = [te.placeholder(buffer.shape, name=buffer.name) for buffer in like.inputs]
    return ts.Workload([*inputs, spelling(*inputs)], spelling.__name__)


def main() -> None:
    rows = []
    with LocalBuilder() as builder, LocalRunner() as runner:

        def tuned(workload: ts.Workload) -> ts.Kernel:
            parts = {"builder": builder, "runner": runner, "database": None}
            return ts.tune(workload, trials=TRIALS, **parts).kernel

        def add(name: str, spelling, row: Row, instructions: int = 1) -> None:
            times = (microseconds(row.time(side)) for side in ("ours", "ready"))
            rows.append((name, spelling.__doc__, *times, show(instructions * row.speedup("ready"))))

        for name, spelling in SPELLINGS.items():
            ready = CASES[name].workload
            kernels = {"ours": tuned(workload_of(spelling, ready)), "ready": tuned(ready)}
            add(name, spelling, side_by_side(CASES[name], kernels))

        matmul = ts.ops.matmul(512, 512, 512)
        ready = tuned(matmul)
        inputs, out = arrays.random_inputs(matmul.inputs), arrays.empty((512, 512))
        for spelling, instructions in CONTRACTIONS.items():
            kernels = {"ours": tuned(workload_of(spelling, matmul)), "ready": ready}
            calls = {side: partial(kernel, *inputs, out=out) for side, kernel in kernels.items()}
            seconds = timing.alternate(
                {s: partial(timing.burst, call) for s, call in calls.items()}
            )
            add("MM512", spelling, Row("MM512", {"seconds": seconds}), instructions)
    header = ("Beside", "The spelling", "Its time", "`ts.ops`", "Speed")
    print(pages.table(header, rows))


if __name__ == "__main__":
    main()
