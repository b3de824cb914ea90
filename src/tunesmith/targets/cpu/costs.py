"""About how many instructions a block's points take on a CPU, whatever its loops."""

from __future__ import annotations

from tunesmith.ir.access import Operations
from tunesmith.ir.dtypes import is_float
from tunesmith.ir.operators import UNROUNDED
from tunesmith.schedule.views import BlockView
from tunesmith.target import Target

# Roughly how many vector instructions an operation takes, where that is not one.
_COSTS = {
    "div": 8,
    "sqrt": 10,
    "floordiv": 30,
    "mod": 30,
    "exp": 12,
    "log": 20,
    "tanh": 25,
    "sigmoid": 22,
    "erf": 25,
    "power": 60,
    **{"exp2": 12, "expm1": 18, "log2": 20, "log1p": 28},
    **{"sin": 32, "cos": 32, "tan": 40, "atan2": 32},
}
_WIDE_COSTS = {"sqrt": 17, "exp": 22, "log": 35, "tanh": 40, "sigmoid": 32, "erf": 60, "power": 100}
_WIDE_COSTS |= {"exp2": 22, "expm1": 26, "log2": 35, "log1p": 43}
_WIDE_COSTS |= {"sin": 40, "cos": 40, "tan": 48, "atan2": 48}


def arithmetic(operations: Operations) -> float:
    """The instructions of some operations. A product and a sum may share one."""
    total = products = sums = 0
    for (name, dtype), count in operations.items():
        total += count * (_COSTS if dtype != "float64" else _COSTS | _WIDE_COSTS).get(name, 1)
        products += count * (name == (UNROUNDED if is_float(dtype) else "mul"))
        sums += count * (name in ("add", "sub"))
    return total - min(products, sums)


def point_arithmetic(block: BlockView) -> float:
    """Of one point, where the cases of its short axes are written out side by side."""
    return arithmetic(block.body.operations) / block.body.points


def point_cost(block: BlockView) -> float:
    """With its loads."""
    return point_arithmetic(block) + sum(block.body.reads.values()) / block.body.points


def work(block: BlockView) -> float:
    """Of all points, one at a time."""
    return block.points * block.live_share * (point_cost(block) + 1)


def lanes_for(block: BlockView, target: Target) -> int:
    """How many of a block's points a vector register holds."""
    return target.vector_bytes // block.lane_size


def has_fast_gathers(target: Target) -> bool:
    """Whether one instruction should gather a vector. With AVX2, AMD's is slower than the loads."""
    return target.isa.name == "avx512" or (target.isa.name == "avx2" and "znver" not in target.cpu)
