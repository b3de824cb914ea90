"""Turns the updates of some blocks into atomic instructions."""

from __future__ import annotations

from dataclasses import replace

from tunesmith.ir.dtypes import DTYPES
from tunesmith.ir.expr import Expr, Op
from tunesmith.lower.nodes import Body, LoopTree, Statement, Store, rewritten

# The value `atomic <opcode>(term, *indices)` folds a term into its store's place. The indices are
# those of that place, so that their checks are reported.
_PREFIX = "atomic "


def with_atomics(program: LoopTree) -> LoopTree:
    """A program whose atomic stores have no reducer, and say in their values what they do."""

    def change(statement: Statement) -> Body:
        match statement:
            case Store((place,), (term,), guards, reducer) if reducer and statement.atomic:
                (combine,) = reducer.combine
                assert isinstance(combine, Op)
                update = Op(_PREFIX + _opcode(combine), (term, *place.indices), term.dtype)
                return (Store((place,), (update,), guards),)
        return (statement,)

    return replace(program, body=rewritten(program.body, change))


def _opcode(combine: Op) -> str:
    kind, extreme = DTYPES[combine.dtype].kind, combine.name in ("min", "max")
    if kind == "float":
        return f"f{combine.name}{'imum' * extreme}"
    return f"{'u' * (extreme and kind == 'unsigned')}{combine.name}"


def atomic_opcode(value: Expr) -> str | None:
    """What `atomicrmw` calls the update that a store's value stands for, if it stands for one."""
    if isinstance(value, Op) and value.name.startswith(_PREFIX):
        return value.name.removeprefix(_PREFIX)
    return None
