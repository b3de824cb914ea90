"""Links object code into this process, and takes it out again."""

from __future__ import annotations

from collections.abc import Iterable

import llvmlite.binding as llvm

from tunesmith.forking import llvm_lock
from tunesmith.llvm.compiler import target_machine
from tunesmith.target import Target


def link(
    objects: Iterable[bytes], exports: Iterable[str], imports: Iterable[tuple[str, int]] = ()
) -> tuple[llvm.LLJIT, llvm.ResourceTracker]:
    """A JIT and its library, which may call this process's functions and the imported addresses."""
    # Each library gets a JIT of its own, since a JIT keeps 8 KB of every one that it has unloaded.
    jit = llvm.create_lljit_compiler(target_machine(Target.host(1).isa), use_jit_link=True)
    builder = llvm.JITLibraryBuilder().add_current_process()
    for object_code in objects:
        builder.add_object_img(object_code)
    for name, address in imports:
        builder.import_symbol(name, address)
    for name in exports:
        builder.export_symbol(name)
    return jit, builder.link(jit, "library")


def unlink(jit: llvm.LLJIT, library: llvm.ResourceTracker) -> None:
    with llvm_lock:
        library.close()
        jit.close()
