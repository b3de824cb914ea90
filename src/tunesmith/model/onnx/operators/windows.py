"""Pooling, and the sliding window that it shares with convolutions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tunesmith.errors import ModelError
from tunesmith.model.graph import Shape
from tunesmith.model.onnx.operator import Op, cast, elementwise, operator
from tunesmith.model.onnx.operators.reductions import widened
from tunesmith.model.polynomials import Dim, maximum, minimum, nonnegative, product
from tunesmith.model.tensors import (
    Index,
    Tensor,
    compute,
    constant,
    flattened,
    identity,
    padded,
    reduce,
    unflattened,
)
from tunesmith.te.value import Value


@dataclass(frozen=True, slots=True)
class Window:
    """How a kernel slides over the axes that follow the batch and the channels."""

    kernel: Sequence[Any]
    strides: Sequence[int]
    dilations: Sequence[int]
    before: Sequence[Dim]
    after: Sequence[Dim]  # as the model asks, although the last window may end elsewhere
    outputs: Sequence[Dim]

    def places(self, outputs: Index, taps: Sequence[Any]) -> list[Any]:
        """Where a tap of a window lies in the padded input."""
        steps = zip(outputs, self.strides, taps, self.dilations)
        return [place * stride + tap * dilation for place, stride, tap, dilation in steps]

    def padded(self, x: Tensor, fill: Tensor | float = 0) -> Tensor:
        """The input, with as much of a border as the windows reach."""
        ends = self.places(tuple(n - 1 for n in self.outputs), [k - 1 for k in self.kernel])
        after = [
            maximum(end + 1 - low - dim, 0) for end, low, dim in zip(ends, self.before, x.shape[2:])
        ]
        # With sizes the reach is in doubt, and a border that is never read costs little.
        after = [
            n if isinstance(n, int) else next(b for b in (high, high + s, n) if nonnegative(b - n))
            for n, high, s in zip(after, self.after, self.strides)
        ]
        return padded(x, [0, 0, *self.before], [0, 0, *after], fill)


def geometry(op: Op, rank: int) -> tuple[list[int], list[int], list[int], str]:
    """The strides, the dilations, the pads and the rule of padding."""
    strides, dilations = (op.attribute(name, [1] * rank) for name in ("strides", "dilations"))
    pads = op.attribute("pads", [0] * 2 * rank)
    lengths = {len(strides), len(dilations), len(pads) / 2}
    if rank < 1 or lengths != {rank} or min(*strides, *dilations) < 1:
        raise ModelError(f"its strides, dilations or pads do not fit {rank} spatial axes")
    mode = op.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    return strides, dilations, pads if mode == "NOTSET" else [0] * 2 * rank, mode


def sliding(op: Op, sizes: Shape, kernel: Sequence[Any]) -> Window:
    strides, dilations, pads, mode = geometry(op, len(sizes))
    ceil, axes = op.attribute("ceil_mode", 0), []
    for n, (size, taps, stride) in enumerate(zip(sizes, kernel, strides, strict=True)):
        span = (taps - 1) * dilations[n] + 1
        low: Dim = pads[n]
        high: Dim = pads[n + len(sizes)]
        if mode.startswith("SAME"):
            count = (size + stride - 1) // stride
            total = maximum((count - 1) * stride + span - size, 0)
            low = (total + (mode == "SAME_LOWER")) // 2
            high = total - low
        elif ceil and mode == "NOTSET":  # No window starts in the padding at the end.
            count = (size + low + high - span + stride - 1) // stride + 1
            count = minimum(count, (size + low + stride - 1) // stride)
        else:
            count = (size + low + high - span) // stride + 1
        if nonnegative(-count):
            raise ModelError(f"its window spans {span}, which is more than the padded input")
        axes.append((low, high, count))
    return Window(kernel, strides, dilations, *zip(*axes))


def _pooled(
    reducer: str, x: Tensor, window: Window, term: Callable[[Value], Any] = lambda x: x
) -> Tensor:
    wide = window.padded(x, identity(reducer.removeprefix("arg"), x.dtype))
    return reduce(
        reducer,
        [*x.shape[:2], *window.outputs],
        window.kernel,
        lambda i, k: term(wide[(*i[:2], *window.places(i[2:], k))]),
    )


@operator("MaxPool")
def max_pool(op: Op) -> tuple[Tensor, Tensor | None]:
    x, by_columns = op[0], op.attribute("storage_order", 0)
    window = sliding(op, x.shape[2:], op.attribute("kernel_shape"))
    y = _pooled("max", x, window)
    if not op.wants(1):
        return y, None
    # In a wider type the border is below every value, the least integer included.
    taps, order = _pooled("argmax", cast(x, "float64"), window), -1 if by_columns else 1

    def position(i: Index) -> Any:
        places = window.places(i[2:], unflattened(taps[i], window.kernel))
        inside = [place - low for place, low in zip(places, window.before)]
        return flattened([*i[:2], *inside[::order]], [*x.shape[:2], *x.shape[2:][::order]])

    return y, compute(y.shape, position)


@operator("AveragePool")
def average_pool(op: Op) -> Tensor:
    x = widened(op[0])
    window = sliding(op, x.shape[2:], op.attribute("kernel_shape"))
    ones = constant(1, x.dtype).broadcast([1, 1, *x.shape[2:]])
    counted = window
    if op.attribute("count_include_pad", 0):  # but not what only `ceil_mode` adds
        ones = padded(ones, [0, 0, *window.before], [0, 0, *window.after], 1)
        zeros = [0] * len(window.kernel)
        counted = Window(
            window.kernel, window.strides, window.dilations, zeros, zeros, window.outputs
        )
    whole = counted.padded(ones).shape == ones.shape
    if not whole and counted is not window and max(window.dilations) > 1:
        # ONNX's tests count the taps past the pads here, and its specification and runtime do not.
        raise ModelError("count_include_pad is ambiguous where a dilated window passes the pads")
    counts = constant(product(window.kernel), x.dtype) if whole else _pooled("sum", ones, counted)
    return cast(elementwise(lambda t, n: t / n, _pooled("sum", x, window), counts), op[0].dtype)


@operator("LpPool")
def norm_pool(op: Op) -> Tensor:
    x, p = widened(op[0]), op.attribute("p", 2)
    window = sliding(op, x.shape[2:], op.attribute("kernel_shape"))
    total = _pooled("sum", x, window, lambda a: abs(a) ** p)
    return elementwise(lambda t: (t ** (1 / p)).astype(op[0].dtype), total)
