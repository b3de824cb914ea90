"""The operators in eager PyTorch.

Each function takes the output, the inputs and the options, and yields its variants.
"""

from functools import partial

import torch
from torch.nn import functional

from benchmarks.arrays import aligned, empty
from benchmarks.peers.job import Variant, channels_last, filters_first
from benchmarks.peers.numpy_peer import harris_response

VERSION = torch.__version__
# Rows to dequantise at a time: more make fewer calls, and fewer stay in the cache.
ROWS = 256

torch.set_grad_enabled(False)


def variants(job):
    torch.set_num_threads(job.threads)
    return OPERATORS[job.op](*map(torch.from_numpy, (job.out, *job.inputs)), **job.options)


def _packed(tensor):
    """A contiguous copy, in memory of the same kind as everyone's inputs."""
    return torch.from_numpy(aligned(tensor.numpy()))


def _read_image(y):
    return channels_last(y.numpy())


def matmul(out, a, b):
    product = torch.mm if a.ndim == 2 else torch.bmm
    yield Variant("row major", partial(product, a, b, out=out))
    yield Variant("B transposed", partial(product, a, _packed(b.mT).mT, out=out))


def gemv(out, a, x):
    yield Variant("row major", partial(torch.mv, a, x, out=out))
    yield Variant("column major", partial(torch.mv, _packed(a.T).T, x, out=out))


def transpose_batch_matmul(out, q, v):
    left, right = q.permute(0, 2, 1, 3), v.permute(0, 2, 3, 1)
    yield Variant("matmul of views", partial(torch.matmul, left, right, out=out))


def quantized_gemv(out, w, scale, x):
    groups = w.view(*scale.shape, -1)
    floats = torch.from_numpy(empty((ROWS, *groups.shape[1:])))
    blocks = list(zip(groups.split(ROWS), scale[..., None].split(ROWS), out.split(ROWS)))

    def call():
        for weights, scales, result in blocks:
            torch.mv(floats[: len(result)].copy_(weights).mul_(scales).flatten(1), x, out=result)

    yield Variant("cast, scale and mv, by blocks", call)


def _in_both_layouts(function, x, w):
    """`function(x, w)`, for an `x` in our layout and a `w` in PyTorch's order of axes."""
    x = x.movedim(-1, 1)
    yield Variant("contiguous", partial(function, _packed(x), _packed(w)), _read_image)
    w = _packed(w.movedim(1, -1)).movedim(-1, 1)
    yield Variant("channels_last", partial(function, x, w), _read_image)


def _filters(w):
    return torch.from_numpy(filters_first(w.numpy()))


def convolution(out, x, w, **options):
    function = getattr(functional, f"conv{x.ndim - 2}d")
    yield from _in_both_layouts(partial(function, **options), x, _filters(w))
    if x.ndim == 3:  # only as an image of one row does a sequence keep its channels last
        options = {"stride": (1, options["stride"]), "padding": (0, options["padding"])}
        *_, last = convolution(out, x[:, None], w[None], **options)
        yield Variant("channels_last, as conv2d", last.call, lambda y: _read_image(y)[:, 0])


def conv2d_bn_relu(out, x, w, bias, offset, scale, **options):
    per_filter = scale.view(-1, 1, 1, 1)

    def folded(x, w):
        shift = torch.addcmul(offset, bias, scale)
        return functional.conv2d(x, w * per_filter, shift, **options).relu_()

    return _in_both_layouts(folded, x, _filters(w))


def conv2d_bias(out, x, w, bias, skip=None, *, residual=False, activation=None, **options):
    skips = {}
    if residual:
        skip = skip.movedim(-1, 1)
        skips = {each.stride(): each for each in (skip, _packed(skip))}

    def layer(x, w):
        y = functional.conv2d(x, w, bias, **options)
        y = y.add_(skips[y.stride()]) if residual else y
        return getattr(y, f"{activation}_")() if activation else y

    return _in_both_layouts(layer, x, _filters(w))


def dense(out, x, w, bias):
    yield Variant("row major", partial(torch.addmm, bias, x, w, out=out))
    yield Variant("W transposed", partial(torch.addmm, bias, x, _packed(w.T).T, out=out))


def _pool(function, out, x, *, kernel, **options):
    x = x.movedim(-1, 1)
    for label, image in {"contiguous": _packed(x), "channels_last": x}.items():
        yield Variant(label, partial(function, image, kernel, **options), _read_image)


def depthwise_conv2d(out, x, w, **options):
    return convolution(out, x, w[0, :, :, None], groups=w.shape[-1], **options)


def conv2d_transpose(out, x, w, **options):
    function = partial(functional.conv_transpose2d, **options)
    return _in_both_layouts(function, x, w.permute(2, 3, 0, 1))


def norm(out, a):
    yield Variant("vector_norm", partial(torch.linalg.vector_norm, a, dim=(1, 2), out=out))
    if len(a) == 1:
        flat, number = a.view(-1), out[0]
        yield Variant("dot", lambda: torch.dot(flat, flat, out=number).sqrt_())


def softmax(out, a):
    yield Variant("softmax", partial(torch.softmax, a, 1, out=out))


def layer_norm(out, x, scale, shift):
    call = partial(torch.layer_norm, x, scale.shape, scale, shift)
    yield Variant("layer_norm", call, torch.Tensor.numpy)


def resize(out, x):
    upsample, size = torch.ops.aten.upsample_bilinear2d.out, out.shape[1:]
    yield Variant("contiguous", partial(upsample, x[None], size, False, out=out[None]))
    x, y = (_packed(image[None].movedim(1, -1)).movedim(-1, 1) for image in (x, out))
    yield Variant("channels_last", partial(upsample, x, size, False, out=y), lambda y: y[0].numpy())


def harris(out, x):
    yield Variant("slices", partial(harris_response, x), torch.Tensor.numpy)


OPERATORS = {
    "avg_pool2d": partial(_pool, functional.avg_pool2d),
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
    "layer_norm": layer_norm,
    "matmul": matmul,
    "max_pool2d": partial(_pool, functional.max_pool2d),
    "norm": norm,
    "quantized_gemv": quantized_gemv,
    "resize": resize,
    "softmax": softmax,
    "transpose_batch_matmul": transpose_batch_matmul,
}
