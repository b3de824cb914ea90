"""Turns the updates of some blocks into atomic instructions."""

from __future__ import annotations

from dataclasses import replace

from tunesmith.ir.expr import Expr, Op
from tunesmith.lower.atomics import opcode_of
from tunesmith.lower.nodes import Body, LoopTree, Statement, Store, rewritten

# The value `atomic <opcode>(term, *indices)` folds a term into its store's place. The indices are
# those of that place, so that their checks are reported.
_PREFIX = "atomic "


def with_atomics(program: LoopTree) -> LoopTree:
    """A program whose atomic stores have no reducer, and say in their values what they do."""

    def change(statement: Statement) -> Body:
        match statement:
            case Store((place,), (term,), guards, reducer) if reducer and statement.atomic:
                update = Op(_PREFIX + opcode_of(reducer), (term, *place.indices), term.dtype)
                return (Store((place,), (update,), guards),)
        return (statement,)

    return replace(program, body=rewritten(program.body, change))


def atomic_opcode(value: Expr) -> str | None:
    """What `atomicrmw` calls the update that a store's value stands for, if it stands for one."""
    if isinstance(value, Op) and value.name.startswith(_PREFIX):
        return value.name.removeprefix(_PREFIX)
    return None
