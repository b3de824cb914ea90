"""A compiled model as plain data: its kernels, and a table of their calls."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from tunesmith.ir.expr import Buffer, Size
from tunesmith.ir.index import Index
from tunesmith.ir.operators import Array
from tunesmith.runtime.binary import Binary
from tunesmith.target import Target

# Of slots and weights. It suits the vectors of every target.
ALIGNMENT = 256


class Place(NamedTuple):
    """An input or output by its position, a slot of the arena, or a byte offset in the weights."""

    memory: Literal["array", "slot", "weights"]
    position: int


class Part(NamedTuple):
    """One of a model's kernels."""

    binary: Binary
    origin: str
    title: str  # its workload in words


class Step(NamedTuple):
    """One call of one kernel."""

    part: int
    arrays: tuple[Place | None, ...]  # None for a constant that packing has replaced
    workspace: Place
    packed: Place | None  # None if there is nothing to pack, or if that waits for the device
    sizes: tuple[Index, ...]  # the kernel's, in terms of the model's


class Condition(NamedTuple):
    """What a call's sizes must not make negative."""

    margin: Index
    demand: str


@dataclass(frozen=True, slots=True)
class Program:
    name: str
    target: Target
    sizes: tuple[Size, ...]
    conditions: tuple[Condition, ...]
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    parts: tuple[Part, ...]
    steps: tuple[Step, ...]
    slots: tuple[tuple[Index, ...], ...]  # for each, the bytes of all that it holds in turn
    weights: Array


@dataclass(frozen=True, slots=True, eq=False)
class Shapes:
    """A program's arrays in a call with certain sizes, which meet its conditions."""

    sizes: Mapping[str, int]  # in the program's order
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]


class Session(Protocol):
    """A program that is loaded. It may be used from several threads."""

    def run(self, shapes: Shapes, inputs: list[Any]) -> list[Any]:
        """The outputs."""

    def profile(self, shapes: Shapes, inputs: list[Any]) -> list[float]:
        """The seconds of each step, in one run."""


def aligned(nbytes: int) -> int:
    return nbytes + -nbytes % ALIGNMENT


def input_label(buffer: Buffer) -> str:
    return f"the input {buffer.name!r}"
