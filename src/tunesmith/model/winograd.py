"""Decides which convolutions take Winograd's form, and gives it to them."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING, Any

from tunesmith.model.tensors import Tensor, call
from tunesmith.ops.winograd import winograd

if TYPE_CHECKING:
    from tunesmith.model.onnx.operators.windows import Window

# With fewer channels the transforms cost more than the products that they save.
MIN_CHANNELS = 16
# Transformed weights are larger, and come from memory at each call. Each must serve so many tiles.
MIN_TILES = {4: 36, 2: 36}


def tile_for(x: Tensor, w: Tensor, window: Window) -> int | None:
    """The size of tile in which a convolution is faster than in its direct form, if any is."""
    steps = {*window.strides, *window.dilations}
    if not (w.is_constant and w.dtype == "float32" and w.shape[2:] == (3, 3) and steps == {1}):
        return None
    extents: list[Any] = [*w.shape[:2], *window.outputs]
    if not all(isinstance(n, int) for n in extents) or min(extents[:2]) < MIN_CHANNELS:
        return None
    if window.before != window.after:
        return None
    batch = x.shape[0] if isinstance(x.shape[0], int) else 1
    counts = {tile: batch * prod(-(-n // tile) for n in extents[2:]) for tile in MIN_TILES}
    return next((tile for tile, least in MIN_TILES.items() if counts[tile] >= least), None)


def convolved(x: Tensor, w: Tensor, window: Window, tile: int) -> Tensor:
    pads: list[Any] = list(window.before)
    operands = [x.transposed([0, 2, 3, 1]), w.transposed([2, 3, 1, 0])]
    shape = [x.shape[0], *window.outputs, w.shape[0]]
    y = call(lambda a, b: winograd(a, b, pads, tile), operands, shape, x.dtype)
    return y.transposed([0, 3, 1, 2])
