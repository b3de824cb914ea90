"""A kernel before and after compiling, as plain data, which can be sent to another process."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tunesmith.ir.dtypes import teach_numpy
from tunesmith.ir.expr import Buffer, Size
from tunesmith.ir.sizes import Values, total, value_at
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
        workload = self.workload
        return Binary(
            code,
            self.llvm_ir,
            workload.inputs,
            workload.outputs,
            self.workspace_bytes,
            self.target,
            self.packing,
            self.plan,
            workload.sizes,
        )


@dataclass(frozen=True, slots=True)
class Binary:
    """An object file that defines `int32 kernel(void **args, void *workspace, void *pool)`.

    `args` points to the inputs and then the outputs, each dense, aligned to its element and apart
    from every output. The workspace is aligned to 64 bytes. The status is 0, or 1 if an index was
    out of range.

    With `sizes`, the next of `args` points to an int64 for each, and extents may be `Extent`s.
    A CPU's code then defines `shapes` too, as `targets.cpu.shapes` says.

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
    sizes: tuple[Size, ...] = ()
    values: tuple[int, ...] = ()  # of the sizes, once `at` has settled them

    def __post_init__(self) -> None:
        teach_numpy(buffer.dtype for buffer in self.inputs + self.outputs)

    @property
    def packed_bytes(self) -> int:
        return self.packing.nbytes if self.packing else 0

    @property
    def scratch_bytes(self) -> int:
        """The workspace of `pack` and `compute`."""
        return total((self.workspace_bytes, -self.packed_bytes))

    def at(self, values: Values) -> Binary:
        """The same code, with the fixed shapes that some sizes give it. Nothing checks those."""

        def fixed(buffers: tuple[Buffer, ...]) -> tuple[Buffer, ...]:
            shapes = (tuple([value_at(n, values) for n in buffer.shape]) for buffer in buffers)
            pairs = zip(buffers, shapes)
            return tuple(
                [Buffer(b.name, shape, b.dtype, b.constant, b.scalar) for b, shape in pairs]
            )

        return replace(
            self,
            inputs=fixed(self.inputs),
            outputs=fixed(self.outputs),
            workspace_bytes=value_at(self.workspace_bytes, values),
            values=tuple([values[size.name] for size in self.sizes]),
        )

    @property
    def program(self) -> str:
        return program_hash(self.llvm_ir)


def program_hash(llvm_ir: str) -> str:
    """A hash that is equal for equal programs."""
    return hashlib.sha256(llvm_ir.encode()).hexdigest()[:24]
