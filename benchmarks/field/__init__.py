"""Kernels as users write them, each with a version in NumPy and one in parallel Numba.

Each is written from its mathematical definition, with no regard for what is fast in Tunesmith. The
second suite has those that work on the rules has seen, of which 25 are from PolyBench, NPBench and
Halide's applications.
"""

from benchmarks.field import new, polybench_kernels, second_kernels

PARTS = {
    "new": new.KERNELS,
    "second": second_kernels.KERNELS,
    "polybench": polybench_kernels.KERNELS,
}
