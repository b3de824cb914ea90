"""The suite in PyTorch, as functions that `torch.compile` can take too.

Each takes the inputs and the options, and yields a label, a function and its arguments for each
way to do the job. A function's result has our order of axes, in whatever layout it likes.
"""

from functools import partial

import torch
from torch.nn import functional

from benchmarks.peers.numpy_peer import harris_response


def matmul(a, b):
    yield "row major", torch.matmul, (a, b)
    yield "B transposed", torch.matmul, (a, b.mT.contiguous().mT)


def gemv(a, x):
    yield "row major", torch.mv, (a, x)
    yield "column major", torch.mv, (a.T.contiguous().T, x)


def transpose_batch_matmul(q, v):
    yield "matmul of views", torch.matmul, (q.permute(0, 2, 1, 3), v.permute(0, 2, 3, 1))


def quantized_gemv(w, scale, x):
    def product(w, scale, x):
        return torch.mv((w.view(*scale.shape, -1) * scale[..., None]).flatten(1), x)

    yield "scale and mv", product, (w, scale, x)


def _in_both_layouts(function, x, w, *others):
    """For an `x` in our layout, and a `w` in PyTorch's order of axes."""

    def layer(*arrays):
        return function(*arrays).movedim(1, -1)

    x, last = x.movedim(-1, 1), w.movedim(1, -1).contiguous().movedim(-1, 1)
    yield "contiguous", layer, (x.contiguous(), w.contiguous(), *others)
    yield "channels_last", layer, (x, last, *others)


def _filters(w):
    return w.movedim((-1, -2), (0, 1))


def convolution(x, w, **options):
    function = getattr(functional, f"conv{x.ndim - 2}d")
    return _in_both_layouts(partial(function, **options), x, _filters(w))


def conv2d_bn_relu(x, w, bias, offset, scale, **options):
    def folded(x, w, bias, offset, scale):
        shift = torch.addcmul(offset, bias, scale)
        return functional.conv2d(x, w * scale.view(-1, 1, 1, 1), shift, **options).relu_()

    return _in_both_layouts(folded, x, _filters(w), bias, offset, scale)


def depthwise_conv2d(x, w, **options):
    return convolution(x, w[0, :, :, None], groups=w.shape[-1], **options)


def conv2d_transpose(x, w, **options):
    function = partial(functional.conv_transpose2d, **options)
    return _in_both_layouts(function, x, w.permute(2, 3, 0, 1))


def norm(a):
    yield "vector_norm", lambda a: torch.linalg.vector_norm(a, dim=(1, 2)), (a,)


def softmax(a):
    yield "softmax", lambda a: torch.softmax(a, 1), (a,)


def layer_norm(x, scale, shift):
    yield "layer_norm", lambda x, *w: torch.layer_norm(x, x.shape[1:], *w), (x, scale, shift)


def resize(x, *, size):
    def upsample(x):
        return functional.interpolate(x, size, mode="bilinear", align_corners=False)[0]

    yield "contiguous", upsample, (x[None],)
    yield "channels_last", upsample, (x[None].contiguous(memory_format=torch.channels_last),)


def harris(x):
    yield "slices", harris_response, (x,)


_OTHER_NAMES = {"batch_matmul": matmul} | dict.fromkeys(("conv1d", "conv2d", "conv3d"), convolution)


def variants(case, inputs):
    """Each label, function and arguments of a case."""
    options = {"size": case.sizes[-2:]} if case.op == "resize" else dict(case.options)
    options.pop("dtype", None)  # which the inputs have
    return (_OTHER_NAMES.get(case.op) or globals()[case.op])(*inputs, **options)
