"""Links object code into this process, beside the one thread pool and entry that it shares."""

from __future__ import annotations

import ctypes
import functools
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tunesmith.forking import llvm_lock
from tunesmith.llvm.compiler import compile_object
from tunesmith.llvm.linking import link, unlink
from tunesmith.runtime.binary import Binary
from tunesmith.target import Target, require_runnable
from tunesmith.targets.cpu.native.entry import entry_module
from tunesmith.targets.cpu.native.pool import pool_module

_POINTER = ctypes.c_void_p
_REPEAT = ctypes.CFUNCTYPE(ctypes.c_int32, _POINTER, _POINTER, _POINTER, _POINTER, ctypes.c_int64)
_RESIZE = ctypes.CFUNCTYPE(None, ctypes.c_int32)


@dataclass(frozen=True, slots=True)
class Shared:
    """What all kernels of a process share. It is never unloaded, since threads run its code."""

    pool: int  # the address that kernels are given
    entry: int  # the address of `tunesmith_call`
    sized: int  # the address of `tunesmith_sized`
    bound: int  # the address of `tunesmith_bound`
    repeat: Callable[..., Any]
    resize: Callable[[int], None]


@dataclass(frozen=True, slots=True, weakref_slot=True)
class Loaded:
    """A kernel's code, which stays in memory for as long as this object lives."""

    address: int
    shared: Shared
    pack_address: int = 0
    compute_address: int = 0
    shapes_address: int = 0

    def run(
        self, addresses: Sequence[int], workspace: int, repeats: int = 1, packed: int | None = None
    ) -> int:
        """Run on unchecked memory `repeats` times, or until the status is not 0, and return it.

        Given the memory that `pack` has filled, it leaves out the packing.
        """
        if packed and self.compute_address:
            return self._repeat(self.compute_address, [*addresses, packed], workspace, repeats)
        return self._repeat(self.address, addresses, workspace, repeats)

    def pack(self, addresses: Sequence[int], workspace: int, packed: int) -> int:
        """Do the kernel's work on its constants, if it has any, and return the status."""
        if not self.pack_address:
            return 0
        return self._repeat(self.pack_address, [*addresses, packed], workspace, 1)

    def _repeat(self, function: int, addresses: Sequence[int], workspace: int, repeats: int) -> int:
        args = (_POINTER * len(addresses))(*addresses)
        return int(self.shared.repeat(function, args, workspace, self.shared.pool, repeats))


def load(binary: Binary) -> Loaded:
    """Make a binary's kernel runnable."""
    require_runnable(binary.target)
    parts = ["pack", "compute"] if binary.packing else []
    parts += ["shapes"] if binary.sizes else []
    with llvm_lock:
        shared = _shared()
        jit, library = link([binary.object_code], ["kernel", *parts])
    loaded = Loaded(
        library["kernel"], shared, **{f"{name}_address": library[name] for name in parts}
    )
    # Not at exit, when a daemon thread may still be running the code.
    weakref.finalize(loaded, unlink, jit, library).atexit = False
    return loaded


def set_num_threads(n: int | None) -> None:
    """Set how many threads a kernel may use, the calling one included. None is the default."""
    threads = Target.host(threads=n).threads
    with llvm_lock:
        _shared().resize(0 if n is None else threads)


@functools.cache
def _shared() -> Shared:
    host = Target.host()
    # Optimising these would delay the first kernel by 40 ms, to save nanoseconds a call.
    modules = (pool_module(host), entry_module(host))
    objects = [compile_object(module, host, optimize=False) for module in modules]
    names = [
        f"tunesmith_{name}"
        for name in ("pool", "call", "sized", "bound", "repeat", "set_num_threads")
    ]
    jit, library = link(objects, names)
    pool, entry, sized, bound, repeat, resize = (library[name] for name in names)
    library.detach()
    jit.detach()
    return Shared(pool, entry, sized, bound, _REPEAT(repeat), _RESIZE(resize))
