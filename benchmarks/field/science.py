"""Kernels from PolyBench and NPBench, in `te` and in NumPy."""

import numpy as np

from benchmarks.field.problem import Problem, doubles, floats, over
from tunesmith import te


def atax(m=2400, n=2600):
    """`A^T A x`."""
    A, x, i, j = doubles("A", m, n), doubles("x", n), over(m, "i"), over(n, "j")
    t = te.compute((m,), lambda i: te.sum(A[i, j] * x[j], axis=j), name="t")
    y = te.compute((n,), lambda j: te.sum(A[i, j] * t[i], axis=i), name="y")
    return Problem([A, x, y], lambda A, x: (A @ x) @ A)


def gesummv(n=2000):
    """`alpha A x + beta B x`."""
    A, B, x, j = doubles("A", n, n), doubles("B", n, n), doubles("x", n), over(n, "j")
    a = te.compute((n,), lambda i: te.sum(A[i, j] * x[j], axis=j), name="a")
    b = te.compute((n,), lambda i: te.sum(B[i, j] * x[j], axis=j), name="b")
    y = te.compute((n,), lambda i: 1.5 * a[i] + 1.2 * b[i], name="y")
    return Problem([A, B, x, y], lambda A, B, x: 1.5 * (A @ x) + 1.2 * (B @ x))


def syr2k(n=700, m=600):
    """`alpha (A B^T + B A^T) + beta C` in the lower triangle, and `C` above it."""
    A, B, C, k = doubles("A", n, m), doubles("B", n, m), doubles("C", n, n), over(m, "k")
    S = te.compute(
        (n, n), lambda i, j: te.sum(A[i, k] * B[j, k] + B[i, k] * A[j, k], axis=k), name="S"
    )
    D = te.compute(
        (n, n), lambda i, j: te.if_then_else(i < j, C[i, j], 1.5 * S[i, j] + 1.2 * C[i, j]), "D"
    )

    def numpy(A, B, C):
        P = A @ B.T
        return np.where(np.tri(n, dtype=bool), 1.5 * (P + P.T) + 1.2 * C, C)

    return Problem([A, B, C, D], numpy)


def covariance(n=1200, m=700):
    """Of `m` variables, from `n` observations."""
    X, k = doubles("X", n, m), over(n, "k")
    total = te.compute((m,), lambda j: te.sum(X[k, j], axis=k), name="total")
    D = te.compute((n, m), lambda i, j: X[i, j] - total[j] / n, name="centred")
    S = te.compute((m, m), lambda i, j: te.sum(D[k, i] * D[k, j], axis=k), name="S")
    C = te.compute((m, m), lambda i, j: S[i, j] / (n - 1), name="C")
    return Problem([X, C], lambda X: np.cov(X, rowvar=False))


def doitgen(nr=110, nq=100, n=120):
    """A matrix applied along the last axis of a tensor."""
    A, C, s = doubles("A", nr, nq, n), doubles("C", n, n), over(n, "s")
    B = te.compute(A.shape, lambda r, q, p: te.sum(A[r, q, s] * C[s, p], axis=s), name="B")
    return Problem([A, C, B], lambda A, C: np.tensordot(A, C, 1))


def heat3d(n=100, steps=10):
    """Explicit steps of the heat equation in a cube whose faces keep their values."""

    def step(U):
        def point(i, j, k):
            centre = U[i, j, k]
            change = (
                (U[i + 1, j, k] - 2 * centre + U[i - 1, j, k])
                + (U[i, j + 1, k] - 2 * centre + U[i, j - 1, k])
                + (U[i, j, k + 1] - 2 * centre + U[i, j, k - 1])
            )
            inside = te.all(*[te.all(x >= 1, x <= n - 2) for x in (i, j, k)])
            return te.if_then_else(inside, centre + 0.125 * change, centre)

        return te.compute(U.shape, point, name="heat")

    U = start = doubles("U", n, n, n)
    for _ in range(steps):
        U = step(U)

    def numpy(U):
        U, mid = U.copy(), slice(1, -1)
        for _ in range(steps):
            around = U[2:, mid, mid] + U[:-2, mid, mid] + U[mid, 2:, mid] + U[mid, :-2, mid]
            around += U[mid, mid, 2:] + U[mid, mid, :-2]
            U[mid, mid, mid] += 0.125 * (around - 6 * U[mid, mid, mid])
        return U

    return Problem([start, U], numpy)


def hdiff(ni=192, nj=192, nk=80):
    """The horizontal diffusion of a weather model: fluxes of the Laplacian, with a limiter."""
    U, C = doubles("U", ni + 4, nj + 4, nk), doubles("C", ni, nj, nk)

    def laplacian(i, j, k):
        around = U[i, j + 1, k] + U[i + 2, j + 1, k] + U[i + 1, j, k] + U[i + 1, j + 2, k]
        return 4 * U[i + 1, j + 1, k] - around

    def flux_i(i, j, k):
        flux = L[i + 1, j + 1, k] - L[i, j + 1, k]
        return te.if_then_else(flux * (U[i + 2, j + 2, k] - U[i + 1, j + 2, k]) > 0, 0, flux)

    def flux_j(i, j, k):
        flux = L[i + 1, j + 1, k] - L[i + 1, j, k]
        return te.if_then_else(flux * (U[i + 2, j + 2, k] - U[i + 2, j + 1, k]) > 0, 0, flux)

    def diffused(i, j, k):
        outflow = F[i + 1, j, k] - F[i, j, k] + G[i, j + 1, k] - G[i, j, k]
        return U[i + 2, j + 2, k] - C[i, j, k] * outflow

    L = te.compute((ni + 2, nj + 2, nk), laplacian, name="L")
    F = te.compute((ni + 1, nj, nk), flux_i, name="F")
    G = te.compute((ni, nj + 1, nk), flux_j, name="G")

    def numpy(U, C):
        L = 4 * U[1:-1, 1:-1] - (U[:-2, 1:-1] + U[2:, 1:-1] + U[1:-1, :-2] + U[1:-1, 2:])
        F, G = np.diff(L[:, 1:-1], axis=0), np.diff(L[1:-1], axis=1)
        F = np.where(F * np.diff(U[1:-1, 2:-2], axis=0) > 0, 0, F)
        G = np.where(G * np.diff(U[2:-2, 1:-1], axis=1) > 0, 0, G)
        return U[2:-2, 2:-2] - C * (np.diff(F, axis=0) + np.diff(G, axis=1))

    return Problem([U, C, te.compute(C.shape, diffused, name="V")], numpy)


def fft(batch=4096, n=256):
    """Stockham's radix-2 Fourier transform of each row. Complex numbers are pairs."""
    W = doubles("W", n, 2)

    def merge(X, span):
        def point(b, j, part):
            i, root = j // (2 * span) * span + j % span, j % (2 * span) * (n // (2 * span))
            re, im = X[b, i + n // 2, 0], X[b, i + n // 2, 1]
            real, imaginary = W[root, 0] * re - W[root, 1] * im, W[root, 0] * im + W[root, 1] * re
            return X[b, i, part] + te.if_then_else(part == 0, real, imaginary)

        return te.compute(X.shape, point, name=f"span{span}")

    X = signal = doubles("X", batch, n, 2)
    for level in range(n.bit_length() - 1):
        X = merge(X, 2**level)

    def numpy(X, _):
        return np.fft.fft(X.view(complex)[..., 0]).view(float).reshape(X.shape)

    roots = np.exp(-2j * np.pi * np.arange(n) / n).view(float).reshape(n, 2)
    return Problem([signal, W, X], numpy, {"W": roots})


def softmax(batch=16, heads=16, n=128):
    """Along the last axis of a transformer's scores."""
    X, k, rows = floats("X", batch, heads, n, n), over(n, "k"), (batch, heads, n)
    top = te.compute(rows, lambda b, h, i: te.max(X[b, h, i, k], axis=k), name="top")
    E = te.compute(X.shape, lambda b, h, i, j: te.exp(X[b, h, i, j] - top[b, h, i]), name="E")
    total = te.compute(rows, lambda b, h, i: te.sum(E[b, h, i, k], axis=k), name="total")
    Y = te.compute(X.shape, lambda b, h, i, j: E[b, h, i, j] / total[b, h, i], name="Y")

    def numpy(X):
        E = np.exp(X - X.max(-1, keepdims=True))
        return E / E.sum(-1, keepdims=True)

    return Problem([X, Y], numpy)
