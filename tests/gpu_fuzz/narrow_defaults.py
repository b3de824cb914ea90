"""Has `ptxas` compile defaults on tensor cores, and the emulator run the first block of each."""

import argparse
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
sys.path.insert(0, str(Path(__file__).parents[2]))

import numpy as np
from gpu_scheduling import assemble

import tunesmith as ts
from benchmarks.suite import Case
from tunesmith.runtime.build import emit_source
from tunesmith.targets.cuda.launches import Plan

SHAPES = [
    ("matmul", (4096, 4096, 4096), {}),
    ("matmul", (128, 3072, 768), {}),
    ("matmul", (509, 509, 509), {}),
    ("matmul", (2048, 1000, 8192), {}),
    ("matmul", (3001, 3003, 1001), {}),
    ("matmul", (32, 4096, 4096), {}),
    ("transpose_batch_matmul", (8, 128, 12, 64), {}),
    ("conv2d", (8, 224, 224, 3, 64, 7), {"stride": 2, "padding": 3}),
    ("conv2d", (8, 56, 56, 64, 96, 3), {"padding": 1}),
    ("conv2d", (32, 14, 14, 256, 256, 3), {"padding": 1}),
]


def conflicts(source):
    """Those of the first block of the first launch, whose accesses the others repeat."""
    plan = Plan.from_json(source.plan)
    first = replace(plan, compute=(replace(plan.compute[0], grid=(1, 1, 1)),))
    inputs = [np.zeros(buffer.shape, buffer.dtype) for buffer in source.workload.inputs]
    return ts.cuda.emulate(replace(source, plan=first.as_json()), *inputs).bank_conflicts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("arch", help="such as sm_80")
    target, faults = ts.Target.cuda(arch=parser.parse_args().arch), 0
    dtypes = dict.fromkeys(x.computes.inputs[0].dtype for x in ts.intrinsics.available(target))
    print(f"{'':72}{'mma':>6}{'spilt bytes':>13}{'conflicts':>11}")
    with tempfile.TemporaryDirectory() as folder:
        for op, sizes, options in SHAPES:
            for dtype in (each for each in dtypes if each != "uint8"):
                case = Case("", op, sizes, options | {"dtype": dtype})
                schedule = ts.dlight.default_schedule(case.workload, target)
                source, spilt = emit_source(schedule), assemble(schedule, Path(folder)).spilt_bytes
                count, extra = source.llvm_ir.count("nvvm.mma"), conflicts(source)
                print(f"{case.call:72}{count:6}{spilt:13}{extra:11}", flush=True)
                faults += spilt + extra + (not count)
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
