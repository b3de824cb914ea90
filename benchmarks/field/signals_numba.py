"""The kernels of `signals` in parallel Numba."""

import numpy as np
from numba import get_num_threads, prange

from benchmarks.field.jit import f32, parallel, serial, share
from benchmarks.field.signals import EPSILON, FIRST_DECAY, RATE, SECOND_DECAY


@parallel
def haversine(A, B, out):
    cosines, half = np.cos(B[:, 0]), f32(0.5)
    for i in prange(len(A)):
        cosine = np.cos(A[i, 0])
        for j in range(len(B)):
            north, east = np.sin((B[j, 0] - A[i, 0]) * half), np.sin((B[j, 1] - A[i, 1]) * half)
            out[i, j] = f32(2) * np.arcsin(
                np.sqrt(north * north + cosine * cosines[j] * east * east)
            )


@parallel
def rotary(X, C, S, out):
    for t in prange(len(X)):
        for h in range(X.shape[1]):
            for f in range(C.shape[1]):
                even, odd = X[t, h, 2 * f], X[t, h, 2 * f + 1]
                out[t, h, 2 * f] = even * C[t, f] - odd * S[t, f]
                out[t, h, 2 * f + 1] = odd * C[t, f] + even * S[t, f]


@parallel
def adam(W, G, M, V, weights, first, second):
    for i in prange(len(W)):
        m = f32(FIRST_DECAY) * M[i] + f32(1 - FIRST_DECAY) * G[i]
        v = f32(SECOND_DECAY) * V[i] + f32(1 - SECOND_DECAY) * G[i] * G[i]
        weights[i], first[i], second[i] = W[i] - f32(RATE) * m / (np.sqrt(v) + f32(EPSILON)), m, v


@parallel
def embedding_bag(table, ids, out):
    size, d = ids.shape[1], table.shape[1]
    for b in prange(len(ids)):
        for f in range(d):
            out[b, f] = 0
        for k in range(size):
            word = ids[b, k]
            for f in range(d):
                out[b, f] += table[word, f]
        for f in range(d):
            out[b, f] /= f32(size)


@parallel
def skinning(P, T, W, ids, out):
    maps = T.reshape(-1)
    for v in prange(len(P)):
        x, y, z = P[v, 0], P[v, 1], P[v, 2]
        for c in range(3):
            total = f32(0)
            for k in range(4):
                at = np.uint32(12 * ids[v, k] + 4 * c)
                total += W[v, k] * (
                    maps[at] * x + maps[at + 1] * y + maps[at + 2] * z + maps[at + 3]
                )
            out[v, c] = total


@serial
def beamform(W, X, out):
    """The BLAS's threads do the product, and Numba's would only spin against them."""
    sums = W.reshape(len(W), -1).view(np.complex64) @ X.reshape(len(X), -1).view(np.complex64)
    for b in range(len(out)):
        for t in range(out.shape[1]):
            out[b, t] = sums[b, t].real ** 2 + sums[b, t].imag ** 2


@parallel
def zscore(X, out):
    """Running sums, which take a step for each value where the definition takes a window."""
    n = out.shape[1]
    window = X.shape[1] - n + 1
    for s in prange(len(X)):
        sums, squares, row = np.empty(n), np.empty(n), X[s]
        last = row[window - 1 :]
        first = second = 0.0
        for k in range(window - 1):
            first, second = first + row[k], second + row[k] * row[k]
        for t in range(n):
            sums[t], squares[t] = first + last[t], second + last[t] * last[t]
            first += last[t] - row[t]
            second += last[t] * last[t] - row[t] * row[t]
        for t in range(n):
            mean = sums[t] * (1 / window)
            out[s, t] = (last[t] - mean) / np.sqrt(squares[t] * (1 / window) - mean * mean)


@parallel
def chi_squared(A, B, out):
    for i in prange(len(A)):
        for j in range(len(B)):
            total = f32(0)
            for k in range(A.shape[1]):
                gap = A[i, k] - B[j, k]
                total += gap * gap / (A[i, k] + B[j, k] + f32(1e-6))
            out[i, j] = np.exp(f32(-0.1) * total)


@serial
def viterbi(T, E, out):
    """A step is too short to share among threads."""
    steps, states = E.shape
    out[0], best = E[0], np.empty(states, f32)
    for t in range(1, steps):
        best[:] = -np.inf
        for p in range(states):
            score = out[t - 1, p]
            for s in range(states):
                best[s] = max(best[s], score + T[p, s])
        for s in range(states):
            out[t, s] = E[t, s] + best[s]


@parallel
def hsv(X, out):
    for y in prange(len(X)):
        source, target = X[y].ravel(), out[y].ravel()
        for x in range(X.shape[1]):
            r, g, b = source[3 * x], source[3 * x + 1], source[3 * x + 2]
            value = max(r, g, b)
            chroma = value - min(r, g, b) + f32(1e-6)
            gap = b - r + f32(2) * chroma if value == g else r - g + f32(4) * chroma
            target[3 * x] = (g - b if value == r else gap) / chroma
            target[3 * x + 1], target[3 * x + 2] = chroma / (value + f32(1e-6)), value


@parallel
def synthesis(A, F, D, out):
    for i in prange(len(out)):
        total, age, time = f32(0), f32(i) / f32(len(out)), f32(i) / f32(100)
        for k in range(len(A)):
            total += A[k] * np.exp(-D[k] * age) * np.sin(F[k] * time)
        out[i] = total


@parallel
def backprojection(P, C, S, out):
    n = len(out)
    for y in prange(n):
        pixels = out[y]
        pixels[:] = 0
        for a in range(len(P)):
            row, start, cos = P[a], f32(np.int64(y) - n // 2) * S[a] + f32(n), C[a]
            for x in range(n):
                place = f32(np.int32(x - n // 2)) * cos + start
                at = np.uint32(place)
                low = row[at]
                pixels[x] += low + (place - f32(at)) * (row[np.uint32(at + 1)] - low)


@parallel
def binning(P, M, out):
    parts, cells = get_num_threads(), len(out)
    grids = np.empty((parts, cells, cells), f32)
    for part in prange(parts):
        grid = grids[part]
        grid[:] = 0
        start, stop = share(part, parts, len(M))
        points, masses = P[start:stop], M[start:stop]
        for i in range(len(masses)):
            y, x = np.uint32(points[i, 0] * f32(cells)), np.uint32(points[i, 1] * f32(cells))
            grid[y, x] += masses[i]
    for y in range(cells):
        for x in range(cells):
            out[y, x] = 0
            for part in range(parts):
                out[y, x] += grids[part, y, x]


@parallel
def quantize(X, Q, scales):
    """The greatest size is found among the floats' bits, which vectorises."""
    groups, bits = scales.shape[1], X.view(np.int32)
    for i in prange(len(X)):
        for g in range(groups):
            top = np.int32(0)
            for k in range(32):
                top = max(top, np.int32(bits[i, 32 * g + k] & 0x7FFFFFFF))
            scale = np.int32(top).view(f32) / f32(127)
            for k in range(32):
                Q[i, 32 * g + k] = np.int32(np.rint(X[i, 32 * g + k] / scale))
            scales[i, g] = scale


@parallel
def propagate(F, P, Q, out):
    parts = get_num_threads()
    for part in prange(parts):
        row = np.empty(6)
        start, stop = share(part, parts, len(F))
        for n in range(start, stop):
            f, p, y = F[n].ravel(), P[n].ravel(), out[n].ravel()
            for i in range(6):
                for j in range(6):
                    total = 0.0
                    for k in range(6):
                        total += f[6 * i + k] * p[6 * k + j]
                    row[j] = total
                for j in range(6):
                    total = Q[i, j]
                    for k in range(6):
                        total += row[k] * f[6 * j + k]
                    y[6 * i + j] = total
