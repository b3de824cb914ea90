"""Writes a group of nodes as an ordinary workload."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from tunesmith import te
from tunesmith.ir.expr import Expr, Load
from tunesmith.ir.workload import Workload
from tunesmith.model.graph import Call, Compute, Constant, Node, Read, owner, polys_in, rewritten
from tunesmith.model.grouping import Group
from tunesmith.model.merging import merged
from tunesmith.model.patterns import is_elementwise
from tunesmith.model.polynomials import (
    MAX_SIZE,
    Apply,
    Atom,
    Dim,
    Poly,
    Symbol,
    atoms,
    sole_atom,
    terms_of,
)
from tunesmith.te.value import cast, typed

MAX_NAMED_OPERATORS = 4

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "min": te.min,
    "max": te.max,
}


@dataclass(frozen=True, slots=True)
class Layer:
    """One use of a workload in a model."""

    workload: Workload
    inputs: tuple[Node, ...]  # the nodes that own the memory
    outputs: tuple[Node, ...]
    sizes: Mapping[str, Poly]  # those of the workload, in terms of the model's
    extents: frozenset[Poly]  # those of its tensors that depend on sizes
    volumes: frozenset[Poly]  # and their counts of elements


def layer_of(group: Group) -> Layer:
    new = merged(group.nodes)
    sources = [node for node in new if node not in group.nodes]
    sizes = {f"n{n}": dim for n, dim in enumerate(_sizes([*map(new.__getitem__, new)]))}
    values: dict[Any, Any] = {}
    for name, dim in sizes.items():
        size = sole_atom(dim)
        most = size.most if isinstance(size, Symbol) else MAX_SIZE
        values[dim] = values[size] = te.var(name, max=most)
    tensors: dict[Node, te.Tensor] = {}
    for place, source in enumerate(sources):
        shape, held = [in_te(dim, values) for dim in new[source].shape], _is_held(source)
        name = f"{'W' if held else 'X'}{place}"
        tensors[new[source]] = te.placeholder(shape, source.dtype, name, constant=held)
    for node in map(new.__getitem__, group.nodes):
        if isinstance(node, Call):
            tensors[node] = node.function(*map(tensors.__getitem__, node.operands))
        elif isinstance(node, Compute):
            tensors[node] = _stage(node, tensors, values)
    listed = [tensors[new[node]] for node in (*sources, *group.outputs)]
    workload = Workload(listed, _name(group.nodes))
    return Layer(
        workload,
        tuple(map(owner, sources)),
        tuple(group.outputs),
        sizes,
        frozenset(dim for node in new for dim in node.shape if isinstance(dim, Poly)),
        frozenset(n for node in new if isinstance(n := node.elements, Poly)),
    )


def _is_held(node: Node) -> bool:
    return isinstance(constant := owner(node), Constant) and not constant.is_table


def _name(nodes: list[Node]) -> str:
    """Of its operators, in order. Those that reduce say the most, so they are never left out."""
    words = dict.fromkeys(word for node in nodes for word in node.label.split())
    reducing = {node.label.split()[-1] for node in nodes if node.label and not is_elementwise(node)}
    kept = sorted(words, key=lambda word: word not in reducing)[:MAX_NAMED_OPERATORS]
    return "_".join(word for word in words if word in kept).lower() or "copy"


def _sizes(nodes: list[Node]) -> list[Poly]:
    """What a workload takes as its sizes. An extent counts as one, unless its parts matter too."""
    computes = [node for node in nodes if isinstance(node, Compute)]
    dims = [dim for node in nodes for dim in node.shape]
    dims += [tap.extent for node in computes for tap in node.taps]
    extents = list(dict.fromkeys(dim for dim in dims if isinstance(dim, Poly)))
    inner = [poly for node in computes for poly in polys_in(node.body) if poly not in extents]

    def named(polys: Iterable[Poly]) -> list[Poly]:
        return [atom.poly for poly in polys for atom in atoms(poly) if isinstance(atom, Symbol)]

    found = []
    for extent in extents:
        elsewhere = named([*inner, *(other for other in extents if other != extent)])
        found += [extent] if set(named([extent])).isdisjoint(elsewhere) else named([extent])
    return list(dict.fromkeys(found + named(inner)))


def in_te(dim: Dim, values: Mapping[Any, Any]) -> Any:
    """A polynomial as a `te` value, given those of its axes and sizes, or of all of it."""

    def value(atom: Atom) -> Any:
        if isinstance(atom, Apply):
            return _FUNCTIONS[atom.name](in_te(atom.left, values), in_te(atom.right, values))
        return values[atom]

    if isinstance(dim, int) or dim in values:
        return values.get(dim, dim)
    terms = sorted(terms_of(dim).items(), key=lambda term: not term[0])
    parts = ([*map(value, monomial), *[n] * (n != 1 or not monomial)] for monomial, n in terms)
    return functools.reduce(operator.add, (functools.reduce(operator.mul, p) for p in parts))


def _stage(node: Compute, tensors: Mapping[Node, te.Tensor], sizes: Mapping[Any, Any]) -> te.Tensor:
    extents = (in_te(tap.extent, sizes) for tap in node.taps)
    taps = [te.reduce_axis((0, extent), f"k{n}") for n, extent in enumerate(extents)]
    definitions = frozenset(filter(None, (tensors[each].definition for each in node.sources)))

    def element(*point: Any) -> Any:
        values = {**sizes, **dict(zip(node.axes + node.taps, [*point, *taps]))}

        def plain(part: Expr) -> Expr:
            if isinstance(part, Read):
                return Load(tensors[part.source].buffer, part.indices)
            return cast(in_te(part, values), "int64").node if isinstance(part, Poly) else part

        term = typed(rewritten(node.body, plain), definitions)
        return getattr(te, node.reducer)(term, axis=taps) if node.reducer else term

    name = node.label.split()[-1].lower() if node.label else "copy"
    result: te.Tensor = te.compute([in_te(dim, sizes) for dim in node.shape], element, name)
    return result
