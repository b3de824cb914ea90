"""Joins the programs for several ranges of sizes into one, which picks among them in each call."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from tunesmith.ir.expr import Expr, Size
from tunesmith.ir.index import Index, as_index, extreme
from tunesmith.ir.simplify import nonnegative
from tunesmith.lower.constants import split_constants
from tunesmith.lower.nodes import Allocate, Body, For, If, LoopTree, Statement
from tunesmith.lower.repeats import _renamed as renamed
from tunesmith.lower.repeats import is_repeat


def joined(general: LoopTree, variants: Sequence[tuple[LoopTree, Mapping[str, int]]]) -> LoopTree:
    """A flat program that runs the first variant whose sizes a call does not pass, or `general`.

    Each root nest lies under the test for its variant, unless it only packs constants.
    """
    if not variants:
        return general
    arrays, body = general.inputs + general.outputs, list[Statement]()
    passed: list[Index] = []  # each is `>= 0` if one of the variants so far does not fit
    for program, bounds in (*variants, (general, {})):
        fits = _rooms(general.sizes, program.sizes, bounds)
        chosen = nonnegative(_least(fits + passed))
        passed += [-1 - _least(fits)] if fits else []
        own = renamed(program.body, dict(zip(program.inputs + program.outputs, arrays)))
        parts = split_constants(replace(general, body=own))
        body += _under(chosen, own, set(parts.pack) if parts else ())
    programs = [general, *(program for program, _ in variants)]
    sizes = tuple(dict.fromkeys(size for program in programs for size in program.sizes))
    features = [feature for program in programs for feature in program.target.isa.extensions]
    return replace(general, body=tuple(body), sizes=sizes, target=general.target.using(features))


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
