"""Each ready operator against NumPy written another way."""

import itertools
import json
from pathlib import Path
from statistics import NormalDist

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from tunesmith import ops
from tunesmith.errors import WorkloadError
from tunesmith.reference import evaluate

KEYS = json.loads((Path(__file__).parents[1] / "golden" / "workload_keys.json").read_text())


def check(workload, reference):
    rng = np.random.default_rng(0)
    inputs = [
        rng.uniform(-1, 1, item.shape) * (1 if "float" in item.dtype else 127)
        for item in workload.inputs
    ]
    inputs = [array.astype(item.dtype) for array, item in zip(inputs, workload.inputs)]
    (found,) = evaluate(workload, inputs)
    expected = reference(*(array.astype("float64") for array in inputs))
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


def convolve(x, w, stride=1, padding=0, dilation=1, groups=1):
    rank = x.ndim - 2
    s, p, d = (np.broadcast_to(value, rank) for value in (stride, padding, dilation))
    x = np.pad(x, [(0, 0), *zip(p, p), (0, 0)])
    spans = d * (np.array(w.shape[:rank]) - 1) + 1
    windows = sliding_window_view(x, spans, tuple(range(1, rank + 1)))
    steps = [slice(None, None, step) for step in (1, *s, 1, *d)]
    windows = np.moveaxis(windows[tuple(steps)], rank + 1, -1)
    pairs = zip(np.split(windows, groups, -1), np.split(w, groups, -1))
    return np.concatenate([np.tensordot(a, b, rank + 1) for a, b in pairs], -1)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "int32"])
def test_products(dtype):
    check(ops.matmul(3, 5, 7, dtype=dtype), np.matmul)
    check(ops.batch_matmul(2, 3, 5, 7, dtype=dtype), np.matmul)
    check(ops.gemv(3, 7, dtype=dtype), np.matmul)
    scores = ops.transpose_batch_matmul(2, 5, 3, 4, dtype=dtype)
    check(scores, lambda q, v: np.einsum("bihr,bjhr->bhij", q, v))


@pytest.mark.parametrize("k", [64, 70])
def test_quantized_gemv(k):
    check(ops.quantized_gemv(3, k), lambda w, s, x: (w * s.repeat(32, 1)[:, :k]) @ x)


@pytest.mark.parametrize(
    "options",
    [{}, {"stride": 2, "padding": 1}, {"dilation": 2, "padding": 3}, {"groups": 2, "stride": 3}],
)
def test_convolutions(options):
    def reference(x, w):
        return convolve(x, w, **options)

    check(ops.conv1d(2, 9, 4, 6, 3, **options), reference)
    check(ops.conv2d(2, 7, 8, 4, 6, (3, 2), **options), reference)
    check(ops.conv2d(1, 5, 5, 2, 2, 3, dtype="int8", **options), reference)
    check(ops.conv3d(1, 4, 5, 6, 4, 2, 2, **options), reference)
    check(
        ops.conv2d_bn_relu(1, 7, 8, 4, 6, 3, **options),
        lambda x, w, bias, offset, scale: np.maximum((reference(x, w) + bias) * scale + offset, 0),
    )


def test_depthwise_convolution():
    options = {"stride": (2, 1), "padding": (0, 2), "dilation": (1, 2)}
    check(
        ops.depthwise_conv2d(2, 7, 6, 5, 3, **options),
        lambda x, w: convolve(x, w.reshape(3, 3, 1, 5), groups=5, **options),
    )


def test_padding_is_a_stage_only_when_there_is_some():
    assert [stage.name for stage in ops.conv2d(1, 4, 4, 2, 2, 3).stages] == ["Y"]
    assert [stage.name for stage in ops.conv2d(1, 4, 4, 2, 2, 3, padding=1).stages] == ["pad", "Y"]


@pytest.mark.parametrize(("k", "s", "p"), list(itertools.product((1, 3, 4), (1, 2, 3), (0, 1, 2))))
def test_transposed_convolution(k, s, p):
    def scatter(x, w):
        y = np.zeros((1, 4 * s + k, 5 * s + k, 3))
        for i, j in np.ndindex(5, 6):
            y[0, i * s : i * s + k, j * s : j * s + k] += x[0, i, j] @ w
        return y[:, p : y.shape[1] - p, p : y.shape[2] - p]

    check(ops.conv2d_transpose(1, 5, 6, 2, 3, k, stride=s, padding=p), scatter)


def test_transposed_convolution_multiplies_no_inserted_zeros():
    workload = ops.conv2d_transpose(1, 4, 4, 512, 256, 4, stride=2, padding=1)
    assert workload.stages[0].outputs[0].shape == (1, 6, 6, 512)
    assert workload.flops == 2 * (8 * 8 * 256) * (2 * 2 * 512)


@pytest.mark.parametrize(("kernel", "stride", "padding"), [(2, None, 0), (3, 2, 1), (5, 1, 2)])
def test_pooling(kernel, stride, padding):
    def pool(x, summary):
        rows, columns = (
            [
                slice(max(start, 0), start + kernel)
                for start in range(-padding, size + padding - kernel + 1, stride or kernel)
            ]
            for size in x.shape[1:3]
        )
        pooled = [[summary(x[:, i, j], axis=(1, 2)) for j in columns] for i in rows]
        return np.moveaxis(pooled, 2, 0)

    sizes, options = (2, 7, 6, 9, kernel), {"stride": stride, "padding": padding}
    for dtype in ("float32", "int8"):
        check(ops.max_pool2d(*sizes, **options, dtype=dtype), lambda x: pool(x, np.max))
    check(ops.avg_pool2d(*sizes, **options), lambda x: pool(x, np.sum) / kernel**2)


def gelu(x):
    return x * np.vectorize(NormalDist().cdf)(x)


def test_gelu():
    check(ops.gelu(3, 7), gelu)


@pytest.mark.parametrize("residual", [False, True])
@pytest.mark.parametrize(
    ("name", "function"),
    [(None, np.positive), ("relu", lambda x: x * (x > 0)), ("gelu", gelu), ("tanh", np.tanh)],
)
def test_layers(name, function, residual):
    options = {"activation": name, "residual": residual}
    check(ops.dense(3, 5, 7, **options), lambda x, w, *added: function(x @ w + sum(added)))
    convolution = ops.conv2d_bias(1, 7, 8, 4, 6, 3, stride=2, padding=1, **options)
    check(convolution, lambda x, w, *added: function(convolve(x, w, 2, 1) + sum(added)))
    assert len(convolution.inputs) == 3 + residual


def test_normalisations():
    check(ops.norm(2, 5, 7), lambda a: np.linalg.norm(a, axis=(1, 2)))
    check(ops.softmax(3, 7), lambda a: np.exp(a) / np.exp(a).sum(1, keepdims=True))
    check(
        ops.layer_norm(3, 7, epsilon=0.1),
        lambda x, g, b: (x - x.mean(1)[:, None]) / np.sqrt(x.var(1)[:, None] + 0.1) * g + b,
    )


def test_softmax_of_extreme_values():
    row = np.array([[1e4, -1e4, -np.inf]], "float32")
    assert evaluate(ops.softmax(1, 3), [row])[0].tolist() == [[1, 0, 0]]


@pytest.mark.parametrize("size", [(12, 10), (6, 5), (2, 1), (3, 15), (7, 13)])
def test_resize(size):
    def resample(x, line):
        for axis, count in enumerate(size, 1):
            centres = (np.arange(count) + 0.5) * x.shape[axis] / count
            x = np.apply_along_axis(line, axis, x, centres)
        return x

    def linear(row, centres):
        return np.interp(centres, np.arange(len(row)) + 0.5, row)

    check(ops.resize(2, 6, 5, *size), lambda x: resample(x, linear))
    nearest = ops.resize(2, 6, 5, *size, method="nearest", dtype="int8")
    check(nearest, lambda x: resample(x, lambda row, centres: row[centres.astype(int)]))


def test_harris():
    def correlate(image, kernel):
        return np.tensordot(sliding_window_view(image, (3, 3)), kernel, 2)

    def response(x):
        sobel = np.outer([1, 2, 1], [-1, 0, 1])
        gx, gy = correlate(x, sobel), correlate(x, sobel.T)
        xx, yy, xy = (correlate(p, np.ones((3, 3))) for p in (gx * gx, gy * gy, gx * gy))
        return xx * yy - xy**2 - 0.04 * (xx + yy) ** 2

    check(ops.harris(7, 9), response)


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda: ops.matmul(4, 0, 4), "n must be an integer of at least 1"),
        (lambda: ops.matmul(4, 4, "4"), "k must be an integer"),
        (lambda: ops.matmul(4, 4, 4, dtype="quarter"), "unsupported type"),
        (lambda: ops.softmax(4, 4, dtype="int32"), "float32 or float64"),
        (lambda: ops.layer_norm(4, 4, epsilon=-1), "epsilon"),
        (lambda: ops.conv1d(1, 2, 1, 1, 3), "more than the padded input"),
        (lambda: ops.conv2d(1, 8, 8, 4, 6, 3, groups=4), "must divide"),
        (lambda: ops.conv2d(1, 8, 8, 4, 6, 3, padding=-1), "padding must be"),
        (lambda: ops.conv2d(1, 8, 8, 4, 6, 3, stride=(1, 2, 3)), "stride must be"),
        (lambda: ops.conv2d_transpose(1, 2, 2, 1, 1, 1, padding=1), "no output"),
        (lambda: ops.resize(1, 2, 2, 4, 4, method="cubic"), "method"),
        (lambda: ops.max_pool2d(1, 4, 4, 1, 2, padding=2), "no pixel"),
        (lambda: ops.avg_pool2d(1, 4, 4, 1, 2, dtype="int8"), "float32 or float64"),
        (lambda: ops.dense(1, 2, 3, activation=["relu"]), "activation must be one of"),
        (lambda: ops.dense(1, 2, 3, residual="no"), "residual must be"),
        (lambda: ops.harris(4, 9), "at least 5"),
    ],
)
def test_bad_arguments(define, message):
    with pytest.raises(WorkloadError, match=message):
        define()


@pytest.mark.parametrize("entry", KEYS, ids=lambda entry: entry["op"])
def test_keys_never_change(entry):
    """A new spelling of an operator would orphan every record that users have of it."""
    assert getattr(ops, entry["op"])(*entry["sizes"], **entry["options"]).key == entry["key"]


def test_every_operator_has_a_pinned_key():
    assert {entry["op"] for entry in KEYS} == set(ops.__all__)
