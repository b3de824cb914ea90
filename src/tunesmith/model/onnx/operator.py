"""A node as its operator's function sees it, and the table of those functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import onnx
from onnx import helper, numpy_helper

from tunesmith.errors import ModelError
from tunesmith.ir.dtypes import DTYPES
from tunesmith.model.assumptions import same
from tunesmith.model.polynomials import Dim, Poly
from tunesmith.model.tensors import Tensor, compute

REQUIRED: Any = object()


@dataclass(eq=False)
class Op:
    """One node, with its inputs. It notes which attributes have been looked at."""

    proto: onnx.NodeProto
    opset: int
    inputs: list[Tensor | None]
    producers: list[Op | None]  # of the inputs
    exclusive: list[bool]  # whether nothing else reads each input
    seen: set[str] = field(default_factory=set)

    @property
    def kind(self) -> str:
        return str(self.proto.op_type)

    def __getitem__(self, place: int) -> Tensor:
        if (tensor := self.optional(place)) is None:
            raise ModelError(f"its input {place} is missing")
        return tensor

    def optional(self, place: int) -> Tensor | None:
        return self.inputs[place] if place < len(self.inputs) else None

    @property
    def given(self) -> list[Tensor]:
        return [tensor for tensor in self.inputs if tensor]

    def wants(self, output: int) -> bool:
        return output < len(self.proto.output) and bool(self.proto.output[output])

    def made_by(self, place: int, kind: str) -> Op | None:
        """The node that gives an input, if it is of this kind."""
        producer = self.producers[place]
        return producer if producer and producer.kind == kind else None

    def attribute(self, name: str, default: Any = REQUIRED) -> Any:
        self.ignore(name)
        for attribute in self.proto.attribute:
            if attribute.name == name:
                value = helper.get_attribute_value(attribute)
                if isinstance(value, onnx.TensorProto):
                    return numpy_helper.to_array(value)
                return value.decode() if isinstance(value, bytes) else value
        if default is REQUIRED:
            raise ModelError(f"its attribute {name} is missing")
        return default

    def choice(self, name: str, *choices: Any) -> Any:
        """An attribute that must be one of some values, of which the first is its default."""
        if (value := self.attribute(name, choices[0])) not in choices:
            raise ModelError(f"{name}={value!r} is not supported")
        return value

    def ignore(self, *names: str) -> None:
        """Notes attributes that cannot change the result."""
        self.seen.update(names)

    def axis(self, default: Any = REQUIRED, rank: int | None = None) -> int:
        return axis_in(self.attribute("axis", default), self[0].rank if rank is None else rank)

    def known(self, place: int, attribute: str = "", default: Any = REQUIRED) -> Any:
        """The flat list of an input that decides shapes, or of the attribute that it once was."""
        if (tensor := self.optional(place)) is None:
            if attribute:
                return self.attribute(attribute, default)
            return self[place] if default is REQUIRED else default
        if (array := tensor.elements()) is None:
            raise ModelError(
                f"its input {self.proto.input[place]!r} decides a shape, so it must follow from "
                "constants and from the shapes of the model's inputs"
            )
        return array.reshape(-1).tolist()

    def fixed(self, place: int, attribute: str = "", default: Any = REQUIRED) -> Any:
        """As `known`, for what may not depend on sizes either."""
        values = self.known(place, attribute, default)
        if isinstance(values, list) and any(isinstance(value, Poly) for value in values):
            raise ModelError(f"its input {self.proto.input[place]!r} must be a constant")
        return values


Function = Callable[[Op], Tensor | Sequence[Tensor | None]]
OPERATORS: dict[tuple[str, str], Function] = {}  # by domain and name
F = TypeVar("F", bound=Function)


def operator(*names: str, domain: str = "") -> Callable[[F], F]:
    def register(function: F) -> F:
        OPERATORS.update({(domain, name): function for name in names})
        return function

    return register


def axis_in(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ModelError(f"the axis {axis} is out of range for rank {rank}")
    return axis % rank


def dtype_of(element: int) -> str:
    """The name of one of ONNX's types."""
    if (name := helper.tensor_dtype_to_np_dtype(element).name) not in DTYPES:
        raise ModelError(f"the type {onnx.TensorProto.DataType.Name(element)} is not supported")
    return str(name)


def broadcast_shape(*shapes: Sequence[Dim]) -> list[Dim]:
    rank = max(map(len, shapes))
    columns = zip(*((*[1] * (rank - len(shape)), *shape) for shape in shapes))
    return [same([dim for dim in column if dim != 1] or [1]) for column in columns]


def elementwise(function: Callable[..., Any], *tensors: Tensor) -> Tensor:
    """A function of the elements of some tensors, which are broadcast against each other."""
    shape = broadcast_shape(*(tensor.shape for tensor in tensors))
    return compute(shape, lambda i: function(*(each[each.aligned(i)] for each in tensors)))


def cast(x: Tensor, dtype: str) -> Tensor:
    return x if x.dtype == dtype else elementwise(lambda value: value.astype(dtype), x)


def along(vector: Tensor, axis: int, rank: int) -> Tensor:
    """A vector or a scalar, shaped to be broadcast along one axis of a tensor of this rank."""
    if vector.rank > 1:
        raise ModelError(f"an input has the shape {list(vector.shape)}, and must be a vector")
    return vector.reshaped([*vector.shape, *[1] * (rank - 1 - axis)]) if vector.rank else vector


def put(items: Sequence[Any], place: int, *new: Any) -> tuple[Any, ...]:
    """A shape or an index, with one item replaced by any number."""
    return (*items[:place], *new, *items[place + 1 :])
