"""Finds the root nests that differ only in their buffers, so that one function serves them all."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import fields
from typing import Any, NamedTuple

from tunesmith.ir.expr import Buffer, Const, Expr, Load, Op, Size, Var
from tunesmith.ir.index import Index
from tunesmith.lower.nodes import Allocate, Statement, statements


class Outline(NamedTuple):
    key: Hashable
    arguments: tuple[Buffer, ...]  # the buffers from outside, in the order that the key has them


def outline(nest: Statement) -> Outline:
    """A nest with its buffers, variables and expressions numbered by their first use."""
    numbers: dict[Expr | Buffer, int] = {}
    definitions: list[Hashable] = []

    def define(item: Expr | Buffer) -> Hashable:
        match item:
            case Buffer(_, shape, dtype):
                return shape, dtype
            case Var(_, extent):
                return extent
            case Index():
                return item.const, spell(tuple(item.terms)), tuple(item.terms.values())
            case Load(buffer, indices):
                return "load", spell(buffer), spell(indices)
            case Op(name, args, dtype):
                return name, dtype, spell(args)
        assert isinstance(item, Const | Size)
        return item

    def spell(item: Any) -> Hashable:
        if isinstance(item, Expr | Buffer):
            if item not in numbers:
                definitions.append(define(item))
                numbers[item] = len(numbers)
            return "#", numbers[item]
        if isinstance(item, Statement):
            return type(item).__name__, *(spell(getattr(item, each.name)) for each in fields(item))
        if isinstance(item, tuple):
            return tuple(map(spell, item))
        return repr(item) if isinstance(item, Mapping) else item

    key = spell(nest), tuple(definitions)
    own = {s.buffer for s in statements((nest,)) if isinstance(s, Allocate)}
    return Outline(key, tuple(b for b in numbers if isinstance(b, Buffer) and b not in own))
