"""The quantised operators, through their default schedules, against NumPy."""

import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import tunesmith as ts
from tunesmith import ops, te
from tunesmith.dlight import default_schedule
from tunesmith.reference import evaluate

SIGNS = list(itertools.product(["uint8", "int8"], repeat=2))


def draw(workload):
    """Bytes over their whole range, biases, and scales that saturate some results."""
    rng = np.random.default_rng(0)

    def one(buffer):
        if buffer.dtype == "float32":
            return rng.uniform(1e-4, 2e-3, buffer.shape).astype("float32")
        limits = np.iinfo("int16" if buffer.dtype == "int32" else buffer.dtype)
        return rng.integers(limits.min, limits.max + 1, buffer.shape).astype(buffer.dtype)

    return list(map(one, workload.inputs))


def requantized(sums, bias, scale=None, zero=None):
    total = (sums + bias).astype("int32")
    if zero is None:
        return total if scale is None else total.astype("float32") * scale
    limits = np.iinfo(zero.dtype)
    levels = np.rint(total.astype("float32") * scale) + zero
    return np.clip(levels, limits.min, limits.max).astype(zero.dtype)


@pytest.mark.parametrize(
    ("signs", "out"), list(zip(SIGNS, [None, "int32", "float32", "int8"], strict=True))
)
def test_dense(signs, out):
    workload = ops.quantized_dense(13, 21, 35, dtype=signs[0], weight_dtype=signs[1], out_dtype=out)
    x, w, x_zero, w_zero, *rest = inputs = draw(workload)
    expected = requantized((x.astype(int) - x_zero) @ (w.astype(int) - w_zero), *rest)
    np.testing.assert_array_equal(ts.compile(workload)(*inputs), expected, strict=True)


@pytest.mark.parametrize(("signs", "stride"), list(zip(SIGNS[1:3], [1, 2], strict=True)))
def test_convolution_pads_with_the_zero_point(signs, stride):
    workload = ops.quantized_conv2d(
        1, 7, 8, 6, 12, 3, stride=stride, padding=1, dtype=signs[0], weight_dtype=signs[1]
    )
    x, w, x_zero, w_zero, *rest = inputs = draw(workload)
    padded = np.pad(x.astype(int) - x_zero, [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = sliding_window_view(padded, (3, 3), (1, 2))[:, ::stride, ::stride]
    sums = np.einsum("nhwcab,abco->nhwo", windows, w.astype(int) - w_zero)
    np.testing.assert_array_equal(
        ts.compile(workload)(*inputs), requantized(sums, *rest), strict=True
    )


def unpacked(packed, bits):
    fields = packed[..., None] >> np.arange(0, 8, bits) & 2**bits - 1
    return fields.reshape(len(packed), -1)


@pytest.mark.parametrize(
    ("m", "k", "bits", "group", "zero_points"),
    [(3, 80, 4, 32, True), (1, 200, 4, 32, False), (20, 96, 2, 16, True), (2, 70, 8, 32, False)],
)
def test_few_bits_equal_dequantizing_first(m, k, bits, group, zero_points):
    workload = ops.matmul_nbits(m, 19, k, bits=bits, group=group, zero_points=zero_points)
    x, w, scales, *zeros = inputs = draw(workload)
    zero = unpacked(zeros[0], bits).repeat(group, 1)[:, :k] if zeros else 2 ** (bits - 1)
    weights = (unpacked(w, bits)[:, :k] - zero) * scales.repeat(group, 1)[:, :k].astype(float)
    error = ts.compile(workload)(*inputs) - x @ weights.T
    assert (abs(error) <= 1e-6 * (x @ abs(weights.T))).all()


@pytest.mark.parametrize(
    ("make", "mark"),
    [
        (lambda m: ops.quantized_dense(m, 20, 30), "tensorize("),
        (lambda m: ops.quantized_conv2d(m, 3, 3, 4, 8, 2), "tensorize("),
        (lambda m: ops.matmul_nbits(m, 20, 64), "repack_bits("),
    ],
    ids=["dense", "conv2d", "nbits"],
)
def test_any_number_of_rows(make, mark):
    workload = make(te.var("m"))
    schedule = default_schedule(workload, ts.Target())
    assert mark in str(schedule.trace)
    kernel = ts.build(schedule)
    for rows in (1, 7, 41):
        inputs = draw(fixed := make(rows))
        np.testing.assert_allclose(kernel(*inputs), *evaluate(fixed, inputs), rtol=0, atol=1e-8)


def test_large_groups():
    workload = ops.matmul_nbits(1, 2, 1024, group=512, zero_points=True)
    values = (1, 0x55, 0.25, 0x77)
    inputs = [np.full(b.shape, value, b.dtype) for b, value in zip(workload.inputs, values)]
    assert ts.compile(workload)(*inputs).tolist() == [[-512, -512]]


@pytest.mark.parametrize(
    ("make", "fault"),
    [
        (lambda: ops.quantized_dense(1, 1, 1, dtype="int16"), "dtype must be uint8 or int8"),
        (lambda: ops.quantized_dense(1, 1, 1, out_dtype="int64"), "out_dtype must be"),
        (lambda: ops.matmul_nbits(1, 1, 8, bits=3), "bits must be 2, 4 or 8"),
        (lambda: ops.matmul_nbits(1, 1, 8, group=3), "not whole bytes"),
    ],
)
def test_bad_arguments_are_named(make, fault):
    with pytest.raises(ts.WorkloadError, match=fault):
        make()
