"""Makes a GPU's kernel a Python function, which is loaded on each device as it is first used."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from tunesmith.errors import DeviceError
from tunesmith.ir.expr import Buffer
from tunesmith.ir.operators import Array
from tunesmith.runtime import calls, pytorch
from tunesmith.runtime.arrays import as_input
from tunesmith.runtime.binary import Binary
from tunesmith.runtime.by_size import BySize
from tunesmith.runtime.constants import Bound
from tunesmith.targets.cuda.context import Context, Memory, context_of, download, upload
from tunesmith.targets.cuda.driver import api, call
from tunesmith.targets.cuda.launches import plan_of
from tunesmith.targets.cuda.places import Places
from tunesmith.targets.cuda.program import BAD_INDEX, Program, clear_status, read_status
from tunesmith.targets.cuda.staging import Staging
from tunesmith.targets.cuda.target import device_number, require_device
from tunesmith.targets.cuda.tensors import device_of

# Nothing tells when a graph is destroyed, so what one may use stays for good.
_in_graphs: dict[int, object] = {}


class _Resident:
    """What a kernel keeps on one device: its code and its constants."""

    def __init__(self, context: Context, binary: Binary, bound: Bound) -> None:
        self.context, self.program = context, Program(context, binary)
        self.constants: dict[int, Memory] = {}
        self.packed: Memory | None = None
        for position, array in bound.arrays.items():
            if array is not None:
                memory = self.constants[position] = Memory(context, array.nbytes)
                upload(memory.address, array, context.stream)
        if binary.packing and bound.covers(binary.packing):
            self._pack(binary)
            for position in binary.packing.replaced:
                del self.constants[position]
        call("cuStreamSynchronize", context.stream)
        self._last_calls: dict[tuple[int, int], Any] = {}  # an event for each stream and thread
        held = self.program, self.constants, self.packed
        context.at_end_of(self, _outlast, self._last_calls, held)

    def addresses(self, count: int) -> list[int]:
        """Those of the first so many arrays: the constants', and 0 for the others."""
        return [self.constants[n].address if n in self.constants else 0 for n in range(count)]

    def note_call(self, stream: int) -> None:
        """Keep all this until the work that is now on a stream is done."""
        key = stream, threading.get_ident()  # One number stands for each thread's default stream.
        if key not in self._last_calls:
            flags = int(api().CUevent_flags.CU_EVENT_DISABLE_TIMING)
            self._last_calls[key] = call("cuEventCreate", flags)
        call("cuEventRecord", self._last_calls[key], stream)

    def _pack(self, binary: Binary) -> None:
        status = Memory(self.context, 4)
        self.packed = self.program.packed(self.addresses(len(binary.inputs)), status.address)


def _outlast(events: dict[Any, Any], held: object) -> None:
    for event in events.values():
        call("cuEventSynchronize", event)
        call("cuEventDestroy", event)


def make_function(binary: Binary, bound: Bound) -> Callable[..., Any]:
    """`function(*inputs, out=None, copy=True)`, on the device that holds its tensors."""
    fixed = functools.partial(_Function, binary, bound, {})
    return BySize(binary, bound.free(binary), fixed) if binary.sizes else fixed(binary)


class _Function:
    """The calls of a kernel at one set of sizes. All sets share what is resident."""

    def __init__(
        self, whole: Binary, bound: Bound, residents: dict[int, _Resident], binary: Binary
    ) -> None:
        self._whole, self._bound, self._residents = whole, bound, residents
        self._binary, self._plan = binary, plan_of(binary)
        self._free = bound.free(binary)
        self._inputs = [binary.inputs[position] for position in self._free]

    def __call__(self, /, *args: Any, out: Any = None, copy: bool = True, **unknown: Any) -> Any:
        calls.refuse_keywords(unknown)
        calls.require_inputs(self._inputs, args)
        given = () if out is None else calls.given_outputs(self._binary.outputs, out)
        first = next((value for value in (*args, *given) if device_of(value) is not None), None)
        number = device_number(self._binary.target) if first is None else device_of(first)
        resident = self._resident(number or 0)
        with resident.context, Staging(resident.context, first, copy) as staging:
            results = self._run(resident, staging, args, given)
        return results[0] if len(results) == 1 else results

    def _resident(self, number: int) -> _Resident:
        if number not in self._residents:
            require_device(self._binary.target, number)
            with (context := context_of(number)).beside_capture():
                self._residents.setdefault(number, _Resident(context, self._whole, self._bound))
        return self._residents[number]

    def _run(
        self, resident: _Resident, staging: Staging, args: tuple[Any, ...], given: tuple[Any, ...]
    ) -> tuple[Any, ...]:
        binary, program, stream = self._binary, resident.program, staging.stream
        plan, arrays = self._plan, resident.addresses(len(binary.inputs))
        for place, (value, position) in enumerate(zip(args, self._free)):
            buffer = binary.inputs[position]
            label = calls.input_label(place, buffer)
            arrays[position] = staging.input(value, buffer, label, plan.alignments[position])
        for value, buffer in zip(given, binary.outputs):
            alignment = plan.alignments[len(arrays)]
            arrays.append(staging.output(value, buffer, calls.output_label(buffer), alignment))
        made = [] if given else [staging.new_output(buffer) for buffer in binary.outputs]
        places = Places(
            [
                *arrays,
                *(address for _, address in made),
                staging.numbers(np.array(binary.values, np.int64)),
            ],
            staging.scratch(plan.workspace_bytes),
            resident.packed.address if resident.packed else staging.scratch(plan.packed_bytes),
            staging.scratch(4 * plan.reports),
        )
        for value in given:
            pytorch.note_write(value)
        if places.status:
            clear_status(places, stream)
        program.launch(
            plan.compute if resident.packed else plan.pack + plan.compute, places, stream
        )
        if staging.captured:
            _in_graphs.update((id(held), held) for held in (resident, *staging.needed_by_graph))
        elif places.status and read_status(places, stream):
            raise IndexError(BAD_INDEX)
        elif not staging.waits:
            resident.note_call(stream)
        staging.finish()
        return given or tuple(array for array, _ in made)


def host_array(value: Any, buffer: Buffer, label: str) -> Array:
    """An input's values on the host, from wherever they are."""
    if (number := device_of(value)) is None:
        return as_input(value, buffer, label, copy=True)
    context = context_of(number)
    with context, Staging(context, value, copy=True) as staging:
        if staging.captured:
            raise DeviceError(f"{label} cannot be read while a CUDA graph is being captured")
        array = np.empty(buffer.shape, buffer.dtype)
        download(array, staging.input(value, buffer, label, 1), staging.stream)
    return array
