"""Fifteen kernels of finance, physics, vision and learning, in `te` and in NumPy."""

import math

import numpy as np

from benchmarks.field.problem import Problem, clamped, floats, over, pixels, random
from tunesmith import te

RATE, DISCOUNT, SOFTENING, RELAXATION = 0.02, 0.97, 0.01, 1.2
# The lattice's velocities, and their weights
VELOCITIES = [(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1)]
WEIGHTS = [4 / 9 / 4 ** (y * y + x * x) for y, x in VELOCITIES]


def black_scholes(n=200_000):
    """The prices of European calls and puts."""
    S, K, T, V = (floats(name, n) for name in "SKTV")

    def prices(S, K, T, V, exp, log, sqrt, erf):
        spread, held = V * sqrt(T), K * exp(-RATE * T)
        d = (log(S / K) + (RATE + V * V / 2) * T) / spread
        call = (S * (1 + erf(d * 0.5**0.5)) - held * (1 + erf((d - spread) * 0.5**0.5))) / 2
        return call, call - S + held

    functions = te.exp, te.log, te.sqrt, te.erf
    both = te.compute((n,), lambda i: prices(S[i], K[i], T[i], V[i], *functions), name="prices")

    def numpy(*arrays):
        from scipy.special import erf

        return prices(*arrays, np.exp, np.log, np.sqrt, erf)

    ranges = {"S": (50, 150), "K": (80, 120), "T": (0.1, 2), "V": (0.1, 0.5)}
    rng = np.random.default_rng(0)
    given = {name: rng.uniform(*ends, n).astype("float32") for name, ends in ranges.items()}
    return Problem([S, K, T, V, *both], numpy, given)


def nbody(n=1200):
    """Each body's acceleration by the gravity of all."""
    P, M, j = floats("P", n, 3), floats("M", n), over(n, "j")

    def pull(i, c):
        squared = sum((P[j, a] - P[i, a]) ** 2 for a in range(3)) + SOFTENING
        return te.sum(M[j] * (P[j, c] - P[i, c]) / (squared * te.sqrt(squared)), axis=j)

    def numpy(P, M):
        gaps = P.T[:, None] - P.T[:, :, None]
        squared = (gaps * gaps).sum(0) + SOFTENING
        return np.einsum("cij,ij->ic", gaps, M / (squared * np.sqrt(squared)))

    return Problem([P, M, te.compute((n, 3), pull, name="A")], numpy)


def hamming(m=600, n=1500, words=4):
    """For each binary descriptor, the one of another set that differs in the fewest bits."""
    A, B = (te.placeholder((rows, words), "uint64", name=x) for x, rows in (("A", m), ("B", n)))
    w, j = over(words, "w"), over(n, "j")
    D = te.compute(
        (m, n),
        lambda i, j: te.sum(te.popcount(A[i, w] ^ B[j, w]).astype("int32"), axis=w),
        name="D",
    )
    nearest = te.compute((m,), lambda i: te.argmin(D[i, j], axis=j), name="nearest")

    def numpy(A, B):
        bits = (np.bitwise_count(A[:, w, None] ^ B[:, w]).astype("int16") for w in range(words))
        return sum(bits).argmin(1)

    rng = np.random.default_rng(0)
    given = {x.name: rng.integers(0, 2**64, x.shape, "uint64") for x in (A, B)}
    return Problem([A, B, nearest], numpy, given)


def life(h=1000, w=1500):
    """A generation of Conway's game on a torus."""
    G = pixels("G", h, w)

    def cell(y, x):
        around = sum(G[(y + a) % h, (x + b) % w] for a, b in VELOCITIES if a or b)
        return te.any(around == 3, te.all(around == 2, G[y, x] == 1)).astype("uint8")

    def numpy(G):
        rows = G + np.roll(G, 1, 0) + np.roll(G, -1, 0)
        around = rows + np.roll(rows, 1, 1) + np.roll(rows, -1, 1) - G
        return ((around == 3) | (around == 2) & (G == 1)).view("uint8")

    given = {"G": random(h, w, high=2, dtype="uint8")}
    return Problem([G, te.compute((h, w), cell, name="next")], numpy, given)


def census(h=720, w=1280):
    """A bit for each other pixel of a 5x5 window: whether it is darker than the centre."""
    X = pixels("X", h, w)
    places = [(a, b) for a in range(-2, 3) for b in range(-2, 3) if a or b]

    def bits(y, x):
        darker = (clamped(X, y + a, x + b) < X[y, x] for a, b in places)
        return sum(each.astype("uint32") << n for n, each in enumerate(darker))

    def numpy(X):
        padded, out = np.pad(X, 2, "edge"), np.zeros((h, w), "uint32")
        for n, (a, b) in enumerate(places):
            out |= (padded[2 + a : 2 + a + h, 2 + b : 2 + b + w] < X).astype("uint32") << n
        return out

    return Problem([X, te.compute((h, w), bits, name="bits")], numpy)


def blend(h=1080, w=1920):
    """An RGBA layer over an RGB picture."""
    top, under = pixels("top", h, w, 4), pixels("under", h, w, 3)

    def mixed(y, x, c):
        alpha = top[y, x, 3].astype("int32")
        return ((top[y, x, c] * alpha + under[y, x, c] * (255 - alpha) + 127) // 255).astype(
            "uint8"
        )

    def numpy(top, under):
        alpha = top[..., 3:].astype("uint16")
        return ((top[..., :3] * alpha + under * (255 - alpha) + 127) // 255).astype("uint8")

    return Problem([top, under, te.compute((h, w, 3), mixed, name="mixed")], numpy)


def boltzmann(h=300, w=500):
    """A step of a D2Q9 lattice on a torus: populations stream, and relax to their equilibrium."""
    F = floats("F", 9, h, w)

    def relaxed(moved):
        density = sum(moved)
        uy, ux = (
            sum(f * v[a] for f, v in zip(moved, VELOCITIES) if v[a]) / density for a in (0, 1)
        )
        rest = 1 - 1.5 * (uy * uy + ux * ux)
        for f, weight, (a, b) in zip(moved, WEIGHTS, VELOCITIES):
            along = a * uy + b * ux
            yield f + RELAXATION * (weight * density * (rest + along * (3 + 4.5 * along)) - f)

    def point(y, x):
        return tuple(
            relaxed([F[q, (y - a) % h, (x - b) % w] for q, (a, b) in enumerate(VELOCITIES)])
        )

    def numpy(F):
        return tuple(relaxed([np.roll(f, v, (0, 1)) for f, v in zip(F, VELOCITIES)]))

    return Problem([F, *te.compute((h, w), point, name="next")], numpy)


def decimate(channels=8, n=24_000, taps=63, factor=4):
    """A low-pass filter of which every fourth output is kept."""
    X, H, t = floats("X", channels, factor * (n - 1) + taps), floats("H", taps), over(taps, "t")
    Y = te.compute(
        (channels, n), lambda c, i: te.sum(X[c, factor * i + t] * H[t], axis=t), name="Y"
    )

    def numpy(X, H):
        return np.einsum(
            "cit,t->ci", np.lib.stride_tricks.sliding_window_view(X, taps, 1)[:, ::factor], H
        )

    return Problem([X, H, Y], numpy)


def mixture(n=10_000, parts=24, d=13):
    """Each point's log-likelihood under a mixture of Gaussians with diagonal covariances."""
    X, mean, scale = floats("X", n, d), floats("mean", parts, d), floats("scale", parts, d)
    bias, f, k = floats("bias", parts), over(d, "f"), over(parts, "k")
    L = te.compute(
        (n, parts),
        lambda i, k: bias[k] - 0.5 * te.sum(((X[i, f] - mean[k, f]) * scale[k, f]) ** 2, axis=f),
        name="L",
    )
    top = te.compute((n,), lambda i: te.max(L[i, k], axis=k), name="top")
    Y = te.compute(
        (n,), lambda i: top[i] + te.log(te.sum(te.exp(L[i, k] - top[i]), axis=k)), name="Y"
    )

    def numpy(X, mean, scale, bias):
        precision = scale * scale
        L = (mean * precision) @ X.T - 0.5 * precision @ (X * X).T
        L += (bias - 0.5 * (mean * mean * precision).sum(1))[:, None]
        top = L.max(0)
        return top + np.log(np.exp(L - top).sum(0))

    return Problem([X, mean, scale, bias, Y], numpy)


def warp(h=480, w=640):
    """An image sampled bilinearly where a field of optical flow points, within its edges."""
    X, flow = floats("X", h, w), floats("flow", 2, h, w)

    def sample(y, x):
        v, u = te.clip(y + flow[0, y, x], 0, h - 1), te.clip(x + flow[1, y, x], 0, w - 1)
        i, j = te.min(v.astype("int32"), h - 2), te.min(u.astype("int32"), w - 2)
        down, across = v - i.astype("float32"), u - j.astype("float32")
        upper, lower = (X[r, j] + across * (X[r, j + 1] - X[r, j]) for r in (i, i + 1))
        return upper + down * (lower - upper)

    def numpy(X, flow):
        y, x = np.indices((h, w), "float32", sparse=True)
        v, u = (y + flow[0]).clip(0, h - 1), (x + flow[1]).clip(0, w - 1)
        i, j = np.minimum(np.floor(v), h - 2), np.minimum(np.floor(u), w - 2)
        at = i.astype(np.intp) * w + j.astype(np.intp)
        a, b, c, d = (X.take(at + step) for step in (0, 1, w, w + 1))
        upper, lower = a + (u - j) * (b - a), c + (u - j) * (d - c)
        return upper + (v - i) * (lower - upper)

    given = {"flow": random(2, h, w, low=-4, high=4)}
    return Problem([X, flow, te.compute((h, w), sample, name="Y")], numpy, given)


def swiglu(rows=48, d=384, hidden=1024):
    """An RMS norm, and then two projections of which one gates the other."""
    X, gain, k = floats("X", rows, d), floats("gain", d), over(d, "k")
    G, U = floats("G", hidden, d), floats("U", hidden, d)
    N = te.compute(
        (rows, d),
        lambda i, j: X[i, j] * gain[j] / te.sqrt(te.mean(X[i, k] ** 2, axis=k) + 1e-6),
        name="N",
    )

    def gated(i, j):
        gate = te.sum(N[i, k] * G[j, k], axis=k)
        return gate * te.sigmoid(gate) * te.sum(N[i, k] * U[j, k], axis=k)

    def numpy(X, gain, G, U):
        N = X * gain / np.sqrt((X * X).mean(1, keepdims=True) + 1e-6)
        gate = N @ G.T
        return gate / (1 + np.exp(-gate)) * (N @ U.T)

    given = {"G": random(hidden, d, low=-0.1, high=0.1)}
    return Problem([X, gain, G, U, te.compute((rows, hidden), gated, name="Y")], numpy, given)


def cross_entropy(n=256, classes=3000):
    """Each row's loss, and its gradient by the logits."""
    Z, labels = floats("Z", n, classes), te.placeholder((n,), "int32", name="labels")
    c = over(classes, "c")
    top = te.compute((n,), lambda i: te.max(Z[i, c], axis=c), name="top")
    E = te.compute((n, classes), lambda i, c: te.exp(Z[i, c] - top[i]), name="E")
    total = te.compute((n,), lambda i: te.sum(E[i, c], axis=c), name="total")
    loss = te.compute((n,), lambda i: te.log(total[i]) + top[i] - Z[i, labels[i]], name="loss")
    gradient = te.compute(
        (n, classes),
        lambda i, c: E[i, c] / total[i] - (c == labels[i]).astype("float32"),
        name="gradient",
    )

    def numpy(Z, labels):
        top, own = Z.max(1), (np.arange(n), labels)
        E = np.exp(Z - top[:, None])
        total = E.sum(1)
        E /= total[:, None]
        E[own] -= 1
        return np.log(total) + top - Z[own], E

    return Problem(
        [Z, labels, loss, gradient], numpy, {"labels": random(n, high=classes, dtype="int32")}
    )


def overlap(m=700, n=1100):
    """The intersection over union of each pair of boxes, which are given by corner and size."""
    A, B = floats("A", m, 4), floats("B", n, 4)

    def ratio(a, b, least, most):
        height, width = (
            most(least(a[k] + a[k + 2], b[k] + b[k + 2]) - most(a[k], b[k]), 0) for k in (0, 1)
        )
        return height * width / (a[2] * a[3] + b[2] * b[3] - height * width)

    def pair(i, j):
        return ratio([A[i, k] for k in range(4)], [B[j, k] for k in range(4)], te.min, te.max)

    def numpy(A, B):
        return ratio(A.T[..., None], B.T.copy(), np.minimum, np.maximum)

    return Problem([A, B, te.compute((m, n), pair, name="ratio")], numpy)


def block_dct(h=720, w=1280):
    """JPEG's transform of each 8x8 block of a plane, over a table of steps."""
    X, C, Q, k = pixels("X", h, w), floats("C", 8, 8), floats("Q", 8, 8), over(8, "k")
    shape = (h // 8, w // 8, 8, 8)
    R = te.compute(
        shape,
        lambda y, x, i, v: te.sum(
            (X[8 * y + i, 8 * x + k].astype("float32") - 128) * C[v, k], axis=k
        ),
        name="R",
    )
    Y = te.compute(
        shape, lambda y, x, u, v: te.sum(C[u, k] * R[y, x, k, v], axis=k) / Q[u, v], name="Y"
    )

    def numpy(X, C, Q):
        blocks = X.reshape(h // 8, 8, w // 8, 8).swapaxes(1, 2).reshape(-1, 64) - np.float32(128)
        return (blocks @ (np.kron(C, C).T / Q.ravel())).reshape(shape)

    cosines = np.cos(np.outer(range(8), np.arange(8) + 0.5) * math.pi / 8) / 2
    cosines[0] /= 2**0.5
    given = {"C": cosines.astype("float32"), "Q": random(8, 8, low=8, high=64)}
    return Problem([X, C, Q, Y], numpy, given)


def advantages(steps=256, games=1024):
    """Reinforcement learning's estimate of each step's advantage, back from an episode's end."""
    R, V, done = (
        floats("R", steps, games),
        floats("V", steps + 1, games),
        pixels("done", steps, games),
    )

    def back(A, t, g):
        later = te.if_then_else(t < steps - 1, A[t + 1, g], 0)
        return (
            R[t, g] - V[t, g] + te.if_then_else(done[t, g] == 0, V[t + 1, g] + DISCOUNT * later, 0)
        )

    def numpy(R, V, done):
        going = (done == 0).astype("float32")
        A = R - V[:-1] + going * V[1:]
        going *= DISCOUNT
        for t in reversed(range(steps - 1)):
            A[t] += going[t] * A[t + 1]
        return A

    given = {"done": random(steps, games, high=1.05, dtype="uint8")}
    return Problem([R, V, done, te.scan((steps, games), back, "float32", name="A")], numpy, given)
