"""The kernels of `applications` in parallel Numba."""

import math

import numpy as np
from numba import get_num_threads, prange, types
from numba.extending import intrinsic

from benchmarks.field.applications import DISCOUNT, RATE, RELAXATION, SOFTENING, WEIGHTS
from benchmarks.field.jit import clamp, f32, parallel, serial, share

_WEIGHTS = np.array(WEIGHTS, f32)


@parallel
def black_scholes(S, K, T, V, calls, puts):
    for i in prange(len(S)):
        spread, held = V[i] * np.sqrt(T[i]), K[i] * np.exp(f32(-RATE) * T[i])
        d = (np.log(S[i] / K[i]) + (f32(RATE) + f32(0.5) * V[i] * V[i]) * T[i]) / spread
        first, second = math.erf(d * f32(0.5**0.5)), math.erf((d - spread) * f32(0.5**0.5))
        call = f32(0.5) * (S[i] * (f32(1) + first) - held * (f32(1) + second))
        calls[i], puts[i] = call, call - S[i] + held


@parallel
def nbody(P, M, out):
    X, Y, Z = P[:, 0].copy(), P[:, 1].copy(), P[:, 2].copy()
    for i in prange(len(M)):
        ax = ay = az = f32(0)
        for j in range(len(M)):
            x, y, z = X[j] - X[i], Y[j] - Y[i], Z[j] - Z[i]
            squared = x * x + y * y + z * z + f32(SOFTENING)
            pull = M[j] / (squared * np.sqrt(squared))
            ax, ay, az = ax + pull * x, ay + pull * y, az + pull * z
        out[i, 0], out[i, 1], out[i, 2] = ax, ay, az


@intrinsic
def _popcount(context, word):
    return types.int64(types.uint64), lambda _, builder, signature, args: builder.ctpop(args[0])


@parallel
def hamming(A, B, out):
    for i in prange(len(A)):
        least, place = 1 << 30, 0
        for j in range(len(B)):
            bits = 0
            for w in range(4):
                bits += _popcount(A[i, w] ^ B[j, w])
            if bits < least:
                least, place = bits, j
        out[i] = place


@parallel
def life(G, out):
    h, w = G.shape
    for y in prange(h):
        above, row, below, new = G[(np.int64(y) - 1) % h], G[y], G[(np.int64(y) + 1) % h], out[y]
        columns = np.empty(w + 2, np.uint8)
        for x in range(w):
            columns[x + 1] = above[x] + row[x] + below[x]
        columns[0], columns[w + 1] = columns[w], columns[1]
        for x in range(w):
            around = np.uint8(columns[x] + columns[x + 1] + columns[x + 2] - row[x])
            new[x] = (around == 3) | (around == 2) & (row[x] == 1)


@parallel
def census(X, out):
    h, w = X.shape
    padded = np.empty((h, w + 4), np.uint8)
    for y in prange(h):
        for x in range(w):
            padded[y, x + 2] = X[y, x]
        padded[y, :2], padded[y, w + 2 :] = X[y, 0], X[y, w - 1]
    for y in prange(h):
        centre, bits, n = X[y], out[y], 0
        bits[:] = 0
        for a in range(5):
            for b in range(5):
                if a != 2 or b != 2:
                    row, bit = padded[clamp(np.int64(y) + a - 2, h), b:], np.uint32(1 << n)
                    for x in range(w):
                        bits[x] |= bit if row[x] < centre[x] else np.uint32(0)
                    n += 1


@parallel
def blend(top, under, out):
    h, w, _ = top.shape
    for y in prange(h):
        first, second, mixed = top[y].ravel(), under[y].ravel(), out[y].ravel()
        for x in range(w):
            alpha = np.uint16(first[4 * x + 3])
            for c in range(3):
                total = first[4 * x + c] * alpha + second[3 * x + c] * np.uint16(255 - alpha)
                mixed[3 * x + c] = np.uint16(total + np.uint16(127)) // np.uint16(255)


@serial
def _relax(moved, density, uy, ux, q, out):
    a, b, weight = f32(q // 3 - 1), f32(q % 3 - 1), _WEIGHTS[q]
    for x in range(len(out)):
        along, rest = a * uy[x] + b * ux[x], f32(1) - f32(1.5) * (uy[x] * uy[x] + ux[x] * ux[x])
        calm = weight * density[x] * (rest + along * (f32(3) + f32(4.5) * along))
        out[x] = moved[x] + f32(RELAXATION) * (calm - moved[x])


@serial
def _boltzmann_rows(F, outputs, start, stop):
    _, h, w = F.shape
    m, density, uy, ux = np.empty((9, w), f32), np.empty(w, f32), np.empty(w, f32), np.empty(w, f32)
    for y in range(start, stop):
        for q in range(9):
            row, b = F[q, (y - q // 3 + 1) % h], q % 3 - 1
            source, target = row[1 - b :], m[q, 1:]
            for x in range(w - 2):
                target[x] = source[x]
            m[q, 0], m[q, w - 1] = row[-b % w], row[(w - 1 - b) % w]
        for x in range(w):
            up, down = m[0, x] + m[1, x] + m[2, x], m[6, x] + m[7, x] + m[8, x]
            density[x] = up + down + m[3, x] + m[4, x] + m[5, x]
            uy[x] = (down - up) / density[x]
        for x in range(w):
            ux[x] = (m[2, x] + m[5, x] + m[8, x] - m[0, x] - m[3, x] - m[6, x]) / density[x]
        for q in range(9):
            _relax(m[q], density, uy, ux, q, outputs[q][y])


@parallel
def _boltzmann(F, parts, o0, o1, o2, o3, o4, o5, o6, o7, o8):
    for part in prange(parts):
        start, stop = share(part, parts, F.shape[1])
        _boltzmann_rows(F, (o0, o1, o2, o3, o4, o5, o6, o7, o8), start, stop)


def boltzmann(F, *outputs):
    _boltzmann(F, get_num_threads(), *outputs)


@parallel
def decimate(X, H, out):
    """Each phase of the input is gathered first, so that the filter runs along whole vectors."""
    n, block = out.shape[1], 1024
    for c in prange(len(X)):
        phases = np.empty((4, block + len(H)), f32)
        for start in range(0, n, block):
            Y, source = (
                out[c, start : start + block],
                X[c, 4 * start : 4 * (start + block) + len(H)],
            )
            for i in range(len(source) // 4):
                for p in range(4):
                    phases[p, i] = source[4 * i + p]
            for i in range(len(source) // 4 * 4, len(source)):
                phases[i % 4, i // 4] = source[i]
            Y[:] = 0
            for t in range(len(H)):
                row, tap = phases[t % 4, t // 4 :], H[t]
                for i in range(len(Y)):
                    Y[i] += tap * row[i]


@parallel
def mixture(X, mean, scale, bias, out):
    means, scales, parts = mean.T.copy(), scale.T.copy(), get_num_threads()
    for part in prange(parts):
        L = np.empty(len(bias), f32)
        start, stop = share(part, parts, len(X))
        for i in range(start, stop):
            for k in range(len(L)):
                L[k] = bias[k]
            for f in range(X.shape[1]):
                x = X[i, f]
                for k in range(len(L)):
                    gap = (x - means[f, k]) * scales[f, k]
                    L[k] -= f32(0.5) * gap * gap
            top, total = L[0], f32(0)
            for k in range(len(L)):
                top = max(top, L[k])
            for k in range(len(L)):
                total += np.exp(L[k] - top)
            out[i] = top + np.log(total)


@parallel
def warp(X, flow, out):
    h, w = X.shape
    for y in prange(h):
        for x in range(w):
            v = min(max(f32(y) + flow[0, y, x], f32(0)), f32(h - 1))
            u = min(max(f32(x) + flow[1, y, x], f32(0)), f32(w - 1))
            i, j = np.uint32(min(np.int32(v), h - 2)), np.uint32(min(np.int32(u), w - 2))
            below, right, across = np.uint32(i + 1), np.uint32(j + 1), u - f32(j)
            upper = X[i, j] + across * (X[i, right] - X[i, j])
            lower = X[below, j] + across * (X[below, right] - X[below, j])
            out[y, x] = upper + (v - f32(i)) * (lower - upper)


@serial
def swiglu(X, gain, G, U, out):
    """The BLAS's threads do the products, and Numba's would only spin against them."""
    N = np.empty_like(X)
    for i in range(len(X)):
        squares = f32(0)
        for k in range(X.shape[1]):
            squares += X[i, k] * X[i, k]
        factor = f32(1) / np.sqrt(squares / f32(X.shape[1]) + f32(1e-6))
        for k in range(X.shape[1]):
            N[i, k] = X[i, k] * gain[k] * factor
    gate = N @ G.T
    np.dot(N, U.T, out)
    for i in range(len(X)):
        for j in range(out.shape[1]):
            out[i, j] *= gate[i, j] / (f32(1) + np.exp(-gate[i, j]))


@parallel
def cross_entropy(Z, labels, loss, gradient):
    for i in prange(len(Z)):
        row, E, top, total = Z[i], gradient[i], Z[i, 0], f32(0)
        for c in range(len(row)):
            top = max(top, row[c])
        for c in range(len(row)):
            E[c] = np.exp(row[c] - top)
            total += E[c]
        for c in range(len(row)):
            E[c] /= total
        E[labels[i]] -= 1
        loss[i] = np.log(total) + top - row[labels[i]]


@parallel
def overlap(A, B, out):
    Y, X, H, W = B[:, 0].copy(), B[:, 1].copy(), B[:, 2].copy(), B[:, 3].copy()
    for i in prange(len(A)):
        y, x, h, w = A[i]
        for j in range(len(B)):
            height = max(min(y + h, Y[j] + H[j]) - max(y, Y[j]), f32(0))
            width = max(min(x + w, X[j] + W[j]) - max(x, X[j]), f32(0))
            out[i, j] = height * width / (h * w + H[j] * W[j] - height * width)


@serial
def _transform_rows(rows, C, out):
    for u in range(8):
        for x in range(rows.shape[1]):
            total = f32(0)
            for k in range(8):
                total += C[u, k] * rows[k, x]
            out[u, x] = total


@parallel
def block_dct(X, C, Q, out):
    """Both passes run along all the blocks of a strip, with a transposition between them."""
    w, blocks = X.shape[1], out.shape[1]
    for y in prange(len(out)):
        rows, done = np.empty((8, w), f32), np.empty((8, w), f32)
        for i in range(8):
            for x in range(w):
                rows[i, x] = f32(X[8 * y + i, x]) - f32(128)
        _transform_rows(rows, C, done)
        for u in range(8):
            for x in range(blocks):
                for k in range(8):
                    rows[k, 8 * x + u] = done[u, 8 * x + k]
        _transform_rows(rows, C, done)
        for x in range(blocks):
            for u in range(8):
                for v in range(8):
                    out[y, x, u, v] = done[v, 8 * x + u] / Q[u, v]


@parallel
def advantages(R, V, done, out):
    steps, games = R.shape
    parts = get_num_threads()
    for part in prange(parts):
        start, stop = share(part, parts, games)
        later = np.zeros(stop - start, f32)
        for t in range(steps - 1, -1, -1):
            rewards, now, then = R[t, start:stop], V[t, start:stop], V[t + 1, start:stop]
            ended, A = done[t, start:stop], out[t, start:stop]
            for g in range(len(later)):
                future = then[g] + f32(DISCOUNT) * later[g]
                A[g] = later[g] = rewards[g] - now[g] + (future if ended[g] == 0 else f32(0))
