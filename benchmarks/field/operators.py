"""Attention beside PyTorch, Winograd beside our direct convolution, and compiling long chains."""

import argparse
import statistics
import time
from functools import partial

import numpy as np

import tunesmith as ts
from benchmarks import arrays, timing
from benchmarks.field.problem import doubles, floats, mismatch, over
from benchmarks.field.race import burst
from tunesmith import ops, te

RESNET = ((56, 64), (28, 128), (14, 256), (7, 512))  # the size and the channels of its 3x3 layers


def compare(name: str, ours, theirs, is_peer: bool, rounds: int, note: str = "") -> float:
    """Prints and returns our speed over theirs, as the median of the rounds' ratios."""
    if fault := mismatch([ours().copy()], [np.asarray(theirs())]):
        raise SystemExit(f"{name}: {fault}")
    bursts = {"ours": partial(burst, ours, False), "theirs": partial(burst, theirs, is_peer)}
    mine, other = map(np.array, timing.alternate(bursts, rounds).values())
    ratio = float(np.median(other / mine))
    times = f"{np.median(mine) * 1e3:8.3f} ms against {np.median(other) * 1e3:8.3f} ms"
    print(f"{name:26}{times}{ratio:6.2f}x  {note}", flush=True)
    return ratio


def normal(workload: ts.Workload) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    return [arrays.aligned(rng.standard_normal(b.shape, b.dtype)) for b in workload.inputs]


def attention(rounds: int) -> list[float]:
    import torch

    ratios = []
    for length in (128, 512, 2048):
        for causal in (False, True):
            workload = ops.attention(1, 12, length, length, 64, causal=causal)
            kernel, inputs = ts.compile(workload, database=None), normal(workload)
            ours = partial(kernel, *inputs, out=arrays.empty(inputs[0].shape))
            attend = torch.nn.functional.scaled_dot_product_attention
            theirs = partial(attend, *map(torch.from_numpy, inputs), is_causal=causal)
            name, scratch = f"attention {length}{' causal' * causal}", kernel.workspace_bytes / 1e6
            ratios.append(compare(name, ours, theirs, True, rounds, f"{scratch:.1f} MB of scratch"))
    return ratios


def winograd(rounds: int) -> list[float]:
    """Both have their weights bound, so the direct one's are packed ahead too."""
    ratios = []
    for size, channels in RESNET:
        sizes = (1, size, size, channels, channels, 3)
        workloads = ops.conv2d_winograd(*sizes, padding=1), direct(size, channels)
        x, w = normal(workloads[0])
        kernels = (ts.compile(each, database=None).bind({"W": w}) for each in workloads)
        calls = [partial(kernel, x, out=arrays.empty(x.shape)) for kernel in kernels]
        ratios.append(compare(f"winograd {size}x{size}x{channels}", *calls, False, rounds))
    return ratios


def direct(size: int, channels: int) -> ts.Workload:
    """`ops.conv2d`, with constant weights."""
    data = ops.conv2d(1, size, size, channels, channels, 3, padding=1).as_json()
    next(buffer for buffer in data["buffers"] if buffer["name"] == "W")["constant"] = True
    return ts.Workload.from_json(data)


def stencils(count: int, n: int = 1300) -> ts.Workload:
    def step(X):
        def point(i, j):
            around = X[i, j] + X[i - 1, j] + X[i + 1, j] + X[i, j - 1] + X[i, j + 1]
            return te.if_then_else(te.all(i > 0, i < n - 1, j > 0, j < n - 1), around / 5, X[i, j])

        return te.compute(X.shape, point)

    X = start = doubles("X", n, n)
    for _ in range(count):
        X = step(X)
    return ts.Workload([start, X])


def matmuls(count: int, n: int = 256) -> ts.Workload:
    def step(X, W):
        return te.compute(X.shape, lambda i, j: te.sum(X[i, k] * W[k, j], axis=k))

    k, inputs = over(n, "k"), [floats(f"W{number}", n, n) for number in range(count + 1)]
    X = inputs[0]
    for W in inputs[1:]:
        X = step(X, W)
    return ts.Workload([*inputs, X])


def chains() -> None:
    for define in (stencils, matmuls):
        for count in (50, 500):
            workload, start = define(count), time.perf_counter()
            scratch = ts.compile(workload, database=None).workspace_bytes / 1e6
            seconds = time.perf_counter() - start
            print(f"{count} {define.__name__}: {seconds:.2f} s, {scratch:.1f} MB of scratch")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds
    for part in (winograd, attention):
        print(f"Geometric mean {statistics.geometric_mean(part(rounds)):.2f}x")
    chains()


if __name__ == "__main__":
    main()
