"""Edge strength: a separable blur, two gradients and their magnitude, fused by tiles."""

import numpy as np
from _compare import compare_with_libraries

import tunesmith as ts
from tunesmith import te

H, W = 1080, 1920


def edges():
    X = te.placeholder((H, W), name="X")
    rows = te.compute((H, W - 2), lambda i, j: X[i, j] + 2 * X[i, j + 1] + X[i, j + 2], "rows")
    blur = te.compute(
        (H - 2, W - 2), lambda i, j: rows[i, j] + 2 * rows[i + 1, j] + rows[i + 2, j], "blur"
    )
    shape = (H - 4, W - 4)
    dx = te.compute(shape, lambda i, j: blur[i + 1, j + 2] - blur[i + 1, j], "dx")
    dy = te.compute(shape, lambda i, j: blur[i + 2, j + 1] - blur[i, j + 1], "dy")
    Y = te.compute(shape, lambda i, j: te.sqrt(dx[i, j] ** 2 + dy[i, j] ** 2), "Y")
    return ts.Workload([X, Y], name="edges")


def plain(library, x):
    rows = x[:, :-2] + 2 * x[:, 1:-1] + x[:, 2:]
    blur = rows[:-2] + 2 * rows[1:-1] + rows[2:]
    dx, dy = blur[1:-1, 2:] - blur[1:-1, :-2], blur[2:, 1:-1] - blur[:-2, 1:-1]
    return library.sqrt(dx * dx + dy * dy)


if __name__ == "__main__":
    image = np.random.default_rng(0).random((H, W), "float32")
    compare_with_libraries(ts.tune(edges(), trials=24).kernel, plain, image)
