"""The nodes of a model's graph. Each is an array, and most are one `te` expression."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tunesmith import te
from tunesmith.ir.expr import Const, Expr, rebuilt, walk
from tunesmith.ir.operators import Array
from tunesmith.model.polynomials import Axis, Dim, Poly, axes_of, product, substituted

Shape = tuple[Dim, ...]


@dataclass(eq=False)
class Node:
    """A dense array. By itself it is an input of the model."""

    shape: Shape
    dtype: str
    label: str = field(default="", kw_only=True)  # the operator that it comes from

    @property
    def sources(self) -> list[Node]:
        return []

    @property
    def elements(self) -> Dim:
        return product(self.shape)


@dataclass(eq=False)
class Constant(Node):
    array: Array = field(repr=False)
    is_table: bool = False  # data picks its rows, so it is held as it is, and never packed as well


@dataclass(eq=False)
class Compute(Node):
    """`body` at each point of `axes`, folded over `taps` by the `te` reducer of that name."""

    axes: tuple[Axis, ...]
    body: Expr
    taps: tuple[Axis, ...] = ()
    reducer: str | None = None
    pinned: bool = False  # its axes must keep their order in memory
    known: Array | None = field(default=None, repr=False)  # its elements, if sizes tell them

    @property
    def reads(self) -> list[Read]:
        return [each for each in walk([self.body]) if isinstance(each, Read)]

    @property
    def sources(self) -> list[Node]:
        return list(dict.fromkeys(read.source for read in self.reads))

    @property
    def points(self) -> Dim:
        return product(axis.extent for axis in self.axes + self.taps)


@dataclass(eq=False)
class Alias(Node):
    """The memory of another node, with another shape."""

    source: Node

    @property
    def sources(self) -> list[Node]:
        return [self.source]


@dataclass(eq=False)
class Call(Node):
    """Any `te` stages, such as a scan's, which the graph does not look into."""

    function: Callable[..., te.Tensor]
    operands: list[Node]

    @property
    def sources(self) -> list[Node]:
        return list(dict.fromkeys(self.operands))


@dataclass(frozen=True, slots=True)
class Read(Expr):
    """An element of a node. An index is a polynomial, or else an expression of data."""

    source: Node
    indices: tuple[Expr, ...]

    @property
    def dtype(self) -> str:  # type: ignore[override]
        return self.source.dtype

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.indices

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return Read(self.source, operands)

    @property
    def dims(self) -> list[Dim] | None:
        """The indices, if all are polynomials."""
        dims = [dim for dim in map(as_dim, self.indices) if dim is not None]
        return dims if len(dims) == len(self.indices) else None


@dataclass(slots=True)
class Graph:
    name: str
    inputs: dict[str, Node]
    outputs: list[tuple[str, Node]]
    names: dict[str, Dim]  # each named dimension, in terms of those that nothing else tells
    equal: list[tuple[Dim, Dim]]  # extents that a call's sizes must make equal


def as_expr(dim: Dim) -> Expr:
    return Const(dim, "int64") if isinstance(dim, int) else dim


def as_dim(node: Expr) -> Dim | None:
    if isinstance(node, Const) and node.dtype == "int64":
        return int(node.value)
    return node if isinstance(node, Poly) else None


def polys_in(root: Expr) -> Iterator[Poly]:
    return (node for node in walk([root]) if isinstance(node, Poly))


def axes_in(root: Expr) -> frozenset[Axis]:
    return frozenset().union(*map(axes_of, polys_in(root)))


def rewritten(root: Expr, rule: Callable[[Expr], Expr]) -> Expr:
    """An expression rebuilt from its leaves up, with each node passed through `rule`."""
    done: dict[Expr, Expr] = {}
    for node in walk([root]):
        done[node] = rule(rebuilt(node, done.__getitem__))
    return done[root]


def at(root: Expr, values: Mapping[Any, Dim]) -> Expr:
    """An expression with polynomials in place of some axes."""
    return rewritten(root, lambda x: as_expr(substituted(x, values)) if isinstance(x, Poly) else x)


def in_order(outputs: Iterable[Node]) -> list[Node]:
    """All the nodes that some outputs need, each after its sources."""
    done: dict[Node, None] = {}
    seen: set[Node] = set()
    stack = [(node, False) for node in reversed(list(outputs))]
    while stack:
        node, ready = stack.pop()
        if ready:
            done[node] = None
        elif node not in seen:
            seen.add(node)
            stack += [(node, True), *((source, False) for source in reversed(node.sources))]
    return list(done)


def readers_of(nodes: Sequence[Node]) -> dict[Node, list[Node]]:
    readers: dict[Node, list[Node]] = {node: [] for node in nodes}
    for node in nodes:
        for source in node.sources:
            readers[source].append(node)
    return readers


def owner(node: Node) -> Node:
    """The node whose memory it is."""
    while isinstance(node, Alias):
        node = node.source
    return node
