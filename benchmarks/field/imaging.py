"""Kernels from Halide's applications, in `te` and in NumPy."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.field.problem import Problem, clamped, floats, over, pixels
from tunesmith import te


def stencil_chain(h=1024, w=1536, steps=8):
    """The same 5x5 filter many times over, with the edge repeated."""
    K, dy, dx = floats("K", 5, 5), over(5, "dy"), over(5, "dx")

    def filtered(X):
        def point(y, x):
            return te.sum(K[dy, dx] * clamped(X, y + dy - 2, x + dx - 2), axis=[dy, dx])

        return te.compute((h, w), point, name="filtered")

    X = image = floats("image", h, w)
    for _ in range(steps):
        X = filtered(X)

    def numpy(X, K):
        for _ in range(steps):
            P = np.pad(X, 2, "edge")
            X = sum(K[dy, dx] * P[dy : dy + h, dx : dx + w] for dy, dx in np.ndindex(5, 5))
        return X

    return Problem([image, K, X], numpy)


def nl_means(h=256, w=384):
    """Denoising: the mean of the 7x7 pixels nearby, weighted by how alike their 7x7 patches are."""
    image, gain = floats("image", 3, h, w), -1 / (49 * 0.3**2)
    c, p, u, v = over(3, "c"), over(7, "p"), over(7, "u"), over(7, "v")
    P = te.compute((3, h + 12, w + 12), lambda c, y, x: clamped(image, c, y - 6, x - 6), name="P")
    D = te.compute(
        (7, 7, h + 6, w + 6),
        lambda u, v, y, x: te.sum((P[c, y + 3, x + 3] - P[c, y + u, x + v]) ** 2, axis=c),
        name="difference",
    )
    R = te.compute((7, 7, h, w + 6), lambda u, v, y, x: te.sum(D[u, v, y + p, x], axis=p), "down")
    S = te.compute((7, 7, h, w), lambda u, v, y, x: te.sum(R[u, v, y, x + p], axis=p), "across")
    W = te.compute(S.shape, lambda u, v, y, x: te.exp(gain * S[u, v, y, x]), name="weight")
    total = te.compute((h, w), lambda y, x: te.sum(W[u, v, y, x], axis=[u, v]), name="total")
    mixed = te.compute(
        image.shape,
        lambda c, y, x: te.sum(W[u, v, y, x] * P[c, y + u + 3, x + v + 3], axis=[u, v]),
        name="mixed",
    )
    result = te.compute(image.shape, lambda c, y, x: mixed[c, y, x] / total[y, x], name="result")

    def numpy(image):
        P = np.pad(image, [(0, 0), (6, 6), (6, 6)], "edge")
        mixed, total = np.zeros_like(image), np.zeros_like(image[0])
        for u, v in np.ndindex(7, 7):
            other = P[:, u : u + h + 6, v : v + w + 6]
            D = np.square(P[:, 3:-3, 3:-3] - other).sum(0)
            R = sum(D[p : p + h] for p in range(7))
            W = np.exp(gain * sum(R[:, p : p + w] for p in range(7)))
            total += W
            mixed += W * other[:, 3:-3, 3:-3]
        return mixed / total

    return Problem([image, result], numpy)


def separable_conv(batch=8, size=112, channels=32, filters=16):
    """MobileNet's block: a 3x3 filter on each channel, then a mix of the channels and a ReLU."""
    X, K = floats("X", batch, size, size, channels), floats("K", 3, 3, channels)
    M, bias = floats("M", channels, filters), floats("bias", filters)
    dy, dx, k = over(3, "dy"), over(3, "dx"), over(channels, "k")

    def padded(n, y, x, c):
        inside = te.all(y >= 1, y <= size, x >= 1, x <= size)
        return te.if_then_else(inside, X[n, y - 1, x - 1, c], 0)

    P = te.compute((batch, size + 2, size + 2, channels), padded, name="P")
    D = te.compute(
        X.shape,
        lambda n, y, x, c: te.sum(P[n, y + dy, x + dx, c] * K[dy, dx, c], axis=[dy, dx]),
        "D",
    )
    shape = (batch, size, size, filters)
    S = te.compute(shape, lambda n, y, x, f: te.sum(D[n, y, x, k] * M[k, f], axis=k), name="S")
    Y = te.compute(shape, lambda n, y, x, f: te.max(S[n, y, x, f] + bias[f], 0), name="Y")

    def numpy(X, K, M, bias):
        P = np.pad(X, [(0, 0), (1, 1), (1, 1), (0, 0)])
        D = np.einsum("nyxcab,abc->nyxc", sliding_window_view(P, (3, 3), (1, 2)), K)
        return np.maximum(np.tensordot(D, M, 1) + bias, 0)

    signed = np.random.default_rng(1).standard_normal(M.shape, "float32")
    return Problem([X, K, M, bias, Y], numpy, {"M": signed})


def pyramid(h=1536, w=2560, levels=4):
    """The detail that an image loses by being halved several times and doubled back."""

    def halved(X):
        def taps(at):
            return (at(-1) + 3 * (at(0) + at(1)) + at(2)) / 8

        rows, columns = X.shape[0] // 2, X.shape[1]
        Y = te.compute((rows, columns), lambda y, x: taps(lambda d: clamped(X, 2 * y + d, x)))
        return te.compute(
            (rows, columns // 2), lambda y, x: taps(lambda d: clamped(Y, y, 2 * x + d))
        )

    def doubled(X):
        def blend(at, i):
            return 0.75 * at(i // 2) + 0.25 * at(i // 2 - 1 + 2 * (i % 2))

        rows, columns = 2 * X.shape[0], X.shape[1]
        Y = te.compute((rows, columns), lambda y, x: blend(lambda i: clamped(X, i, x), y))
        return te.compute((rows, 2 * columns), lambda y, x: blend(lambda i: clamped(Y, y, i), x))

    X = image = floats("image", h, w)
    for resize in [halved] * levels + [doubled] * levels:
        X = resize(X)
    detail = te.compute((h, w), lambda y, x: image[y, x] - X[y, x], name="detail")

    def numpy(image):
        X = image
        for _ in range(levels):
            P = np.pad(X, 1, "edge")
            P = (P[:-3:2] + 3 * (P[1:-2:2] + P[2:-1:2]) + P[3::2]) / 8
            X = (P[:, :-3:2] + 3 * (P[:, 1:-2:2] + P[:, 2:-1:2]) + P[:, 3::2]) / 8
        for _ in range(levels):
            P = np.pad(X, 1, "edge")
            P = np.stack([0.75 * P[1:-1] + 0.25 * far for far in (P[:-2], P[2:])], 1)
            P = P.reshape(2 * len(X), -1)
            X = np.stack([0.75 * P[:, 1:-1] + 0.25 * far for far in (P[:, :-2], P[:, 2:])], 2)
            X = X.reshape(len(P), -1)
        return image - X

    return Problem([image, detail], numpy)


def demosaic(h=2160, w=3840):
    """Bilinear interpolation of a camera's RGGB mosaic, less its edge, to interleaved RGB."""
    raw = pixels("raw", h + 2, w + 2)

    def colour(y, x, c):
        def mean(*steps):
            total = sum(raw[y + 1 + dy, x + 1 + dx].astype("int16") for dy, dx in steps)
            return (total + len(steps) // 2) // len(steps)

        own, across, down = mean((0, 0)), mean((0, -1), (0, 1)), mean((-1, 0), (1, 0))
        cross = mean((0, -1), (0, 1), (-1, 0), (1, 0))
        corners = mean((-1, -1), (-1, 1), (1, -1), (1, 1))

        def site(red, green_by_red, green_by_blue, blue):
            even_row = te.if_then_else(x % 2 == 0, red, green_by_red)
            odd_row = te.if_then_else(x % 2 == 0, green_by_blue, blue)
            return te.if_then_else(y % 2 == 0, even_row, odd_row)

        r, g = site(own, across, down, corners), site(cross, own, own, cross)
        b = site(corners, down, across, own)
        return te.if_then_else(c == 0, r, te.if_then_else(c == 1, g, b)).astype("uint8")

    def numpy(raw):
        wide, rgb = raw.astype("int16"), np.empty((h, w, 3), "uint8")
        own, across, down = [(1, 1)], [(1, 0), (1, 2)], [(0, 1), (2, 1)]
        cross, corners = across + down, [(0, 0), (0, 2), (2, 0), (2, 2)]
        sites = [(own, cross, corners), (across, own, down), (down, own, across)]
        for (y, x), site in zip(np.ndindex(2, 2), [*sites, (corners, cross, own)]):
            for c, steps in enumerate(site):
                total = sum(wide[y + dy : h + dy : 2, x + dx : w + dx : 2] for dy, dx in steps)
                rgb[y::2, x::2, c] = (total + len(steps) // 2) // len(steps)
        return rgb

    return Problem([raw, te.compute((h, w, 3), colour, name="rgb")], numpy)


def median(h=2160, w=3840):
    """The 3x3 median of interleaved RGB, less its edge, by sorting each column of three first."""
    image = pixels("image", h + 2, w + 2, 3)

    def middle(a, b, c, least, most):
        return most(least(a, b), least(most(a, b), c))

    def sort(a, b, c, least, most):
        return least(least(a, b), c), middle(a, b, c, least, most), most(most(a, b), c)

    def combine(lows, middles, highs, least, most):
        low, high = most(most(*lows[:2]), lows[2]), least(least(*highs[:2]), highs[2])
        return middle(low, middle(*middles, least, most), high, least, most)

    def column(y, x, c):
        return sort(*[image[y + d, x, c] for d in range(3)], te.min, te.max)

    def point(y, x, c):
        return combine(*[[rank[y, x + d, c] for d in range(3)] for rank in ranks], te.min, te.max)

    ranks = te.compute((h, w + 2, 3), column, name="rank")

    def numpy(image):
        ranks = sort(image[:-2], image[1:-1], image[2:], np.minimum, np.maximum)
        shifted = [[rank[:, d : d + w] for d in range(3)] for rank in ranks]
        return combine(*shifted, np.minimum, np.maximum)

    return Problem([image, te.compute((h, w, 3), point, name="median")], numpy)
