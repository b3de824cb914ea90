"""What a stage reads, and how much arithmetic it does."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from math import prod

from tunesmith.ir.expr import ITEM_BYTES, Buffer, Expr, Load, Op, Var, is_float, walk
from tunesmith.ir.index import Index, as_index, combination, reads_memory, variables
from tunesmith.ir.products import UNROUNDED
from tunesmith.ir.stage import Stage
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
}


@dataclass(frozen=True, slots=True)
class Access:
    """One place where a buffer is read."""

    buffer: Buffer
    indices: tuple[Index, ...]

    @property
    def offset(self) -> Index:
        """The position in the dense buffer."""
        return combination(zip(self.indices, dense_strides(self.buffer.shape)))


@functools.lru_cache(maxsize=1 << 10)
def dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The strides of a row-major array, in elements."""
    return tuple(prod(shape[dim + 1 :]) for dim in range(len(shape)))


@functools.lru_cache(maxsize=1 << 10)
def accesses(stage: Stage) -> tuple[Access, ...]:
    """The distinct loads of a stage in normal form, in the order in which they are written."""
    loads = (node for node in walk(stage.values) if isinstance(node, Load))
    return tuple(Access(load.buffer, tuple(map(as_index, load.indices))) for load in loads)


@functools.lru_cache(maxsize=1 << 10)
def buffers_read(stage: Stage) -> tuple[Buffer, ...]:
    """The distinct buffers among a stage's accesses."""
    return tuple(dict.fromkeys(access.buffer for access in accesses(stage)))


@functools.lru_cache(maxsize=1 << 10)
def arithmetic(stage: Stage, fixed: frozenset[Var] = frozenset()) -> float:
    """About how many instructions one point of a stage takes, apart from loads and stores.

    Those that depend on some `fixed` axes and on no others are left out.
    """
    ops = [n for n in walk(stage.values) if isinstance(n, Op) and reads_memory(n)]
    ops = [op for op in ops if not (fixed and fixed >= variables(op))]
    if stage.reducer:
        ops += [node for node in walk(stage.reducer.combine) if isinstance(node, Op)]
    products = sum(op.name == (UNROUNDED if is_float(op.dtype) else "mul") for op in ops)
    sums = sum(op.name in ("add", "sub") for op in ops)
    return sum(_COSTS.get(op.name, 1) for op in ops) - min(products, sums)


def is_costly(node: Expr) -> bool:
    """Whether a node is an operation on data that takes many instructions."""
    return type(node) is Op and node.name in _COSTS and reads_memory(node)


@functools.lru_cache(maxsize=1 << 10)
def points(stage: Stage) -> int:
    """How many times a stage's values are needed."""
    return prod(axis.extent for axis in stage.axes + stage.reduce_axes)


@functools.lru_cache(maxsize=1 << 10)
def item_bytes(stage: Stage) -> int:
    """The size of the widest data that a stage works on. Indices count only if they are all."""
    dtypes = {node.dtype for node in walk(stage.values) if reads_memory(node)}
    dtypes |= {output.dtype for output in stage.outputs}
    return max(map(ITEM_BYTES.__getitem__, dtypes - {"int64", "bool"} or dtypes))


def lanes_for(stage: Stage, target: Target) -> int:
    """How many points of a stage a vector register holds."""
    return target.vector_bytes // item_bytes(stage)
