"""The compiled function that users call with arrays."""

from __future__ import annotations

from typing import Any

from tunesmith.codegen.compiler import compile_assembly
from tunesmith.ir.expr import Buffer
from tunesmith.runtime.binary import Binary
from tunesmith.runtime.call import Function, make_function
from tunesmith.runtime.loader import require_runnable
from tunesmith.target import Target


class Kernel:
    """A compiled workload: `kernel(*inputs, out=None, copy=True)`.

    It returns an array, or a tuple for several outputs, and `out=` takes the same. Arguments are
    NumPy arrays or CPU DLPack tensors of exactly the workload's dtypes and shapes. C-contiguous
    native ones are used in place; others are copied, unless `copy=False` makes that an error.
    A call releases the GIL, and is safe from several threads and after a fork.
    """

    # As a slot, `__call__` leads straight to native code, with no Python frame on the way.
    __slots__ = ("__call__", "__weakref__", "binary", "origin")
    __call__: Function

    def __init__(self, binary: Binary, origin: str | None = None) -> None:
        self.binary = binary
        self.origin = origin
        if binary.target.runs_here:
            self.__call__ = make_function(binary)
        else:
            self.__call__ = lambda *args, **keywords: require_runnable(binary.target)

    @property
    def llvm_ir(self) -> str:
        """The LLVM IR that the kernel was compiled from."""
        return self.binary.llvm_ir

    @property
    def assembly(self) -> str:
        """The kernel's machine code, as text."""
        return compile_assembly(self.llvm_ir, self.target)

    @property
    def target(self) -> Target:
        """The CPU and thread count that the kernel was built for."""
        return self.binary.target

    @property
    def workspace_bytes(self) -> int:
        """The scratch memory that one call uses."""
        return self.binary.workspace_bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return Kernel, (self.binary, self.origin)

    def __repr__(self) -> str:
        inputs, outputs = _describe(self.binary.inputs), _describe(self.binary.outputs)
        return f"<Kernel ({inputs}) -> ({outputs}) for {self.target.key}>"


def _describe(buffers: tuple[Buffer, ...]) -> str:
    return ", ".join(f"{buffer.name}: {buffer.dtype}{list(buffer.shape)}" for buffer in buffers)
