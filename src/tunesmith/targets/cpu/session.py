"""Runs a model on the CPU: one native call, in an arena that no other call is using."""

from __future__ import annotations

import contextlib
import ctypes
import weakref
from collections.abc import Iterable
from itertools import pairwise
from time import perf_counter
from typing import Any

from tunesmith.forking import llvm_lock
from tunesmith.ir.operators import Array
from tunesmith.llvm.compiler import compile_object
from tunesmith.llvm.linking import link, unlink
from tunesmith.runtime.arrays import aligned_empty, as_input, empty_for
from tunesmith.runtime.program import Program, Shapes, input_label
from tunesmith.target import require_runnable
from tunesmith.targets.cpu.native import loader
from tunesmith.targets.cpu.native.steps import steps_module, symbol

_POINTER, _NUMBER = ctypes.c_void_p, ctypes.c_int64
_RUN = ctypes.CFUNCTYPE(ctypes.c_int32, *[_POINTER] * 5, _NUMBER, _NUMBER)
_ARENA_BYTES = ctypes.PYFUNCTYPE(_NUMBER, _POINTER)


class Session:
    def __init__(self, program: Program) -> None:
        require_runnable(target := program.target)
        self._program, self._kernels = program, [loader.load(p.binary) for p in program.parts]
        self._pool = self._kernels[0].shared.pool if self._kernels else None
        self._labels = list(map(input_label, program.inputs))
        # Arenas are kept, as many as there have been calls at once: fresh memory page-faults.
        self._idle: list[Array] = []
        entries = (kernel.compute_address or kernel.address for kernel in self._kernels)
        imports = [(symbol(n), address) for n, address in enumerate(entries)]
        with llvm_lock:
            code = compile_object(steps_module(program, target), target, optimize=False)
            jit, library = link([code], ["run", "arena_bytes"], imports)
        weakref.finalize(self, unlink, jit, library).atexit = False
        self._run, self._arena_bytes = _RUN(library["run"]), _ARENA_BYTES(library["arena_bytes"])

    def run(self, shapes: Shapes, inputs: list[Any]) -> list[Any]:
        return self._spans(shapes, inputs, [0, len(self._program.steps)])[0]

    def profile(self, shapes: Shapes, inputs: list[Any]) -> list[float]:
        return self._spans(shapes, inputs, range(len(self._program.steps) + 1))[1]

    def _spans(
        self, shapes: Shapes, inputs: list[Any], cuts: Iterable[int]
    ) -> tuple[list[Array], list[float]]:
        """The outputs, and the seconds of the steps between each two cuts."""
        program, given = self._program, zip(inputs, shapes.inputs, self._labels)
        arrays = [as_input(value, buffer, label, True) for value, buffer, label in given]
        arrays += [empty_for(buffer) for buffer in shapes.outputs]
        pointers = (_POINTER * len(arrays))(*[array.ctypes.data for array in arrays])
        sizes = (_NUMBER * len(shapes.sizes))(*shapes.sizes.values())
        arena, seconds = self._arena(self._arena_bytes(sizes)), []
        memory = program.weights.ctypes.data, arena.ctypes.data, self._pool
        try:
            for first, stop in pairwise(cuts):
                start = perf_counter()
                if status := self._run(pointers, sizes, *memory, first, stop):
                    title = program.parts[program.steps[status - 1].part].title
                    raise IndexError(f"an index read from data is out of range, in {title}")
                seconds.append(perf_counter() - start)
        finally:
            self._idle.append(arena)
        return arrays[len(inputs) :], seconds

    def _arena(self, nbytes: int) -> Array:
        with contextlib.suppress(IndexError):
            if (arena := self._idle.pop()).nbytes >= nbytes:
                return arena
            del arena
        # Room to grow costs nothing until it is touched, and a cache grows with each token.
        return aligned_empty((nbytes + nbytes // 4,), "uint8")
