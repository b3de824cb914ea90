"""Softmax and the normalisations. They work in float32 at least."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection

from tunesmith import te
from tunesmith.errors import ModelError
from tunesmith.model.assumptions import same
from tunesmith.model.onnx.operator import Op, along, cast, dtype_of, elementwise, operator, put
from tunesmith.model.onnx.operators.products import convolution
from tunesmith.model.onnx.operators.reductions import mean, reduced, widened
from tunesmith.model.polynomials import product
from tunesmith.model.tensors import Tensor, compute, constant, padded, reduce

MAX_FLOAT16 = 65504


@operator("Softmax", "LogSoftmax", "Hardmax")
def softmax(op: Op) -> Tensor:
    x, axis = widened(op[0]), op.axis(-1 if op.opset >= 13 else 1)
    if op.opset < 13:  # It then took all the later axes too.
        x = x.reshaped([*x.shape[:axis], product(x.shape[axis:])])
    if op.kind == "Hardmax":
        places = compute(x.shape, lambda i: i[axis])
        y = elementwise(lambda place, best: place == best, places, reduced("argmax", x, [axis]))
        return cast(y, op[0].dtype).reshaped(op[0].shape)
    top = reduced("max", x, [axis])
    if op.kind == "Softmax":  # 16-bit floats are rounded at each step, as in ONNX's definition.
        dtype, length = op[0].dtype, x.shape[axis]
        powers = elementwise(lambda a, m: te.exp((a - m).astype(dtype)), x, top)
        fits = isinstance(length, int) and length <= MAX_FLOAT16
        total = widened(reduced("sum", powers if fits else widened(powers), [axis]))
        y = elementwise(lambda e, s: e * s, powers, elementwise(lambda t: 1 / t, total))
    else:  # The 1 of the largest term is kept apart, or it would swallow the digits of the others.
        rest = elementwise(lambda a, m: te.if_then_else(a == m, 0, te.exp(a - m)), x, top)
        ties = elementwise(lambda a, m: (a == m).astype(x.dtype), x, top)
        sums = (reduced("sum", part, [axis]) for part in (rest, ties))
        y = elementwise(
            lambda a, m, log: a - m - log,
            x,
            top,
            elementwise(lambda r, n: te.log1p(r + (n - 1)), *sums),
        )
    return cast(y, op[0].dtype).reshaped(op[0].shape)


def _standard(op: Op, x: Tensor, axes: Collection[int]) -> tuple[Tensor, Tensor, Tensor]:
    """`x` at mean 0 and variance 1, the mean, and one over the deviation."""
    x, epsilon = widened(x), op.attribute("epsilon", 1e-5)
    middle = mean(x, axes)
    variance = mean(elementwise(lambda a, m: (a - m) ** 2, x, middle), axes)
    gain = elementwise(lambda v: te.rsqrt(v + epsilon), variance)
    return elementwise(lambda a, m, g: (a - m) * g, x, middle, gain), middle, gain


def _scaled(x: Tensor, scale: Tensor, shift: Tensor | None, dtype: str) -> Tensor:
    y = elementwise(lambda a, s: a * s, x, scale)
    return cast(elementwise(lambda a, b: a + b, y, shift) if shift else y, dtype)


@operator("LayerNormalization")
def layer_norm(op: Op) -> list[Tensor]:
    y, *statistics = _standard(op, op[0], range(op.axis(-1), op[0].rank))
    stash = dtype_of(op.attribute("stash_type", 1))
    return [_scaled(y, op[1], op.optional(2), op[0].dtype), *(cast(s, stash) for s in statistics)]


@operator("RMSNormalization")
def root_mean_square_norm(op: Op) -> Tensor:
    op.ignore("stash_type")
    x, epsilon = widened(op[0]), op.attribute("epsilon", 1e-5)
    squares = mean(x, range(op.axis(-1), x.rank), lambda a: a * a)
    y = elementwise(lambda a, g: a * g, x, elementwise(lambda v: te.rsqrt(v + epsilon), squares))
    return _scaled(y, op[1], None, op[1].dtype)


@operator("InstanceNormalization")
def instance_norm(op: Op) -> Tensor:
    x = op[0]
    y = _standard(op, x, range(2, x.rank))[0]
    return _scaled(y, along(op[1], 1, x.rank), along(op[2], 1, x.rank), x.dtype)


@operator("GroupNormalization")
def group_norm(op: Op) -> Tensor:
    op.ignore("stash_type")
    x, groups = op[0], op.attribute("num_groups")
    size = same([x.shape[1], x.shape[1] // groups * groups]) // groups
    y = _standard(op, x.reshaped(put(x.shape, 1, groups, size)), range(2, x.rank + 1))[0]
    # Before opset 21 there was a scale for each group, and not for each channel.
    shape = [groups, size if op.opset >= 21 else 1, *[1] * (x.rank - 2)]
    same([op[1].shape[0], op[2].shape[0], product(shape)])
    return _scaled(y, op[1].reshaped(shape), op[2].reshaped(shape), x.dtype).reshaped(x.shape)


@operator("BatchNormalization")
def batch_norm(op: Op) -> Tensor:
    op.ignore("momentum")
    if op.attribute("training_mode", 0):
        raise ModelError("training is not supported")
    x, epsilon = op[0], op.attribute("epsilon", 1e-5)
    gamma, beta, middle, variance = (widened(op[n]) for n in range(1, 5))
    scale = elementwise(lambda g, v: g / te.sqrt(v + epsilon), gamma, variance)
    conv = op.made_by(0, "Conv")
    if conv and op.exclusive[0] and scale.is_constant and conv[1].is_constant:
        bias = conv.optional(2) or constant(0, x.dtype)
        bias = elementwise(lambda c, m, s, b: (c - m) * s + b, bias, middle, scale, beta)
        weights = _scaled(conv[1], along(scale, 0, x.rank), None, x.dtype)
        inputs: list[Tensor | None] = [conv[0], weights, cast(bias, x.dtype)]
        return convolution(dataclasses.replace(conv, inputs=inputs, producers=[None] * 3))
    shift = elementwise(lambda b, m, s: b - m * s, beta, middle, scale)
    return _scaled(x, along(scale, 1, x.rank), along(shift, 1, x.rank), x.dtype)


@operator("LpNormalization")
def unit_norm(op: Op) -> Tensor:
    x, p = widened(op[0]), op.choice("p", 2, 1)
    norm = elementwise(
        lambda t: t ** (1 / p), reduced("sum", x, [op.axis(-1)], lambda a: abs(a) ** p)
    )
    return cast(elementwise(lambda a, n: te.if_then_else(n == 0, 0, a / n), x, norm), op[0].dtype)


@operator("LRN")
def local_response_norm(op: Op) -> Tensor:
    x, size, zeros = widened(op[0]), op.attribute("size"), [0] * op[0].rank
    alpha, beta = op.attribute("alpha", 1e-4), op.attribute("beta", 0.75)
    wide, bias = (
        padded(x, put(zeros, 1, (size - 1) // 2), put(zeros, 1, size // 2)),
        op.attribute("bias", 1.0),
    )
    squares = reduce("sum", x.shape, [size], lambda i, k: wide[put(i, 1, i[1] + k[0])] ** 2)
    y = elementwise(lambda a, s: a / (bias + alpha / size * s) ** beta, x, squares)
    return cast(y, op[0].dtype)
