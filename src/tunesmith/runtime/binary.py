"""A kernel before and after compiling, as plain data, which can be sent to another process."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tunesmith.ir.expr import Buffer
from tunesmith.ir.workload import Workload
from tunesmith.lower.constants import Packing
from tunesmith.target import Target

# What a target's loader needs beside the code, as JSON: for a GPU, what to launch.
Plan = Mapping[str, Any] | None


@dataclass(frozen=True, slots=True)
class Source:
    """A kernel before LLVM has seen it."""

    llvm_ir: str
    workspace_bytes: int
    workload: Workload
    target: Target
    packing: Packing | None = None
    plan: Plan = field(default=None, hash=False)

    @property
    def program(self) -> str:
        return program_hash(self.llvm_ir)

    def with_code(self, code: bytes) -> Binary:
        """The kernel, given what LLVM has made of it."""
        arrays = self.workload.inputs, self.workload.outputs
        return Binary(
            code, self.llvm_ir, *arrays, self.workspace_bytes, self.target, self.packing, self.plan
        )


@dataclass(frozen=True, slots=True)
class Binary:
    """An object file that defines `int32 kernel(void **args, void *workspace, void *pool)`.

    `args` points to the inputs and then the outputs, each dense, aligned to its element and apart
    from every output. The workspace is aligned to 64 bytes. The status is 0, or 1 if an index was
    out of range.

    With `packing` it also defines the kernel's two parts, `pack` and `compute`. Their `args` end
    with the packed memory, aligned to 64 bytes, and their workspace is smaller by that much.

    With a `plan` it is instead the text that the target's driver loads.
    """

    object_code: bytes
    llvm_ir: str
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    workspace_bytes: int
    target: Target
    packing: Packing | None = None
    plan: Plan = field(default=None, hash=False)

    @property
    def packed_bytes(self) -> int:
        return self.packing.nbytes if self.packing else 0

    @property
    def program(self) -> str:
        return program_hash(self.llvm_ir)


def program_hash(llvm_ir: str) -> str:
    """A hash that is equal for equal programs."""
    return hashlib.sha256(llvm_ir.encode()).hexdigest()[:24]
