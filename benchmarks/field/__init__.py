"""The second suite: kernels of PolyBench, NPBench and Halide's applications, as users write them.

Each is written from its mathematical definition, with no regard for what is fast in Tunesmith. The
open part is for working on. The held-out part tells whether that work carries over to other
kernels, as long as whoever changes the rules does not read its files or its schedules. The present
rules have seen both parts. A third part has all of PolyBench.
"""

from benchmarks.field import held_out_kernels, open_kernels, polybench_kernels

PARTS = {
    "open": open_kernels.KERNELS,
    "held-out": held_out_kernels.KERNELS,
    "polybench": polybench_kernels.KERNELS,
}
