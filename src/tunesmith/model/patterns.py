"""What kind of work a node does, told from its accesses and not from its operator's name."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TypeGuard

from tunesmith.model.graph import Call, Compute, Constant, Node, Read, axes_in

Readers = Mapping[Node, Collection[Node]]


def is_elementwise(node: Node) -> TypeGuard[Compute]:
    return isinstance(node, Compute) and not node.reducer


def factors_of(node: Node) -> list[Read]:
    """If it is a sum of products, the reads that change from term to term."""
    if not isinstance(node, Compute) or node.reducer != "sum":
        return []
    reads = node.reads
    moving = [read for read in reads if not axes_in(read).isdisjoint(node.taps)]
    shared = any(not axes_in(read).issuperset(node.axes) for read in moving)
    windowed = any(isinstance(read.source, Constant) for read in moving)
    linear = all(read.dims is not None for read in reads)
    return moving if len(moving) > 1 and linear and (shared or windowed) else []


def weights_of(node: Node) -> Read | None:
    """The constant factor of a dense or a convolutional layer."""
    return next((read for read in factors_of(node) if isinstance(read.source, Constant)), None)


def is_layer(node: Node) -> bool:
    """Whether it is a kernel's main work, which only a prologue and an epilogue may join."""
    return isinstance(node, Call) or weights_of(node) is not None


def layer_finished_by(node: Node, readers: Readers) -> Node | None:
    """The layer whose epilogue a node can be."""
    if not is_elementwise(node):
        return None
    sources = [read.source for read in node.reads if read.dims is not None]
    for source in sources:
        alone = len(readers[source]) == 1 and sources.count(source) == 1
        if alone and source.elements == node.elements and is_layer(source):
            return source
    return None
