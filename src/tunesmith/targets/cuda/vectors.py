"""Finds the accesses of neighbouring stores that one aligned vector access can make."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from math import gcd
from typing import NamedTuple

from tunesmith.ir.dtypes import DTYPES
from tunesmith.ir.expr import Buffer, Expr, Load, Op, walk
from tunesmith.ir.index import Index, as_index, buffers_in
from tunesmith.targets.cuda.lowering import VECTOR_BYTES


class Vector(NamedTuple):
    """The vector that holds an element."""

    first: Load
    lanes: int
    lane: int


def loaded_together(
    values: Sequence[Expr], places: Sequence[Load], buffers: Collection[Buffer]
) -> dict[Load, Vector]:
    """For the values of stores to some places, the loads from `buffers` that fill vectors.

    All the lanes of one are wanted under the same masks, so it reads nothing that they would not.
    """
    masks = defaultdict[Expr, set[Expr]](set)
    bare = set(values)
    nodes = list(walk(values))
    for node in nodes:
        if isinstance(node, Op) and node.name == "masked":
            masks[node.args[1]].add(node.args[0])
            bare.add(node.args[0])
        else:
            bare.update(node.operands)
    written = {place.buffer for place in places}
    keys = {
        load: frozenset(() if load in bare else masks[load])
        for load in nodes
        if isinstance(load, Load) and load.buffer in buffers
    }
    steady = {
        load: key
        for load, key in keys.items()
        if all(written.isdisjoint(buffers_in(node)) for node in (load, *key))
    }
    return {
        load: Vector(run[0], len(run), lane)
        for run in _runs(steady)
        for lane, load in enumerate(run)
    }


def stored_together(
    values: Sequence[Expr], places: Sequence[Load], buffers: Collection[Buffer]
) -> dict[Load, tuple[Load, ...]]:
    """For each place in `buffers` that can wait for its neighbours, the places of its vector."""
    wide = [place for place in places if place.buffer in buffers]
    if len(wide) < 2 or len(set(wide)) < len(wide):
        return {}
    read = {buffer for value in values for buffer in buffers_in(value)}
    runs = _runs({place: None for place in wide if place.buffer not in read})
    return {place: run for run in runs for place in run}


def _runs(keys: Mapping[Load, Hashable]) -> Iterator[tuple[Load, ...]]:
    """The widest aligned runs of elements that have equal keys."""
    rows = defaultdict[tuple[Buffer, Index, Hashable], dict[int, Load]](dict)
    for load, key in keys.items():
        index = as_index(load.indices[0])
        rows[load.buffer, Index(index.terms), key][index.const] = load
    for (buffer, start, _), row in rows.items():
        lanes = gcd(VECTOR_BYTES // DTYPES[buffer.dtype].size, *start.terms.values())
        while lanes > 1:
            for first in [offset for offset in row if offset % lanes == 0]:
                if all(first + lane in row for lane in range(lanes)):
                    yield tuple(row.pop(first + lane) for lane in range(lanes))
            lanes //= 2
