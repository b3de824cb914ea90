"""The kernels of `assorted` in parallel Numba."""

import numpy as np
from numba import get_num_threads, prange

from benchmarks.field.jit import clamp, f32, iterate, parallel, scratch, serial, share


@parallel
def bicg(A, p, r, s, q):
    parts = get_num_threads()
    sums = np.zeros((parts, len(p)))
    for part in prange(parts):
        for i in range(*share(part, parts, len(r))):
            total, weight = 0.0, r[i]
            for j in range(len(p)):
                total += A[i, j] * p[j]
                sums[part, j] += weight * A[i, j]
            q[i] = total
    s[:] = sums.sum(0)


@parallel
def symm(A, B, C, D):
    whole = np.empty_like(A)
    for i in prange(len(A)):
        for k in range(len(A)):
            whole[i, k] = A[i, k] if k <= i else A[k, i]
    np.dot(whole, B, D)
    for i in prange(len(D)):
        for j in range(D.shape[1]):
            D[i, j] = 1.5 * D[i, j] + 1.2 * C[i, j]


@parallel
def correlation(X, R):
    n, m = X.shape
    mean, squares, Z = np.zeros(m), np.zeros(m), np.empty_like(X)
    for i in range(n):
        for j in range(m):
            mean[j] += X[i, j] * (1 / n)
    for i in range(n):
        for j in range(m):
            squares[j] += (X[i, j] - mean[j]) ** 2
    gain = 1 / np.sqrt(squares)
    for i in prange(n):
        for j in range(m):
            Z[i, j] = (X[i, j] - mean[j]) * gain[j]
    np.dot(Z.T, Z, R)


@parallel
def _smooth(U, V):
    parts = get_num_threads()
    V[0], V[-1] = U[0], U[-1]
    for part in prange(parts):
        start, stop = share(part, parts, len(U) - 2)
        source, target = U[start:], V[start + 1 :]
        for i in range(stop - start):
            target[i] = 0.33333 * (source[i] + source[i + 1] + source[i + 2])


def jacobi1d(U, V, steps=30):
    iterate(_smooth, steps, U, V)


@parallel
def _source(u, v, b):
    for line in prange(len(b)):
        i = np.int64(line)
        for j in range(len(b)):
            ux, uy = (u[i + 1, j + 2] - u[i + 1, j]) / 2, (u[i + 2, j + 1] - u[i, j + 1]) / 2
            vx, vy = (v[i + 1, j + 2] - v[i + 1, j]) / 2, (v[i + 2, j + 1] - v[i, j + 1]) / 2
            b[i, j] = 0.25 * (10 * (ux + vy) - ux * ux - 2 * uy * vx - vy * vy)


@parallel
def _relax(p, q, b):
    for line in prange(len(b)):
        i = np.int64(line)
        up, row, down, out = p[i], p[i + 1], p[i + 2], q[i + 1]
        for j in range(len(b)):
            out[j + 1] = (row[j + 2] + row[j] + down[j + 1] + up[j + 1]) / 4 - b[i, j]
        out[0], out[-1] = out[1], out[-2]
    for j in range(len(q)):
        q[0, j], q[-1, j] = q[1, j], 0


def cavity(u, v, p, out, steps=8):
    b = scratch("source", (len(p) - 2, len(p) - 2), p.dtype)
    _source(u, v, b)
    iterate(_relax, steps, p, out, b)


@serial
def _layer(X, W, b, least):
    Y = X @ W
    for i in range(len(Y)):
        for j in range(len(b)):
            Y[i, j] = max(Y[i, j] + b[j], least)
    return Y


@serial
def mlp(X, W0, b0, W1, b1, W2, b2, Y):
    """The BLAS has the threads here, and what is left is too little to share."""
    Z = _layer(_layer(_layer(X, W0, b0, f32(0)), W1, b1, f32(0)), W2, b2, f32(-np.inf))
    for i in range(len(Z)):
        E = np.exp(Z[i] - Z[i].max())
        Y[i] = E / E.sum()


@parallel
def bilateral(image, out):
    h, w = image.shape
    for y in prange(h):
        row, mixed, total = np.empty(w + 4, f32), np.zeros(w, f32), np.zeros(w, f32)
        weight = np.empty(w, f32)
        for dy in range(5):
            source = image[clamp(np.int64(y) + dy - 2, h)]
            for x in range(w + 4):
                row[x] = source[clamp(x - 2, w)]
            for dx in range(5):
                far = f32(-((dy - 2) ** 2 + (dx - 2) ** 2) / 8)
                for x in range(w):
                    step = row[x + dx] - image[y, x]
                    weight[x] = far - step * step * f32(1 / 0.08)
                for x in range(w):
                    weight[x] = np.exp(weight[x])
                for x in range(w):
                    total[x] += weight[x]
                    mixed[x] += weight[x] * row[x + dx]
        for x in range(w):
            out[y, x] = mixed[x] / total[x]


@serial
def _luma(row, out):
    for x in range(len(out)):
        total = 66 * row[3 * x] + 129 * row[3 * x + 1] + 25 * row[3 * x + 2] + 128
        out[x] = (np.uint16(total) >> 8) + 16


@serial
def _chroma(up, down, out):
    for x in range(len(out) // 2):
        r = np.int32(up[6 * x] + up[6 * x + 3] + down[6 * x] + down[6 * x + 3])
        g = np.int32(up[6 * x + 1] + up[6 * x + 4] + down[6 * x + 1] + down[6 * x + 4])
        b = np.int32(up[6 * x + 2] + up[6 * x + 5] + down[6 * x + 2] + down[6 * x + 5])
        out[2 * x] = (np.int32(112 * b - 38 * r - 74 * g + 512) >> 10) + 128
        out[2 * x + 1] = (np.int32(112 * r - 94 * g - 18 * b + 512) >> 10) + 128


@parallel
def yuv420(image, Y, UV):
    for line in prange(len(UV)):
        y = 2 * np.int64(line)
        up, down = image[y].ravel(), image[y + 1].ravel()
        _luma(up, Y[y])
        _luma(down, Y[y + 1])
        _chroma(up, down, UV[line].ravel())


@serial
def _raise_to(row, other):
    for x in range(len(row)):
        row[x] = max(row[x], other[x])


@parallel
def max_filter(image, out, radius=7):
    h, w = image.shape
    for y in prange(h):
        down = np.zeros(w + 2 * radius, np.uint8)  # zeros at the ends never win
        for d in range(-radius, radius + 1):
            _raise_to(down[radius : radius + w], image[clamp(np.int64(y) + d, h)])
        out[y] = 0
        for d in range(2 * radius + 1):
            _raise_to(out[y], down[d:])


@serial
def _distance(a, b):
    return np.int16(max(a, b) - min(a, b))


@serial
def _match(left, right, depth):
    """Each shift's sums over five rows slide down the strip."""
    (h, w), shifts = depth.shape, right.shape[1] - left.shape[1] + 1
    R, least = np.zeros((shifts, w + 4), np.int16), np.empty(w, np.int16)
    for y in range(h + 4):
        least[:] = np.iinfo(np.int16).max
        for s in range(shifts):
            sums, a, b = R[s], left[y], right[y, s:]
            for x in range(w + 4):
                sums[x] += _distance(a[x], b[x])
            if y < 4:
                continue
            out, a, b = depth[y - 4], left[y - 4], right[y - 4, s:]
            for x in range(w):
                cost = np.int16(sums[x] + sums[x + 1] + sums[x + 2] + sums[x + 3] + sums[x + 4])
                old, best = least[x], out[x]
                out[x], least[x] = np.uint8(s) if cost < old else best, min(cost, old)
            for x in range(w + 4):
                sums[x] -= _distance(a[x], b[x])


@parallel
def stereo(left, right, depth):
    parts = get_num_threads()
    for part in prange(parts):
        start, stop = share(part, parts, len(depth))
        _match(left[start : stop + 4], right[start : stop + 4], depth[start:stop])
