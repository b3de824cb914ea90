"""Ready workloads, by shape."""

from tunesmith.ops.convolution import (
    conv1d,
    conv2d,
    conv2d_bn_relu,
    conv2d_transpose,
    conv3d,
    depthwise_conv2d,
)
from tunesmith.ops.image import harris, resize
from tunesmith.ops.linear import batch_matmul, gemv, matmul, quantized_gemv, transpose_batch_matmul
from tunesmith.ops.normalization import layer_norm, norm, softmax

__all__ = [
    "batch_matmul",
    "conv1d",
    "conv2d",
    "conv2d_bn_relu",
    "conv2d_transpose",
    "conv3d",
    "depthwise_conv2d",
    "gemv",
    "harris",
    "layer_norm",
    "matmul",
    "norm",
    "quantized_gemv",
    "resize",
    "softmax",
    "transpose_batch_matmul",
]
