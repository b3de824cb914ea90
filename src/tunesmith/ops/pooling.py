"""Pooling, channels last. `kernel`, `stride` and `padding` take one integer or two."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from tunesmith import te
from tunesmith.errors import WorkloadError
from tunesmith.ir.dtypes import computed_in, is_float
from tunesmith.ir.workload import Workload
from tunesmith.ops.sizes import Length, at_least, floating, lengths
from tunesmith.ops.windows import PerAxis, Window, pad, sliding, tap_axes
from tunesmith.te.folds import Reduction
from tunesmith.te.value import Value


def max_pool2d(
    batch: Length,
    height: int,
    width: int,
    channels: int,
    kernel: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dtype: DTypeLike = "float32",
) -> Workload:
    """The largest of each window of `X (batch, height, width, channels)`, padding left out.

    The stride is the kernel's size unless it is given.
    """
    x, window = _input(batch, height, width, channels, kernel, stride, padding, dtype)
    if is_float(x.dtype):
        lowest = -math.inf
    else:
        lowest = False if x.dtype == "bool" else int(np.iinfo(x.dtype).min)
    return Workload([x, _pooled(x, window, te.max, lowest, "Y")], "max_pool2d")


def avg_pool2d(
    batch: Length,
    height: int,
    width: int,
    channels: int,
    kernel: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dtype: DTypeLike = "float32",
) -> Workload:
    """As `max_pool2d`, but the mean of each window, in which the padding counts as zeros."""
    x, window = _input(batch, height, width, channels, kernel, stride, padding, floating(dtype))
    total, share = (
        _pooled(x, window, partial(te.sum, dtype=computed_in(x.dtype)), 0, "total"),
        1 / math.prod(window.kernel),
    )
    y = te.compute(total.shape, lambda n, h, w, c: (total[n, h, w, c] * share).astype(dtype), "Y")
    return Workload([x, y], "avg_pool2d")


def _input(
    batch: Length,
    height: int,
    width: int,
    channels: int,
    kernel: PerAxis,
    stride: PerAxis | None,
    padding: PerAxis,
    dtype: DTypeLike,
) -> tuple[te.Tensor, Window]:
    lengths(batch=batch)
    at_least(1, channels=channels)
    step = kernel if stride is None else stride
    window = sliding({"height": height, "width": width}, kernel, step, padding, 1)
    if any(border >= size for border, size in zip(window.padding, window.kernel)):
        raise WorkloadError(f"padding {window.padding} leaves windows with no pixel in them")
    return te.placeholder((batch, height, width, channels), dtype, "X"), window


def _pooled(
    x: te.Tensor, window: Window, reducer: Callable[..., Reduction], fill: float, name: str
) -> te.Tensor:
    padded, taps = pad(x, window.padding, window.padding, fill), tap_axes(window.kernel)

    def element(n: Value, h: Value, w: Value, c: Value) -> Reduction:
        return reducer(padded[n, *window.reads((h, w), taps), c], axis=taps)

    return te.compute((x.shape[0], *window.outputs(), x.shape[-1]), element, name)
