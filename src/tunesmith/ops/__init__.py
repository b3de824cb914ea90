"""Ready workloads, by shape."""

from tunesmith.ops.activations import gelu
from tunesmith.ops.attention import attention
from tunesmith.ops.convolution import (
    conv1d,
    conv2d,
    conv2d_bias,
    conv2d_bn_relu,
    conv2d_transpose,
    conv3d,
    depthwise_conv2d,
)
from tunesmith.ops.einsum import einsum
from tunesmith.ops.image import harris, resize
from tunesmith.ops.linear import (
    batch_matmul,
    dense,
    gemv,
    matmul,
    quantized_gemv,
    transpose_batch_matmul,
)
from tunesmith.ops.normalization import layer_norm, norm, softmax
from tunesmith.ops.pooling import avg_pool2d, max_pool2d
from tunesmith.ops.quantized import matmul_nbits, quantized_conv2d, quantized_dense
from tunesmith.ops.winograd import conv2d_winograd

__all__ = [
    "attention",
    "avg_pool2d",
    "batch_matmul",
    "conv1d",
    "conv2d",
    "conv2d_bias",
    "conv2d_bn_relu",
    "conv2d_transpose",
    "conv2d_winograd",
    "conv3d",
    "dense",
    "depthwise_conv2d",
    "einsum",
    "gelu",
    "gemv",
    "harris",
    "layer_norm",
    "matmul",
    "matmul_nbits",
    "max_pool2d",
    "norm",
    "quantized_conv2d",
    "quantized_dense",
    "quantized_gemv",
    "resize",
    "softmax",
    "transpose_batch_matmul",
]
