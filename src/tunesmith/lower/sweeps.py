"""Runs the loops of scans by diagonals, or skewed, so that some points can be taken at once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from tunesmith.ir.expr import Var
from tunesmith.ir.index import ZERO, as_index, extreme
from tunesmith.ir.simplify import substitution
from tunesmith.ir.sizes import total
from tunesmith.lower.nodes import For, Store, substituted

Sweeps = dict[tuple[Var, ...], Callable[[For], For]]  # what becomes of the loops over some digits


def by_diagonals(loop: For) -> For:
    """Threads share the shorter digit, so that each tends to keep its rows."""
    shared, other = sorted((v for v in loop.variables if v.extent > 1), key=lambda v: v.extent)
    diagonal = Var("diagonal", total((shared.extent, other.extent)))
    at = as_index(diagonal) - as_index(shared)
    limits = extreme("max", at, ZERO), extreme("min", at + 1, as_index(other.extent))
    one = For((other,), "serial", loop.body, limits=limits)
    return For((diagonal,), "serial", (For((shared,), "parallel", (one,)),))


def skewed(loop: For, skew: int) -> For:
    """Each row of the unrolled loop inside runs so many steps behind the one before it."""
    (along,), (rows,) = loop.variables, loop.body
    assert isinstance(rows, For)
    (row,) = rows.variables
    step = Var(along.name, total((along.extent, skew * (row.extent - 1))))
    at = as_index(step) - as_index(row) * skew
    (store,) = substituted(rows.body, substitution({along: at}))
    assert isinstance(store, Store)
    store = replace(store, guards=(at, as_index(along.extent) - 1 - at, *store.guards))
    return For((step,), "serial", (replace(rows, body=(store,)),))
