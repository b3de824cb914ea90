"""The kernels of `polybench_sweeps` in parallel Numba."""

import numpy as np
from numba import get_num_threads, prange

from benchmarks.field.jit import f32, iterate, parallel, scratch, serial, share
from benchmarks.field.polybench_sweeps import ANTICAUSAL, CAUSAL, DIFFUSION, FEEDBACK

A1, A2, A3, A4, B1, B2 = map(f32, CAUSAL + ANTICAUSAL + FEEDBACK)


@parallel
def _deriche(X, T, Y):
    h, w = X.shape
    for i in prange(h):
        x1 = y1 = y2 = f32(0)
        for j in range(w):
            x1, y1, y2 = X[i, j], A1 * X[i, j] + A2 * x1 + B2 * y2 + B1 * y1, y1
            T[i, j] = y1
        x1 = x2 = y1 = y2 = f32(0)
        for j in range(w - 1, -1, -1):
            x1, x2, y1, y2 = X[i, j], x1, A3 * x1 + A4 * x2 + B2 * y2 + B1 * y1, y1
            T[i, j] += y1
    parts = get_num_threads()
    for part in prange(parts):
        start, stop = share(part, parts, w)
        zeros = np.zeros(stop - start, f32)
        for i in range(h):
            row, out = T[i, start:stop], Y[i, start:stop]
            above = T[i - 1, start:stop] if i else zeros
            last = Y[i - 1, start:stop] if i else zeros
            older = Y[i - 2, start:stop] if i > 1 else zeros
            for j in range(len(row)):
                out[j] = A1 * row[j] + A2 * above[j] + B1 * last[j] + B2 * older[j]
        last, older = zeros.copy(), zeros.copy()
        for i in range(h - 1, -1, -1):
            below = T[i + 1, start:stop] if i < h - 1 else zeros
            further = T[i + 2, start:stop] if i < h - 2 else zeros
            out = Y[i, start:stop]
            for j in range(len(out)):
                older[j] = A3 * below[j] + A4 * further[j] + B1 * last[j] + B2 * older[j]
                out[j] += older[j]
            last, older = older, last


def deriche(X, Y):
    _deriche(X, scratch("rows", X.shape, X.dtype), Y)


@parallel
def floyd_warshall(D, P):
    n = len(D)
    P[:] = D
    for k in range(n):
        onwards = P[k].copy()
        for i in prange(n):
            row, there = P[i], P[i, k]
            for j in range(n):
                row[j] = min(row[j], np.int32(there + onwards[j]))


@parallel
def nussinov(S, T):
    n, mirror = len(S), np.zeros_like(T)
    T[:] = 0
    for d in range(1, n):
        for start in prange(n - d):
            i = np.int64(start)
            j = i + d
            best = np.int32(T[i + 1, j - 1] + (d > 1 and S[i] + S[j] == 3))
            row, column = T[i, i:j], mirror[j, i + 1 : j + 1]
            for k in range(d):
                best = max(best, np.int32(row[k] + column[k]))
            T[i, j] = mirror[j, i] = best


@serial
def _pivots(n, own):
    """The reciprocals of the pivots, which all lines share."""
    inverse = np.zeros(n)
    for i in range(1, n - 1):
        inverse[i] = 1 / (1 + 2 * own - own * own * inverse[i - 1])
    return inverse


@parallel
def _adi_step(U, W, V):
    n, parts, (a, b) = len(U), get_num_threads(), DIFFUSION
    down, across = _pivots(n, a), _pivots(n, b)
    for edge in (0, n - 1):
        for k in range(n):
            V[edge, k] = V[k, edge] = W[edge, k] = W[k, edge] = 1
    for part in prange(parts):
        start, stop = share(part, parts, n - 2)
        for i in range(1, n - 1):
            u, last, v = U[i, start:], V[i - 1, start + 1 :], V[i, start + 1 :]
            for j in range(stop - start):
                v[j] = ((1 - 2 * b) * u[j + 1] + b * (u[j] + u[j + 2]) + a * last[j]) * down[i]
        for i in range(n - 2, 0, -1):
            last, v = V[i + 1, start + 1 :], V[i, start + 1 :]
            for j in range(stop - start):
                v[j] += a * down[i] * last[j]
    for i in prange(1, n - 1):
        q = 1.0
        for j in range(1, n - 1):
            known = (1 - 2 * a) * V[i, j] + a * (V[i - 1, j] + V[i + 1, j])
            W[i, j] = q = known * across[j] + b * across[j] * q
        q = 1.0
        for j in range(n - 2, 0, -1):
            W[i, j] = q = b * across[j] * q + W[i, j]


def adi(U, W, steps=20):
    iterate(_adi_step, steps, U, W, scratch("columns", U.shape, U.dtype))


@parallel
def fdtd2d(source, ex, ey, hz, Ex, Ey, Hz):
    m, n = Hz.shape
    Ex[:], Ey[:], Hz[:] = ex, ey, hz
    for t in range(len(source)):
        for row in prange(m):
            i = np.int64(row)
            x, y, z, above = Ex[i], Ey[i], Hz[i], Hz[i - 1]
            for j in range(n):
                y[j] = y[j] - 0.5 * (z[j] - above[j]) if i else source[t]
            for j in range(n - 1):
                x[j + 1] -= 0.5 * (z[j + 1] - z[j])
        for i in prange(m - 1):
            x, y, z, below = Ex[i], Ey[i], Hz[i], Ey[i + 1]
            for j in range(n - 1):
                z[j] -= 0.7 * (x[j + 1] - x[j] + below[j] - y[j])


@parallel
def _jacobi_step(A, B):
    n = len(A)
    for k in range(n):
        B[0, k], B[-1, k] = A[0, k], A[-1, k]
    for i in prange(n - 2):
        above, row, below, out = A[i], A[i + 1], A[i + 2], B[i + 1]
        out[0], out[-1] = row[0], row[-1]
        for j in range(n - 2):
            out[j + 1] = 0.2 * (row[j] + row[j + 1] + row[j + 2] + above[j + 1] + below[j + 1])


def jacobi2d(A, B, steps=40):
    iterate(_jacobi_step, steps, A, B)


@serial
def seidel2d(A, B, steps=20):
    """Each point waits for the one before it, so all that it can does not."""
    n, rest = len(A), np.empty(len(A))
    B[:] = A
    for _ in range(steps):
        for i in range(n - 2):
            above, row, below = B[i], B[i + 1], B[i + 2]
            for j in range(n - 2):
                rest[j] = above[j] + above[j + 1] + above[j + 2] + row[j + 1] + row[j + 2]
                rest[j] += below[j] + below[j + 1] + below[j + 2]
            last = row[0]
            for j in range(n - 2):
                row[j + 1] = last = (rest[j] + last) / 9
