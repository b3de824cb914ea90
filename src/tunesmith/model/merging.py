"""Joins the neighbouring axes that a group only ever uses together, such as a batch and its rows.

Memory is not changed by that. It gives a kernel long loops, and equal layers equal workloads.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise

from tunesmith.ir.expr import Expr
from tunesmith.model.graph import (
    Call,
    Compute,
    Node,
    Read,
    as_dim,
    as_expr,
    at,
    polys_in,
    rewritten,
)
from tunesmith.model.polynomials import (
    Apply,
    Axis,
    Dim,
    coefficient,
    depth_of,
    factors,
    product,
    sole_atom,
)
from tunesmith.model.tensors import flattened

Seam = tuple[Node, int]  # between an axis of a node and the next
Pair = tuple[Axis, Axis]


def merged(nodes: Sequence[Node]) -> dict[Node, Node]:
    """A new node for each of a group's and for each that it reads, with as few axes as can be."""
    computes = [node for node in nodes if isinstance(node, Compute)]
    calls = [node for node in nodes if isinstance(node, Call)]
    sources = [source for node in nodes for source in node.sources if source not in nodes]
    fixed = {*calls, *(operand for node in calls for operand in node.operands)}
    seams = {(n, d) for n in (*sources, *nodes) if n not in fixed for d in range(len(n.shape) - 1)}
    taps = {pair for node in computes for pair in pairwise(node.taps)}
    while True:
        count = len(seams) + len(taps)
        for compute in computes:
            _narrow(compute, seams, taps, nodes)
        if len(seams) + len(taps) == count:
            break

    new: dict[Node, Node] = {}
    for source in sources:
        shape = tuple(product(source.shape[d] for d in run) for run in _runs(source, seams))
        new.setdefault(source, Node(shape, source.dtype, label=source.label))
    for node in nodes:
        if isinstance(node, Call):
            new[node] = dataclasses.replace(node, operands=[new[each] for each in node.operands])
        elif isinstance(node, Compute):
            new[node] = _rebuilt(node, seams, taps, new)
    return new


def _runs(node: Node, seams: Collection[Seam]) -> list[list[int]]:
    runs: list[list[int]] = []
    for dim in range(len(node.shape)):
        runs += [[]] * ((node, dim - 1) not in seams)
        runs[-1].append(dim)
    return runs


def _pairs(node: Compute, seams: Collection[Seam], taps: Collection[Pair]) -> Iterator[Pair]:
    yield from (pair for dim, pair in enumerate(pairwise(node.axes)) if (node, dim) in seams)
    yield from (pair for pair in pairwise(node.taps) if pair in taps)


def _narrow(node: Compute, seams: set[Seam], taps: set[Pair], inside: Collection[Node]) -> None:
    """Keeps apart the axes that one node needs apart, given those that are still to be joined."""
    pairs = set(_pairs(node, seams, taps))
    for read in node.reads:
        for dim, indices in enumerate(pairwise(map(as_dim, read.indices))):
            if not _joins(indices, read.source.shape[dim + 1], pairs, read.source not in inside):
                seams.discard((read.source, dim))
    polys = list(polys_in(_with_runs(node.body, seams, {})))
    buried = {a for p in polys for atom in factors(p) if isinstance(atom, Apply) for a in atom.axes}
    for outer, inner in pairs:
        dense = all(coefficient(p, outer) == coefficient(p, inner) * inner.extent for p in polys)
        if not dense or {outer, inner} & buried:
            taps.discard((outer, inner))
            seams -= {(node, dim) for dim, axis in enumerate(node.axes) if axis is outer}


def _joins(indices: Sequence[Dim | None], extent: Dim, pairs: set[Pair], is_input: bool) -> bool:
    outer, inner = indices
    if outer is None or inner is None:
        return False
    axis = sole_atom(inner)
    if isinstance(axis, Axis) and (sole_atom(outer), axis) in pairs:
        return axis.extent == extent
    return is_input and depth_of(flattened([outer, inner], [1, extent])) < depth_of(inner)


def _with_runs(body: Expr, seams: Collection[Seam], new: dict[Node, Node]) -> Expr:
    def joined(part: Expr) -> Expr:
        if not isinstance(part, Read):
            return part
        indices, shape = part.indices, part.source.shape
        return Read(
            new.get(part.source, part.source),
            tuple(
                as_expr(flattened([as_dim(indices[d]) for d in run], [shape[d] for d in run]))
                if len(run) > 1
                else indices[run[0]]
                for run in _runs(part.source, seams)
            ),
        )

    return rewritten(body, joined)


def _rebuilt(
    node: Compute, seams: Collection[Seam], taps: Collection[Pair], new: dict[Node, Node]
) -> Compute:
    outer = dict(_pairs(node, seams, taps))
    values: dict[Axis, Dim] = dict.fromkeys(outer, 0)

    def joined(axes: Sequence[Axis]) -> Iterator[Axis]:
        extent: Dim = 1
        for axis in axes:
            extent *= axis.extent
            if axis not in outer:
                yield (whole := Axis(extent))
                values[axis], extent = whole.poly, 1

    axes, over = tuple(joined(node.axes)), tuple(joined(node.taps))
    body, shape = at(_with_runs(node.body, seams, new), values), tuple(a.extent for a in axes)
    return Compute(shape, node.dtype, axes, body, over, node.reducer, label=node.label)
