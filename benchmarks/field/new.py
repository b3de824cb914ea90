"""Fifteen kernels that were written after the last change to a rule, in `te` and in NumPy.

Whoever changes a rule for their sake moves them to the second suite, and writes others.
"""

import numpy as np

from benchmarks.field.problem import Problem, doubles, floats, over, pixels, random
from tunesmith import te

SHARPNESS, SMOOTHNESS, FAR = 40.0, 0.5, 100.0
LAPLACIAN = (-205 / 72, 8 / 5, -1 / 5, 8 / 315, -1 / 560)  # of the eighth order, by distance


def density(m=3000, n=400):
    """A Gaussian kernel's estimate of the density of some samples in the plane, at other points."""
    Q, S, j = floats("Q", m, 2), floats("S", n, 2), over(n, "j")

    def at(i):
        squared = (Q[i, 0] - S[j, 0]) ** 2 + (Q[i, 1] - S[j, 1]) ** 2
        return te.mean(te.exp(-SHARPNESS * squared), axis=j)

    def numpy(Q, S):
        y, x = S.T.copy()
        return np.exp(-SHARPNESS * ((Q[:, :1] - y) ** 2 + (Q[:, 1:] - x) ** 2)).mean(1)

    return Problem([Q, S, te.compute((m,), at, name="density")], numpy)


def focal_loss(images=16, anchors=25_000):
    """A detector's loss for each image, from its logits and its labels."""
    Z, Y, a = floats("Z", images, anchors), pixels("Y", images, anchors), over(anchors, "a")

    def loss(i):
        right = te.sigmoid(te.if_then_else(Y[i, a] == 1, Z[i, a], -Z[i, a]))
        return te.sum(-((1 - right) ** 2) * te.log(right), axis=a)

    def numpy(Z, Y):
        right = 1 / (1 + np.exp(Z * (1 - 2 * Y.astype("float32"))))
        return -((1 - right) ** 2 * np.log(right)).sum(1)

    given = {"Z": random(*Z.shape, low=-6, high=2), "Y": random(*Z.shape, high=1.02, dtype="uint8")}
    return Problem([Z, Y, te.compute((images,), loss, name="loss")], numpy, given)


def norm_backward(n=400, d=640):
    """The gradients of a layer norm, by its input and by its gain, from its normalised rows."""
    G, N, gain, scale = floats("G", n, d), floats("N", n, d), floats("gain", d), floats("scale", n)
    k, r = over(d, "k"), over(n, "r")

    def by_input(i, j):
        mean, along = (
            te.mean(G[i, k] * gain[k], axis=k),
            te.mean(G[i, k] * gain[k] * N[i, k], axis=k),
        )
        return scale[i] * (G[i, j] * gain[j] - mean - N[i, j] * along)

    def numpy(G, N, gain, scale):
        both = G * N
        mean, along = (x @ gain / d for x in (G, both))
        return scale[:, None] * (G * gain - mean[:, None] - N * along[:, None]), both.sum(0)

    by_gain = te.compute((d,), lambda j: te.sum(G[r, j] * N[r, j], axis=r), name="by_gain")
    return Problem(
        [G, N, gain, scale, te.compute((n, d), by_input, name="by_input"), by_gain], numpy
    )


def lstm_cell(batch=64, d=320):
    """A step of an LSTM, from its input and its state laid side by side."""
    X, W, bias = floats("X", batch, 2 * d), floats("W", 4 * d, 2 * d), floats("bias", 4 * d)
    C, k = floats("C", batch, d), over(2 * d, "k")
    Z = te.compute(
        (batch, 4 * d), lambda b, j: te.sum(X[b, k] * W[j, k], axis=k) + bias[j], name="Z"
    )

    def step(b, j):
        admit, keep, emit = (te.sigmoid(Z[b, gate * d + j]) for gate in range(3))
        cell = keep * C[b, j] + admit * te.tanh(Z[b, 3 * d + j])
        return emit * te.tanh(cell), cell

    def numpy(X, W, bias, C):
        Z = X @ W.T + bias
        admit, keep, emit = np.split(1 / (1 + np.exp(-Z[:, : 3 * d])), 3, 1)
        cell = keep * C + admit * np.tanh(Z[:, 3 * d :])
        return emit * np.tanh(cell), cell

    given = {"W": random(*W.shape, low=-0.1, high=0.1)}
    return Problem([X, W, bias, C, *te.compute((batch, d), step, name="state")], numpy, given)


def curves(h=600, w=800):
    """A table for each channel of an RGB picture."""
    X, T = pixels("X", h, w, 3), pixels("T", 3, 256)
    Y = te.compute(X.shape, lambda y, x, c: T[c, X[y, x, c]], name="Y")
    return Problem([X, T, Y], lambda X, T: np.stack([T[c].take(X[..., c]) for c in range(3)], 2))


def threshold(h=700, w=1000, size=11):
    """Whether each pixel of a scanned page, less its margin, is well under the mean around it."""
    X, k = pixels("X", h + size - 1, w + size - 1), over(size, "k")
    D = te.compute(
        (h, w + size - 1), lambda y, x: te.sum(X[y + k, x], axis=k, dtype="int32"), name="D"
    )

    def ink(y, x):
        own = X[y + size // 2, x + size // 2].astype("int32")
        return ((own + 10) * size**2 < te.sum(D[y, x + k], axis=k)).astype("uint8")

    def numpy(X):
        wide, half = X.astype("uint16"), size // 2
        D = sum(wide[k : k + h] for k in range(size))
        own = wide[half : half + h, half : half + w]
        return ((own + 10) * size**2 < sum(D[:, k : k + w] for k in range(size))).view("uint8")

    return Problem([X, te.compute((h, w), ink, name="ink")], numpy)


def optical_flow(h=360, w=480):
    """An iteration of Horn and Schunck's method, from a flow with a margin and three gradients."""
    U, V, G = floats("U", h + 2, w + 2), floats("V", h + 2, w + 2), floats("G", 3, h, w)

    def step(at, ix, iy, it):
        u, v = (
            (at(f, 0, 1) + at(f, 1, 0) + at(f, 1, 2) + at(f, 2, 1)) / 6
            + (at(f, 0, 0) + at(f, 0, 2) + at(f, 2, 0) + at(f, 2, 2)) / 12
            for f in (0, 1)
        )
        error = (ix * u + iy * v + it) / (SMOOTHNESS + ix * ix + iy * iy)
        return u - ix * error, v - iy * error

    def point(y, x):
        return step(lambda f, a, b: (U, V)[f][y + a, x + b], *(G[n, y, x] for n in range(3)))

    def numpy(U, V, gradients):
        return step(lambda f, a, b: (U, V)[f][a : a + h, b : b + w], *gradients)

    return Problem([U, V, G, *te.compute((h, w), point, name="flow")], numpy)


def hillshade(h=800, w=900):
    """The brightness of a terrain under a distant light."""
    Z, L = floats("Z", h + 2, w + 2), floats("L", 3)

    def lit(at, L, sqrt, most):
        east = (at(0, 2) + 2 * at(1, 2) + at(2, 2) - at(0, 0) - 2 * at(1, 0) - at(2, 0)) / 8
        south = (at(2, 0) + 2 * at(2, 1) + at(2, 2) - at(0, 0) - 2 * at(0, 1) - at(0, 2)) / 8
        return most((L[2] - L[0] * east - L[1] * south) / sqrt(1 + east * east + south * south), 0)

    def numpy(Z, L):
        return lit(lambda a, b: Z[a : a + h, b : b + w], L, np.sqrt, np.maximum)

    Y = te.compute(
        (h, w), lambda y, x: lit(lambda a, b: Z[y + a, x + b], L, te.sqrt, te.max), name="Y"
    )
    return Problem([Z, L, Y], numpy)


def messages(nodes=4000, edges=40_000, d=40):
    """A graph network's step: each edge adds its source's weighted features to its target's."""
    X, W = floats("X", nodes, d), floats("W", edges)
    ends = te.placeholder((2, edges), "int32", name="ends")
    Y = te.scatter(
        X.shape, (edges, d), lambda e, f: ((ends[1, e], f), W[e] * X[ends[0, e], f]), name="Y"
    )

    def numpy(X, W, ends):
        cells = (ends[1, :, None] * d + np.arange(d)).ravel()
        terms = (W[:, None] * X[ends[0]]).ravel()
        return np.bincount(cells, terms, X.size).astype("float32").reshape(X.shape)

    return Problem([X, W, ends, Y], numpy, {"ends": random(2, edges, high=nodes, dtype="int32")})


def drawdown(funds=300, days=1500):
    """The greatest fall of each price from an earlier peak, as a share of that peak."""
    P, t = doubles("P", funds, days), over(days, "t")

    def highest(peak, i, t):
        return te.if_then_else(t > 0, te.max(peak[i, t - 1], P[i, t]), P[i, t])

    peak = te.scan(P.shape, highest, "float64", name="peak")
    Y = te.compute((funds,), lambda i: te.max(1 - P[i, t] / peak[i, t], axis=t), name="Y")
    given = {"P": random(funds, days, low=0.98, high=1.02, dtype="float64").cumprod(1)}
    return Problem([P, Y], lambda P: 1 - (P / np.maximum.accumulate(P, 1)).min(1), given)


def late_interaction(queries=32, documents=60, tokens=90, d=128):
    """Each document's score: the sum, over a query's tokens, of the best match among its own."""
    Q, D = floats("Q", queries, d), floats("D", documents, tokens, d)
    q, t, k = over(queries, "q"), over(tokens, "t"), over(d, "k")

    def score(n):
        return te.sum(te.max(te.sum(Q[q, k] * D[n, t, k], axis=k), axis=t), axis=q)

    def numpy(Q, D):
        return (Q @ D.reshape(-1, d).T).reshape(queries, documents, tokens).max(2).sum(0)

    return Problem([Q, D, te.compute((documents,), score, name="score")], numpy)


def inside(n=30_000, corners=50):
    """Whether each point lies in a polygon, by how many edges a ray from it crosses."""
    P, V = (te.placeholder((rows, 2), "int32", name=x) for x, rows in (("P", n), ("V", corners)))
    e = over(corners, "e")

    def crosses(y, x, ay, ax, by, bx):
        left = (bx - ax) * (y - ay) > (x - ax) * (by - ay)
        return ((ay > y) != (by > y)) & (left == (by > ay))

    def point(i):
        edge = (V[corner, c] for corner in (e, (e + 1) % corners) for c in (0, 1))
        return (te.sum(crosses(P[i, 0], P[i, 1], *edge).astype("int32"), axis=e) % 2).astype(
            "uint8"
        )

    def numpy(P, V):
        y, x = P.T.copy()
        rays = [crosses(y, x, *a, *b) for a, b in zip(V, np.roll(V, -1, 0))]
        return np.logical_xor.reduce(rays).view("uint8")

    given = {x.name: random(*x.shape, high=10_000, dtype="int32") for x in (P, V)}
    return Problem([P, V, te.compute((n,), point, name="inside")], numpy, given)


def ray_cast(rays=20_000, spheres=30):
    """How far each ray from the origin goes until it meets a sphere, given by centre and radius."""
    D, S, s = doubles("D", rays, 3), doubles("S", spheres, 4), over(spheres, "s")

    def distance(i):
        along = sum(D[i, c] * S[s, c] for c in range(3))
        depth = along**2 - sum(S[s, c] ** 2 for c in range(3)) + S[s, 3] ** 2
        return te.min(te.if_then_else(depth > 0, along - te.sqrt(depth), FAR), axis=s)

    def numpy(D, S):
        along = S[:, :3] @ D.T
        depth = along**2 - (S**2 @ [1, 1, 1, -1])[:, None]
        return np.where(depth > 0, along - np.sqrt(np.abs(depth)), FAR).min(0)

    directions = random(rays, 3, dtype="float64")
    given = {"D": directions / np.linalg.norm(directions, axis=1, keepdims=True)}
    given["S"] = random(spheres, 4, dtype="float64") * [9, 9, 9, 1] + [1, 1, 1, 0]
    return Problem([D, S, te.compute((rays,), distance, name="distance")], numpy, given)


def spline(n=250_000, pieces=256):
    """A piecewise cubic with even knots, at points from 0 up to 1."""
    X, C = doubles("X", n), doubles("C", pieces, 4)

    def value(i):
        piece = te.floor(X[i] * pieces)
        t, at = X[i] * pieces - piece, piece.astype("int32")
        return ((C[at, 3] * t + C[at, 2]) * t + C[at, 1]) * t + C[at, 0]

    def numpy(X, C):
        at = (X * pieces).astype(np.intp)
        t, (a, b, c, d) = X * pieces - at, C.take(at, 0).T
        return ((d * t + c) * t + b) * t + a

    return Problem([X, C, te.compute((n,), value, name="Y")], numpy)


def acoustic(nz=60, ny=70, nx=100):
    """A step of a seismic wave, with a stencil of 25 points."""
    reach, shape = len(LAPLACIAN) - 1, (nz, ny, nx)
    U = floats("U", *(n + 2 * reach for n in shape))
    before, speed = floats("before", *shape), floats("speed", *shape)

    def step(at, before, speed):
        curvature = 3 * LAPLACIAN[0] * at(0, 0, 0)
        for r, weight in enumerate(LAPLACIAN[1:], 1):
            curvature += weight * sum(at(d, 0, 0) + at(0, d, 0) + at(0, 0, d) for d in (-r, r))
        return 2 * at(0, 0, 0) - before + speed * curvature

    def point(*index):
        def at(*offset):
            return U[tuple(i + reach + d for i, d in zip(index, offset))]

        return step(at, before[index], speed[index])

    def numpy(U, before, speed):
        def at(*offset):
            return U[tuple(slice(reach + d, reach + d + n) for d, n in zip(offset, shape))]

        return step(at, before, speed)

    return Problem([U, before, speed, te.compute(shape, point, name="after")], numpy)


# Each kernel, and small sizes to test it at
KERNELS = {
    density: (13, 9),
    focal_loss: (3, 21),
    norm_backward: (5, 19),
    lstm_cell: (3, 5),
    curves: (3, 11),
    threshold: (6, 19, 5),
    optical_flow: (4, 11),
    hillshade: (4, 11),
    messages: (7, 30, 9),
    drawdown: (5, 19),
    late_interaction: (3, 4, 5, 9),
    inside: (21, 7),
    ray_cast: (21, 9),
    spline: (21, 8),
    acoustic: (2, 3, 9),
}
