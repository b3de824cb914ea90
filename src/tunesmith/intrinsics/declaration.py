"""An intrinsic as data: what it computes, what it needs, and the IR that it emits."""

from __future__ import annotations

import re
from dataclasses import dataclass, fields
from math import prod
from typing import Any

import llvmlite.binding as llvm

from tunesmith.errors import ConfigError
from tunesmith.forking import cached_property
from tunesmith.ir.access import accesses, points
from tunesmith.ir.dtypes import DTYPES
from tunesmith.ir.expr import Buffer, Load, Var, walk
from tunesmith.ir.index import Index, as_index
from tunesmith.ir.stage import Stage
from tunesmith.ir.workload import Workload

# The points of a tile that one thread computes. Where a guard cuts it, they are all written out.
MAX_POINTS = 1024


@dataclass(frozen=True, repr=False)
class Intrinsic:
    """Instructions that compute a tile.

    `computes` is a workload of one stage, which reads each input once, at plain axes. `llvm` is
    the body of a function with no branches. It gets each input by its name, as a vector in
    row-major order, and for a reduction the sums so far by the output's name. It returns the
    output. `features` are LLVM's names for what a target must have, and `instructions` is about
    how many the body takes.

    On a GPU, the first `thread_axes` axes of the output tell the threads of a warp apart.
    """

    name: str
    computes: Workload
    llvm: str
    features: tuple[str, ...] = ()
    instructions: int = 1
    thread_axes: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not re.fullmatch(r"[\w.-]{1,64}", self.name, re.ASCII):
            raise ConfigError(
                f"an intrinsic's name is 1 to 64 letters, digits and '._-', not {self.name!r:.80}"
            )
        if fault := self._bad_field() or self._bad_stage() or self._bad_ir():
            raise ConfigError(f"intrinsic {self.name!r}: {fault}")
        object.__setattr__(self, "features", tuple(self.features))

    def __repr__(self) -> str:
        return f"<Intrinsic {self.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Without what is cached, which belongs to this process's expressions."""
        return Intrinsic, tuple(getattr(self, each.name) for each in fields(self))

    @property
    def stage(self) -> Stage:
        return self.computes.normalized[0]

    @cached_property
    def axes(self) -> tuple[Var, ...]:
        """Those that take loops: the spatial ones and then the reduce ones, if longer than 1."""
        return tuple(a for a in self.stage.axes + self.stage.reduce_axes if a.extent > 1)

    @cached_property
    def layouts(self) -> dict[Buffer, tuple[Var, ...]]:
        """The axes of each input and last of the output, from the slowest to the fastest."""
        found = {read.buffer: read.indices for read in accesses(self.stage)}
        found[self.stage.outputs[0]] = tuple(map(as_index, self.stage.axes))
        return {
            buffer: tuple(a for at in found[buffer] for a in at.terms if isinstance(a, Var))
            for buffer in self.computes.inputs + self.computes.outputs
        }

    @property
    def parameters(self) -> tuple[Buffer, ...]:
        """What `llvm` is given."""
        return self.computes.inputs + self.computes.outputs * bool(self.stage.reducer)

    @cached_property
    def body(self) -> list[str]:
        """The lines of `llvm` as LLVM prints them, one instruction to each."""
        parameters = ", ".join(f"{_vector(each)} %{each.name}" for each in self.parameters)
        text = f"define {_vector(self.stage.outputs[0])} @body({parameters}) {{\n{self.llvm}\n}}"
        with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
            module.verify()
            lines = str(module.get_function("body")).strip().splitlines()[1:-1]
        return [line.strip() for line in lines]

    def _bad_field(self) -> str | None:
        if not isinstance(self.computes, Workload):
            return f"computes must be a Workload, not a {type(self.computes).__name__}"
        if not isinstance(self.llvm, str):
            return f"llvm must be a string, not a {type(self.llvm).__name__}"
        if not isinstance(self.features, tuple | list) or not all(
            isinstance(each, str) and re.fullmatch(r"[\w.-]+", each, re.ASCII)
            for each in self.features
        ):
            return f"features must be a tuple of names, like ('avx2',), not {self.features!r:.60}"
        if type(self.instructions) is not int or self.instructions < 1:
            return f"instructions must be a positive integer, not {self.instructions!r:.60}"
        return None

    def _bad_stage(self) -> str | None:
        stage, inputs = self.stage, self.computes.inputs
        if len(self.computes.stages) > 1 or len(stage.outputs) > 1 or stage.scan:
            return "it must compute one tensor in one stage, with no scan"
        if self.thread_axes not in range(len(stage.axes) + 1):
            return f"thread_axes must be from 0 to {len(stage.axes)}, not {self.thread_axes!r:.60}"
        own = points(stage) // prod(axis.extent for axis in stage.axes[: self.thread_axes])
        if not 1 < own <= MAX_POINTS:
            return f"it must have from 2 to {MAX_POINTS} points, not {own}"
        reads = accesses(stage)
        for buffer in inputs:
            if sum(read.buffer is buffer for read in reads) != 1:
                return f"it must read {buffer.name} at just one place"
        for read in reads:
            axes = self.layouts[read.buffer]
            wide = [(at, n) for at, n in zip(read.indices, read.buffer.shape) if n > 1]
            if wide != [(as_index(a), a.extent) for a in axes] or len(set(axes)) < len(axes):
                return f"each index of {read.buffer.name} must be another axis, of the same extent"
        nodes = walk(stage.values, stop=lambda node: type(node) is Load)
        if any(isinstance(node, Index) and node.terms for node in nodes):
            return "it may use its axes only as indices"
        return None

    def _bad_ir(self) -> str | None:
        names = [buffer.name for buffer in self.parameters]
        if len(set(names)) < len(names) or not all(n.isascii() and n.isidentifier() for n in names):
            return f"its tensors need names that differ and suit LLVM, not {names}"
        if self.thread_axes:  # A thread has only fragments, which its target deals out.
            return None
        try:
            *lines, _ = self.body
        except RuntimeError as error:
            return f"LLVM refuses its IR: {str(error).strip()}"
        if not all(re.match(r"%[\w.]+ = ", line) for line in lines):
            return "its IR may have no labels, and each instruction but `ret` must give a value"
        if any(re.search(r'@(?!llvm\.)|[!"#]', line) for line in self.body):
            return "its IR may call only LLVM's own intrinsics, with no metadata or attributes"
        return None


def _vector(buffer: Buffer) -> str:
    element, count = DTYPES[buffer.dtype].llvm, prod(buffer.shape)
    return element if count == 1 else f"<{count} x {element}>"
