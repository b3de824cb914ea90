"""The second suite. Each kernel's default sizes are those that are timed."""

from benchmarks.field import assorted, imaging, science

# Each kernel, and small sizes to test it at
KERNELS = {
    science.atax: (9, 13),
    science.gesummv: (11,),
    science.syr2k: (9, 7),
    science.covariance: (12, 7),
    science.doitgen: (3, 4, 9),
    science.heat3d: (7, 3),
    science.hdiff: (6, 5, 9),
    science.fft: (3, 16),
    science.softmax: (2, 3, 9),
    imaging.stencil_chain: (9, 11, 2),
    imaging.nl_means: (8, 10),
    imaging.separable_conv: (2, 6, 5, 3),
    imaging.pyramid: (16, 24, 2),
    imaging.demosaic: (6, 10),
    imaging.median: (5, 9),
    assorted.bicg: (9, 13),
    assorted.symm: (7, 10),
    assorted.correlation: (12, 7),
    assorted.jacobi1d: (21, 3),
    assorted.cavity: (9, 3),
    assorted.mlp: (3, (5, 9, 7, 6)),
    assorted.bilateral: (7, 10),
    assorted.yuv420: (6, 10),
    assorted.max_filter: (9, 13, 2),
    assorted.stereo: (5, 9, 6),
}
