"""Types for what is made only of Python numbers and axes, which have none of their own.

Such a float has the type `WEAK_FLOAT` until its stage is complete, and is then worked out in the
type that it met. Such an integer is int64, and takes a narrower type only where that holds it.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tunesmith.errors import WorkloadError
from tunesmith.ir.bounds import MAX_ENUMERATED
from tunesmith.ir.dtypes import DTYPES, WEAK_FLOAT, is_float
from tunesmith.ir.expr import Buffer, Const, Expr, Load, Op, Param, Size, Var, walk
from tunesmith.ir.index import Range, bounds, result_range
from tunesmith.ir.operators import ROUNDINGS, constant
from tunesmith.ir.simplify import tabulate

_FLOAT32 = np.finfo("float32")
_CAN_WRAP = frozenset({"add", "sub", "mul", "floordiv", "shl", "power"})


def integer_type(operator: str, operands: Sequence[Expr], weak: Expr, dtype: str) -> str:
    """The type of an operation on a weak integer, whose other operand has the type `dtype`."""
    low, high = _range(weak)
    if dtype == "uint64" and low < 0:
        raise WorkloadError(
            "no integer type holds both a uint64 and an expression of axes that may be negative: "
            "cast one of them with astype"
        )
    wider: tuple[str, ...] = (dtype, "int32") if DTYPES[dtype].size < 4 else (dtype,)
    if DTYPES[dtype].size < 4 and not isinstance(weak, Const):
        if any(isinstance(node, Var | Size) for node in _arithmetic(weak)):
            wider = ("int32",)
        if operator in _CAN_WRAP:
            ranges = [(low, high) if x is weak else _limits(dtype) for x in operands]
            least, most = result_range(operator, *ranges) or _limits("int64")
            low, high = min(low, least), max(high, most)
    return next((each for each in wider if _holds(each, (low, high))), "int64")


def _limits(dtype: str) -> Range:
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def _holds(dtype: str, values: Range) -> bool:
    least, most = _limits(dtype)
    return least <= values[0] and values[1] <= most


def _arithmetic(node: Expr) -> list[Expr]:
    """An integer's operations and leaves, less those in its conditions."""
    return list(walk([node], stop=lambda part: part.dtype == "bool"))


def _range(node: Expr) -> Range:
    # From the leaves up, since the depth of the expression has not been checked yet.
    *_, found = map(bounds, _arithmetic(node))
    if _holds("int32", found):
        return found
    parts = list(walk([node]))
    axes = [part for part in parts if isinstance(part, Var)]
    unknown = any(isinstance(part, Load | Param | Size) or is_float(part.dtype) for part in parts)
    if unknown or math.prod(axis.extent for axis in axes) * len(parts) > MAX_ENUMERATED:
        return found
    values = tabulate(node, dict(zip(axes, np.ix_(*(np.arange(axis.extent) for axis in axes)))))
    return int(values.min()), int(values.max())


class Settled(NamedTuple):
    values: tuple[Expr, ...]
    exact: bool  # whether the weak ones among them are the same in both float types


def settle(roots: Sequence[Expr], twins: Mapping[Buffer, Buffer], dtype: str) -> Settled:
    """Expressions with a real type for every weak float. Weak roots take `dtype`.

    One that meets no float, such as a position on its way to an index, takes the type that the
    others meet, so that it agrees with them; or else float64, if the expressions have any.
    `twins` has the float64 version of each weak tensor. Where float32 is exact it is kept.
    """
    nodes = list(walk(roots))
    met = {n.dtype for n in nodes if isinstance(n, Op) and n.args[0].dtype == WEAK_FLOAT}
    met |= {dtype for root in roots if root.dtype == WEAK_FLOAT}
    has_wide = "float64" in met or any(node.dtype == "float64" for node in nodes)
    unmet = "float64" if has_wide and "float32" not in met else "float32"

    narrow: dict[Expr, Expr] = {}
    wide: dict[Expr, Expr] = {}
    grains: dict[Expr, _Grain | None] = {}
    for node in nodes:
        if node.dtype == WEAK_FLOAT:
            grains[node] = _grain(node, grains, twins)
            narrow[node] = _retyped(node, narrow, {}, "float32")
            wide[node] = _retyped(node, wide, twins, "float64")
            continue
        rounds = any(grains[x] is None for x in node.operands if x.dtype == WEAK_FLOAT)
        wanted = node.dtype if is_float(node.dtype) else unmet
        versions = wide if rounds and wanted == "float64" else narrow
        narrow[node] = wide[node] = _retyped(node, versions, {}, node.dtype)
    values = tuple((wide if dtype == "float64" else narrow)[root] for root in roots)
    return Settled(values, all(grains.get(root, True) for root in roots))


def _retyped(
    node: Expr, versions: Mapping[Expr, Expr], twins: Mapping[Buffer, Buffer], dtype: str
) -> Expr:
    operands = tuple(versions[operand] for operand in node.operands)
    match node, operands:
        case Const(value), _:
            return node if node.dtype == dtype else constant(value, dtype)
        case Param(position), _:
            return Param(position, dtype)
        case Op("cast"), (Load(buffer, indices),) if buffer in twins:
            return Load(twins[buffer], indices)
        case Op("cast"), (operand,) if operand.dtype == dtype:
            return operand
        case Op(name), _:
            return Op(name, operands, dtype)
    return node.with_operands(operands)


class _Grain(NamedTuple):
    """A float that float32 holds exactly is a multiple of `unit`, and no larger than `most`."""

    unit: float
    most: float


def _grain(
    node: Expr, grains: Mapping[Expr, _Grain | None], twins: Mapping[Buffer, Buffer]
) -> _Grain | None:
    parts = [grains[x] for x in node.operands if x.dtype == WEAK_FLOAT]
    known = [part for part in parts if part]
    if len(known) < len(parts):
        return None
    units, sizes = [part.unit for part in known], [part.most for part in known]
    match node:
        case Const(value) if value and math.isfinite(value):
            top, bottom = value.as_integer_ratio()
            found = _Grain((top & -top) / bottom, abs(value))
        case Const():
            return _Grain(float(_FLOAT32.max), 0)
        case Op("cast", (Load(buffer),)) if is_float(buffer.dtype):
            return None if buffer in twins else _Grain(0, float(_FLOAT32.max))
        case Op("cast", (integer,)):
            found = _Grain(1, max(map(abs, _range(integer))))
        case Op("select" | "min" | "max" | "neg" | "abs"):
            return _Grain(min(units), max(sizes))
        case Op(name) if name in ROUNDINGS:
            return _Grain(1, sizes[0] + 1)
        case Op("add" | "sub"):
            found = _Grain(min(units), sum(sizes))
        case Op("mul"):
            found = _Grain(math.prod(units), math.prod(sizes))
        case Op("div", (_, Const())) if units[1] == sizes[1]:
            found = _Grain(units[0] / units[1], sizes[0] / sizes[1])
        case _:
            return None
    digits = found.most <= found.unit * 2.0 ** (_FLOAT32.nmant + 1)
    in_range = found.unit >= float(_FLOAT32.tiny) and found.most <= float(_FLOAT32.max)
    return found if digits and in_range else None
