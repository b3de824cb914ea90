"""The compiled function that users call with arrays."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from tunesmith.backend import backend_of
from tunesmith.errors import TunesmithError
from tunesmith.ir.sizes import value_at
from tunesmith.ir.validate import checked_sizes
from tunesmith.llvm.compiler import compile_assembly
from tunesmith.runtime import archive, model_archive
from tunesmith.runtime.binary import Binary
from tunesmith.runtime.calls import described
from tunesmith.runtime.compiled_model import CompiledModel
from tunesmith.runtime.constants import Bound, bind
from tunesmith.runtime.files import write_file
from tunesmith.runtime.forwarding import Forwarding, with_vectorcall
from tunesmith.target import Target

_ARCHIVED = ("binary", "origin", "_bound")


@with_vectorcall
class Kernel(Forwarding):
    """A compiled workload: `kernel(*inputs, out=None, copy=True)`.

    It returns an array, or a tuple for several outputs, and `out=` takes the same. Arguments are
    NumPy arrays or CPU DLPack tensors of exactly the workload's dtypes and shapes. C-contiguous
    native ones are used in place; others are copied, unless `copy=False` makes that an error.
    A call releases the GIL, and is safe from several threads and after a fork.

    A GPU's kernel takes CUDA tensors too, on their library's current stream, and returns arrays of
    that library. It copies the host's arrays there and back.
    """

    binary: Binary
    origin: str | None
    _bound: Bound

    def __new__(cls, binary: Binary, origin: str | None = None, bound: Bound | None = None) -> Self:
        def refuse(*args: Any, **keywords: Any) -> None:
            target.require_loadable()

        target, bound = binary.target, bound or Bound()
        function = backend_of(target).function(binary, bound) if target.loads_here else refuse
        self = super().__new__(cls, function)
        self.binary, self.origin, self._bound = binary, origin, bound
        return self

    def bind(self, constants: Mapping[int, Any] | Mapping[str, Any]) -> Kernel:
        """A kernel that holds these `constant=True` inputs, and takes only the others.

        The keys are positions or names. The arrays are packed or copied now, so later changes to
        them have no effect.
        """
        return Kernel(self.binary, self.origin, bind(self.binary, self._bound, constants))

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write the kernel, with any bound constants, to one file that `load` reads."""
        write_file(path, archive.encode(self.binary, self.origin, self._bound))

    @property
    def llvm_ir(self) -> str:
        """The LLVM IR that the kernel was compiled from."""
        return self.binary.llvm_ir

    @property
    def assembly(self) -> str:
        """The kernel's machine code as text, which for a GPU is PTX."""
        return compile_assembly(self.llvm_ir, self.target)

    @property
    def target(self) -> Target:
        """What the kernel was built for."""
        return self.binary.target

    @property
    def workspace_bytes(self) -> Any:
        """The scratch memory that one call uses. With sizes, a function of a dict of those."""
        binary = self.binary
        held = binary.packing is not None and self._bound.covers(binary.packing)
        nbytes = binary.scratch_bytes if held else binary.workspace_bytes
        if not binary.sizes:
            return nbytes
        return lambda sizes: value_at(nbytes, checked_sizes(binary.sizes, sizes))

    def __reduce__(self) -> tuple[Any, ...]:
        data = archive.encode(self.binary, self.origin, self._bound)
        added = {name: value for name, value in vars(self).items() if name not in _ARCHIVED}
        return _decode, (data, type(self)), added

    def __setstate__(self, added: dict[str, Any]) -> None:
        vars(self).update(added)

    def __repr__(self) -> str:
        inputs = described(self.binary.inputs[n] for n in self._bound.free(self.binary))
        outputs = described(self.binary.outputs)
        return f"<Kernel ({inputs}) -> ({outputs}) for {self.target.key}>"


def bound_of(kernel: Kernel) -> Bound:
    """The constants that a kernel holds."""
    return kernel._bound


def load(path: str | os.PathLike[str]) -> Kernel | CompiledModel:
    """The kernel or model that `export` wrote. It is machine code: load only what you trust."""
    kernel: Kernel | CompiledModel
    try:
        with Path(path).expanduser().open("rb") as file:
            is_model = file.peek().startswith(model_archive.OPENING)
            kernel = CompiledModel(model_archive.decode(file)) if is_model else _decode(file.read())
        kernel.target.require_loadable()
    except OSError as error:
        raise TunesmithError(f"cannot load {path}: {error.strerror}") from error
    except TunesmithError as error:
        raise TunesmithError(f"cannot load {path}: {error}") from None
    return kernel


def _decode(data: bytes, cls: type[Kernel] = Kernel) -> Kernel:
    return Kernel.__new__(cls, *archive.decode(data))
