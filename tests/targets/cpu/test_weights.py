"""A layer's large weights are packed, shared out among the threads, and asked for ahead."""

import numpy as np
import pytest

import tunesmith as ts
from tunesmith import te


def dense(rows, constant):
    x, w = te.placeholder((rows, 256)), te.placeholder((256, 1024), constant=constant)
    k = te.reduce_axis((0, 256))
    return ts.Workload(
        [x, w, te.compute((rows, 1024), lambda i, j: te.sum(x[i, k] * w[k, j], axis=k))]
    )


@pytest.mark.parametrize("constant", [True, False])
def test_only_constants_are_prefetched(constant):
    kernel = ts.compile(dense(40, constant), database=None, target=ts.Target(threads=2))
    assert ("call void @llvm.prefetch" in kernel.llvm_ir) == constant
    x, w = (np.random.default_rng(0).random(shape, "float32") for shape in [(40, 256), (256, 1024)])
    np.testing.assert_allclose(kernel(x, w), x @ w, rtol=1e-5)


def test_large_weights_are_packed_even_for_one_row():
    assert ts.compile(dense(1, True), database=None).binary.packing.replaced == (1,)
