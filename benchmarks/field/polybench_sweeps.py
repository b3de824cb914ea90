"""PolyBench's filters, dynamic programmes and stencils that the other parts lack."""

import numpy as np

from benchmarks.field.problem import Problem, doubles, floats
from tunesmith import te

# Deriche's smoothing filter: the gains of two inputs each way, and of the last two outputs
_DECAY = float(np.exp(-0.25))
_GAIN = (1 - _DECAY) ** 2 / (1 + 0.5 * _DECAY - _DECAY**2)
CAUSAL = _GAIN, -0.75 * _GAIN * _DECAY
ANTICAUSAL = 1.25 * _GAIN * _DECAY, -_GAIN * _DECAY**2
FEEDBACK = 2 * _DECAY, -(_DECAY**2)
# The diffusion numbers of the two directions of `adi`
DIFFUSION = 0.8, 0.4


def _inside(n, *index):
    return te.all(*[te.all(x >= 1, x <= n - 2) for x in index])


def _moved(index, axis, by):
    return tuple(x + by * (n == axis) for n, x in enumerate(index))


def deriche(h=1080, w=1920):
    """A recursive blur: both ways along the rows, and then along the columns."""

    def smooth(X, axis):
        def at(T, index, by):
            place = _moved(index, axis, by)
            return te.if_then_else(
                te.all(place[axis] >= 0, place[axis] < X.shape[axis]), T[place], 0
            )

        def sweep(gains, offsets, way):
            def point(Y, *index):
                new = gains[0] * at(X, index, offsets[0]) + gains[1] * at(X, index, offsets[1])
                return new + FEEDBACK[0] * at(Y, index, way) + FEEDBACK[1] * at(Y, index, 2 * way)

            return te.scan(X.shape, point, name="sweep")

        ahead, back = sweep(CAUSAL, (0, -1), -1), sweep(ANTICAUSAL, (1, 2), 1)
        return te.compute(X.shape, lambda i, j: ahead[i, j] + back[i, j], name="smooth")

    def numpy_columns(X):
        P = np.pad(X, ((2, 2), (0, 0)))
        ahead, back = np.zeros_like(P), np.zeros_like(P)
        ahead[2:-2] = CAUSAL[0] * X + CAUSAL[1] * P[1:-3]
        back[2:-2] = ANTICAUSAL[0] * P[3:-1] + ANTICAUSAL[1] * P[4:]
        for Y in (ahead, back[::-1]):
            for i in range(2, len(P) - 2):
                Y[i] += FEEDBACK[0] * Y[i - 1] + FEEDBACK[1] * Y[i - 2]
        return (ahead + back)[2:-2]

    X = floats("X", h, w)
    return Problem(
        [X, smooth(smooth(X, 1), 0)], lambda X: numpy_columns(numpy_columns(X.T.copy()).T.copy())
    )


def floyd_warshall(n=500):
    """The shortest paths between all pairs of nodes."""

    def step(k, D):
        return te.compute((n, n), lambda i, j: te.min(D[i, j], D[i, k] + D[k, j]), name="paths")

    def numpy(D):
        D = D.copy()
        for k in range(n):
            np.minimum(D, D[:, k, None] + D[k], out=D)
        return D

    D = te.placeholder((n, n), "int32", name="D")
    lengths = np.random.default_rng(1).integers(1, 1000, (n, n), "int32")
    return Problem([D, te.iterate(n, D, step)], numpy, {"D": lengths})


def nussinov(n=700):
    """For each stretch of an RNA strand, the most pairs of bases that do not cross."""
    S = te.placeholder((n,), "int32", name="S")

    def point(T, i, j):
        k = te.reduce_axis((i, j))
        paired = T[i + 1, j - 1] + te.all(i < j - 1, S[i] + S[j] == 3)
        return te.if_then_else(i < j, te.max(paired, te.max(T[i, k] + T[k + 1, j], axis=k)), 0)

    def numpy(S):
        starts, ends = np.zeros((2, n, n), "int32")  # by one end and the length
        for d in range(1, n):
            best = (starts[: n - d, :d] + ends[d:, :d][:, ::-1]).max(1)
            if d > 1:
                best = np.maximum(best, starts[1 : n - d + 1, d - 2] + (S[:-d] + S[d:] == 3))
            starts[: n - d, d] = ends[d:, d] = best
        i, j = np.indices((n, n))
        return starts[i, np.maximum(j - i, 0)]

    bases = np.random.default_rng(1).integers(0, 4, n, "int32")
    return Problem([S, te.scan((n, n), point, "int32", name="T")], numpy, {"S": bases})


def adi(n=500, steps=20):
    """The heat equation by alternating directions, with edges of 1. Each line is tridiagonal."""

    def implicit(U, axis):
        own, other = DIFFUSION[axis], DIFFUSION[1 - axis]

        def eliminate(PQ, *at):
            p, q = (T[_moved(at, axis, -1)] for T in PQ)
            beside = U[_moved(at, 1 - axis, -1)] + U[_moved(at, 1 - axis, 1)]
            known, pivot = (1 - 2 * other) * U[at] + other * beside, 1 + 2 * own - own * p
            values = (own / pivot, 0), ((known + own * q) / pivot, 1)
            return tuple(te.if_then_else(_inside(n, *at), *pair) for pair in values)

        def substitute(V, *at):
            return te.if_then_else(_inside(n, *at), P[at] * V[_moved(at, axis, 1)] + Q[at], 1)

        P, Q = te.scan((n, n), eliminate, ("float64", "float64"), name="PQ")
        return te.scan((n, n), substitute, "float64", name="V")

    def numpy_columns(U, own, other):
        p, V = np.zeros(n), np.ones((n, n))
        known = (1 - 2 * other) * U[:, 1:-1] + other * (U[:, :-2] + U[:, 2:])
        for i in range(1, n - 1):
            pivot = 1 + 2 * own - own * p[i - 1]
            p[i], V[i, 1:-1] = own / pivot, (known[i] + own * V[i - 1, 1:-1]) / pivot
        for i in range(n - 2, 0, -1):
            V[i, 1:-1] += p[i] * V[i + 1, 1:-1]
        return V

    def numpy(U):
        for _ in range(steps):
            U = numpy_columns(numpy_columns(U, *DIFFUSION).T.copy(), *DIFFUSION[::-1]).T.copy()
        return U

    U = doubles("U", n, n)
    return Problem([U, te.iterate(steps, U, lambda t, U: implicit(implicit(U, 0), 1))], numpy)


def fdtd2d(m=800, n=1000, steps=20):
    """An electric and a magnetic field in a plane, which a source drives along one edge."""

    def step(t, Ex, Ey, Hz):
        def ex(i, j):
            return te.if_then_else(j > 0, Ex[i, j] - 0.5 * (Hz[i, j] - Hz[i, j - 1]), Ex[i, j])

        def ey(i, j):
            return te.if_then_else(i > 0, Ey[i, j] - 0.5 * (Hz[i, j] - Hz[i - 1, j]), source[t])

        def hz(i, j):
            curl = X[i, j + 1] - X[i, j] + Y[i + 1, j] - Y[i, j]
            return te.if_then_else(te.all(i < m - 1, j < n - 1), Hz[i, j] - 0.7 * curl, Hz[i, j])

        X, Y = te.compute((m, n), ex, name="ex"), te.compute((m, n), ey, name="ey")
        return X, Y, te.compute((m, n), hz, name="hz")

    def numpy(source, *fields):
        Ex, Ey, Hz = (field.copy() for field in fields)
        for t in range(steps):
            Ey[0] = source[t]
            Ey[1:] -= 0.5 * (Hz[1:] - Hz[:-1])
            Ex[:, 1:] -= 0.5 * (Hz[:, 1:] - Hz[:, :-1])
            Hz[:-1, :-1] -= 0.7 * (Ex[:-1, 1:] - Ex[:-1, :-1] + Ey[1:, :-1] - Ey[:-1, :-1])
        return Ex, Ey, Hz

    source, fields = doubles("source", steps), [doubles(x, m, n) for x in ("Ex", "Ey", "Hz")]
    return Problem([source, *fields, *te.iterate(steps, fields, step)], numpy)


def jacobi2d(n=1300, steps=40):
    """Each inner point becomes the mean of itself and its four neighbours."""

    def step(t, A):
        def point(i, j):
            total = A[i, j] + A[i, j - 1] + A[i, j + 1] + A[i + 1, j] + A[i - 1, j]
            return te.if_then_else(_inside(n, i, j), 0.2 * total, A[i, j])

        return te.compute((n, n), point, name="mean")

    def numpy(A):
        A = A.copy()
        for _ in range(steps):
            inner = A[1:-1, 1:-1]
            inner[:] = 0.2 * (inner + A[1:-1, :-2] + A[1:-1, 2:] + A[2:, 1:-1] + A[:-2, 1:-1])
        return A

    A = doubles("A", n, n)
    return Problem([A, te.iterate(steps, A, step)], numpy)


def seidel2d(n=500, steps=20):
    """Each inner point in turn becomes the mean of nine, of which four are already new."""
    offsets = [(a, b) for a in (-1, 0, 1) for b in (-1, 0, 1)]

    def step(t, A):
        def point(B, i, j):
            total = sum((B if (a, b) < (0, 0) else A)[i + a, j + b] for a, b in offsets)
            return te.if_then_else(_inside(n, i, j), total / 9, A[i, j])

        return te.scan((n, n), point, "float64", name="sweep")

    def numpy(A):
        flat = A.flatten()
        for _ in range(steps):
            for front in range(3, 3 * n - 5):  # Points with the same 2 i + j are independent.
                first, last = max(1, (front - n + 3) // 2), min(n - 2, (front - 1) // 2)
                start, stop = first * (n - 2) + front, last * (n - 2) + front + 1
                lines = [flat[start + a * n + b : stop + a * n + b : n - 2] for a, b in offsets]
                lines[4][:] = sum(lines) / 9
        return flat.reshape(n, n)

    A = doubles("A", n, n)
    return Problem([A, te.iterate(steps, A, step)], numpy)
