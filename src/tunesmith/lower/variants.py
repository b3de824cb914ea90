"""Joins the programs for several ranges of sizes into one, which picks among them in each call."""

from __future__ import annotations

import functools
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

from tunesmith.ir.expr import Buffer, Expr, Load, Size, rewriter
from tunesmith.ir.index import Index, as_index, extreme
from tunesmith.ir.simplify import nonnegative
from tunesmith.lower.constants import split_constants
from tunesmith.lower.nodes import (
    Allocate,
    Body,
    For,
    If,
    LoopTree,
    Statement,
    buffers_used,
    stores,
    substituted,
)
from tunesmith.lower.repeats import is_repeat


def joined(general: LoopTree, variants: Sequence[tuple[LoopTree, Mapping[str, int]]]) -> LoopTree:
    """A flat program that runs the first variant whose sizes a call does not pass, or `general`.

    Each root nest lies under the test for its variant, unless it only packs constants.
    """
    if not variants:
        return general
    arrays, body = general.inputs + general.outputs, list[Statement]()
    passed: list[Index] = []  # each is `>= 0` if one of the variants so far does not fit
    packed: dict[Hashable, Buffer] = {}  # by their contents
    for program, bounds in (*variants, (general, {})):
        fits = _rooms(general.sizes, program.sizes, bounds)
        chosen = nonnegative(_least(fits + passed))
        passed += [-1 - _least(fits)] if fits else []
        own = _redirected(program.body, dict(zip(program.inputs + program.outputs, arrays)))
        own = _without_copies(replace(general, body=own), packed)
        parts = split_constants(replace(general, body=own))
        body += _under(chosen, own, set(parts.pack) if parts else ())
    programs = [general, *(program for program, _ in variants)]
    sizes = tuple(dict.fromkeys(size for program in programs for size in program.sizes))
    features = [feature for program in programs for feature in program.target.isa.extensions]
    return replace(general, body=tuple(body), sizes=sizes, target=general.target.using(features))


def _without_copies(program: LoopTree, packed: dict[Hashable, Buffer]) -> Body:
    """A body that reads what earlier ones have packed in place of its own, and notes the rest."""
    if not (parts := split_constants(program)):
        return program.body
    allocations = (s for s in program.body if isinstance(s, Allocate) and s.buffer in parts.offsets)
    contents = {each.buffer: each.contents for each in allocations if each.contents}
    same = {buffer: packed[key] for buffer, key in contents.items() if key in packed}
    wanted, spare = parts.offsets.keys() - same.keys(), set[Statement]()
    for nest in reversed([each for each in parts.pack if not isinstance(each, Allocate)]):
        written = {place.buffer for store in stores((nest,)) for place in store.places}
        if wanted.isdisjoint(written):
            spare.add(nest)
        else:  # All that it uses stays its own.
            wanted.update(buffers_used((nest,)))
    if not wanted.isdisjoint(same):
        return program.body
    packed |= {key: buffer for buffer, key in contents.items() if key not in packed}
    kept = (
        s
        for s in program.body
        if s not in spare and not (isinstance(s, Allocate) and s.buffer in same)
    )
    return _redirected(tuple(kept), same)


def _rooms(sizes: Sequence[Size], own: Sequence[Size], bounds: Mapping[str, int]) -> list[Index]:
    """What is `>= 0` in the calls that a variant can serve. A size that it lacks is fixed in it."""
    gaps = {size: bounds[size.name] - as_index(size) for size in sizes if size.name in bounds}
    names = {size.name for size in own}
    return [*gaps.values(), *(gap * -1 for size, gap in gaps.items() if size.name not in names)]


def _least(indices: Sequence[Index]) -> Index:
    return functools.reduce(functools.partial(extreme, "min"), indices)


def _under(condition: Expr, body: Body, free: Collection[Statement]) -> Iterator[Statement]:
    """A root, with each nest but some under a condition."""
    for nest in body:
        if isinstance(nest, For) and is_repeat(nest):
            yield replace(nest, body=tuple(_under(condition, nest.body, free)))
        else:
            yield nest if isinstance(nest, Allocate) or nest in free else If(condition, (nest,))


def _redirected(body: Body, buffers: Mapping[Buffer, Buffer]) -> Body:
    def redirect(node: Expr) -> Expr:
        if isinstance(node, Load) and node.buffer in buffers:
            return Load(buffers[node.buffer], node.indices)
        return node

    return substituted(body, rewriter(redirect))
