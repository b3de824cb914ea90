"""All 30 kernels of PolyBench. Ten of them are also in the second suite."""

from benchmarks.field import polybench_algebra as algebra
from benchmarks.field import polybench_sweeps as sweeps
from benchmarks.field import second_kernels

_SHARED = "atax bicg correlation covariance doitgen gesummv heat3d jacobi1d symm syr2k"

# Each kernel, and small sizes to test it at
KERNELS = {
    algebra.gemm: (5, 9, 7),
    algebra.two_mm: (3, 5, 7, 9),
    algebra.three_mm: (3, 4, 5, 6, 7),
    algebra.gemver: (11,),
    algebra.mvt: (11,),
    algebra.syrk: (9, 7),
    algebra.trmm: (9, 7),
    algebra.cholesky: (21,),
    algebra.lu: (21,),
    algebra.ludcmp: (13,),
    algebra.trisolv: (21,),
    algebra.durbin: (21,),
    algebra.gramschmidt: (25, 19),
    sweeps.deriche: (9, 13),
    sweeps.floyd_warshall: (19,),
    sweeps.nussinov: (23,),
    sweeps.adi: (9, 2),
    sweeps.fdtd2d: (7, 9, 2),
    sweeps.jacobi2d: (9, 3),
    sweeps.seidel2d: (13, 2),
} | {
    define: sizes
    for define, sizes in second_kernels.KERNELS.items()
    if define.__name__ in _SHARED.split()
}
