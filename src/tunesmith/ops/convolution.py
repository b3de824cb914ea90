"""Convolutions, channels last and padded with zeros.

`kernel`, `stride`, `padding` and `dilation` each take one integer, or one for each spatial axis.
"""

from __future__ import annotations

from collections.abc import Sequence

from numpy.typing import DTypeLike

from tunesmith import te
from tunesmith.errors import WorkloadError
from tunesmith.ir.workload import Workload
from tunesmith.ops.activations import finished_layer
from tunesmith.ops.linear import dot
from tunesmith.ops.sizes import Length, at_least, floating, lengths, wide
from tunesmith.ops.windows import PerAxis, Window, image_stage, pad, sliding, tap_axes
from tunesmith.te.folds import Reduction
from tunesmith.te.value import Value


def conv1d(
    batch: Length,
    length: int,
    in_channels: int,
    out_channels: int,
    kernel: PerAxis,
    *,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    dtype: DTypeLike = "float32",
) -> Workload:
    """`X (batch, length, in_channels)` with `W (kernel, in_channels / groups, out_channels)`."""
    window = sliding({"length": length}, kernel, stride, padding, dilation)
    return Workload(_convolve(batch, window, in_channels, out_channels, groups, dtype), "conv1d")


def conv2d(
    batch: Length,
    height: int,
    width: int,
    in_channels: int,
    out_channels: int,
    kernel: PerAxis,
    *,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    dtype: DTypeLike = "float32",
) -> Workload:
    """`X (batch, height, width, in_channels)` with `W (*kernel, in_channels / groups, out)`."""
    window = sliding({"height": height, "width": width}, kernel, stride, padding, dilation)
    return Workload(_convolve(batch, window, in_channels, out_channels, groups, dtype), "conv2d")


def conv3d(
    batch: Length,
    depth: int,
    height: int,
    width: int,
    in_channels: int,
    out_channels: int,
    kernel: PerAxis,
    *,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    dtype: DTypeLike = "float32",
) -> Workload:
    """As `conv2d`, with a depth axis before the height."""
    sizes = {"depth": depth, "height": height, "width": width}
    window = sliding(sizes, kernel, stride, padding, dilation)
    return Workload(_convolve(batch, window, in_channels, out_channels, groups, dtype), "conv3d")


def conv2d_bn_relu(
    batch: Length,
    height: int,
    width: int,
    in_channels: int,
    out_channels: int,
    kernel: PerAxis,
    *,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    dtype: DTypeLike = "float32",
) -> Workload:
    """`max((conv2d(X, W) + bias) * scale + offset, 0)`, of X, W, bias, offset and scale."""
    window = sliding({"height": height, "width": width}, kernel, stride, padding, dilation)
    x, w, conv = _convolve(
        batch, window, in_channels, out_channels, groups, floating(dtype), last=False
    )
    bias, offset, scale = (
        te.placeholder((out_channels,), dtype, name) for name in ("bias", "offset", "scale")
    )
    biased = te.compute(conv.shape, lambda n, h, w, co: conv[n, h, w, co] + bias[co], "biased")
    scaled = te.compute(conv.shape, lambda n, h, w, co: biased[n, h, w, co] * scale[co], "scaled")
    moved = te.compute(conv.shape, lambda n, h, w, co: scaled[n, h, w, co] + offset[co], "shifted")
    y = te.compute(conv.shape, lambda n, h, w, co: te.max(moved[n, h, w, co], 0).astype(dtype), "Y")
    return Workload([x, w, bias, offset, scale, y], "conv2d_bn_relu")


def conv2d_bias(
    batch: Length,
    height: int,
    width: int,
    in_channels: int,
    out_channels: int,
    kernel: PerAxis,
    *,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    residual: bool = False,
    activation: str | None = None,
    dtype: DTypeLike = "float32",
) -> Workload:
    """`activation(conv2d(X, W) + bias + R)`, of X, W, bias and, with `residual`, R.

    `activation` is "relu", "gelu", "tanh" or None.
    """
    window = sliding({"height": height, "width": width}, kernel, stride, padding, dilation)
    x, w, conv = _convolve(
        batch, window, in_channels, out_channels, groups, floating(dtype), last=False
    )
    return Workload([x, w, *finished_layer(conv, residual, activation, x.dtype)], "conv2d_bias")


def depthwise_conv2d(
    batch: Length,
    height: int,
    width: int,
    channels: int,
    kernel: PerAxis,
    *,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    dtype: DTypeLike = "float32",
) -> Workload:
    """Each channel of `X (batch, height, width, channels)` with its own of `W (1, *kernel, c)`."""
    window = sliding({"height": height, "width": width}, kernel, stride, padding, dilation)
    lengths(batch=batch)
    at_least(1, channels=channels)
    x = te.placeholder((batch, height, width, channels), dtype, "X")
    weights = te.placeholder((1, *window.kernel, channels), dtype, "W")
    padded, taps = pad(x, window.padding, window.padding), tap_axes(window.kernel)

    def element(n: Value, h: Value, w: Value, c: Value) -> Reduction:
        return dot(padded[n, *window.reads((h, w), taps), c], weights[0, *taps, c], taps)

    y = te.compute((batch, *window.outputs(), channels), element, "Y")
    return Workload([x, weights, y], "depthwise_conv2d")


def conv2d_transpose(
    batch: Length,
    height: int,
    width: int,
    in_channels: int,
    out_channels: int,
    kernel: PerAxis,
    *,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dtype: DTypeLike = "float32",
) -> Workload:
    """Pixel i of X times tap a of `W (*kernel, in, out)` adds to `Y[i * stride + a - padding]`.

    Each output gathers only the taps of its own phase, so no inserted zeros are multiplied.
    """
    window = sliding({"height": height, "width": width}, kernel, stride, padding, 1)
    lengths(batch=batch)
    at_least(1, in_channels=in_channels, out_channels=out_channels)
    geometry = list(zip(window.sizes, window.kernel, window.stride, window.padding))
    outputs = [(size - 1) * s + k - 2 * p for size, k, s, p in geometry]
    if min(outputs) < 1:
        raise WorkloadError(f"padding {window.padding} leaves no output")
    counts = [-(-k // s) for _, k, s, _ in geometry]
    before = [max(0, count - 1 - p // s) for count, (_, _, s, p) in zip(counts, geometry)]
    after = [max(0, (k - 1 - p) // s) for _, k, s, p in geometry]

    x = te.placeholder((batch, height, width, in_channels), dtype, "X")
    weights = te.placeholder((*window.kernel, in_channels, out_channels), dtype, "W")
    padded = pad(x, before, after)
    # Where the stride does not divide the kernel, some phases have a tap fewer than the others.
    ragged = [k % s != 0 for _, k, s, _ in geometry]
    taps, rc = tap_axes(counts), te.reduce_axis((0, in_channels), "rc")

    def element(n: Value, h: Value, w: Value, co: Value) -> Reduction:
        pixel, tap, exists = [], [], []
        for axis, (_, k, s, p) in enumerate(geometry):
            place = _plus((h, w)[axis], p)
            whole = place // s if s > 1 else place
            pixel.append(_plus(whole - taps[axis], before[axis]))
            tap.append(place % s + s * taps[axis] if s > 1 else taps[axis].as_value())
            if ragged[axis]:
                exists.append(tap[-1] < k)
        factors = [padded[n, *pixel, rc], weights[*tap, rc, co]]
        if exists:
            # Both factors, since an infinite pixel times a zero weight would be NaN.
            factors = [te.if_then_else(te.all(*exists), f, te.const(0, f.dtype)) for f in factors]
        return dot(factors[0], factors[1], [*taps, rc])

    y = te.compute((batch, *outputs, out_channels), element, "Y")
    return Workload([x, weights, y], "conv2d_transpose")


def _convolve(
    batch: Length,
    window: Window,
    in_channels: int,
    out_channels: int,
    groups: int,
    dtype: DTypeLike,
    last: bool = True,
) -> list[te.Tensor]:
    lengths(batch=batch)
    at_least(1, in_channels=in_channels, out_channels=out_channels, groups=groups)
    if in_channels % groups or out_channels % groups:
        raise WorkloadError(
            f"groups={groups} must divide in_channels={in_channels} and out_channels={out_channels}"
        )
    group_in, group_out = int(in_channels // groups), int(out_channels // groups)
    x = te.placeholder((batch, *window.sizes, in_channels), dtype, "X")
    weights = te.placeholder((*window.kernel, group_in, out_channels), dtype, "W")
    padded = pad(x, window.padding, window.padding)
    taps, rc = tap_axes(window.kernel), te.reduce_axis((0, group_in), "rc")

    def element(n: Value, place: Sequence[Value], co: Value) -> Reduction:
        channel = co // group_out * group_in + rc if groups > 1 else rc
        pixel = padded[n, *window.reads(place, taps), channel]
        return dot(pixel if last else wide(pixel), weights[*taps, rc, co], [*taps, rc])

    return [
        x,
        weights,
        image_stage(
            (batch, *window.outputs(), out_channels), element, "Y" if last else "conv", "co"
        ),
    ]


def _plus(value: Value, offset: int) -> Value:
    return value + offset if offset else value
