"""Asynchronous copies from global to shared memory, as stores of the loop IR."""

from __future__ import annotations

from dataclasses import replace

from tunesmith.ir.dtypes import DTYPES
from tunesmith.ir.expr import Const, Expr, Load, Op, Var
from tunesmith.ir.index import as_index, reads_memory, variables
from tunesmith.ir.simplify import TRUE, both, conjuncts, inequality, nonnegative
from tunesmith.lower.nodes import Store

# The value `copy(wanted, source, bytes)` starts a copy to its store's place, or else one of zeros.
COPY = "copy"
# Stores to no place, which end a group of copies, and wait for all but so many of those groups.
COMMIT, WAIT = "cp.async.commit.group", "cp.async.wait.group"

FEATURE = "sm_80"
SIZES = (4, 8, 16)  # of a copy, in bytes


def commit() -> Store:
    return Store((), (Op(COMMIT, (TRUE,), "bool"),))


def wait(left: int) -> Store:
    return Store((), (Op(WAIT, (Const(left, "int32"),), "bool"),))


def as_copy(store: Store, lane: Var) -> Store | None:
    """One copy for all the lanes of a store, if it moves an aligned run of elements or of zeros."""
    (place,), source, wanted = store.places, store.values[0], TRUE
    while isinstance(source, Op) and source.name == "select" and _is_zero(source.args[2]):
        for part in conjuncts(source.args[0]):
            if lane in variables(part) and (index := inequality(part)):
                part = nonnegative(index // lane.extent)
            wanted = both(wanted, part)
        source = source.args[1]
    nbytes = lane.extent * DTYPES[place.dtype].size
    if not isinstance(source, Load) or nbytes not in SIZES or source.dtype == "bool":
        return None
    starts = [as_index(each.indices[0]) - as_index(lane) for each in (place, source)]
    if any(lane in variables(x) or reads_memory(x) for x in (wanted, *starts, *store.guards)):
        return None
    if any(n % lane.extent for start in starts for n in (start.const, *start.terms.values())):
        return None
    target, source = (Load(x.buffer, (start,)) for x, start in zip((place, source), starts))
    value = Op(COPY, (wanted, source, Const(nbytes, "int32")), place.dtype)
    return replace(store, places=(target,), values=(value,))


def _is_zero(node: Expr) -> bool:
    return isinstance(node, Const) and repr(node.value) in ("0", "0.0")
