"""A workload: an immutable graph of stages, known by a hash of its content."""

from __future__ import annotations

import functools
import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from math import prod
from typing import Any, Protocol, runtime_checkable

from tunesmith.errors import WorkloadError
from tunesmith.ir.dtypes import teach_numpy
from tunesmith.ir.expr import Buffer, Expr, Load, Op, Param, Size, walk
from tunesmith.ir.index import as_index
from tunesmith.ir.operators import OPERATORS
from tunesmith.ir.products import with_fused_products
from tunesmith.ir.ranges import with_masked_dividends
from tunesmith.ir.repeats import (
    Repeat,
    bracketed,
    marks_by_repeat,
    normalized_in,
    reads_of,
    repeats_of,
    runs_at,
)
from tunesmith.ir.resizing import resized
from tunesmith.ir.scans import inner_reduction
from tunesmith.ir.serial import Graph, decode, encode
from tunesmith.ir.sparse import choices, sparsity
from tunesmith.ir.stage import Definition, Stage
from tunesmith.ir.validate import MAX_SIZES, check_name, check_stage_count, checked_sizes

_FORMAT = 1


@runtime_checkable
class TensorLike(Protocol):
    """What a workload needs of a `te` tensor: its buffer, and what computes it if anything."""

    @property
    def buffer(self) -> Buffer: ...

    @property
    def definition(self) -> Definition | None: ...


class Workload:
    """A computation to tune.

    The listed placeholders are the inputs and the listed computed tensors the outputs, each in
    list order. Workloads are equal if their keys are, and a key ignores every name.
    """

    __slots__ = (
        "flops",
        "inputs",
        "key",
        "name",
        "normalized",
        "outputs",
        "repeats",
        "scans",
        "sizes",
        "stages",
        "stored",
    )

    def __init__(self, tensors: Sequence[TensorLike], name: str = "workload") -> None:
        if not isinstance(tensors, list | tuple):
            raise WorkloadError("a workload takes a list of tensors: its inputs and its outputs")
        for tensor in tensors:
            if not isinstance(tensor, TensorLike):
                raise WorkloadError(
                    "a workload lists tensors from te.placeholder, te.scalar and te.compute, "
                    f"not a {type(tensor).__name__}"
                )
        inputs = tuple(tensor.buffer for tensor in tensors if not tensor.definition)
        outputs = tuple(tensor.buffer for tensor in tensors if tensor.definition)
        self._define(name, inputs, outputs, _needed(tensor.definition for tensor in tensors))

    def _define(
        self,
        name: str,
        inputs: tuple[Buffer, ...],
        outputs: tuple[Buffer, ...],
        stages: tuple[Stage, ...],
        around: tuple[Repeat, ...] = (),  # those whose counters are among its inputs
    ) -> None:
        self.name = check_name(name)
        _check_listed(inputs, outputs)
        self.inputs, self.outputs = inputs, outputs
        self.stages = _in_order(inputs, outputs, stages)
        self.sizes = _distinct(Graph(inputs, outputs, self.stages).sizes())
        self.repeats = repeats = repeats_of(self.stages, outputs)
        # What a schedule must leave whole in memory, as it is laid out here
        self.stored = frozenset(outputs).union(*(c for each in repeats for c in each.carries))
        normal = with_masked_dividends(
            [normalized_in(stage, repeats + around) for stage in self.stages]
        )
        self.normalized = with_fused_products(normal)
        self.scans = tuple(place for place, stage in enumerate(self.stages) if stage.scan)
        self.flops = sum(_flops(stage) * runs_at(n, repeats) for n, stage in enumerate(self.stages))
        content = encode(Graph(inputs, outputs, self.stages), names=False)
        text = json.dumps(content, sort_keys=True, separators=(",", ":"))
        self.key = hashlib.sha256(text.encode()).hexdigest()[:32]

    def part(self, start: int, end: int) -> Workload:
        """The workload of the stages between two positions, with what they get and pass on."""

        def read(stages: Sequence[Stage]) -> list[Buffer]:
            nodes = walk(value for stage in stages for value in stage.values)
            return list(dict.fromkeys(node.buffer for node in nodes if isinstance(node, Load)))

        stages, wanted = self.stages[start:end], {*read(self.stages[end:]), *self.outputs}
        made = [output for stage in stages for output in stage.outputs]
        inputs = tuple(buffer for buffer in read(stages) if buffer not in made)
        part = Workload.__new__(Workload)
        part._define(
            self.name, inputs, tuple(filter(wanted.__contains__, made)), stages, self.repeats
        )
        return part

    def at(self, sizes: Mapping[str, int]) -> Workload:
        """The workload with fixed shapes that this one is when its sizes have these values."""
        return self._resized(sizes, fixed=True)

    def up_to(self, sizes: Mapping[str, int]) -> Workload:
        """This workload for sizes up to these values. A size that is at most 1 is fixed at 1."""
        return self._resized(sizes, fixed=False)

    def _resized(self, sizes: Mapping[str, int], fixed: bool) -> Workload:
        values = checked_sizes(self.sizes, sizes, least=1).values()
        new = {
            size: as_index(n if fixed or n <= max(size.low, 1) else Size(size.name, size.low, n))
            for size, n in zip(self.sizes, values)
        }
        other = Workload.__new__(Workload)
        other._define(self.name, *resized(Graph(self.inputs, self.outputs, self.stages), new))
        return other

    def as_json(self) -> dict[str, Any]:
        """The whole workload as strict JSON data."""
        graph = Graph(self.inputs, self.outputs, self.stages)
        return {"format": _FORMAT, "name": self.name, **encode(graph, names=True)}

    @classmethod
    def from_json(cls, data: object) -> Workload:
        """The workload that `as_json` gave. Anything else raises `WorkloadError`."""
        if not isinstance(data, dict) or data.get("format") != _FORMAT:
            raise WorkloadError(f"malformed workload: expected an object of format {_FORMAT}")
        graph = decode({field: data[field] for field in data if field not in ("format", "name")})
        workload = cls.__new__(cls)
        workload._define(data.get("name", ""), *graph)
        teach_numpy(buffer.dtype for buffer in workload.inputs + workload.outputs)
        return workload

    def __reduce__(self) -> tuple[Callable[[str], Workload], tuple[str]]:
        return _from_text, (json.dumps(self.as_json()),)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Workload) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        def show(buffers: tuple[Buffer, ...]) -> str:
            return ", ".join(f"{item.name}: {item.dtype}{list(item.shape)}" for item in buffers)

        return f"<Workload {self.name}({show(self.inputs)}) -> {show(self.outputs)}>"


@functools.lru_cache(maxsize=8)
def _from_text(text: str) -> Workload:
    """A worker gets the same workload with every job, and proves its bounds only once."""
    return Workload.from_json(json.loads(text))


def _needed(definitions: Iterable[Definition | None]) -> tuple[Stage, ...]:
    """The stages of some definitions, and of all that those read."""
    found: set[Stage] = set()
    pending = list(filter(None, definitions))
    while pending:
        definition = pending.pop()
        if definition.stage not in found:
            found.add(definition.stage)
            check_stage_count(len(found))
            pending += definition.reads
    return tuple(found)


def _distinct(sizes: tuple[Size, ...]) -> tuple[Size, ...]:
    if len(sizes) > MAX_SIZES:
        raise WorkloadError(f"the workload has more than the limit of {MAX_SIZES} sizes")
    for name, count in Counter(size.name for size in sizes).items():
        if count > 1:
            raise WorkloadError(f"{count} sizes with different bounds are named {name!r}")
    return sizes


def _check_listed(inputs: tuple[Buffer, ...], outputs: tuple[Buffer, ...]) -> None:
    if not outputs:
        raise WorkloadError("a workload needs an output: list at least one computed tensor")
    seen = set()
    for buffer in inputs + outputs:
        if buffer in seen:
            raise WorkloadError(f"{buffer.name} is listed twice")
        seen.add(buffer)


def _in_order(
    inputs: tuple[Buffer, ...], outputs: tuple[Buffer, ...], stages: tuple[Stage, ...]
) -> tuple[Stage, ...]:
    """The stages that the outputs need, depth first: by the outputs' order, then the reads'."""
    producers = {output: stage for stage in stages for output in stage.outputs}
    given, marks = set(inputs), marks_by_repeat(stages)
    done: dict[Stage, None] = {}
    stack = [(producers[output], False) for output in reversed(outputs)]
    while stack:
        stage, ready = stack.pop()
        if ready:
            done[stage] = None
        elif stage not in done:
            stack.append((stage, True))
            reads = reads_of(stage)
            if stage.mark and stage.mark.role == "leave":  # It needs all of its repeat.
                reads = [buffer for each in marks[stage.mark.rounds] for buffer in reads_of(each)]
            for buffer in reversed(reads):
                if buffer in stage.outputs:
                    continue
                if buffer in producers:
                    stack.append((producers[buffer], False))
                elif buffer not in given:
                    raise WorkloadError(
                        f"{stage.name} reads the placeholder {buffer.name}, which is not listed"
                    )
    return tuple(bracketed(list(done), marks))


def _flops(stage: Stage) -> int:
    if inner := inner_reduction(stage):
        results = _operations(stage.values[: len(stage.outputs)])
        return _flops(inner) + results * prod(axis.extent for axis in stage.axes)
    share, values = sparsity(stage).share, stage.values
    if stage.reducer and share < 1:  # Limits are worked out once, and not for each term.
        *_, (_, values) = choices(values, stage.reducer.identity)
    per_point = _operations(values)
    if stage.reducer:
        per_point += max(1, _operations(stage.reducer.combine))
    points = prod(axis.extent for axis in stage.axes + stage.reduce_axes)
    return per_point * points // round(1 / share)


def _operations(roots: Iterable[Expr]) -> int:
    """The arithmetic done on data, as opposed to that on axes alone."""
    data: set[Expr] = set()
    for node in walk(roots):
        if isinstance(node, Load | Param) or not data.isdisjoint(node.operands):
            data.add(node)
    return sum(isinstance(node, Op) and OPERATORS[node.name].role == "arithmetic" for node in data)
