"""The kernels of `imaging` in parallel Numba."""

import numpy as np
from numba import get_num_threads, prange

from benchmarks.field.jit import clamp, f32, iterate, parallel, scratch, serial, share


@parallel
def _filter(X, Y, K):
    h, w = X.shape
    for y in prange(h):
        out = Y[y]
        out[:] = 0
        for dy in range(5):
            row, (a, b, c, d, e) = X[clamp(np.int64(y) + dy - 2, h)], K[dy]
            for x in range(w - 4):
                out[x + 2] += (
                    a * row[x] + b * row[x + 1] + c * row[x + 2] + d * row[x + 3] + e * row[x + 4]
                )
            for x in (0, 1, w - 2, w - 1):
                for dx in range(5):
                    out[x] += K[dy, dx] * row[clamp(x + dx - 2, w)]


def stencil_chain(image, K, out, steps=8):
    iterate(_filter, steps, image, out, K)


@serial
def _add_offset(P, u, v, start, D, mixed):
    """One offset's share of a strip. The last channel of `mixed` is the sum of the weights."""
    _, rows, w = mixed.shape
    D[:] = 0
    for c in range(3):
        for y in range(rows + 6):
            own, other = P[c, start + y + 3, 3:], P[c, start + y + u, v:]
            for x in range(w + 6):
                D[y, x] += (own[x] - other[x]) * (own[x] - other[x])
    R, W = np.empty(w + 6, f32), np.empty(w, f32)
    for y in range(rows):
        for x in range(w + 6):
            down = f32(0)
            for p in range(7):
                down += D[y + p, x]
            R[x] = down
        for x in range(w):
            across = f32(0)
            for p in range(7):
                across += R[x + p]
            W[x] = f32(-1 / (49 * 0.3**2)) * across
        for x in range(w):
            W[x] = np.exp(W[x])
            mixed[3, y, x] += W[x]
        for c in range(3):
            other = P[c, start + y + u + 3, v + 3 :]
            for x in range(w):
                mixed[c, y, x] += W[x] * other[x]


@parallel
def nl_means(image, out):
    _, h, w = image.shape
    P, strips = np.empty((3, h + 12, w + 12), f32), max(h // 32, 1)
    for y in prange(h + 12):
        for c in range(3):
            for x in range(w + 12):
                P[c, y, x] = image[c, clamp(np.int64(y) - 6, h), clamp(x - 6, w)]
    for strip in prange(strips):
        start, stop = share(strip, strips, h)
        D, mixed = np.empty((stop - start + 6, w + 6), f32), np.zeros((4, stop - start, w), f32)
        for u in range(7):
            for v in range(7):
                _add_offset(P, u, v, start, D, mixed)
        for c in range(3):
            for y in range(stop - start):
                for x in range(w):
                    out[c, start + y, x] = mixed[c, y, x] / mixed[3, y, x]


@serial
def _add_products(total, a, b):
    for i in range(len(total)):
        total[i] += a[i] * b[i]


@parallel
def separable_conv(X, K, M, bias, Y):
    batch, size, _, channels = X.shape
    # Both are repeated, so that a whole row is one loop.
    taps, biases = np.empty((3, 3, size * channels), f32), np.empty(size * len(bias), f32)
    for x in range(size):
        taps[:, :, x * channels : (x + 1) * channels] = K
        biases[x * len(bias) : (x + 1) * len(bias)] = bias
    for line in prange(batch * size):
        n, y = divmod(np.int64(line), size)
        total = np.zeros(size * channels, f32)
        for dy in range(max(0, 1 - y), min(3, size + 1 - y)):
            row = X[n, y + dy - 1].ravel()
            _add_products(total[channels:], row, taps[dy, 0])
            _add_products(total, row, taps[dy, 1])
            _add_products(total[:-channels], row[channels:], taps[dy, 2])
        np.dot(total.reshape(size, channels), M, Y[n, y])  # too small for the BLAS to use threads
        out = Y[n, y].ravel()
        for i in range(len(out)):
            out[i] = max(out[i] + biases[i], f32(0))


@parallel
def _halve(X, Y):
    h, w = X.shape
    for y in prange(h // 2):
        top, row = 2 * np.int64(y), np.empty(w + 2, f32)
        a, b, c, d = X[clamp(top - 1, h)], X[top], X[top + 1], X[clamp(top + 2, h)]
        for x in range(w):
            row[x + 1] = a[x] + f32(3) * (b[x] + c[x]) + d[x]
        row[0], row[-1] = row[1], row[-2]
        for x in range(w // 2):
            Y[y, x] = (
                row[2 * x] + f32(3) * (row[2 * x + 1] + row[2 * x + 2]) + row[2 * x + 3]
            ) / f32(64)


@parallel
def _double(X, Y, image):
    """Given an `image`, `Y` gets its difference from the doubled `X`."""
    h, w = X.shape
    for line in prange(2 * h):
        y, row, out = np.int64(line), np.empty(w + 2, f32), Y[line]
        near, far = X[y // 2], X[clamp(y // 2 - 1 + 2 * (y % 2), h)]
        for x in range(w):
            row[x + 1] = f32(0.75) * near[x] + f32(0.25) * far[x]
        row[0], row[-1] = row[1], row[-2]
        for x in range(w):
            out[2 * x] = f32(0.75) * row[x + 1] + f32(0.25) * row[x]
            out[2 * x + 1] = f32(0.75) * row[x + 1] + f32(0.25) * row[x + 2]
        if image is not None:
            for x in range(2 * w):
                out[x] = image[line, x] - out[x]


def pyramid(image, detail, levels=4):
    h, w = image.shape
    small = [scratch("level", (h >> n, w >> n), f32) for n in range(1, levels + 1)]
    for source, target in zip([image, *small], small):
        _halve(source, target)
    for n in reversed(range(1, levels)):
        _double(small[n], small[n - 1], None)
    _double(small[0], detail, image)


@serial
def _mean2(a, b):
    return np.uint8(np.uint16(a + b + np.uint8(1)) >> 1)


@serial
def _mean4(a, b, c, d):
    return np.uint8(np.uint16(a + b + c + d + np.uint8(2)) >> 2)


@serial
def _means(up, row, down, x):
    """Across, down, over the cross and over the corners, around `row[x + 1]`."""
    across, along = _mean2(row[x], row[x + 2]), _mean2(up[x + 1], down[x + 1])
    cross = _mean4(row[x], row[x + 2], up[x + 1], down[x + 1])
    return across, along, cross, _mean4(up[x], up[x + 2], down[x], down[x + 2])


@parallel
def demosaic(raw, rgb):
    h, w, _ = rgb.shape
    for y in prange(h):
        up, row, down, out = raw[y], raw[np.int64(y) + 1], raw[np.int64(y) + 2], rgb[y].ravel()
        if y % 2 == 0:
            for x in range(w // 2):
                _, _, cross, corners = _means(up, row, down, 2 * x)
                across, along, _, _ = _means(up, row, down, 2 * x + 1)
                own, green = row[2 * x + 1], row[2 * x + 2]
                out[6 * x], out[6 * x + 1], out[6 * x + 2] = own, cross, corners
                out[6 * x + 3], out[6 * x + 4], out[6 * x + 5] = across, green, along
        else:
            for x in range(w // 2):
                across, along, _, _ = _means(up, row, down, 2 * x)
                _, _, cross, corners = _means(up, row, down, 2 * x + 1)
                green, own = row[2 * x + 1], row[2 * x + 2]
                out[6 * x], out[6 * x + 1], out[6 * x + 2] = along, green, across
                out[6 * x + 3], out[6 * x + 4], out[6 * x + 5] = corners, cross, own


@serial
def _middle(a, b, c):
    return max(min(a, b), min(max(a, b), c))


@parallel
def median(image, out):
    (h, w, _), parts = out.shape, get_num_threads()
    for part in prange(parts):
        ranks = np.empty((3, 3 * w + 6), np.uint8)
        low, mid, high = ranks[0], ranks[1], ranks[2]
        for y in range(*share(part, parts, h)):
            up, row, down, line = (
                image[y].ravel(),
                image[y + 1].ravel(),
                image[y + 2].ravel(),
                out[y].ravel(),
            )
            for x in range(3 * w + 6):
                a, b, c = up[x], row[x], down[x]
                low[x], mid[x], high[x] = min(a, b, c), _middle(a, b, c), max(a, b, c)
            for x in range(3 * w):
                line[x] = _middle(
                    max(low[x], low[x + 3], low[x + 6]),
                    _middle(mid[x], mid[x + 3], mid[x + 6]),
                    min(high[x], high[x + 3], high[x + 6]),
                )
