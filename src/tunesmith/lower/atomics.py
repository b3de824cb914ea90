"""Names the atomic instruction of a reducer."""

from __future__ import annotations

from tunesmith.ir.dtypes import DTYPES
from tunesmith.ir.expr import Op
from tunesmith.ir.stage import Reducer


def opcode_of(reducer: Reducer) -> str:
    """What `atomicrmw` calls it."""
    (combine,) = reducer.combine
    assert isinstance(combine, Op)
    kind, extreme = DTYPES[combine.dtype].kind, combine.name in ("min", "max")
    if kind == "float":
        return f"f{combine.name}{'imum' * extreme}"
    return f"{'u' * (extreme and kind == 'unsigned')}{combine.name}"
