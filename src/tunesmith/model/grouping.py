"""Cuts a graph into the groups of nodes that each become one workload."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from tunesmith.model.graph import Call, Compute, Node, owner, readers_of
from tunesmith.model.patterns import (
    Readers,
    factors_of,
    is_elementwise,
    is_layer,
    layer_finished_by,
)
from tunesmith.model.polynomials import nonnegative

# Larger workloads fuse little more, take longer to schedule, and are less often equal.
MAX_NODES = 12
MAX_PRODUCTS = 2  # as attention has


@dataclass(eq=False)
class Group:
    nodes: list[Node]  # each before its readers
    outputs: list[Node]
    layer: Node | None = None
    products: int = 0


def groups_of(nodes: list[Node], outputs: Collection[Node]) -> list[Group]:
    """The groups, in an order in which they can run.

    Going back from the outputs, a node joins the group that all its readers are in.
    """
    readers, groups = readers_of(nodes), []
    homes: dict[Node, Group] = {}
    scored: set[Node] = set()  # what comes of a product of activations, before the next layer
    for node in nodes:
        if not is_layer(node) and (factors_of(node) or not scored.isdisjoint(node.sources)):
            scored.add(node)
    for node in reversed(nodes):
        if not isinstance(node, Compute | Call):
            continue
        group, *others = {homes.get(reader) for reader in readers[node]} or {None}
        if group and not others and node not in outputs and _joins(node, group, readers, scored):
            group.nodes.insert(0, node)
        else:
            layer = node if is_layer(node) else layer_finished_by(node, readers)
            groups.append(group := Group([node], [node], layer))
        group.products += bool(factors_of(node))
        homes[node] = group
    return _with_scalars_together(groups[::-1])


def _joins(node: Node, group: Group, readers: Readers, scored: Collection[Node]) -> bool:
    if group.layer:
        return node is group.layer or (list(readers[node]) == [group.layer] and _pads(node))
    if is_layer(node) or layer_finished_by(node, readers):
        return False
    if group.products and node not in scored:  # such as a mask, which all heads would make again
        return False
    return len(group.nodes) < MAX_NODES and group.products < MAX_PRODUCTS


def _pads(node: Node) -> bool:
    if not is_elementwise(node):
        return False
    images = [source for source in node.sources if source.shape]
    return (
        len(images) == 1
        and nonnegative(node.elements - images[0].elements)
        and (node.elements != images[0].elements)
    )


def _with_scalars_together(groups: list[Group]) -> list[Group]:
    """Statistics of a whole tensor then share a pass through it."""

    def is_scalar(group: Group) -> bool:
        return not group.layer and not any(output.shape for output in group.outputs)

    def takes(last: Group, group: Group) -> bool:
        """A kernel cannot read its own output through an alias."""
        aliased = {owner(s) for node in group.nodes for s in node.sources if s is not owner(s)}
        return len(last.nodes) < MAX_NODES and aliased.isdisjoint(last.outputs)

    joined: list[Group] = []
    for group in groups:
        last = joined[-1] if joined else None
        if last and is_scalar(last) and is_scalar(group) and takes(last, group):
            last.nodes += group.nodes
            last.outputs += group.outputs
        else:
            joined.append(group)
    return joined
