"""Compiles a rewritten module for the host, and runs its launches on the native machine."""

from __future__ import annotations

import ctypes
import functools
import os
import re
import threading
import weakref
from collections.abc import Sequence
from math import prod
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

from tunesmith.forking import llvm_lock
from tunesmith.ir.operators import Array
from tunesmith.llvm import compiler
from tunesmith.llvm.linking import link, unlink
from tunesmith.runtime.arrays import aligned_empty
from tunesmith.target import Target
from tunesmith.targets.cuda.emulator import faults, matrices
from tunesmith.targets.cuda.emulator.counting import Counter
from tunesmith.targets.cuda.emulator.faults import BLOCK_BITS, THREADS, Cause, Fault
from tunesmith.targets.cuda.emulator.rewriting import REGION_BITS, Function, Kind, for_host
from tunesmith.targets.cuda.launches import ALIGNMENT, Launch

POISON = 0xFF  # NaN in every floating-point type
LOG_ENTRIES = 1 << 18


_INT, _LONG = ctypes.c_int32, ctypes.c_int64
_START = ctypes.CFUNCTYPE(_LONG, ctypes.c_void_p)
_RUN_BLOCK = ctypes.CFUNCTYPE(_INT, _LONG, _INT, _INT, _INT)
_REPORT = ctypes.CFUNCTYPE(None, _INT, _LONG, _LONG, _LONG, _LONG)
_DRAIN = ctypes.CFUNCTYPE(None)


class _Machine:
    """The code and the variables of `machine.ll`. It runs one launch at a time."""

    def __init__(self) -> None:
        host = Target.host(1)
        names = ("machine.ll", "accesses.ll", "copies.ll", "matrices.ll")
        text = "\n".join(Path(__file__).with_name(name).read_text() for name in names)
        text += matrices.definitions(host.isa)
        body = Template(text).substitute(
            {member.name: member.value for member in (*Kind, *Cause)},
            THREADS=THREADS,
            LAST_THREAD=THREADS - 1,
            FIRST_BLOCK=1 << BLOCK_BITS,
            REGION_BITS=REGION_BITS,
            HALF_REGION=1 << REGION_BITS - 1,
            LOG_ENTRIES=LOG_ENTRIES,
            POISON=-1,
            UPDATE_BIT=faults.UPDATE_BIT,
            CROWD_BIT=faults.CROWD_BIT,
            IN_FLIGHT_BIT=faults.IN_FLIGHT_BIT,
            STAMP_BITS=faults.UPDATE_BIT - 1,
        )
        attributes = f"attributes #0 = {{ {compiler.function_attributes(host)} }}"
        code = compiler.compile_with_pipeline(f"{body}\n{attributes}", host, optimize=True)
        calls = re.findall(r"(?m)^define \w+ @(\w+)", text)
        variables = re.findall(r"(?m)^@(\w+) = global", text)
        jit, self._library = link([code], calls + variables)
        self._library.detach()
        jit.detach()
        self.calls = {name: self._library[name] for name in calls}
        self.run_block = _RUN_BLOCK(self._library["run_block"])
        self._unlock()
        os.register_at_fork(after_in_child=self._unlock)

    def _unlock(self) -> None:
        self.lock = threading.Lock()

    def get(self, name: str) -> int:
        return _LONG.from_address(self._library[name]).value

    def set(self, **values: int) -> None:
        for name, value in values.items():
            _LONG.from_address(self._library[name]).value = value

    def table(self, name: str, element: Any, *shape: int) -> Array:
        memory = (element * prod(shape)).from_address(self._library[name])
        return np.frombuffer(memory, element).reshape(shape)


_machine = functools.cache(_Machine)


class Module:
    """A GPU's module, which stays loaded for as long as this object lives."""

    def __init__(self, llvm_ir: str, target: Target) -> None:
        text, self.functions = for_host(compiler.prepared_ir(llvm_ir, target))
        # The checks take most of a run, so optimising the rest would not repay its time.
        code = compiler.compile_with_pipeline(text, Target.host(1), optimize=False)
        with llvm_lock:
            self._machine = _machine()
            names = ["emulator_resume", *self.functions]
            jit, self._library = link([code], names, self._machine.calls.items())
        weakref.finalize(self, unlink, jit, self._library).atexit = False

    def run(
        self, launch: Launch, addresses: Sequence[int], seed: int, counter: Counter | None = None
    ) -> int:
        """Run a launch on the host's memory, and return how many accesses it made.

        Blocks and threads take their turns in an order that the seed gives.
        """
        machine, function = self._machine, self.functions[launch.function]
        faults.check_launch(launch, function, addresses)
        random, threads = np.random.default_rng(seed), prod(launch.block)
        start = self._library[launch.function]
        frame_bytes = -(-_START(start)(None) // 64) * 64
        frames = aligned_empty((threads * frame_bytes,), "uint8")
        shared = device_like(launch.shared_bytes)
        regions, cells = _regions(launch, function, shared.ctypes.data, addresses)
        found: list[Fault] = []
        report = _REPORT(lambda *fields: found.append(Fault(*fields)))
        log = machine.table("log", _LONG, LOG_ENTRIES, 4)
        drain = _DRAIN(lambda: counter.add(log, function.sites) if counter else None)
        with machine.lock:
            machine.set(start=start, resume=self._library["emulator_resume"])
            machine.set(report=_address(report), drain=_address(drain) if counter else 0)
            machine.set(frames=frames.ctypes.data, frame_bytes=frame_bytes, thread_count=threads)
            machine.set(regions=regions.ctypes.data, region_count=len(regions))
            machine.set(failed=0, accesses=0, logged=0)
            machine.table("order", _INT, threads)[:] = random.permutation(threads)
            indices = np.unravel_index(np.arange(threads), launch.block, order="F")
            machine.table("thread_indices", _INT, threads, 3)[:] = np.transpose(indices)
            sites = machine.table("sites", _INT, THREADS)
            sites.fill(0)
            machine.table("turns", _INT, THREADS).fill(0)
            for block in map(int, random.permutation(prod(launch.grid))):
                shared.fill(POISON)
                cells[0].fill(0)
                if not machine.run_block(
                    block + 1 << BLOCK_BITS, *faults.place(block, launch.grid)
                ):
                    if found:
                        raise faults.bad_access(launch, function, found[0])
                    raise faults.divergence(launch, block, sites[:threads].tolist())
            if counter:
                counter.add(log[: machine.get("logged")], function.sites, finished=True)
            return machine.get("accesses")


def device_like(nbytes: int) -> Array:
    """Poisoned bytes, aligned as the driver's memory is."""
    memory = np.full(nbytes + ALIGNMENT, POISON, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:nbytes]


def _regions(
    launch: Launch, function: Function, shared: int, addresses: Sequence[int]
) -> tuple[Array, list[Array]]:
    """The table of regions, and the cells that it points to, those of shared memory first."""
    rows, all_cells = [(0, 0, 0, 0)], []
    given = [("global", at, a.nbytes, a.written) for at, a in zip(addresses, launch.arguments)]
    for memory, address, nbytes, written in [("shared", shared, launch.shared_bytes, True), *given]:
        # A cell is as large as it can be while no access takes only a part of one.
        units = [s.size | s.align for s in function.sites if s.memory == memory]
        shift = min(((unit & -unit).bit_length() - 1 for unit in units), default=4)
        cells = np.zeros(((nbytes >> shift) + 2 if written else 0, 3), np.int64)
        rows.append((address, nbytes, cells.ctypes.data if written else 0, shift))
        all_cells.append(cells)
    return np.array(rows, np.int64), all_cells


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0
