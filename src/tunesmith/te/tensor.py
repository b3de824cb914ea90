"""Tensors: the inputs of a computation, and the stages that compute from them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn, overload

from numpy.typing import DTypeLike

from tunesmith.errors import WorkloadError
from tunesmith.ir.dtypes import WEAK_FLOAT, is_float
from tunesmith.ir.expr import Buffer, Load, Op, Var
from tunesmith.ir.stage import Definition
from tunesmith.ir.validate import (
    check_buffer,
    check_name,
    check_shape,
    shown,
)
from tunesmith.te.folds import Fold, Reduction
from tunesmith.te.reducers import as_tuple
from tunesmith.te.sizes import as_extent, size_value
from tunesmith.te.stages import define
from tunesmith.te.value import Operand, Symbolic, Value, cast, dtype_name, stored, typed

Shape = int | Value | Sequence[int | Value]


@dataclass(frozen=True, slots=True, eq=False)
class Tensor(Symbolic):
    """An array to index in expressions. One of rank 0 may also be used as it is."""

    buffer: Buffer
    definition: Definition | None = field(default=None, repr=False)  # an input has none
    weak: bool = False  # a float made of Python numbers and axes, as its elements then are

    @property
    def name(self) -> str:
        return self.buffer.name

    @property
    def shape(self) -> tuple[Any, ...]:
        """Integers, and expressions where it has sizes."""
        return tuple(map(size_value, self.buffer.shape))

    @property
    def dtype(self) -> str:
        return self.buffer.dtype

    def __getitem__(self, key: Operand | Sequence[Operand]) -> Value:
        items = as_tuple(key)
        if len(items) != len(self.shape):
            raise WorkloadError(
                f"{self.name} has shape {self.shape}, so it takes {len(self.shape)} indices, "
                f"not {len(items)}"
            )
        indices = [cast(item) for item in items]
        for index in indices:
            if is_float(index.dtype) or index.dtype == "bool":
                raise WorkloadError(
                    f"an index of {self.name} is {index.dtype}, and must be an integer: "
                    "use // in place of /, or astype"
                )
        node = Load(self.buffer, tuple(cast(index, "int64").node for index in indices))
        reads = frozenset(filter(None, [self.definition])).union(*(i.reads for i in indices))
        return typed(Op("cast", (node,), WEAK_FLOAT) if self.weak else node, reads)

    def as_value(self) -> Value:
        return self[()]

    def __eq__(self, other: Any) -> Any:
        # Only scalars compare as expressions, so that `tensor in tensors` works.
        if self.shape or (isinstance(other, Tensor) and other.shape):
            return self is other if isinstance(other, Tensor) else self.as_value()
        return self.as_value() == other

    def __ne__(self, other: Any) -> Any:
        same = self == other
        return not same if isinstance(same, bool) else self.as_value() != other

    def __hash__(self) -> int:
        return id(self)

    def __iter__(self) -> NoReturn:
        raise WorkloadError(f"{self.name} is one tensor, and cannot be iterated over or unpacked")

    def __repr__(self) -> str:
        return f"<Tensor {self.name}: {self.dtype}{list(self.buffer.shape)}>"


def extents_of(shape: object, name: str) -> tuple[int, ...]:
    """A shape as a user gave it, checked."""
    found = [as_extent(item) for item in as_tuple(shape)]
    extents = tuple(extent for extent in found if extent is not None)
    if len(extents) < len(found):
        raise WorkloadError(
            f"the shape of {name} must be a tuple of integers or sizes, not {shown(shape)}"
        )
    check_shape(extents, check_name(name))
    return extents


def placeholder(
    shape: Shape, dtype: DTypeLike = "float32", name: str = "placeholder", *, constant: bool = False
) -> Tensor:
    """An input array. `constant` marks weights, which stay the same from call to call."""
    buffer = Buffer(name, extents_of(shape, name), dtype_name(dtype), constant=bool(constant))
    check_buffer(buffer)
    return Tensor(buffer)


def scalar(dtype: DTypeLike = "float32", name: str = "scalar") -> Tensor:
    """An input that takes a Python number."""
    buffer = Buffer(name, (), dtype_name(dtype), scalar=True)
    check_buffer(buffer)
    return Tensor(buffer)


@overload
def compute(shape: Shape, fcompute: Callable[..., Operand], name: str = ...) -> Tensor: ...
@overload
def compute(
    shape: Shape, fcompute: Callable[..., Sequence[Operand]], name: str = ...
) -> tuple[Tensor, ...]: ...
def compute(
    shape: Shape, fcompute: Callable[..., Any], name: str = "compute"
) -> Tensor | tuple[Tensor, ...]:
    """The tensor whose element at each index is `fcompute(*index)`.

    If `fcompute` returns a tuple, as a tuple reducer does, the result is a tuple of tensors.
    """
    extents = extents_of(shape, name)
    axes = tuple(map(Var, axis_names(fcompute, len(extents), name), extents))
    body = fcompute(*(Value(axis, weak=True) for axis in axes))
    items = as_tuple(body)
    # A float16 or bfloat16 reduction is a stage in float32, and another that rounds.
    rounded = {x.fold for x in items if isinstance(x, Reduction) and x.half}
    items = tuple(cast(x) if isinstance(x, Reduction) and x.fold in rounded else x for x in items)
    if body is None or not items:
        raise WorkloadError(f"the function of {name} returns nothing")
    names = [name] if len(items) == 1 else [f"{name}.v{n}" for n in range(len(items))]
    folds = {item.fold: None for item in items if isinstance(item, Reduction)}
    one_fold = len(folds) == 1 and all(isinstance(item, Reduction) for item in items)

    done: dict[Fold, list[Tensor]] = {}
    tensors = []
    for item, own_name in zip(items, names):
        if not isinstance(item, Reduction):
            values = [stored(item)]
            tensors += tensors_of(define(own_name, [own_name], axes, values), values)
            continue
        fold = item.fold
        if fold not in done:
            stage_name = name if one_fold else own_name
            outputs = [f"{stage_name}.v{n}" for n in range(len(fold.terms))]
            if len(items) == 1 or not one_fold:
                outputs[item.position] = own_name
            definition = define(stage_name, outputs, axes, fold.terms, fold.axes, fold.reducer)
            done[fold] = tensors_of(definition, fold.terms)
        tensors.append(done[fold][item.position])
    return tuple(tensors) if isinstance(body, tuple | list) else tensors[0]


def tensors_of(definition: Definition, values: Sequence[Value]) -> list[Tensor]:
    """The outputs of a stage that has these values."""
    weak = values[0].node.dtype == WEAK_FLOAT
    return [Tensor(output, definition, weak) for output in definition.stage.outputs]


def axis_names(fcompute: object, rank: int, name: str, itself: bool = False) -> list[str]:
    """The names that a function gives so many indices, which may follow the tensor `itself`."""
    if not callable(fcompute):
        raise WorkloadError(f"{name} needs a function of its indices, such as lambda i, j: ...")
    try:
        signature = inspect.signature(fcompute)
        signature.bind(*range(itself + rank))
    except (TypeError, ValueError):
        raise WorkloadError(
            f"{name} has rank {rank}, so its function must take "
            f"{'the tensor and ' * itself}{rank} indices"
        ) from None
    named = [
        parameter.name
        for parameter in signature.parameters.values()
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
    ][itself:]
    return named[:rank] + [f"i{position}" for position in range(len(named), rank)]
