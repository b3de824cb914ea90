"""Times the maths functions beside PyTorch's, on one thread and on arrays that fit in the cache."""

import argparse
from functools import partial

import numpy as np
import torch

import tunesmith as ts
from benchmarks import arrays, pages, timing
from benchmarks.results import show
from tunesmith import te

LENGTH = 16384  # long enough to hide the cost of a call
# The range of each argument
FUNCTIONS = {
    "exp": [(-20, 20)],
    "log": [(0.001, 1000)],
    "tanh": [(-5, 5)],
    "erf": [(-4, 4)],
    "sigmoid": [(-10, 10)],
    "power": [(0.01, 10), (-5, 5)],
}


def row(name: str, dtype: str) -> tuple[str, ...]:
    rng = np.random.default_rng(0)
    inputs = [arrays.aligned(rng.uniform(*ends, LENGTH).astype(dtype)) for ends in FUNCTIONS[name]]
    tensors = [te.placeholder((LENGTH,), dtype) for _ in inputs]
    result = te.compute((LENGTH,), lambda i: getattr(te, name)(*[x[i] for x in tensors]))
    kernel = ts.compile(ts.Workload([*tensors, result]), database=None, target=ts.Target.host(1))

    out, theirs = arrays.empty((LENGTH,), dtype), getattr(torch, {"power": "pow"}.get(name, name))
    calls = {
        "ours": partial(kernel, *inputs, out=out),
        "torch": partial(theirs, *map(torch.from_numpy, inputs), out=torch.from_numpy(out)),
    }
    found = calls["ours"]().copy()
    calls["torch"]()
    np.testing.assert_allclose(found, out, rtol=8 * np.finfo(dtype).eps, err_msg=name)

    seconds = timing.alternate({who: partial(timing.burst, call) for who, call in calls.items()})
    ours, peer = (np.array(seconds[who]) for who in calls)
    cells = (f"{np.median(times) / LENGTH * 1e9:.2f}" for times in (ours, peer))
    return (f"`{name}`", *cells, show(np.median(peer / ours)))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.maths", description=__doc__)
    parser.add_argument("--dtype", choices=("float64", "float32"), default="float64")
    dtype = parser.parse_args().dtype
    torch.set_num_threads(1)
    header = (f"In {dtype}", "Ours, ns an element", "PyTorch", "vs PyTorch")
    print(pages.table(header, [row(name, dtype) for name in FUNCTIONS]))
    if timing.machine_is_busy():
        print("Other programs are at work on this machine, so the times are not to be trusted.")


if __name__ == "__main__":
    main()
