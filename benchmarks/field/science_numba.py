"""The kernels of `science` in parallel Numba."""

import numpy as np
from numba import get_num_threads, prange

from benchmarks.field.jit import f32, iterate, parallel, serial, share


@parallel
def atax(A, x, y):
    parts = get_num_threads()
    sums = np.zeros((parts, len(x)))
    for part in prange(parts):
        for i in range(*share(part, parts, len(A))):
            t = 0.0
            for j in range(len(x)):
                t += A[i, j] * x[j]
            for j in range(len(x)):
                sums[part, j] += t * A[i, j]
    y[:] = sums.sum(0)


@parallel
def gesummv(A, B, x, y):
    for i in prange(len(y)):
        a = b = 0.0
        for j in range(len(x)):
            a += A[i, j] * x[j]
            b += B[i, j] * x[j]
        y[i] = 1.5 * a + 1.2 * b


@parallel
def syr2k(A, B, C, D):
    P = A @ B.T
    for i in prange(len(C)):
        for j in range(len(C)):
            D[i, j] = C[i, j] if i < j else 1.5 * (P[i, j] + P[j, i]) + 1.2 * C[i, j]


@parallel
def covariance(X, C):
    n, m = X.shape
    total, D = np.zeros(m), np.empty_like(X)
    for i in range(n):
        for j in range(m):
            total[j] += X[i, j]
    mean, gain = total / n, (n - 1) ** -0.5
    for i in prange(n):
        for j in range(m):
            D[i, j] = (X[i, j] - mean[j]) * gain
    np.dot(D.T, D, C)


@serial
def doitgen(A, C, B):
    np.dot(A.reshape(-1, len(C)), C, B.reshape(-1, len(C)))


@parallel
def _heat_step(U, V):
    n = len(U)
    for plane in prange(n):
        i = np.int64(plane)
        for j in range(n):
            row, out = U[i, j], V[i, j]
            if min(i, j) == 0 or max(i, j) == n - 1:
                for k in range(n):
                    out[k] = row[k]
                continue
            out[0], out[-1] = row[0], row[-1]
            a, b, c, d = U[i - 1, j], U[i + 1, j], U[i, j - 1], U[i, j + 1]
            for k in range(n - 2):
                around = a[k + 1] + b[k + 1] + c[k + 1] + d[k + 1] + row[k] + row[k + 2]
                out[k + 1] = 0.25 * row[k + 1] + 0.125 * around


def heat3d(U, V, steps=10):
    iterate(_heat_step, steps, U, V)


@serial
def _laplacians(U, i, L):
    for j in range(len(L)):
        centre, a, b, c, d = (
            U[i + 1, j + 1],
            U[i, j + 1],
            U[i + 2, j + 1],
            U[i + 1, j],
            U[i + 1, j + 2],
        )
        for k in range(len(centre)):
            L[j, k] = 4 * centre[k] - (a[k] + b[k] + c[k] + d[k])


@serial
def _limited(flux, slope):
    return 0.0 if flux * slope > 0 else flux


@parallel
def hdiff(U, C, V):
    (ni, nj, nk), parts = C.shape, get_num_threads()
    for part in prange(parts):
        start, stop = share(part, parts, ni)
        ring = np.empty((3, nj + 2, nk))
        for i in range(start, start + 2):
            _laplacians(U, i, ring[i % 3])
        for i in range(start, stop):
            before, L, after = ring[i % 3], ring[(i + 1) % 3], ring[(i + 2) % 3]
            _laplacians(U, i + 2, after)
            above, here, below, rate, out = U[i + 1], U[i + 2], U[i + 3], C[i], V[i]
            for j in range(nj):
                for k in range(nk):
                    u, own = here[j + 2, k], L[j + 1, k]
                    outflow = _limited(after[j + 1, k] - own, below[j + 2, k] - u)
                    outflow -= _limited(own - before[j + 1, k], u - above[j + 2, k])
                    outflow += _limited(L[j + 2, k] - own, here[j + 3, k] - u)
                    outflow -= _limited(own - L[j, k], u - here[j + 1, k])
                    out[j, k] = u - rate[j, k] * outflow


@serial
def _merge(X, Y, W, span):
    half = len(X) // 2
    for block in range(half // span):
        for k in range(span):
            w = W[k * (half // span)]
            i, j = np.uint64(block * span + k), np.uint64(2 * block * span + k)
            a, b = X[i], w * X[i + np.uint64(half)]
            Y[j], Y[j + np.uint64(span)] = a + b, a - b


@parallel
def _fft(X, W, Y):
    levels = int(np.log2(len(W)))
    for b in prange(len(X)):
        source, spare = X[b], np.empty_like(W)
        for level in range(levels):
            target = Y[b] if (levels - level) % 2 else spare
            _merge(source, target, W, 1 << level)
            source = target


def fft(X, W, Y):
    _fft(
        X.view(complex).reshape(len(X), -1),
        W.view(complex).ravel(),
        Y.view(complex).reshape(len(Y), -1),
    )


@parallel
def softmax(X, Y):
    n = X.shape[-1]
    rows, outs = X.reshape(-1, n), Y.reshape(-1, n)
    for i in prange(len(rows)):
        top, total = rows[i, 0], f32(0)
        for j in range(n):
            top = max(top, rows[i, j])
        for j in range(n):
            outs[i, j] = np.exp(rows[i, j] - top)
            total += outs[i, j]
        for j in range(n):
            outs[i, j] /= total
