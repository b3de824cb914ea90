"""Tune the suite with TVM MetaSchedule, and keep each workload's best record.

Runs in TVM's own environment: `python benchmarks/peers/tvm_tuner.py CPU THREADS [NAME ...]`.
A workload that already has a record for that CPU and thread count is skipped.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

import tvm
from tvm import te
from tvm.s_tir import meta_schedule as ms
from tvm.s_tir.meta_schedule.testing.te_workload import create_te_workload

TRIALS = 256
RECORDS = Path(__file__).parent.parent / "tvm_records"


def matmul(size):
    a, b = te.placeholder((size, size), name="A"), te.placeholder((size, size), name="B")
    k = te.reduce_axis((0, size), name="k")
    return [a, b, te.compute((size, size), lambda i, j: te.sum(a[i, k] * b[k, j], k), name="C")]


def gemv(size):
    a, x = te.placeholder((size, size), name="A"), te.placeholder((size,), name="x")
    k = te.reduce_axis((0, size), name="k")
    return [a, x, te.compute((size,), lambda i: te.sum(a[i, k] * x[k], k), name="y")]


def quantized_gemv(size, group):
    w = te.placeholder((size, size), "int8", name="W")
    scale, x = te.placeholder((size, size // group), name="S"), te.placeholder((size,), name="x")
    k = te.reduce_axis((0, size), name="k")

    def row(i):
        return te.sum(w[i, k].astype("float32") * scale[i, k // group] * x[k], k)

    return [w, scale, x, te.compute((size,), row, name="y")]


def layer_norm(rows, width):
    x = te.placeholder((rows, width), name="X")
    scale, shift = te.placeholder((width,), name="G"), te.placeholder((width,), name="B")
    k, r = te.reduce_axis((0, width), name="k"), te.reduce_axis((0, width), name="r")
    total = te.compute((rows,), lambda i: te.sum(x[i, k], k), name="total")
    mean = te.compute((rows,), lambda i: total[i] * (1 / width), name="mean")
    squares = te.compute(
        (rows,), lambda i: te.sum((x[i, r] - mean[i]) * (x[i, r] - mean[i]), r), name="squares"
    )
    gain = te.compute((rows,), lambda i: te.rsqrt(squares[i] * (1 / width) + 1e-5), name="gain")
    y = te.compute(x.shape, lambda i, j: (x[i, j] - mean[i]) * gain[i] * scale[j] + shift[j], "Y")
    return [x, scale, shift, y]


def transposed_by_phase(size, ci, co):
    """Kernel 4, stride 2, padding 1: each output takes 2x2 taps, and no inserted zeros."""
    x, w = te.placeholder((1, size, size, ci), name="X"), te.placeholder((4, 4, ci, co), name="W")

    def pad(n, i, j, c):
        inside = te.all(i >= 1, i <= size, j >= 1, j <= size)
        return te.if_then_else(inside, x[n, i - 1, j - 1, c], 0.0)

    xp = te.compute((1, size + 2, size + 2, ci), pad, name="pad")
    a, b, c = (te.reduce_axis((0, n), name=name) for name, n in (("a", 2), ("b", 2), ("c", ci)))

    def gather(n, i, j, o):
        pixel = xp[n, (i + 1) // 2 - a + 1, (j + 1) // 2 - b + 1, c]
        return te.sum(pixel * w[(i + 1) % 2 + 2 * a, (j + 1) % 2 + 2 * b, c, o], [a, b, c])

    return [x, w, te.compute((1, 2 * size, 2 * size, co), gather, name="Y")]


def resize(channels, height, width):
    """Bilinear to twice the size, one axis after the other."""
    x = te.placeholder((channels, height, width), name="X")

    def blend(at, i, size):
        low, weight = (2 * i - 1) // 4, ((2 * i - 1) % 4).astype("float32") * 0.25
        first, second = at(te.max(low, 0)), at(te.min(low + 1, size - 1))
        return first + (second - first) * weight

    wide = te.compute(
        (channels, height, 2 * width),
        lambda c, i, j: blend(lambda at: x[c, i, at], j, width),
        name="wide",
    )
    y = te.compute(
        (channels, 2 * height, 2 * width),
        lambda c, i, j: blend(lambda at: wide[c, at, j], i, height),
        name="Y",
    )
    return [x, y]


def harris(height, width):
    x = te.placeholder((height, width), name="X")
    inner, outer = (height - 2, width - 2), (height - 4, width - 4)

    def sobel(at):
        return (at(0, 2) - at(0, 0)) + 2.0 * (at(1, 2) - at(1, 0)) + (at(2, 2) - at(2, 0))

    def box(name, first, second):
        p = te.compute(inner, lambda i, j: first[i, j] * second[i, j], name=f"p{name}")
        rows = te.compute(
            (outer[0], inner[1]), lambda i, j: p[i, j] + p[i + 1, j] + p[i + 2, j], name=f"r{name}"
        )
        return te.compute(
            outer, lambda i, j: rows[i, j] + rows[i, j + 1] + rows[i, j + 2], name=f"s{name}"
        )

    gx = te.compute(inner, lambda i, j: sobel(lambda a, b: x[i + a, j + b]), name="gx")
    gy = te.compute(inner, lambda i, j: sobel(lambda a, b: x[i + b, j + a]), name="gy")
    xx, yy, xy = box("xx", gx, gx), box("yy", gy, gy), box("xy", gx, gy)

    def response(i, j):
        trace = xx[i, j] + yy[i, j]
        return xx[i, j] * yy[i, j] - xy[i, j] * xy[i, j] - 0.04 * trace * trace

    return [x, te.compute(outer, response, name="Y")]


OURS = {
    "MM1024": lambda: matmul(1024),
    "MM509": lambda: matmul(509),
    "T2D": lambda: transposed_by_phase(4, 512, 256),
    "GEMV": lambda: gemv(4096),
    "QGEMV": lambda: quantized_gemv(4096, 32),
    "LN": lambda: layer_norm(128, 768),
    "RESIZE": lambda: resize(3, 540, 960),
    "HARRIS": lambda: harris(1080, 1920),
}
PAPER = ["C1D", "C2D", "DEP", "DIL", "GMM", "GRP", "CBR", "TBG", "NRM", "SFM", "C3D"]


def definition(name):
    return te.create_prim_func(OURS[name]()) if name in OURS else create_te_workload(name, 0)


def tune(name, cpu, threads, folder):
    target = tvm.target.Target({"kind": "llvm", "mcpu": cpu, "num-cores": threads})
    with tempfile.TemporaryDirectory() as work:
        start = time.monotonic()
        records = ms.tune_tir(definition(name), target, work, TRIALS, seed=0)
        seconds = time.monotonic() - start
        tried = records.get_all_tuning_records()
        best = records.get_top_k(tried[0].workload, 1)[0]
    folder.mkdir(parents=True)
    kept = ms.database.JSONDatabase(work_dir=str(folder))
    kept.commit_workload(best.workload.mod)
    kept.commit_tuning_record(best)
    summary = {"trials": len(tried), "seconds": round(seconds), "tvm": tvm.__version__}
    (folder / "summary.json").write_text(json.dumps(summary) + "\n")


if __name__ == "__main__":
    cpu, threads, *names = sys.argv[1:]
    os.environ["TVM_NUM_THREADS"] = threads
    for name in names or [*PAPER, *OURS]:
        folder = RECORDS / f"{cpu}-{threads}" / name
        if not folder.exists():
            tune(name, cpu, int(threads), folder)
