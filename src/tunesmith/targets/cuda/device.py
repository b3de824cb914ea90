"""A GPU as the run worker uses it: copies of arrays, and kernels timed by events around graphs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from tunesmith.backend import Call
from tunesmith.ir.operators import Array
from tunesmith.runtime.binary import Binary
from tunesmith.target import Target
from tunesmith.targets.cuda import driver
from tunesmith.targets.cuda.context import Context, Memory, context_of, download, new_stream, upload
from tunesmith.targets.cuda.driver import api, call
from tunesmith.targets.cuda.places import Places
from tunesmith.targets.cuda.program import Program, clear_status, read_status
from tunesmith.targets.cuda.target import device_number, require_device

# A graph holds a power of two of calls, up to this many, so that few graphs need be made.
MOST_REPEATS = 128

# An idle GPU notes the first event before the graph has reached it. So an untimed replay goes
# ahead, unless a call is so long that those microseconds do not matter.
LEAD_IN_BELOW_SECONDS = 5e-3

# So many times the L2 cache is written to empty it.
EVICTION_RATIO = 4


class Device:
    """One device. All its work goes on one stream."""

    def __init__(self, target: Target, cold: bool) -> None:
        require_device(target, device_number(target))
        self.context = context_of(device_number(target))
        self.stream = self.context.stream
        with self.context:
            self.status = Memory(self.context, 4)
            self._events = [call("cuEventCreate", 0) for _ in range(2)]
            for event in self._events:
                self.context.at_end_of(self, call, "cuEventDestroy", event)
            self._filler_bytes = (
                cold * EVICTION_RATIO * driver.describe(self.context.number).l2_bytes
            )
            self._filler = Memory(self.context, self._filler_bytes)

    def mirror(self, memory: Array) -> _Mirror:
        return _Mirror(self.context, memory)

    def load(self, binary: Binary) -> _Loaded:
        with self.context:
            return _Loaded(self, Program(self.context, binary), binary.values)

    def seconds(self, enqueue: Callable[[], object]) -> float:
        """How long the GPU takes over the work that `enqueue` gives it."""
        start, end = self._events
        call("cuEventRecord", start, self.stream)
        enqueue()
        call("cuEventRecord", end, self.stream)
        call("cuEventSynchronize", end)
        return float(call("cuEventElapsedTime", start, end)) / 1e3

    def evict(self) -> None:
        call("cuMemsetD8Async", self._filler.address, 0, self._filler_bytes, self.stream)


class _Mirror:
    def __init__(self, context: Context, host: Array) -> None:
        self._context, self._host = context, host
        with context:
            self._memory = Memory(context, host.nbytes)
        self.address = self._memory.address

    def push(self) -> None:
        with self._context:
            upload(self.address, self._host, self._context.stream)
            call("cuStreamSynchronize", self._context.stream)

    def pull(self, start: int, stop: int) -> None:
        with self._context:
            download(self._host[start:stop], self.address + start, self._context.stream)


class _Loaded:
    def __init__(self, gpu: Device, program: Program, sizes: tuple[int, ...]) -> None:
        self._gpu, self._program = gpu, program
        self._sizes = [_Mirror(gpu.context, np.array(sizes, np.int64))] if sizes else []
        for mirror in self._sizes:
            mirror.push()
        self._graphs: dict[tuple[Call, int], Graph] = {}
        self._latest = 0.0  # seconds per call

    def pack(self, where: Call) -> int:
        places, stream = self._places(where), self._gpu.stream
        with self._gpu.context:
            clear_status(places, stream)
            self._program.launch(self._program.plan.pack, places, stream)
            return read_status(places, stream)

    def run(self, where: Call) -> tuple[int, float]:
        gpu, places = self._gpu, self._places(where)
        with gpu.context:
            clear_status(places, gpu.stream)
            self._latest = gpu.seconds(lambda: self._compute(places, 1, gpu.stream))
            return read_status(places, gpu.stream), self._latest

    def burst(self, where: Call, repeats: int) -> float:
        repeats = min(1 << (repeats - 1).bit_length(), MOST_REPEATS)
        with self._gpu.context:
            graph = self._graph(where, repeats)
            if self._latest < LEAD_IN_BELOW_SECONDS:
                graph.replay()
            self._latest = self._gpu.seconds(graph.replay) / repeats
        return self._latest

    def cold(self, where: Call, regions: Iterable[tuple[int, int]]) -> float:
        with self._gpu.context:
            graph = self._graph(where, 1)
            self._gpu.evict()  # This serves as the lead-in too.
            return self._gpu.seconds(graph.replay)

    def _places(self, where: Call) -> Places:
        arrays = (*where.arrays, *(mirror.address for mirror in self._sizes))
        return Places(arrays, where.workspace, where.packed, self._gpu.status.address)

    def _compute(self, places: Places, repeats: int, stream: int) -> None:
        self._program.launch(self._program.plan.compute * repeats, places, stream)

    def _graph(self, where: Call, repeats: int) -> Graph:
        if (where, repeats) not in self._graphs:
            places = self._places(where)
            graph = Graph(self._gpu.context, partial(self._compute, places, repeats))
            self._graphs[where, repeats] = graph
        return self._graphs[where, repeats]


class Graph:
    """The work that `enqueue` puts on the stream that it is given, ready to be replayed."""

    def __init__(self, context: Context, enqueue: Callable[[int], object]) -> None:
        self._stream = context.stream
        mode = api().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        stream = new_stream()  # Other threads use the context's, and their work would be captured.
        try:
            call("cuStreamBeginCapture", stream, mode)
            enqueue(stream)
        finally:
            status, graph = api().cuStreamEndCapture(stream)
            call("cuStreamDestroy", stream)
        driver.require_success("cuStreamEndCapture", status)
        self._handle: Any = call("cuGraphInstantiate", graph, 0)
        context.at_end_of(self, call, "cuGraphExecDestroy", self._handle)
        call("cuGraphDestroy", graph)
        call("cuGraphUpload", self._handle, self._stream)

    def replay(self, stream: int | None = None) -> None:
        call("cuGraphLaunch", self._handle, self._stream if stream is None else stream)
