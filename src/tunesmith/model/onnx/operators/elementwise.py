"""Operators that work on each element by itself."""

from __future__ import annotations

import functools
import math
import operator as python
from collections.abc import Callable
from typing import Any

from tunesmith import te
from tunesmith.errors import ModelError
from tunesmith.ir.dtypes import DTYPES, computed_in, is_float
from tunesmith.model.onnx.operator import Op, cast, dtype_of, elementwise, operator
from tunesmith.model.tensors import Tensor, constant
from tunesmith.te.value import Value

where = te.if_then_else


def _divide(a: Value, b: Value) -> Value:
    """Integers round towards zero."""
    if is_float(a.dtype):
        return a / b
    return a // b + where((a % b != 0) & ((a < 0) != (b < 0)), 1, te.const(0, a.dtype))


def _softplus(x: Value) -> Any:
    return te.max(x, 0) + te.log1p(te.exp(-abs(x)))


def _cosh(x: Value) -> Value:
    root = te.exp(abs(x) / 2)  # The exponential itself would overflow before the result does.
    return root * (root / 2) + 0.5 / root / root


def _asinh(x: Value) -> Value:
    size = abs(x)
    near = te.log1p(size + size * size / (1 + te.sqrt(1 + size * size)))
    return te.sign(x) * where(size > 1e9, te.log(size) + math.log(2), near)


def _acosh(x: Value) -> Value:
    near = te.log1p(x - 1 + te.sqrt(x - 1) * te.sqrt(x + 1))
    return where(x > 1e9, te.log(x) + math.log(2), near)


def _gelu(x: Value, approximate: str) -> Value:
    if approximate == "tanh":  # Half of 1 + tanh(u) is the sigmoid of 2u.
        return x * te.sigmoid(
            x * (math.sqrt(8 / math.pi) * 0.044715 * x * x + math.sqrt(8 / math.pi))
        )
    return 0.5 * x * (1 + te.erf(x * math.sqrt(0.5)))


_PLAIN: dict[str, Callable[..., Any]] = {
    "Abs": abs,
    "Acos": lambda x: te.atan2(te.sqrt((1 - x) * (1 + x)), x),
    "Acosh": _acosh,
    "Add": python.add,
    "And": python.and_,
    "Asin": lambda x: te.atan2(x, te.sqrt((1 - x) * (1 + x))),
    "Asinh": _asinh,
    "Atan": lambda x: te.atan2(x, 1),
    "Atanh": lambda x: (te.log1p(x) - te.log1p(-x)) / 2,
    "BitwiseAnd": python.and_,
    "BitwiseNot": python.invert,
    "BitwiseOr": python.or_,
    "BitwiseXor": python.xor,
    "Ceil": te.ceil,
    "Cos": te.cos,
    "Cosh": _cosh,
    "Div": _divide,
    "Equal": python.eq,
    "Erf": lambda x: te.erf(x).astype(x.dtype),
    "Exp": te.exp,
    "Expm1": te.expm1,
    "Floor": te.floor,
    "Greater": python.gt,
    "GreaterOrEqual": python.ge,
    "HardSwish": lambda x: x * te.clip(x * (1 / 6) + 0.5, 0, 1),
    "IsNaN": te.isnan,
    "Less": python.lt,
    "LessOrEqual": python.le,
    "Log": te.log,
    "Log1p": te.log1p,
    "Max": lambda *xs: functools.reduce(te.max, xs),
    "Mean": lambda *xs: functools.reduce(python.add, xs) / len(xs),
    "Min": lambda *xs: functools.reduce(te.min, xs),
    "Mish": lambda x: x * te.tanh(_softplus(x)),
    "Mul": python.mul,
    "Neg": python.neg,
    "Not": python.invert,
    "Or": python.or_,
    "PRelu": lambda x, slope: where(x < 0, x * slope, x),
    "Reciprocal": lambda x: 1 / x,
    "Relu": lambda x: te.max(x, 0),
    "Round": te.round,
    "Sigmoid": te.sigmoid,
    "Sign": te.sign,
    "Sin": te.sin,
    "Sinh": lambda x: where(abs(x) < 1, (te.expm1(x) - te.expm1(-x)) / 2, te.tanh(x) * _cosh(x)),
    "Softplus": _softplus,
    "Softsign": lambda x: x / (1 + abs(x)),
    "Sqrt": te.sqrt,
    "Sub": python.sub,
    "Sum": lambda *xs: functools.reduce(python.add, xs),
    "Tan": te.tan,
    "Tanh": te.tanh,
    "Xor": python.xor,
}

# Each with its attributes' defaults.
_ACTIVATIONS: dict[str, tuple[Callable[..., Any], dict[str, Any]]] = {
    "Celu": (lambda x, a: where(x < 0, a * te.expm1(x / a), x), {"alpha": 1.0}),
    "Elu": (lambda x, a: where(x < 0, a * te.expm1(x), x), {"alpha": 1.0}),
    "Gelu": (_gelu, {"approximate": "none"}),
    "HardSigmoid": (lambda x, a, b: te.clip(a * x + b, 0, 1), {"alpha": 0.2, "beta": 0.5}),
    "IsInf": (
        lambda x, low, high: te.isinf(x) & where(x < 0, bool(low), bool(high)),
        {"detect_negative": 1, "detect_positive": 1},
    ),
    "LeakyRelu": (lambda x, a: where(x < 0, a * x, x), {"alpha": 0.01}),
    "Selu": (
        lambda x, a, gamma: gamma * where(x > 0, x, a * te.expm1(x)),
        {"alpha": 1.6732631921768188, "gamma": 1.0507010221481323},
    ),
    "Shrink": (
        lambda x, b, a: where(x < -a, x + b, where(x > a, x - b, 0)).astype(x.dtype),
        {"bias": 0.0, "lambd": 0.5},
    ),
    "ThresholdedRelu": (lambda x, a: where(x > a, x, 0), {"alpha": 1.0}),
}


def alike(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Tensors that must have one type."""
    if len(dtypes := dict.fromkeys(tensor.dtype for tensor in tensors)) > 1:
        raise ModelError(f"its inputs must have one type, not {' and '.join(dtypes)}")
    return tensors


@operator(*_PLAIN)
def plain(op: Op) -> Tensor:
    return elementwise(_PLAIN[op.kind], *alike(*op.given))


@operator(*_ACTIVATIONS)
def activation(op: Op) -> Tensor:
    function, defaults = _ACTIVATIONS[op.kind]
    options = [op.attribute(*pair) for pair in defaults.items()]
    return elementwise(lambda x: function(x, *options), op[0])


@operator("Where")
def select(op: Op) -> Tensor:
    return elementwise(where, op[0], *alike(op[1], op[2]))


@operator("Pow")
def power(op: Op) -> Tensor:
    base, exponent = op[0], op[1]
    wide = "float64" if is_float(exponent.dtype) else "int64"
    wide = computed_in(base.dtype) if is_float(base.dtype) else wide
    return elementwise(
        lambda x, y: (x.astype(wide) ** y).astype(x.dtype), base, cast(exponent, wide)
    )


@operator("Mod")
def modulo(op: Op) -> Tensor:
    truncates = op.choice("fmod", 0, 1)

    def remainder(a: Value, b: Value) -> Value:
        if not truncates:
            return a % b
        if is_float(a.dtype):
            return where(a == 0, a + 0 * te.sign(b) / te.sign(b), te.sign(a) * (abs(a) % abs(b)))
        return a - _divide(a, b) * b

    return elementwise(remainder, *alike(op[0], op[1]))


@operator("BitShift")
def shift(op: Op) -> Tensor:
    left = op.choice("direction", "LEFT", "RIGHT") == "LEFT"
    return elementwise(python.lshift if left else python.rshift, *alike(op[0], op[1]))


@operator("Clip")
def clip(op: Op) -> Tensor:
    x = op[0]
    for place, limit in ((1, te.max), (2, te.min)):
        if bound := op.optional(place):
            x = elementwise(limit, x, cast(bound, x.dtype))  # Converted opsets give float32.
    return x


@operator("Cast", "CastLike")
def convert(op: Op) -> Tensor:
    op.ignore("saturate", "round_mode")  # They are for floats of 8 bits.
    x, dtype = op[0], dtype_of(op.attribute("to")) if op.kind == "Cast" else op[1].dtype
    if is_float(x.dtype) and DTYPES[dtype].kind in ("signed", "unsigned") and dtype != "uint64":
        # Out of range ONNX leaves the result open, and its users count on narrow types to wrap.
        x = cast(x, "int32") if DTYPES[dtype].size < 4 else x
    return cast(x, dtype)


@operator("Identity")
def identity(op: Op) -> Tensor:
    return op[0]


@operator("Dropout")
def dropout(op: Op) -> tuple[Tensor, Tensor]:
    op.ignore("ratio", "seed")
    training = op.optional(2)
    if training and not (training.is_constant and not op.fixed(2)[0]):
        raise ModelError("training is not supported")
    return op[0], constant(True).broadcast(op[0].shape)
