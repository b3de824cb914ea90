"""Fifteen kernels of signals, geometry and learning, in `te` and in NumPy."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.field.problem import Problem, doubles, floats, over, random
from tunesmith import te

RATE, FIRST_DECAY, SECOND_DECAY, EPSILON = 1e-3, 0.9, 0.999, 1e-8


def haversine(m=400, n=700):
    """The angle between each two places on a sphere, which are given in radians."""
    A, B = floats("A", m, 2), floats("B", n, 2)

    def angle(i, j):
        north, east = (te.sin((B[j, c] - A[i, c]) / 2) ** 2 for c in (0, 1))
        share = north + te.cos(A[i, 0]) * te.cos(B[j, 0]) * east
        return 2 * te.atan2(te.sqrt(share), te.sqrt(1 - share))

    def numpy(A, B):
        north, east = (np.sin((B[:, c] - A[:, c, None]) / 2) ** 2 for c in (0, 1))
        return 2 * np.arcsin(np.sqrt(north + np.cos(A[:, :1]) * np.cos(B[:, 0]) * east))

    return Problem([A, B, te.compute((m, n), angle, name="angle")], numpy)


def rotary(length=700, heads=12, d=64):
    """A transformer's rotary embedding: each pair of features turns by its position's angle."""
    X, C, S = (
        floats("X", length, heads, d),
        floats("C", length, d // 2),
        floats("S", length, d // 2),
    )

    def turned(t, h, f):
        other = te.if_then_else(f % 2 == 0, -X[t, h, f // 2 * 2 + 1], X[t, h, f // 2 * 2])
        return X[t, h, f] * C[t, f // 2] + other * S[t, f // 2]

    def numpy(X, C, S):
        return (X.view("complex64") * (C + 1j * S)[:, None]).view("float32")

    return Problem([X, C, S, te.compute(X.shape, turned, name="Y")], numpy)


def adam(n=400_000):
    """A step of the optimiser: new weights, and both of their moments."""
    W, G, M, V = (floats(name, n) for name in "WGMV")

    def step(W, G, M, V, sqrt=np.sqrt):
        M, V = (
            FIRST_DECAY * M + (1 - FIRST_DECAY) * G,
            SECOND_DECAY * V + (1 - SECOND_DECAY) * G * G,
        )
        return W - RATE * M / (sqrt(V) + EPSILON), M, V

    new = te.compute((n,), lambda i: step(W[i], G[i], M[i], V[i], te.sqrt), name="new")
    return Problem([W, G, M, V, *new], step)


def embedding_bag(bags=2000, size=20, words=30_000, d=48):
    """The mean of the rows of a table that each bag names."""
    table, ids = floats("table", words, d), te.placeholder((bags, size), "int32", name="ids")
    k = over(size, "k")
    Y = te.compute((bags, d), lambda b, f: te.mean(table[ids[b, k], f], axis=k), name="Y")
    given = {"ids": random(bags, size, high=words, dtype="int32")}
    return Problem([table, ids, Y], lambda table, ids: table.take(ids.T, 0).mean(0), given)


def skinning(n=40_000, bones=60):
    """Each vertex of a mesh, moved by a weighted mean of four bones' affine maps."""
    P, T, W = floats("P", n, 3), floats("T", bones, 3, 4), floats("W", n, 4)
    ids, k = te.placeholder((n, 4), "int32", name="ids"), over(4, "k")

    def moved(v, c):
        mapped = sum(T[ids[v, k], c, a] * P[v, a] for a in range(3)) + T[ids[v, k], c, 3]
        return te.sum(W[v, k] * mapped, axis=k)

    def numpy(P, T, W, ids):
        maps = np.einsum("vk,vkx->vx", W, T.reshape(-1, 12).take(ids, 0)).reshape(n, 3, 4)
        return np.einsum("vca,va->vc", maps[..., :3], P) + maps[..., 3]

    given = {"ids": random(n, 4, high=bones, dtype="int32")}
    return Problem([P, T, W, ids, te.compute((n, 3), moved, name="Y")], numpy, given)


def beamform(beams=90, antennas=48, samples=1500):
    """The power of each weighted sum of some antennas' signals. Complex numbers are pairs."""
    W, X, a = (
        floats("W", beams, antennas, 2),
        floats("X", antennas, samples, 2),
        over(antennas, "a"),
    )

    def power(b, t):
        real = te.sum(W[b, a, 0] * X[a, t, 0] - W[b, a, 1] * X[a, t, 1], axis=a)
        imaginary = te.sum(W[b, a, 0] * X[a, t, 1] + W[b, a, 1] * X[a, t, 0], axis=a)
        return real**2 + imaginary**2

    def numpy(W, X):
        sums = W.view("complex64")[..., 0] @ X.view("complex64")[..., 0]
        return sums.real**2 + sums.imag**2

    return Problem([W, X, te.compute((beams, samples), power, name="power")], numpy)


def zscore(series=40, n=5000, window=30):
    """How far each value lies from the mean of the window that it ends, in deviations."""
    X, k, shape = doubles("X", series, n + window - 1), over(window, "k"), (series, n)
    mean = te.compute(shape, lambda s, t: te.mean(X[s, t + k], axis=k), name="mean")
    spread = te.compute(
        shape, lambda s, t: te.mean((X[s, t + k] - mean[s, t]) ** 2, axis=k), name="spread"
    )
    Z = te.compute(
        shape, lambda s, t: (X[s, t + window - 1] - mean[s, t]) / te.sqrt(spread[s, t]), name="Z"
    )

    def numpy(X):
        first, second = (
            np.einsum("stk->st", sliding_window_view(x, window, 1)) / window for x in (X, X * X)
        )
        return (X[:, window - 1 :] - first) / np.sqrt(second - first * first)

    return Problem([X, Z], numpy)


def chi_squared(m=150, n=250, d=100):
    """The exponential chi-squared kernel between two sets of histograms."""
    A, B, k = floats("A", m, d), floats("B", n, d), over(d, "k")

    def pair(i, j):
        return te.exp(-0.1 * te.sum((A[i, k] - B[j, k]) ** 2 / (A[i, k] + B[j, k] + 1e-6), axis=k))

    def numpy(A, B):
        return np.exp(-0.1 * np.stack([((a - B) ** 2 / (a + B + 1e-6)).sum(1) for a in A]))

    return Problem([A, B, te.compute((m, n), pair, name="K")], numpy)


def viterbi(steps=300, states=120):
    """The score of the best path to each state of a hidden Markov model, at each step."""
    T, E, p = floats("T", states, states), floats("E", steps, states), over(states, "p")

    def best(V, t, s):
        return E[t, s] + te.if_then_else(t > 0, te.max(V[te.max(t - 1, 0), p] + T[p, s], axis=p), 0)

    def numpy(T, E):
        V = E.copy()
        for t in range(1, steps):
            V[t] += (V[t - 1, :, None] + T).max(0)
        return V

    return Problem([T, E, te.scan((steps, states), best, "float32", name="V")], numpy)


def hsv(h=540, w=960):
    """Interleaved RGB to hue, saturation and value. The hue runs from -1 to 5."""
    X = floats("X", h, w, 3)

    def converted(r, g, b, most, least, where):
        value = most(most(r, g), b)
        chroma = value - least(least(r, g), b) + 1e-6
        gap = where(value == r, g - b, where(value == g, b - r + 2 * chroma, r - g + 4 * chroma))
        return gap / chroma, chroma / (value + 1e-6), value

    def channel(y, x, c):
        hue, saturation, value = converted(
            *(X[y, x, n] for n in range(3)), te.max, te.min, te.if_then_else
        )
        return te.if_then_else(c == 0, hue, te.if_then_else(c == 1, saturation, value))

    def numpy(X):
        return np.stack(
            converted(*np.moveaxis(X, 2, 0).copy(), np.maximum, np.minimum, np.where), 2
        )

    return Problem([X, te.compute(X.shape, channel, name="Y")], numpy)


def synthesis(n=12_000, partials=40):
    """A sound, as a sum of damped sines."""
    A, F, D, k = (
        floats("A", partials),
        floats("F", partials),
        floats("D", partials),
        over(partials, "k"),
    )
    Y = te.compute(
        (n,),
        lambda i: te.sum(A[k] * te.exp(-D[k] * (i / n)) * te.sin(F[k] * (i / 100)), axis=k),
        name="Y",
    )

    def numpy(A, F, D):
        i = np.arange(n, dtype="float32")
        return A @ (np.exp(-D[:, None] * (i / n)) * np.sin(F[:, None] * (i / 100)))

    return Problem([A, F, D, Y], numpy)


def backprojection(n=160, angles=45):
    """A tomogram: each pixel sums its place in every projection, interpolated linearly."""
    width, a = 2 * n, over(angles, "a")
    P, C, S = floats("P", angles, width), floats("C", angles), floats("S", angles)

    def pixel(y, x):
        place = (x - n // 2) * C[a] + (y - n // 2) * S[a] + n
        low = te.floor(place)
        at = low.astype("int32")
        return te.sum(P[a, at] + (place - low) * (P[a, at + 1] - P[a, at]), axis=a)

    def numpy(P, C, S):
        x, Y = np.arange(n, dtype="float32") - n // 2, np.zeros((n, n), "float32")
        for row, cos, sin in zip(P, C, S):
            place = x * cos + x[:, None] * sin + n
            low = np.floor(place)
            at = low.astype(np.intp)
            Y += row.take(at) + (place - low) * np.diff(row).take(at)
        return Y

    turns = np.linspace(0, np.pi, angles, endpoint=False, dtype="float32")
    given = {"C": np.cos(turns), "S": np.sin(turns)}
    return Problem([P, C, S, te.compute((n, n), pixel, name="Y")], numpy, given)


def binning(n=400_000, cells=64):
    """The mass in each cell of a grid, of points in the unit square."""
    P, M = floats("P", n, 2), floats("M", n)

    def point(i):
        return tuple((P[i, c] * cells).astype("int32") for c in (0, 1)), M[i]

    def numpy(P, M):
        y, x = (P.T * cells).astype(np.intp)
        return np.bincount(y * cells + x, M, cells**2).astype("float32").reshape(cells, cells)

    grid = te.scatter((cells, cells), (n,), point, name="grid")
    return Problem([P, M, grid], numpy, {"P": random(n, 2, high=0.999)})


def quantize(rows=500, n=1536, group=32):
    """Weights as 8-bit integers, with a scale for each group."""
    X, k = floats("X", rows, n), over(group, "k")
    scale = te.compute(
        (rows, n // group),
        lambda i, g: te.max(te.abs(X[i, g * group + k]), axis=k) / 127,
        name="scale",
    )
    Q = te.compute(
        X.shape, lambda i, j: te.round(X[i, j] / scale[i, j // group]).astype("int8"), name="Q"
    )

    def numpy(X):
        groups = X.reshape(rows, -1, group)
        scale = np.abs(groups).max(2) / 127
        return np.rint(groups / scale[..., None]).astype("int8").reshape(X.shape), scale

    return Problem([X, Q, scale], numpy, {"X": random(rows, n, low=-1)})


def propagate(tracks=5000, d=6):
    """A Kalman filter's prediction of each track's covariance: `F P F^T + Q`."""
    F, P, Q, k = (
        doubles("F", tracks, d, d),
        doubles("P", tracks, d, d),
        doubles("Q", d, d),
        over(d, "k"),
    )
    FP = te.compute(P.shape, lambda n, i, j: te.sum(F[n, i, k] * P[n, k, j], axis=k), name="FP")
    Y = te.compute(
        P.shape, lambda n, i, j: te.sum(FP[n, i, k] * F[n, j, k], axis=k) + Q[i, j], name="Y"
    )
    return Problem([F, P, Q, Y], lambda F, P, Q: F @ P @ F.mT + Q)
