"""The cost of a call beside `numpy.add`, and bound weights beside ONNX Runtime's constant ones."""

import argparse
import contextlib
import sys
from functools import partial

import numpy as np

import tunesmith as ts
from benchmarks import arrays, pages, timing
from benchmarks.contest import side_by_side
from benchmarks.peers.process import Peer
from benchmarks.results import microseconds, show
from benchmarks.suite import Case
from tunesmith import te

TRIALS = 64
LAYERS = [(1, 4096, 4096), (32, 4096, 1024)]


def overhead() -> str:
    A, B = te.placeholder((4,), name="A"), te.placeholder((4,), name="B")
    kernel = ts.compile(ts.Workload([A, B, te.compute((4,), lambda i: A[i] + B[i])]), database=None)
    a, out, rows = np.ones(4, "float32"), np.empty(4, "float32"), []
    pairs = {
        "`f(a, a)`": (lambda: kernel(a, a), lambda: np.add(a, a)),
        "`f(a, a, out=out)`": (lambda: kernel(a, a, out=out), lambda: np.add(a, a, out=out)),
    }
    for form, calls in pairs.items():
        seconds = timing.alternate({n: partial(timing.burst, call) for n, call in enumerate(calls)})
        ours, numpy = map(np.array, seconds.values())
        cells = (f"{np.median(times) * 1e9:.0f}" for times in (ours, numpy))
        rows.append((form, *cells, show(np.median(ours / numpy))))
    return pages.table(("Adding four floats", "Kernel, ns", "`numpy.add`, ns", "Cost"), rows)


def linear(m: int, n: int, k: int) -> ts.Workload:
    X, W = te.placeholder((m, k), name="X"), te.placeholder((k, n), name="W", constant=True)
    r = te.reduce_axis((0, k), name="k")
    return ts.Workload([X, W, te.compute((m, n), lambda i, j: te.sum(X[i, r] * W[r, j], axis=r))])


def weights(onnxruntime: Peer) -> str:
    rows = []
    for sizes in LAYERS:
        case = Case("linear", "matmul", sizes)
        bound = ts.tune(linear(*sizes), trials=TRIALS, database=None).kernel
        bound = bound.bind({"W": arrays.random_inputs(case.workload.inputs)[1]})
        plain = ts.tune(case.workload, trials=TRIALS, database=None).kernel
        kernels = {"ours": lambda x, _, out, bound=bound: bound(x, out=out), "plain": plain}
        row = side_by_side(case, kernels, [onnxruntime], op="constant_matmul")
        times = (microseconds(row.time(name)) for name in ("plain", "ours", "onnxruntime"))
        rows.append(("x".join(map(str, sizes)), *times, show(row.speedup("onnxruntime"))))
    header = ("m x n x k", "Weights as an input", "Bound", "ONNX Runtime", "vs ONNX Runtime")
    return pages.table(header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.calls", description=__doc__)
    parser.add_argument("--libraries-python", default=sys.executable, metavar="PATH")
    python, threads = parser.parse_args().libraries_python, ts.Target.host().threads
    print(overhead(), end="\n\n")
    with contextlib.closing(Peer("onnxruntime", python, threads)) as onnxruntime:
        print(weights(onnxruntime))


if __name__ == "__main__":
    main()
