"""From a graph to the list of layers that computes it."""

from __future__ import annotations

from dataclasses import dataclass

from tunesmith.errors import ModelError, WorkloadError
from tunesmith.model.graph import Alias, Call, Compute, Graph, Node, in_order, owner
from tunesmith.model.grouping import groups_of
from tunesmith.model.inlining import inline
from tunesmith.model.layout import copy_of, lay_out
from tunesmith.model.polynomials import Dim
from tunesmith.model.workloads import Layer, layer_of


@dataclass(frozen=True, slots=True)
class Plan:
    layers: list[Layer]  # in the order in which they run
    inputs: dict[str, Node]
    outputs: list[tuple[str, Node]]  # each with the shape that callers see
    written: list[Node]  # for each output, the node that fills its memory
    names: dict[str, Dim]
    equal: list[tuple[Dim, Dim]]


def plan(graph: Graph) -> Plan:
    """It changes the graph's nodes."""
    outputs = [node for _, node in graph.outputs]
    inline(in_order(outputs))
    lay_out(in_order(outputs))
    written: dict[Node, None] = {}
    for output in outputs:
        node = owner(output)
        if 0 in output.shape:
            node = Node(output.shape, output.dtype)
        elif node in written or not isinstance(node, Compute | Call):
            node = copy_of(Alias((output.elements,), output.dtype, node))
            node.label = "Identity"
        written[node] = None
    layers = []
    for group in groups_of(in_order(written), written):
        try:
            layers.append(layer_of(group))
        except WorkloadError as error:
            labels = dict.fromkeys(word for node in group.nodes for word in node.label.split())
            raise ModelError(
                f"{graph.name} cannot be run:\n  {', '.join(labels)}: {error}"
            ) from None
    return Plan(layers, graph.inputs, graph.outputs, list(written), graph.names, graph.equal)
