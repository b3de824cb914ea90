"""A workload's JSON form: a table of buffers, and for each stage a flat table of nodes.

A node refers to earlier rows of its table, so a shared sub-expression is written once.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from tunesmith.errors import WorkloadError
from tunesmith.ir.dtypes import DTYPES, is_float
from tunesmith.ir.expr import Buffer, Const, Expr, Load, Op, Param, Size, Var, walk
from tunesmith.ir.operators import constant
from tunesmith.ir.repeats import copy_stage, counter_stage, reads_of
from tunesmith.ir.scans import as_scan
from tunesmith.ir.sizes import decode_extent, encode_extent, sizes_of
from tunesmith.ir.stage import Mark, Reducer, Rounds, Scan, Stage
from tunesmith.ir.validate import (
    MAX_SIZED,
    MAX_SIZES,
    check_buffer,
    check_size,
    check_stage,
    check_stage_count,
    shown,
)

T = TypeVar("T")
Json = dict[str, Any]


class Graph(NamedTuple):
    """What a workload computes. Stages come after those that they read."""

    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    stages: tuple[Stage, ...]

    def sizes(self) -> tuple[Size, ...]:
        """Those in its shapes, and then those that only its expressions use."""
        axes = (axis for stage in self.stages for axis in stage.axes + stage.reduce_axes)
        extents = [*(n for buffer in self.inputs for n in buffer.shape), *(a.extent for a in axes)]
        nodes = walk(value for stage in self.stages for value in stage.values)
        return tuple(dict.fromkeys((*sizes_of(extents), *(n for n in nodes if type(n) is Size))))


def encode(graph: Graph, *, names: bool) -> Json:
    """`graph` as strict JSON. Without `names` it is the content that a key stands for."""
    buffers = [*graph.inputs, *(output for stage in graph.stages for output in stage.outputs)]
    numbers = {buffer: number for number, buffer in enumerate(buffers)}
    sizes = graph.sizes()
    table = [[*[size.name] * names, size.low, size.high] for size in sizes]
    return {
        **({"sizes": table} if table else {}),
        "buffers": [_encode_buffer(buffer, sizes, names) for buffer in buffers],
        "inputs": [numbers[buffer] for buffer in graph.inputs],
        "outputs": [numbers[buffer] for buffer in graph.outputs],
        "stages": [_encode_stage(stage, numbers, sizes, names) for stage in graph.stages],
    }


def _encode_buffer(buffer: Buffer, sizes: Sequence[Size], names: bool) -> Json:
    optional = {"name": names and buffer.name, "constant": buffer.constant, "scalar": buffer.scalar}
    present = {field: value for field, value in optional.items() if value}
    return {
        **present,
        "shape": [encode_extent(n, sizes) for n in buffer.shape],
        "dtype": buffer.dtype,
    }


def _encode_stage(
    stage: Stage, buffers: dict[Buffer, int], sizes: Sequence[Size], names: bool
) -> Json:
    if stage.mark:
        return _encode_mark(stage, buffers)
    axes = stage.axes + stage.reduce_axes
    roots: dict[str, tuple[Expr, ...]] = {"values": stage.values}
    if reducer := stage.scan.reducer if stage.scan else stage.reducer:
        roots |= {"identity": reducer.identity, "combine": reducer.combine}
    nodes = walk(root for part in roots.values() for root in part)
    rows = {node: row for row, node in enumerate(nodes)}

    def encode_node(node: Expr) -> list[Any]:
        operands = [rows[operand] for operand in node.operands]
        match node:
            case Var():
                return ["axis", axes.index(node)]
            case Size():
                return ["size", sizes.index(node)]
            case Const(value, dtype):
                return ["const", dtype, value if math.isfinite(value) else str(value)]
            case Param(position, dtype):
                return ["param", dtype, position]
            case Load(buffer):
                return ["load", buffers[buffer], *operands]
        assert isinstance(node, Op)
        return [node.name, node.dtype, *operands]

    data: Json = {"name": stage.name, "axes": [axis.name for axis in axes]} if names else {}
    data["outputs"] = [buffers[output] for output in stage.outputs]
    if stage.reduce_axes:
        data["reduce"] = [encode_extent(axis.extent, sizes) for axis in stage.reduce_axes]
    if stage.scan:
        data["scan"] = True
    data["nodes"] = [encode_node(node) for node in rows]
    return data | {field: [rows[root] for root in part] for field, part in roots.items()}


def _encode_mark(stage: Stage, buffers: dict[Buffer, int]) -> Json:
    assert stage.mark
    given = [buffers[source] for source in reads_of(stage)] or [stage.mark.rounds.count]
    return {"outputs": [buffers[stage.outputs[0]]], "mark": [stage.mark.role, *given]}


def decode(data: object) -> Graph:
    """The graph that `encode` wrote with names. Anything else raises `WorkloadError`."""
    fields = _fields(data, "buffers inputs outputs stages", optional="sizes")
    sizes = _decode_sizes(fields.get("sizes", []))
    check_stage_count(len(_typed(fields["stages"], list)))
    buffers = [_decode_buffer(item, sizes) for item in _typed(fields["buffers"], list)]
    inputs = _pick(buffers, fields["inputs"])
    marks = _Marks(buffers)
    stages = tuple(
        marks.decode(item) or _decode_stage(item, buffers, sizes) for item in fields["stages"]
    )
    if marks.open:
        raise _malformed("the end of each repeat", len(marks.open))
    defined = [*inputs, *(output for stage in stages for output in stage.outputs)]
    if defined != buffers:
        raise _malformed("the inputs, then each stage's outputs", [item.name for item in buffers])
    return Graph(inputs, _pick(buffers, fields["outputs"]), stages)


def _decode_sizes(data: object) -> tuple[Size, ...]:
    """The sizes of a table whose rows are a name, a least and a greatest value."""
    rows = [_typed(row, list) for row in _typed(data, list)]
    if len(rows) > MAX_SIZES or any(len(row) != 3 for row in rows):
        raise _malformed(f"up to {MAX_SIZES} sizes, each a name and two bounds", data)
    return tuple(check_size(Size(_typed(row[0], str), *_integers(row[1:]))) for row in rows)


def _decode_extents(data: object, sizes: Sequence[Size]) -> tuple[int, ...]:
    """A list of what `encode_extent` wrote."""
    try:
        return tuple(decode_extent(n, sizes, MAX_SIZED) for n in _typed(data, list))
    except (ValueError, RecursionError):
        raise _malformed("64-bit integers, or expressions of sizes", data) from None


class _Marks:
    """Reads the marks of repeats, which nest like brackets."""

    def __init__(self, buffers: list[Buffer]) -> None:
        self.buffers = buffers
        self.open: list[tuple[Rounds, list[Buffer], list[Buffer]]] = []  # state taken in, given out
        self.previous = ""  # the role of the stage before

    def decode(self, data: object) -> Stage | None:
        previous, self.previous = self.previous, ""
        if not isinstance(data, dict) or "mark" not in data:
            return None
        fields = _fields(data, "outputs mark")
        outputs = _pick(self.buffers, fields["outputs"])
        match outputs, fields["mark"]:
            case [Buffer(name, (), "int64", False, False)], ["count", int(count)] if count > 1:
                self.open.append((rounds := Rounds(count), [], []))
                self.previous = "count"
                return replace(counter_stage(rounds, name), outputs=outputs)
            case [Buffer(constant=False, scalar=False) as copy], [
                "enter" | "leave" as role,
                at,
            ] if self.open:
                (source,) = _pick(self.buffers[: fields["outputs"][0]], [at])
                rounds, entered, left = self.open[-1]
                own = entered if role == "enter" else left
                fits = (
                    previous in ("count", "enter") if own is entered else len(left) < len(entered)
                )
                alike = (source, copy, *entered[len(left) : len(left) + (own is left)])
                if fits and len({(each.shape, each.dtype) for each in alike}) == 1:
                    own.append(copy)
                    self.previous, self.open = (
                        role,
                        self.open[: None if entered[len(left) :] else -1],
                    )
                    return copy_stage(source, copy, Mark(rounds, role, len(own) - 1))
        raise _malformed("a mark of a repeat", fields["mark"])


def _decode_buffer(data: object, sizes: Sequence[Size]) -> Buffer:
    fields = _fields(data, "name shape dtype", optional="constant scalar")
    buffer = Buffer(
        _typed(fields["name"], str),
        _decode_extents(fields["shape"], sizes),
        _typed(fields["dtype"], str),
        constant=_typed(fields.get("constant", False), bool),
        scalar=_typed(fields.get("scalar", False), bool),
    )
    check_buffer(buffer)
    return buffer


def _decode_stage(data: object, buffers: list[Buffer], sizes: Sequence[Size]) -> Stage:
    fields = _fields(
        data, "name axes outputs nodes values", optional="reduce identity combine scan"
    )
    outputs = _pick(buffers, fields["outputs"])
    if not outputs:
        raise _malformed("a stage's outputs", [])
    rank, names = len(outputs[0].shape), _typed(fields["axes"], list)
    extents = outputs[0].shape + _decode_extents(fields.get("reduce", []), sizes)
    if len(names) != len(extents):
        raise _malformed(f"the names of {len(extents)} axes", names)
    axes = tuple(Var(_typed(name, str), extent) for name, extent in zip(names, extents))

    # Only buffers before the stage's own may be read, and a scan's own, which rules out cycles.
    is_scan = _typed(fields.get("scan", False), bool)
    readable = buffers[: fields["outputs"][0] + len(outputs) * is_scan]
    nodes: list[Expr] = []
    for row in _typed(fields["nodes"], list):
        nodes.append(_decode_node(row, nodes, axes, readable, sizes))
    reducer = None
    if "identity" in fields or "combine" in fields:
        identity = tuple(_typed(node, Const) for node in _pick(nodes, fields.get("identity")))
        reducer = Reducer(identity, _pick(nodes, fields.get("combine")))
    values = _pick(nodes, fields["values"])
    stage = Stage(_typed(fields["name"], str), axes[:rank], outputs, values, axes[rank:], reducer)
    stage = replace(stage, reducer=None, scan=Scan(reducer)) if is_scan else stage
    check_stage(stage)
    return as_scan(stage, reducer) if is_scan else stage


def _decode_node(
    row: object,
    nodes: list[Expr],
    axes: tuple[Var, ...],
    buffers: list[Buffer],
    sizes: Sequence[Size],
) -> Expr:
    match row:
        case ["size", position]:
            return _pick(sizes, [position])[0]
        case ["axis", position]:
            return _pick(axes, [position])[0]
        case ["load", buffer, *indices]:
            return Load(_pick(buffers, [buffer])[0], _pick(nodes, indices))
        case ["const", str(dtype), value] if dtype in DTYPES:
            return _decode_constant(value, dtype)
        case ["param", str(dtype), position] if dtype in DTYPES:
            return Param(_typed(position, int), dtype)
        case [str(name), str(dtype), *operands] if dtype in DTYPES:
            return Op(name, _pick(nodes, operands), dtype)
    raise _malformed("a node", row)


def _decode_constant(value: object, dtype: str) -> Const:
    if is_float(dtype) and value in ("nan", "inf", "-inf"):
        return Const(float(str(value)), dtype)
    # Other JSON writers drop the ".0" of a whole float, so any number that is exact will do.
    if isinstance(value, float) or (isinstance(value, int) and -(2**63) <= value < 2**64):
        node = constant(value, dtype)
        if node.value == value:
            return node
    raise _malformed(f"a constant of type {dtype}", value)


def _fields(data: object, required: str, optional: str = "") -> Json:
    fields: Json = _typed(data, dict)
    # An unknown field may change the meaning, so it cannot be skipped.
    if not {*required.split()} <= fields.keys() <= {*required.split(), *optional.split()}:
        raise _malformed(f"the fields {', '.join(required.split())}", list(fields))
    return fields


def _pick(table: Sequence[T], references: object) -> tuple[T, ...]:
    numbers = _integers(references)
    if not all(0 <= number < len(table) for number in numbers):
        raise _malformed(f"references below {len(table)}", references)
    return tuple(table[number] for number in numbers)


def _integers(data: object) -> tuple[int, ...]:
    numbers = tuple(_typed(item, int) for item in _typed(data, list))
    if any(number.bit_length() > 63 for number in numbers):
        raise _malformed("64-bit integers", data)
    return numbers


def _typed(value: object, kind: type[T]) -> T:
    if type(value) is not kind:
        raise _malformed(kind.__name__, value)
    return value


def _malformed(expected: str, found: object) -> WorkloadError:
    return WorkloadError(f"malformed workload: expected {expected}, found {shown(found)}")
