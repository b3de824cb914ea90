"""PolyBench's products and solvers that the other parts lack, in `te` and in NumPy."""

import numpy as np

from benchmarks.field.problem import Problem, doubles, over
from tunesmith import te


def _product(A, B, name):
    k = over(A.shape[1], "k")
    return te.compute(
        (A.shape[0], B.shape[1]), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name=name
    )


def _dominant(n):
    """A symmetric matrix whose diagonal outweighs the rest, so that no pivots are needed."""
    entries = np.random.default_rng(1).random((n, n))
    return entries + entries.T + n * np.eye(n)


def gemm(m=600, n=700, k=800):
    """`alpha A B + beta C`."""
    A, B, C = doubles("A", m, k), doubles("B", k, n), doubles("C", m, n)
    P = _product(A, B, "P")
    D = te.compute((m, n), lambda i, j: 1.5 * P[i, j] + 1.2 * C[i, j], name="D")
    return Problem([A, B, C, D], lambda A, B, C: 1.5 * (A @ B) + 1.2 * C)


def two_mm(m=400, n=450, k=550, p=600):
    """`alpha A B C + beta D`."""
    A, B, C, D = doubles("A", m, k), doubles("B", k, n), doubles("C", n, p), doubles("D", m, p)
    P = _product(_product(A, B, "AB"), C, "ABC")
    E = te.compute((m, p), lambda i, j: 1.5 * P[i, j] + 1.2 * D[i, j], name="E")
    return Problem([A, B, C, D, E], lambda A, B, C, D: 1.5 * (A @ B @ C) + 1.2 * D)


def three_mm(m=400, n=450, k=500, p=550, q=600):
    """`(A B) (C D)`."""
    A, B, C, D = doubles("A", m, k), doubles("B", k, n), doubles("C", n, q), doubles("D", q, p)
    G = _product(_product(A, B, "E"), _product(C, D, "F"), "G")
    return Problem([A, B, C, D, G], lambda A, B, C, D: (A @ B) @ (C @ D))


def gemver(n=2000):
    """`B = A + u v^T + p q^T`, `x = beta B^T y + z` and `w = alpha B x`."""
    A, k = doubles("A", n, n), over(n, "k")
    u, v, p, q, y, z = (doubles(name, n) for name in "uvpqyz")
    B = te.compute((n, n), lambda i, j: A[i, j] + u[i] * v[j] + p[i] * q[j], name="B")
    x = te.compute((n,), lambda i: 1.2 * te.sum(B[k, i] * y[k], axis=k) + z[i], name="x")
    w = te.compute((n,), lambda i: 1.5 * te.sum(B[i, k] * x[k], axis=k), name="w")

    def numpy(A, u, v, p, q, y, z):
        B = A + np.stack([u, p], 1) @ np.stack([v, q])
        x = 1.2 * (y @ B) + z
        return B, x, 1.5 * (B @ x)

    return Problem([A, u, v, p, q, y, z, B, x, w], numpy)


def mvt(n=2400):
    """`a + A x` and `b + A^T y`."""
    A, k = doubles("A", n, n), over(n, "k")
    a, b, x, y = (doubles(name, n) for name in "abxy")
    c = te.compute((n,), lambda i: a[i] + te.sum(A[i, k] * x[k], axis=k), name="c")
    d = te.compute((n,), lambda i: b[i] + te.sum(A[k, i] * y[k], axis=k), name="d")
    return Problem([A, a, b, x, y, c, d], lambda A, a, b, x, y: (a + A @ x, b + y @ A))


def syrk(n=800, m=700):
    """`alpha A A^T + beta C` in the lower triangle, and `C` above it."""
    A, C, k = doubles("A", n, m), doubles("C", n, n), over(m, "k")

    def point(i, j):
        total = te.sum(A[i, k] * A[j, k], axis=k)
        return te.if_then_else(j <= i, 1.5 * total + 1.2 * C[i, j], C[i, j])

    def numpy(A, C):
        return np.where(np.tri(n, dtype=bool), 1.5 * (A @ A.T) + 1.2 * C, C)

    return Problem([A, C, te.compute((n, n), point, name="D")], numpy)


def trmm(m=700, n=800):
    """`alpha L^T B`, where `L` has ones on its diagonal and `A` below it."""
    A, B = doubles("A", m, m), doubles("B", m, n)

    def point(i, j):
        k = te.reduce_axis((i + 1, m))
        return 1.5 * (B[i, j] + te.sum(A[k, i] * B[k, j], axis=k))

    C = te.compute((m, n), point, name="C")
    return Problem([A, B, C], lambda A, B: 1.5 * (B + np.tril(A, -1).T @ B))


def cholesky(n=1000):
    """The lower triangle `L` with `L L^T = A`."""
    A = doubles("A", n, n)

    def point(L, i, j):
        k = te.reduce_axis((0, j))
        rest = A[i, j] - te.sum(L[i, k] * L[j, k], axis=k)
        return te.if_then_else(j > i, 0, te.if_then_else(j < i, rest / L[j, j], te.sqrt(rest)))

    L = te.scan((n, n), point, "float64", name="L")
    return Problem([A, L], np.linalg.cholesky, {"A": _dominant(n)})


def _factors(A):
    def point(F, i, j):
        k = te.reduce_axis((0, te.min(i, j)))
        rest = A[i, j] - te.sum(F[i, k] * F[k, j], axis=k)
        return te.if_then_else(j < i, rest / F[j, j], rest)

    return te.scan(A.shape, point, "float64", name="F")


def _numpy_factors(A):
    F = A.copy()
    for k in range(len(F)):
        F[k, k:] -= F[k, :k] @ F[:k, k:]
        F[k + 1 :, k] = (F[k + 1 :, k] - F[k + 1 :, :k] @ F[:k, k]) / F[k, k]
    return F


def lu(n=700):
    """`L U = A` with no pivots, in one matrix. The diagonal of `L` is all ones."""
    A = doubles("A", n, n)
    return Problem([A, _factors(A)], _numpy_factors, {"A": _dominant(n)})


def ludcmp(n=700):
    """The `x` with `A x = b`, by way of `L U = A`."""
    A, b = doubles("A", n, n), doubles("b", n)
    F = _factors(A)

    def forward(y, i):
        k = te.reduce_axis((0, i))
        return b[i] - te.sum(F[i, k] * y[k], axis=k)

    def backward(x, i):
        k = te.reduce_axis((i + 1, n))
        return (y[i] - te.sum(F[i, k] * x[k], axis=k)) / F[i, i]

    y = te.scan((n,), forward, "float64", name="y")
    x = te.scan((n,), backward, "float64", name="x")
    return Problem([A, b, x], np.linalg.solve, {"A": _dominant(n)})


def trisolv(n=3000):
    """The `x` with `L x = b`, for a lower triangle `L`."""
    L, b = doubles("L", n, n), doubles("b", n)

    def point(x, i):
        k = te.reduce_axis((0, i))
        return (b[i] - te.sum(L[i, k] * x[k], axis=k)) / L[i, i]

    def numpy(L, b):
        x = np.empty(n)
        for i in range(n):
            x[i] = (b[i] - L[i, :i] @ x[:i]) / L[i, i]
        return x

    return Problem([L, b, te.scan((n,), point, "float64", name="x")], numpy, {"L": _dominant(n)})


def durbin(n=4000):
    """The `y` with `T y = -r`, where `T` is the Toeplitz matrix of 1 and then `r`."""
    r = doubles("r", n)

    def step(k, y, beta):
        m = te.reduce_axis((0, k))
        alpha = te.compute((), lambda: -(r[k] + te.sum(r[k - m - 1] * y[m], axis=m)) / beta)

        def point(i):
            later = te.if_then_else(i == k, alpha, 0)
            return te.if_then_else(i < k, y[i] + alpha * y[k - i - 1], later)

        return te.compute((n,), point, "y"), te.compute((), lambda: (1 - alpha * alpha) * beta)

    zeros = te.compute((n,), lambda i: te.const(0, "float64"), name="zeros")
    y, _ = te.iterate(n, (zeros, te.compute((), lambda: te.const(1, "float64"))), step)

    def numpy(r):
        y, beta = np.zeros(n), 1.0
        for k in range(n):
            y[k] = alpha = -(r[k] + r[:k][::-1] @ y[:k]) / beta
            y[:k] += alpha * y[:k][::-1]
            beta *= 1 - alpha * alpha
        return y

    return Problem([r, y], numpy, {"r": 0.5 / np.arange(2, n + 2)})


def gramschmidt(m=400, n=300):
    """`Q R = A`, by the modified Gram-Schmidt process."""
    A, p = doubles("A", m, n), over(m, "p")

    def step(k, Q, R):
        norm = te.compute((), lambda: te.sqrt(te.sum(Q[p, k] * Q[p, k], axis=p)), name="norm")
        q = te.compute((m,), lambda i: Q[i, k] / norm, name="q")
        r = te.compute((n,), lambda j: te.sum(q[p] * Q[p, j], axis=p, where=j >= k), name="r")

        def point(i, j):
            changed = te.if_then_else(j > k, Q[i, j] - q[i] * r[j], q[i])
            return te.if_then_else(j < k, Q[i, j], changed)

        rows = te.compute((n, n), lambda i, j: te.if_then_else(i == k, r[j], R[i, j]), name="R")
        return te.compute((m, n), point, name="Q"), rows

    zeros = te.compute((n, n), lambda i, j: te.const(0, "float64"), name="zeros")

    def numpy(A):
        Q, R = A.T.copy(), np.zeros((n, n))
        for k in range(n):
            R[k, k] = np.sqrt(Q[k] @ Q[k])
            Q[k] /= R[k, k]
            R[k, k + 1 :] = Q[k + 1 :] @ Q[k]
            Q[k + 1 :] -= np.outer(R[k, k + 1 :], Q[k])
        return Q.T, R

    return Problem([A, *te.iterate(n, (A, zeros), step)], numpy)
