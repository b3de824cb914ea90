"""Turns an ONNX graph into ours, node by node."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence

import numpy as np
import onnx
import onnx.inliner
from onnx import helper, numpy_helper

from tunesmith.errors import ModelError, WorkloadError
from tunesmith.ir.dtypes import DTYPES
from tunesmith.model import assumptions
from tunesmith.model.graph import Graph, Node
from tunesmith.model.onnx import operators, reader
from tunesmith.model.onnx.operator import Op, dtype_of
from tunesmith.model.polynomials import Dim, Symbol, substituted
from tunesmith.model.tensors import Tensor, constant, empty, whole

LISTED_NODES = 3  # for each reason to refuse

# What a malformed node makes an operator's function raise.
_FAULTS = (ModelError, WorkloadError, ArithmeticError, LookupError, TypeError, ValueError)


def import_graph(source: str | os.PathLike[str] | onnx.ModelProto) -> Graph:
    """The graph of a model, or a `ModelError` that lists all that keeps it from running."""
    parts = reader.read(source)
    learnt: dict[Symbol, Dim] = {}
    while True:
        assumed = assumptions.Assumptions()
        token = assumptions.current.set(assumed)
        try:
            importer = _Importer(parts, learnt)
        finally:
            assumptions.current.reset(token)
        if not (lessons := assumed.lessons()):
            break
        learnt = lessons | {size: substituted(dim, lessons) for size, dim in learnt.items()}
    if importer.problems:
        raise ModelError(f"{parts.name} cannot be run:\n" + "\n".join(_listed(importer.problems)))
    return Graph(parts.name, importer.inputs, importer.outputs, importer.names, list(assumed.equal))


def _listed(problems: Mapping[tuple[str, str], list[str]]) -> Iterator[str]:
    for (what, reason), names in problems.items():
        more = f" and {len(names) - LISTED_NODES} more" * (len(names) > LISTED_NODES)
        yield f"  {what} ({', '.join(map(repr, names[:LISTED_NODES]))}{more}): {reason}"


class _Importer:
    """One pass over a model. It goes on past a refused node, to find the others."""

    def __init__(self, parts: reader.Parts, learnt: Mapping[Symbol, Dim]) -> None:
        graph = parts.structure.graph
        self.problems: dict[tuple[str, str], list[str]] = {}
        self.inputs: dict[str, Node] = {}
        self.names: dict[str, Dim] = {}
        values = {name: constant(array) for name, array in parts.weights.items()}
        for value in graph.input:
            if value.name not in values:
                try:
                    node = self.inputs[value.name] = _input(value, learnt, self.names)
                except (ModelError, KeyError) as error:
                    self._refuse("input", value.name, error)
                    continue
                values[value.name] = (
                    empty(node.shape, node.dtype) if 0 in node.shape else whole(node)
                )
        names = [output.name for output in graph.output]
        self._run(graph.node, values, names, reader.opsets(parts.structure), None)
        self.outputs: list[tuple[str, Node]] = []
        for name in names:
            if name in values and values[name].dtype in DTYPES:
                self.outputs.append((name, values[name].stored()))
            elif not self.problems:
                self._refuse("output", name, "nothing computes it in a supported type")

    def _refuse(self, what: str, name: str, reason: object) -> None:
        self.problems.setdefault((what, str(reason)), []).append(name)

    def _run(
        self,
        nodes: Sequence[onnx.NodeProto],
        values: MutableMapping[str, Tensor],
        outputs: Iterable[str],
        opsets: Mapping[str, int],
        caller: Op | None,
    ) -> None:
        uses = Counter([*outputs, *(name for node in nodes for name in node.input)])
        producers: dict[str, Op] = {}
        for node in nodes:
            opset = opsets.get(reader.domain_of(node), 1)
            op = Op(
                node,
                opset,
                [values.get(name) for name in node.input],
                [producers.get(name) for name in node.input],
                [uses[name] == 1 for name in node.input],
            )
            try:
                _require_known(node, opset)
                if any(name and name not in values for name in node.input):
                    continue  # What it reads has been refused.
                results = self._results(op, values, opsets)
            except _FAULTS as error:
                if caller:
                    raise ModelError(f"its definition uses {op.kind}, and {error}") from None
                kind = ".".join(filter(None, [node.domain, op.kind]))
                self._refuse(kind, node.name or next(iter(node.output), ""), error)
                continue
            for name, result in zip(node.output, results):
                if name and result:
                    values[name], producers[name] = result, op
                    _label(result.node, op.kind)

    def _results(
        self, op: Op, values: Mapping[str, Tensor], opsets: Mapping[str, int]
    ) -> Sequence[Tensor | None]:
        key = reader.domain_of(op.proto), op.kind
        if key == ("", "If"):
            return self._branch(op, values, opsets)
        if key not in operators.OPERATORS:
            body = _definition(op, opsets)
            inner = {name: tensor for name, tensor in zip(op.proto.input, op.inputs) if tensor}
            self._run(body.graph.node, inner, op.proto.output, reader.opsets(body), op)
            return [inner.get(name) for name in op.proto.output]
        for tensor in op.given:
            if tensor.dtype not in DTYPES and op.kind != "DequantizeLinear":
                raise ModelError(f"the type {tensor.dtype} is not supported")
        results = operators.OPERATORS[key](op)
        results = [results] if isinstance(results, Tensor) else results
        if unknown := [each.name for each in op.proto.attribute if each.name not in op.seen]:
            raise ModelError(f"its attribute {unknown[0]} is not supported")
        for place in filter(op.wants, range(len(op.proto.output))):
            if place >= len(results) or not results[place]:
                raise ModelError(f"its output {place} is not supported")
        return results

    def _branch(
        self, op: Op, values: Mapping[str, Tensor], opsets: Mapping[str, int]
    ) -> list[Tensor]:
        if not op[0].is_constant:
            raise ModelError("its condition must follow from constants")
        graph = op.attribute("then_branch" if op.fixed(0)[0] else "else_branch")
        inner = {t.name: constant(numpy_helper.to_array(t)) for t in graph.initializer}
        inner, names = {**values, **inner}, [output.name for output in graph.output]
        self._run(graph.node, inner, names, opsets, op)
        return [inner[name] for name in names]


def _input(value: onnx.ValueInfoProto, learnt: Mapping[Symbol, Dim], names: dict[str, Dim]) -> Node:
    """It adds its named dimensions to `names`."""
    if not value.type.HasField("tensor_type"):
        raise ModelError(f"a {value.type.WhichOneof('value')} is not supported")
    kind = value.type.tensor_type
    shape: list[Dim] = []
    for axis, dim in enumerate(kind.shape.dim):
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            shape.append(dim.dim_value)
        else:
            name = dim.dim_param or f"{value.name}[{axis}]"
            shape.append(names.setdefault(name, substituted(Symbol(name).poly, learnt)))
    return Node(tuple(shape), dtype_of(kind.elem_type), label="input")


def _require_known(node: onnx.NodeProto, opset: int) -> None:
    key = domain, name = reader.domain_of(node), node.op_type
    if key not in operators.OPERATORS and key != ("", "If"):
        schema = onnx.defs.has(name, opset, domain) and onnx.defs.get_schema(name, opset, domain)
        if not (schema and (schema.has_function or schema.has_context_dependent_function)):  # type: ignore[attr-defined]
            raise ModelError("this operator is not supported")


def _definition(op: Op, opsets: Mapping[str, int]) -> onnx.ModelProto:
    """The nodes by which ONNX defines an operator, for the types and the ranks of its inputs."""
    inputs = {
        name: helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype)),
            [dim if isinstance(dim, int) else str(dim) for dim in tensor.shape],
        )
        for name, tensor in zip(op.proto.input, op.inputs)
        if tensor
    }
    outputs = [helper.make_empty_tensor_value_info(name) for name in op.proto.output if name]
    model = helper.make_model(
        helper.make_graph([op.proto], "call", list(inputs.values()), outputs),
        opset_imports=[helper.make_opsetid(*pair) for pair in opsets.items()],
    )
    try:
        model = onnx.inliner.inline_selected_functions(
            model, [(op.proto.domain, op.kind)], inline_schema_functions=True
        )
    except (RuntimeError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as e:
        raise ModelError(" ".join(str(e).split())) from None
    if any(node.op_type == op.kind for node in model.graph.node):
        raise ModelError("this operator is not supported with these inputs and attributes")
    return model


def _label(node: Node, label: str) -> None:
    pending = [node]
    while pending:
        if not (node := pending.pop()).label:
            node.label = label
            pending += node.sources
