"""The kernels of `new` in parallel Numba."""

import numpy as np
from numba import get_num_threads, prange

from benchmarks.field.jit import f32, parallel, scratch, serial, share
from benchmarks.field.new import FAR, LAPLACIAN, SHARPNESS, SMOOTHNESS

_WEIGHTS = tuple(map(f32, LAPLACIAN))


@parallel
def density(Q, S, out):
    for i in prange(len(Q)):
        total = f32(0)
        for j in range(len(S)):
            y, x = Q[i, 0] - S[j, 0], Q[i, 1] - S[j, 1]
            total += np.exp(f32(-SHARPNESS) * (y * y + x * x))
        out[i] = total / f32(len(S))


@parallel
def focal_loss(Z, Y, out):
    for i in prange(len(Z)):
        total = 0.0
        for a in range(Z.shape[1]):
            right = f32(1) / (f32(1) + np.exp(-Z[i, a] if Y[i, a] == 1 else Z[i, a]))
            total -= (f32(1) - right) * (f32(1) - right) * np.log(right)
        out[i] = total


@parallel
def norm_backward(G, N, gain, scale, by_input, by_gain):
    (n, d), parts = G.shape, get_num_threads()
    sums = np.empty((parts, d), f32)
    for part in prange(parts):
        own = sums[part]
        own[:] = 0
        start, stop = share(part, parts, n)
        for i in range(start, stop):
            g, row, out = G[i], N[i], by_input[i]
            mean = along = f32(0)
            for k in range(d):
                mean += g[k] * gain[k]
                along += g[k] * row[k] * gain[k]
                own[k] += g[k] * row[k]
            mean, along, factor = mean / f32(d), along / f32(d), scale[i]
            for j in range(d):
                out[j] = factor * (g[j] * gain[j] - mean - row[j] * along)
    for j in range(d):
        by_gain[j] = 0
        for part in range(parts):
            by_gain[j] += sums[part, j]


@serial
def _sigmoid(x):
    return f32(1) / (f32(1) + np.exp(-x))


@serial
def _tanh(x):
    return f32(2) * _sigmoid(f32(2) * x) - f32(1)


@serial
def lstm_cell(X, W, bias, C, hidden, cells):
    """The BLAS's threads do the product, and Numba's would only spin against them."""
    Z, d = X @ W.T, C.shape[1]
    for b in range(len(C)):
        z = Z[b] + bias
        for j in range(d):
            cells[b, j] = _sigmoid(z[d + j]) * C[b, j] + _sigmoid(z[j]) * _tanh(z[3 * d + j])
            hidden[b, j] = _sigmoid(z[2 * d + j]) * _tanh(cells[b, j])


@parallel
def curves(X, T, out):
    red, green, blue = T[0], T[1], T[2]
    for y in prange(len(X)):
        source, target = X[y].ravel(), out[y].ravel()
        for x in range(X.shape[1]):
            target[3 * x] = red[source[3 * x]]
            target[3 * x + 1] = green[source[3 * x + 1]]
            target[3 * x + 2] = blue[source[3 * x + 2]]


@parallel
def threshold(X, out):
    (h, w), parts = out.shape, get_num_threads()
    for part in prange(parts):
        start, stop = share(part, parts, h)
        D = np.zeros(w + 10, np.uint16)  # It slides down the page.
        for y in range(start, start + 10):
            for x in range(w + 10):
                D[x] += X[y, x]
        for y in range(start, stop):
            first, own, last, ink = X[y], X[y + 5, 5:], X[y + 10], out[y]
            for x in range(w + 10):
                D[x] += last[x]
            for x in range(w):
                total = np.uint16(0)
                for k in range(11):
                    total = np.uint16(total + D[x + k])
                ink[x] = np.uint16((own[x] + 10) * 121) < total
            for x in range(w + 10):
                D[x] -= first[x]


@serial
def _smooth(F, y, out):
    above, row, below = F[y], F[y + 1], F[y + 2]
    for x in range(len(out)):
        sides = above[x + 1] + row[x] + row[x + 2] + below[x + 1]
        out[x] = sides * f32(1 / 6) + (above[x] + above[x + 2] + below[x] + below[x + 2]) * f32(
            1 / 12
        )


@parallel
def optical_flow(U, V, gradients, new_u, new_v):
    for y in prange(len(new_u)):
        u, v, ix, iy, it = new_u[y], new_v[y], gradients[0, y], gradients[1, y], gradients[2, y]
        _smooth(U, np.int64(y), u)
        _smooth(V, np.int64(y), v)
        for x in range(len(u)):
            across, down = ix[x], iy[x]
            error = (across * u[x] + down * v[x] + it[x]) / (
                f32(SMOOTHNESS) + across * across + down * down
            )
            u[x] -= across * error
            v[x] -= down * error


@parallel
def hillshade(Z, L, out):
    first, second, third = L[0], L[1], L[2]
    for y in prange(len(out)):
        a, b, c, lit = Z[y], Z[y + 1], Z[y + 2], out[y]
        for x in range(len(lit)):
            east = (a[x + 2] - a[x] + f32(2) * (b[x + 2] - b[x]) + c[x + 2] - c[x]) * f32(0.125)
            south = (c[x] - a[x] + f32(2) * (c[x + 1] - a[x + 1]) + c[x + 2] - a[x + 2]) * f32(
                0.125
            )
            length = np.sqrt(f32(1) + east * east + south * south)
            lit[x] = max((third - first * east - second * south) / length, f32(0))


@parallel
def _messages(X, W, ends, copies, out):
    (parts, nodes, d) = copies.shape
    for part in prange(parts):
        own = copies[part]
        own[:] = 0
        start, stop = share(part, parts, len(W))
        for e in range(start, stop):
            source, target, weight = np.uint32(ends[0, e]), np.uint32(ends[1, e]), W[e]
            for f in range(d):
                own[target, f] += weight * X[source, f]
    for node in prange(nodes):
        for f in range(d):
            out[node, f] = copies[0, node, f]
        for part in range(1, parts):
            for f in range(d):
                out[node, f] += copies[part, node, f]


def messages(X, W, ends, out):
    _messages(X, W, ends, scratch("copies", (get_num_threads(), *out.shape), out.dtype), out)


@parallel
def drawdown(P, out):
    for i in prange(len(P)):
        peak, least = P[i, 0], 1.0
        for t in range(P.shape[1]):
            peak = max(peak, P[i, t])
            least = min(least, P[i, t] / peak)
        out[i] = 1 - least


@serial
def late_interaction(Q, D, out):
    """As in `lstm_cell`, the BLAS has the threads."""
    documents, tokens, d = D.shape
    S, best = D.reshape(-1, d) @ Q.T, np.empty(len(Q), f32)
    for n in range(documents):
        best[:] = -np.inf
        for t in range(tokens):
            row = S[n * tokens + t]
            for q in range(len(best)):
                best[q] = max(best[q], row[q])
        out[n] = best.sum()


@parallel
def inside(P, V, out):
    block = 1024
    for part in prange(-(-len(P) // block)):
        start = np.int64(part) * block
        Y, X = P[start : start + block, 0].copy(), P[start : start + block, 1].copy()
        odd = np.zeros(len(Y), np.int32)
        for e in range(len(V)):
            (ay, ax), (by, bx) = V[e], V[(e + 1) % len(V)]
            for i in range(len(Y)):
                left = np.int32((bx - ax) * (Y[i] - ay)) > np.int32((X[i] - ax) * (by - ay))
                odd[i] ^= ((ay > Y[i]) != (by > Y[i])) & (left == (by > ay))
        for i in range(len(Y)):
            out[start + i] = odd[i]


@parallel
def ray_cast(D, S, out):
    """Most rays miss most spheres, and a branch spares those the root."""
    beyond = S[:, 0] ** 2 + S[:, 1] ** 2 + S[:, 2] ** 2 - S[:, 3] ** 2
    for i in prange(len(D)):
        x, y, z, nearest = D[i, 0], D[i, 1], D[i, 2], FAR
        for s in range(len(S)):
            along = x * S[s, 0] + y * S[s, 1] + z * S[s, 2]
            depth = along * along - beyond[s]
            if depth > 0:
                nearest = min(nearest, along - np.sqrt(depth))
        out[i] = nearest


@parallel
def spline(X, C, out):
    pieces = len(C)
    for i in prange(len(X)):
        at = np.uint32(X[i] * pieces)
        t = X[i] * pieces - at
        out[i] = ((C[at, 3] * t + C[at, 2]) * t + C[at, 1]) * t + C[at, 0]


@parallel
def acoustic(U, before, speed, out):
    nz, ny, nx = out.shape
    for plane in prange(nz):
        z, curvature = np.int64(plane) + 4, np.empty(nx, f32)
        for y in range(4, ny + 4):
            row, after = U[z, y], out[z - 4, y - 4]
            for x in range(nx):
                total = f32(3) * _WEIGHTS[0] * row[x + 4]
                total += _WEIGHTS[1] * (row[x + 3] + row[x + 5]) + _WEIGHTS[2] * (
                    row[x + 2] + row[x + 6]
                )
                total += _WEIGHTS[3] * (row[x + 1] + row[x + 7]) + _WEIGHTS[4] * (
                    row[x] + row[x + 8]
                )
                curvature[x] = total
            for r in range(1, 5):
                a, b, c, d, weight = U[z - r, y], U[z + r, y], U[z, y - r], U[z, y + r], _WEIGHTS[r]
                for x in range(nx):
                    curvature[x] += weight * (a[x + 4] + b[x + 4] + c[x + 4] + d[x + 4])
            earlier, factor = before[z - 4, y - 4], speed[z - 4, y - 4]
            for x in range(nx):
                after[x] = f32(2) * row[x + 4] - earlier[x] + factor[x] * curvature[x]
