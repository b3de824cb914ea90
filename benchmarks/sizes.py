"""One kernel for every length, beside a kernel for each length and beside PyTorch."""

import argparse
import statistics
from functools import partial

import numpy as np
import torch
from torch.nn import functional

import tunesmith as ts
from benchmarks import arrays, pages, timing
from benchmarks.field.race import burst
from benchmarks.results import microseconds, show
from tunesmith import ops, te

TUNED = (1, 4, 16, 64, 256, 512)
OTHERS = (2, 7, 27, 100, 187, 383)
ROUNDS = 7


def linear(n):
    X = te.placeholder((n, 768), name="X")
    W, b = (te.placeholder(shape, constant=True) for shape in ((768, 768), 768))
    k = te.reduce_axis((0, 768))
    Y = te.compute((n, 768), lambda i, j: te.sum(X[i, k] * W[j, k], axis=k) + b[j], "Y")
    return ts.Workload([X, W, b, Y], "linear")


CASES = {
    "linear": (linear, functional.linear),
    "softmax": (lambda n: ops.softmax(768, n), partial(torch.softmax, dim=1)),
    "attention": (
        lambda n: ops.attention(1, 12, n, n, 64),
        functional.scaled_dot_product_attention,
    ),
}


def kernels(define, lengths, trials, database):
    """The kernel for all lengths, and that for each. Each length gets the same trials in both."""
    sizes, workloads = [{"n": n} for n in TUNED], [define(n) for n in lengths]
    if not trials:
        each = [ts.compile(workload, database=None) for workload in workloads]
        return ts.compile(define(te.var("n")), sizes=sizes, database=None), each
    tune = partial(ts.tune, progress=False)
    each = [tune(w, trials=trials, database=f"{database}/fixed").kernel for w in workloads]
    total = trials * len(sizes)
    return tune(
        define(te.var("n")), sizes=sizes, trials=total, database=f"{database}/sized"
    ).kernel, each


def race(workload, contenders, peer):
    """The seconds of each contender in each round, once they agree with PyTorch."""
    inputs = arrays.random_inputs(workload.inputs)
    tensors, out = list(map(torch.from_numpy, inputs)), arrays.empty(workload.outputs[0].shape)
    constants = {n: x for n, x in enumerate(inputs) if workload.inputs[n].constant}
    free = [x for n, x in enumerate(inputs) if n not in constants]
    bursts = {"PyTorch": partial(burst, partial(peer, *tensors), True)}
    for name, kernel in contenders.items():
        call = partial(kernel.bind(constants), *free, out=out)
        out.fill(np.nan)
        assert not (fault := arrays.mismatch(call(), peer(*tensors).numpy())), f"{name}: {fault}"
        bursts[name] = partial(burst, call, False)
    return {name: np.array(seconds) for name, seconds in timing.alternate(bursts, ROUNDS).items()}


def overhead():
    """The nanoseconds that a call takes with fixed shapes, with a size, and with changing ones."""

    def add(n):
        A, B = te.placeholder(n), te.placeholder(n)
        return ts.compile(ts.Workload([A, B, te.compute(n, lambda i: A[i] + B[i])]), database=None)

    a, sized = np.ones(4, "float32"), add(te.var("n"))
    calls = {"fixed": partial(add(4), a, a), "sized": partial(sized, a, a)}
    seconds = timing.alternate({name: partial(timing.burst, call) for name, call in calls.items()})
    views = [np.ones(n, "float32") for n in range(1, 9)]
    new = timing.burst(lambda: [sized(view, view) for view in views]) / len(views)
    times = (*map(np.median, seconds.values()), new)
    return pages.table(
        ("Fixed", "With a size", "With another size each time"),
        [[f"{t * 1e9:.0f} ns" for t in times]],
    )


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sizes", description=__doc__)
    parser.add_argument("names", nargs="*", default=[*CASES, "call"])
    parser.add_argument("--trials", type=int, default=64, help="for each length; 0 for defaults")
    parser.add_argument("--database", default="benchmarks/.sizes")
    parser.add_argument("--lengths", type=int, nargs="+", default=sorted(TUNED + OTHERS))
    options, rows, ratios = parser.parse_args(), [], []
    torch.set_num_threads(ts.Target.host().threads)
    for name in filter(CASES.__contains__, options.names):
        define, peer = CASES[name]
        sized, each = kernels(define, options.lengths, options.trials, options.database)
        for n, fixed in zip(options.lengths, each):
            seconds = race(define(n), {"sized": sized, "fixed": fixed}, peer)
            ratios.append([np.median(seconds[x] / seconds["sized"]) for x in ("fixed", "PyTorch")])
            time = microseconds(np.median(seconds["sized"]))
            rows.append((name, f"{n}{'*' * (n in OTHERS)}", time, *map(show, ratios[-1])))
    if rows:
        means = (show(statistics.geometric_mean(column)) for column in zip(*ratios))
        header = ("Workload", "Length (* untuned)", "Microseconds", "vs fixed", "vs PyTorch")
        print(pages.table(header, [*rows, ("Geometric mean", "", "", *means)]))
    if "call" in options.names:
        print(overhead())


if __name__ == "__main__":
    main()
