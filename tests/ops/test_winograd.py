"""Winograd's convolution against the direct one, and its error bound."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import tunesmith as ts
from tunesmith import ops, te
from tunesmith.reference import evaluate

# The manual's, in units of the precision, a typical output and `sqrt(channels) + 2`.
ERROR_BOUNDS = {2: 3, 4: 12}


def direct(x, w, padding):
    x = np.pad(x.astype("float64"), [(0, 0), *[(padding, padding)] * 2, (0, 0)])
    return np.einsum("nyxcij,ijco->nyxo", sliding_window_view(x, (3, 3), (1, 2)), w, optimize=True)


def draw(workload):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(buffer.shape, buffer.dtype) for buffer in workload.inputs]


@pytest.mark.parametrize("tile", [2, 4])
@pytest.mark.parametrize("padding", [0, 1, 2])
def test_it_equals_the_direct_convolution_with_fewer_products(padding, tile):
    workload = ops.conv2d_winograd(2, 9, 9, 3, 5, padding=padding, tile=tile, dtype="float64")
    x, w = draw(workload)
    (found,) = evaluate(workload, [x, w])
    size = 7 + 2 * padding
    assert found.shape == (2, size, size, 5)
    np.testing.assert_allclose(found, direct(x, w, padding), atol=1e-12)
    (products,) = (block for block in ts.Schedule(workload).blocks if block.is_reduction)
    assert products.points == 2 * (-(-size // tile) * (tile + 2)) ** 2 * 3 * 5 < found.size * 9 * 3


@pytest.mark.parametrize(("tile", "size", "channels"), [(2, 7, 512), (4, 14, 256), (4, 9, 8)])
def test_a_kernel_keeps_to_the_error_bound_and_binds_its_weights(tile, size, channels):
    workload = ops.conv2d_winograd(1, size, size, channels, 40, padding=1, tile=tile)
    x, w = draw(workload)
    kernel = ts.compile(workload, database=None)
    found, right = kernel.bind({"W": w})(x), direct(x, w, 1)
    np.testing.assert_array_equal(found, kernel(x, w))
    typical = np.sqrt(np.mean(right**2))
    unit = np.finfo("float32").eps * typical * (channels**0.5 + 2)
    assert np.abs(found - right).max() < ERROR_BOUNDS[tile] * unit


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": "int8"}, "float32 or float64"),
        ({"kernel": 5}, "needs kernel=3 and stride=1"),
        ({"stride": 2}, "needs kernel=3 and stride=1"),
        ({"tile": 3}, "tile must be 2 or 4"),
        ({"tile": [2]}, "tile must be 2 or 4"),
    ],
)
def test_what_it_cannot_do_is_refused(options, message):
    with pytest.raises(ts.WorkloadError, match=message):
        ops.conv2d_winograd(1, 9, 9, 4, 4, **options)


def test_the_batch_may_be_a_size():
    sized, fixed = (ops.conv2d_winograd(n, 56, 56, 4, 4, padding=1) for n in (te.var("n"), 9))
    assert sized.at({"n": 9}).flops == fixed.flops
