"""How to run a kernel's module: its launches in order, and the memory that they are given."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any, Literal

Dimensions = tuple[int, int, int]
# An array of the call, the workspace, the packed constants, or the int32 that reports a bad index.
Memory = Literal["array", "workspace", "packed", "status"]

# The workspace and the packed constants start at a multiple of this, as the driver's memory does.
ALIGNMENT = 256


@dataclass(frozen=True, slots=True)
class Argument:
    """One parameter of a function. Each is a pointer to device memory."""

    name: str  # the buffer's, for messages
    memory: Memory
    place: int  # an array's position among the inputs and then the outputs, or else a byte offset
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

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Plan:
        compute, pack = (tuple(map(_launch, data[part])) for part in ("compute", "pack"))
        sizes = data["workspace_bytes"], data["packed_bytes"]
        return cls(compute, pack, *sizes, tuple(data["alignments"]))


def _launch(data: dict[str, Any]) -> Launch:
    return Launch(
        data["function"],
        tuple(data["grid"]),
        tuple(data["block"]),
        data["shared_bytes"],
        tuple(Argument(**each) for each in data["arguments"]),
        tuple(SharedBuffer(**each) for each in data["shared"]),
    )
