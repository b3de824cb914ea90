"""Times default schedules of scatters, ragged ranges and recurrences beside other libraries.

`python -m benchmarks.language` writes their table into the manual. With some names, it only prints
those. It needs Numba, SciPy and PyTorch.
"""

import argparse
import time
import warnings
from functools import partial

import numba
import numpy as np
import scipy.signal
import scipy.sparse
import torch

import tunesmith as ts
from benchmarks import pages, timing
from benchmarks.field import jit
from benchmarks.field.race import burst
from benchmarks.results import Row, microseconds, show
from tunesmith import te

LIBRARIES = ("Numba", "NumPy", "SciPy", "PyTorch", "PyTorch's bags")
rng = np.random.default_rng(0)


@jit.parallel
def _equalise(image, out, parts):
    height, width = image.shape
    counts = np.zeros((parts, 256), np.int64)
    for part in numba.prange(parts):
        start, stop = jit.share(part, parts, height)
        for y in range(start, stop):
            for x in range(width):
                counts[part, image[y, x]] += 1
    table = (counts.sum(0).cumsum() * 255 // image.size).astype(np.uint8)
    for y in numba.prange(height):
        for x in range(width):
            out[y, x] = table[image[y, x]]
    return out


def equalise(shape=(1024, 1024)):
    image = rng.integers(0, 256, shape, "uint8")
    Image = te.placeholder(shape, "uint8")
    H = te.scatter((256,), shape, lambda y, x: (Image[y, x], 1), dtype="int32")
    below = te.cumsum(H)
    table = te.compute(256, lambda b: (below[b] * 255 // image.size).astype("uint8"))
    Out = te.compute(shape, lambda y, x: table[Image[y, x]])
    by_numba = partial(_equalise, image, np.empty_like(image), numba.get_num_threads())
    return [Image, Out], [image], {"Numba": by_numba}


def _offsets(rows, count):
    """Of rows that are not empty, which `reduceat` needs, and whose lengths vary widely."""
    return np.r_[0, np.sort(rng.choice(count - 1, rows - 1, replace=False)) + 1, count]


def segment_sum(rows=20_000, count=2_000_000, features=()):
    p, x = _offsets(rows, count), rng.random((count, *features), "float32")
    P, X = te.placeholder(p.shape, "int64"), te.placeholder(x.shape)

    def total(i, *f):
        k = te.reduce_axis((P[i], P[i + 1]))
        return te.sum(X[k, *f], axis=k)

    ones = scipy.sparse.csr_array((np.ones(count, "float32"), np.arange(count), p))
    ends, data, every = torch.from_numpy(p), torch.from_numpy(x), torch.arange(count)
    bags = partial(torch.nn.functional.embedding_bag, every, data.reshape(count, -1), ends[:-1])
    peers = {
        "NumPy": partial(np.add.reduceat, x, p[:-1]),
        "SciPy": lambda: ones @ x,
        "PyTorch": partial(torch.segment_reduce, data, "sum", offsets=ends, unsafe=True),
        "PyTorch's bags": partial(bags, mode="sum"),
    }
    return [P, X, te.compute((rows, *features), total)], [p, x], peers


def csr_product(rows=100_000, count=2_000_000, features=()):
    p, c = _offsets(rows, count).astype("int32"), rng.integers(0, rows, count, "int32")
    v, x = rng.random(count, "float32"), rng.random((rows, *features), "float32")
    matrix = scipy.sparse.csr_array((v, c, p), (rows, rows))
    matrix.sort_indices()
    arrays = [matrix.indptr, matrix.indices, matrix.data, x]
    P, C, V, X = (te.placeholder(array.shape, array.dtype) for array in arrays)

    def total(i, *f):
        k = te.reduce_axis((P[i], P[i + 1]))
        return te.sum(V[k] * X[C[k], *f], axis=k)

    *parts, dense = map(torch.from_numpy, arrays)
    with warnings.catch_warnings(action="ignore"):
        sparse = torch.sparse_csr_tensor(*parts, (rows, rows))
    peers = {"SciPy": lambda: matrix @ x, "PyTorch": lambda: sparse @ dense}
    return [P, C, V, X, te.compute((rows, *features), total)], arrays, peers


def recursive_filter(shape=(1024, 2048)):
    x, X = rng.random(shape, "float32"), te.placeholder(shape)
    Y = te.scan(shape, lambda Y, i, t: te.if_then_else(t > 0, 0.9 * Y[i, t - 1], 0) + X[i, t])

    def by_columns(y):
        for t in range(1, shape[1]):
            y[:, t] += 0.9 * y[:, t - 1]
        return y

    peers = {
        "SciPy": partial(scipy.signal.lfilter, np.float32([1]), np.float32([1, -0.9]), x),
        "NumPy": lambda: by_columns(x.copy()),
        "PyTorch": lambda: by_columns(torch.from_numpy(x).clone()),
    }
    return [X, Y], [x], peers


def running_sum(length=4_000_000):
    x, X = rng.random(length), te.placeholder(length, "float64")
    tensor, spare = torch.from_numpy(x), torch.empty(length, dtype=torch.float64)
    peers = {
        "NumPy": partial(np.cumsum, x, out=spare.numpy()),
        "PyTorch": partial(torch.cumsum, tensor, 0, out=spare),
    }
    return [X, te.cumsum(X)], [x], peers


def stencil(steps=100, size=4000):
    def step(t, A):
        def point(i, j):
            inside = te.all(i > 0, i < size - 1, j > 0, j < size - 1)
            around = A[i - 1, j] + A[i + 1, j] + A[i, j - 1] + A[i, j + 1]
            return te.if_then_else(inside, 0.2 * (A[i, j] + around), A[i, j])

        return te.compute(A.shape, point)

    a, A = rng.random((size, size), "float32"), te.placeholder((size, size))
    one, grids = ts.compile(ts.Workload([A, step(0, A)]), database=None), [a.copy(), a.copy()]

    def step_by_step():
        grid = a
        for t in range(steps):
            grid = one(grid, out=grids[t % 2])
        return grid

    return [A, te.iterate(steps, A, step)], [a], {"a kernel a step": step_by_step}


CASES = {
    "equalise": ("Equalising a 1024x1024 image of bytes", equalise),
    "segments": ("Sums of 20,000 segments of 100 values, on average", segment_sum),
    "short_segments": ("The same, of 250,000 segments of 8", partial(segment_sum, 250_000)),
    "segments_of_rows": (
        "The same, of 10,000 segments of 10 rows of 64",
        partial(segment_sum, 10_000, 100_000, (64,)),
    ),
    "csr_vector": ("A CSR matrix with 20 values a row, times a vector", csr_product),
    "csr_matrix": (
        "The same, times a matrix of 64 columns",
        partial(csr_product, 20_000, 400_000, (64,)),
    ),
    "filter": ("A recursive filter over 1,024 rows of 2,048", recursive_filter),
    "running_sum": ("A running sum of 4 million float64", running_sum),
    "stencil": ("100 steps of a 5-point stencil on 4000x4000", stencil),
}


def line(title, define, rounds):
    tensors, arrays, peers = define()
    start = time.perf_counter()
    kernel = ts.compile(ts.Workload(tensors), database=None)
    seconds, out = time.perf_counter() - start, kernel(*arrays)
    for peer, call in peers.items():
        expected = np.asarray(call()).reshape(out.shape)
        np.testing.assert_allclose(out, expected, rtol=1e-4, err_msg=peer)
    calls = {"ours": partial(kernel, *arrays, out=out), **peers}
    bursts = {who: partial(burst, call, who in LIBRARIES) for who, call in calls.items()}
    row = Row(title, {"seconds": timing.alternate(bursts, rounds)})
    best = min(peers, key=row.speedup)
    return title, f"{seconds:.1f}", microseconds(row.time("ours")), best, show(row.speedup(best))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(CASES))
    parser.add_argument("--rounds", type=int, default=timing.ROUNDS)
    options = parser.parse_args()
    lines = (line(*CASES[name], options.rounds) for name in options.names or CASES)
    table = pages.table(("Case", "Compiling, s", "No trials", "Fastest peer", "vs that"), lines)
    if options.names:
        print(table)
    else:
        pages.publish("language", table)


if __name__ == "__main__":
    main()
