"""The quantised layers on each of PyTorch's engines, with packed weights.

Engines that saturate give wrong results on the full range of bytes, and so drop out.
"""

import warnings

import numpy as np
import torch

from benchmarks.peers.job import Variant, channels_last, filters_first

VERSION = torch.__version__
warnings.filterwarnings("ignore", message=".*deprecated")


def variants(job):
    torch.set_num_threads(job.threads)
    x, w, x_zero, _, _, scale, y_zero = job.inputs
    for engine in sorted(set(torch.backends.quantized.supported_engines) - {"none", "x86"}):
        yield _layer(engine, x, w, int(x_zero), scale, int(y_zero), job.options)
    if w.ndim == 2:
        # It takes only signed bytes, so the zero point is left to the untimed part.
        a, b = torch.from_numpy((x ^ 0x80).view("int8")), torch.from_numpy(w)
        rest = (128 - int(x_zero)) * w.sum(0, dtype=int)

        def read(sums):
            return np.clip(np.rint((sums.numpy() + rest) * scale) + y_zero, 0, 255)

        yield Variant("_int_mm", lambda: torch._int_mm(a, b), read)


def _layer(engine, x, w, x_zero, scale, y_zero, options):
    torch.backends.quantized.engine, ops, dense = engine, torch.ops.quantized, w.ndim == 2
    data = torch._make_per_tensor_quantized_tensor(torch.from_numpy(x), 1.0, x_zero)
    weights = torch._make_per_channel_quantized_tensor(
        torch.from_numpy(np.ascontiguousarray(w.T if dense else filters_first(w))),
        torch.from_numpy(scale).double(),
        torch.zeros(len(scale), dtype=torch.int64),
        0,
    )
    if dense:
        function, packed = ops.linear, ops.linear_prepack(weights, None)
    else:
        stride, padding = [options["stride"]] * 2, [options["padding"]] * 2
        function, packed = ops.conv2d, ops.conv2d_prepack(weights, None, stride, padding, [1, 1], 1)
        data = data.permute(0, 3, 1, 2)

    def read(y):
        return y.int_repr().numpy() if dense else channels_last(y.int_repr().numpy())

    return Variant(engine, lambda: function(data, packed, 1.0, y_zero), read)
