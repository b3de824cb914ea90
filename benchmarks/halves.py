"""Times the default kernels in float16 and bfloat16 beside the same ones in float32."""

import argparse
from functools import partial

import numpy as np

import tunesmith as ts
from benchmarks import arrays, pages, timing
from benchmarks.results import show
from tunesmith import ops
from tunesmith.reference import Reference

TYPES = ("float32", "float16", "bfloat16")
CASES = {
    "gemv 16384 x 8192": partial(ops.gemv, 16384, 8192),
    "matmul 1 x 8192 x 16384": partial(ops.matmul, 1, 8192, 16384),
    "matmul 1024 x 1024 x 1024": partial(ops.matmul, 1024, 1024, 1024),
    "matmul 128 x 3072 x 768": partial(ops.matmul, 128, 3072, 768),
    "conv2d 56 x 56 x 64, 3 x 3": partial(ops.conv2d, 1, 56, 56, 64, 64, 3, padding=1),
}


def checked_call(workload):
    rng, kernel = np.random.default_rng(0), ts.compile(workload, database=None)
    values = (rng.random(b.shape, "float32") - 0.5 for b in workload.inputs)
    inputs = [arrays.aligned(x.astype(b.dtype)) for x, b in zip(values, workload.inputs)]
    out = kernel(*inputs)
    if fault := Reference(workload, inputs).mismatch(0, [out]):
        raise SystemExit(f"{workload}: {fault}")
    return partial(kernel, *inputs, out=out)


def row(name, calls, rounds):
    bursts = {dtype: partial(timing.burst, call) for dtype, call in calls.items()}
    single, *halves = map(np.array, timing.alternate(bursts, rounds).values())
    ratios = (show(np.median(single / times)) for times in halves)
    return (name, f"{np.median(single) * 1e3:.2f}", *ratios)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.halves", description=__doc__)
    parser.add_argument("--rounds", type=int, default=timing.ROUNDS)
    rounds, rows = parser.parse_args().rounds, []
    for name, make in CASES.items():
        rows.append(row(name, {dtype: checked_call(make(dtype=dtype)) for dtype in TYPES}, rounds))
    pages.publish("halves", pages.table(("", "float32, ms", "float16", "bfloat16"), rows))
    if timing.machine_is_busy():
        print("Other programs are at work on this machine, so the times are not to be trusted.")


if __name__ == "__main__":
    main()
