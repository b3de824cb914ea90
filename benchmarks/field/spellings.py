"""Five ways to write each of four computations, timed with no trials. Each should be as fast."""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np

import tunesmith as ts
from benchmarks import arrays, timing
from benchmarks.field.problem import Problem, clamped, doubles, floats, mismatch, over, pixels
from tunesmith import te


def softmax(m=1024, n=512):
    X, k = floats("X", m, n), over(n, "k")
    top = te.compute((m,), lambda i: te.max(X[i, k], axis=k))

    def rows(term):
        return te.compute((m,), lambda i: te.sum(term(i, k), axis=k))

    def staged():
        E = te.compute(X.shape, lambda i, j: te.exp(X[i, j] - top[i]))
        total = rows(lambda i, j: E[i, j])
        return te.compute(X.shape, lambda i, j: E[i, j] / total[i])

    def exp_twice():
        total = rows(lambda i, j: te.exp(X[i, j] - top[i]))
        return te.compute(X.shape, lambda i, j: te.exp(X[i, j] - top[i]) / total[i])

    def shifted_stage():
        D = te.compute(X.shape, lambda i, j: X[i, j] - top[i])
        total = rows(lambda i, j: te.exp(D[i, j]))
        return te.compute(X.shape, lambda i, j: te.exp(D[i, j]) / total[i])

    def reciprocal():
        total = rows(lambda i, j: te.exp(X[i, j] - top[i]))
        share = te.compute((m,), lambda i: 1 / total[i])
        return te.compute(X.shape, lambda i, j: share[i] * te.exp(X[i, j] - top[i]))

    def kept_axes():
        peak = te.compute((m, 1), lambda i, _: te.max(X[i, k], axis=k))
        wide = te.compute(X.shape, lambda i, j: peak[i, 0])
        E = te.compute(X.shape, lambda i, j: te.exp(X[i, j] - wide[i, j]))
        total = te.compute((m, 1), lambda i, _: te.sum(E[i, k], axis=k))
        return te.compute(X.shape, lambda i, j: E[i, j] / total[i, 0])

    def numpy(X):
        E = np.exp(X - X.max(1, keepdims=True))
        return E / E.sum(1, keepdims=True)

    return _problems([X], numpy, staged, exp_twice, shifted_stage, reciprocal, kept_axes)


def layer_norm(m=1024, n=768):
    X, scale, shift, k = floats("X", m, n), floats("scale", n), floats("shift", n), over(n, "k")

    def rows(term):
        return te.compute((m,), lambda i: te.sum(term(i, k), axis=k))

    def output(normal):
        return te.compute(X.shape, lambda i, j: normal(i, j) * scale[j] + shift[j])

    total = rows(lambda i, j: X[i, j])

    def staged():
        mean = te.compute((m,), lambda i: total[i] / n)
        squares = rows(lambda i, j: (X[i, j] - mean[i]) ** 2)
        gain = te.compute((m,), lambda i: te.rsqrt(squares[i] / n + 1e-5))
        return output(lambda i, j: (X[i, j] - mean[i]) * gain[i])

    def written_out():
        squares = rows(lambda i, j: (X[i, j] - total[i] / n) * (X[i, j] - total[i] / n))
        return output(lambda i, j: (X[i, j] - total[i] / n) * te.rsqrt(squares[i] / n + 1e-5))

    def centred_stage():
        D = te.compute(X.shape, lambda i, j: X[i, j] - total[i] / n)
        squares = rows(lambda i, j: D[i, j] * D[i, j])
        return output(lambda i, j: D[i, j] / te.sqrt(squares[i] / n + 1e-5))

    def moments():
        squares = rows(lambda i, j: X[i, j] * X[i, j])
        variance = te.compute((m,), lambda i: squares[i] / n - (total[i] / n) ** 2)
        return output(lambda i, j: (X[i, j] - total[i] / n) / te.sqrt(variance[i] + 1e-5))

    def stage_for_each_step():
        mean = te.compute((m,), lambda i: total[i] / n)
        D = te.compute(X.shape, lambda i, j: X[i, j] - mean[i])
        Q = te.compute(X.shape, lambda i, j: D[i, j] ** 2)
        squares = rows(lambda i, j: Q[i, j])
        deviation = te.compute((m,), lambda i: te.sqrt(squares[i] / n + 1e-5))
        N = te.compute(X.shape, lambda i, j: D[i, j] / deviation[i])
        return output(lambda i, j: N[i, j])

    def numpy(X, scale, shift):
        return (X - X.mean(1)[:, None]) / np.sqrt(X.var(1)[:, None] + 1e-5) * scale + shift

    ways = staged, written_out, centred_stage, moments, stage_for_each_step
    return _problems([X, scale, shift], numpy, *ways)


def nbody(n=2000):
    P, mass, j, axis = doubles("P", n, 3), doubles("mass", n), over(n, "j"), over(3, "axis")

    def pull(j, squared):
        return mass[j] / ((squared + 0.01) * te.sqrt(squared + 0.01))

    def term(i, c):
        return (P[j, c] - P[i, c]) * pull(j, sum((P[j, d] - P[i, d]) ** 2 for d in range(3)))

    def stacked(x, y, z):
        choose = te.if_then_else
        return te.compute(P.shape, lambda i, c: choose(c == 0, x[i], choose(c == 1, y[i], z[i])))

    def one_sum():
        return te.compute(P.shape, lambda i, c: te.sum(term(i, c), axis=j))

    def three_sums():
        def component(c):
            return te.compute((n,), lambda i: te.sum(term(i, c), axis=j))

        return stacked(*map(component, range(3)))

    def tuple_sum():
        add = te.comm_reducer(
            lambda a, b: tuple(x + y for x, y in zip(a, b)), lambda *types: (0,) * len(types)
        )
        return stacked(*te.compute((n,), lambda i: add([term(i, c) for c in range(3)], axis=j)))

    def distances():
        R = te.compute((n, n), lambda i, j: te.sum((P[j, axis] - P[i, axis]) ** 2, axis=axis))
        return te.compute(
            P.shape, lambda i, c: te.sum((P[j, c] - P[i, c]) * pull(j, R[i, j]), axis=j)
        )

    def stage_for_each_step():
        D = te.compute((n, n, 3), lambda i, j, c: P[j, c] - P[i, c])
        R = te.compute((n, n), lambda i, j: te.sum(D[i, j, axis] ** 2, axis=axis))
        W = te.compute((n, n), lambda i, j: pull(j, R[i, j]))
        return te.compute(P.shape, lambda i, c: te.sum(D[i, j, c] * W[i, j], axis=j))

    def numpy(P, mass):
        D = P - P[:, None]
        return np.einsum("ijc,ij->ic", D, mass * (np.square(D).sum(2) + 0.01) ** -1.5)

    ways = one_sum, three_sums, tuple_sum, distances, stage_for_each_step
    return _problems([P, mass], numpy, *ways)


def rgb_blur(h=1080, w=1920):
    """The mean of 3x3 bytes, with the edge repeated."""
    image, k, dy, dx = pixels("image", h, w, 3), over(3, "k"), over(3, "dy"), over(3, "dx")

    def at(X, y, x, c):
        return clamped(X, y, x, c).astype("int16")

    def stage(function):
        return te.compute(image.shape, function)

    def output(total):
        return stage(lambda y, x, c: ((total(y, x, c) + 4) // 9).astype("uint8"))

    def two_sums():
        V = stage(lambda y, x, c: te.sum(at(image, y + k - 1, x, c), axis=k, dtype="int16"))
        S = stage(lambda y, x, c: te.sum(at(V, y, x + k - 1, c), axis=k, dtype="int16"))
        return output(lambda *i: S[i])

    def two_stencils():
        V = stage(lambda y, x, c: sum(at(image, y + d, x, c) for d in (-1, 0, 1)))
        return output(lambda y, x, c: sum(at(V, y, x + d, c) for d in (-1, 0, 1)))

    def rows_first():
        H = stage(lambda y, x, c: te.sum(at(image, y, x + k - 1, c), axis=k, dtype="int16"))
        return output(lambda y, x, c: sum(at(H, y + d, x, c) for d in (-1, 0, 1)))

    def one_window():
        def total(y, x, c):
            return te.sum(at(image, y + dy - 1, x + dx - 1, c), axis=[dy, dx], dtype="int16")

        S = stage(total)
        return output(lambda *i: S[i])

    def padded_stage():
        E = te.compute((h + 2, w + 2, 3), lambda y, x, c: clamped(image, y - 1, x - 1, c))
        V = te.compute((h, w + 2, 3), lambda y, x, c: te.sum(E[y + k, x, c], axis=k, dtype="int16"))
        return output(lambda y, x, c: V[y, x, c] + V[y, x + 1, c] + V[y, x + 2, c])

    def numpy(image):
        E = np.pad(image.astype("int16"), [(1, 1), (1, 1), (0, 0)], "edge")
        return ((sum(E[y : y + h, x : x + w] for y, x in np.ndindex(3, 3)) + 4) // 9).astype(
            "uint8"
        )

    return _problems([image], numpy, two_sums, two_stencils, rows_first, one_window, padded_stage)


def _problems(inputs, numpy: Callable, *ways: Callable) -> dict[str, Problem]:
    return {way.__name__: Problem([*inputs, way()], numpy) for way in ways}


# Each computation, and small sizes to test it at
SPELT = {softmax: (5, 37), layer_norm: (5, 37), nbody: (21,), rgb_blur: (6, 40)}


def race(problems: dict[str, Problem], rounds: int) -> dict[str, float]:
    """The seconds of each spelling's default kernel, timed by turns on the same arrays."""
    first = next(iter(problems.values()))
    inputs, (buffer,) = first.inputs(), first.workload.outputs
    out, expected, calls = arrays.empty(buffer.shape, buffer.dtype), first.expected(inputs), {}
    for name, problem in problems.items():
        calls[name] = partial(ts.compile(problem.workload, database=None), *inputs, out=out)
        if fault := mismatch([calls[name]()], expected):
            raise SystemExit(f"{name} differs from NumPy: {fault}")
    seconds = timing.alternate({n: partial(timing.burst, c) for n, c in calls.items()}, rounds)
    return {name: float(np.median(each)) for name, each in seconds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[each.__name__ for each in SPELT])
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    for define in SPELT:
        if not options.only or define.__name__ in options.only:
            seconds = race(define(), options.rounds)
            for name, each in seconds.items():
                ratio = each / min(seconds.values())
                print(f"{define.__name__:12}{name:22}{each * 1e3:8.3f} ms {ratio:6.2f} of the best")


if __name__ == "__main__":
    main()
