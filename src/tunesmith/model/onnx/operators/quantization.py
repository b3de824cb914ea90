"""Operators that make, undo and multiply quantised values."""

from __future__ import annotations

from typing import Any

from tunesmith import te
from tunesmith.errors import ModelError
from tunesmith.ir.dtypes import DTYPES, is_float
from tunesmith.model.assumptions import same
from tunesmith.model.onnx.operator import Op, along, cast, dtype_of, elementwise, operator, put
from tunesmith.model.onnx.operators.products import (
    Factor,
    convolved,
    matrix_product,
    scaled,
    squeezed,
)
from tunesmith.model.onnx.operators.reductions import reduced, widened
from tunesmith.model.polynomials import product
from tunesmith.model.tensors import Tensor, call, constant
from tunesmith.ops.quantized import nbits_product
from tunesmith.te.value import Value

# Constants of these types are held as bytes.
_SMALL_INTEGERS = ("int4", "uint4", "int2", "uint2")


def _rounded(x: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    def level(a: Value, s: Value, z: Value) -> Value:
        steps = te.round((a / s).astype(a.dtype)).astype("float32")
        return (steps + z.astype("float32")).astype(z.dtype)  # The cast saturates.

    return elementwise(level, x, scale, zero)


def _spread(op: Op, part: Tensor) -> Tensor:
    """A scale or a zero point, for all elements, for each along an axis, or for blocks of those."""
    x, block = op[0], op.attribute("block_size", 0)
    op.ignore("axis")
    if block:
        axis = op.axis(1)
        return part.view(x.shape, lambda i: put(i, axis, i[axis] // block))
    return along(part, op.axis(1), x.rank) if product(part.shape) != 1 else part.reshaped([])


@operator("QuantizeLinear")
def quantize(op: Op) -> Tensor:
    op.ignore("saturate")  # It is for floats of 8 bits.
    zero = op.optional(2) or constant(0, dtype_of(op.attribute("output_dtype", 0) or 2))
    op.ignore("output_dtype")
    kind = dtype_of(precision) if (precision := op.attribute("precision", 0)) else op[1].dtype
    x, scale = (cast(each, kind) for each in (op[0], _spread(op, op[1])))
    return _rounded(x, scale, _spread(op, zero) if zero.rank else zero)


@operator("DequantizeLinear")
def dequantize(op: Op) -> Tensor:
    x, scale, zero = (_readable(op.optional(n) or constant(0, "int32")) for n in range(3))
    dtype = dtype_of(asked) if (asked := op.attribute("output_dtype", 0)) else scale.dtype
    if is_float(x.dtype):
        raise ModelError(f"the type {x.dtype} is not supported")
    return elementwise(
        lambda a, s, z: ((a.astype("int32") - z.astype("int32")).astype("float32") * s).astype(
            dtype
        ),
        *(x, _spread(op, scale), _spread(op, zero) if zero.rank else zero),
    )


def _readable(x: Tensor) -> Tensor:
    if x.dtype in _SMALL_INTEGERS and (array := x.elements()) is not None:
        return constant(array.astype("int8"))
    if x.dtype not in DTYPES:
        raise ModelError(f"the type {x.dtype} is not supported")
    return x


@operator("DynamicQuantizeLinear")
def quantize_by_range(op: Op) -> tuple[Tensor, Tensor, Tensor]:
    x = op[0]
    low, high = (reduced(end, x, range(x.rank)).reshaped([]) for end in ("min", "max"))

    def step(a: Any, b: Any) -> Any:
        span = te.max(b, 0) - te.min(a, 0)
        return te.if_then_else(span == 0, 1, span / 255)

    scale = elementwise(step, low, high)
    zero = elementwise(lambda a, s: te.round(-te.min(a, 0) / s).astype("uint8"), low, scale)
    return _rounded(x, scale, zero), scale, zero


def _rows(part: Tensor | None) -> Tensor | None:
    """A vector of the left matrix has an element for each row."""
    part = squeezed(part)
    return part.reshaped([*part.shape, 1]) if part and part.rank == 1 else part


def _filters(part: Tensor | None, rank: int) -> Tensor | None:
    return (part := squeezed(part)) and along(part, 0, rank)


@operator("MatMulInteger")
def integer_matmul(op: Op) -> Tensor:
    left, right = Factor(op[0], _rows(op.optional(2))), Factor(op[1], squeezed(op.optional(3)))
    return matrix_product(left, right)


@operator("QLinearMatMul")
def quantized_matmul(op: Op) -> Tensor:
    left = Factor(op[0], _rows(op[2]), _rows(widened(op[1])))
    right = Factor(op[3], squeezed(op[5]), squeezed(widened(op[4])))
    return _rounded(matrix_product(left, right), op[6].reshaped([]), op[7].reshaped([]))


@operator("ConvInteger")
def integer_convolution(op: Op) -> Tensor:
    weights = Factor(op[1], _filters(op.optional(3), op[1].rank))
    return convolved(op, Factor(op[0], squeezed(op.optional(2))), weights)


@operator("QLinearConv")
def quantized_convolution(op: Op) -> Tensor:
    rank = op[0].rank
    sums = convolved(op, Factor(op[0], squeezed(op[2])), Factor(op[3], _filters(op[5], rank)))
    if bias := op.optional(8):
        sums = elementwise(lambda a, b: a + b, sums, along(bias, 1, rank))
    real = scaled(sums, squeezed(op[1]), _filters(op[4], rank - 1))
    return _rounded(real, op[6].reshaped([]), op[7].reshaped([]))


@operator("MatMulNBits", domain="com.microsoft")
def matmul_nbits(op: Op) -> Tensor:
    op.ignore("accuracy_level")  # It only allows less than float32.
    x, zeros, bias = op[0], op.optional(3), op.optional(5)
    k, n, group = (op.attribute(name) for name in ("K", "N", "block_size"))
    bits, groups = op.choice("bits", 4, 2, 8), -(-k // group)
    if op.optional(4) or (zeros and zeros.dtype != "uint8"):
        raise ModelError("g_idx and zero points that are not packed are not supported")
    rows = product(x.shape[:-1])
    shapes = [[rows, k], [n, groups, group * bits // 8], [n, groups], [n, -(-groups * bits // 8)]]
    operands = []
    for tensor, shape in zip(filter(None, [widened(x), op[1], widened(op[2]), zeros]), shapes):
        same([product(tensor.shape), product(shape)], "counts of elements")
        operands.append(tensor.reshaped(shape))

    def multiplied(
        a: te.Tensor, w: te.Tensor, scales: te.Tensor, z: te.Tensor | None = None
    ) -> Any:
        return nbits_product(a, w, scales, z, bits)

    y = call(multiplied, operands, [rows, n], "float32").reshaped([*x.shape[:-1], n])
    return cast(elementwise(lambda a, b: a + b, y, bias) if bias else y, x.dtype)
