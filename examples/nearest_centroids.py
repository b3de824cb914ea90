"""The assignment step of k-means: distances and their argmin, in one kernel."""

import numpy as np
from _compare import compare_with_libraries

import tunesmith as ts
from tunesmith import te

POINTS, CENTROIDS, DIM = 8192, 256, 16


def nearest_centroids():
    X, C = te.placeholder((POINTS, DIM), name="X"), te.placeholder((CENTROIDS, DIM), name="C")
    d, c = te.reduce_axis((0, DIM), name="d"), te.reduce_axis((0, CENTROIDS), name="c")
    distance = te.compute(
        (POINTS, CENTROIDS), lambda i, j: te.sum((X[i, d] - C[j, d]) ** 2, axis=d), "distance"
    )
    nearest = te.compute((POINTS,), lambda i: te.argmin(distance[i, c], axis=c), "nearest")
    return ts.Workload([X, C, nearest], name="nearest_centroids")


def plain(library, x, c):
    """By a matmul, which is the libraries' fastest way."""
    return library.argmin((c * c).sum(1) - x @ (2 * c).T, 1)


if __name__ == "__main__":
    # Whole numbers make every distance exact, so that all agree on near ties.
    rng = np.random.default_rng(0)
    x, c = (rng.integers(-99, 100, (n, DIM)).astype("float32") for n in (POINTS, CENTROIDS))
    compare_with_libraries(ts.tune(nearest_centroids(), trials=24).kernel, plain, x, c)
