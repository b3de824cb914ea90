"""How to run a kernel's module: its launches in order, and the memory that they are given."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from tunesmith.ir.index import ZERO, Index, as_index, extreme, product
from tunesmith.ir.sizes import (
    Values,
    decode_extent,
    encode_extent,
    extent_of,
    value_at,
)
from tunesmith.runtime.binary import Binary

Dimensions = tuple[int, int, int]
# An array of the call, the workspace, the packed constants, or the int32 that reports a bad index.
Memory = Literal["array", "workspace", "packed", "status"]

# The workspace and the packed constants start at a multiple of this, as the driver's memory does.
ALIGNMENT = 256
MAX_BLOCKS = 2**31 - 1  # along the first axis of a grid


@dataclass(frozen=True, slots=True)
class Argument:
    """One parameter of a function. Each is a pointer to device memory."""

    name: str  # the buffer's, for messages
    memory: Memory
    place: int  # an array's position among the inputs, outputs and sizes, or else a byte offset
    nbytes: int
    written: bool


@dataclass(frozen=True, slots=True)
class SharedBuffer:
    """A part of a block's shared memory. Parts whose lives do not overlap may share bytes."""

    name: str
    offset: int
    nbytes: int


@dataclass(frozen=True, slots=True)
class Launch:
    """One call of one function. All its shared memory is dynamic."""

    function: str
    grid: Dimensions
    block: Dimensions
    shared_bytes: int
    arguments: tuple[Argument, ...]
    shared: tuple[SharedBuffer, ...] = ()

    def only_if(self, test: Index) -> Launch:
        """This launch, with no blocks in the calls whose sizes make `test` negative."""
        x, y, z = self.grid
        on = extreme("max", extreme("min", test + 1, as_index(1)), ZERO)
        return replace(self, grid=(extent_of(product(as_index(x), on)), y, z))


@dataclass(frozen=True, slots=True)
class Plan:
    """A call runs `compute` in order, on one stream, after `pack` has filled the packed memory.

    `pack` reads only constant inputs, so it need run just once for them. Both use the workspace,
    which holds nothing between calls.
    """

    compute: tuple[Launch, ...]
    pack: tuple[Launch, ...]
    workspace_bytes: int
    packed_bytes: int
    alignments: tuple[int, ...]  # that each array's address needs for its vectors, in bytes

    @property
    def reports(self) -> bool:
        """Whether a launch may set the status to 1, for an index that is out of range."""
        launches = self.pack + self.compute
        return any(each.memory == "status" for launch in launches for each in launch.arguments)

    def at(self, sizes: Values) -> Plan:
        """The plan of a call that has these sizes, without the launches that have no blocks."""
        plan = self._with(lambda extent: value_at(extent, sizes))
        if any(launch.grid[0] > MAX_BLOCKS for launch in plan.compute):
            raise ValueError(
                f"the sizes {dict(sizes)} need more than {MAX_BLOCKS} blocks in a grid"
            )
        return replace(plan, compute=tuple(each for each in plan.compute if min(each.grid) > 0))

    def as_json(self) -> dict[str, Any]:
        return asdict(self._with(encode_extent))

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Plan:
        compute, pack = (tuple(map(_launch, data[part])) for part in ("compute", "pack"))
        sizes = data["workspace_bytes"], data["packed_bytes"]
        return cls(compute, pack, *sizes, tuple(data["alignments"]))._with(decode_extent)

    def _with(self, change: Callable[[Any], Any]) -> Plan:
        """This plan with a change to each number that may depend on sizes."""

        def one(launch: Launch) -> Launch:
            x, y, z = map(change, launch.grid)
            given = (
                replace(a, place=change(a.place), nbytes=change(a.nbytes)) for a in launch.arguments
            )
            return replace(launch, grid=(x, y, z), arguments=tuple(given))

        compute, pack = (tuple(map(one, part)) for part in (self.compute, self.pack))
        return replace(
            self, compute=compute, pack=pack, workspace_bytes=change(self.workspace_bytes)
        )


def plan_of(binary: Binary) -> Plan:
    """A kernel's plan, at its sizes if those are settled."""
    plan = Plan.from_json(dict(binary.plan or {}))
    return (
        plan.at({s.name: n for s, n in zip(binary.sizes, binary.values)}) if binary.values else plan
    )


def _launch(data: dict[str, Any]) -> Launch:
    return Launch(
        data["function"],
        tuple(data["grid"]),
        tuple(data["block"]),
        data["shared_bytes"],
        tuple(Argument(**each) for each in data["arguments"]),
        tuple(SharedBuffer(**each) for each in data["shared"]),
    )
