"""Emulates a whole call of a kernel."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from tunesmith.errors import ConfigError
from tunesmith.forking import cached_property
from tunesmith.ir.operators import Array
from tunesmith.reference import poison
from tunesmith.runtime.arrays import as_input
from tunesmith.runtime.binary import Binary, Source
from tunesmith.runtime.by_size import binary_for, given_arrays
from tunesmith.runtime.calls import input_label
from tunesmith.runtime.constants import Bound
from tunesmith.runtime.kernel import Kernel, bound_of
from tunesmith.targets.cuda.emulator.counting import Counter
from tunesmith.targets.cuda.emulator.machine import Module, device_like
from tunesmith.targets.cuda.launches import plan_of
from tunesmith.targets.cuda.places import Places


class Emulation:
    """An emulated call. Its counts take a second, slower run, which is made when they are read."""

    outputs: Any  # as the call would return them: an array, or a tuple for several

    def __init__(self, binary: Binary, inputs: Sequence[Array], seed: int) -> None:
        self._binary, self._seed = binary, seed
        self._plan = plan_of(binary)
        self._inputs = [device_like(array.nbytes) for array in inputs]
        for memory, array in zip(self._inputs, inputs):
            memory[:] = array.reshape(-1).view("uint8")
        self._module = Module(binary.llvm_ir, binary.target)
        outputs = self._run(None)
        self.outputs = outputs[0] if len(outputs) == 1 else tuple(outputs)

    @property
    def sectors(self) -> int:
        """The 32-byte sectors of global memory that each warp's loads and stores touch, summed."""
        return self._counter.sectors

    @property
    def bank_conflicts(self) -> int:
        """The extra passes through shared memory, for threads that want other words of one bank."""
        return self._counter.bank_conflicts

    @cached_property
    def _counter(self) -> Counter:
        self._run(counter := Counter())
        return counter

    def _run(self, counter: Counter | None) -> list[Array]:
        plan, buffers = self._plan, self._binary.outputs
        outputs = [device_like(b.nbytes).view(b.dtype).reshape(b.shape) for b in buffers]
        for output in outputs:
            poison(output)
        workspace, packed, status = map(device_like, (plan.workspace_bytes, plan.packed_bytes, 4))
        status.fill(0)
        sizes = np.array(self._binary.values, np.int64)
        arrays = [array.ctypes.data for array in (*self._inputs, *outputs, sizes)]
        places = Places(arrays, workspace.ctypes.data, packed.ctypes.data, status.ctypes.data)
        for launch in plan.pack:  # Its work is not counted, as it is not timed.
            self._module.run(launch, places.of(launch), self._seed)
        for launch in plan.compute:
            self._module.run(launch, places.of(launch), self._seed, counter)
        if status.any():
            raise IndexError("an index read from data is out of range")
        return outputs


def emulate(kernel: Kernel | Binary | Source, *arrays: Any, seed: int = 0) -> Emulation:
    """Run a GPU's kernel on the CPU, on NumPy arrays, with its threads in an order set by `seed`.

    A race, a divergent barrier or a bad access raises `EmulationError`.
    """
    binary, bound = _parts(kernel)
    if binary.target.gpu is None:
        raise ConfigError(
            f"emulate takes a kernel for a GPU, and this one is for {binary.target.key}: "
            f'build it for Target.cuda(arch="sm_80")'
        )
    if isinstance(seed, bool) or not isinstance(seed, Integral) or seed < 0:
        raise ConfigError(f"seed must be an integer of at least 0, not {seed!r}")
    free = bound.free(binary)
    given = given_arrays([binary.inputs[position] for position in free], arrays)
    if binary.sizes and not binary.values:
        binary = binary_for(binary, given)
    inputs = {position: array for position, array in bound.arrays.items() if array is not None}
    for place, (position, value) in enumerate(zip(free, arrays)):
        buffer = binary.inputs[position]
        inputs[position] = as_input(value, buffer, input_label(place, buffer), copy=True)
    return Emulation(binary, [inputs[position] for position in sorted(inputs)], int(seed))


def _parts(kernel: object) -> tuple[Binary, Bound]:
    match kernel:
        case Kernel():
            return kernel.binary, bound_of(kernel)
        case Binary():
            return kernel, Bound()
        case Source():
            return kernel.with_code(b""), Bound()
    raise TypeError(f"expected a Kernel, as compile and build give, not a {type(kernel).__name__}")
