"""A model: the workloads that compute it, and how they are joined."""

from __future__ import annotations

import os
from collections import Counter
from typing import TYPE_CHECKING, NamedTuple

from tunesmith.errors import ModelError
from tunesmith.ir.workload import Workload
from tunesmith.measure.worker import collector_paused
from tunesmith.model.graph import Graph, Node
from tunesmith.model.planning import plan

if TYPE_CHECKING:
    import onnx


class Port(NamedTuple):
    """An input or an output. An extent that depends on sizes is given as text."""

    name: str
    shape: tuple[int | str, ...]
    dtype: str


class Model:
    """What `from_onnx` gives, and `tune` and `compile` take.

    `workloads` maps each distinct workload to how often an inference runs it.
    """

    def __init__(self, graph: Graph) -> None:
        self.name = graph.name
        self.inputs = tuple(_port(*pair) for pair in graph.inputs.items())
        self.outputs = tuple(_port(*pair) for pair in graph.outputs)
        self.plan = plan(graph)
        self.workloads: dict[Workload, int] = Counter(layer.workload for layer in self.plan.layers)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{p.name}: {p.dtype}[{', '.join(map(str, p.shape))}]" for p in ports)
            for ports in (self.inputs, self.outputs)
        )
        return f"<Model {self.name}({inputs}) -> {outputs}>"


def _port(name: str, node: Node) -> Port:
    return Port(name, tuple(n if isinstance(n, int) else str(n) for n in node.shape), node.dtype)


def from_onnx(path_or_proto: str | os.PathLike[str] | onnx.ModelProto) -> Model:
    """Imports an ONNX model. Its named dimensions become sizes.

    A file that cannot be read raises `ModelError`, as do operators that cannot be run, which it
    lists with their nodes' names.
    """
    try:
        from tunesmith.model.onnx.importer import import_graph
    except ModuleNotFoundError as error:
        raise ModelError(f"models need {error.name}: pip install 'tunesmith[onnx]'") from None
    with collector_paused():  # Its passes over a growing graph would take quadratic time.
        return Model(import_graph(path_or_proto))
