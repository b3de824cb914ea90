"""The operators in NumPy. In float64, they also give the outputs that everyone is checked against.

Each function takes the output, the inputs and the options, and yields its variants.
"""

import runpy
from functools import partial
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.arrays import aligned, empty
from benchmarks.peers.job import Job, Variant

VERSION = np.__version__
# By its path, as the peers' environment has no Tunesmith.
NUMPY = runpy.run_path(Path(__file__).parents[2] / "src/tunesmith/cli/numpy_operators.py")["NUMPY"]
# Rows to dequantise at a time: more make fewer calls, and fewer stay in the cache.
ROWS = 128


def variants(job):
    return OPERATORS[job.op](job.out, *job.inputs, **job.options)


def reference(op, options, inputs, shape):
    """The right output, worked out in float64."""
    wide = [x.astype("float64") if x.dtype.kind == "f" else x for x in inputs]
    job = Job(op, options, wide, empty(shape, "float64"))
    next(variants(job)).call()
    return job.out.astype("float32")


def matmul(out, a, b):
    yield Variant("row major", lambda: np.matmul(a, b, out=out))
    transposed = aligned(b.mT).mT
    yield Variant("B transposed", lambda: np.matmul(a, transposed, out=out))


def gemv(out, a, x):
    yield Variant("row major", lambda: np.dot(a, x, out=out))
    transposed = aligned(a.T).T
    yield Variant("column major", lambda: np.dot(transposed, x, out=out))


def quantized_gemv(out, w, scale, x):
    groups = w.reshape(*scale.shape, -1)
    floats = empty((ROWS, *groups.shape[1:]), out.dtype)
    pieces = x.reshape(scale.shape[1], -1, 1)

    def call():
        for start in range(0, len(w), ROWS):
            rows = slice(start, start + ROWS)
            block = floats[: len(w[rows])]
            block[...] = groups[rows]
            sums = np.matmul(block.transpose(1, 0, 2), pieces)
            np.vecdot(sums[..., 0].T, scale[rows], out=out[rows])

    yield Variant("cast and matmul, by blocks", call)


def _windows(x, kernel, stride, padding, dilation, fill=0):
    """A call that pads `x`, and a view `(batch, *output, *kernel, channels)` of what it writes."""
    rank = len(kernel)
    margins = [(0, 0), *[(padding, padding)] * rank, (0, 0)]
    padded = aligned(np.pad(x, margins, constant_values=fill)) if padding else x
    inside = padded[:, *(slice(padding, padding + size) for size in x.shape[1:-1])]
    spans = [dilation * (k - 1) + 1 for k in kernel]
    view = np.moveaxis(sliding_window_view(padded, spans, range(1, rank + 1)), rank + 1, -1)
    steps = [slice(None, None, step) for step in [stride] * rank + [dilation] * rank]
    return (lambda: np.copyto(inside, x) if padding else None), view[:, *steps]


def convolution(out, x, w, *, stride, padding, dilation=1, groups=1):
    pad, windows = _windows(x, w.shape[:-2], stride, padding, dilation)
    windows = np.moveaxis(windows.reshape(*windows.shape[:-1], groups, -1), -2, 0)
    in_place = windows.flags.c_contiguous
    columns = windows if in_place else empty(windows.shape, x.dtype)
    left = columns.reshape(groups, -1, w[..., 0].size)
    right, result = (a.reshape(-1, groups, w.shape[-1] // groups).swapaxes(0, 1) for a in (w, out))

    def call():
        pad()
        if not in_place:
            columns[...] = windows
        np.matmul(left, right, out=result)

    yield Variant("im2col and matmul", call)


def conv2d_bn_relu(out, x, w, bias, offset, scale, **options):
    folded = aligned(w)
    convolve = next(convolution(out, x, folded, **options)).call

    def call():
        np.multiply(w, scale, out=folded)
        convolve()
        np.maximum(np.add(out, bias * scale + offset, out=out), 0, out=out)

    yield Variant("im2col and matmul, scale folded", call)


def depthwise_conv2d(out, x, w, *, stride, padding):
    pad, windows = _windows(x, w.shape[1:3], stride, padding, 1)

    def call():
        pad()
        np.einsum("nhwabc,abc->nhwc", windows, w[0], out=out)

    yield Variant("einsum", call)


def conv2d_transpose(out, x, w, *, stride, padding):
    (batch, height, width, channels), kernel = x.shape, w.shape[:2]
    taps = empty((*kernel, batch, height, width, w.shape[-1]), x.dtype)
    whole = np.pad(out, [(0, 0), (padding, padding), (padding, padding), (0, 0)])

    def call():
        np.matmul(x.reshape(-1, channels), w, out=taps.reshape(*kernel, -1, w.shape[-1]))
        whole.fill(0)
        for a, b in np.ndindex(kernel):
            whole[:, a::stride, b::stride][:, :height, :width] += taps[a, b]
        out[...] = whole[:, padding : padding + out.shape[1], padding : padding + out.shape[2]]

    yield Variant("matmul and scatter", call)


def _as_the_command_does(op, out, *inputs, **options):
    yield Variant("as `tunesmith tune` times it", partial(NUMPY[op], *inputs, out, options))


def conv2d_bias(out, x, w, *terms, stride=1, padding=0, residual=False, activation=None):
    product = next(convolution(out, x, w, stride=stride, padding=padding))

    def call():
        product.call()
        np.maximum(sum(terms, out), {"relu": 0, None: -np.inf}[activation], out=out)

    yield Variant(product.label, call)


def dense(out, x, w, bias):
    yield Variant("matmul and add", lambda: np.add(x @ w, bias, out=out))


def _pool(reduce, fill, out, x, *, kernel, stride=None, padding=0):
    pad, windows = _windows(x, (kernel, kernel), stride or kernel, padding, 1, fill)
    yield Variant("windows", lambda: (pad(), reduce(windows, axis=(3, 4), out=out)))


def resize(out, x):
    def blend(source, result, axis):
        size, count = source.shape[axis], result.shape[axis]
        place = np.maximum((np.arange(count) + 0.5) * size / count - 0.5, 0)
        low = place.astype(int)
        weight = (place - low).astype(x.dtype).reshape(-1, *[1] * (2 - axis))
        first = source.take(low, axis)
        source.take(low + 1, axis, out=result, mode="clip")
        result -= first
        result *= weight
        result += first
        return result

    wide = empty((*x.shape[:2], out.shape[2]), x.dtype)
    yield Variant("take and blend", lambda: blend(blend(x, wide, 2), out, 1))


def harris(out, x):
    yield Variant("slices", lambda: np.copyto(out, harris_response(x)))


def harris_response(x):
    """Only slices and arithmetic, so that it serves for PyTorch's tensors too."""

    def box(p):
        rows = p[:-2] + p[1:-1] + p[2:]
        return rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]

    across, down = x[:, 2:] - x[:, :-2], x[2:] - x[:-2]
    gx = across[:-2] + 2 * across[1:-1] + across[2:]
    gy = down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:]
    xx, yy, xy = box(gx * gx), box(gy * gy), box(gx * gy)
    return xx * yy - xy * xy - 0.04 * (xx + yy) ** 2


OPERATORS = {
    "avg_pool2d": partial(_pool, np.mean, 0),
    "batch_matmul": matmul,
    "conv1d": convolution,
    "conv2d": convolution,
    "conv2d_bias": conv2d_bias,
    "conv2d_bn_relu": conv2d_bn_relu,
    "conv2d_transpose": conv2d_transpose,
    "conv3d": convolution,
    "dense": dense,
    "depthwise_conv2d": depthwise_conv2d,
    "gemv": gemv,
    "harris": harris,
    "layer_norm": partial(_as_the_command_does, "layer_norm"),
    "matmul": matmul,
    "max_pool2d": partial(_pool, np.max, -np.inf),
    "norm": partial(_as_the_command_does, "norm"),
    "quantized_gemv": quantized_gemv,
    "resize": resize,
    "softmax": partial(_as_the_command_does, "softmax"),
    "transpose_batch_matmul": partial(_as_the_command_does, "transpose_batch_matmul"),
}
