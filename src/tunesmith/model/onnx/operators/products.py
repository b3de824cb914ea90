"""Matrix products and convolutions, of floats and of quantised integers."""

from __future__ import annotations

import functools
import operator as python
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tunesmith.errors import ModelError
from tunesmith.ir.dtypes import DTYPES, is_float
from tunesmith.model import winograd
from tunesmith.model.assumptions import same
from tunesmith.model.onnx.operator import (
    Op,
    along,
    broadcast_shape,
    cast,
    elementwise,
    operator,
    put,
)
from tunesmith.model.onnx.operators.elementwise import alike
from tunesmith.model.onnx.operators.windows import geometry, sliding
from tunesmith.model.polynomials import Dim, maximum, nonnegative
from tunesmith.model.tensors import Index, Tensor, padded, reduce
from tunesmith.ops.einsum import parse
from tunesmith.te.value import Value


@dataclass(frozen=True, slots=True)
class Factor:
    """An operand of a product: `(levels - zero) * scale`. The scale is applied after the sum."""

    levels: Tensor
    zero: Tensor | None = None  # Both broadcast against the levels.
    scale: Tensor | None = None

    def __getitem__(self, index: Index) -> Value:
        dtype = self.levels.dtype
        wide = dtype if DTYPES[dtype].size >= 4 else "float32" if is_float(dtype) else "int32"
        level, zero = self.levels[index].astype(wide), self.zero
        if zero is None or (zero.is_constant and not np.any(zero.elements())):
            return level
        return level - zero[zero.aligned(index)].astype(wide)

    def varies_along(self, *axes: int) -> bool:
        """Whether the scale does, or the zero."""
        parts = (part for part in (self.zero, self.scale) if part)
        shapes = ((*[1] * (self.levels.rank - part.rank), *part.shape) for part in parts)
        return any(shape[axis] != 1 for shape in shapes for axis in axes)

    def changed(self, change: Callable[[Tensor], Tensor]) -> Factor:
        """With its axes rearranged."""

        def part(x: Tensor | None) -> Tensor | None:
            if x is None or not x.rank:
                return x
            return change(x.reshaped([*[1] * (self.levels.rank - x.rank), *x.shape]))

        return Factor(change(self.levels), part(self.zero), part(self.scale))


def squeezed(x: Tensor | None) -> Tensor | None:
    """A scale or a zero point, as a scalar if it has one element."""
    return x.reshaped([]) if x and all(dim == 1 for dim in x.shape) else x


def _quantized(op: Op, place: int) -> Factor | None:
    """An input as the 8-bit levels that it was dequantised from, if it was."""
    source = op.made_by(place, "DequantizeLinear")
    if not source or source[0].dtype not in ("int8", "uint8") or source.attribute("block_size", 0):
        return None
    parts = (squeezed(source.optional(n)) for n in (2, 1))
    rank = source[0].rank
    return Factor(
        source[0], *(x and (along(x, source.axis(1), rank) if x.rank else x) for x in parts)
    )


def _unscaled(op: Op, place: int) -> Factor:
    """An input, less a constant that it was just multiplied by, which costs less after the sum."""
    source = op.made_by(place, "Mul")
    if source and op.exclusive[place] and op[place].dtype in ("float32", "float64"):
        for x, scale in (source.given, source.given[::-1]):
            if scale.is_constant and not scale.rank and 2**-10 <= abs(scale.elements()) <= 1:  # type: ignore[arg-type]
                return Factor(x, scale=scale)
    return Factor(op[place])


def scaled(total: Tensor, *scales: Tensor | None) -> Tensor:
    if not (given := [scale for scale in scales if scale]):
        return total
    kind = "float64" if any(scale.dtype == "float64" for scale in given) else "float32"
    scale = elementwise(
        lambda *xs: functools.reduce(python.mul, (x.astype(kind) for x in xs)), *given
    )
    return elementwise(lambda t, s: t.astype(kind) * s, total, scale)


def _biased(y: Tensor, bias: Tensor | None) -> Tensor:
    return elementwise(python.add, y, bias) if bias else y


def matrix_product(a: Factor, b: Factor) -> Tensor:
    """As NumPy's `matmul`, in 32 bits at least."""
    rows, columns = a.levels.rank > 1, b.levels.rank > 1
    a = a if rows else a.changed(lambda x: x.reshaped([1, *x.shape]))
    b = b if columns else b.changed(lambda x: x.reshaped([*x.shape, 1]))
    (*first, m, depth), (*second, other, n) = a.levels.shape, b.levels.shape
    batch = broadcast_shape(first, second)

    def term(i: Index, k: Index) -> Value:
        return a[a.levels.aligned((*i[:-1], *k))] * b[b.levels.aligned((*i[:-2], *k, i[-1]))]

    y = scaled(reduce("sum", [*batch, m, n], [same([depth, other])], term), a.scale, b.scale)
    return y.reshaped([*batch, *[m] * rows, *[n] * columns])


def _matrices(op: Op, flips: tuple[int, int] = (0, 0)) -> tuple[Factor, Factor]:
    def turned(place: int, factor: Factor) -> Factor:
        rank = factor.levels.rank
        order = [*range(rank - 2), rank - 1, rank - 2]
        return (
            factor.changed(lambda x: x.transposed(order)) if flips[place] and rank > 1 else factor
        )

    alike(op[0], op[1])
    a, b = ((factor := _quantized(op, n)) and turned(n, factor) for n in range(2))
    if a and b and not a.varies_along(-1) and not b.varies_along(max(-2, -b.levels.rank)):
        return a, b
    return turned(0, _unscaled(op, 0)), turned(1, _unscaled(op, 1))


@operator("MatMul")
def matmul(op: Op) -> Tensor:
    return cast(matrix_product(*_matrices(op)), op[0].dtype)


@operator("Gemm")
def gemm(op: Op) -> Tensor:
    y = matrix_product(*_matrices(op, (op.attribute("transA", 0), op.attribute("transB", 0))))
    alpha, beta, bias = op.attribute("alpha", 1.0), op.attribute("beta", 1.0), op.optional(2)
    y = y if alpha == 1 else elementwise(lambda x: x * alpha, y)
    bias = bias if beta == 1 or not bias else elementwise(lambda x: x * beta, bias)
    return cast(_biased(y, bias if beta else None), op[0].dtype)


@operator("Einsum")
def einsum(op: Op) -> Tensor:
    tensors = alike(*op.given)
    stand_ins = [[1 if dim == 1 else 2 for dim in tensor.shape] for tensor in tensors]
    notation = parse(op.attribute("equation"), stand_ins)
    labelled = list(zip(map(Factor, tensors), notation.inputs))
    extents: dict[str, list[Dim]] = {label: [] for label in notation.extents}
    for factor, labels in labelled:
        for label, dim in zip(labels, factor.levels.shape):
            extents[label] += [dim] * (dim != 1)

    def contracted(operands: list[tuple[Factor, tuple[str, ...]]], kept: tuple[str, ...]) -> Tensor:
        summed = [*{label: 0 for _, labels in operands for label in labels if label not in kept}]

        def term(i: Index, k: Index) -> Value:
            at = dict(zip([*kept, *summed], i + k))
            parts = (x[x.levels.aligned(tuple(map(at.get, labels)))] for x, labels in operands)
            return functools.reduce(python.mul, parts)

        shape, over = ([same(extents[label] or [1]) for label in each] for each in (kept, summed))
        return reduce("sum", shape, over, term)

    while len(labelled) > 2:
        later = {*notation.output, *(label for _, labels in labelled[2:] for label in labels)}
        kept = (*{label: 0 for _, labels in labelled[:2] for label in labels if label in later},)
        labelled[:2] = [(Factor(contracted(labelled[:2], kept)), kept)]
    return cast(contracted(labelled, notation.output), op[0].dtype)


def convolved(op: Op, x: Factor, w: Factor) -> Tensor:
    """The sums of a convolution, which are yet to be scaled."""
    op.ignore("kernel_shape")
    groups, (batch, channels, *sizes) = op.attribute("group", 1), x.levels.shape
    (filters, depth, *kernel), image = w.levels.shape, x.levels
    same([channels, depth * groups], "counts of channels")
    share, window = (
        same([filters, filters // groups * groups]) // groups,
        sliding(op, (*sizes,), kernel),
    )
    if groups == 1 and (tile := winograd.tile_for(image, w.levels, window)):
        return winograd.convolved(image, w.levels, window, tile)
    wide = Factor(window.padded(image, x.zero or 0), x.zero)

    def term(i: Index, k: Index) -> Value:
        channel = i[1] // share * depth + k[0]
        return wide[(i[0], channel, *window.places(i[2:], k[1:]))] * w[(i[1], *k)]

    return reduce("sum", [batch, filters, *window.outputs], [depth, *kernel], term)


@operator("Conv")
def convolution(op: Op) -> Tensor:
    rank, bias = alike(*op.given)[0].rank, op.optional(2)
    x, w = _quantized(op, 0), _quantized(op, 1)
    if not (x and w) or x.varies_along(*range(rank)) or w.varies_along(*range(1, rank)):
        x, w = Factor(op[0]), Factor(op[1])
    per_filter = w.scale and w.scale.reshaped(w.scale.shape[:-1])
    y = scaled(convolved(op, x, w), x.scale, per_filter)
    return cast(_biased(y, bias and along(bias, 1, rank)), op[0].dtype)


@operator("ConvTranspose")
def transposed_convolution(op: Op) -> Tensor:
    """Each output gathers only the taps of its own phase, so no inserted zeros are multiplied."""
    op.ignore("kernel_shape")
    (x, w, *bias), groups = alike(*op.given), op.attribute("group", 1)
    (batch, channels, *sizes), share = x.shape, w.shape[1]
    strides, dilations, pads, mode = geometry(op, len(sizes))
    depth = (
        same([channels, w.shape[0], channels // groups * groups], "counts of channels") // groups
    )
    extra, asked = (
        op.attribute("output_padding", [0] * len(sizes)),
        op.attribute("output_shape", None),
    )
    counts, cuts = [], []
    for n, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
        w = _dilated(w, n + 2, dilations[n])
        span = w.shape[n + 2]
        counts.append((span + stride - 1) // stride)
        full, low, high = (size - 1) * stride + span + extra[n], pads[n], pads[n + len(sizes)]
        if asked or mode.startswith("SAME"):
            total = full - (asked[n - len(sizes)] if asked else size * stride)
            low = (maximum(total, 0) + (mode != "SAME_UPPER")) // 2
            high = total - low
        cuts.append((-low, full - high - (size + counts[n] - 1) * stride))
    spare = [count * stride - span for count, stride, span in zip(counts, strides, w.shape[2:])]
    border = [0, 0, *(count - 1 for count in counts)]
    image, taps = Factor(padded(x, border, border)), Factor(padded(w, [0] * x.rank, [0, 0, *spare]))

    def term(i: Index, k: Index) -> Value:
        channel, steps = i[1] // share * depth + k[0], list(zip(i[2:], strides, k[1:], border[2:]))
        pixel = image[(i[0], channel, *(at // s - t + b for at, s, t, b in steps))]
        return pixel * taps[(channel, i[1] % share, *(at % s + s * t for at, s, t, _ in steps))]

    shape = [(size + count - 1) * stride for size, count, stride in zip(sizes, counts, strides)]
    y = reduce("sum", [batch, share * groups, *shape], [depth, *counts], term)
    before, after = zip((0, 0), (0, 0), *cuts)
    y = padded(y, before, after)
    if any(nonnegative(-dim) for dim in y.shape[2:]):
        raise ModelError("its pads leave no output")
    return cast(_biased(y, along(bias[0], 1, x.rank) if bias else None), x.dtype)


def _dilated(w: Tensor, axis: int, dilation: int) -> Tensor:
    """A kernel with zeros between its taps."""
    apart, zeros = w.reshaped(put(w.shape, axis, w.shape[axis], 1)), [0] * (w.rank + 1)
    spread = padded(apart, zeros, put(zeros, axis + 1, dilation - 1))
    spread = spread.reshaped(put(w.shape, axis, w.shape[axis] * dilation))
    return padded(spread, zeros[1:], put(zeros[1:], axis, 1 - dilation))
