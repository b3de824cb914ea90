"""Runs a model on a GPU: one graph for each set of sizes, between copies of its arrays."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from tunesmith.errors import DeviceError
from tunesmith.ir.sizes import value_at
from tunesmith.runtime.program import Place, Program, Shapes, Step, aligned, input_label
from tunesmith.targets.cuda import program as modules
from tunesmith.targets.cuda.context import Context, Memory, context_of, upload
from tunesmith.targets.cuda.device import Graph
from tunesmith.targets.cuda.driver import call
from tunesmith.targets.cuda.places import Places
from tunesmith.targets.cuda.program import BAD_INDEX, clear_status, read_status
from tunesmith.targets.cuda.staging import Staging
from tunesmith.targets.cuda.target import device_number, require_device
from tunesmith.targets.cuda.tensors import device_of

# A device keeps the graphs of so many sets of sizes, and then starts anew.
MAX_GRAPHS = 256


class Session:
    """It is loaded on each device as that is first used."""

    def __init__(self, program: Program) -> None:
        self._program, self._lock = program, threading.Lock()
        self._residents: dict[int, _Resident] = {}

    def run(self, shapes: Shapes, inputs: list[Any]) -> list[Any]:
        return self._call(shapes, inputs, _Inference.replay)[0]

    def profile(self, shapes: Shapes, inputs: list[Any]) -> list[float]:
        seconds: list[float] = self._call(shapes, inputs, _Inference.time_steps)[1]
        return seconds

    def _call(
        self, shapes: Shapes, inputs: list[Any], work: Callable[[_Inference, int], Any]
    ) -> tuple[list[Any], Any]:
        """Calls take turns in a device's one arena, and each waits for its work."""
        first = next((value for value in inputs if device_of(value) is not None), None)
        number = (device_number(self._program.target) if first is None else device_of(first)) or 0
        require_device(self._program.target, number)
        with self._lock, (context := context_of(number)), Staging(context, first, True) as staging:
            if staging.captured:
                raise DeviceError("a model is a CUDA graph itself, and cannot be captured in one")
            if number not in self._residents:
                self._residents[number] = _Resident(context, self._program)
            inference, stream = self._residents[number].inference(shapes), staging.stream
            staging.waits, homes = True, iter(inference.arrays)
            for value, buffer, home in zip(inputs, shapes.inputs, homes):
                _copy(
                    home,
                    staging.input(value, buffer, input_label(buffer), 1),
                    buffer.nbytes,
                    stream,
                )
            result, outputs = work(inference, stream), []
            for buffer, home in zip(shapes.outputs, homes):
                output, address = staging.new_output(buffer)
                _copy(address, home, buffer.nbytes, stream)
                outputs.append(output)
            if read_status(inference.status, stream):
                raise IndexError(BAD_INDEX)
            staging.finish()
        return outputs, result


def _copy(destination: int, source: int, nbytes: int, stream: int) -> None:
    if nbytes:
        call("cuMemcpyDtoDAsync", destination, source, nbytes, stream)


class _Resident:
    """What a model keeps on one device: its code, its packed weights, its arena and its graphs."""

    def __init__(self, context: Context, program: Program) -> None:
        self.context, self.program = context, program
        self.modules = [modules.Program(context, part.binary) for part in program.parts]
        self.status, self.arena, self._arena_bytes = Memory(context, 4), Memory(context, 0), 0
        self.weights: dict[Place, Memory] = {}
        self.packed: dict[Step, Memory] = {}
        self._inferences: dict[Shapes, _Inference] = {}
        made: dict[object, Memory] = {}
        for step in program.steps:
            packing = program.parts[step.part].binary.packing
            self.weights |= self._uploaded(step, packing.replaced if packing else ())
            if packing:
                key = step.part, *(step.arrays[position] for position in packing.sources)
                self.packed[step] = made[key] = made.get(key) or self._pack(step)
        call("cuStreamSynchronize", context.stream)

    def _uploaded(self, step: Step, skipped: Sequence[int] = ()) -> dict[Place, Memory]:
        """The weights that a step reads, and that are not on the device yet."""
        found, buffers = {}, self.program.parts[step.part].binary.inputs
        for position, (place, buffer) in enumerate(zip(step.arrays, buffers)):
            if (
                place
                and place.memory == "weights"
                and position not in skipped
                and place not in self.weights
            ):
                memory = found[place] = Memory(self.context, buffer.nbytes)
                values = self.program.weights[place.position : place.position + buffer.nbytes]
                upload(memory.address, values, self.context.stream)
        return found

    def _pack(self, step: Step) -> Memory:
        raw = self._uploaded(step)
        held = (place and (raw.get(place) or self.weights.get(place)) for place in step.arrays)
        arrays = [memory.address if memory else 0 for memory in held]
        return self.modules[step.part].packed([*arrays, 0], self.status.address)

    def inference(self, shapes: Shapes) -> _Inference:
        if shapes not in self._inferences:
            slots = (max(value_at(n, shapes.sizes) for n in slot) for slot in self.program.slots)
            arrays = (buffer.nbytes for buffer in shapes.inputs + shapes.outputs)
            *offsets, nbytes = accumulate(map(aligned, [*arrays, *slots]), initial=0)
            if nbytes > self._arena_bytes or len(self._inferences) >= MAX_GRAPHS:
                self._inferences.clear()
            if nbytes > self._arena_bytes:  # with room to grow, as a cache does with each token
                self._arena_bytes, self.arena = 0, Memory(self.context, 0)
                self.arena = Memory(self.context, nbytes + nbytes // 4)
                self._arena_bytes = nbytes + nbytes // 4
            addresses = [self.arena.address + offset for offset in offsets]
            self._inferences[shapes] = _Inference(self, shapes, addresses)
        return self._inferences[shapes]


class _Inference:
    """The launches of a call with certain sizes. Its arrays and then its slots have `addresses`."""

    def __init__(self, resident: _Resident, shapes: Shapes, addresses: list[int]) -> None:
        context, program, count = (
            resident.context,
            resident.program,
            len(shapes.inputs + shapes.outputs),
        )
        self.arrays, self.status = addresses[:count], Places((), 0, 0, resident.status.address)

        def address(place: Place | None) -> int:
            if place is None or place.memory == "weights":
                return resident.weights[place].address if place in resident.weights else 0
            return addresses[place.position + count * (place.memory == "slot")]

        sizes = [[value_at(size, shapes.sizes) for size in step.sizes] for step in program.steps]
        numbers = np.array([n for own in sizes for n in own], np.int64)
        self._numbers = Memory(context, numbers.nbytes)
        upload(self._numbers.address, numbers, context.stream)
        call("cuStreamSynchronize", context.stream)
        self._steps = []
        for step, own, start in zip(program.steps, sizes, accumulate(map(len, sizes), initial=0)):
            module, names = resident.modules[step.part], program.parts[step.part].binary.sizes
            places = Places(
                [*map(address, step.arrays), self._numbers.address + 8 * start],
                address(step.workspace),
                resident.packed[step].address if step in resident.packed else 0,
                resident.status.address,
            )
            plan = module.plan.at({size.name: n for size, n in zip(names, own)})
            self._steps.append((module, plan.compute, places))
        self._graph = Graph(context, self._enqueue)
        call("cuStreamSynchronize", context.stream)

    def _enqueue(self, stream: int, after_step: Callable[[], object] = tuple) -> None:
        clear_status(self.status, stream)
        after_step()
        for module, launches, places in self._steps:
            module.launch(launches, places, stream)
            after_step()

    def replay(self, stream: int) -> None:
        self._graph.replay(stream)

    def time_steps(self, stream: int) -> list[float]:
        events = []

        def mark() -> None:
            events.append(call("cuEventCreate", 0))
            call("cuEventRecord", events[-1], stream)

        try:
            self._enqueue(stream, mark)
            call("cuEventSynchronize", events[-1])
            return [call("cuEventElapsedTime", *pair) / 1e3 for pair in pairwise(events)]
        finally:
            for event in events:
                call("cuEventDestroy", event)
