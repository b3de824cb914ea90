"""Ten more kernels of science, networks and imaging, in `te` and in NumPy."""

import math

import numpy as np

from benchmarks.field.problem import Problem, clamped, doubles, floats, over, pixels
from tunesmith import te


def bicg(n=2600, m=2200):
    """`A^T r` and `A p`, the two products of a step of BiCG."""
    A, p, r, i, j = doubles("A", n, m), doubles("p", m), doubles("r", n), over(n, "i"), over(m, "j")
    s = te.compute((m,), lambda j: te.sum(r[i] * A[i, j], axis=i), name="s")
    q = te.compute((n,), lambda i: te.sum(A[i, j] * p[j], axis=j), name="q")
    return Problem([A, p, r, s, q], lambda A, p, r: (r @ A, A @ p))


def symm(m=600, n=800):
    """`alpha A B + beta C`, for a symmetric `A` of which the lower triangle is given."""
    A, B, C, k = doubles("A", m, m), doubles("B", m, n), doubles("C", m, n), over(m, "k")
    S = te.compute(
        (m, n),
        lambda i, j: te.sum(te.if_then_else(k <= i, A[i, k], A[k, i]) * B[k, j], axis=k),
        name="S",
    )
    D = te.compute((m, n), lambda i, j: 1.5 * S[i, j] + 1.2 * C[i, j], name="D")

    def numpy(A, B, C):
        return 1.5 * (np.where(np.tri(m, dtype=bool), A, A.T) @ B) + 1.2 * C

    return Problem([A, B, C, D], numpy)


def correlation(n=1400, m=600):
    """Pearson's, of `m` variables from `n` observations."""
    X, k = doubles("X", n, m), over(n, "k")
    mean = te.compute((m,), lambda j: te.sum(X[k, j] / n, axis=k), name="mean")
    squares = te.compute((m,), lambda j: te.sum((X[k, j] - mean[j]) ** 2, axis=k), name="squares")
    Z = te.compute((n, m), lambda i, j: (X[i, j] - mean[j]) / te.sqrt(squares[j]), name="Z")
    R = te.compute((m, m), lambda i, j: te.sum(Z[k, i] * Z[k, j], axis=k), name="R")
    return Problem([X, R], lambda X: np.corrcoef(X, rowvar=False))


def jacobi1d(n=400_000, steps=30):
    """Each point becomes the mean of three, while the two ends keep their values."""

    def step(U):
        def point(i):
            end = te.any(i == 0, i == n - 1)
            return te.if_then_else(end, U[i], 0.33333 * (U[i - 1] + U[i] + U[i + 1]))

        return te.compute((n,), point, name="smooth")

    U = start = doubles("U", n)
    for _ in range(steps):
        U = step(U)

    def numpy(U):
        U = U.copy()
        for _ in range(steps):
            U[1:-1] = 0.33333 * (U[:-2] + U[1:-1] + U[2:])
        return U

    return Problem([start, U], numpy)


def cavity(n=800, steps=8):
    """The pressure in a driven cavity: a source from the velocities, then Jacobi's iteration.

    The pressure is 0 at the lid, and has no slope at the other walls.
    """
    u, v, start = (doubles(name, n, n) for name in "uvp")

    def source(ux, uy, vx, vy):
        return 0.25 * (10 * (ux + vy) - ux**2 - 2 * uy * vx - vy**2)

    def slopes(f, i, j):
        return (f[i + 1, j + 2] - f[i + 1, j]) / 2, (f[i + 2, j + 1] - f[i, j + 1]) / 2

    b = te.compute((n - 2, n - 2), lambda i, j: source(*slopes(u, i, j), *slopes(v, i, j)), "b")

    def step(p):
        def relaxed(i, j):
            return (p[i + 1, j + 2] + p[i + 1, j] + p[i + 2, j + 1] + p[i, j + 1]) / 4 - b[i, j]

        q = te.compute(b.shape, relaxed, name="inside")
        return te.compute(
            (n, n), lambda i, j: te.if_then_else(i == n - 1, 0, clamped(q, i - 1, j - 1)), name="p"
        )

    p = start
    for _ in range(steps):
        p = step(p)

    def numpy(u, v, p):
        def slopes(f):
            return (f[1:-1, 2:] - f[1:-1, :-2]) / 2, (f[2:, 1:-1] - f[:-2, 1:-1]) / 2

        b, p = source(*slopes(u), *slopes(v)), p.copy()
        for _ in range(steps):
            p[1:-1, 1:-1] = (p[1:-1, 2:] + p[1:-1, :-2] + p[2:, 1:-1] + p[:-2, 1:-1]) / 4 - b
            p[:, 0], p[:, -1] = p[:, 1], p[:, -2]
            p[0], p[-1] = p[1], 0
        return p

    return Problem([u, v, start, p], numpy)


def mlp(batch=32, widths=(784, 2000, 1500, 1000)):
    """Three dense layers, with a ReLU after the first two and a softmax after the last."""
    rng, tensors, given = np.random.default_rng(1), [floats("X", batch, widths[0])], {}

    def layer(X, number):
        inner, outer = widths[number : number + 2]
        W, b, k = floats(f"W{number}", inner, outer), floats(f"b{number}", outer), over(inner, "k")
        tensors.extend([W, b])
        given[W.name] = rng.standard_normal(W.shape, "float32") / math.sqrt(inner)
        S = te.compute((batch, outer), lambda i, j: te.sum(X[i, k] * W[k, j], axis=k), name="S")
        return te.compute(S.shape, lambda i, j: S[i, j] + b[j], name="biased")

    def relu(X):
        return te.compute(X.shape, lambda i, j: te.max(X[i, j], 0), name="relu")

    Z, k = layer(relu(layer(relu(layer(tensors[0], 0)), 1)), 2), over(widths[3], "k")
    top = te.compute((batch,), lambda i: te.max(Z[i, k], axis=k), name="top")
    total = te.compute((batch,), lambda i: te.sum(te.exp(Z[i, k] - top[i]), axis=k), name="total")
    Y = te.compute(Z.shape, lambda i, j: te.exp(Z[i, j] - top[i]) / total[i], name="Y")

    def numpy(X, W0, b0, W1, b1, W2, b2):
        Z = np.maximum(np.maximum(X @ W0 + b0, 0) @ W1 + b1, 0) @ W2 + b2
        E = np.exp(Z - Z.max(1, keepdims=True))
        return E / E.sum(1, keepdims=True)

    return Problem([*tensors, Y], numpy, given)


def bilateral(h=480, w=640):
    """A 5x5 mean whose weights fall with distance and with the difference in brightness."""
    image, dy, dx = floats("image", h, w), *(te.reduce_axis((-2, 3), name=n) for n in ("dy", "dx"))

    def other(y, x):
        return clamped(image, y + dy, x + dx)

    def weight(y, x):
        return te.exp(-(dy * dy + dx * dx) / 8 - (other(y, x) - image[y, x]) ** 2 / 0.08)

    total = te.compute((h, w), lambda y, x: te.sum(weight(y, x), axis=[dy, dx]), name="total")
    mixed = te.compute(
        (h, w), lambda y, x: te.sum(weight(y, x) * other(y, x), axis=[dy, dx]), "mixed"
    )
    result = te.compute((h, w), lambda y, x: mixed[y, x] / total[y, x], name="result")

    def numpy(image):
        P, mixed, total = np.pad(image, 2, "edge"), np.zeros_like(image), np.zeros_like(image)
        for dy, dx in np.ndindex(5, 5):
            other = P[dy : dy + h, dx : dx + w]
            weight = np.exp(-((dy - 2) ** 2 + (dx - 2) ** 2) / 8 - (other - image) ** 2 / 0.08)
            total += weight
            mixed += weight * other
        return mixed / total

    return Problem([image, result], numpy)


def yuv420(h=2160, w=3840):
    """Interleaved RGB to BT.601 luma, and interleaved chroma at half the size."""
    image, dy, dx = pixels("image", h, w, 3), over(2, "dy"), over(2, "dx")

    def luma(r, g, b):
        return (((66 * r + 129 * g + 25 * b + 128) >> 8) + 16).astype("uint8")

    def chroma(r, g, b):
        """From sums over four pixels."""
        u, v = 112 * b - 38 * r - 74 * g, 112 * r - 94 * g - 18 * b
        return [(((part + 512) >> 10) + 128).astype("uint8") for part in (u, v)]

    Y = te.compute((h, w), lambda y, x: luma(*[image[y, x, c].astype("int32") for c in range(3)]))
    S = te.compute(
        (h // 2, w // 2, 3),
        lambda y, x, c: te.sum(image[2 * y + dy, 2 * x + dx, c], axis=[dy, dx], dtype="int32"),
        name="sums",
    )
    UV = te.compute(
        (h // 2, w // 2, 2),
        lambda y, x, c: te.if_then_else(c == 0, *chroma(S[y, x, 0], S[y, x, 1], S[y, x, 2])),
        name="UV",
    )

    def numpy(image):
        planes = [image[..., c].astype("int32") for c in range(3)]
        sums = [p[::2, ::2] + p[::2, 1::2] + p[1::2, ::2] + p[1::2, 1::2] for p in planes]
        return luma(*planes), np.stack(chroma(*sums), -1)

    return Problem([image, Y, UV], numpy)


def max_filter(h=2160, w=3840, radius=7):
    """The brightest pixel in a square around each, with the edge repeated."""
    image, d = pixels("image", h, w), te.reduce_axis((-radius, radius + 1), name="d")
    down = te.compute((h, w), lambda y, x: te.max(clamped(image, y + d, x), axis=d), name="down")
    both = te.compute((h, w), lambda y, x: te.max(clamped(down, y, x + d), axis=d), name="both")

    def numpy(image):
        P = np.pad(image, radius, "edge")
        down = P[:h].copy()
        for d in range(1, 2 * radius + 1):
            np.maximum(down, P[d : d + h], out=down)
        both = down[:, :w].copy()
        for d in range(1, 2 * radius + 1):
            np.maximum(both, down[:, d : d + w], out=both)
        return both

    return Problem([image, both], numpy)


def stereo(h=480, w=640, shifts=32):
    """Depth: the shift between two views with the least sum of absolute differences over 5x5."""
    left, right = pixels("left", h + 4, w + 4), pixels("right", h + 4, w + 3 + shifts)
    k, s = over(5, "k"), over(shifts, "s")
    D = te.compute(
        (shifts, h + 4, w + 4),
        lambda s, y, x: te.abs(left[y, x].astype("int16") - right[y, x + s]),
        name="difference",
    )
    R = te.compute(
        (shifts, h, w + 4), lambda s, y, x: te.sum(D[s, y + k, x], axis=k, dtype="int16")
    )
    cost = te.compute((shifts, h, w), lambda s, y, x: te.sum(R[s, y, x + k], axis=k, dtype="int16"))
    best = te.compute((h, w), lambda y, x: te.argmin(cost[s, y, x], axis=s), name="best")
    depth = te.compute((h, w), lambda y, x: best[y, x].astype("uint8"), name="depth")

    def numpy(left, right):
        left, cost = left.astype("int16"), np.empty((shifts, h, w), "int16")
        for s in range(shifts):
            D = np.abs(left - right[:, s : s + w + 4])
            R = sum(D[k : k + h] for k in range(5))
            cost[s] = sum(R[:, k : k + w] for k in range(5))
        return cost.argmin(0).astype("uint8")

    return Problem([left, right, depth], numpy)
