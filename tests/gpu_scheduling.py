"""What the tests of GPU schedules, rules and code share."""

import random
import re
import subprocess
from importlib.metadata import files
from typing import NamedTuple

import numpy as np
from fuzz.workloads import draw_inputs

import tunesmith as ts
from tunesmith.reference import evaluate
from tunesmith.runtime.build import emit_source
from tunesmith.search import make_task
from tunesmith.targets.cuda.launches import Plan

X, Y = "threadIdx.x", "threadIdx.y"


def launches(schedule):
    return Plan.from_json(emit_source(schedule).plan).compute


def barriers(schedule):
    return emit_source(schedule).llvm_ir.count("call void @llvm.nvvm.barrier")


def assert_exact(schedule, seed=0):
    """Run a schedule on its target, on small integers, for which any order of a sum is exact."""
    inputs = draw_inputs(schedule.workload, seed)
    found = ts.build(schedule)(*inputs)
    found = found if isinstance(found, tuple) else (found,)
    for actual, wanted in zip(found, evaluate(schedule.workload, inputs), strict=True):
        np.testing.assert_array_equal(actual, wanted, strict=True)


def normal_inputs(workload, seed=0):
    rng = np.random.default_rng(seed)
    return [
        (rng.normal(size=b.shape) * (1 if b.dtype[0] == "f" else 9)).astype(b.dtype)
        for b in workload.inputs
    ]


def assert_close(schedule, inputs=None):
    inputs = inputs or normal_inputs(schedule.workload)
    found = ts.build(schedule)(*inputs)
    found = found if isinstance(found, tuple) else (found,)
    for actual, wanted in zip(found, evaluate(schedule.workload, inputs), strict=True):
        scale = np.abs(np.nan_to_num(wanted)).max()
        np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=2e-5 * scale)
    return found[0]


def samples(workload, target, count, seed=0):
    """So many candidates of the built-in space that pass its postprocessors."""
    task, rng = make_task(workload, target), random.Random(seed)
    found = filter(None, (task.sample(rng) for _ in range(100 * count)))
    return [next(found) for _ in range(count)]


def tiled_matmul(workload, target, bm, bn, bk, tm, tn, prefetch):
    """A block has `bm x bn` of C and a thread `tm x tn`, in groups of 4 x 4."""
    sch = ts.Schedule(workload, target=target)
    (i, j, k), rows, lanes = sch.get_loops("C"), bm // tm, bn // tn
    i0, vi, y, i1 = sch.split(i, [None, tm // 4, rows, 4])
    j0, vj, x, j1 = sch.split(j, [None, tn // 4, lanes, 4])
    k0, k1 = sch.split(k, [None, bk])
    k1, k2 = sch.split(k1, [None, min(bk, 1024 // (tm * tn))])
    sch.reorder(i0, j0, vi, vj, y, x, k0, k1, k2, i1, j1)
    sch.bind(sch.fuse(i0, j0), "blockIdx.x")
    for loop, axis in ((vi, "vthread.y"), (vj, "vthread.x"), (y, Y), (x, X)):
        sch.bind(loop, axis)
    for loop in (k2, i1, j1):
        sch.unroll(loop)
    sch.accumulate_at("C", x)
    for name in "AB":
        sch.compute_at(copy := sch.cache_read("C", name, "shared"), k0)
        steps, y, x, vector = sch.split(
            sch.fuse(*sch.get_loops(copy, True)), [None, rows, lanes, 4]
        )
        sch.unroll(steps)
        sch.bind(y, Y)
        sch.bind(x, X)
        sch.vectorize(vector)
    sch.transform_layout("A_shared", ("write", 0), lambda i, k: (k, i))
    sch.storage_align("A_shared", 0, 0, 8, 4)
    sch.annotate(k0, "double_buffer", prefetch)
    return sch


class Assembled(NamedTuple):
    spilt_bytes: int  # with those of local arrays that stay in memory
    cubin: object


def _tool(package, name):
    return next(file.locate() for file in files(package) if file.name == name)


def assemble(schedule, folder):
    """Have NVIDIA's `ptxas` compile a schedule's PTX."""
    source, cubin = folder / "kernel.ptx", folder / "kernel.cubin"
    source.write_text(ts.build(schedule).assembly)
    command = [_tool("nvidia-cuda-nvcc", "ptxas"), "-v", "-arch", schedule.target.arch, source]
    done = subprocess.run([*command, "-o", cubin], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    frames = re.findall(r"(\d+) bytes (?:stack frame|spill stores)", done.stderr)
    assert frames, done.stderr
    return Assembled(sum(map(int, frames)), cubin)


def machine_loops(cubin):
    """The opcodes of each loop in a kernel's machine code."""
    command = [_tool("nvidia-cuda-nvdisasm", "nvdisasm"), "-c", cubin]
    opcodes, labels, loops = [], {}, []
    for line in subprocess.run(command, capture_output=True, text=True, check=True).stdout.split(
        "\n"
    ):
        if label := re.match(r"(\.L_x_\d+):", line):
            labels[label[1]] = len(opcodes)
        elif found := re.match(r"\s+/\*\w+\*/\s+(?:@\S+\s+)?(\w+).*?(\.L_x_\d+)?\)? ?;", line):
            opcodes.append(found[1])
            if found[1] == "BRA" and found[2] in labels:
                loops.append(opcodes[labels[found[2]] :])
    return loops
