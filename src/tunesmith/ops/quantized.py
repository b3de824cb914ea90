"""Layers on quantised weights, which are constant. Their sums of 8-bit products are exact."""

from __future__ import annotations

from collections.abc import Sequence

from numpy.typing import DTypeLike

from tunesmith import te
from tunesmith.errors import WorkloadError
from tunesmith.ir.validate import shown
from tunesmith.ir.workload import Workload
from tunesmith.ops.sizes import Length, at_least, lengths
from tunesmith.ops.windows import PerAxis, image_stage, pad, sliding, tap_axes
from tunesmith.te.folds import Reduction
from tunesmith.te.value import Value, dtype_name

_BYTES = ("uint8", "int8")


def quantized_dense(
    m: Length,
    n: int,
    k: int,
    *,
    dtype: DTypeLike = "uint8",
    weight_dtype: DTypeLike = "int8",
    out_dtype: DTypeLike | None = None,
) -> Workload:
    """`X (m, k)` times `W (k, n)`, of X, W, x_zero, w_zero, bias, scale and y_zero.

    The sums are `(X - x_zero) @ (W - w_zero) + bias` in int32, with a `w_zero`, a `bias` and a
    `scale` for each column. `out_dtype`, by default `dtype`, says what becomes of them:
    8 bits give `round(sums * scale) + y_zero`, saturated; float32 gives `sums * scale` and takes
    no y_zero; int32 gives the sums, and takes no scale either.
    """
    lengths(m=m)
    at_least(1, n=n, k=k)
    x, w, x_zero, w_zero = inputs = _operands((m, k), (k, n), dtype, weight_dtype)
    r = te.reduce_axis((0, k), "k")
    sums = te.compute(
        (m, n),
        lambda i, j: te.sum(_less(x[i, r], x_zero[()]) * _less(w[r, j], w_zero[j]), axis=r),
        "sums",
    )
    return Workload([*inputs, *_requantized(sums, out_dtype or dtype)], "quantized_dense")


def quantized_conv2d(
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
    dtype: DTypeLike = "uint8",
    weight_dtype: DTypeLike = "int8",
    out_dtype: DTypeLike | None = None,
) -> Workload:
    """As `quantized_dense`, with the X and W of `conv2d`. The padding holds `x_zero`."""
    window = sliding({"height": height, "width": width}, kernel, stride, padding, dilation)
    lengths(batch=batch)
    at_least(1, in_channels=in_channels, out_channels=out_channels)
    shapes = (batch, height, width, in_channels), (*window.kernel, in_channels, out_channels)
    x, w, x_zero, w_zero = inputs = _operands(*shapes, dtype, weight_dtype)
    centred = image_stage(x.shape, lambda n, at, c: _less(x[n, *at, c], x_zero[()]), "centred", "c")
    padded = pad(centred, window.padding, window.padding)
    taps, rc = tap_axes(window.kernel), te.reduce_axis((0, in_channels), "rc")

    def element(n: Value, place: Sequence[Value], co: Value) -> Reduction:
        pixel = padded[n, *window.reads(place, taps), rc]
        return te.sum(pixel * _less(w[*taps, rc, co], w_zero[co]), axis=[*taps, rc])

    sums = image_stage((batch, *window.outputs(), out_channels), element, "sums", "co")
    return Workload([*inputs, *_requantized(sums, out_dtype or dtype)], "quantized_conv2d")


def matmul_nbits(
    m: Length, n: int, k: int, *, bits: int = 4, group: int = 32, zero_points: bool = False
) -> Workload:
    """`X (m, k) @ ((W - zero) * scales).T` in float32, of X, W, scales and perhaps zero_points.

    As in ONNX Runtime's `MatMulNBits`, W is `(n, groups, group * bits / 8)` bytes with the first
    weight in the low bits, `scales` is `(n, groups)`, and `zero_points` packs each row's groups
    into `(n, ceil(groups * bits / 8))` bytes. Without them, the zero is `2 ** (bits - 1)`.
    """
    lengths(m=m)
    at_least(1, n=n, k=k, bits=bits, group=group)
    if bits not in (2, 4, 8):
        raise WorkloadError(f"bits must be 2, 4 or 8, not {shown(bits)}")
    bits, group, per_byte = int(bits), int(group), 8 // int(bits)
    if group % per_byte:
        raise WorkloadError(f"a group of {group} weights of {bits} bits is not whole bytes")
    groups = -(-k // group)
    x = te.placeholder((m, k), name="X")
    w = te.placeholder((n, groups, group // per_byte), "uint8", "W", constant=True)
    scales = te.placeholder((n, groups), name="scales", constant=True)
    zeros = te.placeholder((n, -(-groups // per_byte)), "uint8", "zero_points", constant=True)
    y = nbits_product(x, w, scales, zeros if zero_points else None, bits)
    return Workload([x, w, scales, *[zeros] * bool(zero_points), y], "matmul_nbits")


def nbits_product(
    x: te.Tensor, w: te.Tensor, scales: te.Tensor, zeros: te.Tensor | None, bits: int
) -> te.Tensor:
    """The result of `matmul_nbits`."""
    r, per_byte = te.reduce_axis((0, x.shape[1]), "k"), 8 // bits
    group = w.shape[2] * per_byte

    def field(byte: Value, position: Value) -> Value:
        shift: Value = position % per_byte * bits
        level: Value = (byte.astype("int32") >> shift.astype("int32")) & (2**bits - 1)
        return level

    def weight(j: Value) -> Value:
        at = r // group
        zero = field(zeros[j, at // per_byte], at) if zeros is not None else 2 ** (bits - 1)
        level = field(w[j, at, r % group // per_byte], r.as_value())
        real: Value = (level - zero).astype("float32") * scales[j, at]
        return real

    shape = x.shape[0], w.shape[0]
    return te.compute(shape, lambda i, j: te.sum(x[i, r] * weight(j), axis=r), "Y")


def _operands(
    data: tuple[Length, ...], weights: tuple[int, ...], dtype: DTypeLike, weight_dtype: DTypeLike
) -> list[te.Tensor]:
    for name, given in (("dtype", dtype), ("weight_dtype", weight_dtype)):
        if dtype_name(given) not in _BYTES:
            raise WorkloadError(f"{name} must be uint8 or int8, not {dtype_name(given)}")
    return [
        te.placeholder(data, dtype, "X"),
        te.placeholder(weights, weight_dtype, "W", constant=True),
        te.scalar(dtype, "x_zero"),
        te.placeholder(weights[-1:], weight_dtype, "w_zero", constant=True),
    ]


def _less(level: Value, zero: Value) -> Value:
    return level.astype("int32") - zero.astype("int32")


def _requantized(sums: te.Tensor, dtype: DTypeLike) -> list[te.Tensor]:
    """The further inputs of a layer whose last axis has its channels, and its output."""
    name, channels = dtype_name(dtype), sums.shape[-1:]
    if name not in (*_BYTES, "int32", "float32"):
        raise WorkloadError(f"out_dtype must be uint8, int8, int32 or float32, not {name}")
    bias = te.placeholder(channels, "int32", "bias", constant=True)
    scale = te.placeholder(channels, name="scale", constant=True)
    inputs = {"int32": [bias], "float32": [bias, scale]}.get(name)
    inputs = inputs or [bias, scale, te.scalar(name, "y_zero")]

    def element(*at: Value) -> Value:
        total = sums[at] + bias[at[-1]]
        if name == "int32":
            return total
        real = total.astype("float32") * scale[at[-1]]
        if name == "float32":
            return real
        return (te.round(real) + inputs[-1][()].astype("float32")).astype(name)  # It saturates.

    return [*inputs, te.compute(sums.shape, element, "Y")]
