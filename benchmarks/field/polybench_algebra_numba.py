"""The kernels of `polybench_algebra` in parallel Numba."""

import numpy as np
from numba import get_num_threads, prange

from benchmarks.field.jit import parallel, serial, share


@serial
def _dot(a, b):
    total = 0.0
    for k in range(len(a)):
        total += a[k] * b[k]
    return total


@serial
def _add(target, gain, source):
    for k in range(len(target)):
        target[k] += gain * source[k]


@parallel
def gemm(A, B, C, D):
    np.dot(A, B, D)
    for i in prange(len(D)):
        for j in range(D.shape[1]):
            D[i, j] = 1.5 * D[i, j] + 1.2 * C[i, j]


def two_mm(A, B, C, D, E):
    gemm(A @ B, C, D, E)


@serial
def three_mm(A, B, C, D, G):
    np.dot(A @ B, C @ D, G)


@parallel
def gemver(A, u, v, p, q, y, z, B, x, w):
    n, parts = len(A), get_num_threads()
    sums = np.zeros((parts, n))
    for part in prange(parts):
        for i in range(*share(part, parts, n)):
            for j in range(n):
                B[i, j] = A[i, j] + u[i] * v[j] + p[i] * q[j]
            _add(sums[part], y[i], B[i])
    x[:] = 1.2 * sums.sum(0) + z
    for i in prange(n):
        w[i] = 1.5 * _dot(B[i], x)


@parallel
def mvt(A, a, b, x, y, c, d):
    n, parts = len(A), get_num_threads()
    sums = np.zeros((parts, n))
    for part in prange(parts):
        for i in range(*share(part, parts, n)):
            c[i] = a[i] + _dot(A[i], x)
            _add(sums[part], y[i], A[i])
    d[:] = b + sums.sum(0)


@parallel
def syrk(A, C, D):
    np.dot(A, A.T, D)
    for i in prange(len(C)):
        for j in range(len(C)):
            D[i, j] = 1.5 * D[i, j] + 1.2 * C[i, j] if j <= i else C[i, j]


@parallel
def trmm(A, B, C):
    L = np.empty_like(A)
    for i in prange(len(A)):
        for j in range(len(A)):
            L[i, j] = 1.5 * (A[i, j] if j < i else np.float64(i == j))
    np.dot(L.T, B, C)


@parallel
def cholesky(A, L):
    n = len(A)
    for j in range(n):
        L[j, j] = np.sqrt(A[j, j] - _dot(L[j, :j], L[j, :j]))
        L[j, j + 1 :] = 0
        for i in prange(j + 1, n):
            L[i, j] = (A[i, j] - _dot(L[i, :j], L[j, :j])) / L[j, j]


@parallel
def lu(A, F):
    n = len(A)
    F[:] = A
    for k in range(n):
        for i in prange(k + 1, n):
            F[i, k] /= F[k, k]
            _add(F[i, k + 1 :], -F[i, k], F[k, k + 1 :])


@serial
def ludcmp(A, b, x):
    F = np.empty_like(A)
    lu(A, F)
    for i in range(len(x)):
        x[i] = b[i] - _dot(F[i, :i], x[:i])
    for i in range(len(x) - 1, -1, -1):
        x[i] = (x[i] - _dot(F[i, i + 1 :], x[i + 1 :])) / F[i, i]


@serial
def trisolv(L, b, x):
    for i in range(len(x)):
        x[i] = (b[i] - _dot(L[i, :i], x[:i])) / L[i, i]


@serial
def durbin(r, y):
    n, beta = len(r), 1.0
    backwards, mirror = r[::-1].copy(), np.empty_like(r)
    for k in range(n):
        y[k] = alpha = -(r[k] + _dot(backwards[n - k :], y[:k])) / beta
        for i in range(k):
            mirror[i] = y[np.uint64(k - 1 - i)]
        _add(y[:k], alpha, mirror)
        beta *= 1 - alpha * alpha


@parallel
def gramschmidt(A, Q, R):
    n, columns = len(R), A.T.copy()
    for k in range(n):
        R[k, :k], R[k, k] = 0, np.sqrt(_dot(columns[k], columns[k]))
        for i in range(len(A)):
            columns[k, i] /= R[k, k]
        for j in prange(k + 1, n):
            R[k, j] = _dot(columns[k], columns[j])
            _add(columns[j], -R[k, j], columns[k])
    Q[:] = columns.T
